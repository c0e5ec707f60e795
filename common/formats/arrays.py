"""A scan that is handed over as an array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from nibabel.orientations import axcodes2ornt

from ..case import Volume
from ..errors import Refusal
from ..options import numbers
from .volume import as_computable, check_affine, check_size

_ASSUMED_AXES = (
    "The array's axes were taken to run to the right, the front and the head. If they do not, the result is wrong: "
    "give axes, such as 'SPL' for an array from SimpleITK, or an affine."
)


def _directions(axes: str) -> np.ndarray:
    if sorted("RLAPSI".find(letter) // 2 for letter in axes.upper()) != [0, 1, 2]:
        raise Refusal(f"axes is {axes!r}; give one each of R or L, A or P, and S or I, such as 'RAS'.")
    world_axis, sign = axcodes2ornt(axes.upper()).T
    return np.eye(3)[:, world_axis.astype(int)] * sign


def place_array(
    array: Any, spacing_mm: Sequence[float] | None, axes: str | None, affine: Any, oriented: bool
) -> tuple[np.ndarray, list[str]]:
    """The array's affine, and a warning if that had to assume its axes and the work is `oriented`."""
    if affine is not None and (spacing_mm is not None or axes is not None):
        raise Refusal("An affine already holds the spacing and the axes. Give it, or them.")
    if spacing_mm is None:
        affine = getattr(array, "affine", None) if affine is None else affine
        if np.shape(affine) != (4, 4):
            raise Refusal("An array needs its spacing_mm, or an affine of 4 x 4. Give one of them.")
        return np.array(np.asarray(affine), dtype=float), []
    steps_mm = numbers("spacing_mm", np.ravel(spacing_mm).tolist())
    if len(steps_mm) not in (min(np.ndim(array), 3), 3) or min(steps_mm) <= 0:
        raise Refusal(f"spacing_mm is {spacing_mm}; give a positive number for each of the array's axes.")
    affine_ras = np.eye(4)
    affine_ras[:3, :3] = _directions(axes or "RAS") * [*steps_mm, 1.0][:3]
    return affine_ras, [_ASSUMED_AXES] if oriented and axes is None else []


def volume_of(name: str, array: Any, affine_ras: np.ndarray) -> Volume:
    """A copy of a slice (X, Y), a volume (X, Y, Z), or a volume with one channel (1, X, Y, Z)."""
    values = np.asarray(array.detach().cpu().float() if isinstance(array, torch.Tensor) else array)
    values = values[0] if values.ndim == 4 and len(values) == 1 else values
    if values.ndim not in (2, 3) or values.dtype.kind not in "biuf":
        raise Refusal(f"{name} has the shape {values.shape} and the type {values.dtype}. Give 2D or 3D real numbers.")
    check_size(name, values.shape)
    check_affine(name, affine_ras)
    native = np.atleast_3d(values).astype(values.dtype.newbyteorder("="), order="F")
    return Volume(name, as_computable(native), affine_ras)
