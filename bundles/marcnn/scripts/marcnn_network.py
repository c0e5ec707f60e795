"""The multi-channel 3D U-Net of MAR-CNN (Si and Feng)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def _two_convolutions(inputs: int, outputs: int, batch_norm: bool) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        layers.append(nn.Conv3d(channels, outputs, 3, padding=1, bias=not batch_norm))
        if batch_norm:
            layers.append(nn.BatchNorm3d(outputs))
        layers.append(nn.ReLU(inplace=True))
    return nn.Sequential(*layers)


class _DecoderBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, batch_norm: bool, upsampling_kernel: int) -> None:
        super().__init__()
        overlap = upsampling_kernel - 2
        self.upsample = nn.ConvTranspose3d(inputs, outputs, upsampling_kernel, 2, overlap, output_padding=overlap)
        self.convolutions = _two_convolutions(2 * outputs, outputs, batch_norm)

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        return self.convolutions(torch.cat([self.upsample(coarse), skip], dim=1))


class MarCnn(nn.Module):
    """Maps (batch, channels, X, Y, Z) to susceptibility (batch, 1, X, Y, Z), both in ppm, at any size.

    Args:
        in_channels: the field, its high and low parts, and whatever else preprocessing stacks.
        widths: the channels of each encoder block.
        batch_norm: whether each convolution is normalised, as in the paper.
        upsampling_kernel: 3 in the paper, or 2.
        corrects_channel: an input channel that holds a rough map, to which the output is added. The paper has none.
        unit_ppm: inputs are divided by this, and the output is multiplied by it.
    """

    def __init__(
        self,
        in_channels: int,
        widths: Sequence[int],
        batch_norm: bool,
        upsampling_kernel: int,
        corrects_channel: int | None,
        unit_ppm: float,
    ) -> None:
        super().__init__()
        self.corrects_channel, self.unit_ppm = corrects_channel, unit_ppm
        self.stride = 2 ** (len(widths) - 1)
        self.encoder = nn.ModuleList(
            _two_convolutions(inputs, outputs, batch_norm)
            for inputs, outputs in zip([in_channels, *widths[:-1]], widths, strict=True)
        )
        self.decoder = nn.ModuleList(
            _DecoderBlock(inputs, outputs, batch_norm, upsampling_kernel)
            for inputs, outputs in zip(widths[:0:-1], widths[-2::-1], strict=True)
        )
        self.susceptibility = nn.Conv3d(widths[0], 1, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv3d):
                nn.init.kaiming_normal_(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
        if corrects_channel is not None:
            nn.init.zeros_(self.susceptibility.weight)

    def forward(self, image: Tensor) -> Tensor:
        x, y, z = image.shape[2], image.shape[3], image.shape[4]
        padding = [0, -z % self.stride, 0, -y % self.stride, 0, -x % self.stride]
        features = nn.functional.pad(image / self.unit_ppm, padding)
        skips: list[Tensor] = []
        for level, block in enumerate(self.encoder):
            if level > 0:
                skips.append(features)
                features = nn.functional.max_pool3d(features, 2)
            features = block(features)
        for block in self.decoder:
            features = block(features, skips.pop())
        chi_ppm: Tensor = self.susceptibility(features)[:, :, :x, :y, :z].float() * self.unit_ppm
        channel = self.corrects_channel
        if channel is not None:
            chi_ppm = chi_ppm + image[:, channel : channel + 1]
        return chi_ppm
