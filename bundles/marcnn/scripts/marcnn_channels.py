"""The network's input channels, and the classical inversions that can stand in for it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from monai.transforms import MapTransform
from torch import Tensor

from common.case import Untyped, copy_untyped, placed, plain
from common.geometry import spacing_of
from common.options import choice
from common.physics.closed_form import closed_form_l2, tkd
from common.physics.ilsqr import ilsqr
from common.physics.medi import medi
from common.qsm.field_split import HIGH_SUSCEPTIBILITY_PPM, split_field
from common.running.inferers import SlabInferer
from common.transforms.dipole_field import b0_direction_of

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


def check_method(method: object) -> str:
    return choice("method", method, (NETWORK, *CLASSICAL))


class StackChannelsd(MapTransform):
    """Replaces the field `image` (1, X, Y, Z) by the network's input, or by its map if `method` is a classical one.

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
        self.channels, self.threshold_ppm, self.method = channels, threshold_ppm, check_method(method)
        self.by_ilsqr = choice("split_by", split_by, ("rough", "ilsqr")) == "ilsqr"

    def __call__(self, data: Mapping[Hashable, Any]) -> Untyped:
        case, image = copy_untyped(data), data["image"]
        field, mask = plain(image)[0], plain(case["mask"])[0]
        veins, magnitude = (plain(case[key])[0] if key in case else None for key in ("veins", "magnitude"))
        geometry = spacing_of(image.affine), b0_direction_of(case, image)
        if self.method == NETWORK:
            stack = self._stack(field, mask, veins, geometry)
        else:
            stack = CLASSICAL[self.method](field, mask, magnitude, *geometry)[None]
        if self.method == "medi" and magnitude is None:
            case["warnings"].append("No magnitude image was given, so MEDI's weights and edges were left out.")
        return case | {"image": placed(stack, image.affine, like=image), "field": image}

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


class InversionInferer(SlabInferer):
    """Runs the network, unless a classical `method` has already made the map."""

    def __init__(self, method: str = NETWORK, precision: str = "auto", mirrors: Sequence[Sequence[int]] = ()) -> None:
        super().__init__(precision, mirrors=mirrors)
        self.method = check_method(method)

    def __call__(self, inputs: Tensor, network: Callable[..., Any], *args: Any, **kwargs: Any) -> Tensor:
        return super().__call__(inputs, network, *args, **kwargs) if self.method == NETWORK else inputs
