"""Gradient-echo scans under the names that converters give them."""

import json
import shutil

import pytest
from pydicom import dcmread

from common.qsm.find_fields import find_fields
from common.running.inputs import CaseInput
from support import small_ct, write_series


def found(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / f"{name}.nii").touch()
    return find_fields(root, None, None, mask=None)


def stems(files):
    return [file.stem for file in files]


@pytest.mark.parametrize(
    ("phases", "magnitudes"),
    [
        (["9_gre_e1_ph", "9_gre_e2_ph"], ["8_gre_e1", "8_gre_e2"]),
        (["10_gre_3mm_e1_ph"], ["9_gre_3mm_e1"]),
        (["gre_e5.25_ph", "gre_e10.5_ph", "gre_e15.75_ph"], ["gre_e5.25", "gre_e10.5", "gre_e15.75"]),
        (["gre_field_mapping_3_e2_ph"], ["gre_field_mapping_2_e1", "gre_field_mapping_2_e2"]),
        (["swan_e1_imaginary"], ["swan_e1_real"]),
        (["sub-1/anat/sub-1_echo-1_part-imag_MEGRE"], ["sub-1/anat/sub-1_echo-1_part-real_MEGRE"]),
        (["sub-1/fmap/sub-1_phasediff"], ["sub-1/fmap/sub-1_magnitude1", "sub-1/fmap/sub-1_magnitude2"]),
    ],
)
def test_each_way_of_naming_echoes_is_one_scan(tmp_path, phases, magnitudes):
    (case,) = found(tmp_path, phases + magnitudes)
    assert stems(case["image"].files) == [name.rpartition("/")[2] for name in phases + magnitudes]


def test_a_t2starw_beside_a_megre_is_none_of_its_echoes(tmp_path):
    megre = [f"sub-1_echo-{echo}_part-{part}_MEGRE" for part in ("phase", "mag") for echo in (1, 2)]
    (case,) = found(tmp_path, [*megre, "sub-1_T2starw"])
    assert stems(case["image"].files) == megre


def test_uncombined_coils_are_refused_once(tmp_path):
    (case,) = found(tmp_path, [f"gre_cH{coil}_e1{part}" for coil in (1, 2, 3) for part in ("", "_ph")])
    assert "3 uncombined coils" in str(case["problem"])


def test_an_inherited_sidecar_decides_the_result(tmp_path):
    (tmp_path / "echo-1_MEGRE.json").write_text(json.dumps({"EchoTime": 0.004}))
    (tmp_path / "echo-2_MEGRE.json").write_text(json.dumps({"EchoTime": 0.008}))
    (case,) = found(tmp_path, [f"sub-1/anat/sub-1_echo-1_part-{part}_MEGRE" for part in ("phase", "mag")])
    assert case["sidecars"] == [tmp_path / "echo-1_MEGRE.json"]


def test_a_file_counts_by_its_role(tmp_path):
    (field,) = found(tmp_path, ["field", "csf"])
    as_regions, as_reference = (CaseInput(field | {role: tmp_path / "csf.nii"}) for role in ("regions", "reference"))
    assert as_regions.content != as_reference.content


def test_a_studys_other_series_are_each_ignored_and_a_copy_is_refused(data, tmp_path):
    shutil.unpack_archive(data / "qsm" / "scanner" / "prisma_d13.tar.xz", tmp_path, filter="data")
    study = dcmread(next(tmp_path.glob("*/3/*.dcm")))
    same = {"PatientID": study.PatientID, "StudyInstanceUID": study.StudyInstanceUID}
    write_series(tmp_path / "t1", small_ct(), Modality="MR", SeriesNumber=7, **same)
    scan, other = find_fields(tmp_path, None, None)
    assert (scan["name"], len(scan["image"].files)) == ("prisma_d13_series3", 108)
    assert "series 7 has no gradient-echo phase" in str(other["problem"])
    shutil.copytree(tmp_path / "prisma_d13", tmp_path / "again")
    assert all("problem" in case for case in find_fields(tmp_path, None, None))
