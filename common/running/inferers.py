"""Inferers: how a network is called, in what precision and on what pieces."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from monai.inferers import Inferer
from torch import Tensor

from ..options import choice
from .hardware import PRECISIONS, choose_precision


class AutocastInferer(Inferer):
    """Calls the network on the whole input, channels last.

    Args:
        precision: float32, bfloat16, or auto for the hardware's best.
        mirrors: further runs to average with the first, each given by the spatial axes that it reverses.
    """

    def __init__(self, precision: str = "auto", mirrors: Sequence[Sequence[int]] = ()) -> None:
        self.precision = choice("precision", precision, PRECISIONS)
        self.mirrors = [[2 + axis for axis in axes] for axes in mirrors]

    def __call__(self, inputs: Tensor, network: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = self._once(inputs, network, *args, **kwargs)
        for runs, axes in enumerate(self.mirrors, start=2):
            result = result.lerp(self._once(inputs.flip(axes), network, *args, **kwargs).flip(axes), 1 / runs)
        return result

    def _once(self, inputs: Tensor, network: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        layout = torch.channels_last_3d if inputs.ndim == 5 else torch.channels_last
        # A MetaTensor would copy its metadata at every layer.
        inputs = inputs.as_subclass(Tensor).float().contiguous(memory_format=layout)
        reduced = choose_precision(self.precision, inputs.device) == "bfloat16"
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=reduced):
            return network(inputs, *args, **kwargs)


class SlabInferer(AutocastInferer):
    """Runs a 3D network on slabs across the first axis, so that its memory does not grow with the volume.

    Args:
        precision, mirrors: as for `AutocastInferer`.
        voxels: the most that a slab should hold.
        halo: the context on each side of a slab, which is thrown away. It is rounded up to the network's `stride`.
    """

    def __init__(
        self, precision: str = "auto", voxels: int = 8_000_000, halo: int = 24, mirrors: Sequence[Sequence[int]] = ()
    ) -> None:
        super().__init__(precision, mirrors)
        self.voxels, self.halo = voxels, halo

    def __call__(self, inputs: Tensor, network: Callable[..., Any], *args: Any, **kwargs: Any) -> Tensor:
        length = inputs.shape[2]
        fitting, stride = self.voxels // (inputs.shape[3] * inputs.shape[4]), getattr(network, "stride", 1)
        # A slab must meet the pooling grid as the whole volume would, so the halo and the step are whole strides.
        unit = stride if isinstance(stride, int) else 1
        halo = math.ceil(self.halo / unit) * unit
        count = 1 if fitting >= length else math.ceil((length - 2 * halo) / max(fitting - 2 * halo, halo))
        step = math.ceil(length / max(count, 1) / unit) * unit
        slabs = []
        for start in range(0, length, step):
            first = max(start - halo, 0)
            slab = super().__call__(inputs[:, :, first : start + step + halo], network, *args, **kwargs)
            slabs.append(slab[:, :, start - first : start - first + step])
        return torch.cat(slabs, dim=2)
