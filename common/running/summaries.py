"""The files that cover a whole cohort: the report, the table and the review page."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..case import mean_measurements
from ..console import describe_measurements
from ..errors import Refusal
from .cohort import Cohort, Entry, Outcome
from .output_folder import OutputFolder
from .page import PAGE, write_page
from .report import DONE, REPORT, write_report
from .table import Table
from .writer import Writer


def count_statuses(entries: Sequence[Entry]) -> str:
    warned = sum(bool(entry["warnings"]) for entry in entries)
    counts = ", ".join(f"{n} {status}" for status, n in Counter(entry["status"] for entry in entries).items())
    return f"{counts}; {warned} with warnings" if warned else counts


class Summaries:
    """`heading` holds the bundle, its version, and how it was run. With `identified`, series say whose they are."""

    def __init__(self, folder: OutputFolder, writer: Writer, heading: Mapping[str, Any], identified: bool) -> None:
        self.folder, self.writer, self.heading = folder.path, writer, heading
        measured = {name for record in folder.records.values() for name in record.entry["measurements"]}
        self._cohort, self._table = (
            Cohort(folder, identified),
            Table(folder.path / writer.table, writer.columns, measured),
        )

    def _counted(self, entries: Sequence[Entry]) -> list[Mapping[str, Any]]:
        return [self.writer.for_means(entry["measurements"]) for entry in entries if entry["status"] in DONE]

    def describe_means(self, entries: Sequence[Entry]) -> str:
        counted, done = self._counted(entries), [entry for entry in entries if entry["status"] in DONE]
        left_out = sum(part != entry["measurements"] for part, entry in zip(counted, done, strict=True))
        caveat = f", leaving out {left_out} {self.writer.means_leave_out}" if left_out else ""
        return f"Means{caveat}: {describe_measurements(mean_measurements(counted)) or 'none'}"

    def _write_page(self, entries: Sequence[Entry]) -> None:
        main = self.writer.columns
        plotted = [value for part in self._counted(entries) if (value := part.get(main[0])) is not None]
        title, notes = f"{self.heading['bundle']}: {count_statuses(entries)}", [self.describe_means(entries)]
        write_page(self.folder / PAGE, title, [*notes, "For research use only."], entries, main, plotted)

    def write(self, outcomes: Sequence[Outcome], **more: Any) -> list[str]:
        """Write them all, and return why any could not be. That stops no case."""
        (own, earlier), cases = self._cohort.entries(outcomes), [outcome.entry for outcome in outcomes]
        report = {"cases": cases, "means": mean_measurements(self._counted(cases)), "earlier_cases": earlier, **more}
        writes: dict[Path, Callable[[], None]] = {
            self.folder / REPORT: partial(write_report, self.folder, self.heading, report),
            self._table.path: partial(self._table.write, own + earlier),
            self.folder / PAGE: partial(self._write_page, own + earlier),
            self.folder: partial(self.writer.summarise, own + earlier, self.folder),
        }
        unwritten = []
        for path, write in writes.items():
            try:
                write()
            except OSError as error:
                unwritten.append(
                    f"{path} cannot be written ({error.strerror}), so it is out of date. "
                    "Close it or make room, and run again."
                )
            except Refusal as refusal:
                unwritten.append(str(refusal))
        return unwritten
