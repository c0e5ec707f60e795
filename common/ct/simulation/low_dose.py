"""Low-dose CT noise, inserted in the projection domain so that its streaks follow the anatomy."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..hounsfield import WATER_PER_MM, attenuation_per_mm
from .projection import filtered_backprojection, project


@dataclass(frozen=True)
class Kernel:
    """A reconstruction kernel's window, exp(-(f / cutoff) ** order), with f in cycles per millimetre."""

    cutoff_per_mm: float
    order: float

    def __call__(self, cycles_per_mm: Tensor) -> Tensor:
        return torch.exp(-((cycles_per_mm / self.cutoff_per_mm) ** self.order))


SOFT_KERNEL = Kernel(0.42, 2.0)
SHARP_KERNEL = Kernel(0.8, 4.5)
QUARTER_DOSE_PHOTONS = 7e5
_VIEWS = 720
_BINS_PER_PIXEL = 1.5
_COARSE = 96  # The noise's variance changes slowly from ray to ray, so few rays are traced.


def low_dose_noise(
    hu: Tensor,
    pixel_mm: float,
    photons: float = QUARTER_DOSE_PHOTONS,
    kernel: Kernel = SOFT_KERNEL,
    electronic_sd: float = 5.0,
    bowtie: float = 2.0,
    generator: torch.Generator | None = None,
) -> Tensor:
    """The noise in HU of a scan of the slice `hu` (X, Y). Add it to a noise-free or routine-dose slice.

    Args:
        hu: the slice, with air in place of any padding.
        pixel_mm: its pixel size.
        photons: those that reach a millimetre of the detector's centre in one of 720 views, with nothing in the way.
        kernel: the reconstruction kernel.
        electronic_sd: the detector's own noise over that millimetre, in photons.
        bowtie: how much more the beam filter attenuates 200 mm off centre, as an exponent.
        generator: the source of randomness.
    """
    width = math.hypot(*hu.shape)
    bins = math.ceil(width * _BINS_PER_PIXEL)
    pitch_mm = pixel_mm * width / bins
    size = max(round(_COARSE * max(hu.shape) / width), 1)
    shrink = max(hu.shape) / size
    coarse = nn.functional.adaptive_avg_pool2d(
        attenuation_per_mm(hu)[None], (max(round(hu.shape[0] / shrink), 1), max(round(hu.shape[1] / shrink), 1))
    )[0]
    paths = project(coarse, _COARSE, _COARSE, width / shrink) * (shrink * pixel_mm)
    paths = torch.cat([paths, paths[:1].flip(1)])  # Half a turn on, the first view is seen from behind.
    paths = nn.functional.interpolate(paths[None, None], (_VIEWS + 1, _COARSE), mode="bilinear", align_corners=True)
    paths = nn.functional.interpolate(paths[0, :, :-1], bins, mode="linear")[0]
    offset_mm = (torch.arange(bins, device=hu.device) - (bins - 1) / 2) * pitch_mm
    expected = photons * pitch_mm * torch.exp(-paths - bowtie * (offset_mm / 200).square().clamp(max=1.3))

    electronic = torch.randn(expected.shape, generator=generator, device=hu.device) * (
        electronic_sd * math.sqrt(pitch_mm)
    )
    counted = torch.poisson(expected, generator) + electronic
    # Scanners keep starved rays from the logarithm's pole, and correct its bias; so does this.
    error = torch.log(expected.clamp(min=2) / counted.clamp(min=2))
    error -= (0.5 * (expected + electronic_sd**2 * pitch_mm) / expected.square()).where(expected > 20, 0)
    noise = filtered_backprojection(error, width, hu.shape, lambda cycles: kernel(cycles / pixel_mm))
    return noise * (1000 / (WATER_PER_MM * pixel_mm))
