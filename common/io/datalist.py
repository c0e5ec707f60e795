"""Reading a datalist: a Decathlon-style JSON file that names the cases of each split."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import Refusal, one_line
from .files import FILE_KEYS


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise Refusal(
            f"{path} is not a readable datalist ({one_line(error)}). "
            'Give a JSON file such as {"training": [{"image": ..., "label": ...}]}.'
        ) from None


def _cases(path: Path, content: dict[str, Any], split: str, root: Path) -> list[dict[str, Any]]:
    cases: list[dict[str, Any]] = []
    for entry in content.get(split) or []:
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


def read_datalist(
    datalist: str | Path, splits: Sequence[str], required: Sequence[str] = (), dataset_dir: str | Path | None = None
) -> list[dict[str, Any]]:
    """The cases under `splits`, each with the `required` keys. Paths start from `dataset_dir`, or the list's folder."""
    path = Path(datalist)
    content, root = _read(path), path.parent if dataset_dir is None else Path(dataset_dir)
    patients = {
        split: {str(case.get("patient", case["image"])) for case in _cases(path, content, split, root)}
        for split in ("training", "unpaired", "validation", "test")
    }
    if shared := (patients["training"] | patients["unpaired"]) & (patients["validation"] | patients["test"]):
        raise Refusal(f"{path}: {len(shared)} patients to train on are also held out. Split the cases by patient.")
    cases = [case for split in splits for case in _cases(path, content, split, root)]
    for case in cases:
        if missing := [key for key in required if key not in case]:
            raise Refusal(f"{path}: the case {case['image']} has no '{missing[0]}'. Add it.")
        if absent := [case[key] for key in FILE_KEYS if key in case and not Path(case[key]).exists()]:
            raise Refusal(f"{path} names {absent[0]}, which does not exist. Correct it, or give --dataset_dir.")
    return cases
