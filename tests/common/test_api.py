import logging

import nibabel
import numpy as np
import pytest
import torch
from monai.data import MetaTensor

from common import Refusal
from common.api import predict
from support import DENOISERS, abdomen_scan, coarse_brain, result, run_bundle, save, small_ct, write_series

SPACING_MM = (0.7, 0.8, 2)


@pytest.mark.parametrize("bundle", DENOISERS)
def test_a_path_and_an_array_give_the_command_lines_result(tmp_path, monkeypatch, bundle):
    monkeypatch.chdir(tmp_path)
    hu = small_ct().astype(np.float32)
    path = save(tmp_path / "$a#1.nii", hu, np.diag([*SPACING_MM, 1]))
    by_path, by_array = predict(bundle, path.name, strength=0.5), predict(bundle, hu, SPACING_MM, strength=0.5)
    assert list(tmp_path.iterdir()) == [path]
    (case,) = run_bundle(bundle, tmp_path / "out", dataset_dir=path, strength=0.5)
    assert np.array_equal(by_path.values, result(tmp_path / "out", case).dataobj)
    assert np.array_equal(by_array.values, by_path.values)
    assert by_array.measurements == case["measurements"]
    assert np.array_equal(hu, small_ct())


@pytest.mark.parametrize(
    "form", [np.float64, np.int32, lambda hu: hu.astype(">i2"), lambda hu: hu[::-1].copy()[::-1], torch.from_numpy]
)
def test_any_kind_of_array_will_do(form):
    hu = small_ct()
    assert np.array_equal(predict("mdcnn", form(hu), SPACING_MM).values, predict("mdcnn", hu, SPACING_MM).values)


def test_a_slice_and_a_metatensor_keep_their_shapes():
    hu = small_ct()
    expected = predict("mdcnn", hu[..., :1], SPACING_MM).values
    assert np.array_equal(predict("mdcnn", hu[..., 0], SPACING_MM[:2]).values, expected[..., 0])
    tensor = MetaTensor(hu[None, ..., :1], affine=torch.diag(torch.tensor([*SPACING_MM, 1])))
    assert np.array_equal(predict("mdcnn", tensor).values, expected[None])


def test_the_liver_is_found_in_an_array_of_any_axis_order(tmp_path):
    hu, liver, affine = abdomen_scan()
    upright = nibabel.as_closest_canonical(nibabel.Nifti1Image(hu.numpy(), affine))
    values, spacing_mm = np.asarray(upright.dataobj), upright.header.get_zooms()
    assumed = predict("hccfcn", values, spacing_mm)
    stated = predict("hccfcn", values[::-1, ::-1].T, spacing_mm[::-1], axes="SPL")
    assert np.array_equal(stated.values.T[::-1, ::-1], assumed.values)
    assert "axes were taken" in assumed.warnings[0]
    assert not stated.warnings
    assert predict("hccfcn", hu, affine=affine, label=liver).measurements["dice"] > 0.95


def test_a_field_in_hertz_comes_with_its_mask_as_arrays_or_as_files(tmp_path):
    scan, affine = coarse_brain(), np.diag([2, 2, 2, 1])
    field, mask = save(tmp_path / "f.nii", scan.field_ppm, affine), save(tmp_path / "m.nii", scan.mask.byte(), affine)
    by_path = predict("marcnn", field, mask=mask)
    in_hz = predict(
        "marcnn", scan.field_ppm * 127.732, affine=affine, mask=scan.mask, field_unit="Hz", field_strength=3
    )
    assert np.abs(in_hz.values - by_path.values).std() < 0.01 * by_path.values.std()
    assert np.corrcoef(by_path.values[scan.mask], scan.chi_ppm[scan.mask])[0, 1] > 0.75


def test_the_callers_logging_is_left_alone(caplog):
    predict("mdcnn", small_ct(), SPACING_MM)
    logging.getLogger("theirs").warning("still heard")
    assert "still heard" in caplog.text


@pytest.mark.parametrize(
    ("name", "scan", "options", "cause"),
    [
        ("mdcn", small_ct(), {}, "no bundle mdcn"),
        ("mdcnn", small_ct(), {}, "needs its spacing_mm"),
        ("mdcnn", small_ct(), {"spacing_mm": (1, 1)}, "each of the array's axes"),
        ("mdcnn", small_ct(), {"spacing_mm": (1, 1, 1), "axes": "RLS"}, "axes is"),
        ("mdcnn", small_ct() + 1024, {"spacing_mm": (1, 1, 1)}, "not in HU"),
        ("mdcnn", small_ct()[..., None], {"spacing_mm": (1, 1, 1)}, "2D or 3D"),
        ("mdcnn", small_ct(), {"spacing_mm": (1, 1, 1), "strenght": 1}, "Did you mean --strength"),
        ("mdcnn", small_ct(), {"spacing_mm": (1, 1, 1), "output_dir": "a"}, "writes nothing"),
        ("mdcnn", "nowhere.nii", {}, "no such file"),
        ("marcnn", small_ct(), {"spacing_mm": (1, 1, 1)}, "no brain mask"),
    ],
)
def test_bad_input_raises_our_exception(name, scan, options, cause):
    with pytest.raises(Refusal, match=cause):
        predict(name, scan, **options)


def test_a_folder_must_hold_one_scan(tmp_path):
    write_series(tmp_path / "a", small_ct(), [(0, 0, 0), (0, 0, 2), (0, 0, 5)])
    assert "unevenly" in predict("mdcnn", tmp_path).warnings[0]
    write_series(tmp_path / "b", small_ct())
    with pytest.raises(Refusal, match="holds 2 scans"):
        predict("mdcnn", tmp_path)
