"""RED-CNN (Chen et al., IEEE TMI 2017), the baseline of all three denoising papers."""

from torch import Tensor, nn


class RedCnn(nn.Module):
    """Five unpadded convolutions and five transposed ones, with three shortcuts, on slices (batch, 1, X, Y) in HU."""

    def __init__(self, width: int = 96) -> None:
        super().__init__()
        self.floor_hu, self.range_hu = -1024.0, 4096.0
        self.encoder = nn.ModuleList(nn.Conv2d(width if depth else 1, width, 5) for depth in range(5))
        self.decoder = nn.ModuleList(nn.ConvTranspose2d(width, width if depth < 4 else 1, 5) for depth in range(5))

    def forward(self, hu: Tensor) -> Tensor:
        features = (hu - self.floor_hu) / self.range_hu
        shortcuts: list[Tensor] = []
        for depth, convolution in enumerate(self.encoder):
            if depth % 2 == 0:
                shortcuts.append(features)
            features = convolution(features).relu()
        for depth, convolution in enumerate(self.decoder):
            features = convolution(features)
            features = (features + shortcuts.pop() if depth % 2 == 0 else features).relu()
        return features.float() * self.range_hu + self.floor_hu
