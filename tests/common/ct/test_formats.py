"""The recorded answers of formats/cases.json, read in and written out."""

import json
import subprocess

import nibabel
import numpy as np
import pytest
from nibabel.affines import apply_affine
from pydicom import dcmread
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian
from pynetdicom import AE, evt

from common import Refusal
from common.ct.find_scans import find_scans
from common.ct.reading import read_ct, slice_indices
from support import DENOISERS, dciodvfy_errors, run_bundle, run_despite_refusals

REFUSED = {
    "ge_localizers_only": "localizer",
    "enhanced_perfusion_map": "not in HU",
    "made_cut_short": r"03\.dcm is truncated",
    "nii_offset_1024": "offset of -1024",
    "nii_windowed_uint8": "0..255",
}
TWO_SCANS = ("made_two_phases", "made_two_series")
ONLY_DENOISED = {
    "siemens_bolus_tracking": "one position",
    "ge_tiny_big_gap": "gap of 202.5 mm",
    "nii_no_orientation": "left and right",
    "nii_qform_sform_differ": "left and right",
}


@pytest.fixture(scope="module")
def cases(data):
    recorded = json.loads((data / "formats" / "cases.json").read_text())["cases"]
    return {name: {**case, "path": data / "formats" / case["input"]} for name, case in recorded.items()}


@pytest.fixture(
    scope="module", params=["edgan", *(pytest.param(name, marks=pytest.mark.thorough) for name in DENOISERS[:2])]
)
def written(data, tmp_path_factory, request):
    """Each source stack, with the folder that its denoised series went to."""
    output_dir = tmp_path_factory.mktemp("denoised")
    entries = run_despite_refusals(request.param, output_dir, dataset_dir=data / "formats")
    found = zip(find_scans(data / "formats"), entries, strict=True)
    series = [
        (case["image"], output_dir / entry["output"])
        for case, entry in found
        if entry["output"] and hasattr(case["image"], "slices")
    ]
    assert len(series) >= 34
    return series


def test_every_refusal_is_accounted_for(cases):
    assert {name for name, case in cases.items() if case["expect"] == "refuse"} == {
        *REFUSED,
        *TWO_SCANS,
        *ONLY_DENOISED,
    }


def test_each_case_gives_its_recorded_answer(cases, subtests):
    for name, case in cases.items():
        if "answer" not in case or name in REFUSED:
            continue
        with subtests.test(name):
            scan, answer, tolerance = read_ct(case["path"]), case["answer"], case.get("tolerance_hu", 0.01)
            hu = scan.values.T.astype(float)
            assert list(hu.shape) == answer["shape_slices_rows_cols"]
            assert hu.mean((1, 2)) == pytest.approx(answer["hu_mean_per_slice"], abs=tolerance)
            assert [hu.min(), np.median(hu), hu.max()] == pytest.approx(answer["hu_min_median_max"], abs=tolerance)
            assert scan.spacing_mm[1::-1] == pytest.approx(answer["pixel_spacing_row_col_mm"], abs=1e-4)
            if name not in ONLY_DENOISED:
                to_lps = np.diag([-1, -1, 1, 1]) @ scan.affine_ras
                positions = apply_affine(to_lps, np.outer(slice_indices(scan), (0, 0, 1)))
                assert np.allclose(positions, answer["positions_lps_mm"], atol=0.1)
                assert np.allclose((to_lps[:3, :2] / scan.spacing_mm[:2]).T.ravel(), answer["iop"], atol=1e-4)


@pytest.mark.parametrize(("name", "cause"), REFUSED.items())
@pytest.mark.parametrize("bundle", DENOISERS)
def test_what_cannot_be_right_is_refused(cases, tmp_path, bundle, name, cause):
    with pytest.raises(Refusal, match=cause):
        run_bundle(bundle, tmp_path, dataset_dir=cases[name]["path"])


@pytest.mark.parametrize(("name", "cause"), ONLY_DENOISED.items())
def test_what_makes_no_volume_is_denoised_but_not_segmented(cases, tmp_path, name, cause):
    assert run_bundle("mdcnn", tmp_path / "a", dataset_dir=cases[name]["path"])[0]["status"] == "ok"
    with pytest.raises(Refusal, match=cause):
        run_bundle("hccfcn", tmp_path / "b", dataset_dir=cases[name]["path"])


