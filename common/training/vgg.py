"""VGG's convolutional modules (Simonyan and Zisserman 2015), and ImageNet's weights for them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from ..errors import Refusal, one_line

_WIDTHS = (64, 128, 256, 512, 512)
_DEPTHS = {13: (2, 2, 3, 3, 3), 16: (2, 2, 4, 4, 4)}


def vgg_module(
    inputs: int, outputs: int, convolutions: int, kernel: Sequence[int], batch_norm: bool = False
) -> nn.Sequential:
    """A run of convolutions and ReLUs at one resolution, in as many dimensions as `kernel` has."""
    kinds: Any = (nn.Conv2d, nn.BatchNorm2d) if len(kernel) == 2 else (nn.Conv3d, nn.BatchNorm3d)
    layers: list[nn.Module] = []
    for index in range(convolutions):
        layers.append(
            kinds[0](
                outputs if index else inputs,
                outputs,
                tuple(kernel),
                padding=[k // 2 for k in kernel],
                bias=not batch_norm,
            )
        )
        layers += [kinds[1](outputs), nn.ReLU(inplace=True)] if batch_norm else [nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def download_vgg(name: str) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """The weight and bias of each convolution of a VGG on Hugging Face, such as `timm/vgg16.tv_in1k`."""
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        state = load_file(hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # Whatever went wrong, a random network must not stand in.
        raise Refusal(
            f"The ImageNet weights {name} cannot be had ({one_line(error)}). "
            "They need a connection to huggingface.co and `pip install tomobundles[imagenet]`."
        ) from None
    places = sorted({int(key.split(".")[1]) for key in state if key.startswith("features.")})
    return [(state[f"features.{place}.weight"], state[f"features.{place}.bias"]) for place in places]


@torch.no_grad()
def load_vgg(modules: nn.Module, convolutions: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> None:
    """Copy `convolutions` into `modules`, in order. A first kernel three slices deep takes colours as slices."""
    layers = [layer for layer in modules.modules() if isinstance(layer, nn.Conv2d | nn.Conv3d)]
    if [layer.weight.numel() for layer in layers] != [weight.numel() for weight, _ in convolutions]:
        raise Refusal("The ImageNet weights do not fit this network. Use them with the paper's widths.")
    for layer, (weight, bias) in zip(layers, convolutions, strict=True):
        laid_out = weight.movedim(1, -1) if layer.weight.shape[1] != weight.shape[1] else weight
        layer.load_state_dict({"weight": laid_out.reshape(layer.weight.shape), "bias": bias})


def vgg_features(convolutions: Sequence[tuple[torch.Tensor, torch.Tensor]], modules: int) -> nn.Module:
    """The first `modules` of VGG-16 or VGG-19, whichever `convolutions` are from, with pooling between them."""
    depths = _DEPTHS[len(convolutions)][:modules]
    features = nn.Sequential()
    for inputs, outputs, depth in zip((3, *_WIDTHS), _WIDTHS, depths, strict=False):
        features.extend(nn.Sequential(vgg_module(inputs, outputs, depth, (3, 3)), nn.MaxPool2d(2)))
    load_vgg(features, convolutions[: sum(depths)])
    return features[:-1]
