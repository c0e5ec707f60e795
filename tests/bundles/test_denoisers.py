"""What mdcnn, attunet and edgan all promise."""

import nibabel
import numpy as np
import pytest

from common.ct.reading import read_ct
from common.ct.simulation.abdomen_scan import low_dose_slices
from support import (
    DENOISERS,
    on_card,
    restored,
    result,
    run_bundle,
    save,
    small_ct,
    variants_of,
    workflow,
    write_series,
)
from tools.figures import denoisers as figures
from tools.figures.bench import Bench

AFFINE = np.diag([-0.7, -0.8, 2, 1])


@pytest.fixture(scope="module", params=DENOISERS)
def bundle(request):
    return request.param


@pytest.fixture(scope="module")
def patient(bundle, data, tmp_path_factory):
    return figures.held_out_patient(Bench(bundle, data, tmp_path_factory.mktemp("patient")))


def denoised(bundle, folder, hu, **options):
    (case,) = run_bundle(bundle, folder / "out", dataset_dir=save(folder / "a.nii", hu, AFFINE), **options)
    return result(folder / "out", case).get_fdata()


@pytest.mark.parametrize("spacing", [(0.7, 0.7, 2), (0.7, 0.7, 0.7)])
@pytest.mark.parametrize(
    ("order", "signs"), [((0, 1, 2), (-1, 1, -1)), ((2, 0, 1), (1, -1, 1)), ((1, 2, 0), (-1, -1, -1))]
)
def test_how_the_axes_are_stored_changes_nothing(bundle, tmp_path, spacing, order, signs):
    image = nibabel.Nifti1Image(small_ct((41, 37, 5)), np.diag([*spacing, 1]))
    nibabel.save(image, tmp_path / "a.nii")
    nibabel.save(restored(image, order, signs), tmp_path / "b.nii")
    first, second = (
        result(tmp_path / "out", case) for case in run_bundle(bundle, tmp_path / "out", dataset_dir=tmp_path)
    )
    assert np.array_equal(nibabel.as_closest_canonical(second).dataobj, first.dataobj)


def test_dicom_and_nifti_give_the_same_values(bundle, tmp_path):
    write_series(tmp_path / "series", small_ct())
    (case,) = run_bundle(bundle, tmp_path / "dicom", dataset_dir=tmp_path / "series")
    assert np.array_equal(
        read_ct(tmp_path / "dicom" / case["output"]).values, denoised(bundle, tmp_path, small_ct()).clip(-1024)
    )


def test_strength_blends_with_the_input(bundle, tmp_path):
    hu = small_ct().astype(np.float32)
    none, half, full = (denoised(bundle, tmp_path / str(strength), hu, strength=strength) for strength in (0, 0.5, 1))
    assert np.array_equal(none, hu)
    assert np.allclose(half, (none + full) / 2, atol=1e-3)
    assert (full - hu).std() > 6


def test_the_report_gives_the_noise_before_and_after(bundle, tmp_path):
    (case,) = run_bundle(
        bundle, tmp_path / "out", dataset_dir=save(tmp_path / "a.nii", small_ct((128, 128, 2)), AFFINE)
    )
    assert case["measurements"]["noise_before_hu"] == pytest.approx(20, rel=0.1)
    assert case["measurements"]["noise_after_hu"] < 13


def test_padding_is_kept_from_the_network_and_put_back(bundle, tmp_path):
    outside, results = np.hypot(*(np.indices((64, 64)) - 31.5)) > 31, []
    for padding in (-1500, -3024):
        hu = small_ct((64, 64, 1))
        hu[outside] = padding
        results.append(denoised(bundle, tmp_path / str(padding), hu))
        assert (results[-1][outside] == padding).all()
    assert np.array_equal(results[0][~outside], results[1][~outside])


def test_metal_beyond_the_usual_scale_survives(bundle, tmp_path):
    hu = small_ct((64, 64, 1))
    hu[20:26, 30:36] = 20000
    assert np.abs(denoised(bundle, tmp_path, hu) - hu).max() < 150


