"""Sorting loose DICOM files into scans, by their headers and whatever their names."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path

import numpy as np

from ...errors import NotAScan, Refusal
from ...formats.dicom.headers import DamagedFile, read_slices
from ...formats.dicom.reading import slices_in_hu
from ...formats.dicom.stack import SAME_PLACE_MM, DicomStack, Slice

Problem = tuple[Path, Refusal]
_SAME_GEOMETRY = 1e-3


def _grouped(slices: Iterable[Slice], key: Callable[[Slice], Hashable]) -> list[list[Slice]]:
    groups = defaultdict(list)
    for piece in slices:
        groups[key(piece)].append(piece)
    return list(groups.values())


def _series_key(piece: Slice) -> Hashable:
    # With no UID to go by, a series is what shares a folder and a number.
    return piece.series_uid or (piece.file.parent, piece.series_number), piece.context, piece.shape


def _by_geometry(slices: Sequence[Slice]) -> list[list[Slice]]:
    """Apart by orientation and pixel spacing, whose last digits may differ within a scan."""
    groups: list[tuple[np.ndarray, list[Slice]]] = []
    for alike in _grouped(slices, lambda piece: piece.orientation_lps + piece.pixel_spacing_mm):
        geometry = np.array(alike[0].orientation_lps + alike[0].pixel_spacing_mm)
        for first, group in groups:
            if np.abs(geometry - first).max() < _SAME_GEOMETRY:
                group += alike
                break
        else:
            groups.append((geometry, alike))
    return [group for _, group in groups]


def _heights(slices: Sequence[Slice], normal: np.ndarray) -> np.ndarray:
    return np.array([piece.position_lps for piece in slices]) @ normal


def _by_place(slices: Sequence[Slice]) -> list[list[Slice]]:
    """The slices at each position, ascending along the normal, in the order of their instance numbers."""
    heights = _heights(slices, slices[0].normal_lps)
    order = np.argsort(heights, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(heights[order]) > SAME_PLACE_MM) + 1)
    return [
        sorted((slices[index] for index in run), key=lambda piece: (piece.instance_number, piece.frame)) for run in runs
    ]


def _overlap(groups: Sequence[Sequence[Slice]], least: int) -> bool:
    """Whether some group has `least` slices within the span of another."""
    heights = [_heights(group, groups[0][0].normal_lps) for group in groups]
    spans = [(ours.min() - SAME_PLACE_MM, ours.max() + SAME_PLACE_MM) for ours in heights]
    return any(
        ((theirs >= low) & (theirs <= high)).sum() >= least
        for index, (low, high) in enumerate(spans)
        for other, theirs in enumerate(heights)
        if other != index
    )


def _by_folder(slices: Sequence[Slice]) -> list[list[Slice]]:
    """An export may spread one series over folders; copies or versions of a series lie over each other."""
    folders = _grouped(slices, lambda piece: piece.file.parent)
    repeated = len(slices) - len(_by_place(slices))
    return folders if len(folders) > 1 and 2 * repeated >= min(map(len, folders)) else [list(slices)]


def _without_duplicates(slices: Sequence[Slice]) -> list[Slice]:
    kept = []
    for place in _by_place(slices):
        digests = [hashlib.sha256(hu.tobytes()).digest() for hu in slices_in_hu(place)] if len(place) > 1 else [b""]
        # Two acquisitions may both be blank at one position, and still be two.
        keys = [(digest, piece.acquisition, piece.position_lps) for digest, piece in zip(digests, place, strict=True)]
        kept += [piece for index, piece in enumerate(place) if keys[index] not in keys[:index]]
    return kept


def _by_acquisition(slices: Sequence[Slice]) -> list[list[Slice]]:
    """Phases that cover the same anatomy are scans of their own. Consecutive rotations of one scan are not."""
    places = _by_place(slices)
    if len(places) == 1:
        return [list(slices)]
    acquisitions = _grouped(slices, lambda piece: piece.acquisition)
    if min(map(len, acquisitions)) > 1 and _overlap(acquisitions, least=2):
        return [scan for acquisition in acquisitions for scan in _by_acquisition(acquisition)]
    if len({len(place) for place in places}) == 1:
        return [list(scan) for scan in zip(*places, strict=True)]
    return [list(slices)]


def _stacks(slices: Sequence[Slice]) -> list[DicomStack]:
    kept, stacks = _without_duplicates(slices), []
    for number, scan in enumerate(_by_acquisition(kept)):
        ordered = [piece for place in _by_place(scan) for piece in place]
        files, first = {piece.file for piece in ordered}, ordered[0]
        path = (
            first.file
            if len(files) == 1
            else next(folder for folder in first.file.parents if all(folder in file.parents for file in files))
        )
        identity = hashlib.sha256(
            repr((first.series_uid, first.series_number, first.shape, first.orientation_lps, number)).encode()
        )
        dropped = [f"{len(slices) - len(kept)} exact duplicate slices were dropped."] if len(kept) < len(slices) else []
        stacks.append(DicomStack(path, ordered, identity.hexdigest()[:16], dropped))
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
                (file.parent, str(refusal).replace(str(file), "")), (file, refusal.with_traceback(None))
            )
    return slices, list(problems.values())


def group_files(files: Iterable[Path]) -> tuple[list[DicomStack], list[Problem]]:
    """The scans among `files`, and what is wrong with those that belong to none."""
    slices, problems = _read_headers(files)
    damaged = {file.parent for file, problem in problems if isinstance(problem, DamagedFile)}
    spoilt = {_series_key(piece) for piece in slices if piece.file.parent in damaged}
    # A series may be missing its damaged file, so it is refused with it; a whole copy in another folder is not.
    stacks: list[DicomStack] = []
    for series in _grouped(slices, _series_key):
        for part in (part for geometry in _by_geometry(series) for part in _by_folder(geometry)):
            if _series_key(part[0]) in spoilt and any(piece.file.parent in damaged for piece in part):
                continue
            try:
                stacks += _stacks(part)
            except Refusal as refusal:
                problems.append((part[0].file.parent, refusal))
    return _without_reference_images(stacks, problems), problems


def _without_reference_images(stacks: Sequence[DicomStack], problems: list[Problem]) -> list[DicomStack]:
    """A lone image across the slices of its own series is the localizer that they were planned on."""
    normals = {stack.slices[0].series_uid: stack.slices[0].normal_lps for stack in stacks if len(stack.slices) > 2}
    scans = []
    for stack in stacks:
        first = stack.slices[0]
        if (
            len(stack.slices) == 1
            and first.series_uid
            and abs(normals.get(first.series_uid, first.normal_lps) @ first.normal_lps) < 0.5
        ):
            problems.append(
                (first.file, NotAScan(f"{first.file} is a localizer within its series. Give the axial slices."))
            )
        else:
            scans.append(stack)
    scouts = Counter(file.parent for file, problem in problems if "localizer" in str(problem).replace(str(file), ""))
    for stack in scans:
        if scouts[stack.slices[0].file.parent]:
            stack.warnings.append("A localizer (scout) in the same folder was left out.")
    return scans
