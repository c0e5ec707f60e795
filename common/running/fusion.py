"""A network rearranged for inference on a CPU. It computes the same, with fewer passes over its activations.

`torch.compile` would do this too, but it needs a C++ compiler, and takes longer than a scan does.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

_BLOCK = 4


class _Blocked(nn.Module):
    """A padded 3 x 3 convolution to one channel, as one whose 16 channels are the pixels of a 4 x 4 block.

    The processor computes 16 channels at once, so the plain one wastes all but one of them.
    """

    def __init__(self, layer: nn.Conv2d | nn.ConvTranspose2d) -> None:
        super().__init__()
        kernel = layer.weight.flip(2, 3).transpose(0, 1) if layer.transposed else layer.weight
        places = [[y, _BLOCK - 1 - y, x, _BLOCK - 1 - x] for x in range(_BLOCK) for y in range(_BLOCK)]
        self.kernels = torch.cat([nn.functional.pad(kernel, place) for place in places])
        self.offsets = None if layer.bias is None else layer.bias.repeat(len(places))

    def forward(self, features: Tensor) -> Tensor:
        x, y = features.shape[2:]
        if x % _BLOCK or y % _BLOCK:
            features = nn.functional.pad(features, [0, -y % _BLOCK, 0, -x % _BLOCK])
        blocks = nn.functional.conv2d(features, self.kernels, self.offsets, stride=_BLOCK, padding=1)
        return nn.functional.pixel_shuffle(blocks, _BLOCK)[:, :, :x, :y]


def _suits_blocks(layer: Any) -> bool:
    return (
        type(layer) in (nn.Conv2d, nn.ConvTranspose2d)
        and layer.padding_mode == "zeros"
        and (layer.out_channels, layer.kernel_size) == (1, (3, 3))
        and layer.stride == layer.padding == layer.dilation == (1, 1)
    )


def _fold_batch_norms(layers: Any) -> None:
    for at in reversed(range(1, len(layers))):
        norm = isinstance(layers[at], nn.BatchNorm2d | nn.BatchNorm3d) and layers[at].track_running_stats
        if norm and type(layers[at - 1]) in (nn.Conv2d, nn.Conv3d):
            layers[at - 1] = fuse_conv_bn_eval(layers[at - 1], layers.pop(at))


def _rearrange(module: nn.Module) -> None:
    for name, child in list(module.named_children()):
        if _suits_blocks(child):
            setattr(module, name, _Blocked(child))  # type: ignore[arg-type]
        else:
            _rearrange(child)
    if type(module) is nn.Sequential:
        _fold_batch_norms(module)


@torch.no_grad()
def fused(network: nn.Module, device: torch.device) -> nn.Module:
    """A copy of `network`, in evaluation mode, for calls without gradients; or itself, where none is faster."""
    if device.type != "cpu":
        return network
    twin = copy.deepcopy(network)
    _rearrange(twin)
    return twin
