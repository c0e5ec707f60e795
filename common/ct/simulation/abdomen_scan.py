"""Simulated scans of the procedural abdomen: the CT bundles' demos."""

import numpy as np
import torch
from torch import Tensor

from ...filters.random_fields import RandomFields
from ...filters.separable import gaussian
from .abdomen import abdomen, centred_affine
from .low_dose import low_dose_noise


def low_dose_slices(seed: int) -> tuple[Tensor, Tensor, np.ndarray]:
    """Four quarter-dose slices through the liver (512, 512, 4), their noise-free truth, and their affine."""
    shape, spacing_mm = (512, 512, 4), (0.75, 0.75, 12.0)
    truth, _ = abdomen(RandomFields(shape, spacing_mm, np.random.default_rng(seed)), centre_mm=(0, 0, 25))
    generator = torch.Generator().manual_seed(seed)
    noise = torch.stack([low_dose_noise(hu, spacing_mm[0], generator=generator) for hu in truth.unbind(2)], dim=2)
    return (truth + noise).round().short(), truth, centred_affine(shape, spacing_mm)


def liver_scan(seed: int) -> tuple[Tensor, Tensor, np.ndarray]:
    """A scan from the heart to below the kidneys (192, 144, 96), its labels of liver and tumour, and their affine."""
    shape, spacing_mm = (192, 144, 96), (2.0, 2.0, 3.0)
    random = RandomFields(shape, spacing_mm, np.random.default_rng(seed))
    hu, labels = abdomen(random, centre_mm=(0, 0, -10))
    return (
        (gaussian(hu, 0.8, spacing_mm) + 8 * random.white()).round().short(),
        labels,
        centred_affine(shape, spacing_mm),
    )
