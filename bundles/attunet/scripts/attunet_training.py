"""The paper's L1 loss, and the default's RMSE."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from common.denoising.losses import noise_scale_hu, relative_rmse


class AbsoluteError(nn.Module):
    """The mean absolute error against each patch's own noise or, as in the paper, in one `unit_hu` for all."""

    def __init__(self, unit_hu: float | None = None) -> None:
        super().__init__()
        self.unit_hu = unit_hu

    def forward(self, outputs: Sequence[Tensor], batch: Mapping[str, Tensor]) -> Tensor:
        return ((outputs[0] - batch["label"]).abs() / (self.unit_hu or noise_scale_hu(batch))).mean()


class RelativeRmse(nn.Module):
    def forward(self, outputs: Sequence[Tensor], batch: Mapping[str, Tensor]) -> Tensor:
        return relative_rmse(outputs[0], batch["label"], noise_scale_hu(batch))
