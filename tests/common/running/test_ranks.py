"""Two CPU processes under torchrun."""

import json
import sys
from pathlib import Path

import numpy as np
import torch

from support import BUNDLES, ROOT, abdomen_scan, coarse_brain, python, report, result, run_bundle, save, small_ct

TORCHRUN = ("-m", "torch.distributed.run", "--nproc_per_node=2", "--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0")
# One program trains all five, to pay for the imports once. Each rank saves what it ends with.
TRAIN_ALL = """
import json, os, sys
import torch
from monai.bundle import create_workflow
from common import Refusal
sys.path.append(f"{sys.argv[1]}/bundles/edgan/scripts")
import edgan_losses

widths = [3, 64, 64, 128, 128, *[256] * 3, *[512] * 6]
torch.manual_seed(0)
vgg = [(torch.randn(b, a, 3, 3) / 30, torch.zeros(b)) for a, b in zip(widths, widths[1:])]
edgan_losses.download_vgg = lambda _: vgg
for name, options in json.loads(sys.argv[2]).items():
    files = [f"{sys.argv[1]}/bundles/{name}/configs/{config}.json" for config in ("train", "multi_gpu_train")]
    workflow = create_workflow(config_file=files, output_dir=name, **options)
    workflow.run()
    parts = [workflow.network_def, *([workflow.parser.get_parsed_content("critic")] if name == "edgan" else [])]
    ended = {"weights": [p.data for part in parts for p in part.parameters()], "patch": workflow.train_dataset[0]}
    torch.save({**ended, "patch": torch.tensor(ended["patch"]["image"].tolist())}, f"{name}{os.environ['RANK']}.pt")
try:
    create_workflow(config_file=files[0], output_dir="alone", **options).run()
except Refusal as refusal:
    print(refusal)
"""


def test_every_bundle_trains_on_two_ranks_that_see_other_patches_and_end_alike(tmp_path):
    hu, liver, affine = abdomen_scan()
    brain, box = coarse_brain(), np.s_[100:180, 50:130, 50:80]
    save(tmp_path / "ct" / "a.nii", small_ct((64, 64, 2)))
    save(tmp_path / "liver" / "a.nii", hu[box], affine)
    save(tmp_path / "liver" / "a_label.nii", liver[box].byte(), affine)
    for name, values in {"field": brain.field_ppm, "mask": brain.mask.byte(), "cosmos": brain.chi_ppm}.items():
        save(tmp_path / "qsm" / f"{name}.nii", values, np.diag([2, 2, 2, 1]))
    short = {"epochs": 2, "steps_per_epoch": 2, "batch_size": 1, "validate#dataset#data": []}
    runs = {name: {**short, "dataset_dir": "ct", "shares#phantom": 0} for name in BUNDLES}
    runs["hccfcn"] = {**short, "dataset_dir": "liver", "phantoms": 0, "sampler#transforms#0#context": [24, 24, 24]}
    runs["marcnn"] = {**short, "dataset_dir": "qsm"}
    (tmp_path / "train_all.py").write_text(TRAIN_ALL)
    done = python(*TORCHRUN, "train_all.py", ROOT, json.dumps(runs), cwd=tmp_path)
    assert done.returncode == 0, done.stderr[-3000:]
    for name in BUNDLES:
        first, second = (torch.load(tmp_path / f"{name}{rank}.pt") for rank in (0, 1))
        assert all(map(torch.equal, first["weights"], second["weights"]))
        assert not torch.equal(first["patch"], second["patch"])
        assert torch.load(tmp_path / name / "checkpoint.pt")["iteration"] == 4
    assert done.stdout.count("Trained.") == len(BUNDLES)
    assert "Lay multi_gpu_train.json" in done.stdout


def test_a_cohort_is_shared_and_ends_with_one_report(tmp_path):
    for seed, name in enumerate(("a.nii", "a.nii.gz", "b.nii", "c.nii", "d.nii")):
        save(tmp_path / "scans" / name, small_ct(seed=seed) + (1024 if name == "c.nii" else 0))
    command = (Path(sys.executable).with_name("tomobundles"), "run", "mdcnn", "scans", "--output_dir", "out")
    done = python(*TORCHRUN, "--no-python", *command, cwd=tmp_path)
    cases = report(tmp_path / "out")["cases"]
    assert [case["status"] for case in cases] == ["ok", "ok", "ok", "refused", "ok"]
    assert done.returncode != 0
    assert done.stdout.count("Report:") == done.stdout.count("scans/b.nii ->") == 1
    (tmp_path / "scans" / "c.nii").unlink()
    alone = run_bundle("mdcnn", tmp_path / "alone", dataset_dir=tmp_path / "scans")
    for ours, theirs in zip(alone, cases[:3] + cases[4:], strict=True):
        assert ours["output"] == theirs["output"]
        assert np.allclose(result(tmp_path / "alone", ours).dataobj, result(tmp_path / "out", theirs).dataobj, atol=1)
