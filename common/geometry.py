"""What an affine says of a grid, and reordering and flipping its axes, which moves no voxel and loses nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from nibabel.orientations import io_orientation
from torch import Tensor


def spacing_of(affine: Any) -> tuple[float, ...]:
    return tuple(np.linalg.norm(np.asarray(affine)[:3, :3], axis=0).tolist())


def shear_of(affine: np.ndarray) -> float:
    """The largest departure of two axes from a right angle, in degrees."""
    axes = affine[:3, :3] / spacing_of(affine)
    return math.degrees(math.asin(min(np.abs(axes.T @ axes - np.eye(3)).max(), 1)))


@dataclass(frozen=True)
class Reorientation:
    """New axis i is the stored axis `order[i]`, reversed if `reverse[i]`. Tensors are (..., X, Y, Z)."""

    order: tuple[int, ...]
    reverse: tuple[bool, ...]

    @classmethod
    def to_ras(cls, affine_ras: np.ndarray | Tensor, last: int | None = None) -> "Reorientation":
        """To the axes nearest right, anterior and superior; or in that order but for the stored axis `last`."""
        world_axis, sign = io_orientation(np.asarray(affine_ras)).T
        order = sorted(range(3), key=lambda axis: (axis == last, world_axis[axis]))
        return cls(tuple(order), tuple(bool(sign[axis] < 0) for axis in order))

    def inverse(self) -> "Reorientation":
        order = tuple(self.order.index(axis) for axis in range(3))
        return Reorientation(order, tuple(self.reverse[axis] for axis in order))

    def apply(self, volume: Tensor) -> Tensor:
        volume = volume.movedim([axis - 3 for axis in self.order], [-3, -2, -1])
        flipped = [axis - 3 for axis in range(3) if self.reverse[axis]]
        return volume.flip(flipped) if flipped else volume

    def affine(self, affine_ras: np.ndarray | Tensor, shape: Sequence[int]) -> np.ndarray:
        """The affine of the reoriented volume, from the stored one's affine and shape."""
        new_to_stored = np.zeros((4, 4))
        new_to_stored[3, 3] = 1
        for new, (stored, reverse) in enumerate(zip(self.order, self.reverse, strict=True)):
            new_to_stored[stored, new] = -1 if reverse else 1
            new_to_stored[stored, 3] = shape[stored] - 1 if reverse else 0
        return np.asarray(affine_ras) @ new_to_stored
