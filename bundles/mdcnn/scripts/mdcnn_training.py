"""The two-level loss, and the view of the network that it needs."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from common.denoising.losses import noise_scale_hu, relative_rmse
from common.filters.pyramid import downsample
from mdcnn_network import MdCnn


class BothLevels(nn.Module):
    """Returns both levels of the pyramid, where the network's own `forward` returns the fine one."""

    def __init__(self, network: MdCnn) -> None:
        super().__init__()
        self.network = network

    def forward(self, hu: Tensor) -> list[Tensor]:
        return self.network.levels(hu)


class TwoLevelRmse(nn.Module):
    """The RMSE at full size, plus `coarse_weight` times that at half size. A one-level baseline has the first alone.

    Each patch's error is taken against its own noise or, with `against` set to `range`, against its range of values,
    as the paper's min-max scaling does.
    """

    def __init__(self, coarse_weight: float = 1.0, against: str = "noise") -> None:
        super().__init__()
        self.coarse_weight, self.against = coarse_weight, against

    def forward(self, levels: Sequence[Tensor], batch: Mapping[str, Tensor]) -> Tensor:
        image, label = batch["image"], batch["label"]
        range_hu = (image.amax((1, 2, 3)) - image.amin((1, 2, 3))).clamp(min=1)
        scale_hu = noise_scale_hu(batch) if self.against == "noise" else range_hu
        loss = relative_rmse(levels[0], label, scale_hu)
        for coarse in levels[1:]:
            loss = loss + self.coarse_weight * relative_rmse(coarse, downsample(label), scale_hu)
        return loss
