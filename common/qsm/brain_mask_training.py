"""Samples for `BrainNet`. A few real heads stand for all, under made-up contrasts, shading, disease and coverage."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.losses import DiceCELoss
from monai.transforms import MapTransform, Randomizable
from scipy.spatial.transform import Rotation
from torch import Tensor, nn

from ..filters.random_fields import RandomFields
from ..filters.resampling import WorkingGrid
from ..filters.separable import gaussian
from ..formats.volume import on_grid_of
from .brain_mask import VOXEL_MM, levelled
from .field_files import read_mri

_STORED_MM = (2.5, 2.5, 2.5)
_LEVELS = np.array([0, 0.12, 0.4, 0.7, 1.0, 1.3, 1.8, 4.0])  # of the brain's median


class LoadHeadd(MapTransform):
    """Reads a head as `head`, upright: its magnitude over the brain's median, its `label`, and its coverage."""

    def __init__(self) -> None:
        super().__init__(("image", "label"))

    def __call__(self, listing: Mapping[Any, Any]) -> dict[str, Tensor]:
        scan = read_mri(listing["image"])
        values, brain = (
            torch.from_numpy(scan.values).float(),
            on_grid_of(scan, read_mri(listing["label"], sparse=True)) > 0,
        )
        grid = WorkingGrid(values.shape, scan.affine_ras, _STORED_MM)
        parts = values / values[brain].median(), brain, torch.ones_like(brain)
        return {"head": torch.stack([grid.resample(part, (0, 3.99)) for part in parts])}


