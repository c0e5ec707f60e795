"""From a brain's echoes to its total field. Spoilt phase is corrected, cut out, or refused by its cause."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn

from ..errors import Refusal
from ..filters.separable import broad_mean, gaussian
from . import phase, phase_faults
from .brain_mask import largest_piece
from .echoes import Echoes

# Of the step between echoes, and of the last echo. A head's raw phase has 0.7 or more, and filtered phase far less.
_LEAST_BROAD_SHARES, _LEAST_COIL_SHARE, _BROAD_MM = (0.4, 0.6), 0.2, 16.0
_MOST_BLURRED_WRAPS = 0.12
_LEAST_OFFSET_RAD = 0.25
_TIME_TOLERANCE, _LEAD_TOLERANCE = 0.06, 0.3
_MOST_MISFIT_RAD = 0.5
_SOUND_PHASE = 0.75
_SMALLEST_TEAR_MM2, _LARGEST_CUT = 500, 0.1
_POCKET_MM, _FAINT = 9.0, 0.25


@dataclass
class TotalField:
    """`frequency` is in radians a second, within `mask`. `quality` is as `phase_quality` gives it.

    Across any `offset_axis`, each slice's frequency is known only up to a constant.
    """

    frequency: Tensor
    mask: Tensor
    quality: Tensor
    misfit_rad: float
    offset_axis: int | None
    warnings: list[str] = field(default_factory=list)


def _step(echoes: Echoes) -> Tensor:
    """The phase with the fewest wraps, and without the coils' where there are two echoes."""
    return echoes.phases[1] - echoes.phases[0] if len(echoes.phases) > 1 else echoes.phases[0]


def usable_part(brain: Tensor, good: Tensor, spacing_mm: Sequence[float]) -> Tensor:
    """`brain` less what is not `good` at its surface. What lies within stays, as does a pocket such as a bleed."""
    mask = largest_piece(brain & good) & brain
    block = [max(round(2.5 / step), 1) for step in spacing_mm]
    block_mm = np.multiply(block, spacing_mm)
    room = int(_POCKET_MM / block_mm.min()) + 2
    coarse = np.pad(nn.functional.avg_pool3d(mask[None].float(), block, ceil_mode=True)[0].numpy() > 0.5, room)
    grown = ndimage.distance_transform_edt(~coarse, block_mm) <= _POCKET_MM
    closed = ndimage.distance_transform_edt(grown, block_mm) > _POCKET_MM + block_mm.max()
    pockets = torch.from_numpy(closed[room:-room, room:-room, room:-room])
    for axis, factor in enumerate(block):
        pockets = pockets.repeat_interleave(factor, axis).narrow(axis, 0, brain.shape[axis])
    return mask | (pockets & brain)


def _axis_of_offset_slices(echoes: Echoes, brain: Tensor) -> int | None:
    """The axis across which slices have phase offsets of their own, as in some 2D scans. No field is so jagged."""
    accrued = echoes.phases[-1] - echoes.phases[0] if len(echoes.phases) > 1 else echoes.phases[0]
    jagged = [
        phase.wrapped(phase_faults.slice_steps(accrued, brain, axis).diff(n=2)).abs().nanmedian() for axis in range(3)
    ]
    axis = int(torch.stack(jagged).nan_to_num().argmax())
    return axis if jagged[axis] > _LEAST_OFFSET_RAD else None


def _levelled(echoes: Echoes, brain: Tensor, axis: int) -> Echoes:
    """The echoes with no mean step from slice to slice. Background removal allows for the field that goes too."""
    accrued = echoes.phases - echoes.phases[0]
    steps = torch.stack([phase_faults.slice_steps(echo, brain, axis) for echo in accrued]).nan_to_num()
    offsets = nn.functional.pad(steps, (1, 0)).cumsum(1)
    shape = [len(offsets), *(-1 if other == axis else 1 for other in range(3))]
    return replace(echoes, phases=phase.wrapped(accrued - offsets.view(shape)))


def _refuse_wrong_times(path: str, echoes: Echoes, sound: Tensor, spacing_mm: Sequence[float]) -> None:
    if len(echoes.times_s) == 1:
        return
    implied, sureness = phase_faults.implied_times(echoes.phases, sound, [max(round(5 / mm), 1) for mm in spacing_mm])
    if not implied:
        return
    stated = np.divide(echoes.times_s, echoes.times_s[1] - echoes.times_s[0])
    spans = [np.subtract(times, times[0]) / (times[-1] - times[0]) for times in (implied, stated)]
    # Some scanners take the first echo's phase off all of them, so its own time counts only if it shows plainly.
    lead_is_off = len(stated) == 2 and sureness > 0.7 and abs(np.log(abs(implied[0]) / stated[0])) > _LEAD_TOLERANCE
    if np.abs(spans[0] - spans[1]).max() > _TIME_TOLERANCE or lead_is_off:
        shown = np.divide(implied, implied[-1]) * echoes.times_s[-1]
        raise Refusal(
            f"{path}: its phase does not fit the echo times {list(echoes.times_s)}. They seem to be in the proportions "
            f"of {np.round(shown, 4).tolist()}. Check the sidecars and the echoes' order, or give --echo_times."
        )


def _is_torn(torn: Tensor, spacing_mm: Sequence[float]) -> bool:
    """Whether some sheet of `torn` voxels is larger than those around a vein or a small bleed."""
    least = 2 * _SMALLEST_TEAR_MM2 / np.prod(spacing_mm) ** (2 / 3)
    return bool(
        torn.sum() > least and np.bincount(ndimage.label(torn.numpy(), np.ones((3, 3, 3)))[0].ravel())[1:].max() > least
    )


