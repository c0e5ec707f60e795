"""The cohort's table: a row a scan. Columns that the user added to it are kept."""

import csv
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import Refusal
from ..formats.atomic import replacing
from ..formats.dicom.facts import IDENTIFIERS, SERIES_COLUMNS
from ..formats.tables import read_rows
from .earlier_results import GONE

_FIRST = ("input", "status", "output")
# Bytes that a spreadsheet saved in another encoding pass through as they are.
_ERRORS = "surrogateescape"


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return str(round(value, 4))
    # A spreadsheet would run a name that starts like a formula.
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return "" if value is None else f"'{value}" if formula else str(value)


class Table:
    """`columns` come first among the measurements. `earlier` names any others that earlier runs may have written."""

    def __init__(self, path: Path, columns: Sequence[str], earlier: Iterable[str]) -> None:
        self.path, self.columns = path, columns
        self._ours = {*_FIRST, *columns, *earlier, "notes"}

    def _users_part(self) -> tuple[list[str], list[tuple[dict[str, str], list[str]]]]:
        """The headings of the user's columns, and each row that has something in them, with those cells."""
        rows = read_rows(self.path.read_text("utf-8-sig", _ERRORS)) if self.path.exists() else []
        if not rows:
            return [], []
        header = rows[0] + [""] * (max(map(len, rows)) - len(rows[0]))
        if "input" not in header:
            raise Refusal(f"{self.path} has no column 'input' in its first row, so it was left as it is. Move it away.")
        # A user may well have a patient_id of their own, so these are ours only when all are there.
        ours = self._ours.union(*(names for names in (SERIES_COLUMNS, IDENTIFIERS) if set(names) <= set(header)))
        theirs = [at for at, name in enumerate(header) if name not in ours or header.index(name) < at]
        padded = [row + [""] * (len(header) - len(row)) for row in rows[1:]]
        filled = [
            ({key: row[header.index(key)] for key in _FIRST if key in header}, [row[at] for at in theirs])
            for row in padded
        ]
        return [header[at] for at in theirs], [(row, cells) for row, cells in filled if any(cells)]

    def write(self, entries: Collection[Mapping[str, Any]]) -> None:
        rows = [
            {
                **{key: entry[key] for key in _FIRST},
                **entry["measurements"],
                **entry.get("series", {}),
                **entry.get("identifiers", {}),
                "notes": " ".join(filter(None, [entry["message"], *entry["warnings"]])),
            }
            for entry in entries
            if entry["status"] not in ("ignored", GONE)
        ]
        columns = [*dict.fromkeys([*_FIRST, *self.columns, *(key for row in rows for key in row if key != "notes")])]
        columns.append("notes")
        self._ours.update(set(columns) - {*SERIES_COLUMNS, *IDENTIFIERS})
        headings, filled = self._users_part()
        written = [[_cell(row.get(column)) for column in columns] for row in rows]
        for key in ("output", "input"):
            waiting: dict[str, list[int]] = {}
            for at, line in enumerate(written):
                if len(line) == len(columns):
                    waiting.setdefault(line[columns.index(key)].lstrip("'"), []).append(at)
            unplaced = []
            for row, cells in filled:
                if row.get(key) and (places := waiting.get(row[key].lstrip("'"))):
                    written[places.pop(0)] += cells
                else:
                    unplaced.append((row, cells))
            filled = unplaced
        gone = {"status": GONE, "notes": "This scan is no longer there. The row stays for your own cells."}
        written += [[(row | gone).get(column, "") for column in columns] + cells for row, cells in filled]
        with replacing(self.path) as draft, draft.open("w", newline="", encoding="utf-8", errors=_ERRORS) as stream:
            width = len(columns) + len(headings)
            csv.writer(stream).writerows([columns + headings, *(line + [""] * (width - len(line)) for line in written)])
