"""The unit dipole response, which links a susceptibility map to the field that it makes."""

from collections.abc import Sequence

import torch
from scipy.fft import next_fast_len
from torch import Tensor

SPATIAL = (-3, -2, -1)
ALONG_THIRD_AXIS = (0.0, 0.0, 1.0)


def frequencies(shape: Sequence[int], spacing_mm: Sequence[float], device: torch.device | None = None) -> list[Tensor]:
    """Cycles per millimetre along each axis of an `rfftn` spectrum, shaped to broadcast."""
    return [
        torch.fft.fftfreq(shape[0], spacing_mm[0], device=device)[:, None, None],
        torch.fft.fftfreq(shape[1], spacing_mm[1], device=device)[None, :, None],
        torch.fft.rfftfreq(shape[2], spacing_mm[2], device=device)[None, None, :],
    ]


def dipole_kernel(
    shape: Sequence[int],
    spacing_mm: Sequence[float],
    b0_direction: Sequence[float] = ALONG_THIRD_AXIS,
    device: torch.device | None = None,
) -> Tensor:
    """D(k) = 1/3 - (k.b)^2 / |k|^2 on the `rfftn` grid of `shape`, with D(0) = 0.

    `b0_direction` is the main field's direction along the array's axes, of any length.
    """
    k = frequencies(shape, spacing_mm, device)
    along = k[0] * b0_direction[0] + k[1] * b0_direction[1] + k[2] * b0_direction[2]
    squared = (k[0] ** 2 + k[1] ** 2 + k[2] ** 2) * sum(b * b for b in b0_direction)
    kernel = 1 / 3 - along**2 / squared
    kernel[0, 0, 0] = 0
    return kernel


def padded_shape(shape: Sequence[int], margin: int) -> list[int]:
    """`shape` grown by at least `margin` voxels, to sizes that transform quickly."""
    return [next_fast_len(size + margin, real=True) for size in shape]


def to_spectrum(volume: Tensor, shape: Sequence[int] | None = None) -> Tensor:
    """The spectrum of `volume` (..., X, Y, Z), zero-padded to `shape`."""
    return torch.fft.rfftn(volume, s=shape, dim=SPATIAL)


def from_spectrum(spectrum: Tensor, shape: Sequence[int], crop: Sequence[int] | None = None) -> Tensor:
    """The volume of `shape` that has this spectrum, cut back to `crop`."""
    x, y, z = crop or shape
    volume: Tensor = torch.fft.irfftn(spectrum, s=shape, dim=SPATIAL)
    return volume[..., :x, :y, :z]


def forward_field(
    chi_ppm: Tensor,
    spacing_mm: Sequence[float],
    b0_direction: Sequence[float] = ALONG_THIRD_AXIS,
    margin: int | None = None,
) -> Tensor:
    """The field in ppm that `chi_ppm` (..., X, Y, Z) makes, Lorentz-corrected.

    `margin` empty voxels part the map from its periodic copies; by default each axis is doubled.
    """
    size = chi_ppm.shape[-3:]
    shape = [2 * n for n in size] if margin is None else padded_shape(size, margin)
    kernel = dipole_kernel(shape, spacing_mm, b0_direction, chi_ppm.device)
    return from_spectrum(to_spectrum(chi_ppm, shape) * kernel, shape, size)
