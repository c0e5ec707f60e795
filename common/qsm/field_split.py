"""The split of a tissue field around strong sources (Si and Feng, MAR-CNN)."""

import torch
from torch import Tensor

HIGH_SUSCEPTIBILITY_PPM = 0.1


def split_field(
    field_ppm: Tensor,
    rough_chi_ppm: Tensor,
    veins: Tensor | None = None,
    threshold_ppm: float = HIGH_SUSCEPTIBILITY_PPM,
    signed: bool = False,
) -> tuple[Tensor, Tensor]:
    """The field inside and outside the union of `veins` and the voxels where a rough map passes `threshold_ppm`.

    The paper's threshold is `signed`, which leaves calcifications in the low part.
    """
    high = (rough_chi_ppm if signed else rough_chi_ppm.abs()) > threshold_ppm
    if veins is not None:
        high |= veins
    return torch.where(high, field_ppm, 0), torch.where(high, 0, field_ppm)
