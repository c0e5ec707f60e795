import pytest
import torch
from qsm_ci import qsm_eval
from skimage.metrics import structural_similarity

from common.filters.separable import gaussian
from common.qsm import scores


def white(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def test_susceptibility_metrics_are_the_leaderboards():
    truth = gaussian(white(30, 34, 28), 1.5, (1, 1, 1))
    chi, mask = (
        0.8 * truth + 0.03 * white(30, 34, 28, seed=1) + 0.01,
        gaussian(white(30, 34, 28, seed=2), 4, (1, 1, 1)) > 0,
    )
    arrays = chi.numpy(), truth.numpy(), mask.numpy()
    assert scores.nrmse(chi, truth, mask) == pytest.approx(qsm_eval.nrmse_challenge(*arrays)[0], rel=1e-4)
    assert scores.hfen(chi, truth, mask) == pytest.approx(qsm_eval.hfen(*arrays), rel=1e-4)
    assert scores.xsim(chi, truth, mask) == pytest.approx(qsm_eval.xsim(*arrays), rel=1e-3)
    theirs = structural_similarity(
        *arrays[:2], data_range=0.5, gaussian_weights=True, use_sample_covariance=False, full=True
    )[1]
    assert scores.ssim(chi, truth, mask, 0.5) == pytest.approx(theirs[arrays[2]].mean(), abs=2e-3)


def test_shrinkage_shows_in_the_slope_and_in_the_strong_sources():
    truth = 0.2 * white(12, 12, 12)
    found = scores.score_susceptibility(0.7 * truth + 5, truth, truth > -9, (10 * truth).round())
    assert (found["deep_grey_slope"], found["strong_sources_kept"], found["nrmse"]) == pytest.approx(
        (0.7, 0.7, 30), rel=1e-3
    )
