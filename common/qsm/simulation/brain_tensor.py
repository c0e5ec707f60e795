"""The anisotropic part of a brain's susceptibility: the field that it adds, and what it does to a COSMOS map.

No scalar map explains this field. COSMOS fits one to several head positions all the same, so the reference that QSM is
judged by holds a share of it, most of all near the magic angle.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...filters.random_fields import RandomFields
from ...physics.dipole import frequencies, from_spectrum, to_spectrum
from .brain_anatomy import Anatomy

_HEAD_POSITIONS = 4  # besides the scan's own
_DAMPING = 0.08
# The two parts that magnetise across B0 also stand for an error in B0's direction.
_PART_WEIGHTS = (1.4, 1.4, 1, 1, 1)


def draw_tensor(random: RandomFields, anatomy: Anatomy) -> Tensor:
    """The five independent parts (5, X, Y, Z) of a traceless tensor, in ppm. Its edges are those of the anatomy."""
    contrast_ppm = anatomy.chi_ppm.clamp(max=0.03)  # Iron is isotropic.
    myelin, coupled, loose = random.uniform(0.004, 0.01), random.uniform(0.3, 0.6), random.uniform(0.002, 0.006)
    patchy = torch.exp(0.5 * random.smooth(4) - 0.25)
    parts = [
        myelin * anatomy.white * torch.tanh(2 * random.smooth(6))
        + coupled * contrast_ppm * random.octaves((2, 6))
        + loose * patchy * random.octaves((1, 2, 5), 0.3)
        for _ in range(5)
    ]
    return torch.stack(parts) * torch.tensor(_PART_WEIGHTS).view(5, 1, 1, 1) * (anatomy.depth_mm > 0)


def anisotropy(random: RandomFields, tensor_ppm: Tensor, b0_direction: Sequence[float]) -> tuple[Tensor, Tensor]:
    """The field of `tensor_ppm`, whose third axis is B0, and the COSMOS map of that field and of tilted ones."""
    frame = np.linalg.svd(np.array([b0_direction]))[2][::-1]
    k = frequencies(random.shape, random.spacing_mm)
    length = (k[0] ** 2 + k[1] ** 2 + k[2] ** 2).clamp(min=1e-12).sqrt()
    x, y, z = ((k[0] * axis[0] + k[1] * axis[1] + k[2] * axis[2]) / length for axis in frame)
    tilt = math.radians(random.uniform(12, 22))
    turns = random.uniform(0, math.pi) + 2 * math.pi * np.arange(_HEAD_POSITIONS) / _HEAD_POSITIONS
    tilted = [(math.sin(tilt) * math.cos(turn), math.sin(tilt) * math.sin(turn), math.cos(tilt)) for turn in turns]

    def responses(u: float, v: float, w: float) -> tuple[Tensor, Tensor]:
        """With B0 along (u, v, w): the dipole kernel, and the field of a unit of each part of the tensor (Liu 2010)."""
        along = x * u + y * v + z * w
        a, b, c = u / 3 - along * x, v / 3 - along * y, w / 3 - along * z
        parts = (a * w + c * u, b * w + c * v, a * v + b * u, a * u - b * v, (2 * c * w - a * u - b * v) / 3**0.5)
        return 1 / 3 - along**2, torch.stack(parts)

    kernel, own = responses(0, 0, 1)
    fitted, weight = kernel * own, kernel.square()
    for direction in tilted:
        kernel, response = responses(*direction)
        fitted.addcmul_(kernel, response)
        weight.addcmul_(kernel, kernel)
    spectra = to_spectrum(tensor_ppm)
    field_ppm, cosmos_ppm = (
        from_spectrum((spectra * response).sum(0), random.shape) for response in (own, fitted / (weight + _DAMPING))
    )
    return field_ppm, cosmos_ppm