@pytest.mark.parametrize("name", TWO_SCANS)
def test_two_scans_in_a_folder_are_two_cases(cases, name):
    first, second = (case["image"] for case in find_scans(cases[name]["path"]))
    assert not set(first.files) & set(second.files)
    assert len(slice_indices(read_ct(first))) == len(slice_indices(read_ct(second))) > 1


def test_uneven_slices_become_an_even_nifti_with_a_warning(cases, tmp_path):
    (case,) = run_bundle(
        "mdcnn", tmp_path, dataset_dir=cases["made_missing_slice"]["path"], output_format="nifti", strength=0
    )
    filled, whole = read_ct(tmp_path / case["output"]), read_ct(cases["made_plain"]["path"])
    assert "unevenly" in case["warnings"][0]
    assert np.allclose(filled.affine_ras, whole.affine_ras, atol=1e-3)
    assert np.array_equal(filled.values[..., [0, 1, 3, 4, 5]], whole.values[..., [0, 1, 3, 4, 5]])
    assert np.allclose(filled.values[..., 2], whole.values[..., [1, 3]].mean(-1), atol=0.5)


def test_each_series_keeps_its_geometry_units_and_padding(written, subtests):
    for stack, folder in written:
        with subtests.test(folder.name):
            source, denoised = read_ct(stack), read_ct(folder)
            assert np.allclose(denoised.header.positions_lps, stack.positions_lps)
            assert np.allclose(denoised.affine_ras, source.affine_ras)
            padding = source.values < -1300
            assert np.allclose(denoised.values[padding], source.values[padding], atol=1e-3)
            change = denoised.values.astype(float) - source.values
            assert 0 < np.abs(change).max() < 400
            assert abs(change.mean()) < 3


def test_each_series_is_as_valid_as_its_source(written, dicom_tools, subtests):
    for stack, folder in written:
        with subtests.test(folder.name):
            assert not dciodvfy_errors(folder / "00001.dcm") - dciodvfy_errors(stack.files[0])


def test_dcm2niix_reads_each_even_series_at_its_sources_geometry(written, dicom_tools, tmp_path, subtests):
    for number, (stack, folder) in enumerate(written):
        if any(word in folder.name for word in ("bolus", "gap", "uneven", "missing")):
            continue
        with subtests.test(folder.name):
            subprocess.run(["dcm2niix", "-f", f"s{number}", "-o", tmp_path, folder], check=True, capture_output=True)
            theirs, ours = nibabel.load(tmp_path / f"s{number}.nii"), read_ct(folder)
            if "tilt" in folder.name:  # dcm2niix has its own idea of a tilted grid, which must be the source's.
                subprocess.run(
                    ["dcm2niix", "-f", f"t{number}", "-o", tmp_path, stack.path], check=True, capture_output=True
                )
                assert np.allclose(theirs.affine, nibabel.load(tmp_path / f"t{number}.nii").affine, atol=1e-3)
                continue
            corners = np.array(list(np.ndindex(2, 2, 2))) * np.subtract(ours.values.shape, 1)
            indices = apply_affine(np.linalg.inv(theirs.affine) @ stack.affine_ras, corners)
            assert np.abs(indices - indices.round()).max() < 0.05
            assert np.allclose(
                theirs.get_fdata()[tuple(indices.round().astype(int).T)], ours.values[tuple(corners.T)], atol=0.01
            )


def test_an_archive_receives_every_slice_under_a_new_uid(written):
    received = set()
    archive = AE()
    archive.add_supported_context(CTImageStorage, ExplicitVRLittleEndian)
    store = (evt.EVT_C_STORE, lambda event: received.add(event.dataset.SOPInstanceUID) or 0)
    server = archive.start_server(("127.0.0.1", 0), block=False, evt_handlers=[store])
    sender = AE()
    sender.add_requested_context(CTImageStorage, ExplicitVRLittleEndian)
    association = sender.associate("127.0.0.1", server.server_address[1])
    try:
        statuses = [association.send_c_store(file).Status for _, folder in written for file in folder.iterdir()]
    finally:
        association.release()
        server.shutdown()
    sources = {dcmread(file, force=True).get("SOPInstanceUID") for stack, _ in written for file in stack.files}
    assert statuses == [0] * len(received)
    assert not received & sources


def test_a_lossy_source_is_still_marked_lossy(written):
    (folder,) = (folder for _, folder in written if "jpeg12_lossy" in str(folder))
    assert dcmread(folder / "00001.dcm").LossyImageCompression == "01"
