"""Recognising phase that would give a wrong map. Phases are (echoes, X, Y, Z) in radians, and masks (X, Y, Z)."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .phase import fit_line, smooth_phase, wrapped

_STEEPEST_RAD = 1.5  # Beyond it, a later echo may hide a turn between two voxels.


def _pairs(mask: Tensor, axis: int) -> Tensor:
    """Where a voxel and the next along `axis` are both in `mask`."""
    length = mask.shape[axis] - 1
    return mask.narrow(axis, 0, length) & mask.narrow(axis, 1, length)


def broad_share(phase: Tensor, mask: Tensor, spacing_mm: Sequence[float], scale_mm: float) -> float:
    """The spread of `phase` (X, Y, Z) after a blur, as a share of its own. High-pass filtering leaves next to none."""
    every = [slice(None, None, max(int(3 / step), 1)) for step in spacing_mm]
    phase, mask, spacing_mm = (
        phase[*every],
        mask[*every],
        [side.step * mm for side, mm in zip(every, spacing_mm, strict=True)],
    )
    centred = wrapped(phase - torch.atan2(phase[mask].sin().mean(), phase[mask].cos().mean()))
    return float(smooth_phase(centred, mask, scale_mm, spacing_mm)[mask].std() / centred[mask].std())


def _wraps_with_a_middle(phase: Tensor, mask: Tensor) -> int:
    """How many voxels of `mask` lie far from a wrap in value, and between its two sides in place."""
    high, low, middle, count = phase > 2, phase < -2, mask & (phase.abs() < 2), 0
    for axis, span in itertools.product(range(3), (2, 3)):
        length = phase.shape[axis] - span
        before, after = ([side.narrow(axis, start, length) for side in (high, low)] for start in (0, span))
        across = (before[0] & after[1]) | (before[1] & after[0])
        count += int((middle.narrow(axis, 1, length) & across).count_nonzero())
    return count


def blurred_wraps(phase: Tensor, mask: Tensor) -> float:
    """The share of the wraps of `phase` (X, Y, Z) that pass through values in between, as interpolation makes them.

    Noise makes such steps at any phase, so those that lie as far from a wrap as can be are taken off. The edge of a
    strong source makes them too, but has no wrap behind it.
    """
    phase, sharp, excess = wrapped(phase), 0, 0
    for axis in range(3):
        length, inside = phase.shape[axis] - 1, _pairs(mask, axis)
        ends = phase.narrow(axis, 0, length), phase.narrow(axis, 1, length)
        jumps = (ends[0] - ends[1]).abs_()
        one, other = (end[inside & (jumps > 1)].abs() for end in ends)
        jumps = jumps[inside & (jumps > 1)]
        between = jumps < math.tau - 1
        sharp += int((~between).sum())
        excess += int((between & (torch.maximum(one, other) > math.pi - 0.4)).sum())
        excess -= int((between & (torch.minimum(one, other) < 0.4)).sum())
    excess = min(excess, 2 * _wraps_with_a_middle(phase, mask))
    return excess / max(excess + sharp, 0.002 * int(mask.sum()), 1)


def slice_steps(phase: Tensor, mask: Tensor, axis: int) -> Tensor:
    """How far `phase` (X, Y, Z) moves on average from each slice across `axis` to the next, or NaN if unknown."""
    every = [slice(None, None, 1 if other == axis else max(n // 32, 1)) for other, n in enumerate(mask.shape)]
    steps, inside = (
        part.movedim(axis, 0).flatten(1) for part in (phase[*every].diff(dim=axis), _pairs(mask[*every], axis))
    )
    means = torch.atan2((steps.sin() * inside).sum(1), (steps.cos() * inside).sum(1))
    return means.where(inside.sum(1) > 2, math.nan)


def implied_times(phases: Tensor, mask: Tensor, block: list[int]) -> tuple[list[float], float]:
    """When each echo came, with the first step as the unit, and how well the first echo's own time is known.

    The field bends the phase in proportion to time, and the coils hardly at all. No unwrapping is needed for that.
    """
    bends = []
    for axis in range(3):
        slopes = wrapped(phases.diff(dim=1 + axis))
        slopes.mul_(inside := _pairs(mask, axis) & (slopes.abs().amax(0) < _STEEPEST_RAD))
        if min(inside.shape[other] // block[other] for other in range(3)) < 2:
            return [], 0.0
        whole = _pairs(nn.functional.avg_pool3d(inside[None].float(), block)[0] > 0.99, axis)
        bends.append(nn.functional.avg_pool3d(slopes, block).diff(dim=1 + axis)[:, whole])
    bend = torch.cat(bends, dim=1)
    if bend.shape[1] < 200:
        return [], 0.0
    # Two steps share an echo's noise, which alone correlates them by -0.5.
    if len(bend) > 2 and not torch.corrcoef(torch.stack([bend[1] - bend[0], bend[-1] - bend[1]]))[0, 1].abs() > 0.7:
        return [], 0.0
    # The last echo has the least noise against its signal, and so serves to weigh the others.
    times = bend @ (bend[-1] - bend[0]) if len(bend) > 2 else bend @ bend[1]
    return (times / (times[1] - times[0])).tolist(), float(
        torch.corrcoef(torch.stack([bend[0], bend[1] - bend[0]]))[0, 1]
    )


def tears(unwrapped: Tensor, mask: Tensor) -> Tensor:
    """The voxels of `mask` at which some echo jumps. An open fringe line leaves a sheet of them, out to the surface."""
    torn = torch.zeros_like(mask)
    for axis in range(3):
        jumps = (unwrapped.diff(dim=1 + axis).abs_().amax(0) > 1.5 * math.pi) & _pairs(mask, axis)
        for start in (0, 1):
            torn.narrow(axis, start, jumps.shape[axis]).logical_or_(jumps)
    return torn


def misfit(unwrapped: Tensor, times_s: Sequence[float], mask: Tensor) -> float:
    """The median over `mask` of the echoes' RMS distance from their line, in radians. A bipolar readout has none."""
    sample = unwrapped[:, ::3, ::3, ::3][:, mask[::3, ::3, ::3]][..., None, None]
    sample = sample - sample.mean(1, keepdim=True)  # An echo's own constant does no harm.
    times = sample.new_tensor(times_s)
    residuals = []
    for parity in (slice(0, None, 2), slice(1, None, 2)):
        if len(times[parity]) > 2:
            slope, intercept = fit_line(sample[parity], times[parity], torch.ones(len(times[parity]), 1, 1, 1))
            residuals.append(sample[parity] - slope * times[parity].view(-1, 1, 1, 1) - intercept)
    return float(torch.cat(residuals).square().mean(0).sqrt().median()) if residuals and sample.numel() else 0.0
