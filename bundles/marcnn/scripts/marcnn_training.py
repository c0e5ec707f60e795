"""MAR-CNN's loss, its patches, and the cases that it trains on."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.transforms import MapTransform, Randomizable
from torch import Tensor, nn

from common.case import plain
from common.filters.separable import gaussian
from common.geometry import spacing_of
from common.physics.dipole import forward_field
from common.qsm.scores import STRONG_SOURCE_PPM, demeaned
from common.transforms.dipole_field import b0_direction_of

_LEAST_TISSUE = 0.1
_TRIES = 20
_NUCLEUS_PPM = 0.08


def simulated_brains(seeds: Sequence[int]) -> list[dict[str, Any]]:
    return [{"phantom": seed, "varied": True} for seed in range(*seeds)]


class ThreeTermLoss(nn.Module):
    """The weighted sum of the model, L1 and gradient losses inside the mask, in units of `unit_ppm`.

    In the L1 loss, falling short of a nucleus counts `shortfall` times more. Without that, nuclei shrink.
    """

    def __init__(
        self, model: float = 0.5, l1: float = 1.0, gradient: float = 0.1, unit_ppm: float = 1.0, shortfall: float = 0.0
    ) -> None:
        super().__init__()
        self.model, self.l1, self.gradient, self.unit_ppm, self.shortfall = model, l1, gradient, unit_ppm, shortfall

    def forward(self, chi_ppm: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
        """`batch` holds `label` and `mask`, shaped like `chi_ppm`, and each patch's `spacing_mm` and `b0_direction`."""
        mask = batch["mask"]
        chi, label = chi_ppm * mask, batch["label"] * mask
        geometries = zip(batch["spacing_mm"].tolist(), batch["b0_direction"].tolist(), strict=True)
        # The dipole is linear, so the field of the error is the error of the field.
        fields = [
            forward_field(error, *geometry, margin=8) for error, geometry in zip(chi - label, geometries, strict=True)
        ]
        edges = [(chi.diff(dim=axis).abs() - label.diff(dim=axis).abs()).abs().mean() for axis in (2, 3, 4)]
        nuclei = (gaussian(label, 2, (1, 1, 1)) / _NUCLEUS_PPM).clamp(0, 1).square()
        weight = 1 + self.shortfall * nuclei * (chi < label)
        total = (
            self.model * (torch.stack(fields) * mask).abs().mean()
            + self.l1 * (weight * (chi - label).abs()).mean()
            + self.gradient * torch.stack(edges).sum()
        )
        return total / self.unit_ppm


class PrepareForPatchesd(MapTransform):
    """Keeps of a case only what `RandBrainPatchd` needs, with the label demeaned and room for a patch of `size`."""

    def __init__(self, size: int) -> None:
        super().__init__(("image", "label", "mask"))
        self.size = size

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[str, Any]:
        image, label, mask = (plain(data[key]) for key in self.keys)
        padding = [side for length in mask.shape[:0:-1] for side in (0, max(self.size - length, 0))]
        image, label, mask = (nn.functional.pad(volume, padding) for volume in (image, demeaned(label, mask), mask))
        return {
            "image": image,
            "label": label,
            "mask": mask,
            "tissue": mask.flatten().nonzero()[:, 0],
            "strong": (label.abs() > STRONG_SOURCE_PPM).flatten().nonzero()[:, 0],
            "spacing_mm": torch.tensor(spacing_of(data["image"].affine)),
            "b0_direction": torch.tensor(b0_direction_of(data, data["image"])),
        }


class RandBrainPatchd(Randomizable, MapTransform):
    """Cuts a cube with at least a tenth of tissue, and mirrors it, and B0 with it, at random.

    A share `strong` of the cubes lie on nuclei, veins and lesions, which fill only a hundredth of a brain.
    """

    def __init__(self, size: int, strong: float) -> None:
        MapTransform.__init__(self, ("image", "label", "mask"))
        self.size, self.strong = size, strong

    def _box(self, data: Mapping[Hashable, Any]) -> list[slice]:
        shape = np.array(data["mask"].shape[1:])
        sites = data["strong"] if len(data["strong"]) and self.R.random() < self.strong else data["tissue"]
        site = np.array(np.unravel_index(int(sites[self.R.randint(len(sites))]), shape))
        corner = np.clip(site - self.R.randint(self.size, size=3), 0, shape - self.size)
        return [slice(start, start + self.size) for start in corner]

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[str, Any]:
        for _ in range(_TRIES):
            box = self._box(data)
            if data["mask"][0, *box].float().mean() >= _LEAST_TISSUE:
                break
        signs = self.R.choice([-1, 1], size=3)
        mirrored = [axis + 1 for axis in range(3) if signs[axis] < 0]
        patch: dict[Any, Any] = {key: data[key][:, *box].flip(mirrored).float() for key in self.keys}
        return {
            **patch,
            "spacing_mm": data["spacing_mm"],
            "b0_direction": data["b0_direction"] * torch.from_numpy(signs),
        }
