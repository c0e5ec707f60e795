"""Running the cascade so that stage 2 costs only the liver's box."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from scipy import ndimage
from torch import Tensor

from common.case import plain
from common.running.inferers import AutocastInferer, SlabInferer
from hccfcn_network import HcCfcn

BACKGROUND_LOGIT = -10.0
_SMALLEST_SHARE = 0.05


def _box_around_findings(located: Tensor, margin: int) -> list[slice] | None:
    """The box around all that stage 1 found, but for specks beside something far larger."""
    pieces, count = ndimage.label((located > 0).cpu().numpy())
    if not count:
        return None
    sizes = ndimage.sum_labels(pieces > 0, pieces, range(1, count + 1))
    boxes = [
        box
        for box, size in zip(ndimage.find_objects(pieces), sizes, strict=True)
        if size >= _SMALLEST_SHARE * sizes.max()
    ]
    return [
        slice(max(min(side.start for side in sides) - margin, 0), max(side.stop for side in sides) + margin)
        for sides in zip(*boxes, strict=True)
    ]


class CascadeInferer(AutocastInferer):
    """Runs stage 1 on the whole scan and stage 2 around what it found. Any other network is run on the whole scan.

    Args:
        precision: as for `AutocastInferer`.
        margin: of the box, in stage 1's voxels.
        shifts: how many runs to average, each with the scan moved against the pooling grid by one more voxel.
        slices: how many slices to take at once, for a cascade that works slice by slice at full resolution.
    """

    def __init__(self, precision: str = "auto", margin: int = 3, shifts: int = 1, slices: int | None = None) -> None:
        super().__init__(precision)
        self.margin, self.shifts, self.slices = margin, shifts, slices

    def _cascade(self, image: Tensor, network: HcCfcn) -> Tensor:
        located = super().__call__(network.shrunk(image), network.locate)[:, :1]
        logits = torch.full_like(image[:, :1], BACKGROUND_LOGIT)
        if (box := _box_around_findings(located[0, 0], self.margin)) is not None:
            fine = [
                slice(side.start * factor, side.stop * factor) for side, factor in zip(box, network.shrink, strict=True)
            ]
            logits[:, :, *fine] = super().__call__(
                image[:, :, *fine], partial(network.refine, located=located[:, :, *box])
            )[:, :1]
        return logits

    def _averaged(self, image: Tensor, network: HcCfcn) -> Tensor:
        total = torch.zeros_like(image[:, :1])
        for shift in range(self.shifts):
            moved = torch.nn.functional.pad(image, [shift, 0] * 3, value=network.window_hu[0])
            total += self._cascade(moved, network)[..., shift:, shift:, shift:]
        return total / self.shifts

    def __call__(self, inputs: Tensor, network: Callable[..., Any], *args: Any, **kwargs: Any) -> Tensor:
        images = plain(inputs).float()
        if self.slices is not None:
            slabs = SlabInferer(self.precision, voxels=(self.slices + 2) * images[0, 0, :, :, 0].numel(), halo=1)
            return slabs(images.movedim(4, 2), lambda slab: network(slab.movedim(2, 4)).movedim(4, 2)).movedim(2, 4)
        if not isinstance(network, HcCfcn):
            return SlabInferer(self.precision, voxels=4_000_000, halo=16)(images, network)
        return torch.cat([self._averaged(image, network) for image in images.split(1)])
