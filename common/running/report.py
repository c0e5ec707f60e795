"""report.json: what became of each case of a run."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..case import mean_measurements
from ..errors import Refusal
from ..formats.atomic import write_json

REPORT_FORMAT = 1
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


class Report:
    """`heading` holds the bundle, its version, and how it was run."""

    def __init__(self, output_dir: Path, heading: Mapping[str, Any]) -> None:
        self.path, self.heading = output_dir / "report.json", heading
        self.cases: list[dict[str, Any]] = []

    def refuse_to_replace_another(self, summaries: Sequence[str]) -> None:
        """Each run rewrites the report and the `summaries` beside it, but only those of its own bundle."""
        present = [path for path in (self.path, *map(self.path.with_name, summaries)) if path.exists()]
        if not present:
            return
        try:
            bundle = json.loads(self.path.read_bytes())["bundle"]
        except (OSError, ValueError, TypeError, KeyError):
            bundle = None
        if bundle != self.heading["bundle"]:
            raise Refusal(
                f"{present[0]} was not written by {self.heading['bundle']}. "
                "Give another --output_dir, or --overwrite True to replace it."
            )

    def means(self) -> dict[str, float]:
        return mean_measurements(case["measurements"] for case in self.cases)

    def counts(self) -> str:
        return ", ".join(f"{n} {status}" for status, n in Counter(case["status"] for case in self.cases).items())

    def write(self, earlier_cases: list[dict[str, Any]]) -> None:
        content = {**self.heading, "format": REPORT_FORMAT, "cases": self.cases, "means": self.means()}
        write_json(self.path, {**content, "earlier_cases": earlier_cases})
