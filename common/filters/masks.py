"""Boolean masks (X, Y, Z): their holes and their extent."""

import torch
from monai.transforms.utils import generate_spatial_bounding_box
from scipy import ndimage
from torch import Tensor


def filled(mask: Tensor) -> Tensor:
    return torch.from_numpy(ndimage.binary_fill_holes(mask.numpy()))


def box_around(mask: Tensor, margin: int = 0) -> list[slice]:
    """The smallest box that holds `mask` and `margin` voxels around it, within the grid. It is empty if `mask` is."""
    return [
        *map(
            slice, *generate_spatial_bounding_box(mask[None], lambda inside: inside, margin=margin, allow_smaller=True)
        )
    ]
