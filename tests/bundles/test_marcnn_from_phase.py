"""One command from a scanner's phase to a map, and each way in which that goes wrong for users of other tools."""

import csv
import json
import math
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch
from bidsschematools.validator import validate_bids
from nibabel.affines import from_matvec
from pydicom import dcmread
from scipy import ndimage

from common import Refusal
from common.filters.separable import gaussian
from common.qsm.phase import unwrap
from common.qsm.simulation.brain_scan import simulate_brain
from common.qsm.simulation.gradient_echo import simulate_echoes
from support import restored, result, run_bundle, save
from tools.figures import heads
from tools.figures import marcnn as figures
from tools.figures.bench import Bench

SPACING, B0, TIMES = (2.3, 2.2, 2.6), (0.0, 0.42, 0.9075), (0.004, 0.009, 0.014)
AFFINE = from_matvec(np.array([[1, 0, 0], [0, B0[2], -B0[1]], [0, B0[1], B0[2]]]) * SPACING, (-20, 5, 7))
BIDS = "sub-01/anat/sub-01_echo-{echo}_part-{part}_MEGRE"


@pytest.fixture(scope="module")
def head():
    """An oblique scan with odd sizes and unequal spacing."""
    scan = simulate_brain(3, SPACING, B0, departure=0.3)
    field, magnitude, mask, chi = (
        torch.nn.functional.pad(part, [6, 7] * 3) for part in (scan.field_ppm, scan.magnitude, scan.mask, scan.chi_ppm)
    )
    phases, magnitudes = simulate_echoes(field, magnitude, mask, SPACING, B0, TIMES, snr=150)
    return {"phase": phases.numpy(), "mag": magnitudes.numpy(), "mask": mask.numpy(), "chi": chi.numpy()}


def write(root, head, pattern=BIDS, sidecar=None, **changed):
    for part in ("phase", "mag"):
        for echo, values in enumerate((head | changed)[part]):
            name = pattern.format(echo=echo + 1, part=part, ph="_ph" * (part == "phase"), series=9 + (part == "phase"))
            save(root / f"{name}.nii", values, AFFINE)
            stated = {"EchoTime": TIMES[echo], "MagneticFieldStrength": 3} | (sidecar or {})
            (root / f"{name}.json").write_text(json.dumps({key: value for key, value in stated.items() if value}))
    return root


def chi(output_dir, dataset_dir, **options):
    (case,) = run_bundle("marcnn", output_dir, dataset_dir=dataset_dir, **options)
    return nibabel.as_closest_canonical(result(output_dir, case)).get_fdata()


def correlation(ours, theirs):
    both = (ours != 0) & (theirs != 0)
    return np.corrcoef(ours[both], theirs[both])[0, 1]


@pytest.fixture(scope="module")
def derivative(head, tmp_path_factory):
    root = write(tmp_path_factory.mktemp("bids"), head)
    save(root / "sub-01/anat/sub-01_dseg.nii", (head["mask"] * (1 + (head["chi"] > 0.08))).astype(np.uint8), AFFINE)
    for distraction in ("fmap/sub-01_fieldmap", "func/sub-01_task-rest_part-phase_bold", "anat/sub-01_T1w"):
        save(root / f"sub-01/{distraction}.nii", head["mag"][0], AFFINE)
    (case,) = run_bundle("marcnn", root / "derivatives" / "qsm", dataset_dir=root)
    return root / "derivatives" / "qsm", case


@pytest.fixture(scope="module")
def expected(derivative):
    return result(*derivative).get_fdata()


def test_the_map_is_the_truths_over_nearly_all_of_the_brain(head, expected, derivative):
    assert correlation(expected, head["chi"]) > 0.75
    assert (expected != 0)[head["mask"]].mean() > 0.8
    assert not expected[~head["mask"]].any()
    assert derivative[1]["warnings"] == []


