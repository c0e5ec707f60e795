"""The liver energy image as a transform."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform

from ..filters.energy_image import energy_image


class LiverEnergyImaged(MapTransform):
    """Appends to each CT (1, X, Y, slices) its energy image as a second channel. The defaults are the paper's."""

    def __init__(
        self, keys: KeysCollection, window_hu: Sequence[float] = (20, 255), neighbours: int | None = None
    ) -> None:
        super().__init__(keys)
        self.window_hu, self.neighbours = window_hu, neighbours

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        case = dict(data)
        for key in self.key_iterator(case):
            case[key] = torch.cat([case[key].float(), energy_image(case[key], self.window_hu, self.neighbours)])
        return case