class RandHeadd(Randomizable, MapTransform):
    """Draws `image` and `label`, of `size` voxels, from a `head`. Some are plain objects, as phantoms are."""

    def __init__(self, size: Sequence[int]) -> None:
        MapTransform.__init__(self, "head")
        self.size = tuple(size)

    def _chance(self, probability: float) -> bool:
        return self.R.random() < probability

    def _recoloured(self, values: Tensor, spread: float) -> Tensor:
        """Each level of brightness is given another. What has no signal keeps none."""
        if self._chance(0.5):  # as in a gradient echo, where soft tissues differ little
            levels = np.minimum(_LEVELS / self.R.uniform(0.25, 0.9), 1) ** self.R.uniform(0.7, 1.4)
            levels = (
                levels * self.R.lognormal(0, spread / 3, len(levels)) + self.R.uniform(-0.1, 0.3) * _LEVELS * levels
            )
        else:
            levels = _LEVELS ** self.R.uniform(0.5, 1.3) * self.R.lognormal(0, spread, len(_LEVELS))
        table = np.interp(np.arange(256) / 64, _LEVELS, levels)
        return torch.from_numpy(table).float()[(values * 64).long()]

    def _contrast(self, values: Tensor, brain: Tensor) -> Tensor:
        inside = outside = self._recoloured(values, 0.3) if self._chance(0.8) else values
        if self._chance(0.5):
            outside = self._recoloured(values, 0.4) * math.exp(self.R.uniform(-1.2, 0.4))
        if self._chance(0.2):  # Fluid is as bright as the brain.
            inside = inside.lerp(torch.ones(()), self.R.uniform(0.2, 0.9))
        return torch.lerp(outside * (not self._chance(0.06)), inside, brain)

    def _head(self, head: Tensor, random: RandomFields) -> Tensor:
        values, brain, covered = head
        blur_mm = self.R.uniform(0.8, 1.6)
        channels = torch.stack(
            [gaussian(self._contrast(values, brain), blur_mm, _STORED_MM), gaussian(brain, 1.2, _STORED_MM), covered]
        )
        sites = (brain[::2, ::2, ::2] > 0.5).nonzero() * 2.0
        centre_mm = (sites.mean(0) + 0.5) * _STORED_MM[0] + torch.from_numpy(
            self.R.normal((0, 2, -16), (7, 10, 20))
        ).float()
        linear = Rotation.from_rotvec(self.R.normal(0, (14, 6, 7)), degrees=True).as_matrix()
        linear = linear * self.R.lognormal(0, 0.06, 3) * self.R.lognormal(0.03, 0.09) * (self.R.choice([-1, 1]), 1, 1)
        warp_mm = torch.stack([random.smooth(25) for _ in range(3)]) * self.R.uniform(0, 4.5)
        at_mm = (random.coordinates_mm() + warp_mm).movedim(0, -1) @ torch.from_numpy(linear.T).float() + centre_mm
        grid = (at_mm * 2 / (torch.tensor(brain.shape) * _STORED_MM[0]) - 1).flip(-1)
        return nn.functional.grid_sample(channels[None], grid[None], align_corners=False)[0]

    def _object(self, random: RandomFields) -> Tensor:
        turn = torch.from_numpy(Rotation.random(rng=random.rng).as_matrix() if self._chance(0.5) else np.eye(3)).float()
        x, y, z = (random.coordinates_mm().movedim(0, -1) @ turn).abs().unbind(-1)
        radius_mm, length_mm = self.R.uniform(28, 85, 2)
        cylinder = torch.minimum(radius_mm - torch.hypot(x, y), length_mm - z)
        ball = radius_mm - torch.hypot(torch.hypot(x, y), z * radius_mm / length_mm)
        inside = (0.5 + (cylinder if self._chance(0.6) else ball) / VOXEL_MM[0]).clamp(0, 1)
        return torch.stack([inside * (1 + 0.1 * self.R.random() * random.smooth(5)), inside, torch.ones_like(x)])

    def _spoilt(self, values: Tensor, brain: Tensor, random: RandomFields) -> Tensor:
        at_mm, sites = random.coordinates_mm(), (brain > 0.9).nonzero()
        for _ in range(self.R.randint(1, 4) if self._chance(0.3) and len(sites) else 0):  # bleeds and other lesions
            centre_mm = at_mm[:, *sites[self.R.randint(len(sites))]].view(3, 1, 1, 1)
            depth_mm = self.R.uniform(5, 20) - (at_mm - centre_mm).square().sum(0).sqrt()
            values = values * (1 + self.R.uniform(-1, 0.3) * brain * (0.5 + depth_mm / 4).clamp(0, 1))
        if self._chance(0.5):  # An array of coils leaves the centre dark.
            reach = (at_mm.square() * torch.tensor([1, 0.7, self.R.random()]).view(3, 1, 1, 1)).sum(0) / 75**2
            values = values * (1 + self.R.uniform(0, 2.5) * reach.clamp(max=1.8))
        values = values * (random.smooth(self.R.uniform(25, 70)) * self.R.uniform(0, 0.35)).exp()
        if self._chance(0.25):  # thick slices
            values = gaussian(values, self.R.uniform(1, 3), VOXEL_MM[2:])
        noise = float((values * brain).sum() / brain.sum().clamp(min=1)) * random.log_uniform(0.003, 0.06)
        return torch.hypot(values + noise * random.white(), noise * (2 * self.R.random() + 0.5 * random.white()))

    def _coverage(self, random: RandomFields) -> Tensor:
        at_mm, covered = random.coordinates_mm().movedim(0, -1), torch.ones(self.size)
        normal = nn.functional.normalize(torch.from_numpy(self.R.normal((0, 0, 1), (0.04, 0.2, 0))).float(), dim=0)
        for side in (-1, 1):
            if self._chance(0.3):
                covered = covered * (side * at_mm @ normal < self.R.uniform(12, 75))
        if self._chance(0.05):
            covered = covered * (
                (at_mm - torch.from_numpy(self.R.normal(0, 15, 3))).abs().amax(-1) < self.R.uniform(14, 60)
            )
        return covered

    def __call__(self, data: Mapping[Any, Any]) -> dict[str, Tensor]:
        random = RandomFields(self.size, VOXEL_MM, np.random.default_rng(self.R.randint(2**31)))
        values, brain, covered = self._object(random) if self._chance(0.04) else self._head(data["head"], random)
        covered = (covered > 0.5) * self._coverage(random)
        image = levelled(self._spoilt(values, brain, random) * covered)
        return {"image": image, "label": (brain * covered)[None]}


class BrainLoss(DiceCELoss):
    def __init__(self) -> None:
        super().__init__(sigmoid=True, squared_pred=True, batch=True, lambda_ce=2)

    def forward(self, logits: Tensor, batch: Mapping[str, Tensor]) -> Tensor:  # type: ignore[override]
        return super().forward(logits.float(), batch["label"])
