"""The forward-difference gradient of a periodic volume, and its adjoint."""

from collections.abc import Sequence

import torch
from torch import Tensor


def gradient(volume: Tensor, spacing_mm: Sequence[float]) -> Tensor:
    """(X, Y, Z) to (3, X, Y, Z), per millimetre."""
    return torch.stack([volume.roll(-1, axis).sub_(volume).div_(step) for axis, step in enumerate(spacing_mm)])


def gradient_adjoint(vectors: Tensor, spacing_mm: Sequence[float]) -> Tensor:
    """(3, X, Y, Z) to (X, Y, Z): the divergence, negated."""
    total = torch.zeros_like(vectors[0])
    for axis, (component, step) in enumerate(zip(vectors, spacing_mm, strict=True)):
        total.add_(component.roll(1, axis).sub_(component), alpha=1 / step)
    return total
