"""Checks on option values, which Fire hands over as whatever Python literal they resemble."""

import math
import os
from collections.abc import Collection
from pathlib import Path

from .errors import Refusal


def flag(name: str, value: object) -> bool:
    text = str(value).lower()
    if text not in ("true", "false", "1", "0", "yes", "no"):
        raise Refusal(f"--{name} is {value!r}; give True or False.")
    return text in ("true", "1", "yes")


def choice(name: str, value: object, allowed: Collection[str]) -> str:
    """The member of `allowed` that `value` spells, in any case."""
    for candidate in allowed:
        if str(value).strip().lower() == candidate.lower():
            return candidate
    raise Refusal(f"--{name} is {value!r}; give one of {', '.join(allowed)}.")


def numbers(name: str, value: object) -> list[float]:
    """Finite numbers, given as one, as a list, or as text parted by commas or spaces."""
    parts = value if isinstance(value, list | tuple) else str(value).strip("[]() ").replace(",", " ").split()
    try:
        values = [float(str(part)) for part in parts]
    except ValueError:
        values = []
    if not values or not all(map(math.isfinite, values)):
        raise Refusal(f"--{name} is {value!r}; give numbers only, with a decimal point and no unit.")
    return values


def number(name: str, value: object, low: float, high: float) -> float:
    values = numbers(name, value)
    if len(values) != 1 or not low <= values[0] <= high:
        raise Refusal(f"--{name} is {value!r}; give one number from {low:g} to {high:g}.")
    return values[0]


def path_from(name: str, text: str | os.PathLike[str]) -> Path:
    """`text` as a path, which no config takes for an expression. A shell leaves the ~ of --option=~/path to us."""
    if not os.fspath(text):
        raise Refusal(f"--{name} is empty; give a path.")
    path = Path(text)
    return path.expanduser() if path.parts[:1] == ("~",) else path
