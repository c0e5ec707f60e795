"""Finding the CT scans in a file, a DICOM folder or a tree."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..console import progress_bar
from ..errors import NotAScan, Refusal
from ..formats.dicom.stack import DicomStack
from ..formats.files import case_name, detached_data, split_name, walk
from ..running.ledger import without_results

DEMO_SEED = 0
_PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif")
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".xz", ".bz2", ".7z", ".rar")
_DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
_Path = str | Path | None


def _is_dicom(path: Path) -> bool:
    """By its first bytes or, so that a damaged slice is not overlooked, by its name."""
    if path.suffix.lower() in _DICOM_SUFFIXES:
        return True
    try:
        with path.open("rb") as stream:
            start = stream.read(132)
    except OSError as error:
        raise Refusal(f"{path} cannot be read ({error.strerror}). Mend it, or move it away.") from None
    # With no preamble, a file starts with an element of group 2 or 8.
    bare = start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:4] == b"\x00"
    unnamed = not path.suffix[1:].isalpha() and any(character.isdigit() for character in path.name)
    return start[128:] == b"DICM" or bare or (unnamed and not start.strip(b"\x00"))


def _dicom_cases(files: Sequence[Path], root: Path) -> list[dict[str, Any]]:
    from .dicom.grouping import group_files  # The NIfTI path must work without pydicom 3.

    with progress_bar("reading headers", len(files), "file", delay_s=1) as bar:
        stacks, problems = group_files(file for file in files if bar.update() or True)
    sharing = Counter(stack.path for stack in stacks)
    cases: list[dict[str, Any]] = []
    for stack in stacks:
        name = re.sub(r"\.(dcm|dicom|ima)$", "", case_name(stack.path, root), flags=re.IGNORECASE)
        number = stack.slices[0].series_number
        cases.append(
            {
                "image": stack,
                "name": f"{name}_series{number}" if sharing[stack.path] > 1 and number is not None else name,
            }
        )
    return cases + [{"image": path, "problem": problem} for path, problem in problems]


def _why_no_scan(root: Path, files: Sequence[Path]) -> Refusal:
    suffixes = {file.suffix.lower() for file in files}
    if suffixes.intersection(_PICTURES):
        return Refusal(
            f"{root}: PNG, JPEG and other pictures have lost their HU and geometry. Give the DICOM or NIfTI scan."
        )
    if suffixes.intersection(_ARCHIVES):
        return Refusal(f"{root}: archives are not opened. Unpack it, and give the folder.")
    if not files:
        return Refusal(f"{root} is empty, or holds only this run's earlier results. Give a folder of scans.")
    return Refusal(f"{root} holds no scan. Give DICOM, NIfTI, NRRD or MetaImage.")


def find_scans(dataset_dir: _Path, output_dir: _Path = None) -> list[dict[str, Any]]:
    """A case for each scan at `dataset_dir`, and for what only looks like one. With None, the demo phantom."""
    if dataset_dir is None:
        return [{"phantom": DEMO_SEED}]
    root = Path(str(dataset_dir))
    files = without_results(walk(root), root, output_dir)
    cases: list[dict[str, Any]] = [
        {"image": file, "name": case_name(file, root), "sidecars": detached_data(file)}
        for file in files
        if split_name(file)[1]
    ]
    data_files = {file for case in cases for file in case["sidecars"]}
    if dicom := [file for file in files if not split_name(file)[1] and file not in data_files and _is_dicom(file)]:
        cases += _dicom_cases(dicom, root)
    if not cases:
        raise _why_no_scan(root, files)
    return cases


def usable_scans(root: Path) -> list[dict[str, Any]]:
    """The scans at `root`, less scouts and reports. Refuses if anything else is amiss, or nothing is left."""
    cases = find_scans(root)
    problems = [case["problem"] for case in cases if "problem" in case]
    for problem in problems:
        if len(problems) == len(cases) or not isinstance(problem, NotAScan):
            raise problem
    return [case for case in cases if "problem" not in case]


def the_one_scan(root: Path) -> DicomStack | Path:
    cases = usable_scans(root)
    if len(cases) > 1:
        raise Refusal(f"{root} holds {len(cases)} scans where one is wanted. Give each a folder of its own.")
    return cases[0]["image"]
