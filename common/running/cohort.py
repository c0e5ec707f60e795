"""All that an output folder holds after a run: that run's cases, and the results of earlier ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..formats.dicom.facts import identifiers
from .earlier_results import STALE, checked_entry, outdated
from .ledger import Record, path_at
from .output_folder import OutputFolder
from .report import DONE

Entry = dict[str, Any]


@dataclass
class Outcome:
    """What became of one case. It is `declined` if it was refused only because its result was made another way."""

    entry: Entry
    source: str
    stem: str = ""
    declined: bool = False


class Cohort:
    """Sees to it that each scan is listed once, and as done only if it is current and was made as the others were."""

    def __init__(self, folder: OutputFolder, identified: bool) -> None:
        self.folder, self.identified = folder, identified
        self._checked: dict[tuple[str, int], Entry] = {}

    def _entry(self, record: Record, newest: Record | None) -> Entry:
        """`newest` sets the recipe that counts, if this run has done nothing."""
        key = record.stem, record.written_ns
        if key not in self._checked:
            entry = self._checked[key] = checked_entry(self.folder.path, record)
            if self.identified and "series" in entry and entry["status"] in DONE:  # No record keeps them.
                header = path_at(self.folder.path, next(iter(record.inputs)))
                self._checked[key] = entry | {"identifiers": identifiers(header)}
        entry = self._checked[key]
        alike = self.folder.recipe.made(record) if newest is None else record.recipe == newest.recipe
        if alike or entry["status"] not in DONE:
            return entry
        return outdated(entry, STALE, "It was made from other weights or settings than the rest.")

    def entries(self, outcomes: Sequence[Outcome]) -> tuple[list[Entry], list[Entry]]:
        """The standing of this run's cases so far, and that of the results that are no part of it."""
        records = self.folder.records
        there = [record for record in records.values() if (self.folder.path / record.entry["output"]).exists()]
        there.sort(key=lambda record: record.written_ns)
        newest = there[-1] if there and not any(outcome.entry["status"] in DONE for outcome in outcomes) else None
        own = []
        for outcome in outcomes:
            record = records[outcome.stem.casefold()] if outcome.declined else None
            stands = record and newest and record.recipe == newest.recipe
            own.append(
                outcome.entry | record.entry | {"input": outcome.entry["input"]} if record and stands else outcome.entry
            )
        # A scan that this run passes over keeps the row of its earlier result.
        outcomes = [outcome for outcome in outcomes if outcome.entry["status"] != "ignored"]
        stems, sources = {outcome.stem.casefold() for outcome in outcomes}, {outcome.source for outcome in outcomes}
        latest = {record.source: record for record in there if record.source not in sources}
        earlier = sorted(latest.values(), key=lambda record: record.stem)
        return own, [self._entry(record, newest) for record in earlier if record.stem.casefold() not in stems]
