"""Training both stages in one run: the cases, the step and the loss."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from common.training.steps import PrepareTargets
from common.training.vgg import download_vgg, load_vgg
from hccfcn_network import HcCfcn

_MANY_PATIENTS = 20
# A stage's logits of each structure, the liver first, and those of the liver's side outputs.
Logits = tuple[Tensor, Tensor]
_OVER_VOXELS = (0, 2, 3, 4)


def _parted(logits: Tensor, structures: int) -> Logits:
    return logits[:, : 1 + structures], logits[:, 1 + structures :]


def weigh_scans(
    cases: Sequence[Mapping[str, Any]],
    weights: Mapping[str, float],
    phantoms: int,
    leave_out: Sequence[str],
    first_stage_share: float | None,
) -> list[dict[str, Any]]:
    """`cases`, weighted so that a patient with many scans counts once.

    Args:
        cases: each with its `patient`.
        weights: by a case's `quality`, or else its `labelled_by`, with `phantom` for all the phantoms; 1 otherwise.
        phantoms: how many generated abdomens to add.
        leave_out: patients not to use.
        first_stage_share: the share of the patients that train stage 1; the rest train stage 2. None: all, both.
    """
    kept = [dict(case) for case in cases if case["patient"] not in leave_out]
    scans = Counter(case["patient"] for case in kept)
    for case in kept:
        grade = "no liver" if case.get("liver") == "none" else case.get("quality", case.get("labelled_by"))
        case.setdefault("weight", weights.get(str(grade), 1.0) / scans[case["patient"]])
    if first_stage_share is not None:
        first = np.random.default_rng(0).permutation(len(scans))[: round(first_stage_share * len(scans))]
        for case in kept:
            case["stages"] = (1.0, 0.0) if list(scans).index(case["patient"]) in first else (0.0, 1.0)
    # Beside only a few patients, the phantoms give way.
    weight = weights.get("phantom", 1.0) / max(phantoms, 1) * min(len(scans) / _MANY_PATIENTS, 1)
    return kept + [{"phantom": 100 + seed, "weight": weight} for seed in range(phantoms if kept else 0)]


class PrepareStages(PrepareTargets):
    """Lays each sample's patches along the batch, and passes stage 1's view to the network beside them."""

    def __call__(
        self, batchdata: Mapping[str, Tensor], device: Any = None, non_blocking: bool = False, **kwargs: Any
    ) -> Any:
        image, batch = super().__call__(batchdata, device, non_blocking)
        return image.flatten(0, 1), batch, (batch["context"], batch["corners"]), {}


class BothStages(nn.Module):
    """Runs stage 1 on wide views and stage 2 on patches inside them, and returns the logits of each.

    Stage 1 is surer on the patients that it trains on than on new ones, so stage 2 gets its maps spoilt by smooth noise
    of up to `spoil` logits. `imagenet` names the weights that both stages start from. A baseline sees only patches.
    """

    def __init__(self, network: nn.Module, spoil: float, imagenet: str | None = None) -> None:
        super().__init__()
        self.network, self.spoil = network, spoil
        if imagenet is not None and isinstance(network, HcCfcn):
            convolutions = download_vgg(imagenet)
            for stage in filter(None, (network.coarse, network.fine)):
                load_vgg(stage.downsampling, convolutions)

    def _spoilt(self, located: Tensor) -> Tensor:
        knots = torch.randn(*located.shape[:2], *(n // 4 + 2 for n in located.shape[2:]), device=located.device)
        strength = self.spoil * torch.rand(*located.shape[:2], 1, 1, 1, device=located.device).square()
        return located.clamp(-6, 6) + strength * nn.functional.interpolate(knots, located.shape[2:], mode="trilinear")

    def forward(self, patches: Tensor, context: Tensor, corners: Tensor) -> tuple[Logits | None, Logits | None]:
        if not isinstance(self.network, HcCfcn):
            return None, _parted(self.network(patches), 0)
        located = self.network.locate(context)
        if self.network.fine is None:
            return _parted(located, self.network.coarse.structures), None
        size = [n // factor for n, factor in zip(patches.shape[2:], self.network.shrink, strict=True)]
        maps = [
            logits[: self.network.maps, x : x + size[0], y : y + size[1], z : z + size[2]]
            for logits, inside in zip(located.detach(), corners.tolist(), strict=True)
            for x, y, z in inside
        ]
        refined = self.network.refine(patches, self._spoilt(torch.stack(maps)))
        return _parted(located, self.network.coarse.structures), _parted(refined, self.network.fine.structures)


class CascadeLoss(nn.Module):
    """Cross-entropy and Dice on each stage's fused output, and cross-entropy on its side outputs.

    Args:
        liver_share: t of the balanced cross-entropy, -(1 - t) G ln P - t (1 - G) ln(1 - P). 0.5 weighs both alike.
        dice_weight: 0 in the paper.
        side_weight: of each side output.
        structure_weights: of the tumours' terms, and of each other organ's, where the liver's have 1.
        summed: sum over voxels, as the paper's learning rate implies, in place of the mean.
    """

    def __init__(
        self,
        liver_share: float,
        dice_weight: float,
        side_weight: float,
        structure_weights: Sequence[float] = (0, 0),
        summed: bool = False,
    ) -> None:
        super().__init__()
        self.liver_share, self.dice_weight, self.side_weight = liver_share, dice_weight, side_weight
        self.structure_weights, self.summed = structure_weights, summed

    def _entropy(self, logits: Tensor, truth: Tensor, known: Tensor) -> Tensor:
        balance = logits.new_tensor((1 - self.liver_share) / self.liver_share)
        entropy = nn.functional.binary_cross_entropy_with_logits(
            logits, truth.expand_as(logits), pos_weight=balance, reduction="none"
        )
        voxels = 1 if self.summed else known[:, 0].sum().clamp(min=1)
        return self.liver_share * (entropy * known).sum(_OVER_VOXELS) / voxels

    def _stage(self, outputs: Logits, label: Tensor, trained: Tensor) -> Tensor:
        logits, sides = (part.contiguous() for part in outputs)
        truth, known = label[:, :, : logits.shape[1]].unbind(1)
        known = known * trained.view(-1, 1, 1, 1, 1)
        entropy = self._entropy(logits, truth, known)
        side_entropy = self._entropy(sides, truth[:, :1], known[:, :1]).sum()
        found, truth = logits.sigmoid() * known, truth * known
        overlap = (2 * (found * truth).sum(_OVER_VOXELS) + 100) / ((found**2 + truth**2).sum(_OVER_VOXELS) + 100)
        tumour_weight, organ_weight = self.structure_weights
        weights = logits.new_tensor([1, tumour_weight, *[organ_weight] * len(entropy)])[: len(entropy)]
        return (weights * (entropy + self.dice_weight * (1 - overlap))).sum() + self.side_weight * side_entropy

    def forward(self, outputs: tuple[Logits | None, Logits | None], batch: Mapping[str, Tensor]) -> Tensor:
        labels = batch["context_label"], batch["label"].flatten(0, 1)
        trained = batch["stages"][:, 0], batch["stages"][:, 1].repeat_interleave(batch["label"].shape[1])
        stages = zip(outputs, labels, trained, strict=True)
        return torch.stack(
            [self._stage(logits, label, weight) for logits, label, weight in stages if logits is not None]
        ).sum()
