"""Slices like those of a physicist's phantom: flat inserts in a flat body, without noise."""

import math

import numpy as np
import torch
from torch import Tensor

from ..ct.hounsfield import HOUNSFIELD_AIR


def ellipse(
    shape: tuple[int, ...], centre: tuple[float, ...], radii: tuple[float, ...], angle: float = 0, edge: float = 1
) -> Tensor:
    """The share of each pixel inside an ellipse, whose edge is `edge` pixels wide. Lengths are in pixels."""
    x, y = torch.arange(shape[0])[:, None] - centre[0], torch.arange(shape[1])[None, :] - centre[1]
    along, across = x * math.cos(angle) + y * math.sin(angle), y * math.cos(angle) - x * math.sin(angle)
    depth = (1 - torch.hypot(along / radii[0], across / radii[1])) * min(radii)
    return (0.5 + depth / max(edge, 1e-3)).clamp(0, 1)


def random_insert_phantom(size: int, rng: np.random.Generator) -> Tensor:
    """A slice (size, size) in HU, with inserts from lung to metal, and edges from a scanner's blur to none."""
    shape, edge = (size, size), max(rng.uniform(-1.5, 3), 0)
    body = ellipse(shape, (size / 2, size / 2), tuple(rng.uniform(0.36, 0.48, 2) * size), 0, edge)
    tissue_hu = rng.uniform(-60, 90)
    hu = torch.full(shape, tissue_hu)
    for _ in range(rng.integers(10, 40)):
        radius = math.exp(rng.uniform(math.log(1), math.log(size / 6)))
        choices = (
            tissue_hu + rng.uniform(-40, 40),
            rng.uniform(-150, 350),
            rng.uniform(-1000, -500),
            rng.uniform(350, 1500),
            3000,
        )
        value = rng.choice(choices, p=(0.35, 0.3, 0.15, 0.2, 0) if radius > 8 else (0.3, 0.25, 0.15, 0.2, 0.1))
        radii = tuple(radius * rng.lognormal(0, rng.choice([0, 0.5]), 2))
        hu = torch.lerp(
            hu,
            torch.tensor(float(value)),
            ellipse(shape, tuple(rng.uniform(0.1, 0.9, 2) * size), radii, rng.uniform(0, math.pi), edge),
        )
    return torch.lerp(torch.tensor(HOUNSFIELD_AIR), hu, body)
