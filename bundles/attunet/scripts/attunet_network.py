"""The attention U-Net of Cheng, Cui, Guo, Shangguan and Hao, which has no pooling and predicts the noise."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from common.denoising.hu_scale import HuScale, start_as_no_change

_REDUCTION = 8
_LAYERS_WITH_DROPOUT = 3


def _gate(width: int) -> nn.Sequential:
    narrow = max(width // _REDUCTION, 1)
    return nn.Sequential(nn.Conv2d(width, narrow, 1), nn.ReLU(inplace=True), nn.Conv2d(narrow, width, 1), nn.Sigmoid())


class ChannelAttention(nn.Module):
    """Squeeze and excite, over about `neighbourhood` pixels square or, with 0, over the whole image as in the paper.

    The whole image's mean changes with the air around the body, and is not that of a training patch.
    """

    def __init__(self, width: int, neighbourhood: int) -> None:
        super().__init__()
        self.cell = 8
        self.cells = neighbourhood // self.cell
        self.excite = _gate(width)

    def forward(self, features: Tensor) -> Tensor:
        if self.cells == 0:
            return features * self.excite(features.mean((2, 3), keepdim=True))
        means = functional.avg_pool2d(features, self.cell, ceil_mode=True)
        means = functional.avg_pool2d(means, self.cells, 1, self.cells // 2, count_include_pad=False)
        weights = functional.interpolate(self.excite(means), scale_factor=float(self.cell), mode="bilinear")
        return features * weights[:, :, : features.shape[2], : features.shape[3]]


class PixelAttention(nn.Module):
    """A weight for each pixel of each channel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weigh = _gate(width)

    def forward(self, features: Tensor) -> Tensor:
        return features * self.weigh(features)


class AttentionUNet(nn.Module):
    """Denoises slices (batch, 1, X, Y) in HU.

    Args:
        widths: the channels of each encoder layer. The decoder mirrors them.
        dilations: of each encoder layer, and of its mirror.
        kernel: the side of every convolution.
        padded: keep the size at each layer. The paper does not, and so needs more than 32 pixels a side.
        batch_norm: after every convolution but the last.
        dropout: the rate in the first three decoder layers.
        attention_layers: the encoder layers, counted from 1, that attention follows. It also precedes their mirrors.
        channel_attention: whether an attention module has that part.
        pixel_attention: likewise.
        neighbourhood: what channel attention pools over: an odd multiple of 8 pixels, or 0 for the whole image.
    """

    def __init__(
        self,
        widths: Sequence[int],
        dilations: Sequence[int],
        kernel: int,
        padded: bool,
        batch_norm: bool,
        dropout: float,
        attention_layers: Sequence[int],
        channel_attention: bool,
        pixel_attention: bool,
        neighbourhood: int,
    ) -> None:
        super().__init__()

        def attention(depth: int, width: int) -> list[nn.Module]:
            parts: list[nn.Module] = [ChannelAttention(width, neighbourhood)] if channel_attention else []
            parts += [PixelAttention(width)] if pixel_attention else []
            return parts if depth in attention_layers else []

        def norm(width: int) -> list[nn.Module]:
            return [nn.BatchNorm2d(width)] if batch_norm else []

        self.scale, self.encoder, self.decoder = HuScale(), nn.ModuleList(), nn.ModuleList()
        for depth, (outer, inner, dilation) in enumerate(zip([1, *widths[:-1]], widths, dilations, strict=True), 1):
            shape: Any = {"kernel_size": kernel, "dilation": dilation, "padding": padded * dilation * (kernel // 2)}
            encode = [nn.Conv2d(outer, inner, **shape), *norm(inner), nn.LeakyReLU(0.2, inplace=True)]
            self.encoder.append(nn.Sequential(*encode, *attention(depth, inner)))
            joined = inner if depth == len(widths) else 2 * inner
            decode = [*attention(depth, joined), nn.ConvTranspose2d(joined, outer, **shape)]
            if depth > 1:
                dropping = dropout > 0 and depth > len(widths) - _LAYERS_WITH_DROPOUT
                decode += [*norm(outer), *[nn.Dropout(dropout)] * dropping, nn.ReLU(inplace=True)]
            self.decoder.insert(0, nn.Sequential(*decode))
        start_as_no_change(self)

    def forward(self, hu: Tensor) -> Tensor:
        features = self.scale(hu)
        skips: list[Tensor] = []
        for encode in self.encoder:
            features = encode(features)
            skips.append(features)
        for depth, decode in enumerate(self.decoder):
            skip = skips.pop()
            features = decode(torch.cat([features, skip], dim=1) if depth > 0 else skip)
        return hu - self.scale.noise_unit_hu * features.float()
