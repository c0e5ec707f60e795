"""The dipole forward model as a transform."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.data import MetaTensor
from monai.transforms import MapTransform

from ..case import placed, plain
from ..geometry import spacing_of
from ..physics.dipole import forward_field


def b0_direction_of(case: Mapping[Any, Any], image: MetaTensor) -> list[float]:
    """B0 along the axes of `image`: the case's `b0_ras`, or else the world's z."""
    axes = np.asarray(image.affine)[:3, :3] / spacing_of(image.affine)
    return (axes.T @ np.asarray(case.get("b0_ras", (0, 0, 1)))).tolist()


class DipoleFieldd(MapTransform):
    """Replaces each susceptibility map (channels, X, Y, Z) by the field that it makes, both in ppm.

    The voxel size comes from the affine. B0 lies along the world's z, or along the case's `b0_ras`.
    """

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        case = dict(data)
        for key in self.key_iterator(case):
            chi = case[key]
            field_ppm = forward_field(plain(chi).float(), spacing_of(chi.affine), b0_direction_of(case, chi))
            case[key] = placed(field_ppm, chi.affine, like=chi)
        return case
