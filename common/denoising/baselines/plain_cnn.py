"""A plain stack of convolutions: mdcnn's baseline and, as eight layers of 32 channels, WGAN-VGG's generator."""

from collections.abc import Sequence

from torch import Tensor, nn

from ..hu_scale import HuScale, start_as_no_change


class PlainCnn(nn.Module):
    """3 x 3 convolutions of `widths` channels, and a last one that gives the noise of slices (batch, 1, X, Y) in HU."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.scale, self.layers = HuScale(), nn.Sequential()
        for inputs, outputs in zip([1, *widths], widths, strict=False):
            self.layers.extend(nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(inplace=True)))
        self.layers.append(nn.Conv2d(widths[-1], 1, 3, padding=1))
        start_as_no_change(self)

    def forward(self, hu: Tensor) -> Tensor:
        return hu - self.scale.noise_unit_hu * self.layers(self.scale(hu)).float()
