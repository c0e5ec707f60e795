"""Loading a QSM case."""

from collections.abc import Hashable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from monai.transforms import MapTransform
from torch import Tensor

from ..errors import Refusal
from ..io import tissue_field
from ..io.acquisition import Acquisition
from ..io.volume import Volume
from ..simulation.brain_scan import simulate_any_brain, simulate_brain
from .cases import Case, copy_case, placed


class LoadFieldd(MapTransform):
    """Reads the tissue field `image`, its `mask`, and any `magnitude`, `reference`, `label` and `regions`.

    Each becomes (1, X, Y, Z) on the field's grid, and the field is in ppm. `b0_ras` is set to the main field's
    direction in the world, and `source` to the field's `Volume`. A case that has `phantom` (a seed) in place of files
    is simulated. The arguments override the field's sidecar, and a case's own keys of those names override both.
    """

    def __init__(
        self, field_unit: Any = None, field_strength: Any = None, echo_times: Any = None, b0_direction: Any = None
    ) -> None:
        super().__init__("image")
        self.acquisition = Acquisition.checked(field_unit, field_strength, echo_times, b0_direction)

    def __call__(self, data: Mapping[Hashable, Any]) -> Case:
        case = copy_case(data)
        source, b0_direction, volumes = self._simulate(case) if "phantom" in case else self._read(case)
        case.update({key: placed(values[None], source.affine_ras) for key, values in volumes.items()})
        case["b0_ras"] = (source.affine_ras[:3, :3] / source.spacing_mm) @ b0_direction
        case["source"] = source
        case["warnings"] += source.warnings
        return case

    @staticmethod
    def _simulate(case: Case) -> tuple[Volume, tuple[float, ...], dict[str, Tensor]]:
        scan = (simulate_any_brain if case.get("varied") else simulate_brain)(case["phantom"])
        source = Volume("phantom", scan.field_ppm.numpy(), np.diag([*scan.spacing_mm, 1.0]))
        volumes = {"image": scan.field_ppm, "mask": scan.mask, "magnitude": scan.magnitude, "label": scan.chi_ppm}
        return source, scan.b0_direction, volumes

    def _read(self, case: Case) -> tuple[Volume, tuple[float, ...], dict[str, Tensor]]:
        field = tissue_field.read_mri(case["image"])
        if case.get("mask") is None:
            raise Refusal(
                f"{field.path} has no brain mask. Give --mask, or name it like the field with 'mask' for 'field'."
            )
        given = {key: case.get(key, value) for key, value in asdict(self.acquisition).items()}
        acquisition = Acquisition.checked(**given).completed_by_sidecar(field.path)
        b0_direction = tissue_field.b0_along_axes(field, acquisition)
        mask = tissue_field.measured_part(field, tissue_field.read_mask(case["mask"], field))
        tissue_field.check_extent(field, mask)
        volumes = {"image": tissue_field.to_ppm(field, mask, acquisition), "mask": mask}
        for key in ("magnitude", "label", "regions"):
            if case.get(key) is not None:
                volumes[key] = tissue_field.read_companion(case[key], field, mask)
        if "magnitude" in volumes and (volumes["magnitude"] < 0).sum() > 0.01 * mask.sum():
            raise Refusal(
                f"{case['magnitude']} has negative values, so it is not a magnitude image. Check the files' order."
            )
        if case.get("reference") is not None:
            volumes["reference"] = torch.logical_and(tissue_field.read_mask(case["reference"], field), mask)
            if not volumes["reference"].any():
                raise Refusal(
                    f"{case['reference']}: the reference region lies outside the brain mask. Give one inside it."
                )
            case["reference_path"] = case["reference"]
        return field, b0_direction, volumes
