"""Reading a datalist, which names the cases of each split: Decathlon-style JSON, or a table with a row a case."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import Refusal, one_line
from .files import FILE_KEYS

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
SPLITS = ("training", "unpaired", "validation", "test")
_SPLIT_NAMES = {"": "training", "train": "training", "val": "validation", "valid": "validation", "testing": "test"}
_NUMBER_KEYS = ("weight", "field_strength")
Untyped = dict[str, Any]


def _read_table(text: str) -> dict[str, list[Untyped]]:
    lines = [line for line in text.splitlines() if line.strip(' ,;\t"') and not line.lower().startswith("sep=")]
    header, *rows = csv.reader(lines, delimiter=max(",;\t", key=lines[0].count), skipinitialspace=True)
    keys = [name.strip().lower() for name in header]
    content: dict[str, list[Untyped]] = {}
    for number, row in enumerate(rows, 1):
        if any(cell.strip() for cell in row[len(keys) :]):
            raise ValueError(f"case {number} has more cells than the header; a name with a comma needs quotes")
        case = {key: value for key, cell in zip(keys, row, strict=False) if (value := cell.strip().strip('"'))}
        named = case.pop("split", "").lower()
        if (split := _SPLIT_NAMES.get(named, named)) not in SPLITS:
            raise ValueError(f"case {number} has the split '{named}', which is none of {', '.join(SPLITS)}")
        numbers = {key: float(case[key].replace(",", ".")) for key in _NUMBER_KEYS if key in case}
        content.setdefault(split, []).append(case | numbers)
    return content


def _read(path: Path) -> dict[str, Any]:
    try:
        stored = path.read_bytes()
        text = stored.decode(json.detect_encoding(stored))
        return _read_table(text) if path.suffix.lower() in TABLE_SUFFIXES else dict(json.loads(text))
    except (OSError, ValueError, TypeError, IndexError, csv.Error) as error:
        raise Refusal(
            f"{path} is not a readable datalist ({one_line(error)}). Save it in UTF-8, as a .csv with the columns "
            'image and label, or as a .json such as {"training": [{"image": ..., "label": ...}]}.'
        ) from None


def _cases(path: Path, entries: Any, split: str, root: Path) -> list[Untyped]:
    cases: list[Untyped] = []
    for entry in entries if isinstance(entries, list) else [entries]:
        case = dict(entry) if isinstance(entry, dict) else {"image": entry}
        if "field" in case:
            case["image"] = case.pop("field")
        for key in FILE_KEYS:
            if case.get(key):
                case[key] = str(root / str(case[key]).replace("\\", "/"))
            else:
                case.pop(key, None)
        if "image" not in case:
            raise Refusal(f"{path}: case {len(cases) + 1} under '{split}' has no 'image'. Add it.")
        cases.append(case)
    return cases


def datalist_of(datalist: str | Path | None, dataset_dir: str | Path | None) -> Path | None:
    """The datalist that was given, or else the one that lies in `dataset_dir`."""
    if datalist is not None:
        return Path(datalist)
    beside = [] if dataset_dir is None else [Path(dataset_dir, f"datalist{suffix}") for suffix in (".json", ".csv")]
    return next(filter(Path.is_file, beside), None)


def read_splits(
    datalist: str | Path, splits: Sequence[str], required: Sequence[str] = (), dataset_dir: str | Path | None = None
) -> dict[str, list[Untyped]]:
    """The cases under `splits`, each with the `required` keys. Paths start from `dataset_dir`, or the list's folder."""
    path = Path(datalist)
    content, root = _read(path), path.parent if dataset_dir is None else Path(dataset_dir)
    listed = {split: _cases(path, content.get(split) or [], split, root) for split in (*SPLITS, *splits)}

    def patients(*sides: str) -> set[str]:
        return {str(case.get("patient", case["image"])).casefold() for side in sides for case in listed[side]}

    if shared := patients("training", "unpaired") & patients("validation", "test"):
        raise Refusal(f"{path}: {len(shared)} patients to train on are also held out. Split the cases by patient.")
    for case in (case for split in splits for case in listed[split]):
        if missing := [key for key in required if key not in case]:
            raise Refusal(f"{path}: the case {case['image']} has no '{missing[0]}'. Add it.")
        if absent := [case[key] for key in FILE_KEYS if key in case and not Path(case[key]).exists()]:
            raise Refusal(f"{path} names {absent[0]}, which does not exist. Correct it, or give --dataset_dir.")
    return {split: listed[split] for split in splits}


def read_split(
    datalist: str | Path, split: str | None, required: Sequence[str], dataset_dir: str | Path | None = None
) -> list[Untyped]:
    """The cases to evaluate on: those under `split` or, with None, under the first split that has any."""
    tried = ("validation", "test", "training") if split is None else (str(split),)
    for name in tried:
        if cases := read_splits(datalist, [name], required, dataset_dir)[name]:
            return cases
    raise Refusal(f"{datalist} has no cases under '{tried[0]}'. Give another --split.")
