"""Bringing a brain into the frame that the inversions and the network see, and its map back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.transforms import MapTransform
from nibabel.affines import from_matvec

from ..case import copy_case, placed, plain
from ..filters.masks import box_around
from ..geometry import Reorientation
from ..transforms.dipole_field import b0_direction_of
from .case import QsmCase


class AlignToB0d(MapTransform):
    """Puts the axes in one order, with the nearest to B0 last, and crops to the box around `mask`."""

    def __init__(self, keys: Sequence[str] = ("image", "mask", "magnitude", "reference", "label", "regions")) -> None:
        super().__init__(keys, allow_missing_keys=True)

    def __call__(self, data: QsmCase) -> QsmCase:
        case = copy_case(data)
        mask = case["mask"]
        turn = Reorientation.to_ras(mask.affine, last=int(np.abs(b0_direction_of(case, mask)).argmax()))
        turned = turn.apply(plain(mask)[0])
        box = box_around(turned)
        affine = turn.affine(mask.affine, mask.shape[1:]) @ from_matvec(np.eye(3), [side.start for side in box])
        images: Any = case
        for key in self.key_iterator(images):
            images[key] = placed(turn.apply(plain(images[key]))[:, *box].contiguous(), affine, like=images[key])
        case["alignment"] = (turn, box, turned.shape)
        return case


class RestoreGridd(MapTransform):
    """Undoes `AlignToB0d` for `pred`. What was cropped away is zero."""

    def __init__(self) -> None:
        super().__init__("pred")

    def __call__(self, data: QsmCase) -> QsmCase:
        case = copy_case(data)
        turn, box, shape = case["alignment"]
        whole = torch.zeros(1, *shape)
        whole[:, *box] = plain(case["pred"])
        case["pred"] = placed(turn.inverse().apply(whole), case["source"].affine_ras)
        return case
