"""A case on its way through a bundle: first a `Listing` of where it lies, then the `Case` that a loader makes of that.

Both are dictionaries, since MONAI's transforms and MONAI Label pass dictionaries. A subject or a bundle that needs more
keys declares them in a subclass, beside the transform that sets them.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol, TypedDict, TypeVar, cast, runtime_checkable

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor

from .errors import Refusal
from .geometry import spacing_of


@dataclass
class Volume:
    """`values` (X, Y, Z) in real units, placed in the world by `affine_ras`, in millimetres.

    `header` is the file's own, from which a result takes its geometry. `doubt` says why the scan's left and right are
    unknown, if they are.
    """

    path: str
    values: np.ndarray
    affine_ras: np.ndarray
    header: Any = None
    doubt: str | None = None
    warnings: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return self.path

    @property
    def spacing_mm(self) -> tuple[float, ...]:
        return spacing_of(self.affine_ras)

    def describe_grid(self) -> str:
        size = "x".join(map(str, self.values.shape[:3]))
        spacing = "x".join(f"{step:.4g}" for step in self.spacing_mm)
        origin = ", ".join(f"{position:.1f}" for position in self.affine_ras[:3, 3])
        return f"{size} voxels of {spacing} mm from ({origin})"


@runtime_checkable
class FileSet(Protocol):
    """A scan that lies in several files, such as a DICOM series or a set of echoes. `path` names it to the user."""

    @property
    def path(self) -> Path: ...

    @property
    def files(self) -> Sequence[Path]: ...


# Where a loader takes an image from. A `Volume` is an array that was given to `predict`.
Source = str | Path | FileSet | Volume


def path_of(source: Source) -> Path:
    return Path(source if isinstance(source, str | Path) else source.path)


class Listing(TypedDict, total=False):
    """A case before it is loaded, as a finder or a datalist gives it. It has either `image` or `phantom`.

    Attributes:
        image: the scan.
        phantom: the seed of a generated scan.
        label: the reference that the result is scored against, or trained on.
        name: the results' place under the output folder; by default the file's name.
        sidecars: further files that decide the result.
        problem: why it cannot be done, if finding it already showed that.
        warnings: sentences for the report, if finding it already gave cause for any.
        patient: whose scan it is, for splitting a training set.
        weight: how much more or less often it is drawn in training.
    """

    image: Source
    phantom: int
    label: Source
    name: str
    sidecars: list[Path]
    problem: Refusal
    warnings: list[str]
    patient: str
    weight: float


class Case(TypedDict, total=False):
    """A loaded case. Its tensors are (channels, X, Y, Z), and each carries its affine.

    Attributes:
        source: the scan as it was read. The result goes back onto its grid.
        image: the scan and, at the end of pre-processing, the network's input.
        label: the reference, if there is one.
        pred: the network's output and, at the end of post-processing, the result.
        warnings: sentences for the report.
        measurements: figures by name, for the report and the table.
        made_by: the bundle and its version, for the headers of the result's files.
    """

    source: Volume
    image: MetaTensor
    label: MetaTensor
    pred: Tensor
    warnings: list[str]
    measurements: dict[str, Any]
    made_by: str


_Case = TypeVar("_Case", bound=Case)


def copy_case(case: _Case) -> _Case:
    """A copy that a transform may change, with warnings and measurements of its own."""
    shared: Case = case
    own = {"warnings": list(shared.get("warnings", ())), "measurements": dict(shared.get("measurements", {}))}
    return cast(_Case, {**shared, **own})


def plain(image: Tensor) -> Tensor:
    return image.as_subclass(Tensor)


def placed(values: Tensor, affine_ras: Any, like: Tensor | None = None) -> MetaTensor:
    """`values` (channels, X, Y, Z) as a MetaTensor. It remembers the grid that `like` was read on, or else its own."""
    affine = torch.as_tensor(np.asarray(affine_ras), dtype=torch.float64)
    own = {"spatial_shape": np.array(values.shape[1:]), "original_affine": affine.numpy(), "space": "RAS"}
    return MetaTensor(plain(values), meta={**getattr(like, "meta", own), "affine": affine})


def mean_measurements(cases: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """The mean of each numeric measurement, over the cases that have it."""
    columns: dict[str, list[float]] = {}
    for measurements in cases:
        for name, value in measurements.items():
            if isinstance(value, float):
                columns.setdefault(name, []).append(value)
    return {name: fmean(values) for name, values in columns.items()}


def finite(measurements: Mapping[str, Any]) -> dict[str, Any]:
    """JSON has no NaN, so a figure that is undefined becomes null."""
    return {name: None if isinstance(x, float) and not math.isfinite(x) else x for name, x in measurements.items()}
