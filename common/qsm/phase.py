"""From wrapped gradient-echo phase to a frequency map. Echoes are (echoes, X, Y, Z), in radians."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from skimage.restoration import unwrap_phase
from torch import Tensor

from ..filters.separable import broad_mean, gaussian, gaussian_within

GOOD_PHASE = 0.5
_DRIFT_SCALE_MM = 8.0
_UNPREDICTED_SHARE = 0.02
_GUIDING_LEAD = (0.2, 0.8)


def wrapped(phase: Tensor) -> Tensor:
    return phase - math.tau * (phase / math.tau).round()


def _centred(phase: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask, phase - math.tau * (phase[mask].median() / math.tau).round(), 0)


def unwrap(phase: Tensor, mask: Tensor) -> Tensor:
    """`phase` (X, Y, Z) plus whole turns that make it continuous in `mask`, with its median nearest zero.

    It is scikit-image's reliability-sorted unwrapping (Herraez et al. 2002), which is exact: it adds nothing but turns.
    """
    # The library trusts no voxel on a face of its array, so the faces are given a margin.
    values, inside = np.pad(wrapped(phase).cpu().double().numpy(), 1), np.pad(mask.cpu().numpy(), 1)
    unwrapped = unwrap_phase(np.ma.array(values, mask=~inside), rng=0).data[1:-1, 1:-1, 1:-1]
    return _centred(torch.from_numpy(unwrapped).to(phase), mask)


def fit_line(phases: Tensor, times: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The slope and the intercept, voxel by voxel, of the weighted least-squares line through two or more echoes."""
    offsets = times - times.mean()
    powers, shape = torch.stack([torch.ones_like(offsets), offsets, offsets.square()]), phases.shape[1:]
    total, first, second = powers @ weights.flatten(1)
    mean_phase, moment = powers[:2] @ (weights * phases).flatten(1) / total
    mean_offset = first / total
    slope = (moment - mean_offset * mean_phase) / (second / total - mean_offset.square())
    return slope.view(shape), (mean_phase - slope * (mean_offset + times.mean())).view(shape)


def _weights(magnitudes: Tensor) -> Tensor:
    """The inverse of each echo's phase variance, up to a factor, and never zero."""
    return (magnitudes / magnitudes.amax(0).clamp(min=1e-30)).square().clamp(min=1e-4)


def _unwrap_first_step(phases: Tensor, echo_times_s: Sequence[float], mask: Tensor) -> Tensor:
    """The phase that accrues between the first two echoes.

    At a strong source it may change by more than half a turn between voxels. A first echo that is shorter than the step
    changes less, and can guide it. Of the two answers, the right one leaves the smoother phase offset.
    """
    step, lead = phases[1] - phases[0], echo_times_s[0] / (echo_times_s[1] - echo_times_s[0])

    def tears(candidate: Tensor) -> int:
        offset = phases[0] - lead * candidate
        pairs = (
            (wrapped(offset.diff(dim=axis)), mask.narrow(axis, 1, n - 1) & mask.narrow(axis, 0, n - 1))
            for axis, n in enumerate(mask.shape)
        )
        return sum(int(((jump.abs() > math.pi * min(lead, 1 - lead)) & inside).sum()) for jump, inside in pairs)

    alone = unwrap(step, mask)
    if not _GUIDING_LEAD[0] < lead < _GUIDING_LEAD[1] or not tears(alone):
        return alone
    guide = unwrap(phases[0], mask) / lead
    return min(alone, _centred(guide + unwrap(step - guide, mask), mask), key=tears)


def unwrap_echoes(phases: Tensor, magnitudes: Tensor, echo_times_s: Sequence[float], mask: Tensor) -> Tensor:
    """Every echo, unwrapped consistently with the others, less the first echo's phase. A lone echo keeps its own.

    Only the step between the first two echoes is unwrapped in space: it has few wraps, and no coil phase. Each later
    echo takes the turns that bring it nearest the line through those before it.
    """
    if len(phases) == 1:
        return unwrap(phases[0], mask)[None]
    times, weights = phases.new_tensor(echo_times_s), _weights(magnitudes)
    unwrapped = torch.zeros_like(phases)
    unwrapped[1] = _unwrap_first_step(phases, echo_times_s, mask)
    for echo in range(2, len(phases)):
        slope, intercept = fit_line(unwrapped[:echo], times[:echo], weights[:echo])
        predicted = slope * times[echo] + intercept
        miss = wrapped(phases[echo] - phases[0] - predicted)
        # A bipolar readout gives odd and even echoes different ramps, which no line through time predicts.
        if (miss[mask].abs() > math.pi / 2).float().mean() > _UNPREDICTED_SHARE:
            bias = unwrap(smooth_phase(miss, mask, 3.0, (1, 1, 1)), mask)
            miss = bias + wrapped(miss - bias)
        unwrapped[echo] = (predicted + miss) * mask
    return unwrapped


def _smooth_phasor(phase: Tensor, mask: Tensor, sigma_mm: float, spacing_mm: Sequence[float]) -> Tensor:
    return gaussian_within(torch.stack([phase.sin(), phase.cos()]), mask, sigma_mm, spacing_mm)


def smooth_phase(phase: Tensor, mask: Tensor, sigma_mm: float, spacing_mm: Sequence[float]) -> Tensor:
    return torch.atan2(*_smooth_phasor(phase, mask, sigma_mm, spacing_mm))


def fit_frequency(
    unwrapped: Tensor, magnitudes: Tensor, echo_times_s: Sequence[float], mask: Tensor, spacing_mm: Sequence[float]
) -> Tensor:
    """Radians a second, by a fit that weighs each echo by its signal and has the phase offset as its intercept.

    A lone echo keeps its offset, which is smooth and goes with the background field.
    """
    times = unwrapped.new_tensor(echo_times_s)
    if len(times) == 1:
        return unwrapped[0] / times[0]
    if len(times) > 2:
        # A smooth departure from the line would meet weights that vary with the tissue, and print it into the map.
        slope, intercept = fit_line(unwrapped, times, torch.ones_like(times).view(-1, 1, 1, 1))
        departure = unwrapped - slope * times.view(-1, 1, 1, 1) - intercept
        unwrapped = unwrapped - broad_mean(departure, mask, _DRIFT_SCALE_MM, spacing_mm)
    return fit_line(unwrapped, times, _weights(magnitudes))[0] * mask


def phase_quality(phase: Tensor) -> Tensor:
    """Near 1 where `phase` (X, Y, Z) bends little from voxel to voxel, whatever its slope, and near 0 in noise."""
    bends = (phase.roll(1, axis) + phase.roll(-1, axis) - 2 * phase for axis in range(3))
    return gaussian(torch.stack([bend.cos() for bend in bends]).mean(0), 0.7, (1, 1, 1))


def relaxation_rate(magnitudes: Tensor, echo_times_s: Sequence[float]) -> Tensor:
    """R2* in 1/s: the slope of the log of two or more magnitudes, each weighed by its signal."""
    logs = magnitudes.clamp(min=1e-6 * float(magnitudes.max())).log()
    return -fit_line(logs, magnitudes.new_tensor(echo_times_s), _weights(magnitudes))[0]
