"""The Frangi vein mask as a transform."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from monai.transforms import MapTransform

from ..case import placed, plain
from ..filters.vesselness import VEIN_SCALES_MM, VEIN_THRESHOLD, vein_mask
from ..geometry import spacing_of


class FrangiVeinMaskd(MapTransform):
    """Sets `output_key` to the veins of a gradient-echo magnitude (1, X, Y, Z), inside the mask if the case has one.

    A case without a magnitude gets a warning in place of veins.
    """

    def __init__(
        self,
        key: str = "magnitude",
        mask_key: str = "mask",
        output_key: str = "veins",
        scales_mm: Sequence[float] = VEIN_SCALES_MM,
        threshold: float = VEIN_THRESHOLD,
    ) -> None:
        super().__init__(key, allow_missing_keys=True)
        self.mask_key, self.output_key, self.scales_mm, self.threshold = mask_key, output_key, scales_mm, threshold

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        case = {**data, "warnings": list(data.get("warnings", ()))}
        magnitude = case.get(self.keys[0])
        if magnitude is None:
            case["warnings"].append("No magnitude image was given, so the vein mask was left out.")
            return case
        mask = plain(case[self.mask_key if self.mask_key in case else self.keys[0]])[0] > 0
        veins = vein_mask(
            plain(magnitude)[0].float(), mask, spacing_of(magnitude.affine), self.scales_mm, self.threshold
        )
        case[self.output_key] = placed(veins[None], magnitude.affine, like=magnitude)
        return case
