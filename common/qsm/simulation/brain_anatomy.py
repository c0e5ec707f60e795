"""A procedural brain: folded cortex, white matter, deep nuclei, ventricles, veins and lesions.

Nothing here is traced from a scan. Places and sizes are textbook ones, drawn anew for each brain.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from ...filters.random_fields import RandomFields

# Centre (lateral, anterior, superior), semi-axes, rotation vector in degrees, and susceptibility range in ppm.
NUCLEI = {
    "thalamus": ((11, -8, 0), (9, 15, 9), (0, 0, 15), (0.0, 0.035)),
    "pulvinar": ((15, -19, 0), (7, 5, 5), (0, 0, 0), (0.02, 0.08)),
    "caudate": ((12, 21, 4), (6, 11, 9), (-30, 0, 0), (0.03, 0.085)),
    "caudate body": ((15, 4, 15), (3, 17, 3.5), (-10, 0, 10), (0.03, 0.08)),
    "putamen": ((26, 11, -2), (6.5, 18, 12), (0, 0, 20), (0.035, 0.10)),
    "globus pallidus": ((19, 7, -6), (5, 12, 7), (0, 15, 28), (0.10, 0.19)),
    "red nucleus": ((5, -9, -15), (3.3, 3.8, 3.8), (0, 0, 0), (0.06, 0.14)),
    "substantia nigra": ((10, -4, -19), (2.6, 7, 6), (0, 35, 30), (0.11, 0.21)),
    "dentate": ((15, -42, -42), (5, 9, 5), (0, 0, -15), (0.04, 0.13)),
}
TRACTS = {
    "internal capsule": ((20, -4, 4), (4, 14, 24), (0, 12, 30), (-0.06, -0.02)),
    "optic radiation": ((33, -36, 0), (3.5, 25, 11), (0, 0, -12), (-0.06, -0.03)),
    "splenium": ((4, -29, 12), (20, 6, 6), (0, 0, -25), (-0.05, -0.02)),
    "genu": ((4, 37, 6), (16, 5, 7), (0, 0, 30), (-0.04, -0.015)),
    "external capsule": ((34, 9, -2), (2.2, 24, 15), (0, 0, 14), (-0.04, -0.015)),
    "corona radiata": ((25, -2, 26), (7, 34, 14), (0, 0, 0), (-0.04, -0.015)),
    "peduncle": ((13, -1, -20), (4, 10, 10), (0, 25, 35), (-0.06, -0.025)),
    "callosal body": ((0, 4, 23), (18, 29, 3.5), (0, 0, 0), (-0.045, -0.015)),
}
VENTRICLES = (
    ((7, 3, 14), (5, 27, 5), (-8, 0, 8)),
    ((22, -30, 6), (5, 11, 9), (0, 0, 20)),
    ((0, -2, -5), (1.5, 12, 8), (0, 0, 0)),
)
VENOUS_BLOOD_PPM = (0.25, 0.45)


@dataclass
class Anatomy:
    """Volumes (X, Y, Z). `white`, `vessels` and `fluid` are shares of a voxel; `depth_mm` is negative outside."""

    chi_ppm: Tensor
    lesions_ppm: Tensor
    depth_mm: Tensor
    white: Tensor
    vessels: Tensor
    fluid: Tensor


def _ellipsoid(
    position_mm: Tensor, centre: np.ndarray, semi_axes: np.ndarray, degrees: np.ndarray, edge_mm: float
) -> tuple[Tensor, Tensor]:
    """The flat indices of the voxels near an ellipsoid, and the share of each that lies inside it."""
    x, y, z = points = position_mm.flatten(1)
    reach = float(semi_axes.max()) * 1.2 + 4 * edge_mm
    near = ((z - centre[2]).abs_() < reach).nonzero()[:, 0]
    near = near[(x[near] - centre[0]).abs_() < reach]
    near = near[(y[near] - centre[1]).abs_() < reach]
    axes = torch.tensor(Rotation.from_rotvec(degrees, degrees=True).as_matrix().T / semi_axes[:, None]).float()
    unit = axes @ (points[:, near] - torch.tensor(centre).float()[:, None])
    radius = unit.square().sum(0).sqrt().clamp(min=1e-3)
    steepness = (axes.T @ unit).square().sum(0).sqrt().clamp(min=1e-6) / radius
    return near, torch.sigmoid((1 - radius) / steepness / edge_mm)


def _paint(volume: Tensor, voxels: Tensor, share: Tensor, value: Tensor | float) -> None:
    flat = volume.view(-1)
    flat[voxels] += share * (value - flat[voxels])


def _tubes(distance_squared: Tensor, radius_mm: Tensor) -> Tensor:
    """The share of a voxel that a vessel fills, seen through a millimetre's blur."""
    area = radius_mm.clamp(min=0).square()
    width = area + 0.4
    return (1.3 * area / width * torch.exp(-(distance_squared / width).clamp(max=30))).clamp(max=1)


