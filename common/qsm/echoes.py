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

_FEWEST_WRAPS = 1e-5
_PROCESSED_TYPES = {"SWI", "MNIP", "MIN_IP", "MINIP", "FILTERED"}


@dataclass(frozen=True)
class EchoFiles:
    """The phase and the magnitude files of one scan, each in the order of its echoes. A file may be 4D."""

    phases: tuple[Path, ...]
    magnitudes: tuple[Path, ...]

    @property
    def path(self) -> Path:
        return self.phases[0]

    @property
    def files(self) -> tuple[Path, ...]:
        return self.phases + self.magnitudes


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


def to_radians(phases: Tensor, path: Path) -> Tensor:
    """A turn is stored as 0..4095, -4096..4094 and more. Wrapped phase fills its range, which shows its scale."""
    low, high = float(phases.min()), float(phases.max())
    span = high - low
    wraps = max(float((phases[-1].diff(dim=axis).abs() > 0.75 * span).float().mean().nan_to_num()) for axis in range(3))
    if span > 0 and wraps > _FEWEST_WRAPS and not 0.97 * math.tau < span < 1.001 * math.tau:
        # Whole numbers stop one step short of a turn.
        turn = span + (1 if span > 100 and float(phases[-1].frac().abs().max()) == 0 else 0)
        return (phases - low).mul_(math.tau / turn).sub_(math.pi)
    if 0 < span < 1.001 * math.tau or (
        span > 0 and str(read_sidecar(path).get("Units")).startswith("rad") and span < 200
    ):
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


def read_echoes(scan: EchoFiles, options: Acquisition) -> tuple[Volume, Tensor, Tensor, Acquisition]:
    """The scan's grid, its phases in radians, its magnitudes, and its acquisition with every echo time."""
    if not scan.magnitudes:
        raise Refusal(f"{scan.path} has no magnitude image beside it. Convert the magnitude series too.")
    if _PROCESSED_TYPES.intersection(map(str.upper, read_sidecar(scan.path).get("ImageType", ()))):
        raise Refusal(f"{scan.path} is filtered SWI phase, as its sidecar says. Export the unfiltered phase.")
    # A phase image's own unit is of no use: its range tells it.
    options = replace(options, field_unit="rad")
    acquisition = options.completed_by_sidecar(scan.path)
    if acquisition.field_strength is None:
        raise Refusal(f"{scan.path}: its sidecar has no MagneticFieldStrength. Give --field_strength in tesla.")
    grid, phases = _read_series(scan.phases)
    magnitudes = _read_series(scan.magnitudes, grid)[1]
    if len(magnitudes) != len(phases):
        raise Refusal(
            f"{scan.path} has {len(phases)} phase echoes and {len(magnitudes)} magnitude echoes. Give both for each."
        )
    if (magnitudes[0] < 0).float().mean() > 0.01 or not magnitudes[0].any():
        raise Refusal(
            f"{scan.magnitudes[0]} is blank or has negative values, so it is no magnitude image. Check the names."
        )
    acquisition = replace(acquisition, echo_times=_echo_times(scan, len(phases), options))
    return grid, to_radians(phases, scan.path), magnitudes, acquisition
