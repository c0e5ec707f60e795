"""Bringing a brain into the frame that the inversions and the network see, and its map back."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.transforms import MapTransform
from nibabel.affines import from_matvec

from ..case import Untyped, copy_untyped, placed, plain
from ..geometry import Reorientation
from ..transforms.dipole_field import b0_direction_of


def box_around(mask: torch.Tensor) -> list[slice]:
    spans = [mask.any(dim=others).nonzero() for others in ((1, 2), (0, 2), (0, 1))]
    return [slice(int(span[0]), int(span[-1]) + 1) for span in spans]


class AlignToB0d(MapTransform):
    """Puts the axes in one order, with the nearest to B0 last, and crops to the box around `mask`."""

    def __init__(self, keys: Sequence[str] = ("image", "mask", "magnitude", "reference", "label", "regions")) -> None:
        super().__init__(keys, allow_missing_keys=True)

    def __call__(self, data: Mapping[Hashable, Any]) -> Untyped:
        case = copy_untyped(data)
        mask = case["mask"]
        turn = Reorientation.to_ras(mask.affine, last=int(np.abs(b0_direction_of(case, mask)).argmax()))
        turned = turn.apply(plain(mask)[0])
        box = box_around(turned)
        affine = turn.affine(mask.affine, mask.shape[1:]) @ from_matvec(np.eye(3), [side.start for side in box])
        for key in self.key_iterator(case):
            case[key] = placed(turn.apply(plain(case[key]))[:, *box].contiguous(), affine, like=case[key])
        case["alignment"] = (turn, box, turned.shape)
        return case


class RestoreGridd(MapTransform):
    """Undoes `AlignToB0d`. What was cropped away is zero."""

    def __call__(self, data: Mapping[Hashable, Any]) -> Untyped:
        case = copy_untyped(data)
        turn, box, shape = case["alignment"]
        for key in self.key_iterator(case):
            cropped = plain(case[key])
            whole = torch.zeros(len(cropped), *shape, dtype=cropped.dtype)
            whole[:, *box] = cropped
            case[key] = placed(turn.inverse().apply(whole), case["source"].affine_ras)
        return case
