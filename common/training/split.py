"""The cases of a training run, from a datalist or a folder, split by patient."""

import csv
import hashlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..errors import Refusal
from ..formats.atomic import replacing
from ..formats.datalist import Untyped, datalist_of, read_splits
from ..formats.dicom.stack import DicomStack
from ..formats.files import split_name

_HELD_OUT = 0.2
# Numbers in the public sets' paths that name a thickness, a kernel or a download, and no patient.
_NO_PATIENT = re.compile(r"[\d.]+ ?mm(?:[-_ ]?[bd]\d\d)?|batch[-_ ]?\d+")
_NUMBERED = re.compile(r"sub-[a-z\d]+|[a-z]*[-_ ]?\d[\d.]*(?![\d.]*[a-z])")


def _path_of(image: object) -> Path:
    return Path(str(getattr(image, "path", image))).absolute()


def name_patients(cases: Sequence[Untyped]) -> None:
    """Give each case that lacks one a `patient`: by its DICOM ID, unless all share that, or else by its path.

    The first numbered word of the path serves, such as L067 or liver_12, or else its top folder. A doubt thus merges
    patients, which cannot leak.
    """
    paths = [_path_of(case["image"]) for case in cases]
    root = os.path.commonpath([path.parent for path in paths]) if cases else ""
    ids = [case["image"].slices[0].context[0] if isinstance(case["image"], DicomStack) else "" for case in cases]
    for case, path, patient_id in zip(cases, paths, ids, strict=True):
        relative = path.with_name(split_name(path)[0]).relative_to(root)
        numbered = _NUMBERED.search(_NO_PATIENT.sub("/", relative.as_posix().lower()))
        by_path = numbered[0] if numbered else relative.parts[0]
        case.setdefault("patient", patient_id if patient_id and len(set(ids) - {""}) > 1 else by_path)


def _held_out(cases: Sequence[Untyped]) -> set[str]:
    """A fifth of the patients with labels, and at least one of two. Adding patients seldom moves the others."""
    patients = {str(case["patient"]) for case in cases if "label" in case}
    shuffled = sorted(patients, key=lambda patient: hashlib.sha256(os.fsencode(patient)).digest())
    return set(shuffled[: max(round(_HELD_OUT * len(patients)), min(len(patients) - 1, 1))])


def split_cases(
    datalist: str | Path | None,
    dataset_dir: str | Path | None,
    find: Callable[[Path], list[Untyped]],
    required: Sequence[str] = (),
    splits: Sequence[str] = ("training",),
) -> dict[str, list[Untyped]]:
    """The `training` and `validation` cases. With neither a datalist nor a folder, both are empty.

    Args:
        datalist: by default, the one in `dataset_dir`, if any.
        dataset_dir: where its paths start, or else the folder to search.
        find: lists a folder's cases.
        required: the keys that a listed case must have.
        splits: those of the datalist to train on.
    """
    if listed := datalist_of(datalist, dataset_dir):
        cases = read_splits(listed, [*splits, "validation"], required, dataset_dir)
        training, validation = [case for split in splits for case in cases[split]], cases["validation"]
        if not training:
            raise Refusal(f"{listed} has no cases under '{splits[0]}'. List at least one patient there.")
    else:
        training, validation = [] if dataset_dir is None else find(Path(dataset_dir)), []
    name_patients(training)
    if validation:
        return {"training": training, "validation": validation}
    held_out = _held_out(training)
    return {
        "training": [case for case in training if str(case["patient"]) not in held_out],
        "validation": [case for case in training if str(case["patient"]) in held_out and "label" in case],
    }


def write_split(path: Path, splits: Mapping[str, Sequence[Untyped]]) -> None:
    """Record which files were on which side, as a datalist. It names no patient."""
    keys = ["image", "label", "mask", "magnitude"]
    rows = [
        {"split": split, **{key: _path_of(case[key]) for key in keys if key in case}}
        for split, cases in splits.items()
        for case in cases
        if "image" in case
    ]
    if rows:
        with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8", errors="replace") as stream:
            table = csv.DictWriter(stream, ["split", *(key for key in keys if any(key in row for row in rows))])
            table.writeheader()
            table.writerows(rows)
