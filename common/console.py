"""What a run prints, and whether it has the process to itself."""

import sys
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

from .ranks import rank

in_our_command: ContextVar[bool] = ContextVar("in_our_command", default=False)


def from_monai_bundle() -> bool:
    return getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", None) == "monai.bundle.__main__"


def from_command_line() -> bool:
    """Whether `tomobundles` or `python -m monai.bundle` is running, and not a user's program."""
    return in_our_command.get() or from_monai_bundle()


def interrupted() -> SystemExit:
    print("Interrupted. What was finished is kept, and the same command does the rest.", file=sys.stderr)
    return SystemExit(130)


def tell(line: str) -> None:
    """Print above any progress bar. What the stream cannot encode is escaped."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    tqdm.write(line.encode(encoding, "backslashreplace").decode(encoding))


def progress_bar(label: str, total: int, unit: str, done: int = 0, delay_s: float = 0) -> "tqdm[Any]":
    """A bar on stderr, which redraws seldom when that is a log file. Of several ranks, the first draws it."""
    timing = {"delay": delay_s, "mininterval": 0.2 if sys.stderr.isatty() else 10}
    return tqdm(desc=label, total=total, initial=done, unit=unit, leave=False, disable=rank() > 0, **timing)


def say(line: str) -> None:
    """Print what holds for the whole run: once, however many ranks there are."""
    if rank() == 0:
        tell(line)


def first_of(names: Sequence[object], most: int = 1) -> str:
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most} more" if len(names) > most else "")


def say_left_out(cases: Sequence[Mapping[str, Any]], why: str) -> None:
    if cases:
        say(f"Left out, with {why}: {first_of([case['name'] for case in cases])}.")


def describe_measurements(measurements: Mapping[str, Any]) -> str:
    def shown(value: Any) -> str:
        return f"{value:.{4 if abs(value) < 1000 else 6}g}" if isinstance(value, float) else str(value)

    return ", ".join(f"{name} {shown(value)}" for name, value in measurements.items() if value is not None)
