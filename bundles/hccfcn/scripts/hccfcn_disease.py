"""Disease and contrast phases, painted into training samples: real scans of them are too few to learn from alone.

Everything is drawn once for a sample and placed in the scan's own millimetres, so that both stages see the same body.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

_FAT_HU, _BLOOD_HU, _BONE_HU = -100, 42, 230
_LATTICE = 12


@dataclass
class Tissue:
    """The points of one view, flat. The labels are shares from 0 to 1.

    Attributes:
        at_mm: where each point lies in the scan, (points, 3).
        cell_mm: the size of the view's voxels.
        depth_mm: below the liver's surface, and negative outside it.
        certain: 1 where it is known whether there is a tumour.
    """

    at_mm: Tensor
    cell_mm: float
    hu: Tensor
    liver: Tensor
    tumour: Tensor
    depth_mm: Tensor
    certain: Tensor


class Texture:
    """Smooth noise of about unit variance, at any points."""

    def __init__(self, rng: np.random.RandomState) -> None:
        self.knots = torch.from_numpy(1.8 * rng.standard_normal((1, 1, *[_LATTICE] * 3))).float()

    def __call__(self, at_mm: Tensor, grain_mm: float) -> Tensor:
        grid = at_mm.view(1, 1, 1, -1, 3) * (2 / _LATTICE / grain_mm)
        return nn.functional.grid_sample(self.knots, grid, padding_mode="reflection", align_corners=False).flatten()


def _log_uniform(rng: np.random.RandomState, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _ramp(distance_mm: Tensor, width_mm: float) -> Tensor:
    return (0.5 + distance_mm / width_mm).clamp_(0, 1)


def _direction(rng: np.random.RandomState, around: tuple[float, float, float], spread: float) -> Tensor:
    return nn.functional.normalize(torch.from_numpy(rng.normal(around, spread)).float(), dim=0)


class Mass:
    """A lobed mass: a tumour if it is `hepatic`, or else one that presses on the liver from outside.

    A large one pushes tissue aside as it grows, so a tumour under the capsule bulges or hangs from the liver.
    """

    def __init__(
        self,
        rng: np.random.RandomState,
        centre_mm: np.ndarray,
        radius_mm: float,
        hepatic: bool,
        parenchyma_hu: float,
        noise_hu: float,
    ) -> None:
        self.centre_mm, self.radius_mm, self.hepatic = torch.from_numpy(centre_mm).float(), radius_mm, hepatic
        self.parenchyma_hu, self.noise_hu = parenchyma_hu, noise_hu
        self.to_unit = torch.from_numpy((np.eye(3) + rng.normal(0, 0.11, (3, 3))) / radius_mm).float()
        self.texture, self.lobes = Texture(rng), rng.uniform(0.02, 0.08 + min(radius_mm, 40) / 400)
        self.pushed = (rng.uniform(0.2, 0.95) if radius_mm > 15 and rng.random() < 0.6 else 0.0) if hepatic else 0.97
        self.edge_mm = rng.uniform(2, 4 + min(radius_mm, 30) / 5) if hepatic else 2.0
        if not hepatic:
            self.hu = rng.uniform(0, 75)
        elif rng.random() < (0.6 if parenchyma_hu < 40 else 0.08):
            self.hu = parenchyma_hu + rng.uniform(20, 70)
        else:
            self.hu = max(parenchyma_hu - _log_uniform(rng, 14, 85), rng.uniform(-5, 10))
        self.mottle_hu = rng.uniform(0, 4 + min(radius_mm, 40) / 3)
        self.mottle_mm = _log_uniform(rng, 4, max(radius_mm / 2, 5))
        self.core_hu = rng.uniform(0, max(self.hu - 15, 0)) * (radius_mm > 10 and rng.random() < 0.5)
        self.rim_hu = rng.uniform(5, 30) * (rng.random() < 0.2)

    def _reach(self, at_mm: Tensor, most: float) -> tuple[Tensor, Tensor, Tensor]:
        """The points within `most` radii, their offsets from the centre, and their distances in radii."""
        offset_mm = at_mm - self.centre_mm
        squared = (offset_mm @ self.to_unit).square_() @ torch.ones(3)
        near = (squared < most**2).nonzero()[:, 0]
        offset_mm = offset_mm[near]
        return (
            near,
            offset_mm,
            squared[near].sqrt() * (self.lobes * self.texture(offset_mm, self.radius_mm * 0.7)).exp(),
        )

    def push(self, at_mm: Tensor, origin_mm: Tensor) -> None:
        """Move `origin_mm` to where the tissue at `at_mm` lay before this mass grew."""
        if self.pushed:
            near, offset_mm, radii = self._reach(at_mm, 3)
            kept = (1 - self.pushed / radii.clamp(min=0.01) ** 3).clamp(min=0) ** (1 / 3)
            origin_mm[near] -= offset_mm * ((1 - kept) * (2.7 - radii).clamp(0, 1))[:, None]

    def paint(self, tissue: Tissue) -> None:
        near, offset_mm, radii = self._reach(tissue.at_mm, 1.7 + 8 / self.radius_mm)
        depth_mm, hu, liver = (1 - radii) * self.radius_mm, tissue.hu[near], tissue.liver[near]
        painted = self.hu + self.mottle_hu * self.texture(offset_mm + 31, self.mottle_mm)
        painted -= self.core_hu * ((0.8 - radii + 0.15 * self.texture(offset_mm - 17, self.mottle_mm)) * 4).clamp(0, 1)
        if self.pushed:  # The scan's own noise is stretched thin here.
            painted += self.noise_hu * self.texture(offset_mm + 53, 2.3) * 2 / tissue.cell_mm
        else:
            painted += (hu - self.parenchyma_hu).clamp(-2 * self.noise_hu, 2 * self.noise_hu)
        inside = _ramp(depth_mm, tissue.cell_mm)
        if self.hepatic:
            hu = hu + self.rim_hu * liver * (1 - (depth_mm + 1).abs() / 4).clamp(min=0)
            tissue.tumour[near] = torch.maximum(tissue.tumour[near], inside * liver)
            tissue.certain[near] = 1
        else:
            tissue.liver[near] *= 1 - inside
            tissue.tumour[near] *= 1 - inside
        share = _ramp(depth_mm, max(self.edge_mm, tissue.cell_mm))
        tissue.hu[near] = hu.lerp(painted, share * liver if self.hepatic else share)


class Fluid:
    """Ascites as a crescent on the liver or in place of its fat, or an effusion that fills the lung's base."""

    def __init__(self, rng: np.random.RandomState, centre_mm: np.ndarray, parenchyma_hu: float) -> None:
        self.centre_mm, self.texture = torch.from_numpy(centre_mm).float(), Texture(rng)
        self.hu = rng.uniform(-3, min(28, parenchyma_hu - 20))
        self.crescent = rng.random() < 0.5
        self.side = _direction(rng, (1, 0.2, 0.3) if self.crescent else (0.2, -1, 0.6), 0.5)
        self.level_mm = rng.uniform(-50, 45)
        self.thickness_mm = rng.uniform(5, 25) if self.crescent else rng.uniform(25, 75)
        self.inward = rng.choice([0, rng.random(), 1]) if self.crescent else 0
        self.taper_mm = _log_uniform(rng, 3, 70)

    def paint(self, tissue: Tissue) -> None:
        beyond_mm = (tissue.at_mm - self.centre_mm) @ self.side - self.level_mm
        thickness_mm = self.thickness_mm * (beyond_mm / self.taper_mm).clamp(0, 1)
        share = _ramp(tissue.depth_mm + thickness_mm * (1 - self.inward), tissue.cell_mm) * (beyond_mm / 4).clamp(0, 1)
        fluid_hu = self.hu + 8 / tissue.cell_mm * self.texture(tissue.at_mm, 2.3)
        if not self.crescent:
            tissue.hu = tissue.hu.lerp(torch.maximum(tissue.hu, fluid_hu), share)
            return
        left = _ramp(tissue.depth_mm - thickness_mm * self.inward, tissue.cell_mm) if self.inward else tissue.liver
        share = share * (1 - torch.minimum(left, tissue.liver))
        tissue.hu = tissue.hu.lerp(fluid_hu, share)
        if self.inward:
            tissue.liver, tissue.tumour = tissue.liver * (1 - share), tissue.tumour * (1 - share)


