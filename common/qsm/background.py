"""Removing the background field: V-SHARP (Wu et al. 2012; Schweser et al. 2011)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..physics.dipole import from_spectrum, padded_shape, to_spectrum

_MARGIN = 24


def _ball(
    shape: Sequence[int], spacing_mm: Sequence[float], radius_mm: float, device: torch.device
) -> tuple[Tensor, float]:
    """The spectrum of a mean that harmonic fields pass unchanged, and the least weight that it gives any voxel.

    On a grid, a ball spreads unequally along axes of unequal spacing. Weight on the nearest neighbours evens that out.
    """
    x, y, z = (
        torch.fft.fftfreq(n, 1 / (n * step), device=device) ** 2 for n, step in zip(shape, spacing_mm, strict=True)
    )
    squares = (x[:, None, None], y[:, None], z)
    ball = (squares[0] + squares[1] + squares[2] <= radius_mm**2 * 1.001).float()
    spreads = [float((ball * square).sum()) for square in squares]
    wanted = max(*spreads, 2 * max(spacing_mm) ** 2)
    for axis, (spread, step) in enumerate(zip(spreads, spacing_mm, strict=True)):
        for side in (1, -1):
            ball[tuple(side * (other == axis) for other in range(3))] += (wanted - spread) / (2 * step**2)
    return to_spectrum(ball / ball.sum()).real, 1 / float(ball.sum())


def vsharp(
    total_field: Tensor, mask: Tensor, spacing_mm: Sequence[float], radius_mm: float = 4.0, threshold: float = 0.01
) -> tuple[Tensor, Tensor]:
    """The field (X, Y, Z) of the sources inside `mask`, and the mask, one voxel smaller, in which it holds.

    A background field equals its own mean over any ball in the brain. Each voxel takes the largest ball that fits, up
    to `radius_mm`. The largest is then divided out again, wherever its response passes `threshold`.
    That division is wrong for the rim, where smaller balls served, so the default radius is small.
    """
    size, finest = total_field.shape, min(spacing_mm)
    shape = padded_shape(size, max(round(2 * radius_mm / finest), _MARGIN))
    spectra = to_spectrum(
        torch.stack([total_field - total_field[mask].mean(), torch.ones_like(total_field)]) * mask, shape
    )
    high_passed, covered = torch.zeros_like(total_field), torch.zeros_like(mask)
    radii = [radius_mm]
    while radii[-1] > finest:
        radii.append(max(radii[-1] / 1.4, finest))
    for radius in radii:
        ball, least = _ball(shape, spacing_mm, radius, total_field.device)
        if radius == radius_mm:
            restoring = torch.where((1 - ball).abs() > threshold, 1 / (1 - ball), 0)
        detail, outside = from_spectrum(spectra * (1 - ball), shape, size)
        fits = mask & ~covered & (outside < least / 2)
        high_passed = torch.where(fits, detail, high_passed)
        covered |= fits
    return from_spectrum(to_spectrum(high_passed, shape) * restoring, shape, size) * covered, covered
