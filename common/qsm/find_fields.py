"""Finding QSM cases: gradient-echo scans, and tissue fields with the mask and magnitude that are named after them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..case import path_of
from ..console import say_left_out
from ..errors import Refusal
from ..formats.datalist import datalist_of, read_split
from ..formats.dicom.facts import with_description
from ..formats.files import NIFTI_SUFFIXES, case_name, split_name, walk
from ..formats.sidecar import sidecars_of
from ..formats.strays import sort_out
from ..options import choice
from ..running.earlier_results import among_results
from .echoes import EchoFiles
from .find_echoes import find_echo_scans, is_named_as_an_echo, listing_of

DEMO_SEED = 0
OPTIONAL_COLUMNS = ("magnitude", "reference", "regions", "field_unit", "field_strength", "echo_times", "b0_direction")
_FIELD_WORD = re.compile(r"(?<![a-z])(?:(?:local|tissue)[-_]?)?field(?:map)?(?:[-_]local)?(?![a-z])")
# What stands in a companion's name where the field's has "field".
_COMPANION_WORDS = {
    "mask": ("mask", "brainmask", "brain_mask"),
    "magnitude": ("magnitude", "mag", "magn"),
    "label": ("chi_cosmos", "cosmos", "label"),
    "regions": ("regions", "dseg"),
}
_Path = str | Path | None
_Index = Mapping[tuple[Path, str], list[Path]]  # files by their folder and their name in lower case


def _is_nifti(path: Path) -> bool:
    return split_name(path)[1] in NIFTI_SUFFIXES


def _by_name(files: Iterable[Path]) -> _Index:
    index = defaultdict(list)
    for file in files:
        index[file.parent, split_name(file)[0].lower()].append(file)
    return index


def _companion(field: Path, role: str, index: _Index) -> Path | None:
    name = split_name(field)[0].lower()
    for word in _COMPANION_WORDS[role]:
        wanted = _FIELD_WORD.sub(word, name) if _FIELD_WORD.search(name) else f"{name}_{word}"
        if found := index.get((field.parent, wanted)):
            return min(found, key=lambda path: (split_name(path)[1] != split_name(field)[1], path))
    return None


def _given(paths: Mapping[str, Any]) -> Any:
    return {role: path for role, path in paths.items() if path is not None}


def _field_case(field: Path, given: Mapping[str, Any]) -> Any:
    return {"image": field, "sidecars": sidecars_of(field), **_given(given)}


def _named_case(field: Path, root: Path, roles: Iterable[str], index: _Index) -> Any:
    companions = {role: _companion(field, role, index) for role in roles if role in _COMPANION_WORDS}
    return {**_field_case(field, companions), "name": case_name(field, root)}


def _cases_among(files: list[Path], root: Path, roles: Iterable[str]) -> list[Any]:
    niftis = list(filter(_is_nifti, files))
    cases: list[Any] = find_echo_scans(niftis, root)
    # A scanner's protocol may be named gre_field_mapping, and a BIDS data set has field maps of its own.
    taken = {file for case in cases for file in case["image"].files}
    not_fields = {"fmap", "derivatives"} if cases else set()
    fields = [
        path
        for path in niftis
        if _FIELD_WORD.search(path.name.lower())
        and not (path in taken or is_named_as_an_echo(path) or not_fields.intersection(path.relative_to(root).parts))
    ]
    index = _by_name(niftis)
    cases += [_named_case(field, root, roles, index) for field in fields]
    others = [file for file in files if not _is_nifti(file) and "sourcedata" not in file.relative_to(root).parts]
    dicom, strays = sort_out(others)
    if dicom:
        from .dicom import find_dicom_scans  # Only DICOM needs pydicom and dcm2niix.

        cases += find_dicom_scans(dicom, root)
    return cases + strays


def _search(root: Path, output_dir: _Path, given: Mapping[str, _Path]) -> list[Any]:
    files = list(walk(root))
    cases: list[Any]
    if root.is_file() and _is_nifti(root):  # One echo stands for its whole scan.
        beside = list(filter(_is_nifti, root.parent.iterdir()))
        cases = [case for case in find_echo_scans(beside, root.parent) if root in getattr(case["image"], "files", ())]
        cases = cases or [_named_case(root, root, given, _by_name(beside))]
    else:
        cases = among_results(
            lambda kept: _cases_among(kept, root.parent if root.is_file() else root, given), files, root, output_dir
        )
    if not cases:
        raise Refusal(
            f"{root} holds no gradient-echo phase and no tissue field. Give DICOM, NIfTI named by BIDS (part-phase) "
            "or by dcm2niix (_ph), pairs like a_field.nii.gz and a_mask.nii.gz, or --phase or --field."
        )
    scans = sum("problem" not in case for case in cases)
    if (chosen := _given(given)) and scans > 1:
        raise Refusal(f"--{next(iter(chosen))} belongs to one case, and {root} holds {scans}. Run them one at a time.")
    return [case | chosen for case in cases]


def find_fields(
    dataset_dir: _Path,
    output_dir: _Path,
    field: _Path,
    phase: _Path = None,
    phantom: object = "field",
    series: object = None,
    **given: _Path,
) -> list[Any]:
    """The cases under `dataset_dir`, or the one `field` or `phase`, or else the demo `phantom`.

    `given` has each kind of companion that is wanted (mask, magnitude, ...), with the user's path for it or None.
    """
    if len(inputs := _given({"field": field, "phase": phase, "dataset_dir": dataset_dir})) > 1:
        raise Refusal(f"Both --{' and --'.join(list(inputs)[:2])} were given. Give one of them.")
    if field is not None:
        return [_field_case(Path(field), given)]
    if phase is not None:
        if (magnitude := given.pop("magnitude", None)) is None:
            raise Refusal("--phase was given without its magnitude. Give --magnitude too.")
        return [listing_of(EchoFiles((Path(phase),), (Path(magnitude),))) | _given(given)]
    if dataset_dir is not None:
        return with_description(_search(Path(str(dataset_dir)), output_dir, given), series)
    if stray := [role for role, path in given.items() if path is not None]:
        raise Refusal(f"--{stray[0]} was given without a field. Give --field or --phase too.")
    from_phase = choice("phantom", phantom, ("field", "phase")) == "phase"
    return [{"phantom": DEMO_SEED, "from_phase": from_phase, "name": "phantom_phase" if from_phase else "phantom"}]


def find_labelled_fields(datalist: _Path, split: str | None, **options: _Path) -> list[Any]:
    """The cases of a datalist's `split`, or of `find_fields`, each of which must have a reference map."""
    if listed := datalist_of(datalist, options["dataset_dir"]):
        cases = read_split(listed, split, ("mask", "label"), options["dataset_dir"], OPTIONAL_COLUMNS)
        return with_description([_field_case(path_of(case["image"]), case) for case in cases], options["series"])
    cases = find_fields(**options)
    for case in cases:
        if "image" in case and "label" not in case and "problem" not in case:
            case["problem"] = Refusal(
                f"{path_of(case['image'])} has no reference map. "
                "Give --label, or name it like the field with 'cosmos' for 'field'."
            )
    return cases


def with_cosmos(root: Path) -> list[Any]:
    """The tissue fields under `root` that have a reference map named after them."""
    cases = _search(root, None, dict.fromkeys(("mask", "magnitude", "label")))
    if labelled := [case for case in cases if "label" in case]:
        say_left_out([case for case in cases if "label" not in case and "problem" not in case], "no reference map")
        return labelled
    raise Refusal(f"{root} holds no field with a reference map. Name each like its field, with 'cosmos' for 'field'.")
