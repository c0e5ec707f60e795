"""A simulated QSM scan: the tissue field and magnitude that a procedural brain would give, with its true map.

A measured field departs far from the dipole model. The departures drawn here are anisotropy, frequency shifts from
microstructure, flow, what background removal leaves and takes, and noise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from ...filters.random_fields import RandomFields
from ...filters.separable import gaussian, gaussian_within
from ...physics.dipole import ALONG_THIRD_AXIS, forward_field, frequencies, from_spectrum, to_spectrum
from .brain_anatomy import Anatomy, draw_anatomy
from .brain_tensor import anisotropy, draw_tensor

FIELD_OF_VIEW_MM = (132, 160, 126)
LARGEST_MATRIX = (144, 160, 128)  # Finer voxels cover part of the brain, so that every scan costs about the same.
_MARGIN = 16


@dataclass
class BrainScan:
    """Volumes (X, Y, Z), zero outside `mask`."""

    field_ppm: Tensor
    magnitude: Tensor
    mask: Tensor
    chi_ppm: Tensor
    spacing_mm: tuple[float, ...]
    b0_direction: tuple[float, ...]


def _local_shifts(random: RandomFields, anatomy: Anatomy, rim: Tensor) -> Tensor:
    """Frequency shifts that belong to the voxel itself: myelin, exchange and flow."""
    shift_ppm = anatomy.white * (random.uniform(-0.001, 0.001) + random.uniform(0, 0.0012) * random.smooth(3))
    shift_ppm += random.uniform(0.0005, 0.0018) * random.octaves((0.7, 1.4, 3), -0.4)
    shift_ppm += random.uniform(0.0005, 0.002) * random.octaves((3, 6)) * torch.exp(0.6 * random.smooth(15))
    unsteady = random.uniform(0.02, 0.08) * gaussian(anatomy.vessels, 0.6, random.spacing_mm)
    unsteady += random.uniform(0.001, 0.004) * (rim + anatomy.fluid) * torch.exp(0.7 * random.smooth(6))
    return shift_ppm + unsteady * random.octaves((0.45, 0.8))


def _registered(chi_ppm: Tensor, spacing_mm: Sequence[float]) -> Tensor:
    """What is left of a map after the head positions are resampled to one grid, which fits the deep nuclei best."""
    x, y, z = frequencies(chi_ppm.shape, (1, 1, 1))
    resampled_ppm = from_spectrum(to_spectrum(chi_ppm) / (1 + ((x**2 + y**2 + z**2) / 0.58**2) ** 2), chi_ppm.shape)
    smeared_ppm = gaussian(chi_ppm, 2, spacing_mm)
    return torch.lerp(resampled_ppm, smeared_ppm, 0.13 * (1 - (smeared_ppm / 0.06).clamp(0, 1).square()))


def _magnitude(random: RandomFields, anatomy: Anatomy) -> Tensor:
    decay = random.uniform(0.5, 2) * anatomy.chi_ppm.clamp(min=0) + random.uniform(1, 3) * anatomy.vessels
    decay += max(random.uniform(-1, 3), 0) * anatomy.lesions_ppm.abs()
    contrast = 1 + random.uniform(-0.1, 0.12) * anatomy.white - random.uniform(-0.1, 0.4) * anatomy.fluid
    signal = contrast * torch.exp(0.1 * random.smooth(30) - decay.clamp(min=0))
    return (signal + random.uniform(0.02, 0.08) * random.white()).abs()


def simulate_brain(
    seed: int,
    spacing_mm: Sequence[float] = (1.0, 1.0, 1.0),
    b0_direction: Sequence[float] = ALONG_THIRD_AXIS,
    lesions: int = 0,
    departure: float = 1.0,
    noise_ppm: float = 0.0025,
) -> BrainScan:
    """Simulate one scan. `departure` scales all that the dipole model leaves out: 1 is like a real scan at 3 T."""
    rng = np.random.default_rng(seed)
    b0 = np.asarray(b0_direction) / np.linalg.norm(b0_direction)
    shape = [
        min(2 * math.ceil(mm / step / 2), most)
        for mm, step, most in zip(FIELD_OF_VIEW_MM, spacing_mm, LARGEST_MATRIX, strict=True)
    ]
    random = RandomFields(shape, spacing_mm, rng)
    pose = Rotation.from_rotvec(rng.normal(0, (10, 4, 4)), degrees=True).as_matrix() * rng.uniform(0.97, 1.1, (3, 1))
    position_mm = torch.tensordot(torch.tensor(pose).float(), random.coordinates_mm(), dims=1)
    anatomy = draw_anatomy(random, position_mm, lesions)

    erosion_mm = random.uniform(0.5, 4)
    mask = anatomy.depth_mm > erosion_mm
    rim = torch.exp(-(anatomy.depth_mm - erosion_mm).clamp(0, 60) / 5)
    # Background removal leaves a map little that is broader than a lobe.
    tissue_ppm = anatomy.chi_ppm - gaussian_within(anatomy.chi_ppm, mask, random.uniform(12, 18), spacing_mm)
    chi_ppm = (tissue_ppm + anatomy.lesions_ppm) * mask

    # Most is left over beneath the brain, where the sinuses are.
    beneath = torch.sigmoid((-25 - position_mm[2]) / 8)
    leftover_ppm = random.uniform(0, 0.02) * random.octaves((1.5, 3, 5)) * torch.exp(0.6 * random.smooth(15))
    leftover_ppm += random.uniform(0, 0.06) * beneath * random.smooth(7)
    sources_ppm = chi_ppm + departure * ~mask * (tissue_ppm * (anatomy.depth_mm > 0) + leftover_ppm)
    field_ppm = forward_field(sources_ppm, spacing_mm, b0.tolist(), _MARGIN)
    taken_ppm = random.uniform(0, 0.5) * rim * gaussian_within(field_ppm, mask, random.uniform(2, 6), spacing_mm)
    tensor_field_ppm, tensor_chi_ppm = anisotropy(random, draw_tensor(random, anatomy), b0.tolist())
    field_ppm = field_ppm + departure * (tensor_field_ppm + _local_shifts(random, anatomy, rim) - taken_ppm)

    magnitude = _magnitude(random, anatomy)
    field_ppm += noise_ppm * random.white() / magnitude.clamp(min=0.25)
    # The truth is what COSMOS would make of the tissue; a lesion is to come back as sharp as it is.
    cosmos_ppm = _registered(tissue_ppm + tensor_chi_ppm, spacing_mm)
    chi_ppm = torch.lerp(tissue_ppm, cosmos_ppm, min(departure, 1.0)) + anatomy.lesions_ppm
    field_ppm, chi_ppm = ((volume - volume[mask].mean()) * mask for volume in (field_ppm, chi_ppm))
    return BrainScan(field_ppm, magnitude * mask, mask, chi_ppm, tuple(spacing_mm), tuple(b0.tolist()))


def simulate_any_brain(seed: int) -> BrainScan:
    """A scan whose voxel size, obliquity, noise and lesions are drawn too, over the range that users bring."""
    rng = np.random.default_rng([seed, 1])
    in_plane = rng.uniform(0.9, 1.15) if rng.random() < 0.75 else rng.uniform(0.5, 1.5)
    across = in_plane if rng.random() < 0.75 else rng.uniform(in_plane, min(3 * in_plane, 3))
    tilt = math.radians(rng.uniform(0, 5) if rng.random() < 0.65 else rng.uniform(5, 40))
    azimuth = rng.uniform(0, 2 * math.pi)
    ideal = rng.random() < 0.15
    return simulate_brain(
        seed,
        spacing_mm=(in_plane, in_plane, across),
        b0_direction=(math.sin(tilt) * math.cos(azimuth), math.sin(tilt) * math.sin(azimuth), math.cos(tilt)),
        lesions=int(rng.integers(2, 8)) if rng.random() < 0.35 else 0,
        departure=rng.uniform(0, 0.3) if ideal else rng.uniform(0.6, 1.2),
        noise_ppm=rng.uniform(0, 0.002) if ideal else rng.uniform(0.001, 0.0035),
    )
