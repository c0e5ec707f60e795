import numpy as np
import pytest
import sewar
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from common.denoising.inserts import ellipse
from common.denoising.scores import noise, quality
from common.denoising.scores.detail import detectability, lesion_contrast_kept, ttf50
from common.filters.separable import gaussian


def white(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def test_ct_metrics_are_scikit_images_and_sewars():
    truth = 900 * gaussian(white(1, 96, 80), 2, (1, 1))
    noisy = truth + 25 * white(1, 96, 80, seed=1)
    ours, theirs = (part[0].clamp(-160, 240).double().numpy() for part in (noisy, truth))
    scores = quality.score_slices(noisy, truth)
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
    loud, quiet = (quality.information_fidelity(truth + sd * added, truth)[1] for sd in (2, 1))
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
