"""Training samples for both stages: a wide coarse view, and fine patches inside it, under one augmentation."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.transforms import MapTransform, Randomizable
from scipy.spatial.transform import Rotation
from torch import Tensor, nn

from common.case import Untyped, plain
from common.errors import Refusal
from common.filters.energy_image import energy_image
from common.geometry import spacing_of

_TISSUE_HU = 25


class PrepareForSamplesd(MapTransform):
    """Keeps of a case its CT, energy image and label on the working grid, at both stages' resolutions."""

    def __init__(self, shrink: Sequence[int]) -> None:
        super().__init__(("image", "label"))
        self.shrink = tuple(shrink)

    def __call__(self, data: Mapping[Hashable, Any]) -> Untyped:
        label = data["grid"].resample(plain(data["label"])[0], (0, 1))
        if not label.any() and data.get("liver") != "none":
            raise Refusal(
                f"The label of {data['source'].path} is empty. "
                'If the scan has no liver, mark it "liver": "none" in the datalist.'
            )
        fine = torch.cat([plain(data["image"]), label[None]])
        coarse = nn.functional.avg_pool3d(
            nn.functional.pad(
                fine, [0, self.shrink[2] - 1, 0, self.shrink[1] - 1, 0, self.shrink[0] - 1], mode="replicate"
            ),
            self.shrink,
        )
        return {
            "fine": fine,
            "coarse": coarse,
            "spacing_mm": np.array(spacing_of(data["image"].affine)),
            "liver": (coarse[2] > 0.5).nonzero().numpy(),
            "tissue": (coarse[0] >= min(_TISSUE_HU, float(coarse[0].max()))).nonzero().numpy(),
            "stages": torch.tensor(data.get("stages", (1.0, 1.0))),
        }


@dataclass
class _Changes:
    """One draw of the augmentation. Positions are in working voxels from the view's centre."""

    linear: np.ndarray
    waves: np.ndarray  # amplitude, wavenumber and phase of each axis's displacement along each axis
    centre: np.ndarray
    covered: tuple[float, float]  # the slices that the pretended scan has
    enhancement: float = 1.0
    gain: float = 1.0
    offset_hu: float = 0.0
    liver_hu: float = 0.0
    tumours: tuple[tuple[np.ndarray, np.ndarray, float], ...] = ()
    noise_hu: float = 0.0
    thicken: bool = False


