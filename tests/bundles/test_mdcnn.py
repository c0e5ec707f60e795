import nibabel
import numpy as np
import pytest
import torch

from common.io.ct import read_ct
from common.simulation.abdomen_scan import low_dose_slices
from mdcnn_training import TwoLevelRmse
from support import ROOT, restored, result, run_bundle, save, small_ct, workflow, write_series
from tools.figures import mdcnn as figures
from tools.figures.bench import Bench

AFFINE = np.diag([-0.7, -0.8, 2, 1])
VARIANTS = sorted(path.stem for path in (ROOT / "bundles/mdcnn/configs/variants").iterdir())


def denoised(folder, hu, **options):
    (case,) = run_bundle("mdcnn", folder / "out", dataset_dir=save(folder / "a.nii", hu, AFFINE), **options)
    return result(folder / "out", case).get_fdata()


@pytest.mark.parametrize("spacing", [(0.7, 0.7, 2), (0.7, 0.7, 0.7)])
@pytest.mark.parametrize(
    ("order", "signs"), [((0, 1, 2), (-1, 1, -1)), ((2, 0, 1), (1, -1, 1)), ((1, 2, 0), (-1, -1, -1))]
)
def test_how_the_axes_are_stored_changes_nothing(tmp_path, spacing, order, signs):
    image = nibabel.Nifti1Image(small_ct((41, 37, 5)), np.diag([*spacing, 1]))
    nibabel.save(image, tmp_path / "a.nii")
    nibabel.save(restored(image, order, signs), tmp_path / "b.nii")
    first, second = (
        result(tmp_path / "out", case) for case in run_bundle("mdcnn", tmp_path / "out", dataset_dir=tmp_path)
    )
    assert np.array_equal(nibabel.as_closest_canonical(second).dataobj, first.dataobj)


def test_dicom_and_nifti_give_the_same_values(tmp_path):
    write_series(tmp_path / "series", small_ct())
    (case,) = run_bundle("mdcnn", tmp_path / "dicom", dataset_dir=tmp_path / "series")
    assert np.array_equal(
        read_ct(tmp_path / "dicom" / case["output"]).values, denoised(tmp_path, small_ct()).clip(-1024)
    )


def test_strength_blends_with_the_input(tmp_path):
    hu = small_ct().astype(np.float32)
    none, half, full = (denoised(tmp_path / str(strength), hu, strength=strength) for strength in (0, 0.5, 1))
    assert np.array_equal(none, hu)
    assert np.allclose(half, (none + full) / 2, atol=1e-3)
    assert (full - hu).std() > 8


def test_the_report_gives_the_noise_before_and_after(tmp_path):
    (case,) = run_bundle(
        "mdcnn", tmp_path / "out", dataset_dir=save(tmp_path / "a.nii", small_ct((128, 128, 2)), AFFINE)
    )
    assert case["measurements"]["noise_before_hu"] == pytest.approx(20, rel=0.1)
    assert case["measurements"]["noise_after_hu"] < 10


def test_padding_is_kept_from_the_network_and_put_back(tmp_path):
    outside, results = np.hypot(*(np.indices((64, 64)) - 31.5)) > 31, []
    for padding in (-1500, -3024):
        hu = small_ct((64, 64, 1))
        hu[outside] = padding
        results.append(denoised(tmp_path / str(padding), hu))
        assert (results[-1][outside] == padding).all()
    assert np.array_equal(results[0][~outside], results[1][~outside])


def test_metal_beyond_the_usual_scale_survives(tmp_path):
    hu = small_ct((64, 64, 1))
    hu[20:26, 30:36] = 20000
    assert np.abs(denoised(tmp_path, hu) - hu).max() < 150


@pytest.mark.parametrize("shape", [(1, 9, 1), (3, 2, 1), (17, 33, 1), (33, 17)])
def test_any_matrix_goes_through(tmp_path, shape):
    hu = np.resize(small_ct()[:, 18, 0], shape) if min(shape[:2]) > 3 else np.resize(np.int16([-990, 40, 60]), shape)
    assert denoised(tmp_path, hu).shape == shape


def test_bfloat16_stays_within_half_a_hounsfield_unit_of_float32(tmp_path):
    hu = low_dose_slices(3)[0][64:448, 128:384, :1].float()
    full, reduced = (denoised(tmp_path / name, hu, precision=name) for name in ("float32", "bfloat16"))
    assert 0 < np.sqrt(np.mean((full - reduced)[hu > -500] ** 2)) < 0.5


def test_the_papers_network_has_the_papers_layers():
    network = workflow("mdcnn", "inference", "variants/paper").network_def
    shapes = [tuple(weight.shape[:2]) for name, weight in network.named_parameters() if name.endswith("weight")]
    assert shapes == [(64, 1), *[(64, 64)] * 9, (1, 64), (1, 64), (64, 1), *[(128, 128)] * 9, (1, 128)]


def test_the_loss_adds_both_levels_against_each_patchs_noise():
    label = torch.zeros(2, 1, 4, 4)
    batch = {"image": label, "label": label, "noise_hu": torch.tensor([10.0, 40])}
    assert float(TwoLevelRmse(0.5)((label + 20, label[..., :2, :2] + 8), batch)) == pytest.approx(1.25 + 0.25, rel=1e-3)


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_trains_on_routine_dose_scans_alone_and_runs(tmp_path, variant):
    scan = save(tmp_path / "scans" / "a.nii", small_ct((48, 48, 1)), AFFINE)
    short = {
        "epochs": 1,
        "steps_per_epoch": 3,
        "batch_size": 2,
        "patch_size": 24,
        "shares": {"paired": 0, "unpaired": 1, "phantom": 0},
    }
    workflow(
        "mdcnn", "train", f"variants/{variant}", dataset_dir=scan.parent, output_dir=tmp_path / "run", **short
    ).run()
    (case,) = run_bundle(
        "mdcnn", tmp_path / "out", f"variants/{variant}", dataset_dir=scan, weights=tmp_path / "run" / "model.pt"
    )
    assert not np.array_equal(result(tmp_path / "out", case).dataobj, small_ct((48, 48, 1)))


def test_the_test_patient_scores_as_the_card_says(data, tmp_path):
    scores = figures.held_out_patient(Bench("mdcnn", data, tmp_path))
    for name, psnr_db in (("L506_3mm", 33.3), ("L506_1mm", 25.0), ("L506_1mm-sharp", 25.2)):
        assert scores[name]["psnr_db"] >= psnr_db
        assert abs(scores[name]["bias_hu"]) <= 1
        assert all(
            scores[name][f"{window}_psnr_db"] > scores[name][f"input_{window}_psnr_db"] + 1
            for window in ("lung", "bone")
        )
    assert scores["L506_3mm"]["ssim"] >= 0.913
    assert scores["L506_3mm"]["lesion_contrast_kept"] >= 0.85


def test_phantoms_keep_their_values_and_their_lesions(tmp_path):
    scores = figures.phantom(Bench("mdcnn", tmp_path, tmp_path))
    assert abs(scores["bias_hu"]) <= 1
    assert scores["noise_free_change_hu"] <= 2
    assert scores["d_prime_npw"] >= scores["input_d_prime_npw"]
