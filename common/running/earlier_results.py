"""The results that earlier runs left: whether they are still current, and whether they are this run's inputs."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from ..case import Listing
from ..errors import NotAScan, Refusal
from .ledger import LEDGER_FOLDER, Record, count_alike, file_digest, path_at, read_records
from .recipe import format_1_content

GONE, STALE = "gone", "stale"


class EarlierResult(NotAScan):
    """A result that lies among the inputs, and is not taken for one."""


def _input_verdict(output_dir: Path, record: Record) -> tuple[str, str] | None:
    if record.format == 1:
        path = Path(record.source)
        if path.is_file() and record.content == format_1_content([file_digest(path)]):
            return None
        if not (path.exists() or Path(record.source[:-16]).exists()):  # A series' identity follows its folder.
            return GONE, "Its input is no longer there."
        return STALE, "An earlier release made it, and its input cannot be checked from here. Run on that again."
    inputs = {path_at(output_dir, place): stamp for place, stamp in record.inputs.items()}
    if inputs and not any(map(os.path.exists, inputs)):
        return GONE, "Its input is no longer there."
    grown = record.alike is not None and count_alike(inputs) > record.alike
    if grown or not all(stamp.fits(path, trust_time=True) for path, stamp in inputs.items()):
        return STALE, "Its input, or the folder of its series, has changed since. Run on that again."
    return None


def checked_entry(output_dir: Path, record: Record) -> dict[str, Any]:
    """The record's entry or, if its input or its files have changed, one that says so and measures nothing."""
    try:
        verdict = _input_verdict(output_dir, record)
    except (OSError, Refusal):
        verdict = STALE, "Its input cannot be read."
    present = {output_dir / name: stamp for name, stamp in record.files.items() if (output_dir / name).exists()}
    if verdict is None and not all(stamp.fits(path, trust_time=True) for path, stamp in present.items()):
        verdict = STALE, "Its result has been changed since it was written."
    return record.entry if verdict is None else outdated(record.entry, *verdict)


def outdated(entry: dict[str, Any], status: str, why: str) -> dict[str, Any]:
    return entry | {"status": status, "message": why, "warnings": [], "measurements": {}}


def _sources(folder: Path, record: Record) -> set[Path]:
    places = record.inputs if record.format > 1 else (record.source, record.source[:-16])
    return {Path(os.path.realpath(path_at(folder, place))) for place in places}


def among_results(
    find: Callable[[list[Path]], list[Listing]], files: Iterable[Path], root: Path, output_dir: str | Path | None
) -> list[Listing]:
    """What `find` makes of `files`, which lie under `root`, less the results of earlier runs.

    Results are inputs only where they are plainly meant, as when denoised scans go on to be segmented: `root` is their
    output folder and their sources lie elsewhere, or it holds no other scan. This run's own never are.
    """
    files = list(files)
    if root.is_file():
        return find(files)
    top = root.resolve()
    placed = {top / file.relative_to(root): file for file in files}
    own = Path(output_dir).resolve() if output_dir else None
    folders = {folder for path in placed for folder in path.parents}
    found = folders | placed.keys()
    hidden: set[Path] = set()
    left_out: dict[Path, Collection[Path]] = {}
    for folder in sorted(folder for folder in {*folders, own or top} if os.access(folder / LEDGER_FOLDER, os.R_OK)):
        for record in read_records(folder):
            written = placed.keys() & {folder / name for name in record.files}
            if folder == own:
                hidden |= written
            elif written and not (top.is_relative_to(folder) and found.isdisjoint(_sources(folder, record))):
                left_out[folder / record.entry["output"]] = written

    def without(unwanted: Sequence[Collection[Path]]) -> list[Listing]:
        paths = {path for group in unwanted for path in group}
        return find([file for path, file in placed.items() if path not in paths])

    cases = without([hidden, *left_out.values()])
    if left_out and all("problem" in case for case in cases):
        return without([hidden])
    for output in left_out:
        shown = root / os.path.relpath(output, top)
        cases.append({"image": shown, "problem": EarlierResult(f"{shown} is the result of an earlier run.")})
    return cases
