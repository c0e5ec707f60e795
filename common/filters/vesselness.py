"""Frangi's multi-scale vesselness (Frangi et al. 1998), and the vein mask made from it."""

import math
from collections.abc import Sequence

import torch
from scipy.ndimage import correlate1d
from torch import Tensor

from .separable import along_axis, gaussian_matrix, gaussian_within

VEIN_SCALES_MM = (0.6, 1.0, 1.6)
VEIN_THRESHOLD = 0.3
_DIFFERENCES = ([1.0], [-0.5, 0.0, 0.5], [1.0, -2.0, 1.0])
_BIAS_SCALE_MM = 8.0
_CHUNK = 1 << 16  # The eigenvalue arithmetic of this many voxels stays in the cache.


def _hessian(image: Tensor, sigma_mm: float, spacing_mm: Sequence[float]) -> list[Tensor]:
    """Scale-normalised xx, yy, zz, xy, xz and yz, flattened."""
    # Differences of the blurred image stay true where sigma is under a voxel; sampled Gaussian derivatives do not.
    x, y, z = (
        [
            correlate1d(gaussian_matrix(length, sigma_mm / step), stencil, axis=0) * (sigma_mm / step) ** order
            for order, stencil in enumerate(_DIFFERENCES)
        ]
        for length, step in zip(image.shape, spacing_mm, strict=True)
    )
    along_x = [along_axis(image, matrix, 0) for matrix in x]
    orders = ((2, 0, 0), (0, 2, 0), (0, 0, 2), (1, 1, 0), (1, 0, 1), (0, 1, 1))
    return [along_axis(along_axis(along_x[i], y[j], 1), z[k], 2).flatten() for i, j, k in orders]


def _dark_tube_response(hessian: Sequence[Tensor], contrast: float) -> Tensor:
    xx, yy, zz, xy, xz, yz = hessian
    mean = (xx + yy + zz) / 3
    xx, yy, zz = xx - mean, yy - mean, zz - mean
    spread = ((xx * xx + yy * yy + zz * zz + 2 * (xy * xy + xz * xz + yz * yz)) / 6).sqrt().clamp(min=1e-10)
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    angle = (determinant / (2 * spread**3)).clamp(-1, 1).acos() / 3
    high = mean + 2 * spread * angle.cos()
    low = mean + 2 * spread * (angle + 2 * math.pi / 3).cos()
    middle = 3 * mean - high - low
    not_plate = 1 - torch.exp(-2 * (middle / high) ** 2)
    not_blob = torch.exp(-2 * low * low / (middle * high))
    not_noise = 1 - torch.exp((low * low + middle * middle + high * high) / (-2 * contrast**2))
    return torch.where(middle > low.abs(), not_plate * not_blob * not_noise, 0)


def frangi(
    image: Tensor, spacing_mm: Sequence[float], scales_mm: Sequence[float], contrast: float, mask: Tensor | None = None
) -> Tensor:
    """How much each voxel of `image` (X, Y, Z) is like a dark tube, from 0 to 1, at the best of `scales_mm`.

    Frangi's alpha and beta are 0.5; `contrast` is his c, against the Hessian multiplied by sigma squared.
    """
    best = image.new_zeros(image.numel())
    for sigma_mm in scales_mm:
        hessian = _hessian(image, sigma_mm, spacing_mm)
        # A dark tube has a positive trace, so half of the voxels need no eigenvalues.
        possible = hessian[0] + hessian[1] + hessian[2] > 0
        if mask is not None:
            possible &= mask.flatten()
        for voxels in possible.nonzero()[:, 0].split(_CHUNK):
            response = _dark_tube_response([part.index_select(0, voxels) for part in hessian], contrast)
            best.index_copy_(0, voxels, torch.maximum(best.index_select(0, voxels), response))
    return best.reshape(image.shape)


def vein_mask(
    magnitude: Tensor,
    mask: Tensor,
    spacing_mm: Sequence[float],
    scales_mm: Sequence[float] = VEIN_SCALES_MM,
    threshold: float = VEIN_THRESHOLD,
) -> Tensor:
    """The veins of a gradient-echo `magnitude` (X, Y, Z) in the boolean `mask`, whatever its scale and coil bias."""
    surroundings = gaussian_within(magnitude, mask, _BIAS_SCALE_MM, spacing_mm)
    relative = torch.where(mask & (surroundings > 0), magnitude / surroundings, 1)
    return frangi(relative, spacing_mm, scales_mm, contrast=0.07, mask=mask) > threshold
