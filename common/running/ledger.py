"""The record that an output folder keeps of its results, by which a rerun knows what is done."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import Refusal
from ..formats.atomic import write_json

LEDGER_FOLDER = ".tomobundles"
LEDGER_FORMAT = 2


def file_digest(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise Refusal(f"{path} cannot be read ({error.strerror}). Check the path.") from None


def place_from(output_dir: Path, path: Path) -> str:
    """The way from `output_dir` to `path`, which holds when both move. No link is followed: it may lead to a name."""
    same_drive = path.absolute().drive == output_dir.absolute().drive
    return Path(os.path.relpath(path, output_dir) if same_drive else path.absolute()).as_posix()


def path_at(output_dir: Path, place: str) -> Path:
    return Path(os.path.normpath(output_dir.absolute() / place))


class Stamp(NamedTuple):
    """What a file was. Of format 1's results only the size is known."""

    size: int
    mtime_ns: int = 0
    sha256: str | None = None

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        digest, status = file_digest(path), path.stat()
        return cls(status.st_size, status.st_mtime_ns, digest)

    def fits(self, path: Path, trust_time: bool = False) -> bool:
        try:
            status = path.stat()
            untouched = self.sha256 is None or (trust_time and status.st_mtime_ns == self.mtime_ns)
            return status.st_size == self.size and (untouched or file_digest(path) == self.sha256)
        except (OSError, Refusal):
            return False


def count_alike(files: Iterable[Path]) -> int:
    """How many files lie beside a series' own with such a suffix, by which a slice that was added shows."""

    def kind(path: Path) -> tuple[Path, str]:
        return path.parent, path.suffix * path.suffix[1:].isalpha()

    kinds = set(map(kind, files))
    beside = (path for folder in {folder for folder, _ in kinds} for path in folder.glob("[!.]*"))
    return sum(kind(path) in kinds and path.is_file() for path in beside)


@dataclass
class Record:
    """One result. Paths start from the output folder.

    Attributes:
        stem: its path, less any suffix.
        source: where its input lay, and which scan it was there.
        content: a digest of the input.
        recipe: the bundle, its version, and digests of its weights and settings.
        entry: what the report says of it.
        files: those that were written.
        inputs: those that were read.
        alike: `count_alike` of the inputs, for a series.
        written_ns: when a run last found it current.
        format: 1 until a run has confirmed a record of that format.
    """

    stem: str
    source: str
    content: str
    recipe: str
    entry: dict[str, Any]
    files: dict[str, Stamp] = field(default_factory=dict)
    inputs: dict[str, Stamp] = field(default_factory=dict)
    alike: int | None = None
    written_ns: int = 0
    format: int = LEDGER_FORMAT


def _files_of_format_1(output_dir: Path, sizes: dict[str, int]) -> dict[str, Stamp]:
    """Format 1 has one size for a series' whole folder."""
    files: dict[str, Stamp] = {}
    for name, size in sizes.items():
        slices = {path: path.stat().st_size for path in (output_dir / name).glob("[0-9]" * 5 + ".dcm")}
        missing = size - sum(slices.values())
        files |= {f"{name}/{path.name}": Stamp(own + missing) for path, own in slices.items()} or {name: Stamp(size)}
    return files


def read_records(output_dir: Path) -> Iterator[Record]:
    for path in sorted((output_dir / LEDGER_FOLDER).rglob("*.record")):
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] == 1:
                stored |= {"files": _files_of_format_1(output_dir, stored["files"]), "inputs": {}}
            stamps = {key: {name: Stamp(*was) for name, was in stored[key].items()} for key in ("files", "inputs")}
            if stored["format"] <= LEDGER_FORMAT and stored["entry"]["output"]:
                yield Record(**stored | stamps)
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            continue  # Its files then count as someone else's, and are not replaced unasked.


def write_record(output_dir: Path, record: Record) -> None:
    path = output_dir / LEDGER_FOLDER / f"{record.stem}.record"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, asdict(record))
