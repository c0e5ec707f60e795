"""The liver energy image (Liu, Jiang, He and Han): the mean of a CT's windowed slices."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from .separable import along_axis


def energy_image(hu: Tensor, window_hu: Sequence[float], neighbours: int | None) -> Tensor:
    """For each slice of `hu` (..., X, Y, slices), the windowed mean, in HU, of it and `neighbours` on each side.

    With None it is the mean of the whole scan, as in the paper. That depends on how much of the body was scanned.
    """
    windowed = hu.float().clamp(window_hu[0], window_hu[1])
    if neighbours is None:
        return windowed.mean(-1, keepdim=True).expand_as(windowed)
    near = np.abs(np.subtract.outer(range(hu.shape[-1]), range(hu.shape[-1]))) <= neighbours
    return along_axis(windowed, near / near.sum(axis=1, keepdims=True), -1)
