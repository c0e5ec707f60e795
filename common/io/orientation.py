"""Reordering and flipping a scan's axes, which moves no voxel and loses nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from nibabel.orientations import io_orientation
from torch import Tensor

from ..errors import Refusal
from .volume import Volume


@dataclass(frozen=True)
class Reorientation:
    """New axis i is the stored axis `order[i]`, reversed if `reverse[i]`. Tensors are (..., X, Y, Z)."""

    order: tuple[int, ...]
    reverse: tuple[bool, ...]

    @classmethod
    def to_ras(cls, affine_ras: np.ndarray, last: int | None = None) -> "Reorientation":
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

    def affine(self, affine_ras: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        """The affine of the reoriented volume, from the stored one's affine and shape."""
        new_to_stored = np.zeros((4, 4))
        new_to_stored[3, 3] = 1
        for new, (stored, reverse) in enumerate(zip(self.order, self.reverse, strict=True)):
            new_to_stored[stored, new] = -1 if reverse else 1
            new_to_stored[stored, 3] = shape[stored] - 1 if reverse else 0
        return np.asarray(affine_ras) @ new_to_stored


def on_grid_of(reference: Volume, companion: Volume) -> Tensor:
    """The values of `companion` (a mask, a label) in the axis order of `reference`, whose voxels it must share."""
    shape = companion.values.shape
    turn = Reorientation.to_ras(np.linalg.inv(reference.affine_ras) @ companion.affine_ras)
    values = turn.apply(torch.from_numpy(companion.values))
    corners = np.array([[*np.multiply(corner, values.shape), 1] for corner in np.ndindex(2, 2, 2)]).T
    apart_mm = np.abs((turn.affine(companion.affine_ras, shape) - reference.affine_ras) @ corners).max()
    if values.shape != reference.values.shape[:3] or apart_mm > 0.25 * min(reference.spacing_mm):
        raise Refusal(
            f"{companion.path} ({companion.describe_grid()}) is not on the grid of {reference.path} "
            f"({reference.describe_grid()}). Resample it onto that grid."
        )
    return values
