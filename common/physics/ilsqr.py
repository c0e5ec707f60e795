"""iLSQR (Li et al., NeuroImage 2015): a least-squares inversion, less an estimate of its streaks."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from .closed_form import MARGIN
from .dipole import ALONG_THIRD_AXIS, dipole_kernel, from_spectrum, padded_shape, to_spectrum
from .gradients import gradient, gradient_adjoint

_Operator = Callable[[Tensor], Tensor]


def least_squares(forward: _Operator, adjoint: _Operator, target: Tensor, tolerance: float, iterations: int) -> Tensor:
    """Minimise |forward(x) - target| by conjugate gradients, whose iterates are LSQR's.

    It stops when the residual has fallen to `tolerance` of the target.
    """
    residual = target.clone()
    direction = adjoint(residual).clone()
    solution = torch.zeros_like(direction)
    energy, enough = float(direction.square().sum()), tolerance * float(target.norm())
    for _ in range(iterations):
        if energy == 0 or residual.norm() <= enough:
            break
        image = forward(direction)
        step = energy / float(image.square().sum())
        solution.add_(direction, alpha=step)
        descent = adjoint(residual.sub_(image, alpha=step))
        previous, energy = energy, float(descent.square().sum())
        direction = descent.add(direction, alpha=energy / previous)
    return solution


def _falling_weight(values: Tensor, mask: Tensor, percentiles: Sequence[float]) -> Tensor:
    """1 below the first percentile of `values` in `mask`, 0 above the second and outside the mask."""
    low, high = np.percentile(values[mask].cpu().numpy(), percentiles).tolist()
    return ((high - values) / max(high - low, 1e-12)).clamp(0, 1) * mask


def ilsqr(
    field_ppm: Tensor,
    mask: Tensor,
    spacing_mm: Sequence[float],
    b0_direction: Sequence[float] = ALONG_THIRD_AXIS,
    tolerance: float = 0.01,
    iterations: int = 40,
    cone: float = 0.1,
) -> Tensor:
    """The susceptibility (X, Y, Z) of a tissue field inside the boolean `mask`. Streaks are sought where |D| < `cone`.

    The edge weights come from a sign-of-kernel inversion that fades towards the cone, where the paper's averages there.
    """
    size = field_ppm.shape
    shape = padded_shape(size, MARGIN)
    kernel = dipole_kernel(shape, spacing_mm, b0_direction, field_ppm.device)
    in_cone = (kernel.abs() < cone).float()

    def filtered(volume: Tensor, response: Tensor) -> Tensor:
        return from_spectrum(to_spectrum(volume, shape).mul_(response), shape, size)

    roughness = gradient_adjoint(gradient(field_ppm, spacing_mm), spacing_mm).abs()
    trust = _falling_weight(roughness, mask, (60, 99.9))

    def normal(chi: Tensor) -> Tensor:
        return filtered(trust * filtered(chi, kernel), kernel)

    # As in the paper, LSQR is given the normal equations. It converges slowly near the cone, which is what regularises.
    streaked = least_squares(normal, normal, filtered(trust * field_ppm, kernel), tolerance, iterations)
    edges = gradient(filtered(field_ppm * mask, kernel / (kernel.abs() + cone)) * mask, spacing_mm).abs()
    flat = torch.stack([_falling_weight(along_axis, mask, (50, 70)) for along_axis in edges])
    streaks = least_squares(
        lambda chi: flat * gradient(filtered(chi, in_cone), spacing_mm),
        lambda residual: filtered(gradient_adjoint(flat * residual, spacing_mm), in_cone),
        flat * gradient(streaked, spacing_mm),
        tolerance,
        iterations // 2,
    )
    return (streaked - streaks) * mask
