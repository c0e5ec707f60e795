"""What a run prints."""

import sys
from collections.abc import Mapping
from typing import Any

from tqdm import tqdm


def progress_bar(label: str, total: int, unit: str, done: int = 0, delay_s: float = 0) -> "tqdm[Any]":
    """A bar on stderr, which redraws seldom when that is a log file."""
    interval_s = 0.2 if sys.stderr.isatty() else 10
    return tqdm(desc=label, total=total, initial=done, unit=unit, leave=False, delay=delay_s, mininterval=interval_s)


def describe_measurements(measurements: Mapping[str, Any]) -> str:
    def shown(value: Any) -> str:
        return f"{value:.{4 if abs(value) < 1000 else 6}g}" if isinstance(value, float) else str(value)

    return ", ".join(f"{name} {shown(value)}" for name, value in measurements.items() if value is not None)
