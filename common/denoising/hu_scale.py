"""How the denoisers see HU: at one fixed scale, so that no slice's result depends on its darkest or brightest pixel."""

import torch
from torch import Tensor, nn

_MEAN_FILTERS = 2


class HuScale(nn.Module):
    """Scales HU for a network's first layer. Its last layer gives the noise in units of `noise_unit_hu`."""

    def __init__(self) -> None:
        super().__init__()
        self.floor_hu, self.ceiling_hu, self.unit_hu, self.noise_unit_hu = -1300.0, 3100.0, 100.0, 25.0

    def forward(self, hu: Tensor) -> Tensor:
        return hu.clamp(self.floor_hu, self.ceiling_hu) / self.unit_hu


@torch.no_grad()
def start_blind_to_the_mean(first_kernels: Tensor) -> None:
    """Noise is a fortieth of the range of HU, so most first filters start with no response to the local mean."""
    first_kernels[_MEAN_FILTERS:] -= first_kernels[_MEAN_FILTERS:].mean((2, 3), keepdim=True)
    first_kernels[:_MEAN_FILTERS] *= 0.3


@torch.no_grad()
def start_as_no_change(network: nn.Module) -> None:
    """Initialise a noise predictor whose first and last convolutions are registered first and last."""
    first, *hidden, last = (layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d))
    for layer in (first, *hidden, last):
        nn.init.kaiming_normal_(layer.weight, mode="fan_out" if layer.transposed else "fan_in")
        if layer.bias is not None:
            layer.bias.zero_()
    start_blind_to_the_mean(first.weight)
    last.weight.zero_()
