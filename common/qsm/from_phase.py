"""From a scan's phase to its tissue field, as the 2024 ISMRM consensus on QSM recommends."""

import math
from pathlib import Path

import torch
from monai.transforms import MapTransform
from scipy import ndimage
from torch import Tensor

from ..case import Volume, copy_case, placed, plain
from ..errors import Refusal
from ..filters.masks import box_around
from ..geometry import Reorientation
from ..options import choice
from ..running.weights import load_weights
from .acquisition import Acquisition
from .background import remove_background
from .brain_mask import BrainNet, brain_mask
from .case import QsmCase
from .echoes import Echoes
from .field_files import check_extent, to_ppm
from .field_units import units_per_ppm
from .phase import GOOD_PHASE, relaxation_rate
from .total_field import total_field

_USUAL_BRAIN_ML = (600, 2000)
_THINNEST_RIM_MM = 1.5


class TissueFieldd(MapTransform):
    """Turns a case's `echoes` into `image`, its tissue field in ppm, with a `mask` and a `magnitude`.

    A case that already has its field passes through.

    Args:
        bundle_root: the brain is found by the weights in its `models/brain_mask.pt`.
        phase_sign: -1 for a scanner whose phase falls with the field.
    """

    def __init__(self, bundle_root: str, phase_sign: int = 1) -> None:
        super().__init__("echoes", allow_missing_keys=True)
        self.weights = Path(bundle_root, "models", "brain_mask.pt")
        self.phase_sign = int(choice("phase_sign", phase_sign, ("1", "-1")))

    def _brain(self, case: QsmCase, magnitude: Tensor) -> Tensor:
        source = case["source"]
        check_extent(source, torch.ones_like(magnitude, dtype=torch.bool))
        if "mask" in case:
            case["steps"] = ["the given mask"]
            return plain(case["mask"])[0]
        network = BrainNet().eval()
        load_weights(network, self.weights)
        brain = brain_mask(network, magnitude, source.affine_ras)
        volume_ml = float(brain.sum()) * math.prod(source.spacing_mm) / 1000
        if not volume_ml:
            raise Refusal(f"{source.path}: no brain was found in its magnitude. Give --mask.")
        if not _USUAL_BRAIN_ML[0] < volume_ml < _USUAL_BRAIN_ML[1]:
            case["warnings"].append(
                f"The mask made from the magnitude holds {volume_ml:.0f} ml, unlike a whole brain. "
                "Check the preview, or give --mask."
            )
        case["steps"] = ["brain extraction by a U-Net"]
        return brain

    def __call__(self, data: QsmCase) -> QsmCase:
        case = copy_case(data)
        if "echoes" not in case:
            if self.phase_sign < 0:
                case["image"] = placed(-plain(case["image"]), case["source"].affine_ras)
            return case
        source, echoes = case["source"], case.pop("echoes")
        # The first echo has the least dropout.
        brain = self._brain(case, echoes.magnitudes[0])
        check_extent(source, brain)
        # In one order of the axes, so that the order in which a file stores them changes nothing.
        box, turn = box_around(brain, margin=1), Reorientation.to_ras(source.affine_ras)
        spacing_mm = [source.spacing_mm[axis] for axis in turn.order]
        phases, magnitudes = (turn.apply(part[:, *box]).contiguous() for part in (echoes.phases, echoes.magnitudes))
        inside = Echoes(phases * self.phase_sign, magnitudes.expand_as(phases), echoes.times_s)
        total = total_field(source.path, inside, turn.apply(brain[*box]).contiguous(), spacing_mm)
        case["warnings"] += total.warnings
        case["measurements"]["fit_residual_rad"] = total.misfit_rad if len(echoes.times_s) > 4 else None
        total_ppm = total.frequency / units_per_ppm("rad/s", case["acquisition"].field_strength or math.nan)
        b0_direction = ((turn.affine(source.affine_ras, brain.shape)[:3, :3] / spacing_mm).T @ case["b0_ras"]).tolist()
        trusted, kept = total.mask & (total.quality > GOOD_PHASE), total.mask
        tissue_ppm = remove_background(
            total_ppm,
            total.mask,
            trusted,
            spacing_mm,
            b0_direction,
            total.offset_axis,
            coil_phase=len(echoes.times_s) == 1,
        )
        if max(spacing_mm) < _THINNEST_RIM_MM:  # The outermost voxels cannot be told from the background.
            kept = torch.from_numpy(ndimage.binary_erosion(kept.numpy()))
        case["steps"] += [
            "unwrapping in space (Herraez et al. 2002), then through time",
            "a weighted linear fit through the echoes",
            "background removal by projection onto dipole fields",
        ]

        def whole(part: Tensor) -> Tensor:
            volume = part.new_zeros(brain.shape)
            volume[*box] = turn.inverse().apply(part)
            return volume

        kept = whole(kept)
        check_extent(source, kept)
        field = Volume(source.path, whole(tissue_ppm).numpy(), source.affine_ras, warnings=case["warnings"])
        field_ppm = to_ppm(field, kept, Acquisition("ppm"))
        case["stages"] = {
            "magnitude": echoes.magnitudes[0].clone(),
            "phase": echoes.phases[-1] * self.phase_sign,
            "brain": brain,
            "mask": kept,
            "quality": whole(total.quality.clamp(min=0)) * brain,
            "total_ppm": whole(total_ppm),
            "field_ppm": field_ppm,
        }
        if len(echoes.magnitudes) > 1:
            case["stages"]["r2star"] = whole(relaxation_rate(inside.magnitudes, inside.times_s)) * brain
        case["phase_sign"] = self.phase_sign
        case["image"], case["mask"] = (placed(part[None], source.affine_ras) for part in (field_ppm, kept))
        # Veins are darkest in the late echoes.
        late = echoes.magnitudes[len(echoes.magnitudes) // 2 :].mean(0) * kept
        case["magnitude"] = placed(late[None], source.affine_ras)
        if "reference" in case:
            case["reference"] = placed(plain(case["reference"]) & kept, source.affine_ras)
            if not case["reference"].any():
                raise Refusal(
                    f"{case['reference_name']}: the reference region lies outside the brain. Give one inside it."
                )
        return case
