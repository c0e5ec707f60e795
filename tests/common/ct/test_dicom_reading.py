import shutil

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGLSLossless, RLELossless
from scipy.spatial.transform import Rotation

from common import Refusal
from common.ct.find_scans import find_scans
from common.ct.reading import read_ct, slice_indices
from common.errors import NotAScan
from support import small_ct, write_series

UID = "1.2.826.0.1.3680043.8.498.2"
HU = small_ct((20, 18, 6))


def scans(folder):
    return [read_ct(case["image"]) for case in find_scans(folder) if "problem" not in case]


@given(st.tuples(*[st.floats(-180, 180)] * 3), st.floats(-0.5, 0.5), st.floats(0.5, 8), st.permutations(range(6)))
def test_every_pixel_lies_where_its_header_says(tmp_path_factory, angles, tilt, step, order):
    along, down, normal = Rotation.from_euler("xyz", angles, degrees=True).as_matrix().T
    positions = np.array([(30, -40, 50) + index * step * (normal + tilt * down) for index in range(6)])
    folder = tmp_path_factory.mktemp("series")
    write_series(folder, HU[..., order], positions[order], [*along, *down])
    scan = read_ct(folder)
    assert np.array_equal(scan.values, HU)
    assert slice_indices(scan).tolist() == list(range(6))
    expected_lps = positions[5] + 19 * 0.7 * along + 17 * 0.8 * down
    assert apply_affine(scan.affine_ras, (19, 17, 5)) * (-1, -1, 1) == pytest.approx(expected_lps, abs=0.01)


def test_positions_rounded_to_a_tenth_of_a_millimetre_are_even(tmp_path):
    write_series(tmp_path, small_ct((8, 8, 40)), [(0, 0, round(0.625 * index, 1)) for index in range(40)])
    scan = read_ct(tmp_path)
    assert scan.spacing_mm[2] == pytest.approx(0.625, abs=0.002)
    assert slice_indices(scan).tolist() == list(range(40))


def test_a_series_spread_over_folders_is_one_scan_and_a_copy_is_another(tmp_path):
    for index in range(6):
        write_series(
            tmp_path / "spread" / str(index // 2),
            HU[..., [index]],
            [(0, 0, index)],
            prefix=str(index),
            SeriesInstanceUID=UID,
        )
    assert np.array_equal(read_ct(tmp_path / "spread").values, HU)
    write_series(tmp_path / "copies" / "a", HU)
    shutil.copytree(tmp_path / "copies" / "a", tmp_path / "copies" / "b")
    assert [case["name"] for case in find_scans(tmp_path / "copies")] == ["a", "b"]


@pytest.mark.parametrize(("numbers", "offset"), [((1, 2), 0), ((1, 1), 0), ((1, 2), 0.7)])
def test_two_phases_in_one_series_are_two_scans(tmp_path, numbers, offset):
    for phase, number in enumerate(numbers):
        positions = [(0, 0, 2 * index + offset * phase) for index in range(6)]
        write_series(
            tmp_path, HU + 50 * phase, positions, prefix=str(phase), SeriesInstanceUID=UID, AcquisitionNumber=number
        )
    assert [np.unique(scan.values - HU).tolist() for scan in scans(tmp_path)] == [[0], [50]]


def test_consecutive_acquisitions_of_any_thickness_are_one_scan(tmp_path):
    for part in range(3):
        positions = [(0, 0, 4 * part), (0, 0, 4 * part + 2)]
        write_series(
            tmp_path,
            HU[..., 2 * part : 2 * part + 2],
            positions,
            prefix=str(part),
            SeriesInstanceUID=UID,
            AcquisitionNumber=part,
            SliceThickness=part + 1,
        )
    assert np.array_equal(read_ct(tmp_path).values, HU)


@pytest.mark.parametrize("syntax", [None, RLELossless, JPEGLSLossless])
@pytest.mark.parametrize("kept", [0, 0.05, 0.15, 0.3, 0.45, 0.7, 0.97])
def test_an_end_slice_cut_anywhere_refuses_the_series_by_that_file(tmp_path, syntax, kept):
    last = write_series(tmp_path, HU)[-1]
    if syntax:
        dataset = dcmread(last)
        dataset.compress(syntax)
        dataset.save_as(last)
    last.write_bytes(last.read_bytes()[: int(kept * last.stat().st_size)])
    with pytest.raises(Refusal, match=r"005\.dcm is truncated"):
        read_ct(tmp_path)


@pytest.mark.parametrize(
    ("tags", "kind", "cause"),
    [
        ({"Modality": "MR"}, Refusal, "MRI"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, NotAScan, "scout"),
        ({"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}, NotAScan, "screenshot"),
        ({"RescaleType": "MGML"}, Refusal, "not in HU"),
        ({"PixelSpacing": [0, 0]}, Refusal, "spacing"),
        ({"PixelSpacing": None}, Refusal, "PixelSpacing"),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, Refusal, "right angles"),
        ({"Rows": 60000, "Columns": 60000}, Refusal, "too large"),
    ],
)
def test_what_is_no_ct_volume_is_refused_by_its_cause(tmp_path, tags, kind, cause):
    write_series(tmp_path, HU, **tags)
    with pytest.raises(kind, match=cause):
        read_ct(tmp_path)


@pytest.mark.parametrize(("name", "cause"), [("a.png", "pictures"), ("a.zip", "Unpack"), ("a.txt", "no scan")])
def test_a_folder_without_scans_says_what_it_holds(tmp_path, name, cause):
    (tmp_path / name).write_text("words")
    with pytest.raises(Refusal, match=cause):
        find_scans(tmp_path)


def test_a_link_loop_is_walked_once(tmp_path):
    write_series(tmp_path / "a", HU)
    (tmp_path / "a" / "up").symlink_to(tmp_path)
    (tmp_path / "again").symlink_to(tmp_path / "a")
    assert [case["name"] for case in find_scans(tmp_path)] == ["a"]


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (
            uid.JPEGLossless,
            lambda hu: imagecodecs.jpeg8_encode(hu.view("u2"), lossless=True, predictor=4, bitspersample=16),
        ),
        (uid.JPEG2000, lambda hu: imagecodecs.jpeg2k_encode(hu, level=0, codecformat="j2k")),
        (uid.HTJ2KLossless, lambda hu: imagecodecs.htj2k_encode(hu, reversible=True)),
    ],
)
def test_signed_pixels_survive_each_codec(tmp_path, syntax, encode):
    (file,) = write_series(tmp_path, HU[..., :1], PixelRepresentation=1, RescaleIntercept=0, BitsStored=16, HighBit=15)
    dataset = dcmread(file)
    dataset.add_new("PixelData", "OB", encapsulate([encode(dataset.pixel_array)]))
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(file)
    assert np.array_equal(read_ct(file).values, HU[..., :1])


def test_a_malformed_thickness_or_a_low_dose_image_type_is_no_obstacle(tmp_path):
    for file in write_series(tmp_path, HU, SliceThickness="2.5", ImageType=["ORIGINAL", "PRIMARY", "AXIAL", "IDOSE"]):
        file.write_bytes(file.read_bytes().replace(b"2.5 ", b"2,5 "))
    assert np.array_equal(read_ct(tmp_path).values, HU)
