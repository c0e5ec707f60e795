"""Loading a QSM case."""

from dataclasses import asdict
from typing import Any, cast

import numpy as np
import torch
from monai.transforms import MapTransform
from torch import Tensor

from ..case import FileSet, Volume, copy_case, path_of, placed
from ..errors import Refusal
from . import field_files
from .acquisition import Acquisition
from .case import QsmCase, QsmListing
from .echoes import Echoes, EchoFiles, read_echoes
from .simulation.brain_scan import simulate_any_brain, simulate_brain
from .simulation.gradient_echo import ECHO_TIMES_S, simulate_echoes

_Loaded = tuple[Volume, tuple[float, ...], dict[str, Tensor]]


class LoadFieldd(MapTransform):
    """Makes a `QsmCase` of a `QsmListing`. Each image becomes (1, X, Y, Z) on the field's grid, the field in ppm.

    A scan of phase gets `echoes` in place of a field. The arguments override the sidecars, and a listing's own keys of
    those names override both.
    """

    def __init__(
        self, field_unit: Any = None, field_strength: Any = None, echo_times: Any = None, b0_direction: Any = None
    ) -> None:
        super().__init__("image")
        self.acquisition = Acquisition.checked(field_unit, field_strength, echo_times, b0_direction)

    def __call__(self, listing: QsmListing) -> QsmCase:
        case = copy_case(cast(QsmCase, listing))
        own = {key: listing.get(key, value) for key, value in asdict(self.acquisition).items()}
        case["acquisition"] = Acquisition.checked(**own)
        if "phantom" in listing:
            source, b0_direction, volumes = _simulate(listing, case)
        else:
            read = _read_phase if isinstance(listing["image"], FileSet) else _read_field
            source, b0_direction, volumes = read(listing, case)
            volumes |= _read_companions(listing, source, volumes.get("mask"))
        if "reference" in volumes:
            case["reference_name"] = path_of(listing["reference"]).name
        case["b0_ras"] = (source.affine_ras[:3, :3] / source.spacing_mm) @ b0_direction
        case["source"] = source
        case["warnings"] += source.warnings
        return cast(QsmCase, case | {key: placed(values[None], source.affine_ras) for key, values in volumes.items()})


def _simulate(listing: QsmListing, case: QsmCase) -> _Loaded:
    scan = (simulate_any_brain if listing.get("varied") else simulate_brain)(listing["phantom"])
    volumes = {"image": scan.field_ppm, "mask": scan.mask, "magnitude": scan.magnitude, "label": scan.chi_ppm}
    if listing.get("from_phase"):
        head = {key: torch.nn.functional.pad(values, [12] * 6) for key, values in volumes.items()}
        signal = simulate_echoes(head["image"], head["magnitude"], head["mask"], scan.spacing_mm, scan.b0_direction)
        case["echoes"], case["acquisition"] = Echoes(*signal, ECHO_TIMES_S), Acquisition("rad", 3.0, ECHO_TIMES_S)
        volumes = {"label": head["label"]}
    return Volume("phantom", volumes["label"].numpy(), np.diag([*scan.spacing_mm, 1.0])), scan.b0_direction, volumes


def _read_field(listing: Any, case: QsmCase) -> _Loaded:
    field = field_files.read_mri(listing["image"])
    if listing.get("mask") is None:
        raise Refusal(
            f"{field.path} has no brain mask. Give --mask, or name it like the field with 'mask' for 'field'."
        )
    acquisition = case["acquisition"] = case["acquisition"].completed_by_sidecar(field.path)
    b0_direction = field_files.b0_along_axes(field, acquisition)
    mask = field_files.measured_part(field, field_files.read_mask(listing["mask"], field))
    field_files.check_extent(field, mask)
    volumes = {"image": field_files.to_ppm(field, mask, acquisition), "mask": mask}
    if listing.get("magnitude") is not None:
        volumes["magnitude"] = field_files.read_companion(listing["magnitude"], field, mask)
        if (volumes["magnitude"] < 0).sum() > 0.01 * mask.sum():
            raise Refusal(
                f"{listing['magnitude']} has negative values, so it is not a magnitude image. Check the files' order."
            )
    return field, b0_direction, volumes


def _read_phase(listing: Any, case: QsmCase) -> _Loaded:
    if isinstance(listing["image"], EchoFiles):
        grid, case["echoes"], case["acquisition"] = read_echoes(listing["image"], case["acquisition"])
    else:
        from .dicom import read_dicom_echoes

        grid, case["echoes"], case["acquisition"] = read_dicom_echoes(listing["image"], case["acquisition"])
    volumes = {"mask": field_files.read_mask(listing["mask"], grid)} if "mask" in listing else {}
    return grid, field_files.b0_along_axes(grid, case["acquisition"]), volumes


def _read_companions(listing: Any, source: Volume, mask: Tensor | None) -> dict[str, Tensor]:
    mask = torch.ones(source.values.shape, dtype=torch.bool) if mask is None else mask
    volumes = {
        key: field_files.read_companion(listing[key], source, mask) for key in ("label", "regions") if listing.get(key)
    }
    if "regions" in volumes and volumes["regions"].frac().any():
        raise Refusal(f"{listing['regions']} has fractions, so it is no label image. Resample it by nearest neighbour.")
    if listing.get("reference") is not None:
        volumes["reference"] = field_files.read_mask(listing["reference"], source) & mask
        if not volumes["reference"].any():
            raise Refusal(
                f"{listing['reference']}: the reference region lies outside the brain mask. Give one inside it."
            )
    return volumes
