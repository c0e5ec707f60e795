"""What follows a dipole inversion: matching the map to its field, referencing it, and scoring it."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import MapTransform

from ..case import Untyped, copy_untyped, placed, plain
from ..geometry import spacing_of
from ..physics.closed_form import closed_form_l2, match_field
from ..transforms.dipole_field import b0_direction_of
from .scores import demeaned, score_susceptibility


class MatchFieldd(MapTransform):
    """Corrects each map by the case's `field`. A network that learnt from patches is least sure of what is broad."""

    def __call__(self, data: Mapping[Hashable, Any]) -> Untyped:
        case, field = dict(data), data["field"]
        for key in self.key_iterator(case):
            chi_ppm = demeaned(plain(case[key]).cpu(), plain(case["mask"]))
            case[key] = match_field(
                chi_ppm[0], plain(field)[0], spacing_of(field.affine), b0_direction_of(case, field)
            )[None]
        return case


class ReferenceSusceptibilityd(MapTransform):
    """Zeroes each map outside `mask`, and makes its mean zero over `reference`, or else over the mask."""

    def __call__(self, data: Mapping[Hashable, Any]) -> Untyped:
        case = copy_untyped(data)
        mask, reference = plain(case["mask"]), plain(case["reference" if "reference" in case else "mask"])
        for key in self.key_iterator(case):
            chi_ppm = plain(case[key]).cpu()
            chi_ppm = torch.where(mask, chi_ppm - chi_ppm[reference].mean(), 0)
            case[key] = placed(chi_ppm, case["mask"].affine, like=case["mask"])
            case["measurements"]["chi_sd_ppm"] = float(chi_ppm[mask].std())
        case["measurements"]["mask_volume_ml"] = float(mask.sum() * case["mask"].affine.det().abs() / 1000)
        return case


class DescribeSusceptibilityd(MapTransform):
    """Warns of a map that looks inverted, and sets `region_means` for a case that has `regions`."""

    def __init__(self) -> None:
        super().__init__("pred")

    def __call__(self, data: Mapping[Hashable, Any]) -> Untyped:
        case = copy_untyped(data)
        mask = plain(case["mask"])
        chi_ppm = plain(case["pred"])[mask].numpy()
        # A linear inversion, since the network has learnt to expect positive sources.
        field = case["field"]
        linear = closed_form_l2(
            plain(field)[0], spacing_of(field.affine), b0_direction_of(case, field), [(0.012, 0.006)]
        )
        low, middle, high = np.percentile(linear[mask].numpy(), [0.1, 50, 99.9])
        if high - middle < 0.75 * (middle - low):
            case["warnings"].append(
                "The map's strongest sources are negative, where a brain's veins and nuclei are positive. "
                "If they look dark in the preview, give --phase_sign -1."
            )
        if "regions" in case:
            labels = plain(case["regions"])[mask].numpy()
            groups = ((int(label), chi_ppm[labels == label]) for label in np.unique(labels) if label)
            case["region_means"] = [
                (label, len(part), f"{part.mean():.6f}", f"{part.std():.6f}") for label, part in groups
            ]
        return case


class ScoreSusceptibilityd(MapTransform):
    """Adds the metrics of `pred` against `label` to the measurements of a case that has one."""

    def __init__(self) -> None:
        super().__init__("pred")

    def __call__(self, data: Mapping[Hashable, Any]) -> Untyped:
        case = copy_untyped(data)
        if "label" in case:
            # Room for the filters, which would otherwise mirror the brain at the edge of its box.
            keys = [key for key in ("pred", "label", "mask", "regions") if key in case]
            volumes = [torch.nn.functional.pad(plain(case[key])[0], [8] * 6) for key in keys]
            case["measurements"] |= score_susceptibility(*volumes)
        return case
