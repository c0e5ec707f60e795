"""Situations from public bug reports, with the right answers of reported/answers.json, and more of their kinds."""

import gzip
import json
import re
import shutil

import itk
import nibabel
import numpy as np
import pytest
from pydicom import dcmread
from pydicom.fileset import FileSet
from pydicom.sr.coding import Code

from common import Refusal
from common.ct.dicom.segmentation import write_segmentation
from common.ct.find_scans import find_scans
from common.ct.reading import read_ct
from support import dciodvfy_errors, result, run_bundle, run_despite_refusals, save, small_ct, write_series

REFUSED = {
    "decimal_comma_spacing": "PixelSpacing .* decimal commas",
    "intercept_left_over": "applied twice",
    "gz_not_gzipped": "Rename it",
    "upper_case_mha": "Rename it",
}
NAMED = {"zip_beside": ".zip"}
TESTED_APART = ("identity_affine", "padding_with_uneven_gaps")
LIVER = Code("10200004", "SCT", "Liver")


@pytest.fixture(scope="module")
def answers(data):
    return json.loads((data / "reported" / "answers.json").read_text())


def copied(output_dir, dataset_dir, **options):
    return run_despite_refusals("edgan", output_dir, dataset_dir=dataset_dir, strength=0, **options)


def test_each_situation_gives_its_right_answer(data, answers, tmp_path, subtests):
    for name, answer in answers.items():
        if name in TESTED_APART:
            continue
        with subtests.test(name):
            cases = copied(tmp_path / name, data / "reported" / name)
            if name in REFUSED:
                assert [case["status"] for case in cases] == ["refused"]
                assert re.search(REFUSED[name], cases[0]["message"])
                continue
            if name in NAMED:
                assert cases.pop()["input"].endswith(NAMED[name])
            assert [case["status"] for case in cases] == ["ok"] * (len(answer["scans"]) - (name in NAMED))
            scans = sorted(
                (read_ct(tmp_path / name / case["output"]) for case in cases), key=lambda scan: scan.values.mean()
            )
            for scan, right in zip(scans, answer["scans"], strict=False):
                to_lps = np.diag([-1, -1, 1, 1]) @ scan.affine_ras
                positions = nibabel.affines.apply_affine(to_lps, np.outer(range(scan.values.shape[2]), (0, 0, 1)))
                assert scan.values.mean((0, 1)) == pytest.approx(
                    right["hu_mean_per_slice"], abs=right.get("tolerance_hu", 0.01)
                )
                assert np.allclose(positions, right["positions_lps_mm"], atol=0.01)
                assert np.allclose(to_lps[:3, :2].T.ravel() / 7, right.get("iop", (1, 0, 0, 0, 1, 0)))