class RandCascadeSampled(Randomizable, MapTransform):
    """Draws `context` and `context_label` for stage 1, and `image`, `label` and their `corners` in it for stage 2.

    A label's second channel is 1 where the scan has data.

    Args:
        context: the size of stage 1's view, in its own voxels.
        patch: the size of stage 2's patches, in stage 1's voxels too.
        patches: how many of them to draw.
        shrink: the working voxels in one of stage 1's.
        window_hu: what is seen of the CT.
        neighbours: the energy image's, which is made anew from the augmented CT; None keeps the whole scan's.
        augment: warp the body, and change its contrast phase, liver fat, tumours, noise, slice thickness and extent.
    """

    def __init__(
        self,
        context: Sequence[int],
        patch: Sequence[int],
        patches: int,
        shrink: Sequence[int],
        window_hu: Sequence[float],
        neighbours: int | None,
        augment: bool = True,
    ) -> None:
        MapTransform.__init__(self, "fine")
        self.context, self.patch, self.patches, self.shrink = (
            np.array(context),
            np.array(patch),
            patches,
            np.array(shrink),
        )
        self.window_hu, self.neighbours, self.augment = window_hu, neighbours, augment

    def _chance(self, probability: float) -> bool:
        return self.augment and self.R.random() < probability

    def _draw_geometry(self, data: Mapping[Hashable, Any]) -> _Changes:
        sites = data["liver"] if len(data["liver"]) and self.R.random() < 0.75 else data["tissue"]
        site = sites[self.R.randint(len(sites))]
        # Halfway to the body's axis, so that the view holds the liver's neighbours more than the air beside it.
        site = np.round(site + (data["tissue"].mean(axis=0) - site) * (0.6, 0.6, 0))
        changes = _Changes(
            np.eye(3),
            np.zeros((3, 3, 3)),
            site * self.shrink + (self.context * self.shrink - 1) / 2 - self.context // 2 * self.shrink,
            (-np.inf, np.inf),
        )
        if self._chance(0.75):
            spacing = data["spacing_mm"]
            turn = Rotation.from_rotvec(self.R.normal(0, (6, 6, 10)), degrees=True).as_matrix()
            changes.linear = (
                turn * self.R.lognormal(0, 0.07, 3) * self.R.lognormal(0, 0.09) * spacing / spacing[:, None]
            )
            wavelength_mm = self.R.uniform(110, 350, (3, 3))
            amplitude = self.R.normal(0, 0.02, (3, 3)) * wavelength_mm / spacing
            changes.waves = np.stack(
                [amplitude, 2 * np.pi * spacing[:, None] / wavelength_mm, self.R.uniform(0, 7, (3, 3))]
            )
        if self._chance(0.25):
            below, above = np.exp(self.R.uniform(0, np.log(60), 2))
            changes.covered = (-below, above)
        return changes

    def _draw_appearance(self, changes: _Changes, liver: np.ndarray, spacing_mm: np.ndarray) -> None:
        if self._chance(0.5):
            changes.enhancement = self.R.uniform(0.3, 1.7)
        if self._chance(0.7):
            changes.gain, changes.offset_hu = self.R.lognormal(0, 0.1), self.R.normal(0, 8)
        if self._chance(0.3):
            changes.liver_hu = self.R.uniform(-75, 45)
        if len(liver) and self._chance(0.45):
            changes.tumours = tuple(
                (
                    liver[self.R.randint(len(liver))],
                    np.exp(self.R.uniform(np.log(6), np.log(50))) * self.R.lognormal(0, 0.2, 3) / spacing_mm,
                    self.R.uniform(0, 70) if self.R.random() < 0.85 else self.R.uniform(130, 230),
                )
                for _ in range(self.R.randint(1, 5))
            )
        changes.noise_hu = self.R.uniform(0, 18) if self._chance(0.4) else 0.0
        changes.thicken = self._chance(0.2)

    def _warped(self, volume: Tensor, cell: np.ndarray, axes: Sequence[np.ndarray], changes: _Changes) -> Tensor:
        """The CT, energy image, label and coverage at the positions `axes`, from voxels that are `cell` large."""
        size = np.array(volume.shape[1:]) * cell
        curves = []
        for axis, along in enumerate(axes):
            amplitude, wavenumber, phase = changes.waves[:, axis]
            moved = along[:, None] * changes.linear[:, axis] + amplitude * np.sin(along[:, None] * wavenumber + phase)
            curves.append(
                torch.tensor(((moved + (changes.centre + 0.5) / 3) * 2 / size - 1 / 3)[:, ::-1].copy()).float()
            )
        grid = curves[0][:, None, None] + curves[1][:, None] + curves[2]
        warped = nn.functional.grid_sample(volume[None], grid[None], padding_mode="border", align_corners=False)[0]
        covered = (grid.abs().amax(-1) <= 1) & torch.from_numpy(
            (axes[2] > changes.covered[0]) & (axes[2] < changes.covered[1])
        )
        return torch.cat([warped, covered[None]])

    def _restyled(
        self, warped: Tensor, axes: Sequence[np.ndarray], changes: _Changes, averaged: float
    ) -> tuple[Tensor, Tensor]:
        hu, energy, label, covered = warped
        hu = hu + (changes.enhancement - 1) * (hu - 50).clamp(0, 130) * (hu < self.window_hu[1] - 10)
        # Where a label strays into fat or lung, nothing is painted.
        paintable = label * ((hu + 40) / 60).clamp(0, 1)
        hu = hu + changes.liver_hu * paintable
        for centre, radii, value in changes.tumours:
            x, y, z = (
                torch.from_numpy(((along - at) / radius) ** 2).float()
                for along, at, radius in zip(axes, centre, radii, strict=True)
            )
            share = ((1 - x[:, None, None] - y[:, None] - z) * 4).clamp_(0, 1) * paintable
            hu = hu + share * (value - (hu * share).sum() / share.sum().clamp(min=1))
        if changes.thicken and averaged == 1:
            hu = energy_image(hu, (-np.inf, np.inf), 1)
        hu = hu + (hu * (changes.gain - 1) + changes.offset_hu) * (
            (hu > self.window_hu[0] + 1) & (hu < self.window_hu[1] - 1)
        )
        if changes.noise_hu:
            generator = torch.Generator().manual_seed(self.R.randint(2**31))
            hu = hu + torch.randn(hu.shape, generator=generator) * (hu > self.window_hu[0] + 1) * (
                changes.noise_hu / averaged**0.5
            )
        hu = torch.where(covered > 0, hu, self.window_hu[0])
        if self.neighbours is not None:
            energy = energy_image(hu, self.window_hu, self.neighbours)
        return torch.stack([hu, energy]), torch.stack([label * covered, covered])

    def _corner(self, context: Tensor) -> np.ndarray:
        """Mostly on the liver's surface, and otherwise on any tissue, which stage 2 must learn to turn down."""
        hu, _, label, covered = context
        sites = ((label > 0.1) & (label < 0.9) & (covered > 0)).nonzero()
        if not len(sites) or self.R.random() < 0.1:
            sites = ((hu > _TISSUE_HU) & (covered > 0)).nonzero()
        site = sites[self.R.randint(len(sites))].numpy() if len(sites) else self.context // 2
        return np.clip(
            site - np.round(self.R.uniform(0.25, 0.75, 3) * self.patch).astype(int), 0, self.context - self.patch
        )

    def __call__(self, data: Mapping[Hashable, Any]) -> Untyped:
        changes = self._draw_geometry(data)
        wide = [(np.arange(n) - (n - 1) / 2) * factor for n, factor in zip(self.context, self.shrink, strict=True)]
        context = self._warped(data["coarse"], self.shrink, wide, changes)
        liver = ((context[2] * context[3] > 0.5).nonzero().numpy() - (self.context - 1) / 2) * self.shrink
        self._draw_appearance(changes, liver, data["spacing_mm"])
        corners, patches = [self._corner(context) for _ in range(self.patches)], []
        for corner in corners:
            start = corner * self.shrink - (self.context * self.shrink - 1) / 2
            close = [first + np.arange(n) for first, n in zip(start, self.patch * self.shrink, strict=True)]
            patches.append(self._restyled(self._warped(data["fine"], np.ones(3), close, changes), close, changes, 1))
        view, view_label = self._restyled(context, wide, changes, float(self.shrink.prod()))
        images, labels = (torch.stack(parts) for parts in zip(*patches, strict=True))
        return {
            "context": view[:1],
            "context_label": view_label,
            "image": images,
            "label": labels,
            "corners": torch.tensor(np.array(corners)),
            "stages": data["stages"],
        }
