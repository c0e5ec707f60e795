"""What follows a dipole inversion: matching the map to its field, referencing it, and scoring it."""

import numpy as np
import torch
from monai.transforms import MapTransform

from ..case import copy_case, placed, plain
from ..geometry import spacing_of
from ..physics.closed_form import closed_form_l2, match_field
from ..transforms.dipole_field import b0_direction_of
from .case import QsmCase
from .scores import demeaned, score_susceptibility


class MatchFieldd(MapTransform):
    """Corrects a network's map by the case's `field`. One that learnt from patches is least sure of what is broad."""

    def __init__(self) -> None:
        super().__init__("pred")

    def __call__(self, data: QsmCase) -> QsmCase:
        case, field = copy_case(data), data["field"]
        if case["learnt"]:
            chi_ppm = demeaned(plain(case["pred"]).cpu(), plain(case["mask"]))[0]
            geometry = spacing_of(field.affine), b0_direction_of(case, field)
            case["pred"] = match_field(chi_ppm, plain(field)[0], *geometry)[None]
        return case


class ReferenceSusceptibilityd(MapTransform):
    """Zeroes the map outside `mask`, and makes its mean zero over `reference`, or else over the mask."""

    def __init__(self) -> None:
        super().__init__("pred")

    def __call__(self, data: QsmCase) -> QsmCase:
        case = copy_case(data)
        mask, reference = plain(case["mask"]), plain(case.get("reference", case["mask"]))
        chi_ppm = plain(case["pred"]).cpu()
        chi_ppm = torch.where(mask, chi_ppm - chi_ppm[reference].mean(), 0)
        case["pred"] = placed(chi_ppm, case["mask"].affine, like=case["mask"])
        case["measurements"]["chi_sd_ppm"] = float(chi_ppm[mask].std())
        case["measurements"]["mask_volume_ml"] = float(mask.sum() * case["mask"].affine.det().abs() / 1000)
        return case


class DescribeSusceptibilityd(MapTransform):
    """Warns of a map that looks inverted, and sets `region_means` for a case that has `regions`."""

    def __init__(self) -> None:
        super().__init__("pred")

    def __call__(self, data: QsmCase) -> QsmCase:
        case = copy_case(data)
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

    def __call__(self, data: QsmCase) -> QsmCase:
        case = copy_case(data)
        if "label" in case:
            # Room for the filters, which would otherwise mirror the brain at the edge of its box.
            parts = case["pred"], case["label"], case["mask"], case.get("regions")
            volumes = [torch.nn.functional.pad(plain(part)[0], [8] * 6) for part in parts if part is not None]
            case["measurements"] |= score_susceptibility(*volumes)
        return case
