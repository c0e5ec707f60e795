"""Telling a reformat from a scan of its own."""

from collections import defaultdict

from ..case import Listing
from ..errors import NotAScan
from ..formats.dicom.stack import DicomStack, Slice

_AXIAL, _SAME_ACQUISITION_S = 0.8, 20


def _is_reformat(piece: Slice) -> bool:
    return piece.reformatted or abs(piece.normal_lps[2]) < _AXIAL


def _may_be_one_acquisition(one: Slice, other: Slice) -> bool:
    """Two phases have other numbers or other times. A reformat may have either anew, but seldom both."""
    numbers, times = (one.acquisition_number, other.acquisition_number), (one.time_s, other.time_s)
    other_time = times[0] is not None and times[1] is not None and abs(times[0] - times[1]) > _SAME_ACQUISITION_S
    other_number = None not in numbers and numbers[0] != numbers[1]
    return not (other_number and (other_time or None in times))


def without_reformats(cases: list[Listing]) -> list[Listing]:
    """`cases`, with each reformat ignored whose axial series is among them: it would be the same liver again."""
    stacks = [
        (case, stack) for case in cases if "problem" not in case and isinstance(stack := case.get("image"), DicomStack)
    ]
    sources = defaultdict(list)
    for case, stack in stacks:
        if not _is_reformat(first := stack.slices[0]) and len(stack.slices) > 1 and first.owners.study_uid:
            sources[first.owners[:3], first.person].append((case["name"], first))
    for case, stack in stacks:
        first = stack.slices[0]
        candidates = sources[first.owners[:3], first.person] if _is_reformat(first) else []
        if name := next((name for name, other in candidates if _may_be_one_acquisition(first, other)), None):
            case["problem"] = NotAScan(
                f"{stack.path}: {case['name']} is a reformat of {name}. Give it alone, if it is wanted."
            )
    return cases
