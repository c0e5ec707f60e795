"""How near a susceptibility map is to a reference. Maps are (X, Y, Z) in ppm, and masks are boolean."""

import numpy as np
import torch
from torch import Tensor

from ..filters.separable import gaussian, gaussian_matrix, separable
from ..filters.similarity import psnr, similarity_map

STRONG_SOURCE_PPM = 0.1
DEEP_GREY_REGIONS = range(1, 7)


def demeaned(chi: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask, chi - chi[mask].mean(), 0)


def nrmse(chi: Tensor, reference: Tensor, mask: Tensor) -> float:
    """100 |chi - reference| / |reference| in the mask, both demeaned there."""
    return 100 * float(demeaned(chi - reference, mask).double().norm() / demeaned(reference, mask).double().norm())


def _laplacian_of_gaussian(volume: Tensor) -> Tensor:
    terms = [
        separable(volume, [gaussian_matrix(n, 1.5, 2 * (axis == curved), 5.0) for axis, n in enumerate(volume.shape)])
        for curved in range(3)
    ]
    return torch.stack(terms).sum(0)


def hfen(chi: Tensor, reference: Tensor, mask: Tensor) -> float:
    """The high-frequency error norm: the relative error, in per cent, after a Laplacian of Gaussian of 1.5 voxels."""
    error, detail = (_laplacian_of_gaussian(volume)[mask].double().norm() for volume in (chi - reference, reference))
    return 100 * float(error / detail)


def xsim(chi: Tensor, reference: Tensor, mask: Tensor) -> float:
    """SSIM as tuned for QSM: in ppm, with L = 1 and K = (0.01, 0.001), over 5 x 5 x 5 voxels."""
    boxes = [np.abs(np.subtract.outer(range(n), range(n))) <= 2 for n in chi.shape]
    means = [box / box.sum(axis=1, keepdims=True) for box in boxes]
    return float(similarity_map(chi, reference, lambda volume: separable(volume, means), 1, (0.01, 0.001))[mask].mean())


def ssim(chi: Tensor, reference: Tensor, mask: Tensor, range_ppm: float) -> float:
    """The mean in the mask of SSIM with a Gaussian window of 1.5 voxels."""
    return float(
        similarity_map(chi, reference, lambda volume: gaussian(volume, 1.5, (1, 1, 1)), range_ppm)[mask].mean()
    )


def score_susceptibility(
    chi: Tensor, reference: Tensor, mask: Tensor, regions: Tensor | None = None
) -> dict[str, float]:
    """Every metric, with both maps demeaned in the mask. PSNR and SSIM take the reference's range there.

    NRMSE rewards a shrunken map, so two figures show shrinkage: the share of their mean that strong sources keep, and
    the slope through the origin of the means of `regions` 1 to 6.
    """
    chi, reference = demeaned(chi, mask), demeaned(reference, mask)
    range_ppm = float(reference[mask].max() - reference[mask].min())
    scores = {
        "nrmse": nrmse(chi, reference, mask),
        "hfen": hfen(chi, reference, mask),
        "psnr_db": psnr(chi[mask], reference[mask], range_ppm),
        "ssim": ssim(chi, reference, mask, range_ppm),
        "xsim": xsim(chi, reference, mask),
    }
    if (strong := reference > STRONG_SOURCE_PPM).any():
        scores["strong_sources_kept"] = float(chi[strong].mean() / reference[strong].mean())
    if regions is not None and (present := [label for label in DEEP_GREY_REGIONS if (regions == label).any()]):
        ours, theirs = (
            torch.stack([volume[regions == label].mean() for label in present]) for volume in (chi, reference)
        )
        scores["deep_grey_slope"] = float(ours @ theirs / (theirs @ theirs))
    return scores
