"""Sorting loose DICOM files into scans, by their headers and whatever their names."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ...errors import LabelInDicom, Refusal
from ...formats.dicom.parsing import DamagedFile
from ...formats.dicom.stack import DicomStack, Owners, Slice
from .headers import Localizer, read_slices
from .untangling import Group, grouped, is_volume, stacked, untangle

Problem = tuple[Path, Refusal]
_SAME_GEOMETRY = 1e-3


def _by_geometry(slices: Sequence[Slice]) -> list[list[Slice]]:
    """Apart by orientation and pixel spacing, whose last digits may differ within a scan."""
    groups: list[tuple[np.ndarray, list[Slice]]] = []
    for alike in grouped(slices, lambda piece: piece.orientation_lps + piece.pixel_spacing_mm):
        geometry = np.array(alike[0].orientation_lps + alike[0].pixel_spacing_mm)
        for first, group in groups:
            if np.abs(geometry - first).max() < _SAME_GEOMETRY:
                group += alike
                break
        else:
            groups.append((geometry, alike))
    return [group for _, group in groups]


def _are_regular(slices: Group) -> bool:
    """Whether most of the gaps between their positions recur."""
    gaps = np.diff(stacked(slices).heights_mm).round(1)
    counts = np.unique(gaps[gaps > 0], return_counts=True)[1]
    return bool(2 * counts[counts > 1].sum() > counts.sum())


def _trusted_owners(slices: Group) -> dict[Slice, Owners]:
    """Each slice's owners, less those that no other slice shares: an anonymiser made them anew for each file."""
    counts = [Counter(piece.owners[at] for piece in slices) for at in range(len(Owners._fields))]
    # Single slices of several patients are no scan, unless they line up as only one scan's do.
    loners = [piece for piece in slices if counts[0][piece.owners.patient_id] == 1]
    one_patient = len(loners) > 2 and _are_regular(loners)
    return {
        piece: Owners(*(owner * (count[owner] > 1) for owner, count in zip(piece.owners, counts, strict=True)))
        if one_patient or counts[0][piece.owners.patient_id] > 1 or counts[-1][piece.owners.series_uid] > 1
        else piece.owners
        for piece in slices
    }


def _series(slices: Sequence[Slice]) -> Iterator[Group]:
    """The slices that share their geometry, their series' number, and whatever owners can be trusted."""
    for numbered in grouped(slices, lambda piece: (piece.series_number, piece.shape)):
        for alike in _by_geometry(numbered):
            yield from grouped(alike, _trusted_owners(alike).__getitem__)


def _stacks(series: Group) -> list[DicomStack]:
    stacks = untangle(series)
    for number, stack in enumerate(stacks):
        first = stack.slices[0]
        if len({piece.owners.series_uid for piece in stack.slices}) > 1:
            if not is_volume(stack.slices):
                raise Refusal(
                    f"{stack.path}: each image has a SeriesInstanceUID of its own, and they make no volume, so which "
                    "belong together is unknown. Give each scan a folder of its own."
                )
            stack.warnings.append("Each slice has a SeriesInstanceUID of its own; they were joined by their geometry.")
        known_by = first.owners.series_uid, first.series_number, first.shape, first.orientation_lps, number
        stack.identity = hashlib.sha256(repr(known_by).encode()).hexdigest()[:16]
    return stacks


def _read_headers(files: Iterable[Path]) -> tuple[list[Slice], list[Problem]]:
    """Of the files in a folder that share a problem, the first stands for them all."""
    slices: list[Slice] = []
    problems: dict[tuple[Path, str], Problem] = {}
    for file in files:
        try:
            slices += read_slices(file)
        except Refusal as refusal:
            problems.setdefault(
                (file if isinstance(refusal, LabelInDicom) else file.parent, str(refusal).replace(str(file), "")),
                (file, refusal.with_traceback(None)),
            )
    return slices, list(problems.values())


def group_files(files: Iterable[Path]) -> tuple[list[DicomStack], list[Problem]]:
    """The scans among `files`, and what is wrong with those that belong to none."""
    slices, problems = _read_headers(files)
    order = {piece.file: at for at, piece in enumerate(slices)}
    damaged = {file.parent for file, problem in problems if isinstance(problem, DamagedFile)}
    stacks: list[DicomStack] = []
    for series in _series(slices):
        try:
            found = _stacks(series)
        except Refusal as refusal:
            problems.append((stacked(series).path, refusal))
        else:
            # A series may be missing its damaged file, so it is refused with it; a whole copy in another folder is not.
            stacks += [stack for stack in found if damaged.isdisjoint(file.parent for file in stack.files)]
    stacks.sort(key=lambda stack: order[min(stack.files, key=order.__getitem__)])
    return _without_reference_images(stacks, problems), problems


def _without_reference_images(stacks: Sequence[DicomStack], problems: list[Problem]) -> list[DicomStack]:
    """A lone image across the slices of its own series is the localizer that they were planned on."""
    normals = {
        stack.slices[0].owners.series_uid: stack.slices[0].normal_lps for stack in stacks if len(stack.slices) > 2
    }
    scans = []
    for stack in stacks:
        first = stack.slices[0]
        if (
            len(stack.slices) == 1
            and first.owners.series_uid
            and abs(normals.get(first.owners.series_uid, first.normal_lps) @ first.normal_lps) < 0.5
        ):
            problems.append(
                (first.file, Localizer(f"{first.file} is a localizer within its series. Give the axial slices."))
            )
        else:
            scans.append(stack)
    scouts = Counter(file.parent for file, problem in problems if isinstance(problem, Localizer))
    for stack in scans:
        if scouts[stack.slices[0].file.parent]:
            stack.warnings.append("A localizer (scout) in the same folder was left out.")
    return scans
