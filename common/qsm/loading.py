"""Loading a QSM case."""

from collections.abc import Hashable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from monai.transforms import MapTransform
from torch import Tensor

from ..case import Untyped, Volume, copy_untyped, placed
from ..errors import Refusal
from . import field_files
from .acquisition import Acquisition
from .echoes import EchoFiles, read_echoes
from .simulation.brain_scan import simulate_any_brain, simulate_brain
from .simulation.gradient_echo import ECHO_TIMES_S, simulate_echoes

_Loaded = tuple[Volume, tuple[float, ...], dict[str, Tensor]]


class LoadFieldd(MapTransform):
    """Reads the tissue field `image`, its `mask`, and any `magnitude`, `reference`, `label` and `regions`.

    Each becomes (1, X, Y, Z) on the field's grid, and the field is in ppm. `b0_ras` is set to the main field's
    direction in the world, and `source` to the field's `Volume`. If `image` is a scan's `EchoFiles`, the case gets
    `phases`, `magnitudes` and `acquisition` for `TissueFieldd`. A case that has `phantom` (a seed) in place of files is
    simulated. The arguments override the sidecars, and a case's own keys of those names override both.
    """

    def __init__(
        self, field_unit: Any = None, field_strength: Any = None, echo_times: Any = None, b0_direction: Any = None
    ) -> None:
        super().__init__("image")
        self.acquisition = Acquisition.checked(field_unit, field_strength, echo_times, b0_direction)

    def __call__(self, data: Mapping[Hashable, Any]) -> Untyped:
        case = copy_untyped(data)
        options = Acquisition.checked(**{key: case.get(key, value) for key, value in asdict(self.acquisition).items()})
        if "phantom" in case:
            source, b0_direction, volumes = self._simulate(case)
        else:
            read = self._read_phase if isinstance(case["image"], EchoFiles) else self._read_field
            source, b0_direction, volumes = read(case, options)
            volumes |= self._read_companions(case, source, volumes.get("mask"))
        case.update({key: placed(values[None], source.affine_ras) for key, values in volumes.items()})
        case["b0_ras"] = (source.affine_ras[:3, :3] / source.spacing_mm) @ b0_direction
        case["source"] = source
        case["warnings"] += source.warnings
        return case

    @staticmethod
    def _simulate(case: Untyped) -> _Loaded:
        scan = (simulate_any_brain if case.get("varied") else simulate_brain)(case["phantom"])
        volumes = {"image": scan.field_ppm, "mask": scan.mask, "magnitude": scan.magnitude, "label": scan.chi_ppm}
        if case.get("from_phase"):
            head = {key: torch.nn.functional.pad(values, [12] * 6) for key, values in volumes.items()}
            case["phases"], case["magnitudes"] = simulate_echoes(
                head["image"], head["magnitude"], head["mask"], scan.spacing_mm, scan.b0_direction
            )
            case["acquisition"], volumes = Acquisition("rad", 3.0, ECHO_TIMES_S), {"label": head["label"]}
        return Volume("phantom", volumes["label"].numpy(), np.diag([*scan.spacing_mm, 1.0])), scan.b0_direction, volumes

    @staticmethod
    def _read_field(case: Untyped, options: Acquisition) -> _Loaded:
        field = field_files.read_mri(case["image"])
        if case.get("mask") is None:
            raise Refusal(
                f"{field.path} has no brain mask. Give --mask, or name it like the field with 'mask' for 'field'."
            )
        acquisition = options.completed_by_sidecar(field.path)
        b0_direction = field_files.b0_along_axes(field, acquisition)
        mask = field_files.measured_part(field, field_files.read_mask(case["mask"], field))
        field_files.check_extent(field, mask)
        volumes = {"image": field_files.to_ppm(field, mask, acquisition), "mask": mask}
        if case.get("magnitude") is not None:
            volumes["magnitude"] = field_files.read_companion(case["magnitude"], field, mask)
            if (volumes["magnitude"] < 0).sum() > 0.01 * mask.sum():
                raise Refusal(
                    f"{case['magnitude']} has negative values, so it is not a magnitude image. Check the files' order."
                )
        return field, b0_direction, volumes

    @staticmethod
    def _read_phase(case: Untyped, options: Acquisition) -> _Loaded:
        grid, case["phases"], case["magnitudes"], case["acquisition"] = read_echoes(case["image"], options)
        volumes = {"mask": field_files.read_mask(case["mask"], grid)} if "mask" in case else {}
        return grid, field_files.b0_along_axes(grid, case["acquisition"]), volumes

    @staticmethod
    def _read_companions(case: Untyped, source: Volume, mask: Tensor | None) -> dict[str, Tensor]:
        mask = torch.ones(source.values.shape, dtype=torch.bool) if mask is None else mask
        volumes = {
            key: field_files.read_companion(case[key], source, mask) for key in ("label", "regions") if case.get(key)
        }
        if "regions" in volumes and volumes["regions"].frac().any():
            raise Refusal(
                f"{case['regions']} has fractions, so it is no label image. Resample it by nearest neighbour."
            )
        if case.get("reference") is not None:
            volumes["reference"] = field_files.read_mask(case["reference"], source) & mask
            if not volumes["reference"].any():
                raise Refusal(
                    f"{case['reference']}: the reference region lies outside the brain mask. Give one inside it."
                )
            case["reference_path"] = case["reference"]
        return volumes
