"""The folder that results go to: one run at a time, each result whole, and nothing replaced unasked."""

import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import Refusal
from .ledger import LEDGER_FOLDER, Record, read_records, size_of, write_record

_REMEDY = "Give --overwrite True to replace it, or another --output_dir."


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


class OutputFolder:
    """Names, checks and places the results of one run. `inputs` are the resolved paths that must never be written.

    Each `worker` of a shared run has one of these. All claim every case, in one order, and so agree on the names.
    """

    def __init__(self, path: Path, overwrite: bool, inputs: Collection[Path], worker: int) -> None:
        self.path, self.overwrite = path, overwrite
        self._protected = {holder for file in inputs for holder in (file, file.parent)}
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

    def claim(self, stem_for: Callable[[str], str], source: str, content: Callable[[], str]) -> str:
        """A stem that no other input has, in this run or an earlier one. `stem_for` takes "", "_2", "_3" and so on."""
        for number in count(1):
            stem = stem_for(f"_{number}" if number > 1 else "")
            record = self.records.get(stem.casefold())
            # An input that has moved is known by its content.
            if stem.casefold() not in self._claimed and (
                record is None or source == record.source or content() == record.content
            ):
                break
        self._claimed.add(stem.casefold())
        return stem

    def finished(self, stem: str, content: str, recipe: str) -> Record | None:
        """The record of this very result, if it is all there. Refuses to go on where another lies in its place."""
        record = self.records.get(stem.casefold())
        if record is None:
            return None
        present = {name: size for name in record.files if (size := size_of(self.path / name)) is not None}
        same = (record.content, record.recipe) == (content, recipe)
        if same and present == record.files:
            return record
        if present and not self.overwrite:
            if not same:
                what = "an earlier version of this input" if record.content != content else "other weights or settings"
                raise Refusal(f"{self.path / record.entry['output']} was made from {what}. {_REMEDY}")
            if changed := [name for name, size in present.items() if size != record.files[name]]:
                raise Refusal(f"{self.path / changed[0]} has been changed since it was written. {_REMEDY}")
        return None

    def stage(self, stem: str) -> Path:
        """Where to write a result: `stem`, in an empty likeness of the output folder."""
        _remove(self._staging)
        (self._staging / stem).parent.mkdir(parents=True)
        return self._staging / stem

    def commit(self, record: Record) -> None:
        """Move what was staged into place."""
        output = self._staging / record.entry["output"]  # A DICOM series is a folder, and moves as one.
        others = [
            path
            for path in sorted(self._staging.rglob("*"))
            if path.is_file() and path.parent != output and path != output
        ]
        staged = {path.relative_to(self._staging).as_posix(): path for path in (*others, output)}
        record.files = {name: size_of(path) for name, path in staged.items()}
        earlier = self.records.get(record.stem.casefold())
        ours = earlier.files if earlier else {}
        for name in (*staged, *ours):
            target = self.path / name
            if target.resolve() in self._protected:
                raise Refusal(
                    f"{target} is an input of this run, and would be written over. Give another --output_dir."
                )
            if target.exists() and name not in ours and not self.overwrite:
                raise Refusal(f"{target} already exists, and this bundle did not write it. {_REMEDY}")
        if self.overwrite:
            for number, name in enumerate({*staged, *ours}):
                # Moved aside in one step, so that no half-deleted series is ever in view.
                if (self.path / name).exists():
                    (self.path / name).replace(self._staging / f".replaced{number}")
        else:
            # What remains of this same result stays, in case it was edited by hand.
            record.files |= {name: ours[name] for name in staged if (self.path / name).exists()}
        # The record goes first: a run that is killed here leaves files that the next one knows for its own.
        write_record(self.path, record)
        self.records[record.stem.casefold()] = record
        for name, path in staged.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            if not (self.path / name).exists():
                path.replace(self.path / name)

    def earlier_entries(self) -> list[dict[str, object]]:
        """The report entries of results that lie here and are no part of this run."""
        return [
            record.entry
            for key, record in self.records.items()
            if key not in self._claimed and (self.path / record.entry["output"]).exists()
        ]
