"""The dictionary that carries a case through a bundle, and the tensors in it.

Beside its images, a case holds `warnings` (sentences) and `measurements` (numbers by name), which go into the report.
"""

import math
from collections.abc import Hashable, Iterable, Mapping
from statistics import fmean
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor

Case = dict[Hashable, Any]


def copy_case(data: Mapping[Hashable, Any]) -> Case:
    """A copy that a transform may change, with warnings and measurements of its own."""
    return {**data, "warnings": list(data.get("warnings", ())), "measurements": dict(data.get("measurements", {}))}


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
