"""The limits on a scan's size and geometry, whatever file it came from, and laying a companion on its grid."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..case import Volume
from ..errors import NotAScan, Refusal
from ..geometry import Reorientation, spacing_of

MAX_VOXELS = 1 << 30  # 512 x 512 x 4096
MAX_AXIS = 16384
SPACING_RANGE_MM = (0.005, 50.0)
_BEST_DEFLATE_RATIO, _BEST_SCAN_RATIO, _HARMLESS_BYTES = 1032, 200, 1 << 27


def check_size(path: object, shape: Sequence[int]) -> None:
    """Refuse an absurd size, before anything is allocated for it."""
    if min(shape) < 1 or max(shape) > MAX_AXIS or math.prod(map(int, shape)) > MAX_VOXELS:
        raise Refusal(
            f"{path}: its header claims a size of {'x'.join(map(str, shape))} voxels, which is empty or too large "
            f"(the limit is {MAX_VOXELS:,}). If the header is right, split the scan; if not, export it again."
        )


def check_packing(path: object, voxel_bytes: int, file_bytes: int, compressed: bool, sparse: bool) -> None:
    """Refuse a file that is too small for its header or, unless it may be `sparse`, that packs as no scan does."""
    if voxel_bytes > file_bytes * (_BEST_DEFLATE_RATIO if compressed else 1):
        raise Refusal(f"{path} is truncated: it is too small for the size in its header. Copy or export it again.")
    if not sparse and voxel_bytes > max(file_bytes * _BEST_SCAN_RATIO, _HARMLESS_BYTES):
        raise NotAScan(
            f"{path} unpacks to {voxel_bytes // file_bytes} times its size, so it is a label map or nearly blank. "
            "Give the scan itself."
        )


def check_affine(path: object, affine_ras: np.ndarray) -> None:
    spacing_mm = np.array(spacing_of(affine_ras))
    low, high = SPACING_RANGE_MM
    if not (np.isfinite(affine_ras).all() and low <= spacing_mm.min() and spacing_mm.max() <= high):
        sizes = "x".join(f"{step:.3g}" for step in spacing_mm)
        raise Refusal(f"{path}: its voxel spacing is {sizes} mm, outside {low:g} to {high:g} mm. Correct its header.")
    if abs(np.linalg.det(affine_ras[:3, :3] / spacing_mm)) < 0.2:
        raise Refusal(f"{path}: its axes are nearly parallel, so its affine cannot be right. Correct its header.")


def as_computable(values: np.ndarray) -> np.ndarray:
    """`values` as uint8, int16 or float32: torch computes with few unsigned types, and nothing here needs doubles."""
    if values.dtype in (np.uint8, np.int16):
        return values
    small = values.dtype.kind in "iu" and values.min() >= -32768 and values.max() <= 32767
    return values.astype(np.int16 if small else np.float32, copy=False)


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


def uncropped(reference: Volume, label: Volume) -> Volume:
    """A `label` that was cropped to its extent, grown back to the grid of `reference`. Any other stays as it is."""
    turn = Reorientation.to_ras(to_reference := np.linalg.inv(reference.affine_ras) @ label.affine_ras)
    turned, values = turn.affine(to_reference, label.values.shape), turn.apply(torch.from_numpy(label.values))
    start = turned[:3, 3].round().astype(int)
    after = reference.values.shape - start - values.shape
    aligned = np.abs(turned[:3, :3] - np.eye(3)) @ values.shape + np.abs(turned[:3, 3] - start) < 0.25
    if label.doubt or not aligned.all() or min(*start, *after) < 0:
        return label
    return Volume(label.path, np.pad(values.numpy(), np.transpose([start, after])), reference.affine_ras)
