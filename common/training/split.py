"""The cases of a training run, from a datalist or a folder, split by patient."""

import csv
import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..case import Listing, path_of
from ..console import first_of
from ..errors import Refusal
from ..formats.atomic import replacing
from ..formats.datalist import datalist_of, read_splits
from ..formats.files import FILE_KEYS
from ..formats.patients import patient_key, patients_by_path

_HELD_OUT = 0.2
_NAMES_SHOWN = 8


def name_patients(cases: Sequence[Listing], needed: bool = True) -> None:
    """Give each case a `patient`: the datalist's, or its DICOM ID unless all share that, or else one from its path.

    Where the paths do not tell, that is refused if the patients are `needed`, and otherwise each scan counts as one.
    """
    if all("patient" in case for case in cases):
        spellings: dict[str, str] = {}
        for case in cases:
            case["patient"] = spellings.setdefault(patient_key(case["patient"]), str(case["patient"]))
        return
    paths, ids = (
        [path_of(case["image"]) for case in cases],
        [getattr(case["image"], "patient_id", "") for case in cases],
    )
    by_id = all(ids) and len(set(map(patient_key, ids))) > 1
    patients = ids if by_id else patients_by_path(paths)
    if patients is None and needed:
        raise Refusal(
            f"Which of {first_of(paths, 2)} are of one patient cannot be told from their names, so none can be "
            "held out safely. Give a datalist with the columns image, label and patient."
        )
    for case, patient in zip(cases, patients or map(str, paths), strict=True):
        case["patient"] = patient
    name_patients(cases)


def _held_out(cases: Sequence[Listing]) -> set[str]:
    """A fifth of the patients with labels, and at least one of two. Adding patients seldom moves the others."""
    patients = {case["patient"] for case in cases if "label" in case}
    shuffled = sorted(patients, key=lambda patient: hashlib.sha256(os.fsencode(patient)).digest())
    return set(shuffled[: max(round(_HELD_OUT * len(patients)), min(len(patients) - 1, 1))])


def split_cases(
    datalist: str | Path | None,
    dataset_dir: str | Path | None,
    find: Callable[[Path], list[Listing]],
    required: Sequence[str] = (),
    splits: Sequence[str] = ("training",),
    optional: Sequence[str] = (),
) -> dict[str, list[Listing]]:
    """The `training` and `validation` cases. With neither a datalist nor a folder, both are empty.

    Args:
        datalist: by default, the one in `dataset_dir`, if any.
        dataset_dir: where its paths start, or else the folder to search.
        find: lists a folder's cases.
        required: the keys that a listed case must have.
        splits: those of the datalist to train on.
        optional: the further keys that a listed case may have.
    """
    if listed := datalist_of(datalist, dataset_dir):
        cases = read_splits(listed, [*splits, "validation"], required, dataset_dir, optional)
        training, validation = [case for split in splits for case in cases[split]], cases["validation"]
        if not training:
            raise Refusal(f"{listed} has no cases under '{splits[0]}'. List at least one patient there.")
    else:
        training, validation = [] if dataset_dir is None else find(Path(dataset_dir)), []
    name_patients(training, needed=not validation and sum("label" in case for case in training) > 1)
    if validation:
        return {"training": training, "validation": validation}
    held_out = _held_out(training)
    return {
        "training": [case for case in training if case["patient"] not in held_out],
        "validation": [case for case in training if case["patient"] in held_out and "label" in case],
    }


def describe_split(splits: Mapping[str, Sequence[Listing]]) -> str:
    """The scans on each side, by their files. It names no patient."""
    training, validation = ([case for case in splits[side] if "image" in case] for side in ("training", "validation"))
    if not training:
        return "Training on generated cases alone."
    patients = len({case.get("patient", at) for at, case in enumerate(training)})
    held_out = first_of([path_of(case["image"]) for case in validation], _NAMES_SHOWN) or "none"
    return f"Training on {len(training)} scans of {patients} patients. Held out for validation: {held_out}."


def write_split(path: Path, splits: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
    """Record which files were on which side, as a datalist. It names no patient."""
    rows = [
        {"split": split, **{key: path_of(case[key]).absolute() for key in FILE_KEYS if key in case}}
        for split, cases in splits.items()
        for case in cases
        if "image" in case
    ]
    if rows:
        with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8", errors="replace") as stream:
            table = csv.DictWriter(stream, ["split", *(key for key in FILE_KEYS if any(key in row for row in rows))])
            table.writeheader()
            table.writerows(rows)
