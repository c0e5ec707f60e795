"""Training samples for both stages: a wide coarse view, and fine patches inside it, under one augmentation."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np
import torch
from monai.transforms import MapTransform, Randomizable
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch import Tensor, nn

from common.case import plain
from common.errors import Refusal
from common.filters.energy_image import energy_image
from common.geometry import spacing_of
from hccfcn_disease import Fluid, Mass, Phase, Resection, Tissue
from hccfcn_loading import ORGANS, TUMOUR_LABEL, LiverCase

_TISSUE_HU, _LEAST_FAT_HU = 25, -120
_FARTHEST_MM = 80
# The channels of a prepared scan. At stage 1's resolution the organs follow, if they are labelled.
HU, _ENERGY, LIVER, _TUMOUR, _DEPTH, _ORGANS = range(6)


class Prepared(TypedDict):
    """A scan on the working grid, ready to be sampled. Sites are indices of `coarse`.

    Attributes:
        fine, coarse: its channels at each stage's resolution.
        liver, beside, tissue: the sites in the liver, just below it, and in any tissue.
        parenchyma_hu, noise_hu: the liver's median and SD.
        tumours_labelled: whether all its tumours are known.
        stages: how much it counts for each stage.
    """

    fine: Tensor
    coarse: Tensor
    spacing_mm: np.ndarray
    liver: np.ndarray
    beside: np.ndarray
    tissue: np.ndarray
    parenchyma_hu: float
    noise_hu: float
    tumours_labelled: bool
    stages: Tensor


def _depth_mm(liver: np.ndarray, hu: np.ndarray, spacing_mm: np.ndarray) -> Tensor:
    """The signed distance to the liver's surface. The air around the body counts as far, so no fluid reaches it."""
    depth = np.full(liver.shape, -_FARTHEST_MM, dtype=np.float32)
    for box in ndimage.find_objects(liver.view(np.uint8)):
        room = (_FARTHEST_MM / spacing_mm).astype(int)
        near = tuple(slice(max(side.start - n, 0), side.stop + n) for side, n in zip(box, room, strict=True))
        inward, outward = (ndimage.distance_transform_edt(part[near], spacing_mm) for part in (liver, ~liver))
        # Distances run between voxels' centres, and the surface lies halfway.
        depth[near] = np.where(liver[near], inward - spacing_mm[0] / 2, spacing_mm[0] / 2 - outward)
    body = ndimage.binary_fill_holes(hu > _LEAST_FAT_HU, ndimage.generate_binary_structure(2, 1)[..., None])
    return torch.from_numpy(np.where(body | (depth > -6), depth.clip(-_FARTHEST_MM), -_FARTHEST_MM))


class PrepareForSamplesd(MapTransform):
    """Keeps of a case what `RandCascadeSampled` needs."""

    def __init__(self, shrink: Sequence[int]) -> None:
        super().__init__(("image", "label"))
        self.shrink = tuple(shrink)

    def _shrunk(self, channels: Tensor) -> Tensor:
        room = [side for factor in self.shrink[::-1] for side in (0, factor - 1)]
        return nn.functional.avg_pool3d(nn.functional.pad(channels, room, mode="replicate"), self.shrink)

    def __call__(self, case: LiverCase) -> Prepared:
        grid, label = case["grid"], plain(case["label"])[0]
        liver, tumour = (grid.resample(part, (0, 1)) for part in (label > 0, label == TUMOUR_LABEL))
        if not liver.any() and case.get("liver") != "none":
            raise Refusal(
                f"The label of {case['source'].path} is empty. "
                'If the scan has no liver, mark it "liver": "none" in the datalist.'
            )
        spacing_mm = np.array(spacing_of(case["image"].affine))
        depth_mm = _depth_mm((liver > 0.5).numpy(), plain(case["image"])[0].numpy(), spacing_mm)
        fine = torch.cat([plain(case["image"]), torch.stack([liver, tumour, depth_mm])])
        coarse = self._shrunk(fine)
        if "organs" in case:
            organs = [torch.isin(plain(case["organs"])[0], torch.tensor(values)) for values in ORGANS.values()]
            coarse = torch.cat([coarse, self._shrunk(torch.stack([grid.resample(part, (0, 1)) for part in organs]))])
        parenchyma = fine[HU][(liver > 0.99) & (tumour == 0)] if (liver - tumour > 0.99).any() else torch.zeros(1)
        sites = (coarse[LIVER] > 0.5).nonzero().numpy()
        beside = ((coarse[_DEPTH] < -3) & (coarse[_DEPTH] > -22) & (coarse[HU] > -115)).nonzero().numpy()
        if len(sites):
            beside = beside[(beside[:, 2] < sites[:, 2].mean()) & (beside[:, 0] < np.percentile(sites[:, 0], 75))]
        return {
            "fine": fine,
            "coarse": coarse,
            "spacing_mm": spacing_mm,
            "liver": sites,
            "beside": beside,
            "tissue": (coarse[HU] >= min(_TISSUE_HU, float(coarse[HU].max()))).nonzero().numpy(),
            "parenchyma_hu": float(parenchyma.median()),
            "noise_hu": 1.48 * float((parenchyma - parenchyma.median()).abs().median()),
            "tumours_labelled": case["tumours_labelled"],
            "stages": torch.tensor(case.get("stages", (1.0, 1.0))),
        }


