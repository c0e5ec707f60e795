"""Whatever an anonymiser scrambles, scans stay whole and pure, or are refused."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pydicom import dcmread
from pydicom.uid import generate_uid

from common.ct.find_scans import find_scans
from common.ct.reading import read_ct
from support import small_ct, write_series

SLICES, UID = 6, "1.2.826.0.1.3680043.8.498.2"
SCRAMBLED = ("SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID", "PatientID")
# What may tell the second scan from the first.
FACTS = {
    "nothing": {},
    "kernel": {"ConvolutionKernel": "B70"},
    "energy": {"KVP": 140},
    "time": {"AcquisitionTime": "120130"},
    "acquisition": {"AcquisitionNumber": 2},
    "series": {"SeriesNumber": 3},
    "person": {"PatientName": "Other^One"},
}


def scan_and_slice(hu):
    """Each slice carries the number of its scan, and its own, in a pixel."""
    return [divmod(int(code), 100) for code in hu[8, 8]]


def write_scans(root, ways, offset_mm, fact, folders, numbered_on):
    for scan in range(2):
        hu = small_ct((16, 16, SLICES), scan)
        hu[8, 8] = 100 * scan + np.arange(SLICES)
        tags = {"ConvolutionKernel": "B30", "KVP": 80, "AcquisitionTime": "120000"} | (FACTS[fact] if scan else {})
        own = {key: generate_uid() for key in SCRAMBLED}
        positions = [(0, 0, 3 * index + scan * offset_mm) for index in range(SLICES)]
        for index, file in enumerate(write_series(root / str(scan * folders), hu, positions, prefix="new", **tags)):
            dataset = dcmread(file)
            for key, way in zip(SCRAMBLED, ways, strict=True):
                setattr(dataset, key, {"kept": own[key], "constant": UID, "anew": generate_uid(), "blank": ""}[way])
            dataset.InstanceNumber = 1 + index + scan * SLICES * numbered_on
            file.unlink()
            dataset.save_as(file.with_name(f"{(scan * SLICES + index) * 7 % 13:02}.dcm"))


def found(root):
    cases = find_scans(root)
    return sorted(scan_and_slice(read_ct(case["image"]).values) for case in cases if "problem" not in case), cases


WHOLE = [[(scan, index) for index in range(SLICES)] for scan in range(2)]


@settings(max_examples=120, phases=[Phase.generate])
@given(
    ways=st.tuples(*[st.sampled_from(["kept", "constant", "anew", "blank"])] * len(SCRAMBLED)),
    offset_mm=st.sampled_from([0, 0.7, 1.5, 7.5, 200]),
    fact=st.sampled_from(list(FACTS)),
    folders=st.booleans(),
    numbered_on=st.booleans(),
)
def test_scans_stay_whole_and_pure_or_are_refused(tmp_path_factory, ways, offset_mm, fact, folders, numbered_on):
    # Far apart and numbered on, they are one series with a hole, and a volume of that is refused.
    numbered_on &= offset_mm < 200
    root = tmp_path_factory.mktemp("scans")
    write_scans(root, ways, offset_mm, fact, folders, numbered_on)
    scans, cases = found(root)
    assert scans == WHOLE or (not scans and cases)


@pytest.mark.parametrize("offset_mm", [0, 1.5])
@pytest.mark.parametrize("fact", list(FACTS)[1:])
def test_any_one_fact_tells_two_scans_apart(tmp_path, fact, offset_mm):
    write_scans(tmp_path, ["constant"] * 4, offset_mm, fact, folders=False, numbered_on=False)
    assert found(tmp_path)[0] == WHOLE


@pytest.mark.parametrize("ways", [("anew", "kept", "kept", "kept"), ("kept", "anew", "anew", "anew"), ["anew"] * 4])
def test_uids_that_are_new_for_each_slice_part_nothing(tmp_path, ways):
    write_scans(tmp_path, ways, 0, "series", folders=True, numbered_on=False)
    assert found(tmp_path)[0] == WHOLE


def test_single_slices_of_several_patients_stay_apart(tmp_path):
    for patient, height in enumerate((0, 31, 47)):
        write_series(tmp_path, small_ct((16, 16, 1)), [(0, 0, height)], prefix=str(patient), PatientID=str(patient))
    assert [len(case["image"].slices) for case in find_scans(tmp_path)] == [1, 1, 1]
