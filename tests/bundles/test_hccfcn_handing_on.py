"""Masks for other programs, and labels as clinics have them."""

import subprocess

import nibabel
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, dcmread
from pydicom.sr.coding import Code
from skimage.draw import polygon2mask

from common import Refusal
from common.ct.dicom.segmentation import write_segmentation
from common.ct.dicom.structure_set import outlines
from common.ct.find_labels import with_labels
from common.ct.mask_scores import dice
from common.ct.reading import read_ct, read_volume_file
from common.formats.volume import on_grid_of
from hccfcn_loading import LoadLiverCased
from support import abdomen_scan, dciodvfy_errors, restored, run_bundle, save, small_ct, write_series

LIVER = Code("10200004", "SCT", "Liver")


@given(st.integers(0, 1000), st.floats(0.2, 0.85))
def test_outlines_enclose_exactly_the_mask_with_its_holes_and_islands(seed, share):
    mask = np.random.default_rng(seed).random((14, 17)) < share
    # A hair aside, so that no pixel's centre lies on a hole's channel.
    drawn = sum(polygon2mask(mask.shape, polygon + np.array([1e-3, 3e-3])).astype(int) for polygon in outlines(mask))
    assert np.array_equal(drawn, mask)


def test_a_structure_set_is_valid_and_plastimatch_gets_the_masks_back(tmp_path, dicom_tools, program):
    positions = [(190, 140, 3 * index) for index in range(96)]
    write_series(tmp_path / "ct", abdomen_scan()[0].numpy(), positions, (-1, 0, 0, 0, -1, 0), PixelSpacing=[2, 2])
    (case,) = run_bundle("hccfcn", tmp_path / "rt", dataset_dir=tmp_path / "ct", output_format="rtstruct")
    run_bundle("hccfcn", tmp_path / "nifti", dataset_dir=tmp_path / "ct", output_format="nifti")
    assert not dciodvfy_errors(tmp_path / "rt" / case["output"])
    grid = ["--fixed", tmp_path / "nifti" / "ct_liver.nii.gz", "--prefix-format", "nii"]
    convert = ["convert", "--input", tmp_path / "rt" / case["output"], "--output-prefix", f"{tmp_path}/back/", *grid]
    subprocess.run([program("plastimatch"), *convert], capture_output=True, check=True)
    for name in ("Liver", "Tumours"):
        ours = read_volume_file(tmp_path / "nifti" / f"ct_{name.lower()}.nii.gz")
        theirs = on_grid_of(ours, read_volume_file(tmp_path / "back" / f"{name}.nii"))
        assert ours.values.any()
        assert dice(theirs > 0, torch.from_numpy(ours.values) > 0) >= 0.99


def test_the_means_leave_out_empty_and_partial_livers_and_say_so(tmp_path, capsys):
    hu, _, affine = abdomen_scan()
    for name, slices in {"a": slice(None), "b": slice(55, None), "c": slice(82, None)}.items():
        save(tmp_path / "scans" / f"{name}.nii", hu[..., slices], affine)
    whole = run_bundle("hccfcn", tmp_path / "out", dataset_dir=tmp_path / "scans")[0]["measurements"]["liver_volume_ml"]
    assert f"Means, leaving out 2 empty or partial livers: liver_volume_ml {whole:.6g}," in capsys.readouterr().out


def loaded(image, label, **options):
    return LoadLiverCased(**options)({"image": image, "label": label})["label"][0].numpy()


@pytest.fixture
def mask():
    mask = np.zeros((40, 36, 5), np.uint8)
    mask[5:20, 8:15, 1:3], mask[7:9, 9:30, 3] = 1, 1
    return mask


@pytest.mark.parametrize("heights", [(0, 2, 4, 6, 8), (0, 2, 5, 7, 9)])
def test_a_seg_is_a_label_and_finds_its_series(tmp_path, mask, heights):
    write_series(tmp_path / "ct", small_ct(mask.shape), [(3, 4, height) for height in heights])
    write_series(tmp_path / "other", small_ct(mask.shape), [(0, 0, 1 + height) for height in heights])
    write_segmentation(tmp_path / "drawn.dcm", mask, read_ct(tmp_path / "ct"), LIVER, "test")
    (case,) = with_labels(tmp_path)
    assert np.array_equal(loaded(case["image"], case["label"]), mask)
    with pytest.raises(Refusal, match="not on the grid"):
        loaded(tmp_path / "other", case["label"])


def test_a_seg_of_several_structures_gives_the_liver_and_its_tumour(tmp_path, mask):
    write_series(tmp_path / "ct", small_ct(mask.shape))
    write_segmentation(tmp_path / "drawn.dcm", mask, read_ct(tmp_path / "ct"), LIVER, "test")
    drawn = dcmread(tmp_path / "drawn.dcm")
    drawn.SegmentSequence.append(dcmread(tmp_path / "drawn.dcm").SegmentSequence[0])
    drawn.SegmentSequence[1].update({"SegmentNumber": 2, "SegmentLabel": "Mass"})
    for frame in drawn.PerFrameFunctionalGroupsSequence:
        in_last_slice = frame.PlanePositionSequence[0].ImagePositionPatient[2] == 6
        frame.SegmentIdentificationSequence = [Dataset()]
        frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber = 1 + in_last_slice
    drawn.save_as(tmp_path / "drawn.dcm")
    assert np.array_equal(loaded(tmp_path / "ct", tmp_path / "drawn.dcm"), mask * [1, 1, 1, 2, 1])


def test_a_map_of_many_organs_needs_the_livers_value(tmp_path, mask):
    affine, organs = np.diag([0.7, 0.8, 2, 1]), 5 * mask
    organs[30:, :4], organs[30:, 30:] = 1, 2
    files = save(tmp_path / "a.nii", small_ct(mask.shape), affine), save(tmp_path / "b.nii", organs, affine)
    with pytest.raises(Refusal, match="--liver_label"):
        loaded(*files)
    assert np.array_equal(loaded(*files, liver_label=5), mask)


def test_a_mask_that_is_cropped_to_its_extent_lands_in_its_place(tmp_path, mask):
    affine = np.diag([-0.7, 0.8, 2, 1])
    scan = save(tmp_path / "a.nii", small_ct(mask.shape), affine)
    cropped = nibabel.Nifti1Image(mask, affine).slicer[5:20, 8:30, 1:4]
    nibabel.save(restored(cropped, (1, 0, 2), (1, -1, 1)), tmp_path / "b.nii")
    assert np.array_equal(loaded(scan, tmp_path / "b.nii"), mask)
    with pytest.raises(Refusal, match="not on the grid"):
        loaded(scan, save(tmp_path / "c.nii", mask[5:20], np.diag([-0.9, 0.8, 2, 1])))
