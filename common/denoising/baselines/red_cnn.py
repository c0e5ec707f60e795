"""RED-CNN (Chen et al., IEEE TMI 2017): the baseline of all three denoising papers, and edgan's generator."""

from collections.abc import Sequence

from torch import Tensor, nn

from ..hu_scale import HuScale, start_as_no_change


class RedCnn(nn.Module):
    """Convolutions and their transposed mirrors, with a shortcut every second layer, on slices (batch, 1, X, Y) in HU.

    The defaults are the published network's, which also ends in a ReLU, to keep its scale of 0 to 1.
    """

    def __init__(self, widths: Sequence[int] = (96,) * 5, kernel: int = 5, padding: int = 0) -> None:
        super().__init__()
        steps = list(zip([1, *widths], widths, strict=False))
        self.scale = HuScale()
        self.encoder = nn.ModuleList(nn.Conv2d(outer, inner, kernel, padding=padding) for outer, inner in steps)
        self.decoder = nn.ModuleList(
            nn.ConvTranspose2d(inner, outer, kernel, padding=padding) for outer, inner in steps[:0:-1]
        )
        self.noise = nn.ConvTranspose2d(widths[0], 1, kernel, padding=padding)
        start_as_no_change(self)

    def forward(self, hu: Tensor) -> Tensor:
        features = self.scale(hu)
        shortcuts: list[Tensor] = []
        for convolution in self.encoder:
            shortcuts.append(features)
            features = convolution(features).relu_()
        for convolution in self.decoder:
            features, shortcut = convolution(features), shortcuts.pop()
            features = (features.add_(shortcut) if len(shortcuts) % 2 == 0 else features).relu_()
        return hu - self.scale.noise_unit_hu * self.noise(features).float()
