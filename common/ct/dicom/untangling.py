"""Which of the slices that share their UIDs and their geometry make one scan. The manual states the rule."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from ...errors import Refusal
from ...formats.dicom.pixels import slices_in_hu
from ...formats.dicom.stack import SAME_PLACE_MM, DicomStack, Slice

Group = list[Slice]
_PAUSE_S = 2.0
_SHORTEST_RUN = 4  # that chance is unlikely to put in order


def grouped(slices: Iterable[Slice], key: Callable[[Slice], Hashable]) -> list[Group]:
    groups = defaultdict(list)
    for piece in slices:
        groups[key(piece)].append(piece)
    return list(groups.values())


def _number(piece: Slice) -> tuple[int, int]:
    return piece.instance_number, piece.frame


def _heights(slices: Sequence[Slice], like: Slice) -> np.ndarray:
    return np.array([piece.position_lps for piece in slices]) @ like.normal_lps


def _places(slices: Group) -> list[Group]:
    """The slices at each position, ascending along the normal, in the order of their instance numbers."""
    heights = _heights(slices, slices[0])
    order = np.argsort(heights, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(heights[order]) > SAME_PLACE_MM) + 1)
    return [sorted((slices[index] for index in run), key=_number) for run in runs]


def stacked(slices: Group) -> DicomStack:
    files = {piece.file for piece in slices}
    path = slices[0].file if len(files) == 1 else Path(os.path.commonpath({file.parent for file in files}))
    return DicomStack(path, [piece for place in _places(slices) for piece in place])


def is_volume(slices: Group, even: bool = False) -> bool:
    stack = DicomStack(Path(), [piece for place in _places(slices) for piece in place])
    try:
        stack.slice_indices()
    except Refusal:
        return False
    return stack.is_even or not even


def _overlap(parts: Sequence[Group]) -> bool:
    """Whether some part has two slices within the span of another. One may be a boundary that they share."""
    heights = [np.sort(_heights(part, parts[0][0])) for part in parts]
    return any(
        np.diff(np.searchsorted(theirs, (ours[0] - SAME_PLACE_MM, ours[-1] + SAME_PLACE_MM)))[0] >= 2
        for ours in heights
        for theirs in heights
        if theirs is not ours and theirs[0] < ours[-1] + 1 and ours[0] < theirs[-1] + 1
    )


def _numbered_in_order(slices: Group) -> bool:
    numbers = [_number(piece) for place in _places(slices) for piece in place]
    return len(set(numbers)) == len(numbers) and sorted(numbers) in (numbers, numbers[::-1])


def _numbers_repeat(slices: Group) -> bool:
    """A number that all share says nothing."""
    return 1 < len(set(map(_number, slices))) < len(slices)


def _tangled(slices: Group, how: str) -> Refusal:
    return Refusal(
        f"{stacked(slices).path}: {how}, and no header tells which belong together. Give each scan a folder of its own."
    )


def _by_folder(slices: Group) -> list[Group]:
    """An export may spread one series over folders, and an anonymiser may give two folders one series' UIDs."""
    depth = len(Path(os.path.commonpath({piece.file.parent for piece in slices})).parts)
    folders = grouped(slices, lambda piece: piece.file.parent.parts[depth : depth + 1])
    if len(folders) == 1:
        return folders
    places = _places(slices)
    distinct = [place[0] for place in places]
    if 2 * (len(slices) - len(places)) >= min(map(len, folders)):
        apart = True
    elif _numbered_in_order(distinct):
        apart = False
    elif not is_volume(distinct):
        apart = True
    elif _overlap(folders):
        apart = _numbers_repeat(distinct) or all(len(part) > 2 and is_volume(part, even=True) for part in folders)
    else:
        apart = _numbers_repeat(distinct) and not any(map(_numbers_repeat, folders))
        if apart and is_volume(distinct, even=True):
            raise Refusal(
                f"{stacked(slices).path}: its folders adjoin and share their UIDs, but each is numbered anew. "
                "Put them into one folder if they are one scan, or else run them one at a time."
            )
    return [scan for part in folders for scan in _by_folder(part)] if apart else [slices]


def _without_duplicates(slices: Group) -> Group:
    kept = []
    for place in _places(slices):
        digests = [hashlib.sha256(hu.tobytes()).digest() for hu in slices_in_hu(place)] if len(place) > 1 else [b""]
        # Two acquisitions may both be blank at one position, and still be two.
        keys = [
            (digest, piece.acquisition, piece.time_s, piece.position_lps)
            for digest, piece in zip(digests, place, strict=True)
        ]
        kept += [piece for index, piece in enumerate(place) if keys[index] not in keys[:index]]
    return kept


