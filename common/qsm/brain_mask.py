"""Brain extraction from a magnitude image of any contrast, by a small U-Net. Masks are boolean (X, Y, Z)."""

import numpy as np
import torch
from monai.networks.nets import DynUNet
from scipy import ndimage
from torch import Tensor, nn

from ..filters.masks import filled
from ..filters.resampling import WorkingGrid
from ..filters.separable import gaussian

VOXEL_MM = (4.0, 4.0, 4.0)
_STRIDE, _SHORTEST = 8, 32
_SHADING_MM = 14.0


class BrainNet(DynUNet):
    """Maps `levelled` magnitudes at `VOXEL_MM`, upright, to the brain's logits. Each side is a multiple of 8."""

    def __init__(self) -> None:
        super().__init__(3, 2, 1, [3] * 4, [1, 2, 2, 2], [2] * 3, filters=[16, 32, 48, 64], norm_name="batch")


def levelled(magnitude: Tensor) -> Tensor:
    """`magnitude` (X, Y, Z) against the whole head's level, and against the level nearby, which has no coil shading."""
    relative = magnitude * (magnitude.sum() / magnitude.square().sum().clamp(min=1e-30))
    mean, power = gaussian(torch.stack([relative, relative.square()]), _SHADING_MM, VOXEL_MM)
    return torch.stack([relative, relative / (power / mean.clamp(min=1e-6) + 0.1)]).clamp(max=3)


def largest_piece(mask: Tensor) -> Tensor:
    """The largest connected piece, with its holes filled."""
    pieces, count = ndimage.label(mask.numpy())
    if not count:
        return mask
    return filled(torch.from_numpy(pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()))


@torch.no_grad()
def brain_mask(network: BrainNet, magnitude: Tensor, affine_ras: np.ndarray) -> Tensor:
    grid = WorkingGrid(magnitude.shape, affine_ras, VOXEL_MM)
    seen = grid.resample(magnitude / magnitude.mean(), (0, 100))
    room = [max(-length % _STRIDE, _SHORTEST - length) for length in seen.shape]
    padded = nn.functional.pad(seen, [side for n in room[::-1] for side in (n // 2, n - n // 2)])
    logits = network(levelled(padded)[None].contiguous(memory_format=torch.channels_last_3d))[0, 0]
    share = logits[*(slice(n // 2, n // 2 + length) for n, length in zip(room, seen.shape, strict=True))].sigmoid()
    found = share > 0.5
    brain = largest_piece(found)
    return grid.positive_part(torch.where(brain == found, share, brain.float()) - 0.5)[0].bool()
