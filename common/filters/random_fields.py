"""Seeded random numbers and random fields on a grid, from which the phantoms are made."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .separable import separable


class RandomFields:
    """Draws volumes of `shape` with zero mean and about unit variance. Lengths are in millimetres."""

    def __init__(self, shape: Sequence[int], spacing_mm: Sequence[float], rng: np.random.Generator) -> None:
        self.shape, self.spacing_mm, self.rng = tuple(shape), tuple(spacing_mm), rng
        self._generator = torch.Generator().manual_seed(int(rng.integers(2**62)))

    def uniform(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def white(self, shape: Sequence[int] | None = None) -> Tensor:
        return torch.randn(tuple(shape or self.shape), generator=self._generator)

    def smooth(self, sigma_mm: float) -> Tensor:
        """White noise blurred by a Gaussian, drawn on a lattice no finer than the blur needs."""
        matrices = []
        for length, step in zip(self.shape, self.spacing_mm, strict=True):
            knots = np.arange(-3 * sigma_mm, length * step + 3 * sigma_mm, 1.3 * sigma_mm) + self.uniform(0, sigma_mm)
            distance = (np.arange(length)[:, None] * step - knots) / sigma_mm
            weights = np.exp(-0.5 * distance**2) * (np.abs(distance) < 4)
            matrices.append(weights / np.linalg.norm(weights, axis=1, keepdims=True))
        return separable(self.white([matrix.shape[1] for matrix in matrices]), matrices)

    def octaves(self, sigmas_mm: Sequence[float], exponent: float = 0.0) -> Tensor:
        """Power-law texture: a sum of smooth fields whose amplitudes go as sigma to the `exponent`."""
        amplitudes = np.asarray(sigmas_mm) ** exponent
        amplitudes /= np.linalg.norm(amplitudes)
        total = torch.zeros(self.shape)
        for sigma_mm, amplitude in zip(sigmas_mm, amplitudes, strict=True):
            total.add_(self.smooth(sigma_mm), alpha=float(amplitude))
        return total

    def distance_to_sheets(self, sigma_mm: float) -> Tensor:
        """The distance to a maze of folded sheets, which lie about four `sigma_mm` apart."""
        level = self.smooth(sigma_mm)
        slope = torch.stack(torch.gradient(level, spacing=list(self.spacing_mm))).square().sum(0)
        return level.abs() / (slope + (0.25 / sigma_mm) ** 2).sqrt()

    def coordinates_mm(self) -> Tensor:
        """Each voxel's position from the grid's centre, (axes, *shape)."""
        axes = [(torch.arange(n) - (n - 1) / 2) * step for n, step in zip(self.shape, self.spacing_mm, strict=True)]
        return torch.stack(torch.meshgrid(*axes, indexing="ij"))
