"""One call from a path or an array to a bundle's result, with no files written."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
import torch
from monai.bundle import ConfigParser

from .case import Volume, finite, plain
from .catalogue import bundle_path, config_files, read_config
from .errors import NotAScan, Refusal, find_refusal
from .formats.arrays import place_array, volume_of
from .formats.dicom.stack import DicomStack
from .formats.files import FILE_KEYS
from .options import path_from
from .running.checking import checked_options

_ABOUT_FILES = {"dataset_dir", "output_dir", "output_format", "overwrite", "dry_run", "identifiers"}


@dataclass
class Result:
    """`values` lie voxel for voxel on the input: an array's own axes, or a file's (X, Y, Z) as `affine` places them."""

    values: np.ndarray
    affine: np.ndarray
    measurements: dict[str, Any]
    warnings: list[str]


def _is_path(value: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(value, str | os.PathLike)


def _parser(name: str, variant: str | None, options: dict[str, Any]) -> ConfigParser:
    """A bare parser: MONAI's workflow would take over the caller's logging."""
    if about_files := sorted(_ABOUT_FILES.intersection(options)):
        raise Refusal(
            f"predict takes one scan and writes nothing, so it has no {about_files[0]}. Use monai.bundle.run."
        )
    parser = ConfigParser()
    parser.read_config(config_files(name, "inference", variant=variant))
    # As text, a path that starts with $ or @ would be taken for an expression.
    paths = {key: path_from(key, options[key]) for key in ("weights", *FILE_KEYS) if _is_path(options.get(key))}
    parser.update({**options, **paths, "bundle_root": bundle_path(name)})
    parser.update(checked_options(parser.get(), bundle_path(name) / "configs", ["inference.json", "evaluate.json"]))
    return parser


def _case_at(path: Path, parser: ConfigParser) -> dict[str, Any]:
    parser.update({"dataset_dir": path, "output_dir": None})
    found = parser.get_parsed_content("cases")
    cases = [case for case in found if not isinstance(case.get("problem"), NotAScan)] or found[:1]
    if problem := next((case["problem"] for case in cases if "problem" in case), None):
        raise problem
    if len(cases) > 1:
        raise Refusal(f"{path} holds {len(cases)} scans, and predict takes one. Use monai.bundle.run for a cohort.")
    return dict(cases[0])


def _predict(name: str, scan: Any, geometry: dict[str, Any], variant: str | None, options: dict[str, Any]) -> Result:
    companions = {key: options[key] for key in FILE_KEYS if options.get(key) is not None}
    arrays = {key: value for key, value in companions.items() if not _is_path(value)}
    parser = _parser(name, variant, {key: value for key, value in options.items() if key not in arrays})
    if _is_path(scan):
        if arrays or any(value is not None for value in geometry.values()):
            raise Refusal(f"{scan} is a path, so its file gives the geometry. Give only paths with it, or only arrays.")
        case, shape = _case_at(path_from("scan", scan), parser), None
    else:
        inputs = read_config(name, "metadata")["network_data_format"]["inputs"]["image"]
        affine_ras, doubts = place_array(scan, **geometry, oriented=len(inputs["spatial_shape"]) == 3)
        volumes = {
            key: volume_of(f"the {key} array", value, affine_ras) for key, value in (arrays | {"image": scan}).items()
        }
        case, shape = {**volumes, "warnings": doubts}, tuple(np.shape(scan))
    parser["cases"] = []
    evaluator = parser.get_parsed_content("evaluator", lazy=False)
    evaluator.dataset.data = [companions | case]
    done = evaluator.predict(0)
    source: Volume = done["source"]
    if isinstance(source.header, DicomStack) and not source.header.is_even:
        done["warnings"].append("The slices are unevenly spaced. The values lie on them, so the affine is approximate.")
    values = plain(done["pred"])[0].numpy()
    return Result(
        values.reshape(shape or values.shape), source.affine_ras, finite(done["measurements"]), done["warnings"]
    )


def predict(
    name: str,
    scan: str | os.PathLike[str] | np.ndarray | torch.Tensor,
    spacing_mm: Sequence[float] | None = None,
    *,
    axes: str | None = None,
    affine: Any = None,
    variant: str | None = None,
    **options: Any,
) -> Result:
    """Run the bundle `name` on one scan, with all its pre- and post-processing. Bad input raises a `Refusal`.

    Args:
        name: such as `mdcnn`.
        scan: a file, a DICOM folder, or an array: a CT in HU or a tissue field, 3D or for a denoiser also 2D.
        spacing_mm: along each of an array's axes.
        axes: where each of those axes runs to: `RAS` for right, anterior, superior, or `SPL` for SimpleITK's arrays.
        affine: from an array's indices to RAS millimetres, as in nibabel, in place of both. A MetaTensor has its own.
        variant: an overlay in `configs/variants`, which needs `weights`.
        options: the bundle's, as on the command line. `mask`, `magnitude` and `label` may be arrays like `scan`.
    """
    try:
        return _predict(name, scan, {"spacing_mm": spacing_mm, "axes": axes, "affine": affine}, variant, options)
    except Exception as error:
        if (refusal := find_refusal(error)) is None:
            raise
    raise refusal from None