def _cortex(random: RandomFields, position_mm: Tensor, depth_mm: Tensor) -> Tensor:
    """The distance to the nearest sulcus, fissure or outer surface."""
    x, y, z = position_mm
    cerebellum = torch.sigmoid((-24 - z - 0.1 * y) / 2) * torch.sigmoid((-15 - y) / 3)
    sheets = torch.lerp(
        random.distance_to_sheets(random.uniform(3.3, 5)), 2 * random.distance_to_sheets(1.8), cerebellum
    )
    below_sulci = (depth_mm - random.uniform(17, 26) - 5 * random.smooth(7)).clamp(min=0)
    core = 1 - ((x / 38) ** 2 + ((y - 2) / 44) ** 2 + ((z + 4) / 30) ** 2).sqrt()
    spared = (core * 32 + 3).clamp(min=0)
    sulci = torch.minimum(torch.hypot(sheets, below_sulci), x.abs())
    return torch.minimum(torch.hypot(sulci, spared), depth_mm.abs())


def _veins(random: RandomFields, position_mm: Tensor, pial_mm: Tensor) -> Tensor:
    """Curves where two sheets cross: along the sulci, along the midline, and thin ones anywhere."""
    calibre = random.smooth(5)
    crossing = random.distance_to_sheets(random.uniform(3, 4.5)).square()
    sulcal = _tubes(crossing + pial_mm.square(), random.uniform(0.1, 0.3) + 0.24 * calibre + 0.12 * random.smooth(1.5))
    midline = _tubes(
        random.distance_to_sheets(9).square() + (position_mm[0] + 2 * random.smooth(6)).square(),
        random.uniform(0.3, 0.8) - 0.55 * calibre,
    )
    deep = _tubes(crossing + random.distance_to_sheets(8).square(), random.uniform(-0.15, 0.1) + 0.3 * random.smooth(5))
    return torch.maximum(torch.maximum(sulcal, midline), deep)


def _lesions(random: RandomFields, inside: Tensor, count: int) -> Tensor:
    """Bleeds and, one time in four, calcifications, from microbleeds to haematomas."""
    lesions_ppm = torch.zeros(random.shape)
    if count == 0:
        return lesions_ppm
    position_mm = random.coordinates_mm()
    sites = position_mm[:, inside]
    position_mm = position_mm + max(random.uniform(-0.5, 1), 0) * random.smooth(3)
    mottle = random.smooth(2).flatten()
    for _ in range(count):
        calcified = random.uniform(0, 1) < 0.25
        radius_mm = random.log_uniform(1, 6) if calcified or random.uniform(0, 1) < 0.4 else random.uniform(5, 13)
        value = -random.log_uniform(0.15, 1.2) if calcified else random.log_uniform(0.25, 1.6)
        centre = sites[:, random.rng.integers(sites.shape[1])].numpy()
        semi_axes = radius_mm * random.rng.lognormal(0, 0.15, 3)
        voxels, share = _ellipsoid(
            position_mm, centre, semi_axes, random.rng.normal(0, 90, 3), random.log_uniform(0.02, 0.6)
        )
        _paint(lesions_ppm, voxels, share, value * (1 + max(random.uniform(-0.1, 0.2), 0) * mottle[voxels]))
    return lesions_ppm