def test_the_results_are_a_bids_derivative(derivative, expected):
    folder, case = derivative
    assert case["output"] == "sub-01/anat/sub-01_Chimap.nii.gz"
    assert json.loads((folder / "dataset_description.json").read_text())["DatasetType"] == "derivative"
    assert json.loads((folder / "sub-01/anat/sub-01_Chimap.json").read_text())["Units"] == "ppm"
    assert np.array_equal(nibabel.load(folder / "sub-01/anat/sub-01_mask.nii.gz").get_fdata(), expected != 0)
    unknown = validate_bids(str(folder), suppress_errors=True)["path_tracking"]
    assert [path for path in unknown if not path.endswith((".png", ".csv", ".html", "report.json"))] == []
    validator = [Path(sys.executable).with_name("bids-validator-deno"), folder, "--ignoreWarnings"]
    done = subprocess.run(validator, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_r2star_the_total_field_and_the_quality_are_written_and_the_steps_are_stated(head, derivative):
    folder, deep = derivative[0] / "sub-01", ndimage.binary_erosion(head["mask"], iterations=3)
    r2star, quality, total, tissue = (
        nibabel.load(folder / f"{name}.nii.gz").get_fdata()[deep]
        for name in (
            "anat/sub-01_R2starmap",
            "anat/sub-01_desc-quality_probseg",
            "fmap/sub-01_desc-total_fieldmap",
            "fmap/sub-01_fieldmap",
        )
    )
    assert np.median(r2star) == pytest.approx(20, abs=0.5)
    assert np.median(quality) > 0.95
    assert total.std() > 5 * tissue.std()
    sidecar = json.loads((folder / "anat/sub-01_Chimap.json").read_text())
    assert (sidecar["EchoTimes"], sidecar["PhaseSign"], len(sidecar["Steps"])) == (list(TIMES), 1, 5)
    assert sidecar["ImagingFrequency"] == pytest.approx(127.732, abs=1e-3)


def test_the_written_tissue_field_gives_the_same_map(derivative, expected, tmp_path):
    files = {
        "field": derivative[0] / "sub-01/fmap/sub-01_fieldmap.nii.gz",
        "mask": derivative[0] / "sub-01/anat/sub-01_mask.nii.gz",
    }
    assert correlation(chi(tmp_path, None, **files), expected) > 0.99


def test_a_label_image_gives_regional_means(head, derivative, expected):
    _, strong = csv.DictReader((derivative[0] / "sub-01/anat/sub-01_regions.csv").read_text().splitlines())
    values = expected[(head["chi"] > 0.08) & (expected != 0)]
    assert (int(strong["label"]), int(strong["voxels"]), float(strong["mean_ppm"])) == pytest.approx(
        (2, len(values), values.mean()), abs=1e-5
    )


def test_a_rerun_takes_no_derivative_for_an_input(derivative):
    assert [case["status"] for case in run_bundle("marcnn", derivative[0], dataset_dir=derivative[0].parents[1])] == [
        "skipped"
    ]


def test_subjects_sessions_and_runs_are_cases_of_their_own(head, tmp_path):
    names = ["sub-01/ses-a/anat/sub-01_ses-a_run-1", "sub-01/ses-a/anat/sub-01_ses-a_run-2", "sub-02/anat/sub-02"]
    for name in names:
        write(
            tmp_path / "bids",
            head,
            name + "_echo-{echo}_part-{part}_MEGRE",
            phase=head["phase"][:2],
            mag=head["mag"][:2],
        )
    cases = run_bundle("marcnn", tmp_path / "out", dataset_dir=tmp_path / "bids", method="tkd")
    assert [case["output"] for case in cases] == [f"{name}_Chimap.nii.gz" for name in names]
    (case,) = run_bundle("marcnn", tmp_path / "out", dataset_dir=tmp_path / "bids/sub-02/anat", method="tkd")
    assert (case["status"], case["output"]) == ("skipped", cases[2]["output"])


@pytest.mark.parametrize(
    "pattern",
    ["gre_e{echo}{ph}", "x_gre_20260101_{series}_e{echo}{ph}", "sub-01/anat/sub-01_echo-{echo:02}_part-{part}_T2starw"],
)
def test_other_names_give_the_same_map(head, expected, tmp_path, pattern):
    assert np.array_equal(chi(tmp_path / "out", write(tmp_path / "in", head, pattern)), expected)


def test_4d_files_stored_sideways_with_options_for_sidecars_give_the_same_map(head, expected, tmp_path):
    for part in ("phase", "mag"):
        image = nibabel.Nifti1Image(np.moveaxis(head[part], 0, -1), AFFINE)
        nibabel.save(restored(image, (2, 0, 1), (-1, 1, -1)), tmp_path / f"sub-01_part-{part}_MEGRE.nii")
    assert correlation(chi(tmp_path / "out", tmp_path, echo_times=TIMES, field_strength=3), expected) > 0.999


def test_files_of_any_name_with_one_stray_voxel_give_the_same_map(head, expected, tmp_path):
    stored = np.floor(np.moveaxis(head["phase"], 0, -1) / math.pi * 2048).astype(np.int16)
    stored[0, 0, 0, -1] = 30000
    files = {
        "phase": save(tmp_path / "a.nii", stored, AFFINE),
        "magnitude": save(tmp_path / "b.nii", np.moveaxis(head["mag"], 0, -1), AFFINE),
    }
    assert correlation(chi(tmp_path / "out", None, **files, echo_times=TIMES, field_strength=3), expected) > 0.998


def test_real_and_imaginary_parts_with_inherited_sidecars_give_the_same_map(head, expected, tmp_path):
    signal = head["mag"] * np.exp(1j * head["phase"])
    for echo, time_s in enumerate(TIMES):
        for part, values in (("real", signal[echo].real), ("imag", signal[echo].imag)):
            save(tmp_path / "in" / f"{BIDS.format(echo=echo + 1, part=part)}.nii", values, AFFINE)
        (tmp_path / "in" / f"echo-{echo + 1}_MEGRE.json").write_text(json.dumps({"EchoTime": time_s}))
    (tmp_path / "in" / "MEGRE.json").write_text(json.dumps({"MagneticFieldStrength": 3}))
    assert correlation(chi(tmp_path / "out", tmp_path / "in"), expected) > 0.999


def test_the_imaging_frequency_gives_the_true_field_strength(head, expected, tmp_path):
    ours = chi(tmp_path / "out", write(tmp_path / "in", head, sidecar={"ImagingFrequency": 123.25}))
    assert ours.std() / expected.std() == pytest.approx(127.73 / 123.25, abs=0.012)


def test_unwrapped_phase_that_says_radians_is_not_rescaled(head, expected, tmp_path):
    mask = torch.from_numpy(head["mask"])
    unwrapped = np.stack([unwrap(torch.from_numpy(echo), mask).numpy() for echo in head["phase"]])
    unwrapped[:, 30:] += 2 * math.tau * head["mask"][30:]
    ours = chi(tmp_path / "out", write(tmp_path / "in", head, sidecar={"Units": "rad"}, phase=unwrapped))
    assert correlation(ours, expected) > 0.95
    assert ours.std() == pytest.approx(expected.std(), rel=0.1)


def test_a_single_echo_gives_a_map(head, expected, tmp_path):
    root = write(
        tmp_path / "in",
        head,
        "sub-01_part-{part}_T2starw",
        {"EchoTime": TIMES[2]},
        phase=head["phase"][2:],
        mag=head["mag"][2:],
    )
    assert correlation(chi(tmp_path / "out", root), expected) > 0.85


@pytest.mark.parametrize(
    "stored",
    [
        lambda phase: np.floor((phase + math.pi) / math.tau * 4096).clip(0, 4095).astype(np.uint16),
        lambda phase: (2 * np.floor(phase / math.pi * 2048).clip(max=2047)).astype(np.int16),
        lambda phase: phase % math.tau,
        lambda phase: phase / math.pi,
    ],
)
def test_each_makers_phase_scale_gives_the_same_map(head, expected, tmp_path, stored):
    ours = chi(tmp_path / "out", write(tmp_path / "in", head, phase=stored(head["phase"])))
    assert correlation(ours, expected) > 0.998
    assert ours.std() == pytest.approx(expected.std(), rel=0.01)


def test_the_opposite_sign_is_warned_of_and_has_an_option(head, expected, tmp_path):
    root = write(tmp_path / "in", head, phase=-head["phase"])
    assert "--phase_sign -1" in run_bundle("marcnn", tmp_path / "a", dataset_dir=root)[0]["warnings"][0]
    assert np.array_equal(chi(tmp_path / "b", root, phase_sign=-1), expected)


def test_a_wrong_b0_direction_would_show(head, expected, tmp_path):
    wrong = chi(tmp_path / "out", write(tmp_path / "in", head), b0_direction=(0, 0, 1))
    assert correlation(wrong, head["chi"]) < correlation(expected, head["chi"]) - 0.1


def test_a_given_mask_bounds_the_map(head, expected, tmp_path):
    mask = head["mask"] & (np.arange(head["mask"].shape[2]) > 25)
    ours = chi(
        tmp_path / "out",
        write(tmp_path / "in", head),
        mask=save(tmp_path / "m.nii", mask.astype(np.uint8), AFFINE),
        method="medi",
    )
    assert not ours[~mask].any()
    assert correlation(ours, expected) > 0.7


def high_passed(head):
    signal = torch.polar(torch.from_numpy(head["mag"]), torch.from_numpy(head["phase"]))
    smooth = torch.complex(*gaussian(torch.stack([signal.real, signal.imag]), 3, SPACING))
    return {"phase": (signal / smooth).angle().numpy()}


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda head: {}, {"echo_times": TIMES[:2]}, "3 echoes and 2 echo times"),
        (lambda head: {}, {"echo_times": (4, 9, 14)}, "may be ms"),
        (lambda head: {}, {"echo_times": TIMES[::-1]}, "do not rise"),
        (lambda head: {"sidecar": {"EchoTime": 4}}, {}, r"MEGRE\.json.*may be ms"),
        (lambda head: {"sidecar": {"EchoTime": None}}, {}, "3 echoes and 0 echo times"),
        (lambda head: {"sidecar": {"MagneticFieldStrength": None}}, {}, "--field_strength"),
        (lambda head: {"sidecar": {"ImageType": ["DERIVED", "P", "SWI"]}}, {}, "filtered SWI"),
        (high_passed, {}, "filtered SWI"),
        (lambda head: {part: head[part][..., 30:31] for part in ("phase", "mag")}, {}, "3D volume"),
        (lambda head: {"mag": []}, {}, "no magnitude"),
        (lambda head: {"mag": head["mag"][:2]}, {}, "3 phase echoes and 2 magnitude"),
        (lambda head: {"mag": head["mag"][:, 1:]}, {}, "not on the grid"),
        (lambda head: {"mag": head["phase"], "phase": head["mag"]}, {}, "no magnitude image"),
        (lambda head: {"phase": 900 * gaussian(torch.from_numpy(head["mag"]), 4, SPACING).numpy()}, {}, "no raw phase"),
        (lambda head: {"phase": np.random.default_rng(0).uniform(-3.14, 3.14, head["phase"].shape)}, {}, "noise"),
    ],
)
def test_what_would_give_a_wrong_map_is_refused(head, tmp_path, change, options, cause):
    with pytest.raises(Refusal, match=cause):
        chi(tmp_path / "out", write(tmp_path / "in", head, **change(head)), **options)


