"""What a scanner would record of a tissue field: wrapped, noisy echoes with a background field and a scalp."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...filters.random_fields import RandomFields
from ...filters.separable import gaussian
from ...physics.dipole import forward_field
from ..field_units import units_per_ppm

ECHO_TIMES_S = (0.005, 0.011, 0.017, 0.023, 0.029)
_AIR_PPM, _SINUS_RADIUS_MM, _DECAY_PER_S = 9.4, 9.0, 20.0


def simulate_echoes(
    field_ppm: Tensor,
    magnitude: Tensor,
    mask: Tensor,
    spacing_mm: Sequence[float],
    b0_direction: Sequence[float],
    echo_times_s: Sequence[float] = ECHO_TIMES_S,
    field_strength_t: float = 3.0,
    snr: float = 60.0,
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    """Phases and magnitudes (echoes, X, Y, Z). `snr` is the brain's at an echo time of zero.

    The background is that of three air cavities under the brain, plus a shim's error. The coils add a smooth phase.
    """
    random = RandomFields(mask.shape, spacing_mm, np.random.default_rng(seed))
    position, nearness = random.coordinates_mm(), gaussian(mask.float(), 6, spacing_mm)
    scalp = (nearness > 0.04) & (nearness < 0.13) & ~mask
    beneath = position[:, (nearness > 0.005) & (nearness < 0.01) & (position[2] < -10)]
    air = torch.zeros_like(mask)
    for site in random.rng.integers(beneath.shape[1], size=3) if beneath.shape[1] else ():
        air |= (position - beneath[:, site].view(3, 1, 1, 1)).square().sum(0) < _SINUS_RADIUS_MM**2
    cavities_ppm = gaussian(_AIR_PPM * (air & (nearness < 0.2)), 1, spacing_mm)
    shim_ppm = 2e-3 * position[1] + 4e-5 * position[0] * position[2]
    total_ppm = field_ppm * mask + forward_field(cavities_ppm, spacing_mm, b0_direction, margin=32) + shim_ppm

    times = torch.tensor(echo_times_s).view(-1, 1, 1, 1)
    phase = total_ppm * units_per_ppm("rad/s", field_strength_t) * times + 1.5 * random.smooth(40)
    density = torch.where(mask, magnitude / magnitude[mask].mean(), 0.9 * (scalp & ~air))
    noise = torch.view_as_complex(random.white((*phase.shape, 2))) / (snr * math.sqrt(2))
    signal = torch.polar(density * torch.exp(-_DECAY_PER_S * times), phase) + noise
    return signal.angle(), signal.abs()
