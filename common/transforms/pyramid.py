"""Pyramid downsampling as a transform."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform
from nibabel.affines import from_matvec

from ..case import placed, plain
from ..filters.pyramid import downsample

_HALVED = from_matvec(np.diag([2.0, 2.0, 1.0]), [0.5, 0.5, 0.0])


class Pyramidd(MapTransform):
    """Adds `<key>_1` to `<key>_<levels>`, each half the size of the last, to images (channels, X, Y[, slices])."""

    def __init__(self, keys: KeysCollection, levels: int = 1) -> None:
        super().__init__(keys)
        self.levels = levels

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        case = dict(data)
        for key in self.key_iterator(data):
            image = case[key]
            for level in range(1, self.levels + 1):
                half = downsample(plain(image).float().movedim((1, 2), (-2, -1))).movedim((-2, -1), (1, 2))
                image = (
                    placed(half, image.affine.numpy() @ _HALVED, like=image) if isinstance(image, MetaTensor) else half
                )
                case[f"{key}_{level}"] = image
        return case
