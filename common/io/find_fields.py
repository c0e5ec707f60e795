"""Finding QSM cases: tissue fields, each with the mask and magnitude that are named after it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import Refusal
from ..running.ledger import without_results
from .acquisition import sidecar_of
from .datalist import read_datalist
from .files import case_name, split_name, walk
from .nifti import NIFTI_SUFFIXES

DEMO_SEED = 0
_FIELD_WORD = re.compile(r"(?<![a-z])(?:(?:local|tissue)[-_]?)?field(?:map)?(?:[-_]local)?(?![a-z])")
# What stands in a companion's name where the field's has "field".
_COMPANION_WORDS = {
    "mask": ("mask", "brainmask", "brain_mask"),
    "magnitude": ("magnitude", "mag", "magn"),
    "label": ("chi_cosmos", "cosmos", "label"),
    "regions": ("regions",),
}
_Path = str | Path | None


def _is_nifti(path: Path) -> bool:
    return split_name(path)[1] in NIFTI_SUFFIXES


def _companion(field: Path, role: str) -> Path | None:
    name = split_name(field)[0].lower()
    for word in _COMPANION_WORDS[role]:
        wanted = _FIELD_WORD.sub(word, name) if _FIELD_WORD.search(name) else f"{name}_{word}"
        found = [path for path in field.parent.iterdir() if _is_nifti(path) and split_name(path)[0].lower() == wanted]
        if found:
            return min(found, key=lambda path: (split_name(path)[1] != split_name(field)[1], path))
    return None


def _case(field: Path, given: Mapping[str, _Path]) -> dict[str, Any]:
    sidecars = [sidecar_of(field)] if sidecar_of(field).is_file() else []
    return {"image": field, "sidecars": sidecars, **{role: path for role, path in given.items() if path is not None}}


def _search(root: Path, output_dir: _Path, given: Mapping[str, _Path]) -> list[dict[str, Any]]:
    files = without_results(walk(root), root, output_dir)
    fields = (
        files
        if root.is_file()
        else [path for path in files if _is_nifti(path) and _FIELD_WORD.search(path.name.lower())]
    )
    if not fields:
        raise Refusal(
            f"{root} holds no tissue field. Name each case's files like a_field.nii.gz and a_mask.nii.gz, "
            "or give --field and --mask."
        )
    if len(fields) > 1 and (shared := [role for role, path in given.items() if path is not None]):
        raise Refusal(f"--{shared[0]} belongs to one case, and {root} holds {len(fields)}. Run them one at a time.")
    cases = []
    for field in fields:
        found = {
            role: path or (_companion(field, role) if role in _COMPANION_WORDS else None)
            for role, path in given.items()
        }
        cases.append({**_case(field, found), "name": case_name(field, root)})
    return cases


def find_fields(dataset_dir: _Path, output_dir: _Path, field: _Path, **given: _Path) -> list[dict[str, Any]]:
    """The cases under `dataset_dir`, or the one `field`, or else the demo phantom.

    `given` has each kind of companion that is wanted (mask, magnitude, ...), with the user's path for it or None.
    """
    if field is not None and dataset_dir is not None:
        raise Refusal("Both --field and --dataset_dir were given. Give one of them.")
    if field is not None:
        return [_case(Path(field), given)]
    if dataset_dir is not None:
        return _search(Path(str(dataset_dir)), output_dir, given)
    if stray := [role for role, path in given.items() if path is not None]:
        raise Refusal(f"--{stray[0]} was given without a field. Give --field too.")
    return [{"phantom": DEMO_SEED}]


def find_labelled_fields(datalist: _Path, split: str, **options: _Path) -> list[dict[str, Any]]:
    """The cases of a datalist's `split`, or of `find_fields`, each of which must have a reference map."""
    if datalist is not None:
        listed = read_datalist(datalist, [split], ("mask", "label"), options["dataset_dir"])
        return [_case(Path(case["image"]), case) for case in listed]
    cases = find_fields(**options)
    for case in cases:
        if "image" in case and "label" not in case:
            case["problem"] = Refusal(
                f"{case['image']} has no reference map. "
                "Give --label, or name it like the field with 'cosmos' for 'field'."
            )
    return cases
