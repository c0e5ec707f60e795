"""A real MONAI Label server on 127.0.0.1, set up by `tomobundles label-app`."""

import os
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import requests
import torch

from common.ct.mask_scores import dice
from common.ct.reading import read_ct, read_volume_file
from common.formats.itk_formats import write_with_itk
from common.formats.volume import on_grid_of
from support import ROOT, restored, result, run_bundle, save
from tools.label_server import label_server

SHIPPED = ROOT / "bundles" / "hccfcn" / "models" / "model.pt"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Name a folder in TOMOBUNDLES_LABEL_APP to keep its environment from one run to the next."""
    folder = Path(os.environ.get("TOMOBUNDLES_LABEL_APP") or tmp_path_factory.mktemp("label"))
    shutil.rmtree(folder / "app", ignore_errors=True)
    return folder


@pytest.fixture(scope="module")
def studies(data, tmp_path_factory):
    scratch, studies = tmp_path_factory.mktemp("scan"), tmp_path_factory.mktemp("studies")
    shutil.unpack_archive(data / "liver" / "chaos_03.tar.xz", scratch, filter="data")
    scan = read_ct(scratch / "chaos_03")
    plain = nibabel.load(save(studies / "plain.nii.gz", scan.values, scan.affine_ras))
    nibabel.save(restored(plain, (1, 0, 2), (-1, 1, -1)), studies / "flipped.nii.gz")
    write_with_itk(studies / "other.nrrd", scan.values, scan)
    save(studies / "part.nii.gz", scan.values[..., : scan.values.shape[2] // 2], scan.affine_ras)
    save(studies / "tilted.nii.gz", scan.values[..., :9], scan.affine_ras + np.eye(4, k=1) * [0, 0, 0.5, 0])
    return studies


@pytest.fixture(scope="module")
def server(folder, studies):
    with label_server(folder, studies) as server:
        yield server


@pytest.fixture(scope="module")
def expected(studies, tmp_path_factory):
    output_dir = tmp_path_factory.mktemp("expected")
    (case,) = run_bundle("hccfcn", output_dir, dataset_dir=studies / "plain.nii.gz")
    return read_volume_file(result(output_dir, case).get_filename()), case


def overlap(mask, reference):
    return dice(on_grid_of(reference, read_volume_file(mask)) > 0, torch.from_numpy(reference.values) > 0)


@pytest.mark.parametrize("image", ["plain", "flipped", "other"])
def test_infer_gives_the_command_lines_mask_and_volume(server, expected, tmp_path, image):
    mask, reply = server.infer(image, tmp_path)
    assert overlap(mask, expected[0]) >= 0.999
    assert reply["liver_volume_ml"] == pytest.approx(expected[1]["measurements"]["liver_volume_ml"], rel=1e-3)
    assert (reply["label_names"], reply["warnings"]) == ({"liver": 1, "tumour": 2}, expected[1]["warnings"])


def test_a_warning_is_in_the_reply_and_a_tilted_scan_is_refused(server, tmp_path):
    assert "cut off" in server.infer("part", tmp_path)[1]["warnings"][0]
    assert not requests.post(f"{server.url}/infer/hccfcn", params={"image": "tilted"}).ok


def test_training_starts_from_the_shipped_weights_and_keeps_them(server, folder, expected, tmp_path):
    label = Path(expected[0].path).read_bytes()
    for image in ("plain", "flipped"):
        files = {"label": ("label.nii.gz", label)}
        assert requests.put(f"{server.url}/datastore/label", params={"image": image, "tag": "final"}, files=files).ok
    models, before = folder / "app" / "model" / "hccfcn" / "models", torch.load(SHIPPED)
    for start in ("model.pt", "model_tuned.pt"):
        options = {"max_epochs": 1, "val_split": 0.5 if start == "model.pt" else 0, "model_filename": start}
        task = requests.post(f"{server.url}/train/hccfcn", params={"run_sync": True}, json=options)
        assert task.ok, server.log.read_text()[-3000:]
        after = torch.load(models / "model_tuned.pt")
        assert 0 < max(float((after[key] - before[key]).abs().max()) for key in before if key.endswith("weight")) < 0.02
        before = after
    assert sorted(path.name for path in models.iterdir()) == ["model.pt", "model_tuned.pt", "posture.pt"]
    assert (models / "model.pt").read_bytes() == SHIPPED.read_bytes()
    assert 0.96 < overlap(server.infer("plain", tmp_path, model_filename="model_tuned.pt")[0], expected[0]) < 0.9999
    assert overlap(server.infer("plain", tmp_path)[0], expected[0]) >= 0.999
