"""Finding the CT scans in a file, a DICOM folder or a tree."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..case import Listing, Source
from ..console import progress_bar, say
from ..errors import NotAScan, Refusal
from ..formats.dicom.facts import with_description
from ..formats.files import case_name, detached_data, split_name, walk
from ..formats.strays import Unopened, sort_out
from ..running.earlier_results import among_results
from ..running.ledger import LEDGER_FOLDER
from .reformats import without_reformats

DEMO_SEED = 0
_PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif")
_Path = str | Path | None


def _dicom_cases(files: Sequence[Path], root: Path) -> list[Listing]:
    from .dicom.grouping import group_files  # The NIfTI path must work without pydicom 3.

    with progress_bar("reading headers", len(files), "file", delay_s=1) as bar:
        stacks, problems = group_files(file for file in files if bar.update() or True)
    sharing = Counter(stack.path for stack in stacks)
    cases: list[Listing] = []
    for stack in stacks:
        name = re.sub(r"\.(dcm|dicom|ima)$", "", case_name(stack.path, root), flags=re.IGNORECASE)
        number = stack.slices[0].series_number
        cases.append(
            {
                "image": stack,
                "name": f"{name}_series{number}" if sharing[stack.path] > 1 and number is not None else name,
            }
        )
    cases += ({"image": path, "problem": problem} for path, problem in problems)
    return cases


def _why_no_scan(root: Path, files: Sequence[Path]) -> Refusal:
    if {file.suffix.lower() for file in files}.intersection(_PICTURES) and not (root / LEDGER_FOLDER).exists():
        return Refusal(
            f"{root}: PNG, JPEG and other pictures have lost their HU and geometry. Give the DICOM or NIfTI scan."
        )
    if not files:
        return Refusal(f"{root} is empty. Give a folder of scans.")
    return Refusal(f"{root} holds no scan, other than any earlier results. Give DICOM, NIfTI, NRRD or MetaImage.")


def _cases_among(files: list[Path], root: Path) -> list[Listing]:
    cases: list[Listing] = [
        {"image": file, "name": case_name(file, root), "sidecars": detached_data(file)}
        for file in files
        if split_name(file)[1]
    ]
    data_files = {file for case in cases for file in case["sidecars"]}
    dicom, strays = sort_out(file for file in files if not split_name(file)[1] and file not in data_files)
    return cases + (_dicom_cases(dicom, root) if dicom else []) + strays


def find_scans(
    dataset_dir: _Path, output_dir: _Path = None, series: object = None, reformats: bool = True
) -> list[Listing]:
    """A case for each scan at `dataset_dir`, and for what only looks like one. With None, the demo phantom.

    Scans that do not fit the pattern `series` are ignored, and without `reformats` so is one beside its source.
    """
    if dataset_dir is None:
        return [{"phantom": DEMO_SEED}]
    root = Path(str(dataset_dir))
    root = root.parent if root.name.upper() == "DICOMDIR" and root.is_file() else root
    files = list(walk(root))
    cases = among_results(lambda kept: _cases_among(kept, root), files, root, output_dir)
    if len(cases) == 1 and isinstance(cases[0].get("problem"), Unopened):
        raise cases[0]["problem"]
    if not cases:
        raise _why_no_scan(root, files)
    cases = with_description(cases, series)
    return cases if reformats else without_reformats(cases)


def usable_scans(root: Path, cases: list[Listing] | None = None) -> list[Listing]:
    """The `cases` at `root`, less scouts, reports and archives. Refuses if anything else is amiss."""
    cases = cases or find_scans(root)
    problems = [case["problem"] for case in cases if "problem" in case]
    for problem in problems:
        if len(problems) == len(cases) or not isinstance(problem, (NotAScan, Unopened)):
            raise problem
        if isinstance(problem, Unopened):
            say(f"Left out: {problem}")
    return [case for case in cases if "problem" not in case]


def the_one_scan(root: Path) -> Source:
    cases = usable_scans(root)
    if len(cases) > 1:
        raise Refusal(f"{root} holds {len(cases)} scans where one is wanted. Give each a folder of its own.")
    return cases[0]["image"]