class Resection:
    """A lobe is cut away, and what lies `rise_mm` lower in the body takes its place."""

    def __init__(self, rng: np.random.RandomState, centre_mm: np.ndarray) -> None:
        self.centre_mm, self.texture = torch.from_numpy(centre_mm).float(), Texture(rng)
        self.side = _direction(rng, (1, -0.7, -0.3) if rng.random() < 0.7 else (-1, 0.5, 0), 0.25)
        self.level_mm = rng.uniform(-35, 25)
        self.rise_mm = torch.from_numpy(rng.normal((20, 0, 100), 20)).float()

    def paint(self, tissue: Tissue, lower_hu: Tensor, lower_depth_mm: Tensor) -> None:
        beyond_mm = (tissue.at_mm - self.centre_mm) @ self.side - self.level_mm + 6 * self.texture(tissue.at_mm, 35)
        cut = _ramp(beyond_mm, tissue.cell_mm)
        filling = torch.where((lower_depth_mm < -4) & (beyond_mm > 3), lower_hu, _FAT_HU)
        tissue.hu = tissue.hu.lerp(filling, cut * _ramp(tissue.depth_mm + 2, tissue.cell_mm))
        tissue.liver, tissue.tumour = tissue.liver * (1 - cut), tissue.tumour * (1 - cut)


class Phase:
    """More contrast, less or none, and a liver that is fatty or dense."""

    def __init__(self, rng: np.random.RandomState, parenchyma_hu: float) -> None:
        self.plain = rng.random() < 0.15 and parenchyma_hu > 70
        self.enhancement = 0.1 if self.plain else rng.uniform(0.55, 1.6) if rng.random() < 0.5 else 1.0
        self.parenchyma_hu = parenchyma_hu
        enhanced_hu = parenchyma_hu + (self.enhancement - 1) * np.clip(parenchyma_hu - _BLOOD_HU, 0, 140)
        self.shift_hu = max(rng.uniform(-65, 35), -enhanced_hu) if rng.random() < 0.3 else 0.0
        self.liver_hu = enhanced_hu + self.shift_hu + rng.uniform(0, 12) * self.plain

    def paint(self, tissue: Tissue) -> None:
        hu = tissue.hu + (self.enhancement - 1) * (tissue.hu - _BLOOD_HU).clamp(0, 140) * (tissue.hu < _BONE_HU)
        # Where a label strays into fat or lung, nothing is painted.
        liver = tissue.liver * ((tissue.hu + 40) / 60).clamp(0, 1)
        if self.plain:
            excess_hu = tissue.hu - self.parenchyma_hu
            vessels = ((excess_hu - 10) / 35).clamp(0, 1) * (1 - tissue.tumour)
            unenhanced = self.liver_hu + 0.5 * excess_hu.clamp(max=20)
            tissue.hu = hu.lerp(unenhanced + vessels * (_BLOOD_HU - unenhanced), liver)
        else:
            tissue.hu = hu + self.shift_hu * liver
