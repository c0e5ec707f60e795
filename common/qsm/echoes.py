"""Reading gradient-echo phase and magnitude, and refusing what cannot give a right map."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..case import Volume
from ..errors import Refusal
from ..formats.sidecar import read_sidecar
from ..formats.volume import on_grid_of
from .acquisition import Acquisition
from .field_files import read_mri

_FEWEST_WRAPS, _STRAY, _MOST_RADIANS = 1e-5, 1e-4, 1000
_PROCESSED_TYPES = {"SWI", "MNIP", "MIN_IP", "MINIP", "FILTERED"}


@dataclass(frozen=True)
class EchoFiles:
    """The phase and the magnitude files of one scan, each in the order of its echoes. A file may be 4D.

    In a `cartesian` scan they are the imaginary and the real parts.
    """

    phases: tuple[Path, ...]
    magnitudes: tuple[Path, ...]
    cartesian: bool = False

    @property
    def path(self) -> Path:
        return self.phases[0]

    @property
    def files(self) -> tuple[Path, ...]:
        return self.phases + self.magnitudes


@dataclass
class Echoes:
    """`phases` in radians and `magnitudes`, each (echoes, X, Y, Z).

    A phase difference stands as two echoes, the first of phase zero. It may have one magnitude for both.
    """

    phases: Tensor
    magnitudes: Tensor
    times_s: tuple[float, ...]

    def part(self, echoes: Sequence[int]) -> "Echoes":
        return Echoes(
            self.phases[list(echoes)], self.magnitudes[list(echoes)], tuple(self.times_s[at] for at in echoes)
        )


def _read_series(files: Sequence[Path], grid: Volume | None = None) -> tuple[Volume, Tensor]:
    """The grid of the first file, unless one is given, and every frame on it, (echoes, X, Y, Z)."""
    frames = []
    for file in files:
        series = read_mri(file, frames=True)
        grid = grid or replace(series, values=series.values[..., 0])
        for values in np.moveaxis(series.values, 3, 0):
            frames.append(on_grid_of(grid, replace(series, values=values)).float().nan_to_num(0, 0, 0))
    assert grid is not None
    return grid, torch.stack(frames)


def _range_of(phases: Tensor) -> tuple[float, float]:
    """The lowest and the highest value, but for stray voxels far beyond the rest."""
    low, high = np.quantile(phases[-1].flatten()[:: 1 + phases[-1].numel() // 400_000].numpy(), [_STRAY, 1 - _STRAY])
    if not high > low:
        return float(phases.min()), float(phases.max())
    room = 0.02 * (high - low)
    usual = phases.where((phases >= low - room) & (phases <= high + room), float(low))
    return float(usual.min()), float(usual.max())


def to_radians(phases: Tensor, path: Path) -> Tensor:
    """A turn is stored as 0..4095, -4096..4094 and more. Wrapped phase fills its range, which shows its scale."""
    low, high = _range_of(phases)
    # Converters also say radians of the scanner's own whole numbers, which no phase reaches even unwrapped.
    if str(read_sidecar(path).get("units")).lower().startswith("rad") and 0 < high - low < _MOST_RADIANS:
        return phases
    span = high - low
    wraps = max(float((phases[-1].diff(dim=axis).abs() > 0.75 * span).float().mean().nan_to_num()) for axis in range(3))
    if span > 0 and wraps > _FEWEST_WRAPS and not 0.97 * math.tau < span < 1.001 * math.tau:
        # Whole numbers stop one step short of a turn.
        turn = span + (1 if span > 100 and float(phases[-1].frac().abs().max()) == 0 else 0)
        return (phases - low).mul_(math.tau / turn).sub_(math.pi)
    if 0 < span < 1.001 * math.tau:
        return phases
    raise Refusal(
        f"{path} runs from {low:g} to {high:g} and has no wraps, so it is no raw phase image, or its scale is unknown. "
        "Give the scanner's phase, or a tissue field as --field."
    )


def _echo_times(scan: EchoFiles, count: int, options: Acquisition) -> tuple[float, ...]:
    stated = (
        [options.echo_times]
        if options.echo_times
        else [options.completed_by_sidecar(file).echo_times for file in scan.phases]
    )
    times = tuple(time for part in stated for time in part or ())
    if len(times) != count:
        raise Refusal(
            f"{scan.path} has {count} echoes and {len(times)} echo times. Give --echo_times, one for each, in seconds."
        )
    if any(later <= earlier for earlier, later in zip(times, times[1:], strict=False)):
        raise Refusal(f"{scan.path}: its echo times {list(times)} do not rise. Give --echo_times in the echoes' order.")
    return times


def _difference_times(scan: EchoFiles, magnitudes: int, options: Acquisition) -> tuple[float, ...] | None:
    """The two echo times of a lone phase image that is the difference of two echoes, as in Siemens's field maps."""
    sidecar = read_sidecar(scan.path)
    stated = [sidecar[key] for key in ("echotime1", "echotime2") if key in sidecar]
    if len(stated) < 2 and magnitudes != 2:
        return None
    times = options.echo_times or Acquisition.checked(echo_times=stated or None).echo_times or ()
    return times if len(times) == 2 and times[0] < times[1] else None


def read_echoes(scan: EchoFiles, options: Acquisition) -> tuple[Volume, Echoes, Acquisition]:
    """The scan's grid, its echoes and its acquisition."""
    if not scan.magnitudes:
        lacking = "real part" if scan.cartesian else "magnitude image"
        raise Refusal(f"{scan.path} has no {lacking} beside it. Convert that series too.")
    if _PROCESSED_TYPES.intersection(map(str.upper, read_sidecar(scan.path).get("imagetype", ()))):
        raise Refusal(f"{scan.path} is filtered SWI phase, as its sidecar says. Export the unfiltered phase.")
    options = replace(options, field_unit="rad")
    acquisition = options.completed_by_sidecar(scan.path)
    if acquisition.field_strength is None:
        raise Refusal(f"{scan.path}: its sidecar has no MagneticFieldStrength. Give --field_strength in tesla.")
    grid, phases = _read_series(scan.phases)
    magnitudes = _read_series(scan.magnitudes, grid)[1]
    times_s = _difference_times(scan, len(magnitudes), options) if len(phases) == 1 and not scan.cartesian else None
    if len(magnitudes) != len(phases) and not (times_s and len(magnitudes) == 2):
        raise Refusal(
            f"{scan.path} has {len(phases)} phase echoes and {len(magnitudes)} magnitude echoes. Give both for each."
        )
    if scan.cartesian:
        phases, magnitudes = torch.atan2(phases, magnitudes), torch.hypot(phases, magnitudes)
    if (magnitudes[0] < 0).float().mean() > 0.01 or not magnitudes[0].any():
        raise Refusal(
            f"{scan.magnitudes[0]} is blank or has negative values, so it is no magnitude image. Check the names."
        )
    times_s = times_s or _echo_times(scan, len(phases), options)
    phases = phases if scan.cartesian else to_radians(phases, scan.path)
    if len(phases) < len(times_s):
        phases = torch.cat([torch.zeros_like(phases), phases])
    return grid, Echoes(phases, magnitudes, times_s), replace(acquisition, echo_times=times_s)
