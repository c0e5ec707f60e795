"""Removing the background field by projection onto dipole fields (Liu et al. 2011)."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ..filters.separable import gaussian, separable
from ..physics.closed_form import closed_form_l2
from ..physics.dipole import dipole_kernel, from_spectrum, padded_shape, to_spectrum

_MARGIN_MM, _NEAR_MM, _NEAR_WEIGHT = 8, 3.0, 0.2
_FEWEST_STEPS, _STEPS, _LEAST_GAIN = 6, (30, 8), 0.015
_COIL_DEGREE = 5
# The gain makes up for what the weights take off a source.
_ROUGH_MAP_WEIGHTS, _ROUGH_MAP_GAIN, _FAINT_DEVIATIONS = (0.012, 0.006), 1.25, 1.3


def _shim_remover(mask: Tensor, spacing_mm: Sequence[float]) -> Callable[[Tensor], Tensor]:
    """A function that takes off a field the harmonic polynomial of second order that fits it best within `mask`.

    A shim's error is such a field, and its sources would lie beyond the grid.
    """
    position = mask.nonzero().float() * torch.tensor(spacing_mm)
    x, y, z = ((position - position.mean(0)) / position.std(0).mean()).T
    terms = torch.stack([torch.ones_like(x), x, y, z, x * y, x * z, y * z, x * x - y * y, 2 * z * z - x * x - y * y])
    inverse = torch.linalg.pinv(terms @ terms.T, hermitian=True)

    def remove(field: Tensor) -> Tensor:
        inside = field[mask]
        return torch.zeros_like(field).masked_scatter_(mask, inside - inverse @ (terms @ inside) @ terms)

    return remove


def _smooth_part(weight: Tensor) -> Callable[[Tensor], Tensor]:
    """A function that fits a polynomial of degree `_COIL_DEGREE` to a volume, by least squares with this `weight`."""
    count = _COIL_DEGREE + 1
    bases = [np.polynomial.legendre.legvander(np.linspace(-1, 1, n), _COIL_DEGREE) for n in weight.shape]
    products = [np.einsum("ni,nj->ijn", basis, basis).reshape(count**2, -1) for basis in bases]
    gram = separable(weight.double(), products).view([count] * 6).permute(0, 2, 4, 1, 3, 5).reshape(count**3, -1)
    used = torch.from_numpy(np.indices([count] * 3).sum(0).ravel() <= _COIL_DEGREE)
    inverse = torch.linalg.pinv(gram * used * used[:, None], hermitian=True)

    def fit(volume: Tensor) -> Tensor:
        moments = separable((volume * weight).double(), [basis.T for basis in bases]).flatten()
        return separable((inverse @ moments).view([count] * 3), bases).float()

    return fit


def remove_background(
    total_field: Tensor,
    mask: Tensor,
    trusted: Tensor,
    spacing_mm: Sequence[float],
    b0_direction: Sequence[float],
    offset_axis: int | None = None,
    coil_phase: bool = False,
) -> Tensor:
    """The field (X, Y, Z) in `mask` that no sources outside it explain, fitted where the field is `trusted`.

    Sources just outside can also mimic the brain's own, so they are weighed down, the conjugate gradients are stopped
    early, and a second round leaves alone what the strong sources in a rough map of the brain explain. Across any
    `offset_axis`, each slice may have a constant of its own. With `coil_phase`, which a lone echo keeps, so may the
    whole have a polynomial.
    """
    size, shape = mask.shape, padded_shape(mask.shape, round(_MARGIN_MM / min(spacing_mm)))
    room = [side for whole, own in zip(shape[::-1], size[::-1], strict=True) for side in (0, whole - own)]
    residual, inside, fitted = (nn.functional.pad(part.float(), room) for part in (total_field, mask, trusted))
    prior = (1 - inside) * (1 - gaussian(inside, _NEAR_MM, spacing_mm) * 4).clamp(min=_NEAR_WEIGHT).square()
    kernel = dipole_kernel(shape, spacing_mm, b0_direction, mask.device)

    def field_of(sources: Tensor) -> Tensor:
        return from_spectrum(to_spectrum(sources).mul_(kernel), shape)

    smooth_part = _smooth_part(fitted) if coil_phase else None
    without_shim = _shim_remover(inside > 0, spacing_mm)

    def levelled(field: Tensor) -> Tensor:
        field = field if smooth_part is None else field - smooth_part(field)
        if offset_axis is None:
            return field
        within = [axis for axis in range(3) if axis != offset_axis]
        return field - (field * fitted).sum(within, keepdim=True) / fitted.sum(within, keepdim=True).clamp(min=1)

    def unexplained(field: Tensor, steps: int) -> Tensor:
        field, direction, earlier = levelled(without_shim(field)), torch.zeros_like(field), 1.0
        for step in range(1, steps + 1):
            gradient = field_of(field * fitted)
            preferred = gradient * prior
            slope = float(preferred.flatten() @ gradient.flatten())
            if not slope > 0:
                break
            direction, earlier = preferred.add_(direction, alpha=slope / earlier), slope
            change = levelled(field_of(direction))
            length = slope / float((change * fitted).flatten() @ change.flatten())
            field.sub_(change, alpha=length)
            if step >= _FEWEST_STEPS and length * slope < _LEAST_GAIN * float(
                (field * fitted).flatten() @ field.flatten()
            ):
                break
        return field

    residual = unexplained(residual, _STEPS[0])
    rough = closed_form_l2(residual * inside, spacing_mm, b0_direction, [_ROUGH_MAP_WEIGHTS])[0] * inside
    faint = (_FAINT_DEVIATIONS * rough[inside > 0].std()).clamp(min=1e-6)
    own = field_of(_ROUGH_MAP_GAIN * rough * (1 - 1 / (1 + (rough / faint) ** 4)))
    return (own + unexplained(residual - own, _STEPS[1]))[: size[0], : size[1], : size[2]] * mask
