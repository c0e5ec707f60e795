"""What the denoisers' losses share: errors against each patch's noise, and the keeping of faint lesions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..training.steps import PrepareTargets

_QUIETEST_HU = 6.0


def noise_scale_hu(batch: Mapping[str, Tensor]) -> Tensor:
    """What each patch's error is measured against, (patches, 1, 1, 1), so that loud patches do not drown quiet ones."""
    return batch["noise_hu"].clamp(min=_QUIETEST_HU).view(-1, 1, 1, 1)


def relative_rmse(denoised: Tensor, label: Tensor, scale_hu: Tensor) -> Tensor:
    """The mean over patches of the RMSE as a share of `scale_hu`."""
    error_hu = ((denoised - label).square().mean((1, 2, 3)) + 0.01).sqrt()
    return (error_hu / scale_hu.flatten()).mean()


class AddLesionTwins(PrepareTargets):
    """Appends to the batch a copy of every `every`th patch with its faint lesion added. 0 appends none."""

    def __init__(self, every: int) -> None:
        self.every = every

    def __call__(
        self, batchdata: Mapping[str, Tensor], device: Any = None, non_blocking: bool = False, **kwargs: Any
    ) -> tuple[Tensor, dict[str, Tensor]]:
        image, batch = super().__call__(batchdata, device, non_blocking)
        batch["twinned"] = (
            torch.arange(len(image), device=image.device)[:: self.every] if self.every else image.new_zeros(0).long()
        )
        return torch.cat([image, (image + batch["lesion"])[batch["twinned"]]]), batch


class KeepingLesions(nn.Module):
    """`loss` on the patches, plus `weight` times the squared share of their lesions that the twins lose.

    Least squares alone flattens a faint lesion along with the noise. This term prices that.
    """

    def __init__(self, loss: Callable[[Sequence[Tensor], Mapping[str, Tensor]], Tensor], weight: float) -> None:
        super().__init__()
        self.loss, self.weight = loss, weight

    def forward(self, outputs: Tensor | Sequence[Tensor], batch: Mapping[str, Tensor]) -> Tensor:
        outputs = [outputs] if isinstance(outputs, Tensor) else outputs
        count, twinned = len(batch["label"]), batch["twinned"]
        loss = self.loss([output[:count] for output in outputs], batch)
        if not len(twinned):
            return loss
        lesion, response = batch["lesion"][twinned], outputs[0][count:] - outputs[0][twinned]
        kept = (response * lesion).sum((1, 2, 3)) / lesion.square().sum((1, 2, 3))
        return loss + self.weight * (1 - kept).square().mean()