def test_whatever_is_read_gives_a_valid_series_and_a_valid_seg(data, answers, tmp_path, dicom_tools, subtests):
    for name in sorted(answers.keys() - REFUSED.keys()):
        stack = find_scans(data / "reported" / name)[0]["image"]
        if not hasattr(stack, "slices"):
            continue
        with subtests.test(name):
            scan, source = read_ct(stack), dcmread(stack.files[0])
            write_segmentation(tmp_path / "seg.dcm", (scan.values > 0).astype(np.uint8), scan, LIVER, "test")
            written = dcmread(tmp_path / "seg.dcm")
            assert written.pixel_array.sum() == (scan.values > 0).sum()
            assert (written.PatientName, written.StudyInstanceUID) == (source.PatientName, source.StudyInstanceUID)
            referred = {
                frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID
                for frame in written.PerFrameFunctionalGroupsSequence
            }
            assert len(referred) == len(stack.files)
            assert referred >= {dcmread(file).SOPInstanceUID for file in stack.files}
            # A SEG must repeat its source's study and frame UIDs, even where an anonymiser made them equal.
            equal_uids = {error for error in dciodvfy_errors(stack.files[0]) if "UID has same value as" in error}
            assert not dciodvfy_errors(tmp_path / "seg.dcm") - equal_uids
            series = tmp_path / name / copied(tmp_path / name, data / "reported" / name)[0]["output"]
            assert not dciodvfy_errors(series / "00001.dcm") - dciodvfy_errors(stack.files[0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "tags",
    [
        {"SpecificCharacterSet": ["", "ISO 2022 IR 149"], "PatientName": "Hong^Gildong=洪^吉洞=홍^길동"},
        {"PatientBirthDate": "00000000", "StudyDate": "ANON", "StudyTime": "25.61", "PatientSex": "unknown"},
        {"PatientWeight": "71.5", "SpacingBetweenSlices": -2, "PatientAge": "old"},
    ],
)
def test_no_header_stops_a_seg_and_an_empty_one_is_written_in_silence(tmp_path, tags, dicom_tools, caplog):
    for file in write_series(tmp_path / "a", small_ct(), **tags):
        file.write_bytes(file.read_bytes().replace(b"71.5", b"71,5"))
    scan = read_ct(tmp_path / "a")
    caplog.clear()
    write_segmentation(tmp_path / "seg.dcm", np.zeros(scan.values.shape, np.uint8), scan, LIVER, "test")
    assert not caplog.records
    assert dcmread(tmp_path / "seg.dcm").PatientName == dcmread(file).PatientName
    assert not dciodvfy_errors(tmp_path / "seg.dcm")
    (case,) = copied(tmp_path / "out", tmp_path / "a")
    assert dcmread(tmp_path / "out" / case["output"] / "00001.dcm").get("SpacingBetweenSlices", 1) > 0


def test_a_placeholder_affine_is_warned_of(data, tmp_path):
    (case,) = run_bundle("hccfcn", tmp_path, dataset_dir=data / "reported" / "identity_affine")
    assert "placeholder" in case["warnings"][0]


def test_padding_blends_with_no_pixel(data, tmp_path):
    (case,) = copied(tmp_path, data / "reported" / "padding_with_uneven_gaps", output_format="nifti")
    hu = result(tmp_path, case).get_fdata()
    assert set(np.unique(hu[hu < -1100])) == {-3024}


def nrrd(path, *lines, dtype="<i2", data=True):
    kind = {"<i2": "short", "<i4": "int"}[dtype]
    header = ["NRRD0004", f"type: {kind}", "dimension: 3", "sizes: 40 36 3", "endian: little", "encoding: raw", *lines]
    path.write_bytes("\n".join(header).encode() + (b"\n\n" + small_ct().astype(dtype).tobytes("F") if data else b"\n"))
    return path


DIRECTIONS = "space directions: (0.7,0,0) (0,0.8,0) (0,0,2)"


@pytest.mark.parametrize("space", ["scanner-xyz", "3D-right-handed"])
def test_a_space_without_anatomy_is_no_orientation_and_stays_none(tmp_path, space):
    path = nrrd(tmp_path / "a.nrrd", f"space: {space}", DIRECTIONS)
    for output_format in ("same", "nifti"):
        (case,) = copied(tmp_path / output_format, path, output_format=output_format)
        written = read_ct(tmp_path / output_format / case["output"])
        assert written.doubt
        assert written.spacing_mm == pytest.approx((0.7, 0.8, 2))


def test_whole_numbers_stay_whole(tmp_path):
    path = nrrd(tmp_path / "a.nrrd", "space: LPS", DIRECTIONS, dtype="<i4")
    (case,) = run_bundle("edgan", tmp_path / "out", dataset_dir=path)
    assert (
        itk.array_from_image(itk.imread(tmp_path / "out" / case["output"], imageio=itk.NrrdImageIO.New())).dtype
        == np.int16
    )


@pytest.mark.parametrize("files", ["s%02d.raw 1 3 1", "LIST\ns01.raw\ns02.raw\ns03.raw"])
def test_a_header_with_a_file_for_each_slice_is_read(tmp_path, files):
    for number, hu in enumerate(small_ct().T, 1):
        (tmp_path / f"s{number:02}.raw").write_bytes(hu.tobytes())
    nrrd(tmp_path / "a.nhdr", "space: LPS", DIRECTIONS, f"data file: {files}", data=False)
    meta = ["NDims = 3", "DimSize = 40 36 3", "ElementType = MET_SHORT", f"ElementDataFile = {files}\n"]
    (tmp_path / "b.mhd").write_text("\n".join(meta))
    assert [np.array_equal(read_ct(case["image"]).values, small_ct()) for case in find_scans(tmp_path)] == [True] * 2


def test_a_gzipped_file_without_its_suffix_is_told_to_be_renamed(tmp_path):
    path = save(tmp_path / "a.nii", small_ct())
    path.write_bytes(gzip.compress(path.read_bytes()))
    with pytest.raises(Refusal, match=r"Rename it to end in \.nii\.gz"):
        read_ct(path)


def test_a_dicomdir_stands_for_its_folder(tmp_path):
    study, disc = {"StudyDate": "20200101", "StudyTime": "120000", "StudyID": "1"}, FileSet()
    for file in write_series(tmp_path / "loose", small_ct(), **study):
        disc.add(file)
    disc.write(tmp_path / "disc")
    shutil.rmtree(tmp_path / "loose")
    assert np.array_equal(read_ct(tmp_path / "disc" / "DICOMDIR").values, small_ct())


def test_a_tilted_scans_nifti_says_that_itk_cannot_open_it(tmp_path):
    write_series(tmp_path / "a", small_ct(), [(0, 0.5 * index, 2 * index) for index in range(3)])
    assert "ITK" in copied(tmp_path / "out", tmp_path / "a", output_format="nifti")[0]["warnings"][0]
