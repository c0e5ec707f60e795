"""Running the cascade so that stage 2 costs only the liver's box."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from scipy import ndimage
from torch import Tensor, nn

from common.case import plain
from common.running.inferers import AutocastInferer, SlabInferer
from hccfcn_network import LIVER, SPLEEN, TUMOUR, HcCfcn

BACKGROUND_LOGIT = -10.0
# The inferer's channels: the mean logits of the liver, the share of the runs that found it, and, if the weights know
# them, the logits of the tumours and of the spleen.
LIVER_LOGITS, VOTES, TUMOUR_LOGITS, SPLEEN_LOGITS = range(4)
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

    def _averaged(self, image: Tensor, network: HcCfcn) -> Tensor:
        knows_more = network.coarse.structures >= SPLEEN and getattr(network.fine, "structures", 0) >= TUMOUR
        size, most = image.shape[2:], self.shifts - 1
        # Sums are kept above the background, so that nothing need be added outside the liver's box.
        total = image.new_zeros(1, 4 if knows_more else 2, *(n + most for n in size))
        for shift in range(self.shifts):
            moved = nn.functional.pad(image, [shift, 0] * 3, value=network.window_hu[0]) if shift else image
            sums = total[..., most - shift :, most - shift :, most - shift :]
            located = super().__call__(network.shrunk(moved), network.locate)
            if knows_more and shift == 0:
                spleen = nn.functional.interpolate(located[:, SPLEEN, None], None, network.shrink, "trilinear")
                sums[:, SPLEEN_LOGITS] = (
                    spleen[:, 0, : size[0], : size[1], : size[2]] - BACKGROUND_LOGIT
                ) * self.shifts
            if (box := _box_around_findings(located[0, LIVER], self.margin)) is None:
                continue
            fine = [slice(side.start * n, side.stop * n) for side, n in zip(box, network.shrink, strict=True)]
            logits = super().__call__(moved[:, :, *fine], partial(network.refine, located=located[:, :, *box]))
            inside = sums[:, :, *fine]
            inside[:, LIVER_LOGITS] += logits[:, LIVER] - BACKGROUND_LOGIT
            inside[:, VOTES] += logits[:, LIVER] > 0
            if knows_more:
                inside[:, TUMOUR_LOGITS] += logits[:, TUMOUR] - BACKGROUND_LOGIT
        mean = total[..., most:, most:, most:].div_(self.shifts).add_(BACKGROUND_LOGIT)
        mean[:, VOTES] -= BACKGROUND_LOGIT
        return mean

    def __call__(self, inputs: Tensor, network: Callable[..., Any], *args: Any, **kwargs: Any) -> Tensor:
        images = plain(inputs).float()
        if self.slices is not None:
            slabs = SlabInferer(self.precision, voxels=(self.slices + 2) * images[0, 0, :, :, 0].numel(), halo=1)
            return slabs(images.movedim(4, 2), lambda slab: network(slab.movedim(2, 4)).movedim(4, 2)).movedim(2, 4)
        if not isinstance(network, HcCfcn):
            return SlabInferer(self.precision, voxels=4_000_000, halo=16)(images, network)
        return torch.cat([self._averaged(image, network) for image in images.split(1)])
