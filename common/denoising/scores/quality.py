"""How near denoised CT slices (slices, X, Y) are to full-dose ones.

The convention: both are clipped to a window, whose width is the data range, and stay in HU; SSIM has a Gaussian window
of 1.5 pixels, 11 wide, wholly inside the slice; each figure is the mean over slices.
"""

from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from ...ct.hounsfield import SOFT_TISSUE_WINDOW
from ...filters.separable import gaussian_matrix, separable
from ...filters.similarity import psnr, similarity_map

LUNG_WINDOW = (-1350.0, 150.0)
BONE_WINDOW = (-500.0, 1300.0)
SMALLEST_SLICE = 48
_VISUAL_NOISE = 2.0  # VIF's variance of the eye's own noise, on a scale of 0 to 255


def _inner_gaussian(image: Tensor, sigma: float, radius: int, stride: int = 1) -> Tensor:
    rows = slice(radius, -radius, stride)
    return separable(image, [gaussian_matrix(n, sigma, truncate=radius / sigma)[rows] for n in image.shape[-2:]])


def windowed_psnr(slices: Tensor, reference: Tensor, window: tuple[float, float] = SOFT_TISSUE_WINDOW) -> float:
    pairs = zip(slices.clamp(*window), reference.clamp(*window), strict=True)
    return fmean(psnr(ours, theirs, window[1] - window[0]) for ours, theirs in pairs)


def windowed_rmse(slices: Tensor, reference: Tensor, window: tuple[float, float] = SOFT_TISSUE_WINDOW) -> float:
    return float((slices.clamp(*window) - reference.clamp(*window)).square().mean((1, 2)).sqrt().mean())


def windowed_ssim(slices: Tensor, reference: Tensor, window: tuple[float, float] = SOFT_TISSUE_WINDOW) -> float:
    ours, theirs = (part.clamp(*window).double() for part in (slices, reference))
    return float(
        similarity_map(ours, theirs, lambda image: _inner_gaussian(image, 1.5, 5), window[1] - window[0]).mean()
    )


def information_fidelity(
    slices: Tensor, reference: Tensor, window: tuple[float, float] = SOFT_TISSUE_WINDOW
) -> tuple[float, float]:
    """VIF (Sheikh and Bovik 2006) and IFC (Sheikh et al. 2005), in their pixel-domain form on four scales.

    VIF is a share of the reference's information. IFC is in bits a pixel, and has no term for the eye's noise.
    """
    ours, theirs = (
        (part.clamp(*window).double() - window[0]) * (255 / (window[1] - window[0])) for part in (slices, reference)
    )
    conveyed, available, bits = torch.zeros(3, len(slices), dtype=torch.float64, device=slices.device)
    for radius in (8, 4, 2, 1):
        sigma = (2 * radius + 1) / 5
        if radius < 8:
            ours, theirs = (_inner_gaussian(part, sigma, radius, stride=2) for part in (ours, theirs))
        moments = _inner_gaussian(torch.stack([ours, theirs, ours**2, theirs**2, ours * theirs]), sigma, radius)
        variance, signal = (moments[2:4] - moments[:2] ** 2).clamp(min=0)
        covariance = moments[4] - moments[0] * moments[1]
        gain = torch.where(signal > 1e-6, covariance / signal, 0).clamp(min=0)
        distortion = (variance - gain * covariance).clamp(min=1e-10)
        conveyed += torch.log2(1 + gain**2 * signal / (distortion + _VISUAL_NOISE)).sum((1, 2))
        available += torch.log2(1 + signal / _VISUAL_NOISE).sum((1, 2))
        bits += torch.log2(1 + gain**2 * signal / distortion).sum((1, 2)) / 2
    return float((conveyed / available).nanmean()), float(bits.mean() / np.prod(slices.shape[1:]))


def score_slices(slices: Tensor, reference: Tensor) -> dict[str, float]:
    """The figures of one slice or a few. Slices too small for the windows of SSIM and VIF go without those."""
    scores = {"psnr_db": windowed_psnr(slices, reference), "rmse_hu": windowed_rmse(slices, reference)}
    if min(slices.shape[1:]) >= SMALLEST_SLICE:
        scores["ssim"] = windowed_ssim(slices, reference)
        scores["vif"], scores["ifc"] = information_fidelity(slices, reference)
    scores["lung_psnr_db"] = windowed_psnr(slices, reference, LUNG_WINDOW)
    scores["bone_psnr_db"] = windowed_psnr(slices, reference, BONE_WINDOW)
    return scores
