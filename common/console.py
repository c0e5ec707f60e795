"""What a run prints."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from tqdm import tqdm

from .ranks import rank


def progress_bar(label: str, total: int, unit: str, done: int = 0, delay_s: float = 0) -> "tqdm[Any]":
    """A bar on stderr, which redraws seldom when that is a log file. Of several ranks, the first draws it."""
    timing = {"delay": delay_s, "mininterval": 0.2 if sys.stderr.isatty() else 10}
    return tqdm(desc=label, total=total, initial=done, unit=unit, leave=False, disable=rank() > 0, **timing)


def say(line: str) -> None:
    """Print what holds for the whole run: once, however many ranks there are."""
    if rank() == 0:
        tqdm.write(line)


def say_left_out(cases: Sequence[Mapping[str, Any]], why: str) -> None:
    if cases:
        say(f"Left out, with {why}: {cases[0]['name']}{f' and {len(cases) - 1} more' if len(cases) > 1 else ''}.")


def describe_measurements(measurements: Mapping[str, Any]) -> str:
    def shown(value: Any) -> str:
        return f"{value:.{4 if abs(value) < 1000 else 6}g}" if isinstance(value, float) else str(value)

    return ", ".join(f"{name} {shown(value)}" for name, value in measurements.items() if value is not None)
