"""Finding the reference of each CT scan in a folder: its label, or its full-dose twin."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..console import say_left_out
from ..errors import Refusal
from ..formats.datalist import Untyped, datalist_of, read_split
from ..formats.dicom.stack import DicomStack
from ..formats.files import case_name, split_name
from .find_scans import find_scans, the_one_scan, usable_scans

# How a label's path differs from its scan's in the Decathlon, nnU-Net, LiTS and most home-made folders.
_LABEL_PATHS = (
    (r"images(Tr|Ts|)/([^/]*?)(_0000)?$", r"labels\1/\2"),
    (r"volume(-\d+)$", r"segmentation\1"),
    (r"$", "_label"),
    (r"$", "_mask"),
    (r"$", "_seg"),
)
_DOSE_WORD = re.compile(
    r"(?<![a-z])(?:(?P<low>low|quarter|ld|qd)|full|normal|routine|fd|nd)(?:[-_ ]?dose|ct)?(?![a-z])", re.IGNORECASE
)
_SAME_SLICE_MM = 0.1
_Path = str | Path | None


def with_labels(root: Path) -> list[Untyped]:
    """The scans under `root` that have a label image named after them."""

    def stem(image: Any) -> str:
        path = Path(getattr(image, "path", image)).absolute()
        return path.with_name(split_name(path)[0]).as_posix()

    scans = {stem(case["image"]): case for case in usable_scans(root)}
    # LiTS comes with its scans and its labels in any number of folders.
    by_name = {Path(key).name: case for key, case in scans.items() if Path(key).name.startswith("segmentation-")}
    labelled = []
    for key, case in scans.items():
        wanted = [re.sub(pattern, replacement, key) for pattern, replacement in _LABEL_PATHS if re.search(pattern, key)]
        if label := next(filter(None, (scans.get(path) or by_name.get(Path(path).name) for path in wanted)), None):
            labelled.append({**case, "label": label["image"]})
    if not labelled:
        raise Refusal(f"{root} holds no scan with a label that is named after it. Give --datalist.")
    used = {id(case[key]) for case in labelled for key in ("image", "label")}
    say_left_out([case for case in scans.values() if id(case["image"]) not in used], "no label")
    return labelled


def at_shared_positions(low: DicomStack, full: DicomStack) -> tuple[DicomStack, DicomStack] | None:
    """Both stacks with only the slices that lie at the same place in each, or None if most do not."""
    ours, theirs = low.positions_lps, full.positions_lps
    nearest = [int(np.abs(theirs - position).max(axis=1).argmin()) for position in ours]
    shared = np.flatnonzero(np.abs(theirs[nearest] - ours).max(axis=1) <= _SAME_SLICE_MM)
    if 2 * len(shared) < max(len(ours), len(theirs)):
        return None
    return (
        replace(low, slices=[low.slices[index] for index in shared]),
        replace(full, slices=[full.slices[nearest[index]] for index in shared]),
    )


def _without_dose(case: Untyped) -> Path:
    return Path(_DOSE_WORD.sub("", case["name"]).lower())


def _twins(low: Untyped, fulls: Sequence[Untyped]) -> list[Untyped]:
    """Files are twins by their names alone; DICOM series by lying side by side and by their positions, then by name."""
    name = _without_dose(low)
    named = [full for full in fulls if _without_dose(full) == name]
    if not isinstance(low["image"], DicomStack):
        return named
    return [
        full
        for full in named or [full for full in fulls if _without_dose(full).parent == name.parent != Path()]
        if isinstance(full["image"], DicomStack) and at_shared_positions(low["image"], full["image"])
    ]


def with_full_doses(root: Path) -> list[Untyped]:
    """The scans under `root`: each low-dose one with its twin as `label`, and the routine-dose ones that have none."""
    scans = usable_scans(root)
    dosed = [(case, words[-1]["low"]) for case in scans if (words := [*_DOSE_WORD.finditer(case["name"])])]
    lows, fulls = [case for case, low in dosed if low], [case for case, low in dosed if not low]
    if not fulls:
        return scans
    pairs, lonely = [], []
    for low in lows:
        if len(twins := _twins(low, fulls)) == 1:
            pairs.append({**low, "label": twins[0]["image"]})
        else:
            lonely.append(low)
    used = {id(case["image"]) for case in lows} | {id(case["label"]) for case in pairs}
    if lonely and (unmatched := [full for full in fulls if id(full["image"]) not in used]):
        raise Refusal(
            f"{root}: {lonely[0]['name']} and {unmatched[0]['name']} each lack a twin with the same name and slice "
            "positions. Export both doses of the same slices, or pair them in a --datalist."
        )
    say_left_out(lonely, "no full-dose twin")
    return pairs + [case for case in scans if id(case["image"]) not in used]


def find_labelled_scans(
    find: Callable[[Path], list[Untyped]], datalist: _Path, dataset_dir: _Path, split: str | None, label: _Path = None
) -> list[Untyped]:
    """Scans with their references: one scan and its `label`, a datalist's `split`, or what `find` finds in a folder."""
    if label is not None:
        if dataset_dir is None:
            raise Refusal("--label was given without a scan. Give the scan as --dataset_dir.")
        root = Path(dataset_dir)
        return [{"image": the_one_scan(root), "name": case_name(root, root), "label": Path(label)}]
    if listed := datalist_of(datalist, dataset_dir):
        return read_split(listed, split, ("label",), dataset_dir)
    if dataset_dir is None:
        return find_scans(None)
    if labelled := [case for case in find(Path(dataset_dir)) if "label" in case]:
        return labelled
    raise Refusal(f"{dataset_dir} holds no scan with a reference that is named after it. Give --datalist or --label.")
