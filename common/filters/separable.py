"""Separable filters as matrix products, which on a CPU are several times faster than one-channel convolutions."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor


def along_axis(volume: Tensor, matrix: np.ndarray, axis: int) -> Tensor:
    """Multiply every line of `volume` along `axis` by `matrix` (new length, old length)."""
    axis %= volume.ndim
    operator = torch.as_tensor(matrix, dtype=volume.dtype, device=volume.device)
    if axis == volume.ndim - 1:
        return volume @ operator.T
    return (operator @ volume.flatten(axis + 1)).unflatten(-1, volume.shape[axis + 1 :])


def separable(volume: Tensor, matrices: Sequence[np.ndarray]) -> Tensor:
    """Apply one matrix to each of the last axes of `volume`."""
    for axis, matrix in enumerate(matrices, start=-len(matrices)):
        volume = along_axis(volume, matrix, axis)
    return volume


def gaussian_matrix(length: int, sigma: float, order: int = 0, truncate: float = 4.0) -> np.ndarray:
    """A Gaussian of `sigma` samples, or its derivative, with mirrored ends."""
    return gaussian_filter1d(np.eye(length), max(sigma, 1e-3), axis=0, order=order, truncate=truncate)


def gaussian(volume: Tensor, sigma_mm: float, spacing_mm: Sequence[float]) -> Tensor:
    """Blur the last `len(spacing_mm)` axes of `volume`."""
    lengths = volume.shape[-len(spacing_mm) :]
    return separable(volume, [gaussian_matrix(n, sigma_mm / step) for n, step in zip(lengths, spacing_mm, strict=True)])


def gaussian_within(volume: Tensor, mask: Tensor, sigma_mm: float, spacing_mm: Sequence[float]) -> Tensor:
    """The local mean of `volume` over `mask` alone, so that what lies outside does not darken the rim."""
    weight = mask.to(volume.dtype)
    return gaussian(volume * weight, sigma_mm, spacing_mm) / gaussian(weight, sigma_mm, spacing_mm).clamp(min=1e-6)


def broad_mean(volume: Tensor, mask: Tensor, sigma_mm: float, spacing_mm: Sequence[float]) -> Tensor:
    """Nearly `gaussian_within`, for a blur of many voxels. It passes through a coarse grid, so it costs far less."""
    halves = [
        gaussian_matrix(n, sigma_mm / step / 2**0.5)[:: max(int(sigma_mm / step / 2), 1)]
        for n, step in zip(mask.shape, spacing_mm, strict=True)
    ]
    weight = mask.to(volume.dtype)
    blurred, share = (
        separable(separable(part, halves), [half.T for half in halves]) for part in (volume * weight, weight)
    )
    return blurred / share.clamp(min=1e-9)