def _by_pauses(slices: Group) -> Iterator[list[Group]]:
    """The slices between the longest pauses in their acquisition, and then between all that stand out."""
    if all(piece.time_s is not None for piece in slices):
        ordered = sorted(slices, key=lambda piece: piece.time_s or 0)
        pauses = np.diff([piece.time_s or 0 for piece in ordered])
        for least in sorted({pauses.max() / 2, max(_PAUSE_S, 4 * float(np.median(pauses)))}, reverse=True):
            cuts = [0, *np.flatnonzero(pauses > max(least, 2 * float(np.median(pauses)))) + 1, len(ordered)]
            yield [ordered[start:stop] for start, stop in pairwise(cuts)]


def _by_sweeps(slices: Group, key: Callable[[Slice], tuple[object, ...]]) -> list[Group]:
    """The runs in which the slices, in the order of `key`, pass through the body without turning back."""
    if len(set(map(key, slices))) < len(slices):
        return [slices]
    ordered = sorted(slices, key=key)
    steps = np.diff(_heights(ordered, ordered[0]))
    sweeps = [[ordered[0]]]
    for at, piece in enumerate(ordered[1:]):
        if abs(steps[at]) <= SAME_PLACE_MM or (len(sweeps[-1]) > 1 and steps[at] * steps[at - 1] < 0):
            sweeps.append([])
        sweeps[-1].append(piece)
    by_chance = min(map(len, sweeps)) < _SHORTEST_RUN and [*map(len, sweeps)] != [len(_places(slices))] * len(sweeps)
    return [slices] if by_chance else sweeps


def _partitions(slices: Group) -> Iterator[tuple[list[Group], bool]]:
    """Ways to part the slices, the surest first, and whether the parts would be of different people or studies."""
    for at in range(len(slices[0].person)):
        yield grouped(slices, lambda piece, at=at: piece.person[at]), True  # type: ignore[misc]
    for at in range(len(slices[0].acquisition)):
        yield grouped(slices, lambda piece, at=at: piece.acquisition[at]), False  # type: ignore[misc]
    yield from ((parts, False) for parts in _by_pauses(slices))
    if abs(slices[0].normal_lps[2]) > 0.9999 and not is_volume(slices):
        yield grouped(slices, lambda piece: tuple(np.round(piece.position_lps[:2], 1))), False
    yield _by_sweeps(slices, _number), False
    if len(_places(slices)) >= _SHORTEST_RUN and not _numbered_in_order(slices) and _numbers_repeat(slices):
        yield _by_sweeps(slices, lambda piece: (piece.file.name, piece.frame)), False


def _are_scans(parts: Sequence[Group], slices: Group, personal: bool) -> bool:
    if len(parts) == 1 or min(map(len, parts)) < 2:
        return False
    # A fact that varies at random cuts a regular scan into ragged pieces.
    if is_volume(slices, even=True) and not all(is_volume(part, even=True) for part in parts):
        return False
    if personal or _overlap(parts):
        return not (_numbered_in_order(slices) and is_volume(slices, even=True) and min(map(len, parts)) < 3)
    distinct = [place[0] for place in _places(slices)]
    return _numbers_repeat(distinct) and not is_volume(distinct)


def _refuse_mixture(slices: Group) -> None:
    places = _places(slices)
    doubled = np.flatnonzero([len(place) > 1 for place in places])
    boundaries = all(len(places[at]) == 2 and 0 < at < len(places) - 1 for at in doubled)
    if not boundaries or (np.diff(doubled) == 1).any():
        raise _tangled(slices, "several images lie at each position, as of two phases or reconstructions")
    distinct = [place[0] for place in places]
    gaps = np.diff(_heights(distinct, slices[0]))
    alternate = len(gaps) > 4 and np.ptp(gaps[::2]) < 0.1 and np.ptp(gaps[1::2]) < 0.1 and abs(gaps[0] - gaps[1]) > 0.25
    twins = sum(_number(one) == _number(other) for one, other in pairwise(distinct))
    if alternate or (_numbers_repeat(distinct) and (3 * twins > len(distinct) or not is_volume(distinct))):
        raise _tangled(slices, "its slices are spaced or numbered as those of two scans are")


def _by_facts(slices: Group) -> list[Group]:
    if len(_places(slices)) == 1:
        return grouped(slices, lambda piece: piece.person)
    for parts, personal in _partitions(slices):
        if _are_scans(parts, slices, personal):
            return [scan for part in parts for scan in _by_facts(part)]
    _refuse_mixture(slices)
    return [slices]


def untangle(slices: Group) -> list[DicomStack]:
    """The scans among `slices`. Refuses where they are several, and cannot be told apart."""
    stacks = []
    for part in _by_folder(slices):
        kept = _without_duplicates(part)
        for scan in _by_facts(kept):
            places = _places(scan)
            stacks.append(stacked(scan if len(places) == 1 else [place[0] for place in places]))
            if len(kept) < len(part):
                stacks[-1].warnings.append(f"{len(part) - len(kept)} exact duplicate slices were dropped.")
            if shared := len(scan) - len(stacks[-1].slices):
                stacks[-1].warnings.append(
                    f"Consecutive acquisitions share {shared} of their positions; the later image at each was dropped."
                )
    return stacks
