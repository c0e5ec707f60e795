"""Magnitude-weighted total variation, as in MEDI (Liu et al. 2012)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from .closed_form import MARGIN, roughness_spectrum
from .dipole import ALONG_THIRD_AXIS, dipole_kernel, from_spectrum, padded_shape, to_spectrum
from .gradients import gradient, gradient_adjoint

_EDGE_PERCENTILE, _EDGE_WEIGHT = 90, 0.3
_TRUST_OUTSIDE = 0.2


def medi(
    field_ppm: Tensor,
    mask: Tensor,
    spacing_mm: Sequence[float],
    b0_direction: Sequence[float] = ALONG_THIRD_AXIS,
    magnitude: Tensor | None = None,
    weight: float = 1e-3,
    iterations: int = 12,
) -> Tensor:
    """Minimise |W (D chi - field)|^2 / 2 + `weight` |M grad chi|_1 over (X, Y, Z), by ADMM.

    W is the `magnitude` over its mean; outside `mask` it weakly asks for no field. M is lower on the magnitude's
    strongest tenth of edges. It stops early, before it has fitted what the dipole model does not explain.
    Without a magnitude this is plain total variation. The data term is linear, where MEDI's compares phasors.
    """
    size, shape = field_ppm.shape, padded_shape(field_ppm.shape, MARGIN // 2)
    room = [side for whole, part in zip(shape[::-1], size[::-1], strict=True) for side in (0, whole - part)]
    signal = mask.float() if magnitude is None else magnitude * mask / magnitude[mask].mean()
    field_ppm, signal, inside = (nn.functional.pad(volume, room) for volume in (field_ppm * mask, signal, mask))
    stiffness = 50 * weight
    reach = torch.full((3, *shape), weight / stiffness, device=field_ppm.device)
    if magnitude is not None:
        edges = gradient(signal, spacing_mm).abs()
        reach[edges > float(np.percentile(edges[:, inside].cpu().numpy(), _EDGE_PERCENTILE))] *= _EDGE_WEIGHT
    kernel = dipole_kernel(shape, spacing_mm, b0_direction, field_ppm.device)
    inverse = 1 / (kernel**2 + stiffness * roughness_spectrum(shape, spacing_mm, field_ppm.device)).clamp(min=1e-9)
    trust = torch.where(inside, signal**2 / (signal**2 + 1), _TRUST_OUTSIDE)

    # Each pair is a split variable less its dual, which is what the next map must match, and that dual.
    field_target, field_dual = field_ppm, torch.zeros_like(field_ppm)
    slope_target, slope_dual = torch.zeros_like(reach), torch.zeros_like(reach)
    for _ in range(iterations):
        spectrum = kernel * to_spectrum(field_target) + to_spectrum(
            gradient_adjoint(slope_target, spacing_mm).mul_(stiffness)
        )
        chi_ppm = from_spectrum(spectrum.mul_(inverse), shape)
        slopes = gradient(chi_ppm, spacing_mm).add_(slope_dual)
        slope_dual = slopes.clamp(-reach, reach)
        slope_target = slopes.sub_(slope_dual, alpha=2)
        made = from_spectrum(spectrum.mul_(kernel), shape).add_(field_dual)
        field_dual = (made - field_ppm).mul_(trust)
        field_target = made.sub_(field_dual, alpha=2)
    return chi_ppm[: size[0], : size[1], : size[2]] * mask