def sampled(channels: Tensor, at_mm: Tensor, cell_mm: np.ndarray) -> tuple[Tensor, Tensor]:
    """`channels` at the points `at_mm` (points, 3) from their corner, and which of those points they cover."""
    extent_mm = torch.from_numpy(np.array(channels.shape[1:]) * cell_mm).float()
    grid = (at_mm * (2 / extent_mm) - 1).flip(1)
    values = nn.functional.grid_sample(
        channels[None], grid[None, None, None], padding_mode="border", align_corners=False
    )
    return values[0, :, 0, 0], grid.abs().clamp_(min=1) @ torch.ones(3) == 3


@dataclass
class _Changes:
    """One draw of the augmentation. The view's positions are in working voxels from its centre."""

    linear: np.ndarray
    waves: np.ndarray  # amplitude, wavenumber and phase of each axis's displacement along each axis
    centre: np.ndarray
    covered: tuple[float, float]  # the slices that the pretended scan has
    masses: list[Mass] = field(default_factory=list)
    resection: Resection | None = None
    coats: list[Phase | Fluid] = field(default_factory=list)
    stomach_hu: float | None = None
    gain: float = 1.0
    offset_hu: float = 0.0
    noise_hu: float = 0.0
    thickening: float = 0.0


class RandCascadeSampled(Randomizable, MapTransform):
    """Draws `context` and `context_label` for stage 1, and `image`, `label` and their `corners` in it for stage 2.

    A label is (2, structures, X, Y, Z): the truth of each of the stage's logits, and 1 where that truth is known.

    Args:
        context: the size of stage 1's view, in its own voxels.
        patch: the size of stage 2's patches, in stage 1's voxels too.
        patches: how many of them to draw.
        shrink: the working voxels in one of stage 1's.
        window_hu: what is seen of the CT.
        neighbours: the energy image's, which is made anew from the augmented CT; None keeps the whole scan's.
        augment: warp the body, add disease, and change its contrast phase, noise, slice thickness and extent.
        cut_short: the share of the augmented samples that pretend to be of a short scan.
        fill_stomach: the share of those with labelled organs whose stomach is filled to look like the liver.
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
        cut_short: float = 0.2,
        fill_stomach: float = 0.0,
    ) -> None:
        MapTransform.__init__(self, "fine")
        self.context, self.patch, self.shrink = np.array(context), np.array(patch), np.array(shrink)
        self.patches, self.window_hu, self.neighbours, self.augment = patches, window_hu, neighbours, augment
        self.cut_short, self.fill_stomach = cut_short, fill_stomach

    def _chance(self, probability: float) -> bool:
        return self.augment and self.R.random() < probability

    def _any(self, sites: np.ndarray) -> np.ndarray:
        return sites[self.R.randint(len(sites))]

    def _draw_geometry(self, scan: Prepared) -> _Changes:
        site = self._any(scan["liver"] if len(scan["liver"]) and self.R.random() < 0.8 else scan["tissue"])
        # Most of the way to the body's axis, so that the view holds the liver's neighbours more than the air beside it.
        site = np.round(site + (scan["tissue"].mean(axis=0) - site) * (0.7, 0.7, 0))
        centre = site * self.shrink + (self.context * self.shrink - 1) / 2 - self.context // 2 * self.shrink
        changes = _Changes(np.eye(3), np.zeros((3, 3, 3)), centre, (-np.inf, np.inf))
        if self._chance(0.8):
            spacing = scan["spacing_mm"]
            turn = Rotation.from_rotvec(self.R.normal(0, (6, 6, 30 if self._chance(0.12) else 10)), degrees=True)
            stretch = self.R.lognormal(0, (0.07, 0.07, 0.11)) * self.R.lognormal(0, 0.1)
            changes.linear = turn.as_matrix() * stretch * spacing / spacing[:, None]
            wavelength_mm = self.R.uniform(110, 350, (3, 3))
            amplitude = self.R.normal(0, 0.02, (3, 3)) * wavelength_mm / spacing
            changes.waves = np.stack(
                [amplitude, 2 * np.pi * spacing[:, None] / wavelength_mm, self.R.uniform(0, 7, (3, 3))]
            )
        if self._chance(self.cut_short):
            below, above = np.exp(self.R.uniform(0, np.log(60), 2))
            changes.covered = (-below, above)
        return changes

    def _draw_disease(self, changes: _Changes, scan: Prepared) -> None:
        cell_mm, parenchyma_hu = self.shrink * scan["spacing_mm"], scan["parenchyma_hu"]
        centre_mm = (scan["liver"].mean(axis=0) + 0.5) * cell_mm

        def add_mass(site: np.ndarray, low_mm: float, high_mm: float, hepatic: bool = True) -> None:
            radius_mm = np.exp(self.R.uniform(np.log(low_mm), np.log(high_mm)))
            at_mm = (site + 0.5) * cell_mm
            changes.masses.append(Mass(self.R, at_mm, radius_mm, hepatic, parenchyma_hu, scan["noise_hu"]))

        if self._chance(0.22):
            add_mass(self._any(scan["liver"]), 15, 60)
        elif self._chance(0.12) and len(scan["beside"]):
            add_mass(self._any(scan["beside"]), 20, 65, hepatic=False)
        for _ in range(self.R.randint(1, 8) if self._chance(0.4) else 0):
            add_mass(self._any(scan["liver"]), 4, 15)
        if self._chance(0.06):
            changes.resection = Resection(self.R, centre_mm)
        if self.fill_stomach and len(scan["coarse"]) > _ORGANS and self._chance(self.fill_stomach):
            changes.stomach_hu = parenchyma_hu + self.R.normal(0, 15)
        changes.coats.append(phase := Phase(self.R, parenchyma_hu))
        if phase.liver_hu > 35 and self._chance(0.2):
            changes.coats.append(Fluid(self.R, centre_mm, phase.liver_hu))
        changes.noise_hu = self.R.uniform(3, 9) * phase.plain

    def _draw_scanner(self, changes: _Changes) -> None:
        if self._chance(0.7):
            changes.gain, changes.offset_hu = self.R.lognormal(0, 0.08), self.R.normal(0, 6)
        changes.noise_hu += self.R.uniform(0, 14) if self._chance(0.3) else 0.0
        changes.thickening = self.R.uniform(0.3, 1) if self._chance(0.2) else 0.0

    @staticmethod
    def _positions_mm(axes: Sequence[np.ndarray], changes: _Changes, spacing_mm: np.ndarray) -> Tensor:
        curves = []
        for axis, along in enumerate(axes):
            amplitude, wavenumber, phase = changes.waves[:, axis]
            moved = along[:, None] * changes.linear[:, axis] + amplitude * np.sin(along[:, None] * wavenumber + phase)
            curves.append(torch.from_numpy((moved + (changes.centre + 0.5) / 3) * spacing_mm).float())
        return (curves[0][:, None, None] + curves[1][:, None] + curves[2]).view(-1, 3)

    def _scanned(self, hu: Tensor, changes: _Changes, averaged: float) -> Tensor:
        """`hu` as another scanner would show it, in voxels that are each the mean of `averaged` working ones."""
        low, high = self.window_hu
        if changes.thickening and averaged == 1:
            hu = hu.lerp(energy_image(hu, (-np.inf, np.inf), 1), changes.thickening)
        hu = hu + (hu * (changes.gain - 1) + changes.offset_hu) * ((hu > low + 1) & (hu < high - 1))
        if changes.noise_hu:
            noise = torch.randn(hu.shape, generator=torch.Generator().manual_seed(self.R.randint(2**31)))
            hu = hu + noise * (hu > low + 1) * (changes.noise_hu / averaged**0.5)
        return hu

    def _view(self, scan: Prepared, wide: bool, axes: Sequence[np.ndarray], changes: _Changes) -> tuple[Tensor, Tensor]:
        """The CT with its energy image, and the label, at the positions `axes`."""
        channels, cell = (scan["coarse"], self.shrink) if wide else (scan["fine"], np.ones(3))
        shape, cell_mm = [len(along) for along in axes], cell * scan["spacing_mm"]
        at_mm = self._positions_mm(axes, changes, scan["spacing_mm"])
        origin_mm = at_mm.clone()
        for mass in changes.masses:
            mass.push(at_mm, origin_mm)
        values, covered = sampled(channels, origin_mm, cell_mm)
        certain = torch.full_like(values[HU], float(scan["tumours_labelled"]))
        tissue = Tissue(at_mm, float(cell_mm[0]), values[HU], values[LIVER], values[_TUMOUR], values[_DEPTH], certain)
        if changes.stomach_hu is not None:
            stomach = _ORGANS + list(ORGANS).index("stomach")
            share = sampled(scan["coarse"][stomach, None], origin_mm, self.shrink * scan["spacing_mm"])[0][0]
            drink_hu = changes.stomach_hu + 0.15 * (tissue.hu - changes.stomach_hu).clamp(-60, 60)
            tissue.hu = tissue.hu.lerp(drink_hu, (share * 3 - 1.6).clamp(0, 1) * (1 - tissue.liver))
        if changes.resection is not None:
            lower = sampled(channels[: _DEPTH + 1 : _DEPTH], at_mm - changes.resection.rise_mm, cell_mm)[0]
            changes.resection.paint(tissue, *lower)
        for coat in (*changes.masses, *changes.coats):
            coat.paint(tissue)
        covered = covered.view(shape) & torch.from_numpy(
            (axes[2] > changes.covered[0]) & (axes[2] < changes.covered[1])
        )
        hu = self._scanned(tissue.hu.view(shape), changes, float(cell.prod())).where(covered, self.window_hu[0])
        whole = self.neighbours is None
        energy = values[_ENERGY].view(shape) if whole else energy_image(hu, self.window_hu, self.neighbours)
        everywhere = torch.ones_like(certain)
        truth = [tissue.liver, torch.minimum(tissue.tumour, tissue.liver)]
        known = [everywhere, torch.maximum(tissue.certain, (tissue.liver < 0.05).float())]
        if wide:
            labelled = len(values) > _ORGANS
            truth += list(values[_ORGANS:]) if labelled else [0 * everywhere] * len(ORGANS)
            known += [everywhere if labelled else tissue.liver] * len(ORGANS)
        return torch.stack([hu, energy]), torch.stack([*truth, *known]).view(2, -1, *shape) * covered

    def _corner(self, hu: Tensor, label: Tensor) -> np.ndarray:
        """Mostly on the liver's surface or on a tumour, and at times on any tissue, which stage 2 must turn down."""
        liver, tumour = label[0, :2].numpy()
        kind, (lesions, count) = self.R.random(), ndimage.label(tumour > 0.1)
        if kind < 0.35 and count:
            wanted = lesions == 1 + self.R.randint(count)
        else:
            wanted = (liver > 0.1) & (liver < 0.9) if kind < 0.82 else liver > 0.5
        sites = np.argwhere(wanted if wanted.any() and kind < 0.94 else hu.numpy() > _TISSUE_HU)
        site = self._any(sites) if len(sites) else self.context // 2
        return np.clip(
            site - np.round(self.R.uniform(0.25, 0.75, 3) * self.patch).astype(int), 0, self.context - self.patch
        )

    def draw_context(self, scan: Prepared, zoom: float = 1.0) -> tuple[Tensor, Tensor, _Changes]:
        """Stage 1's view with the body `zoom` times as large, its label, and the augmentation that made them."""
        changes = self._draw_geometry(scan)
        changes.linear /= zoom
        if self.augment and len(scan["liver"]):
            self._draw_disease(changes, scan)
        self._draw_scanner(changes)
        wide = [(np.arange(n) - (n - 1) / 2) * factor for n, factor in zip(self.context, self.shrink, strict=True)]
        return *self._view(scan, True, wide, changes), changes

    def __call__(self, scan: Prepared) -> dict[str, Tensor]:
        context, context_label, changes = self.draw_context(scan)
        corners, patches = [self._corner(context[0], context_label) for _ in range(self.patches)], []
        for corner in corners:
            start = corner * self.shrink - (self.context * self.shrink - 1) / 2
            close = [first + np.arange(n) for first, n in zip(start, self.patch * self.shrink, strict=True)]
            patches.append(self._view(scan, False, close, changes))
        images, labels = (torch.stack(parts) for parts in zip(*patches, strict=True))
        return {
            "context": context[:1],
            "context_label": context_label,
            "image": images,
            "label": labels,
            "corners": torch.tensor(np.array(corners)),
            "stages": scan["stages"],
        }
