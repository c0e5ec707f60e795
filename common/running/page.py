"""index.html: one static page on which a cohort can be checked."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from jinja2 import Environment

from ..console import describe_measurements
from ..errors import Refusal
from ..formats.atomic import replacing
from .earlier_results import GONE
from .page_template import TEMPLATE
from .report import DONE

PAGE = "index.html"
_MARK = '<meta name="generator" content="tomobundles">'
_BARS = 24


def _urgency(entry: Mapping[str, Any]) -> int:
    if entry["status"] in DONE:
        return 1 if entry["warnings"] else 2
    return 3 if entry["status"] == "ignored" else 0


def _histogram(values: Sequence[float]) -> list[dict[str, float]]:
    if not values:
        return []
    counts, edges = np.histogram(values, _BARS)
    return [
        {"count": int(count), "share": count / counts.max(), "low": low, "high": high}
        for count, low, high in zip(counts, edges, edges[1:], strict=False)
    ]


def _shown(value: Any) -> str:
    return describe_measurements({"": value}).strip()


def write_page(
    path: Path,
    title: str,
    notes: Sequence[str],
    entries: Sequence[Mapping[str, Any]],
    main: Sequence[str],
    plotted: Sequence[float],
) -> None:
    """`main` are the measurements that get a column, and `plotted` the cohort's values of the first."""
    if path.exists() and _MARK.encode() not in path.read_bytes()[:1024]:
        raise Refusal(f"{path} was not written by tomobundles, so it was left as it is. Move it away.")
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"shown": _shown, "link": lambda name: f"./{quote(os.fsencode(name))}", "urgency": _urgency}
    cases = sorted((entry for entry in entries if entry["status"] != GONE), key=_urgency)
    page = environment.from_string(TEMPLATE).render(
        title=title, notes=notes, cases=cases, main=main, bars=_histogram(plotted)
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