def _unwrapped(echoes: Echoes, mask: Tensor) -> Tensor:
    return phase.unwrap_echoes(echoes.phases, echoes.magnitudes, echoes.times_s, mask)


def _mended(
    path: str, echoes: Echoes, mask: Tensor, sound: Tensor, spacing_mm: Sequence[float]
) -> tuple[Echoes, Tensor, Tensor, list[str]]:
    """The echoes to use, their mask, their unwrapped phases, and what was done about any open fringe line."""
    unwrapped, count = _unwrapped(echoes, mask), len(echoes.times_s)
    if not _is_torn(torn := phase_faults.tears(unwrapped, sound), spacing_mm):
        return echoes, mask, unwrapped, []
    for left_out in reversed(range(count if count > 2 else 0)):
        rest = echoes.part([echo for echo in range(count) if echo != left_out])
        if not _is_torn(phase_faults.tears(unwrapped := _unwrapped(rest, mask), sound), spacing_mm):
            return rest, mask, unwrapped, [f"Echo {left_out + 1} has an open fringe line, and was left out."]
    kept = largest_piece(mask & (gaussian(torn.float(), 4, spacing_mm) < 0.01)) & mask
    unwrapped, lost = _unwrapped(echoes, kept) if kept.any() else unwrapped, 1 - float(kept.sum() / mask.sum())
    if (
        lost > _LARGEST_CUT
        or _is_torn(phase_faults.tears(unwrapped, sound & kept), spacing_mm)
        or _runs_deep(torn, mask, spacing_mm)
    ):
        raise Refusal(
            f"{path}: its phase has an open fringe line, which no unwrapping can close. "
            "Reconstruct it with a coil combination that is meant for phase."
        )
    return echoes, kept, unwrapped, [f"The phase is torn near the surface, so {lost:.0%} of the brain was left out."]


def _runs_deep(torn: Tensor, mask: Tensor, spacing_mm: Sequence[float]) -> bool:
    """The phase winds around a line far beyond the tear, so only one near the surface can be cut out."""
    return bool((gaussian(mask.float(), 12, spacing_mm)[torn] > 0.97).float().mean() > 0.05)


def _is_filtered(echoes: Echoes, brain: Tensor, spacing_mm: Sequence[float]) -> bool:
    """A well-shimmed phantom has no background field either. But it keeps the coils' phase, which the step lacks."""
    step, last, first = (
        phase_faults.broad_share(part, brain, spacing_mm, _BROAD_MM)
        for part in (_step(echoes), echoes.phases[-1], echoes.phases[0])
    )
    return step < _LEAST_BROAD_SHARES[0] and last < _LEAST_BROAD_SHARES[1] and first < max(3 * step, _LEAST_COIL_SHARE)


def total_field(path: str, echoes: Echoes, brain: Tensor, spacing_mm: Sequence[float]) -> TotalField:
    """`path` names the scan in a refusal."""
    if _is_filtered(echoes, brain, spacing_mm):
        raise Refusal(
            f"{path} has no background field, so it is filtered SWI phase, noise or a tissue field. "
            "Export the unfiltered phase, or give a tissue field as --field."
        )
    signal, warnings = echoes.magnitudes[0], []
    level = broad_mean(signal, brain, 8, spacing_mm)
    bright = brain & (echoes.magnitudes[-1] > 0.7 * broad_mean(echoes.magnitudes[-1], brain, 8, spacing_mm))
    if (offset_axis := _axis_of_offset_slices(echoes, brain)) is not None:
        if len(echoes.phases) == 1:
            raise Refusal(
                f"{path}: each slice has a phase offset of its own, which a single echo cannot tell from the field. "
                "Give two echoes or more."
            )
        echoes = _levelled(echoes, brain, offset_axis)
        warnings.append(
            "Each slice had a phase offset of its own. It was taken off, with the slice's mean tissue field."
        )
    elif (
        max(phase_faults.blurred_wraps(echoes.phases[at], bright) for at in (len(echoes.phases) // 2, -1))
        > _MOST_BLURRED_WRAPS
    ):
        raise Refusal(
            f"{path}: its phase was interpolated while it was wrapped, as by resampling, registration or distortion "
            "correction. Give it on its scanned grid, without those."
        )
    quality = phase.phase_quality(_step(echoes))
    mask = usable_part(brain, (quality > phase.GOOD_PHASE) & (signal > _FAINT * level), spacing_mm)
    if (mask & (quality > phase.GOOD_PHASE)).sum() < 0.5 * brain.sum():
        raise Refusal(f"{path}: its phase is noise in most of the brain. Check that the coils were combined for phase.")
    sound = mask & bright & (quality > _SOUND_PHASE)
    _refuse_wrong_times(path, echoes, sound, spacing_mm)
    echoes, mask, unwrapped, mended = _mended(path, echoes, mask, sound, spacing_mm)
    if (misfit_rad := phase_faults.misfit(unwrapped, echoes.times_s, sound & mask)) > _MOST_MISFIT_RAD:
        raise Refusal(
            f"{path}: its echoes' phases lie {misfit_rad:.1f} rad from any line through time. "
            "Check that they are of one scan, and were combined and scaled alike."
        )
    frequency = phase.fit_frequency(unwrapped, echoes.magnitudes, echoes.times_s, mask, spacing_mm)
    return TotalField(frequency, mask, quality, misfit_rad, offset_axis, warnings + mended)
