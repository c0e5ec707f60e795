"""The Hounsfield scale, and the padding that scanners write outside their field of view."""

import torch
from torch import Tensor

HOUNSFIELD_AIR = -1000.0
LOWEST_MEASURED_HU = -1300  # Noise takes air a little below -1024; padding is -1500 or less.
SOFT_TISSUE_WINDOW = (-160.0, 240.0)
WATER_PER_MM = 0.0192  # at the 70 keV of a 120 kV beam


def attenuation_per_mm(hu: Tensor) -> Tensor:
    return (1 + hu / 1000).clamp(min=0) * WATER_PER_MM


def _spread(mask: Tensor, radius: int) -> Tensor:
    for axis in (-2, -1):
        grown = mask.clone()
        for shift in range(1, min(radius + 1, mask.shape[axis])):
            length = mask.shape[axis] - shift
            grown.narrow(axis, shift, length).logical_or_(mask.narrow(axis, 0, length))
            grown.narrow(axis, 0, length).logical_or_(mask.narrow(axis, shift, length))
        mask = grown
    return mask


def padding_mask(hu: Tensor) -> Tensor:
    """The pixels of slices (..., X, Y) that hold no measurement.

    Padding tags are often missing or wrong, so this goes by the pixels: values far below air, and flat regions of the
    value that all four corners share, or else of the lowest.
    """
    corners = hu[..., [0, 0, -1, -1], [0, -1, 0, -1]]
    shared = (corners == corners[..., :1]).all(-1)
    alike = hu == torch.where(shared, corners[..., 0], hu.amin((-2, -1)))[..., None, None]
    flat = ~_spread(~alike, 2)
    return (hu < LOWEST_MEASURED_HU) | (alike & _spread(flat, 4))


def without_padding(hu: Tensor, padding: Tensor) -> Tensor:
    """`hu` with air in place of any padding that lies below the scale."""
    return torch.where(padding & (hu < -1024), HOUNSFIELD_AIR, hu)