@pytest.mark.parametrize("shape", [(1, 9, 1), (3, 2, 1), (17, 33, 1), (33, 17)])
def test_any_matrix_goes_through(bundle, tmp_path, shape):
    hu = np.resize(small_ct()[:, 18, 0], shape) if min(shape[:2]) > 3 else np.resize(np.int16([-990, 40, 60]), shape)
    assert denoised(bundle, tmp_path, hu).shape == shape


def test_bfloat16_stays_within_half_a_hounsfield_unit_of_float32(bundle, tmp_path, bfloat16):
    hu = low_dose_slices(3)[0][64:448, 128:384, :1].float()
    full, reduced = (denoised(bundle, tmp_path / name, hu, precision=name) for name in ("float32", "bfloat16"))
    assert 0 < np.sqrt(np.mean((full - reduced)[hu > -500] ** 2)) < 0.5


@pytest.mark.parametrize(("bundle", "variant"), [(name, kind) for name in DENOISERS for kind in variants_of(name)])
@pytest.mark.usefixtures("random_vgg")
def test_each_variant_trains_on_routine_dose_scans_alone_and_runs(tmp_path, bundle, variant):
    scan = save(tmp_path / "scans" / "a.nii", small_ct((48, 48, 1)), AFFINE)
    short = {"epochs": 1, "steps_per_epoch": 2, "batch_size": 2, "patch_size": 34, "validate#dataset#data": []}
    short["shares"] = {"paired": 0, "unpaired": 1, "phantom": 0}
    overlay = f"variants/{variant}"
    workflow(bundle, "train", overlay, dataset_dir=scan.parent, output_dir=tmp_path / "run", **short).run()
    hu = small_ct((48, 48, 1)).astype(np.float32)
    (case,) = run_bundle(
        bundle, tmp_path / "out", overlay, dataset_dir=save(scan, hu, AFFINE), weights=tmp_path / "run" / "model.pt"
    )
    assert not np.array_equal(result(tmp_path / "out", case).dataobj, hu)


@pytest.mark.thorough
def test_phantoms_keep_their_values_and_their_lesions(bundle, tmp_path):
    scores = figures.phantom(Bench(bundle, tmp_path, tmp_path))
    assert abs(scores["bias_hu"]) <= 1
    assert scores["noise_free_change_hu"] <= 2
    assert scores["d_prime_npw"] >= scores["input_d_prime_npw"] * (0.9 if bundle == "edgan" else 1)


@pytest.mark.thorough
def test_the_test_patient_scores_as_the_card_says(bundle, patient):
    for series, scores in patient.items():
        assert scores["psnr_db"] == on_card(bundle, "patient", series, "PSNR, dB", within=0.02)
        assert scores["ssim"] == on_card(bundle, "patient", series, "SSIM", within=0.002)
        assert scores["noise_ratio"] == on_card(bundle, "patient", series, "Noise SD", within=0.02)
        assert scores["lesion_contrast_kept"] == on_card(bundle, "patient", series, "Lesion contrast", within=0.01)
        assert scores["bias_hu"] == on_card(bundle, "patient", series, "Bias, HU", within=0.15)
        assert all(scores[f"{window}_psnr_db"] > scores[f"input_{window}_psnr_db"] + 1 for window in ("lung", "bone"))


# On L506's 3 mm slices: PSNR, SSIM and the share of a faint lesion's contrast that is kept.
FLOORS = {"mdcnn": (33.12, 0.910, 0.84), "attunet": (33.30, 0.912, 0.88), "edgan": (32.40, 0.905, 0.83)}
THIN_SLICE_FLOORS_DB = {"mdcnn": (24.65, 24.91), "attunet": (24.74, 24.97), "edgan": (23.01, 23.38)}


@pytest.mark.thorough
def test_the_test_patient_scores_no_less_than_its_floors(bundle, patient):
    thick, thin = patient["L506_3mm"], (patient[name]["psnr_db"] for name in ("L506_1mm", "L506_1mm-sharp"))
    assert np.greater_equal([thick["psnr_db"], thick["ssim"], thick["lesion_contrast_kept"]], FLOORS[bundle]).all()
    assert np.greater_equal(list(thin), THIN_SLICE_FLOORS_DB[bundle]).all()
    assert max(abs(scores["bias_hu"]) for scores in patient.values()) <= 1
