"""Telling from scans' paths whose they are. A doubt merges patients, which cannot leak, or else gives no answer."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .files import split_name

_NUMBER = r"[-_ ]?\d+"
_STATED = re.compile(rf"(?<![a-z\d])(sub-[a-z\d]+|(patient|pat|pt|p|subject|subj|sub|participant){_NUMBER})(?![a-z\d])")
# What names a thickness, a kernel, a date, a visit or a download, and no patient.
_OCCASION = re.compile(
    r"[\d.]+ ?mm([-_ ]?[bd]\d\d)?|(?<!\d)((19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d|\d\d[-.]\d\d[-.](19|20)\d\d)(?!\d)"
    rf"|(?<![a-z])(ses-[a-z\d]+|(batch|visit|session|timepoint|tp|day|week|month|year|site|run|phase|part){_NUMBER})"
)
_NO_NAME = re.compile(
    r"arterial|venous|portal|delayed|late|native|plain|(non)?contrast|pre|post|baseline|followup|sharp|soft|thin|thick"
    r"|(low|quarter|full|normal|routine)?(dose)?|[lqfn]d(ct)?|images?(t[rs])?|img|volume|vol|scans?|series|study|case|id"
    r"|ct|dicom|nifti|data|liver|abdomen|chest|head|brain|(local|tissue)?field(map)?|anat|train(ing)?|test|val"
)
_WORD = re.compile(r"(?P<word>[^\W\d_]+)?(?P<number>(?(word)[-_ ]?)\d+(\.\d+)*)?")
_LONG_ID = 3


def patient_key(patient: object) -> str:
    """Smith, `smith ` and SMITH are one person, and so are 7 and 007, which a spreadsheet makes of each other."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", " ".join(str(patient).casefold().split()))


def stated_patient(path: str | Path) -> str | None:
    """The word of `path` that says that it names a patient, such as sub-01 or patient7."""
    stated = _STATED.search(Path(path).as_posix().casefold())
    return stated[0] if stated else None


def _marks(path: str) -> tuple[list[str], list[tuple[str, str]]]:
    """The words in `path` that may be a patient's name or code, and its numbers, each after its word."""
    if stated := stated_patient(path):
        return [stated], []
    names, numbers = [], []
    for match in _WORD.finditer(_OCCASION.sub("/", path.casefold())):
        word, digits = match["word"] or "", (match["number"] or "").strip("-_ ")
        if not _NO_NAME.fullmatch(word):
            names.append(match[0] if len(word) <= 2 and match[0] == word + digits else word)
        if digits:
            numbers.append((match[0], "" if _NO_NAME.fullmatch(word) or len(digits) >= _LONG_ID else word))
    return names, numbers


def _joined(marks: Sequence[Sequence[str]]) -> list[str]:
    """A name for each scan, which it shares with all that it is linked to by a mark."""
    ids = {mark: len(marks) + at for at, mark in enumerate({patient_key(mark) for own in marks for mark in own})}
    links = np.array([(scan, ids[patient_key(mark)]) for scan, own in enumerate(marks) for mark in own]).T
    graph = coo_array((np.ones(links.shape[1]), tuple(links)), shape=(len(marks) + len(ids),) * 2)
    groups, names = connected_components(graph, directed=False)[1], {}  # type: ignore[var-annotated]
    return [names.setdefault(group, own[0]) for group, own in zip(groups, marks, strict=False)]


def patients_by_path(paths: Sequence[Path]) -> list[str] | None:
    """A patient for each of `paths`, or None where that cannot be told."""
    paths = [path.absolute().with_name(split_name(path.absolute())[0]) for path in paths]
    root = Path(os.path.commonpath([path.parent for path in paths]))
    found = [_marks(path.relative_to(root).as_posix()) for path in paths]
    shared = set.intersection(*({*names, *(text for text, _ in numbers)} for names, numbers in found))
    if len(paths) == 1 or any(map(stated_patient, shared)):
        return ["one"] * len(paths)
    marks = []
    for names, numbers in found:
        own = [name for name in names if name not in shared]
        # liver_1 and liver_2 are two patients, but smith_1 and smith_2 may be one. nnU-Net's folder has one scan each.
        counted = [text for text, name in numbers if text not in shared and (not name or root.name == "imagesTr")]
        marks.append(own or counted)
    if not all(marks):
        return None
    patients = _joined(marks)
    return patients if len(set(patients)) > 1 else None
