"""The network's input channels, and the classical inversions that can stand in for it."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from monai.transforms import MapTransform
from torch import Tensor

from common.case import copy_case, placed, plain
from common.geometry import spacing_of
from common.options import choice
from common.physics.closed_form import closed_form_l2, tkd
from common.physics.ilsqr import ilsqr
from common.physics.medi import medi
from common.qsm.case import QsmCase
from common.qsm.field_split import HIGH_SUSCEPTIBILITY_PPM, split_field
from common.transforms.dipole_field import b0_direction_of
from common.transforms.vein_mask import FrangiVeinMaskd

NETWORK = "marcnn"
# Each takes the field, the mask, the magnitude or None, the spacing and the direction of B0.
CLASSICAL: dict[str, Callable[..., Tensor]] = {
    "tkd": lambda field, _mask, _magnitude, *geometry: tkd(field, *geometry),
    "l2": lambda field, _mask, _magnitude, *geometry: closed_form_l2(field, *geometry)[0],
    "ilsqr": lambda field, mask, _magnitude, *geometry: ilsqr(field, mask, *geometry),
    "medi": lambda field, mask, magnitude, spacing, b0: medi(field, mask, spacing, b0, magnitude),
}
# Weak, medium and strong regularisation, as (size, gradient) weights.
ROUGH_MAP_WEIGHTS = ((0.002, 0.001), (0.012, 0.006), (0.04, 0.025))
# A field is about a third the size of its map; the gain gives every channel the same spread.
_FIELD_GAIN = 3
_MASK_PPM = 0.03


class StackChannelsd(MapTransform):
    """Replaces the field `image` (1, X, Y, Z) by the network's input or, for a classical `method`, sets `pred`.

    Args:
        channels: in order, from `field`, its `high` and `low` parts, the `rough` closed-form map, what weaker
            regularisation adds to it (`sharper`) and stronger takes away (`smoother`), and the `mask`.
        split_by: `rough` thresholds the size of the rough map; `ilsqr`, as the paper does, the signed iLSQR map.
        threshold_ppm: the susceptibility above which a voxel's field is in the high part.
        method: `marcnn`, or a classical inversion.
    """

    def __init__(
        self,
        channels: Sequence[str],
        split_by: str = "rough",
        threshold_ppm: float = HIGH_SUSCEPTIBILITY_PPM,
        method: str = NETWORK,
    ) -> None:
        super().__init__("image")
        self.channels, self.threshold_ppm, self.method = (
            channels,
            threshold_ppm,
            choice("method", method, (NETWORK, *CLASSICAL)),
        )
        self.by_ilsqr = choice("split_by", split_by, ("rough", "ilsqr")) == "ilsqr"

    def __call__(self, data: QsmCase) -> QsmCase:
        case, image = copy_case(data), data["image"]
        case["field"], case["method"], case["learnt"] = image, self.method, self.method == NETWORK
        field, mask = plain(image)[0], plain(case["mask"])[0]
        geometry = spacing_of(image.affine), b0_direction_of(case, image)
        if case["learnt"]:
            case = cast(QsmCase, FrangiVeinMaskd()(cast(Any, case)))
            veins = plain(case["veins"])[0] if "veins" in case else None
            case["image"] = placed(self._stack(field, mask, veins, geometry), image.affine, like=image)
            return case
        magnitude = plain(case["magnitude"])[0] if "magnitude" in case else None
        case["pred"] = CLASSICAL[self.method](field, mask, magnitude, *geometry)[None]
        if self.method == "medi" and magnitude is None:
            case["warnings"].append("No magnitude image was given, so MEDI's weights and edges were left out.")
        return case

    def _stack(self, field: Tensor, mask: Tensor, veins: Tensor | None, geometry: tuple[Any, Any]) -> Tensor:
        sharp, rough, smooth = closed_form_l2(field, *geometry, ROUGH_MAP_WEIGHTS).mul_(mask)
        guide = ilsqr(field, mask, *geometry) if self.by_ilsqr else rough
        scaled = _FIELD_GAIN * field
        high, low = split_field(scaled, guide, veins, self.threshold_ppm, signed=self.by_ilsqr)
        made = {
            "field": scaled,
            "high": high,
            "low": low,
            "sharper": sharp.sub_(rough),
            "rough": rough,
            "smoother": smooth.sub_(rough).mul_(-_FIELD_GAIN),
            "mask": mask * _MASK_PPM,
        }
        return torch.stack([made[name] for name in self.channels])
