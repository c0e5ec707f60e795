"""The hierarchical contextual cascade of two FCNs (Liu, Jiang, He and Han).

Volumes are (batch, channels, X, Y, slices).
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from common.training.vgg import vgg_module

# The channels of each stage's logits. Stage 2 has the first two at most.
LIVER, TUMOUR, SPLEEN = 0, 1, 2
_RARE_LOGIT = -4.0


def scaled(hu: Tensor, window_hu: list[float]) -> Tensor:
    return (hu.clamp(window_hu[0], window_hu[1]) - window_hu[0]) * (4 / (window_hu[1] - window_hu[0])) - 2


def _padded(volume: Tensor, multiple: list[int], value: float) -> Tensor:
    x, y, z = -volume.shape[2] % multiple[0], -volume.shape[3] % multiple[1], -volume.shape[4] % multiple[2]
    return nn.functional.pad(volume, [0, z, 0, y, 0, x], value=value)


class _Upsampling(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, convolutions: nn.Module, step: tuple[int, int, int], side_width: int
    ) -> None:
        super().__init__()
        self.transposed = nn.ConvTranspose3d(inputs, outputs, step, step)
        self.convolutions = convolutions
        self.side_output = nn.Sequential(nn.Conv3d(outputs, side_width, 1), nn.Conv3d(side_width, 1, 1))

    def forward(self, coarse: Tensor, skip: Tensor) -> tuple[Tensor, Tensor]:
        features = self.convolutions(torch.cat([self.transposed(coarse), skip], dim=1))
        return features, self.side_output(features).float()


class Fcn(nn.Module):
    """One stage: VGG modules down, modules up with skips, a side output from each of those, and their fusion.

    It returns logits: the liver's fused ones in channel 0, then those of any further structures, then the liver's side
    outputs from coarse to fine.

    Args:
        in_channels: of the input, which is scaled to lie between -2 and 2.
        widths: the channels of each VGG module.
        convolutions: how many each VGG module has.
        up_convolutions: how many each upsampling module has, from fine to coarse.
        across_slices: convolve and pool in 3D. The paper works slice by slice.
        batch_norm: normalise each convolution. The paper does not.
        first_slices: how many slices the first convolution sees when it works slice by slice.
        structures: how many to find beside the liver. The paper has none.
    """

    def __init__(
        self,
        in_channels: int,
        widths: Sequence[int],
        convolutions: Sequence[int],
        up_convolutions: Sequence[int],
        across_slices: bool,
        batch_norm: bool,
        first_slices: int = 1,
        structures: int = 0,
    ) -> None:
        super().__init__()
        self.in_channels, self.structures = in_channels, structures
        self.structure_output = nn.Conv3d(widths[0], structures, 1) if structures else None
        if self.structure_output is not None:
            nn.init.constant_(self.structure_output.bias, _RARE_LOGIT)  # type: ignore[arg-type]
        kernel, step = ((3, 3, 3), (2, 2, 2)) if across_slices else ((3, 3, 1), (2, 2, 1))
        self.step, self.stride = list(step), [factor ** (len(widths) - 1) for factor in step]
        modules = [
            vgg_module(*sizes, kernel, batch_norm)
            for sizes in zip([in_channels, *widths], widths, convolutions, strict=False)
        ]
        if first_slices > 1:
            modules[0][0] = nn.Conv3d(in_channels, widths[0], (3, 3, first_slices), padding=(1, 1, first_slices // 2))
        self.downsampling = nn.ModuleList(modules)
        self.upsampling = nn.ModuleList(
            _Upsampling(
                widths[level + 1],
                widths[level],
                vgg_module(2 * widths[level], widths[level], count, kernel, batch_norm),
                step,
                16,
            )
            for level, count in reversed(list(enumerate(up_convolutions)))
        )
        self.fusion = nn.Parameter(torch.full((1, len(up_convolutions), 1, 1, 1), 1 / len(up_convolutions)))

    @torch.jit.unused
    def resized_for(self, state: Mapping[str, Tensor]) -> "Fcn | None":
        """A stage like this one at the sizes of `state`; None if it has them already, or `state` is of another kind."""
        kernels = [
            (key.split(".")[:2], value.shape) for key, value in state.items() if value.ndim == 5 and "sampling" in key
        ]
        down, up = (
            [(int(place[1]), shape) for place, shape in kernels if place[0] == part]
            for part in ("downsampling", "upsampling")
        )
        ours = {key: value.shape for key, value in self.state_dict().items()}
        if (
            not down
            or ours == {key: value.shape for key, value in state.items()}
            or down[0][1][2:] != ours["downsampling.0.0.weight"][2:]
        ):
            return None
        levels = range(down[-1][0] + 1)
        stage = Fcn(
            in_channels=down[0][1][1],
            widths=[dict(down)[level][0] for level in levels],
            convolutions=[sum(at == level for at, _ in down) for level in levels],
            up_convolutions=[sum(at == level and shape[2] == 3 for at, shape in up) for level in levels[-2::-1]],
            across_slices=self.step[2] > 1,
            batch_norm="downsampling.0.1.running_mean" in state,
            first_slices=1 if self.step[2] > 1 else down[0][1][4],
            structures=len(state.get("structure_output.bias", ())),
        )
        return stage.to(self.fusion.device, memory_format=torch.channels_last_3d).train(self.training)  # type: ignore[call-overload]

    def forward(self, image: Tensor) -> Tensor:
        features = _padded(image, self.stride, -2.0).contiguous(memory_format=torch.channels_last_3d)
        size = features.shape[2:]
        skips: list[Tensor] = []
        for level, module in enumerate(self.downsampling):
            if level > 0:
                skips.append(features)
                features = nn.functional.max_pool3d(features, self.step)
            features = module(features)
        sides: list[Tensor] = []
        for module in self.upsampling:
            features, side = module(features, skips.pop())
            sides.append(nn.functional.interpolate(side, size, mode="trilinear") if len(skips) > 0 else side)
        stacked = torch.cat(sides, dim=1)
        # The fusing 1 x 1 convolution, written out so that it stays in float32.
        logits = [(stacked * self.fusion).sum(1, keepdim=True), stacked]
        if self.structure_output is not None:
            logits.insert(1, self.structure_output(features).float())
        return torch.cat(logits, dim=1)[:, :, : image.shape[2], : image.shape[3], : image.shape[4]]


class HcCfcn(nn.Module):
    """Maps a CT and its energy image, both in HU, to the liver's logits (batch, 1, X, Y, slices), at any size.

    Args:
        coarse: stage 1, which sees the CT alone.
        fine: stage 2, which sees the CT, the energy image and stage 1's maps; None for stage 1 alone.
        shrink: how many voxels along each axis make one of stage 1's.
        window_hu: what is seen of the CT.
        use_energy: False hides the energy image from stage 2.
    """

    def __init__(
        self, coarse: Fcn, fine: Fcn | None, shrink: Sequence[int], window_hu: Sequence[float], use_energy: bool = True
    ) -> None:
        super().__init__()
        self.coarse, self.fine, self.use_energy = coarse, fine, use_energy
        self.take_sizes({})
        self.shrink, self.window_hu = list(shrink), [float(hu) for hu in window_hu]

    @torch.jit.unused
    def take_sizes(self, state: Mapping[str, Tensor]) -> None:
        """Become the network that `state` is of, if that has other widths, depths or structures."""
        for name in ("coarse", "fine"):
            own = {key.removeprefix(f"{name}."): value for key, value in state.items() if key.startswith(f"{name}.")}
            if (stage := getattr(self, name)) is not None and (resized := stage.resized_for(own)) is not None:
                setattr(self, name, resized)
        self.maps = 1 if self.fine is None else self.fine.in_channels - 2  # the liver's, and perhaps the tumours'

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """MONAI Label loads weights by this alone, and would pass over those that do not fit."""
        self.take_sizes(state_dict)
        return super().load_state_dict(state_dict, *args, **kwargs)

    def shrunk(self, image: Tensor) -> Tensor:
        """The CT at stage 1's resolution."""
        hu = _padded(image[:, :1].clamp(self.window_hu[0], self.window_hu[1]), self.shrink, self.window_hu[0])
        return nn.functional.avg_pool3d(hu, self.shrink)

    def locate(self, shrunk: Tensor) -> Tensor:
        """Stage 1's logits."""
        return self.coarse(scaled(shrunk, self.window_hu))

    def refine(self, image: Tensor, located: Tensor) -> Tensor:
        """Stage 2's logits, from stage 1's over the same box."""
        rough = nn.functional.interpolate(
            located[:, : self.maps], scale_factor=[float(factor) for factor in self.shrink], mode="trilinear"
        )
        rough = rough[:, :, : image.shape[2], : image.shape[3], : image.shape[4]]
        if self.fine is None:
            return rough
        seen = scaled(image, self.window_hu)
        energy = seen[:, 1:] if self.use_energy else torch.zeros_like(seen[:, :1])
        return self.fine(torch.cat([seen[:, :1], energy, 4 * rough.sigmoid() - 2], dim=1))

    def forward(self, image: Tensor) -> Tensor:
        return self.refine(image, self.locate(self.shrunk(image)))[:, :1]


class Baseline(nn.Module):
    """Gives one of MONAI's networks the cascade's input and output. It sees the CT alone."""

    def __init__(self, network: nn.Module, stride: int, window_hu: Sequence[float]) -> None:
        super().__init__()
        self.network, self.stride, self.window_hu = network, stride, [float(hu) for hu in window_hu]

    def forward(self, image: Tensor) -> Tensor:
        logits: Tensor = self.network(_padded(scaled(image[:, :1], self.window_hu), [self.stride] * 3, -2.0))
        return logits[:, :, : image.shape[2], : image.shape[3], : image.shape[4]].float()
