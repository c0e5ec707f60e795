"""The record that an output folder keeps of its results, by which a rerun knows what is done."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..formats.atomic import write_json

LEDGER_FOLDER = ".tomobundles"
LEDGER_FORMAT = 1


def size_of(path: Path) -> int | None:
    """The bytes in a file or in a folder of files; None if there is nothing at `path`."""
    if path.is_dir():
        return sum(file.stat().st_size for file in path.rglob("[!.]*") if file.is_file())
    return path.stat().st_size if path.exists() else None


@dataclass
class Record:
    """One result.

    Attributes:
        stem: its path in the output folder, less any suffix.
        source: where its input lay.
        content: a digest of the input's bytes.
        recipe: the bundle, its version, and digests of its weights and settings.
        files: the size of each of its files or folders, by path in the output folder.
        entry: what the report says of it.
    """

    stem: str
    source: str
    content: str
    recipe: str
    files: dict[str, int | None]
    entry: dict[str, Any]


def read_records(output_dir: Path) -> Iterator[Record]:
    for path in sorted((output_dir / LEDGER_FOLDER).rglob("*.record")):
        try:
            stored = json.loads(path.read_bytes())
            if stored.pop("format") == LEDGER_FORMAT:
                yield Record(**stored)
        except (ValueError, TypeError, KeyError):
            continue  # Its files then count as someone else's, and are not replaced unasked.


def write_record(output_dir: Path, record: Record) -> None:
    path = output_dir / LEDGER_FOLDER / f"{record.stem}.record"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, {"format": LEDGER_FORMAT, **asdict(record)})


def without_results(files: Iterable[Path], root: Path, output_dir: str | Path | None) -> list[Path]:
    """`files`, found under `root`, less those that an earlier run wrote.

    A folder that holds nothing else is taken to be meant, as when denoised scans go on to be segmented, unless this
    run writes to it too.
    """
    files = list(files)
    if root.is_file():
        return files
    top = root.resolve()
    placed = {file: top / file.relative_to(root) for file in files}
    own = {Path(output_dir).resolve()} if output_dir else set()
    folders = {folder for path in placed.values() for folder in path.parents} | own
    results = {
        folder: {folder / name for record in read_records(folder) for name in (*record.files, "report.json")}
        for folder in folders
        if (folder / LEDGER_FOLDER).is_dir()
    }

    def outside(ledgers: Iterable[Path]) -> list[Path]:
        written = {path for folder in ledgers for path in results.get(folder, ())}
        return [file for file, path in placed.items() if path not in written and path.parent not in written]

    others = outside(results)
    return others if any(file.suffix != ".csv" for file in others) else outside(own)
