"""PSNR, and the structural similarity map that SSIM and XSIM share."""

from collections.abc import Callable

import torch
from torch import Tensor


def psnr(image: Tensor, reference: Tensor, data_range: float) -> float:
    """In dB. Identical images score 120 dB, so that a report holds finite numbers."""
    return float(-10 * torch.log10(((image - reference) / data_range).square().mean().clamp(min=1e-12)))


def similarity_map(
    image: Tensor,
    reference: Tensor,
    local_mean: Callable[[Tensor], Tensor],
    data_range: float,
    k: tuple[float, float] = (0.01, 0.03),
) -> Tensor:
    """SSIM (Wang et al. 2004) at each point, over the window that `local_mean` applies."""
    c1, c2 = ((factor * data_range) ** 2 for factor in k)
    mean_image, mean_reference = local_mean(image), local_mean(reference)
    product, squares = mean_image * mean_reference, mean_image**2 + mean_reference**2
    covariance = local_mean(image * reference) - product
    variances = local_mean(image**2 + reference**2) - squares
    return (2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))
