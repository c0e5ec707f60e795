"""Samples and a loss for `PostureNet`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.engines import PrepareBatch
from torch import Tensor, nn

from hccfcn_posture import STRIDE, TURNS, VOXEL_MM, directions
from hccfcn_sampling import Prepared, RandCascadeSampled


class RandPostureSampled(RandCascadeSampled):
    """Draws one of stage 1's views and turns it in `patches` ways. In some, the body is too large or too small."""

    def __call__(self, scan: Prepared) -> dict[str, Tensor]:
        zoom = 1.0 if self.R.random() < 0.65 else math.exp(self.R.uniform(-0.9, 0.8))
        coarser = VOXEL_MM / float(self.shrink[0] * scan["spacing_mm"][0])
        view, label, changes = self.draw_context(scan, zoom / coarser)
        size = coarser / abs(np.linalg.det(changes.linear)) ** (1 / 3)
        turns = [TURNS[index] for index in self.R.randint(len(TURNS), size=self.patches)]
        return {
            "image": torch.stack([turn.apply(view[:1]) for turn in turns]),
            "liver": torch.stack([turn.apply(nn.functional.avg_pool3d(label[0, :1], STRIDE)) for turn in turns]),
            "log_size": torch.full((self.patches,), math.log(size)),
            "directions": torch.tensor([*map(directions, turns)]),
        }


class PrepareTurns(PrepareBatch):
    """Lays each sample's turns along the batch."""

    def __call__(
        self, batchdata: Mapping[str, Tensor], device: Any = None, non_blocking: bool = False, **kwargs: Any
    ) -> tuple[Tensor, dict[str, Tensor]]:
        batch = {key: value.flatten(0, 1).to(device) for key, value in batchdata.items()}
        return batch["image"], batch


class PostureLoss(nn.Module):
    """Cross-entropy on the liver's share of each cube, and the errors of size and direction where there is some."""

    def forward(self, logits: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
        liver = batch["liver"].flatten(2)
        votes = logits[:, 2:].flatten(2).unflatten(1, (3, 6)).transpose(1, 2)
        truth = batch["directions"][..., None].expand(-1, -1, liver.shape[2])
        wrong = nn.functional.cross_entropy(votes, truth, reduction="none", label_smoothing=0.02)
        seen = nn.functional.binary_cross_entropy_with_logits(logits[:, :1].flatten(2), liver)
        wrong = wrong.mean(1, keepdim=True) + 2 * (logits[:, 1:2].flatten(2) - batch["log_size"].view(-1, 1, 1)).abs()
        return 6 * seen + (wrong * liver).sum() / liver.sum().clamp(min=1)
