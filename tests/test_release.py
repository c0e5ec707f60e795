"""What users stored with the release opens whole. The release itself writes it here, from its tree in git."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from common import Refusal
from support import (
    BUNDLES,
    ROOT,
    abdomen_scan,
    coarse_brain,
    python,
    report,
    result,
    run_bundle,
    save,
    small_ct,
    table,
    workflow,
    write_series,
)

RELEASE = "04898e6"
pytestmark = pytest.mark.thorough
SHORT = {"steps_per_epoch": 1, "batch_size": 1, "validate#dataset#data": []}
INPUTS = {**dict.fromkeys(BUNDLES, "ct"), "hccfcn": "liver/a.nii", "marcnn": "qsm"}
TRAINING = {
    **{name: {**SHORT, "dataset_dir": "ct", "patch_size": 24} for name in BUNDLES},
    "hccfcn": {**SHORT, "dataset_dir": "liver", "phantoms": 0, "sampler#transforms#0#context": [24, 24, 24]},
    "marcnn": {**SHORT, "dataset_dir": "qsm", "epochs": 3},
}
# Each run starts from the shipped weights, and so with the defaults of fine-tuning, and is stopped after two epochs.
AS_RELEASED = """
import json, sys
import torch
from ignite.engine import Events
from monai.bundle import create_workflow, run
from common.catalogue import bundle_path, config_files
sys.path.append(str(bundle_path("edgan") / "scripts"))
import edgan_losses

widths = [3, 64, 64, 128, 128, *[256] * 3, *[512] * 6]
vgg = [(torch.randn(b, a, 3, 3) / 30, torch.zeros(b)) for a, b in zip(widths, widths[1:])]
edgan_losses.download_vgg = lambda _: vgg
for name, scans in json.loads(sys.argv[1]).items():
    run(config_file=config_files(name, "inference"), dataset_dir=scans, output_dir=f"out/{name}")
for name, options in json.loads(sys.argv[2]).items():
    options["initial_weights"] = str(bundle_path(name) / "models" / "model.pt")
    made = create_workflow(config_file=config_files(name, "train"), output_dir=f"run/{name}", **options)
    made.trainer.add_event_handler(Events.EPOCH_COMPLETED(once=2), made.trainer.terminate)
    made.run()
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    tree = tmp_path_factory.mktemp("release")
    subprocess.run(["git", "archive", "--output", tree / "tree.zip", RELEASE], cwd=ROOT, check=True)
    shutil.unpack_archive(tree / "tree.zip", tree)
    return tree


@pytest.fixture(scope="module")
def stored(release, tmp_path_factory):
    folder, (hu, labels, affine), brain = tmp_path_factory.mktemp("stored"), abdomen_scan(), coarse_brain()
    save(folder / "ct" / "a.nii", small_ct((48, 48, 2)))
    write_series(folder / "ct" / "b", small_ct((48, 48, 2), 1))
    save(folder / "liver" / "a.nii", hu, affine)
    save(folder / "liver" / "a_label.nii", labels, affine)
    for name, values in {"field": brain.field_ppm, "mask": brain.mask.byte(), "cosmos": brain.chi_ppm}.items():
        save(folder / "qsm" / f"{name}.nii", values, np.diag([2, 2, 2, 1]))
    done = python("-c", AS_RELEASED, json.dumps(INPUTS), json.dumps(TRAINING), cwd=folder, PYTHONPATH=str(release))
    assert done.returncode == 0, done.stderr[-3000:]
    assert torch.load(folder / "run" / "mdcnn" / "checkpoint.pt")["format"] == 1
    return folder


@pytest.fixture(autouse=True)
def here(stored, monkeypatch):
    monkeypatch.chdir(stored)


def weights(release, bundle):
    return release / "bundles" / bundle / "models" / "model.pt"


@pytest.mark.parametrize("bundle", BUNDLES)
def test_its_weights_give_what_they_gave(release, tmp_path, bundle):
    then, options = report(Path("out", bundle))["cases"][0], {"threshold": 0.6} if bundle == "hccfcn" else {}
    now = run_bundle(bundle, tmp_path, dataset_dir=INPUTS[bundle], weights=weights(release, bundle), **options)[0]
    ours, theirs = result(tmp_path, now).get_fdata(), result(Path("out", bundle), then).get_fdata()
    assert np.abs(ours - theirs).mean() <= 0.002 * np.abs(theirs).mean()


@pytest.mark.parametrize("bundle", ["mdcnn", "attunet", "edgan", "marcnn"])
def test_its_finished_results_are_skipped_unless_the_settings_differ(release, tmp_path, bundle):
    out, options = shutil.copytree(f"out/{bundle}", tmp_path / "out"), {"weights": weights(release, bundle)}
    then = report(out)["cases"]
    for other in ({"precision": "float32"}, {"inferer#precision": "float32"}):
        with pytest.raises(Refusal, match="other weights or settings"):
            run_bundle(bundle, out, dataset_dir=INPUTS[bundle], **options, **other)
    for _ in range(2):
        now = run_bundle(bundle, out, dataset_dir=INPUTS[bundle], **options)
        assert [(case["status"], case["measurements"]) for case in now] == [
            ("skipped", case["measurements"]) for case in then
        ]
    assert {json.loads(path.read_text())["format"] for path in out.rglob("*.record")} == {2}


def test_its_livers_stay_until_they_are_asked_to_be_replaced(tmp_path):
    out = shutil.copytree("out/hccfcn", tmp_path / "out")
    (then,) = table(out)
    with pytest.raises(Refusal, match="--overwrite True"):
        run_bundle("hccfcn", out, dataset_dir=INPUTS["hccfcn"])
    assert then.items() <= table(out)[0].items()
    assert run_bundle("hccfcn", out, dataset_dir=INPUTS["hccfcn"], overwrite=True)[0]["output"] == then["output"]
    assert len(table(out)) == 1


@pytest.mark.usefixtures("random_vgg")
@pytest.mark.parametrize("bundle", BUNDLES)
def test_its_checkpoints_resume_by_the_same_command(release, bundle):
    then = torch.load(f"run/{bundle}/checkpoint.pt")
    for _ in range(2):
        options = {"output_dir": f"run/{bundle}", "initial_weights": weights(release, bundle), **TRAINING[bundle]}
        workflow(bundle, "train", **options).run()
    now = torch.load(f"run/{bundle}/checkpoint.pt")
    assert (then["epoch"], now["epoch"], now["curves"][:2]) == (2, then["settings"]["epochs"], then["curves"])
    assert now["settings"]["learning_rate"] == then["settings"]["learning_rate"]
    moved = max(
        float((now["network"][key] - was).abs().max()) for key, was in then["network"].items() if "weight" in key
    )
    assert 0 < moved < 0.02
