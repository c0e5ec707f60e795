"""Telling Hounsfield units from what else lands in a CT's place."""

import numpy as np

from ..case import Volume
from ..errors import NotAScan, Refusal
from .hounsfield import LOWEST_MEASURED_HU

_SAMPLES = 500_000


def _share(values: np.ndarray, low: float, high: float) -> float:
    return float(np.mean((values >= low) & (values < high)))


def _is_label_map(values: np.ndarray) -> bool:
    """Whole numbers from 0, which seldom change from one labelled voxel to the next."""
    lines = values[:, :, :: max(values.shape[2] // 16, 1)]
    labelled = lines[1:] > 0
    if not (lines == lines.round()).all() or (lines.max() > 255 and len(np.unique(lines)) > 2):
        return False
    return len(np.unique(lines)) <= 8 or bool(np.mean((lines[1:] == lines[:-1])[labelled]) > 0.75)


def _why_shifted(sample: np.ndarray) -> str | None:
    """What a script does that stores HU under the source's intercept. No header shows that."""
    air_below = _share(sample, -np.inf, LOWEST_MEASURED_HU) > 0.2 or _share(sample, 60000, np.inf) > 0.1
    if air_below and _share(sample, -1150, -850) > 0.05 > 20 * _share(sample, -200, 300):
        return "tissue lies near -1000, as if the intercept had been applied twice; adding 1024 looks likely to mend it"
    return None


def _why_not_hounsfield(sample: np.ndarray, lowest: float, highest: float) -> str | None:
    measured = sample[sample >= LOWEST_MEASURED_HU]
    if lowest > -30 and highest < 30:
        return "it looks normalised, which cannot be undone"
    if cause := _why_shifted(sample):
        return cause
    if _share(sample, 2000, np.inf) > 0.03 and _share(sample, -1900, LOWEST_MEASURED_HU - 300) > 0.02:
        return "it looks like an MRI phase image"
    if len(measured) < 0.02 * len(sample):
        return "nearly all of it lies below air"
    floor = np.percentile(measured, 0.5)
    if (
        floor > -500
        and _share(measured, 900, 1200) > 0.05
        and _share(measured, -500, 100) > 0.05 > _share(measured, 300, 700) / 2
    ):
        return "air lies near 0 and tissue near 1000, so an offset of -1024 looks likely"
    if lowest >= 0 and highest <= 255:
        return "it looks windowed to 0..255, which cannot be undone"
    clipped_to_a_window = lowest <= -10 and highest < 1500 and np.mean(sample == lowest) > 0.05
    if floor > -60 and not clipped_to_a_window:
        return "it has neither air nor fat, so it may be MRI or PET, or CT that lacks its offset of -1024"
    return None


def check_hounsfield(scan: Volume, calibrated: bool) -> None:
    """Refuse values that are not HU. A `calibrated` scan says in its header that they are, and is checked less."""
    lowest, highest = float(scan.values.min()), float(scan.values.max())
    if not np.isfinite([lowest, highest]).all():
        raise Refusal(f"{scan.path} has NaN or infinite values. Replace them, with -1000 if they lie outside the body.")
    if not calibrated and (lowest == highest or (lowest >= 0 and _is_label_map(scan.values))):
        raise NotAScan(f"{scan.path} is a label map or a blank image, not a CT in HU. Give the scan itself.")
    flat = scan.values.ravel(order="K")
    sample = flat[np.random.default_rng(0).integers(flat.size, size=_SAMPLES)] if flat.size > _SAMPLES else flat
    if cause := _why_shifted(sample) if calibrated else _why_not_hounsfield(sample, lowest, highest):
        raise Refusal(
            f"{scan.path} is not in HU (its values run from {lowest:g} to {highest:g}): {cause}. Give a CT in HU."
        )
