"""From a scan's phase to its tissue field, as the 2024 ISMRM consensus on QSM recommends."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.transforms import MapTransform
from torch import Tensor

from ..case import Untyped, Volume, copy_untyped, placed, plain
from ..errors import Refusal
from ..options import choice
from . import phase
from .acquisition import Acquisition
from .align_to_b0 import box_around
from .background import vsharp
from .brain_mask import brain_mask, with_good_phase
from .field_files import check_extent, to_ppm
from .field_units import units_per_ppm

_LEAST_BROAD_SHARE = 0.3  # A head's raw phase has 0.9 or more, and homodyne-filtered phase 0.05 to 0.3.
_USUAL_BRAIN_ML = (600, 2000)


class TissueFieldd(MapTransform):
    """Turns a case's `phases` and `magnitudes` into `image`, its tissue field in ppm, with a `mask` and a `magnitude`.

    A case that already has its field passes through. `steps` keeps, for the results, what each step made.

    Args:
        phase_sign: -1 for a scanner whose phase falls with the field.
    """

    def __init__(self, phase_sign: int = 1) -> None:
        super().__init__("phases", allow_missing_keys=True)
        self.phase_sign = int(choice("phase_sign", phase_sign, ("1", "-1")))

    @staticmethod
    def _mask(case: Untyped, phases: Tensor, magnitudes: Tensor) -> Tensor:
        source = case["source"]
        check_extent(source, torch.ones_like(phases[0], dtype=torch.bool))
        given = "mask" in case
        brain = plain(case["mask"])[0] if given else brain_mask(magnitudes.square().sum(0).sqrt(), source.spacing_mm)
        check_extent(source, brain)
        if phase.broad_share(phases[-1], brain, source.spacing_mm) < _LEAST_BROAD_SHARE:
            raise Refusal(
                f"{source.path} has no background field, so it is filtered SWI phase, noise or a tissue field. "
                "Export the unfiltered phase, or give a tissue field as --field."
            )
        mask = with_good_phase(brain, phase.phase_quality(phases[1] - phases[0] if len(phases) > 1 else phases[0]))
        if mask.sum() < 0.5 * brain.sum():
            raise Refusal(
                f"{source.path}: its phase is noise in most of the brain. Check that the coils were combined for phase."
            )
        volume_ml = float(brain.sum()) * float(torch.tensor(source.spacing_mm).prod()) / 1000
        if not given and not _USUAL_BRAIN_ML[0] < volume_ml < _USUAL_BRAIN_ML[1]:
            case["warnings"].append(
                f"The mask made from the magnitude holds {volume_ml:.0f} ml, unlike a whole brain. "
                "Check the preview, or give --mask."
            )
        return mask

    def __call__(self, data: Mapping[Hashable, Any]) -> Untyped:
        case = copy_untyped(data)
        if "phases" not in case:
            if self.phase_sign < 0:
                case["image"] = -case["image"]
            return case
        source, acquisition = case["source"], case["acquisition"]
        phases, magnitudes = case.pop("phases") * self.phase_sign, case.pop("magnitudes")
        mask = self._mask(case, phases, magnitudes)
        box = box_around(mask)
        inside, signal = mask[*box], magnitudes[:, *box]
        unwrapped = phase.unwrap_echoes(phases[:, *box], signal, acquisition.echo_times, inside)
        frequency = phase.fit_frequency(unwrapped, signal, acquisition.echo_times, inside, source.spacing_mm)
        field_ppm, kept = torch.zeros_like(phases[0]), torch.zeros_like(mask)
        field_ppm[*box], kept[*box] = vsharp(
            frequency / units_per_ppm("rad/s", acquisition.field_strength), inside, source.spacing_mm
        )
        check_extent(source, kept)
        field = Volume(source.path, field_ppm.numpy(), source.affine_ras, warnings=case["warnings"])
        # Veins are darkest in the late echoes.
        volumes = {
            "image": to_ppm(field, kept, Acquisition()),
            "mask": kept,
            "magnitude": magnitudes[len(phases) // 2 :].mean(0) * kept,
        }
        case["steps"] = {"phase": phases[-1].clone(), "field_ppm": volumes["image"], "mask": kept}
        if "reference" in case:
            volumes["reference"] = plain(case["reference"])[0] & kept
            if not volumes["reference"].any():
                raise Refusal(
                    f"{case['reference_path']}: the reference region lies outside the brain. Give one inside it."
                )
        return case | {key: placed(values[None], source.affine_ras) for key, values in volumes.items()}
