"""The dipole forward model as a transform."""

from collections.abc import Hashable, Mapping
from typing import Any

from monai.transforms import MapTransform

from ..geometry import spacing_of
from ..physics.dipole import forward_field
from .align_to_b0 import b0_direction_of
from .cases import Case, placed, plain


class DipoleFieldd(MapTransform):
    """Replaces each susceptibility map (channels, X, Y, Z) by the field that it makes, both in ppm.

    The voxel size comes from the affine. B0 lies along the world's z, or along the case's `b0_ras`.
    """

    def __call__(self, data: Mapping[Hashable, Any]) -> Case:
        case = dict(data)
        for key in self.key_iterator(case):
            chi = case[key]
            field_ppm = forward_field(plain(chi).float(), spacing_of(chi.affine), b0_direction_of(case, chi))
            case[key] = placed(field_ppm, chi.affine, like=chi)
        return case
