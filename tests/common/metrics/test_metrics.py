import numpy as np
import pytest
import sewar
import torch
from monai.metrics import compute_average_surface_distance, compute_hausdorff_distance
from qsm_ci import qsm_eval
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from common.filters.separable import gaussian
from common.metrics import ct_quality, noise, susceptibility
from common.metrics.ct_physics import detectability, lesion_contrast_kept, ttf50
from common.metrics.segmentation import score_mask
from common.simulation.inserts import ellipse


def white(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def test_susceptibility_metrics_are_the_leaderboards():
    truth = gaussian(white(30, 34, 28), 1.5, (1, 1, 1))
    chi, mask = (
        0.8 * truth + 0.03 * white(30, 34, 28, seed=1) + 0.01,
        gaussian(white(30, 34, 28, seed=2), 4, (1, 1, 1)) > 0,
    )
    arrays = chi.numpy(), truth.numpy(), mask.numpy()
    assert susceptibility.nrmse(chi, truth, mask) == pytest.approx(qsm_eval.nrmse_challenge(*arrays)[0], rel=1e-4)
    assert susceptibility.hfen(chi, truth, mask) == pytest.approx(qsm_eval.hfen(*arrays), rel=1e-4)
    assert susceptibility.xsim(chi, truth, mask) == pytest.approx(qsm_eval.xsim(*arrays), rel=1e-3)
    theirs = structural_similarity(
        *arrays[:2], data_range=0.5, gaussian_weights=True, use_sample_covariance=False, full=True
    )[1]
    assert susceptibility.ssim(chi, truth, mask, 0.5) == pytest.approx(theirs[arrays[2]].mean(), abs=2e-3)


def test_shrinkage_shows_in_the_slope_and_in_the_strong_sources():
    truth = 0.2 * white(12, 12, 12)
    scores = susceptibility.score_susceptibility(0.7 * truth + 5, truth, truth > -9, (10 * truth).round())
    assert (scores["deep_grey_slope"], scores["strong_sources_kept"], scores["nrmse"]) == pytest.approx(
        (0.7, 0.7, 30), rel=1e-3
    )


def test_ct_metrics_are_scikit_images_and_sewars():
    truth = 900 * gaussian(white(1, 96, 80), 2, (1, 1))
    noisy = truth + 25 * white(1, 96, 80, seed=1)
    ours, theirs = (part[0].clamp(-160, 240).double().numpy() for part in (noisy, truth))
    scores = ct_quality.score_slices(noisy, truth)
    assert scores["psnr_db"] == pytest.approx(peak_signal_noise_ratio(theirs, ours, data_range=400), abs=1e-3)
    assert scores["rmse_hu"] == pytest.approx(sewar.rmse(theirs, ours), rel=1e-4)
    assert scores["ssim"] == pytest.approx(
        structural_similarity(theirs, ours, data_range=400, gaussian_weights=True, use_sample_covariance=False),
        abs=1e-5,
    )
    assert scores["vif"] == pytest.approx(sewar.vifp(theirs * 255 / 400, ours * 255 / 400), abs=2e-3)


def test_ifc_gains_a_bit_a_window_when_the_noise_halves():
    truth, added = 50 * gaussian(white(1, 200, 200), 0.6, (1, 1)), white(1, 200, 200, seed=1)
    windows = (184**2 + 88**2 + 42**2 + 20**2) / 200**2
    loud, quiet = (ct_quality.information_fidelity(truth + sd * added, truth)[1] for sd in (2, 1))
    assert quiet - loud == pytest.approx(windows, rel=0.05)


def test_white_noise_has_its_level_and_a_flat_spectrum():
    slices = 40 + 12 * white(4, 256, 256) + torch.linspace(0, 60, 256)
    slices[:, :64] = -1000
    assert noise.noise_sd(slices) == pytest.approx(12, rel=0.04)
    assert noise.hu_bias(slices + 3, slices) == pytest.approx(3, abs=1e-3)
    frequency, power = noise.noise_power_spectrum(noise.tiles(slices[:, 64:], 32), 0.5)
    assert frequency[-1] == 1
    assert power[2:].tolist() == pytest.approx([12**2 * 0.5**2] * 15, rel=0.15)


@pytest.mark.parametrize("sigma_mm", [0.8, 1.5])
def test_ttf50_of_a_gaussian_blur(sigma_mm):
    disc = gaussian(ellipse((96, 96), (47.5, 47.5), (24, 24)), sigma_mm, (0.5, 0.5))
    assert ttf50(disc, 24, 0.5) == pytest.approx(np.sqrt(np.log(2) / 2) / (np.pi * sigma_mm), rel=0.05)


def test_both_observers_near_the_ideal_one_in_white_noise():
    disc = ellipse((32, 32), (15.5, 15.5), (5, 5))
    background = 20 * white(3000, 32, 32)
    ideal = float((disc - disc.mean()).norm()) * 5 / 20
    assert detectability(background + 5 * disc, background, 5) == pytest.approx((ideal, ideal), rel=0.1)


def test_contrast_kept_is_the_gain_of_a_linear_filter():
    slices = 40 + 10 * white(2, 128, 128)
    slices[:, :8] = -1000
    assert lesion_contrast_kept(lambda hu: 0.6 * hu, slices, slices, 0.75) == pytest.approx(0.6, abs=1e-3)


def test_mask_scores_are_monais():
    mask, reference = torch.zeros(2, 30, 30, 20, dtype=torch.bool)
    mask[5:20, 5:20, 4:12], reference[5:25, 5:20, 4:12] = True, True
    scores, batches = score_mask(mask, reference, (1, 1, 3)), (mask[None, None], reference[None, None])
    assert (scores["dice"], scores["volume_error_percent"]) == pytest.approx((30 / 35, -25))
    assert scores["hd95_mm"] == pytest.approx(
        float(compute_hausdorff_distance(*batches, True, percentile=95, spacing=(1, 1, 3)))
    )
    assert scores["mean_surface_distance_mm"] == pytest.approx(
        float(compute_average_surface_distance(*batches, True, symmetric=True, spacing=(1, 1, 3)))
    )
    assert 0.7 < scores["surface_dice"] < 0.9
