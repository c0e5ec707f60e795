"""report.json: what became of each case of a run."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import Refusal
from ..formats.atomic import write_json

REPORT, REPORT_FORMAT = "report.json", 1
DONE, UNDONE = ("ok", "skipped"), ("refused", "failed")


def new_entry(shown: str) -> dict[str, Any]:
    return {
        "input": shown,
        "status": "failed",
        "message": None,
        "warnings": [],
        "output": None,
        "preview": None,
        "seconds": 0.0,
        "measurements": {},
    }


def refuse_anothers_summaries(output_dir: Path, bundle: str, summaries: Sequence[str]) -> None:
    """Each run rewrites the report and the `summaries` beside it, but only those of its own bundle."""
    if present := [output_dir / name for name in (REPORT, *summaries) if (output_dir / name).exists()]:
        try:
            theirs = json.loads((output_dir / REPORT).read_bytes())["bundle"]
        except (OSError, ValueError, TypeError, KeyError):
            theirs = None
        if theirs != bundle:
            raise Refusal(
                f"{present[0]} was not written by {bundle}. "
                "Give another --output_dir, or --overwrite True to replace it."
            )


def write_report(output_dir: Path, heading: Mapping[str, Any], content: Mapping[str, Any]) -> None:
    write_json(output_dir / REPORT, {**heading, "format": REPORT_FORMAT, **content})
