"""Finding the reference of each CT scan in a folder: a label that is named after it, or what a datalist gives."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..case import Listing, path_of
from ..console import say_left_out
from ..errors import LabelInDicom, Refusal
from ..formats.datalist import datalist_of, read_split
from ..formats.dicom.facts import with_description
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
_Path = str | Path | None


def _segmentations(cases: Sequence[Listing]) -> dict[str, list[Path]]:
    """The DICOM SEGs among `cases`, by the series that they refer to."""
    by_series: dict[str, list[Path]] = {}
    for case in cases:
        if isinstance(case.get("problem"), LabelInDicom):
            from .dicom.labels import referenced_series  # The NIfTI path must work without pydicom 3.

            for uid in referenced_series(path_of(case["image"])):
                by_series.setdefault(uid, []).append(path_of(case["image"]))
    return by_series


def with_labels(root: Path) -> list[Listing]:
    """The scans under `root` that have a label image named after them, or a SEG that refers to them."""

    def stem(image: Any) -> str:
        path = path_of(image).absolute()
        return path.with_name(split_name(path)[0]).as_posix()

    found = find_scans(root)
    usable, segmentations = usable_scans(root, found), _segmentations(found)
    scans = {stem(case["image"]): case for case in usable}
    # LiTS comes with its scans and its labels in any number of folders.
    by_name = {Path(key).name: case for key, case in scans.items() if Path(key).name.startswith("segmentation-")}
    labelled: list[Listing] = []
    for case in usable:
        key, image = stem(case["image"]), case["image"]
        if isinstance(image, DicomStack) and (drawn := segmentations.get(image.slices[0].owners.series_uid)):
            if len(drawn) > 1:
                raise Refusal(f"{drawn[0]} and {drawn[1]} both label one series. Name the one to use in a --datalist.")
            labelled.append({**case, "label": drawn[0]})
            continue
        wanted = [re.sub(pattern, replacement, key) for pattern, replacement in _LABEL_PATHS if re.search(pattern, key)]
        if label := next(filter(None, (scans.get(path) or by_name.get(Path(path).name) for path in wanted)), None):
            labelled.append({**case, "label": label["image"]})
    if not labelled:
        raise Refusal(f"{root} holds no scan with a label that is named after it. Give --datalist.")
    used = {id(source) for case in labelled for source in (case["image"], case["label"])}
    say_left_out([case for case in usable if id(case["image"]) not in used], "no label")
    return labelled


def _labelled_scans(
    find: Callable[[Path], list[Listing]],
    datalist: _Path,
    dataset_dir: _Path,
    split: str | None,
    label: _Path = None,
    optional: Sequence[str] = (),
) -> list[Listing]:
    if label is not None:
        if dataset_dir is None:
            raise Refusal("--label was given without a scan. Give the scan as --dataset_dir.")
        root = Path(dataset_dir)
        return [{"image": the_one_scan(root), "name": case_name(root, root), "label": Path(label)}]
    if listed := datalist_of(datalist, dataset_dir):
        return read_split(listed, split, ("label",), dataset_dir, optional)
    if dataset_dir is None:
        return find_scans(None)
    if labelled := [case for case in find(Path(dataset_dir)) if "label" in case]:
        return labelled
    raise Refusal(f"{dataset_dir} holds no scan with a reference that is named after it. Give --datalist or --label.")


def find_labelled_scans(series: object = None, **where: Any) -> list[Listing]:
    """Scans with their references: one scan and its `label`, a datalist's `split`, or what `find` finds in a folder."""
    return with_description(_labelled_scans(**where), series)
