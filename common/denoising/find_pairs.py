"""Finding the full-dose twin of each low-dose scan in a folder."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..case import Listing
from ..console import say_left_out
from ..ct.find_scans import usable_scans
from ..errors import Refusal
from ..formats.dicom.stack import DicomStack

_DOSE_WORD = re.compile(
    r"(?<![a-z])(?:(?P<low>low|quarter|ld|qd)|full|normal|routine|fd|nd)(?:[-_ ]?dose|ct)?(?![a-z])", re.IGNORECASE
)
_SAME_SLICE_MM = 0.1
_Index = Mapping[Path, Sequence[Listing]]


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


def _without_dose(case: Listing) -> Path:
    return Path(_DOSE_WORD.sub("", case["name"]).lower())


def _twins(low: Listing, by_name: _Index, by_folder: _Index) -> Sequence[Listing]:
    """Files are twins by their names alone; DICOM series by lying side by side and by their positions, then by name."""
    name, image = _without_dose(low), low["image"]
    named = by_name.get(name, ())
    if not isinstance(image, DicomStack):
        return named
    beside = by_folder.get(name.parent, ()) if name.parent != Path() else ()
    return [
        full
        for full in named or beside
        if isinstance(full["image"], DicomStack) and at_shared_positions(image, full["image"])
    ]


def with_full_doses(root: Path) -> list[Listing]:
    """The scans under `root`: each low-dose one with its twin as `label`, and the routine-dose ones that have none."""
    scans = usable_scans(root)
    dosed = [(case, words[-1]["low"]) for case in scans if (words := [*_DOSE_WORD.finditer(case["name"])])]
    lows, fulls = [case for case, low in dosed if low], [case for case, low in dosed if not low]
    if not fulls:
        return scans
    by_name, by_folder = defaultdict(list), defaultdict(list)
    for full in fulls:
        by_name[_without_dose(full)].append(full)
        by_folder[_without_dose(full).parent].append(full)
    pairs: list[Listing] = []
    lonely = []
    for low in lows:
        if len(twins := _twins(low, by_name, by_folder)) == 1:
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
