"""The multi-scale double-layer CNN (Si, Zhang, Zhao and Cheng), and the plain CNN that its paper compares it with."""

import torch
from torch import Tensor, nn

from common.denoising.hu_scale import HuScale, start_blind_to_the_mean
from common.filters.pyramid import downsample


def _convolution(inputs: int, outputs: int, relu: bool = True) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
    nn.init.kaiming_normal_(convolution.weight)
    nn.init.zeros_(convolution.bias)  # type: ignore[arg-type]
    return nn.Sequential(convolution, nn.ReLU(inplace=True)) if relu else nn.Sequential(convolution)


class BasicBlock(nn.Module):
    """Three convolutions, plus the block's input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(*(_convolution(width, width) for _ in range(3)))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.convolutions(features)


class MdCnn(nn.Module):
    """Denoises slices (batch, 1, X, Y) in HU, of any size, on a pyramid of two levels.

    Args:
        coarse_width: the channels at half size.
        fine_width: the channels at full size; half come from the image and half from the coarse level.
        coarse_blocks: the basic blocks at half size.
        fine_blocks: the basic blocks at full size.
        residual: predict the noise at a fixed scale of HU. The paper predicts the image, scaled by its own range.
        upsample_features: hand the fine level the coarse features. The paper hands it the coarse image alone.
    """

    def __init__(
        self,
        coarse_width: int,
        fine_width: int,
        coarse_blocks: int,
        fine_blocks: int,
        residual: bool,
        upsample_features: bool,
    ) -> None:
        super().__init__()
        self.residual, self.upsample_features = residual, upsample_features
        self.scale = HuScale()
        self.coarse = nn.Sequential(
            _convolution(1, coarse_width), *(BasicBlock(coarse_width) for _ in range(coarse_blocks))
        )
        self.coarse_image = _convolution(coarse_width, 1, relu=not residual)
        self.upsample = nn.Sequential(
            nn.ConvTranspose2d(coarse_width if upsample_features else 1, fine_width // 2, 2, stride=2),
            nn.ReLU(inplace=True),
        )
        self.detail = _convolution(1, fine_width // 2)
        self.fine = nn.Sequential(*(BasicBlock(fine_width) for _ in range(fine_blocks)))
        self.fine_image = _convolution(fine_width, 1, relu=not residual)
        self._start_near_the_input()

    @torch.no_grad()
    def _start_near_the_input(self) -> None:
        for name, weight in self.named_parameters():
            if name.endswith("image.0.weight"):
                weight.mul_(0 if self.residual else 0.01)
            elif name.endswith("image.0.bias") and not self.residual:
                weight.fill_(0.5)  # An output that ends in a ReLU learns nothing if it starts below zero.
            elif name.endswith("convolutions.2.0.weight"):
                weight.mul_(0.3)
            elif self.residual and name in ("coarse.0.0.weight", "detail.0.weight"):
                start_blind_to_the_mean(weight)

    def levels(self, hu: Tensor, both: bool = True) -> list[Tensor]:
        """The denoised slices and, with `both`, their estimate at half size."""
        if self.residual:
            image = self.scale(hu)
            base, half_base, unit = hu, downsample(hu), torch.full_like(hu[:, :, :1, :1], self.scale.noise_unit_hu)
        else:
            base = half_base = hu.amin((2, 3), keepdim=True)
            unit = (hu.amax((2, 3), keepdim=True) - base).clamp(min=1)
            image = (hu - base) / unit
        features = self.coarse(downsample(image))
        handed = features if self.upsample_features else self.coarse_image(features)
        upsampled = self.upsample(handed)[:, :, : hu.shape[2], : hu.shape[3]]
        fine = self.fine_image(self.fine(torch.cat([self.detail(image), upsampled], dim=1)))
        levels = [base + unit * fine.float()]
        if both:
            coarse = self.coarse_image(features) if self.upsample_features else handed
            levels.append(half_base + unit * coarse.float())
        return levels

    def forward(self, hu: Tensor) -> Tensor:
        return self.levels(hu, both=False)[0]
