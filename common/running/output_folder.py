"""The folder that results go to: one run at a time, each result whole, and nothing replaced unasked."""

import os
import shutil
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..case import FileSet
from ..errors import Refusal
from .inputs import CaseInput
from .ledger import LEDGER_FOLDER, Record, Stamp, count_alike, place_from, read_records, write_record
from .recipe import Recipe, same_content, same_source

_REMEDY = "Give --overwrite True to replace it, or another --output_dir."
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")  # what a file browser leaves in a folder that it has shown


class MadeAnotherWay(Refusal):
    """A result that is whole and of this very input, but from other weights or settings."""


class OutputFolder:
    """Names, checks and places the results of one run. `inputs` are the resolved paths that must never be written.

    Each `worker` of a shared run has one of these. All claim every case, in one order, and so agree on the names.
    """

    def __init__(self, path: Path, recipe: Recipe, overwrite: bool, inputs: Collection[Path], worker: int) -> None:
        self.path, self.recipe, self.overwrite = path, recipe, overwrite
        self._protected = {holder for file in inputs for holder in (file, *file.parents)}
        self._staging = path / LEDGER_FOLDER / ".staging" / str(worker)
        self._claimed: set[str] = set()
        # Keys are case-folded, since on macOS and Windows a.png and A.png are one file.
        self.records: dict[str, Record] = {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.path / LEDGER_FOLDER / "lock", blocking=False)
        try:
            (self.path / LEDGER_FOLDER).mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise Refusal(
                f"Another run is writing to {self.path}. Wait for it, or give another --output_dir."
            ) from None
        except OSError as error:
            raise Refusal(f"{self.path} cannot be written ({error.strerror}). Give another --output_dir.") from None
        try:
            yield
        finally:
            shutil.rmtree(self._staging.parent, ignore_errors=True)
            lock.release()

    def read(self) -> None:
        self.records = {record.stem.casefold(): record for record in read_records(self.path)}

    def claim(self, stem_for: Callable[[str], str], given: CaseInput) -> str:
        """A stem that no other input has, in this run or an earlier one. `stem_for` takes "", "_2", "_3" and so on."""
        for number in count(1):
            stem = stem_for(f"_{number}" if number > 1 else "")
            record = self.records.get(stem.casefold())
            # An input that has moved is known by its content.
            if stem.casefold() not in self._claimed and (
                record is None or same_source(record, given, self.path) or same_content(record, given)
            ):
                break
        self._claimed.add(stem.casefold())
        return stem

    def finished(self, stem: str, given: CaseInput, still_holds: Callable[[Record], bool]) -> Record | None:
        """The record of this very result, if it is all there. Refuses to go on where another lies in its place."""
        record = self.records.get(stem.casefold())
        if record is None or not (present := [name for name in record.files if (self.path / name).exists()]):
            return None
        output = self.path / record.entry["output"]
        # A series that lost a slice cannot be made whole: a new slice would have other UIDs.
        changed = [
            name
            for name, stamp in record.files.items()
            if (name in present or ((self.path / name).parent == output and output.exists()))
            and not stamp.fits(self.path / name)
        ]
        if not same_content(record, given):
            refusal = Refusal(f"{output} was made from an earlier version of this input. {_REMEDY}")
        elif changed:
            refusal = Refusal(f"{self.path / changed[0]} has been changed since it was written. {_REMEDY}")
        elif not (self.recipe.made(record) and still_holds(record)):
            refusal = MadeAnotherWay(f"{output} was made from other weights or settings. {_REMEDY}")
        else:
            return record if len(present) == len(record.files) else None
        if not self.overwrite:
            raise refusal
        return None

    def _record(self, stem: str, given: CaseInput, entry: dict[str, Any], files: dict[str, Stamp]) -> None:
        inputs = {place_from(self.path, file): stamp for file, stamp in given.stamps.items()}
        alike = count_alike(given.stamps) if isinstance(given.listing.get("image"), FileSet) else None
        record = Record(stem, given.source(self.path), given.content, self.recipe.text, entry, files, inputs, alike)
        record = replace(record, written_ns=time.time_ns())
        write_record(self.path, record)
        self.records[stem.casefold()] = record

    def confirm(self, record: Record, given: CaseInput, entry: dict[str, Any]) -> None:
        """Note that a finished result is still current, and where its input lies now."""
        files = {name: was if was.sha256 else Stamp.of(self.path / name) for name, was in record.files.items()}
        self._record(record.stem, given, entry, files)

    def stage(self, stem: str) -> Path:
        """Where to write a result: `stem`, in an empty likeness of the output folder."""
        shutil.rmtree(self._staging, ignore_errors=True)
        (self._staging / stem).parent.mkdir(parents=True)
        return self._staging / stem

    def _refuse_to_replace(self, name: str, ours: Collection[str]) -> None:
        target = self.path / name
        if Path(os.path.realpath(target)) in self._protected:
            what = "holds" if target.is_dir() else "is"
            raise Refusal(
                f"{target} {what} an input of this run, and would be written over. Give another --output_dir."
            )
        if target.is_dir():
            for inside in target.iterdir():
                if f"{name}/{inside.name}" not in ours and inside.name not in _LITTER:
                    raise Refusal(
                        f"{target} would be replaced, and holds {inside.name}, which this bundle did not write. "
                        "Move that away, or give another --output_dir."
                    )
        elif target.exists() and name not in ours and not self.overwrite:
            raise Refusal(f"{target} already exists, and this bundle did not write it. {_REMEDY}")

    def commit(self, stem: str, given: CaseInput, entry: dict[str, Any]) -> None:
        """Move what was staged into place."""
        written = (path for path in sorted(self._staging.rglob("*")) if path.is_file())
        files = {path.relative_to(self._staging).as_posix(): Stamp.of(path) for path in written}
        earlier = self.records.get(stem.casefold())
        ours = earlier.files if earlier else {}
        staged, replaced = (
            _movables(files, entry["output"]),
            _movables(ours, earlier.entry["output"]) if earlier else [],
        )
        for name in (*staged, *replaced):
            self._refuse_to_replace(name, ours)
        for number, name in enumerate({*staged, *replaced}):
            # Without --overwrite, what remains of this same result stays.
            if (self.path / name).exists() and (self.overwrite or _is_bare(self.path / name)):
                # Moved aside in one step, so that no half-deleted series is ever in view.
                (self.path / name).replace(self._staging / f".replaced{number}")
        kept = {name: ours[name] for name in files if (self.path / name).exists()}
        # The record goes first: a run that is killed here leaves files that the next one knows for its own.
        self._record(stem, given, entry, files | kept)
        for name in staged:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            if not (self.path / name).exists():
                (self._staging / name).replace(self.path / name)


def _movables(files: Collection[str], output: str) -> list[str]:
    """`files`, with the `output` last. A DICOM series is a folder, and moves as one."""
    return [*(name for name in files if name != output and not name.startswith(f"{output}/")), output]


def _is_bare(path: Path) -> bool:
    return path.is_dir() and all(inside.name in _LITTER for inside in path.iterdir())
