"""Reading a datalist, which names the cases of each split: Decathlon-style JSON, or a table with a row a case."""

import csv
import json
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from ..case import Listing
from ..console import say
from ..errors import Refusal, one_line
from .files import FILE_KEYS
from .patients import patient_key, stated_patient
from .tables import TABLE_SUFFIXES, read_rows

SPLITS = ("training", "unpaired", "validation", "test")
_SPLIT_NAMES = {
    "training": r"(train|training|tr)(set|data)?",
    "unpaired": r"unpaired",
    "validation": r"(val|valid|validate|validation|dev|eval|evaluation)(set|data)?",
    "test": r"(test|testing|ts|holdout|heldout)(set|data)?",
}
_COLUMN_NAMES = {
    "image": r"(images?|fields?)(path|file|filename)?",
    "label": r"(labels?|segs?|segmentations?|gt|groundtruth|truth|targets?|annotations?|fulldose)(path|file|filename)?",
    "split": r"(data)?(splits?|subset|partition)(name)?|set|fold|traintest",
    "patient": r"(patient|pat|pt|subject|subj|participant|person)s?(id|name|no|nr|num|number|code)?|pid|mrn",
}
_NUMBER_KEYS = ("weight", "field_strength")
_Row = dict[str, Any]


def _meaning(word: object, names: Mapping[str, str]) -> str | None:
    letters = re.sub(r"[\W_]", "", str(word).lower())
    return next((name for name, spellings in names.items() if re.fullmatch(spellings, letters)), None)


def _table_rows(text: str) -> list[_Row]:
    header, *lines = read_rows(text) or [[]]
    names = [name.strip() for name in header]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"it has two columns '{twice[0]}'")
    if not names:
        raise ValueError("it is empty")
    for number, line in enumerate(lines, 1):
        if any(cell.strip() for cell in line[len(names) :]):
            raise ValueError(f"case {number} has more cells than the header; a name with a comma needs quotes")
    return [{name: cell.strip().strip('"') for name, cell in zip(names, line, strict=False)} for line in lines]


def _json_rows(content: Any, wanted: Collection[str], unused: list[str]) -> list[tuple[str | None, _Row]]:
    rows: list[tuple[str | None, _Row]] = []
    for key, entries in ({"training": content} if isinstance(content, list) else dict(content)).items():
        if (split := _meaning(key, _SPLIT_NAMES)) or key in wanted:
            listed = entries if isinstance(entries, list) else filter(None, [entries])
            rows += [(split or key, entry if isinstance(entry, dict) else {"image": entry}) for entry in listed]
        elif isinstance(entries, list) and any(isinstance(entry, dict) for entry in entries):
            unused.append(key)
    return rows


def _columns(rows: Sequence[_Row], known: Collection[str], unused: list[str]) -> dict[str, str]:
    """What each column that is used means. One that holds nothing but the splits' names is the split, by any name."""
    meanings: dict[str, str] = {}
    for name in {name: None for row in rows for name in row}:
        cells = [row[name] for row in rows if row.get(name) not in (None, "")]
        meaning = name.lower() if name.lower() in known else _meaning(name, _COLUMN_NAMES)
        if meaning is None and cells and all(_meaning(cell, _SPLIT_NAMES) for cell in cells):
            meaning = "split"
        if meaning is None and cells:
            unused.append(name)
        for other in (other for other, taken in meanings.items() if taken == meaning):
            if any(row.get(name) and row.get(other) for row in rows):
                raise ValueError(f"both '{other}' and '{name}' give the {meaning}; keep one")
        if meaning is not None:
            meanings[name] = meaning
    return meanings


def _read(path: Path, splits: Collection[str], known: Collection[str]) -> dict[str, list[_Row]]:
    stored, unused = path.read_bytes(), cast(list[str], [])
    text = stored.decode(json.detect_encoding(stored))
    table = path.suffix.lower() in TABLE_SUFFIXES
    rows = [(None, row) for row in _table_rows(text)] if table else _json_rows(json.loads(text), splits, unused)
    meanings = _columns([row for _, row in rows], known, unused)
    listed: dict[str, list[_Row]] = {split: [] for split in (*SPLITS, *splits)}
    for number, (under, row) in enumerate(rows, 1):
        case = {meanings[name]: cell for name, cell in row.items() if name in meanings and cell not in (None, "")}
        named = case.pop("split", under or "training")
        if (split := under if named == under else _meaning(named, _SPLIT_NAMES)) is None:
            raise ValueError(f"case {number} has the split '{named}', which is none of {', '.join(SPLITS)}")
        numbers = {key: float(str(case[key]).replace(",", ".")) for key in _NUMBER_KEYS if key in case}
        listed[split].append(case | numbers)
    if unused:
        say(f"Not used in {path}: {', '.join(unused)}.")
    return listed


