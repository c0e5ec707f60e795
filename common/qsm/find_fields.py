"""Finding QSM cases: gradient-echo scans, and tissue fields with the mask and magnitude that are named after them."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..console import say_left_out
from ..errors import Refusal
from ..formats.datalist import datalist_of, read_split
from ..formats.files import case_name, split_name, walk
from ..formats.nifti import NIFTI_SUFFIXES
from ..formats.sidecar import sidecar_of
from ..options import choice
from ..running.ledger import without_results
from .find_echoes import find_echo_scans

DEMO_SEED = 0
_FIELD_WORD = re.compile(r"(?<![a-z])(?:(?:local|tissue)[-_]?)?field(?:map)?(?:[-_]local)?(?![a-z])")
# What stands in a companion's name where the field's has "field".
_COMPANION_WORDS = {
    "mask": ("mask", "brainmask", "brain_mask"),
    "magnitude": ("magnitude", "mag", "magn"),
    "label": ("chi_cosmos", "cosmos", "label"),
    "regions": ("regions", "dseg"),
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


def _named_case(field: Path, root: Path, roles: Iterable[str]) -> dict[str, Any]:
    companions = {role: _companion(field, role) for role in roles if role in _COMPANION_WORDS}
    return {**_case(field, companions), "name": case_name(field, root)}


def _search(root: Path, output_dir: _Path, given: Mapping[str, _Path]) -> list[dict[str, Any]]:
    files = without_results(walk(root), root, output_dir)
    niftis = list(filter(_is_nifti, files))
    if root.is_file():  # One echo stands for its whole scan.
        beside = find_echo_scans(filter(_is_nifti, root.parent.iterdir()), root.parent)
        cases = [case for case in beside if root in case["image"].files] or [_named_case(root, root, given)]
    else:
        cases = find_echo_scans(niftis, root)
        fields = [path for path in niftis if _FIELD_WORD.search(path.name.lower())]
        # A BIDS data set's own field maps, in fmap and in derivatives, are no tissue fields to invert.
        if cases:
            fields = [path for path in fields if not {"fmap", "derivatives"}.intersection(path.relative_to(root).parts)]
        cases += [_named_case(field, root, given) for field in fields]
    if not cases:
        raise Refusal(
            f"{root} holds no gradient-echo phase and no tissue field. Give NIfTI named by BIDS (part-phase) or by "
            "dcm2niix (_ph), pairs like a_field.nii.gz and a_mask.nii.gz, or --field and --mask."
        )
    chosen = {role: path for role, path in given.items() if path is not None}
    if len(cases) > 1 and chosen:
        raise Refusal(
            f"--{next(iter(chosen))} belongs to one case, and {root} holds {len(cases)}. Run them one at a time."
        )
    return [case | chosen for case in cases]


def find_fields(
    dataset_dir: _Path, output_dir: _Path, field: _Path, phantom: object = "field", **given: _Path
) -> list[dict[str, Any]]:
    """The cases under `dataset_dir`, or the one `field`, or else the demo `phantom`: its field, or its phase.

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
    from_phase = choice("phantom", phantom, ("field", "phase")) == "phase"
    return [{"phantom": DEMO_SEED, "from_phase": from_phase, "name": "phantom_phase" if from_phase else "phantom"}]


def find_labelled_fields(datalist: _Path, split: str | None, **options: _Path) -> list[dict[str, Any]]:
    """The cases of a datalist's `split`, or of `find_fields`, each of which must have a reference map."""
    if listed := datalist_of(datalist, options["dataset_dir"]):
        cases = read_split(listed, split, ("mask", "label"), options["dataset_dir"])
        return [_case(Path(case["image"]), case) for case in cases]
    cases = find_fields(**options)
    for case in cases:
        if "image" in case and "label" not in case:
            case["problem"] = Refusal(
                f"{getattr(case['image'], 'path', case['image'])} has no reference map. "
                "Give --label, or name it like the field with 'cosmos' for 'field'."
            )
    return cases


def with_cosmos(root: Path) -> list[dict[str, Any]]:
    """The tissue fields under `root` that have a reference map named after them."""
    cases = _search(root, None, dict.fromkeys(("mask", "magnitude", "label")))
    if labelled := [case for case in cases if "label" in case]:
        say_left_out([case for case in cases if "label" not in case], "no reference map")
        return labelled
    raise Refusal(f"{root} holds no field with a reference map. Name each like its field, with 'cosmos' for 'field'.")