@pytest.mark.thorough
def test_the_demo_can_start_from_wrapped_phase(tmp_path):
    (case,) = run_bundle("marcnn", tmp_path, phantom="phase")
    assert case["measurements"]["nrmse"] < 60


@pytest.mark.thorough
def test_the_real_field_survives_being_wrapped_into_echoes(data, tmp_path):
    scores = figures.from_phase(Bench("marcnn", data, tmp_path))
    assert scores["nrmse"] <= scores["nrmse_from_field"] + 3.5
    assert scores["brain_kept"] >= 0.85


@pytest.mark.thorough
def test_qsm_forwards_scans_give_its_truth(tmp_path):
    for scores in figures.qsm_forward_phantom(Bench("marcnn", tmp_path, tmp_path)).values():
        assert scores["correlation"] >= 0.9
        assert 0.85 <= scores["slope"] <= 1.15


def test_real_echoes_unwrap_consistently(data, tmp_path):
    scores = figures.real_echoes(Bench("marcnn", data, tmp_path))
    assert scores["good"] > 0.9
    assert scores["inconsistent"] < 0.005


@pytest.mark.parametrize(("method", "limit"), [("medi", 62), ("ilsqr", 87)])
@pytest.mark.thorough
def test_the_baselines_are_as_good_as_public_ones(data, tmp_path, method, limit):
    assert figures.real_subject(Bench("marcnn", data, tmp_path), method=method)["nrmse"] <= limit


def test_the_brain_is_found_in_real_heads(data, tmp_path):
    for scores in heads.extracted(Bench("marcnn", data, tmp_path)).values():
        assert scores["dice"] >= 0.965
        assert scores["deep_kept"] >= 0.995
        assert scores["far_outside"] <= 0.01


def test_a_scanners_dicom_gives_one_map_of_the_whole_brain_and_names_nobody(data, tmp_path):
    for name, case in heads.from_dicom(Bench("marcnn", data, tmp_path)).items():
        assert case["warnings"] == []
        assert case["dice"] >= 0.96
        assert case["deep_kept"] >= 0.995
        assert case["far_outside"] <= 0.01
        source = dcmread(next((tmp_path / name).rglob("*.dcm")))
        written = "".join(path.name + path.read_text() for path in case["output"].parent.glob("*.json"))
        assert source.StudyInstanceUID not in written
        assert source.SeriesDescription not in written


@pytest.mark.thorough
def test_a_bleed_that_touches_the_surface_stays_in_the_map(data, tmp_path):
    scores = figures.surface_bleed(Bench("marcnn", data, tmp_path))
    assert scores["kept"] >= 0.85
    assert scores["core_ppm"] >= 0.5