def _deep_structures(random: RandomFields, position_mm: Tensor, chi_ppm: Tensor, white: Tensor, fluid: Tensor) -> None:
    """Paint tracts, ventricles and nuclei into both hemispheres."""
    rng = random.rng
    mirrored = torch.stack([position_mm[0].abs(), *position_mm[1:]])
    mirrored += torch.stack([0.8 * random.smooth(5) for _ in range(3)])
    mottle = (random.uniform(0.3, 1) * random.octaves((0.9, 2, 4), 0.6)).flatten()

    def draw(shape: Sequence[Sequence[float]], edge_mm: float) -> tuple[Tensor, Tensor]:
        centre, semi_axes, degrees = shape[:3]
        return _ellipsoid(
            mirrored, rng.normal(centre, 1.3), semi_axes * rng.lognormal(0.08, 0.13, 3), rng.normal(degrees, 9), edge_mm
        )

    for tract in TRACTS.values():
        voxels, share = draw(tract, random.uniform(0.25, 0.9))
        _paint(chi_ppm, voxels, share, random.uniform(*tract[3]) * (1 + 0.25 * mottle[voxels]))
        _paint(white, voxels, share, 1.0)
    for nucleus in NUCLEI.values():
        voxels, share = draw(nucleus, random.uniform(0.2, 0.55))
        _paint(
            chi_ppm, voxels, share, random.uniform(*nucleus[3]) * (1 + 0.13 * mottle[voxels]) + 0.009 * mottle[voxels]
        )
        _paint(white, voxels, share, 0.3)
    for ventricle in VENTRICLES:
        voxels, share = draw(ventricle, 0.3)
        _paint(chi_ppm, voxels, share, random.uniform(0, 0.025))
        _paint(white, voxels, share, 0.0)
        _paint(fluid, voxels, share, 1.0)


def draw_anatomy(random: RandomFields, position_mm: Tensor, lesions: int) -> Anatomy:
    """One brain, sampled at `position_mm` (3, X, Y, Z): lateral, anterior and superior of its centre."""
    position_mm = position_mm + torch.stack([2.2 * random.smooth(14) for _ in range(3)])
    x, y, z = position_mm
    depth_mm = 60 * (1 - ((x / 66) ** 2 + (y / 81) ** 2 + (z / 64) ** 2).sqrt())
    skull_base_mm = z + 46 - 17 * torch.tanh((y - 2) / 22)
    depth_mm = torch.minimum(depth_mm, skull_base_mm) + 0.8 * random.smooth(3)

    pial_mm = _cortex(random, position_mm, depth_mm)
    beneath_cortex_mm = pial_mm - random.uniform(2.0, 3.0)
    white = torch.sigmoid(beneath_cortex_mm / 0.4)
    fluid = torch.sigmoid((random.uniform(0.0, 0.6) + 0.3 * random.smooth(5) - pial_mm) / 0.25)
    grey_ppm = random.uniform(0.002, 0.012) + 0.005 * random.smooth(6)
    white_ppm = -random.uniform(0.002, 0.014) + random.uniform(0.002, 0.007) * random.octaves((1.5, 3, 8), 0.5)
    # Bundles of fibres meet at edges, and the deep ones are the most heavily myelinated.
    white_ppm += random.uniform(0.002, 0.007) * torch.tanh(6 * random.smooth(7))
    white_ppm -= random.uniform(0.003, 0.012) * torch.sigmoid((pial_mm - 7) / 2)
    # Iron gathers in the deepest layers of the cortex and the fibres just beneath them.
    band_ppm = (
        random.uniform(0.004, 0.014)
        * torch.exp(0.6 * random.smooth(9))
        * torch.exp(-(beneath_cortex_mm + 0.5).square().clamp(max=30) / 1.5)
    )
    chi_ppm = torch.lerp(grey_ppm, white_ppm, white) * (1 - fluid) + band_ppm - random.uniform(0, 0.025) * fluid

    _deep_structures(random, position_mm, chi_ppm, white, fluid)
    # Most of a brain is smooth, and its texture gathers in places.
    texture_ppm = random.uniform(0.004, 0.009) * torch.exp(0.5 * random.smooth(8)) * (1.2 - 0.65 * white - 0.3 * fluid)
    chi_ppm += texture_ppm * random.octaves((0.55, 1.1, 2.3, 5), -0.6)
    plexus = fluid * torch.sigmoid(depth_mm - 30) * torch.sigmoid(4 * random.octaves((1, 4)) - 5)
    vessels = torch.maximum(_veins(random, position_mm, pial_mm), 0.6 * plexus)
    # Some of the vessels are arteries, which are as dark as veins and match the tissue.
    veins = vessels * torch.sigmoid(3 * random.smooth(5) + 2)
    chi_ppm = torch.lerp(
        chi_ppm * random.log_uniform(1.0, 1.45), torch.tensor(random.uniform(*VENOUS_BLOOD_PPM)), veins
    )
    return Anatomy(chi_ppm, _lesions(random, depth_mm > 6, lesions), depth_mm, white, vessels, fluid)
