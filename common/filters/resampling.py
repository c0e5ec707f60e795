"""Between a scan's own grid and an upright one of fixed spacing, in slabs, so that the scan is never copied whole."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from nibabel.affines import apply_affine, from_matvec
from torch import Tensor, nn

from ..geometry import Reorientation, spacing_of
from .separable import along_axis, separable

_SLAB_VOXELS = 1 << 21
_UPRIGHT = math.sin(math.radians(2))


def interpolation_matrix(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Linear interpolation (target, source) between ascending positions, holding the ends."""
    index = np.interp(target, source, np.arange(len(source)))
    return np.maximum(1 - np.abs(index[:, None] - np.arange(len(source))), 0)


def resampling_matrix(source: np.ndarray, target: np.ndarray, step: float) -> np.ndarray:
    """Means over cells of `step` where those are larger than the source's, which are 1 apart; or else interpolation."""
    if step <= 1 or len(source) == 1:
        return interpolation_matrix(source, target)
    edges = np.concatenate([[source[0] - 0.5], (source[1:] + source[:-1]) / 2, [source[-1] + 0.5]])
    overlap = np.minimum(edges[1:], target[:, None] + step / 2) - np.maximum(edges[:-1], target[:, None] - step / 2)
    overlap = np.maximum(overlap, 0)
    return overlap / overlap.sum(axis=1, keepdims=True)


def _warp(volume: Tensor, new_to_old: np.ndarray, shape: Sequence[int], fill: float | None) -> Tensor:
    """Sample `volume` at each index of `shape` moved by `new_to_old`. Outside lies `fill`, or else the edge's value."""
    size = np.array(volume.shape)
    to_unit = torch.tensor((from_matvec(np.diag(2 / size), 1 / size - 1) @ new_to_old)[2::-1].copy()).float()
    x, y, z = (torch.arange(n)[:, None] * to_unit[:, axis] for axis, n in enumerate(shape))
    grid = (x[:, None, None] + y[:, None] + (z + to_unit[:, 3]))[None]
    warped = nn.functional.grid_sample(volume[None, None], grid, padding_mode="border", align_corners=False)[0, 0]
    return warped if fill is None else warped.where(grid[0].abs().amax(-1) <= 1, fill)


class WorkingGrid:
    """A grid along the right, anterior and superior axes that covers a scan.

    It is centred on the scan, so the order and direction in which a file stores its axes do not move it.

    Args:
        shape: the scan's.
        affine_ras: the scan's.
        spacing_mm: the working grid's, or None for the scan's own.
        slice_indices: where the slices lie along the third axis, if that is not 0, 1, 2 and so on.
    """

    def __init__(
        self,
        shape: Sequence[int],
        affine_ras: np.ndarray,
        spacing_mm: Sequence[float] | None,
        slice_indices: np.ndarray | None = None,
    ) -> None:
        self._turn = Reorientation.to_ras(affine_ras)
        own_mm = np.array(spacing_of(affine_ras))
        wanted_mm = own_mm[list(self._turn.order)] if spacing_mm is None else np.array(spacing_mm, dtype=float)
        self._steps = wanted_mm[list(self._turn.inverse().order)] / own_mm
        self._own = [np.arange(n, dtype=float) for n in shape]
        if slice_indices is not None:
            self._own[2] = slice_indices
        self._coarse = []
        for own, step in zip(self._own, self._steps, strict=True):
            count = max(round((own[-1] + 1) / step + 1e-3), 1)
            self._coarse.append(own[-1] / 2 + step * (np.arange(count) - (count - 1) / 2))
        counts = [len(positions) for positions in self._coarse]
        scaled = affine_ras @ from_matvec(np.diag(self._steps), [positions[0] for positions in self._coarse])
        self.affine_ras = self._turn.affine(scaled, counts)
        self.shape = self._slanted_shape = [counts[axis] for axis in self._turn.order]
        self._upright_to_slanted: np.ndarray | None = None
        if np.abs(self.affine_ras[:3, :3] / wanted_mm - np.eye(3)).max() > _UPRIGHT:
            self._stand_upright(wanted_mm)

    def _stand_upright(self, spacing_mm: np.ndarray) -> None:
        corners = apply_affine(self.affine_ras, list(itertools.product(*((0, n - 1) for n in self.shape))))
        counts = np.round(np.ptp(corners, axis=0) / spacing_mm + 1e-3) + 1
        upright = from_matvec(np.diag(spacing_mm), corners.mean(axis=0) - spacing_mm * (counts - 1) / 2)
        self._upright_to_slanted = np.linalg.inv(self.affine_ras) @ upright
        self.affine_ras, self.shape = upright, counts.astype(int).tolist()

    def resample(self, volume: Tensor, window: Sequence[float]) -> Tensor:
        """`volume` (X, Y, Z), clipped to `window`, on this grid. What the scan does not cover is the window's floor."""
        order = sorted(range(3), key=volume.stride, reverse=True)
        first, *others = (resampling_matrix(self._own[axis], self._coarse[axis], self._steps[axis]) for axis in order)
        stored = volume.permute(order)
        slabs = stored.split(max(_SLAB_VOXELS // stored[0].numel(), 1))
        thinned = torch.cat([separable(slab.float().clamp(window[0], window[1]), others) for slab in slabs])
        slanted = self._turn.apply(along_axis(thinned, first, 0).permute(np.argsort(order).tolist())).contiguous()
        if self._upright_to_slanted is None:
            return slanted
        return _warp(slanted, self._upright_to_slanted, self.shape, window[0])

    def edge(self) -> Tensor:
        """The voxels of this grid that lie on the scan's outermost layer, or beyond it."""
        inner = torch.zeros(self._slanted_shape)
        inner[1:-1, 1:-1, 1:-1] = 1
        return (
            inner if self._upright_to_slanted is None else _warp(inner, self._upright_to_slanted, self.shape, 0)
        ) < 0.99

    def positive_part(self, logits: Tensor) -> tuple[Tensor, tuple[slice, ...]]:
        """Where `logits`, interpolated, are above 0: a uint8 mask on the scan's grid, and a box around it."""
        if self._upright_to_slanted is not None:
            logits = _warp(logits, np.linalg.inv(self._upright_to_slanted), self._slanted_shape, None)
        logits = self._turn.inverse().apply(logits)
        # Laid out as files are, with the first axis fastest.
        mask = torch.zeros([len(own) for own in self._own[::-1]], dtype=torch.uint8).permute(2, 1, 0)
        if not (logits > 0).any():
            return mask, (slice(0, 0),) * 3
        box, matrices = [], []
        for axis, others in enumerate(((1, 2), (0, 2), (0, 1))):
            matrix = interpolation_matrix(self._coarse[axis], self._own[axis])
            reached = np.flatnonzero(matrix @ (logits.amax(others) > 0).numpy())
            box.append(slice(reached[0], reached[-1] + 1) if len(reached) else slice(0, 1))
            matrices.append(matrix[box[-1]])
        inside = mask[tuple(box)].permute(2, 1, 0)
        slices = along_axis(logits.permute(2, 1, 0), matrices[2], 0)
        count = max(_SLAB_VOXELS // inside[0].numel(), 1)
        for target, slab in zip(inside.split(count), slices.split(count), strict=True):
            target.copy_(separable(slab, matrices[1::-1]) > 0)
        return mask, tuple(box)