def _refuse_leaks(path: Path, listed: Mapping[str, Sequence[_Row]]) -> None:
    def marks(*sides: str) -> set[object]:
        cases = [case for side in sides for case in listed[side]]
        patients = {
            patient_key(case["patient"]) if "patient" in case else stated_patient(case["image"]) for case in cases
        }
        return {*(Path(case["image"]).absolute() for case in cases), *filter(None, patients)}

    cases = [case for side in listed.values() for case in side]
    if 0 < len(blank := [case for case in cases if "patient" not in case]) < len(cases):
        raise Refusal(f"{path}: the case {blank[0]['image']} has no 'patient', though others do. Fill it in.")
    if marks("training", "unpaired") & marks("validation", "test"):
        raise Refusal(
            f"{path}: a patient to train on is also held out. Split the cases by patient, with a 'patient' column."
        )


def datalist_of(datalist: str | Path | None, dataset_dir: str | Path | None) -> Path | None:
    """The datalist that was given, or else the one that lies in `dataset_dir`."""
    if datalist is not None:
        return Path(datalist)
    beside = [] if dataset_dir is None else [Path(dataset_dir, f"datalist{suffix}") for suffix in (".json", ".csv")]
    return next(filter(Path.is_file, beside), None)


def _listed(path: Path, splits: Sequence[str], columns: Collection[str], root: Path) -> dict[str, list[_Row]]:
    try:
        listed = _read(path, splits, {"weight", *columns})
    except (OSError, ValueError, TypeError, csv.Error) as error:
        raise Refusal(
            f"{path} is not a readable datalist ({one_line(error)}). Save it in UTF-8, as a .csv with the columns "
            'image and label, or as a .json such as {"training": [{"image": ..., "label": ...}]}.'
        ) from None
    for split, cases in listed.items():
        for number, case in enumerate(cases, 1):
            if "image" not in case:
                raise Refusal(f"{path}: case {number} under '{split}' has no 'image'. Add it.")
            case |= {key: str(case[key]).replace("\\", "/") for key in FILE_KEYS if key in case}
    _refuse_leaks(path, listed)
    return {
        split: [case | {key: str(root / case[key]) for key in FILE_KEYS if key in case} for case in cases]
        for split, cases in listed.items()
    }


def _whole(path: Path, cases: Sequence[_Row], required: Sequence[str]) -> list[Listing]:
    for case in cases:
        if missing := [key for key in required if key not in case]:
            raise Refusal(f"{path}: the case {case['image']} has no '{missing[0]}'. Add it.")
        if absent := [case[key] for key in FILE_KEYS if key in case and not Path(case[key]).exists()]:
            raise Refusal(f"{path} names {absent[0]}, which does not exist. Correct it, or give --dataset_dir.")
    return cast(list[Listing], cases)


def read_splits(
    datalist: str | Path,
    splits: Sequence[str],
    required: Sequence[str] = (),
    dataset_dir: str | Path | None = None,
    optional: Sequence[str] = (),
) -> dict[str, list[Listing]]:
    """The cases under `splits`. Paths start from `dataset_dir`, or else from the list's folder.

    Beside its image, label, patient and weight, a case has the `required` columns and any of the `optional` ones.
    """
    path = Path(datalist)
    listed = _listed(path, splits, {*required, *optional}, Path(dataset_dir or path.parent))
    return {split: _whole(path, listed[split], required) for split in splits}


def read_split(
    datalist: str | Path,
    split: str | None,
    required: Sequence[str],
    dataset_dir: str | Path | None = None,
    optional: Sequence[str] = (),
) -> list[Listing]:
    """The cases to evaluate on: those under `split` or, with None, under the first split that has any."""
    path = Path(datalist)
    tried = ("validation", "test", "training") if split is None else (_meaning(split, _SPLIT_NAMES) or str(split),)
    listed = _listed(path, tried, {*required, *optional}, Path(dataset_dir or path.parent))
    for name in tried:
        if listed[name]:
            return _whole(path, listed[name], required)
    raise Refusal(f"{datalist} has no cases under '{tried[0]}'. Give another --split.")
