"""A procedural abdomen in the portal phase, for demos and tests. It is a cartoon: no accuracy figure comes from it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...filters.random_fields import RandomFields
from ..hounsfield import HOUNSFIELD_AIR

_EDGE_MM = 0.9
# Centre (right, anterior, superior), semi-axes and HU, in the order in which they are painted.
_ORGANS = {
    "stomach wall": ((-62, 30, 5), (46, 40, 52), 60),
    "stomach": ((-62, 30, 5), (40, 34, 46), 10),
    "stomach gas": ((-62, 52, 10), (24, 11, 30), -950),
    "spleen": ((-104, -42, 10), (26, 42, 52), 115),
    "left kidney": ((-68, -48, -80), (27, 25, 52), 175),
    "right kidney": ((66, -50, -92), (27, 25, 52), 175),
    "gallbladder": ((62, 48, -62), (14, 18, 26), 8),
    "aorta": ((-16, -18, 0), (12, 12, 900), 170),
    "vena cava": ((20, -12, -150), (13, 10, 110), 130),
}


def abdomen(random: RandomFields, centre_mm: Sequence[float] = (0, 0, 0)) -> tuple[Tensor, Tensor]:
    """HU and labels (1 liver, 2 tumour) on the grid of `random`, centred on `centre_mm` in the body."""
    rng = random.rng
    position = random.coordinates_mm() + torch.tensor(centre_mm).view(3, 1, 1, 1)
    position = position * torch.tensor(rng.uniform(0.93, 1.1, (3, 1, 1, 1))).float()
    x, y, z = position + torch.stack([2.5 * random.smooth(22) for _ in range(3)])
    hu = torch.full(random.shape, HOUNSFIELD_AIR)

    def depth(centre: Sequence[float], semi_axes: Sequence[float], jitter: float = 0) -> Tensor:
        (a, b, c), (p, q, r) = rng.normal(centre, 40 * jitter), semi_axes * rng.lognormal(0, jitter, 3)
        return (1 - (((x - a) / p) ** 2 + ((y - b) / q) ** 2 + ((z - c) / r) ** 2).sqrt()) * float(min(p, q, r))

    def paint(depth_mm: Tensor, value: Tensor | float) -> None:
        hu.lerp_(torch.as_tensor(value, dtype=hu.dtype), (0.5 + depth_mm / (2 * _EDGE_MM)).clamp(0, 1))

    trunk = depth((0, 0, 0), (168, 122, 1e5))
    fat_mm = random.uniform(8, 16)
    cavity = torch.minimum(trunk - fat_mm - 13, -depth((0, -78, 0), (52, 44, 1e5)))
    domes = z - 72 + (((x.abs() - 65) / 16) ** 2 + (y / 15) ** 2).clamp(max=60) - x / 12
    below = torch.minimum(cavity, -domes)
    paint(trunk, -100.0)
    paint(trunk - fat_mm, 50 + 5 * random.smooth(3))
    paint(below - 2, -95.0)
    paint(torch.minimum(cavity, domes - 3), -850 + 35 * random.smooth(1.5))
    paint(torch.minimum(depth((-22, 35, 105), (58, 48, 55), 0.05), domes), 135.0)
    bowel = 7 * random.smooth(6) - 4 - (z + 45).clamp(min=0)
    paint(torch.minimum(bowel, below - 4), 55 + 25 * random.smooth(4))

    liver = torch.logaddexp(depth((82, -2, 8), (72, 98, 100), 0.05) / 8, depth((5, 58, 32), (88, 42, 46), 0.05) / 8) * 8
    for centre, semi_axes, value in _ORGANS.values():
        organ = depth(centre, semi_axes, 0.03)
        paint(organ if semi_axes[2] > 100 else torch.minimum(organ, below - 2), float(value))
        liver = torch.minimum(liver, -organ - 2)
    liver = torch.minimum(liver, below - 1)
    paint(liver, random.uniform(90, 125) + 3 * random.smooth(6))
    vessels = 1.5 + random.smooth(12) - torch.hypot(random.distance_to_sheets(9), random.distance_to_sheets(9))
    paint(torch.minimum(vessels, liver - 5), 170.0)
    tumour = torch.minimum(depth((85, 15, 12), (11, 11, 11), 0.2), liver)
    paint(tumour, 65.0)

    ribs = torch.minimum(4 - (trunk - fat_mm - 7).abs(), 5 - ((z + 0.45 * y) % 30 - 15).abs())
    paint(torch.minimum(ribs, z + 75 - 0.4 * y), 650.0)
    vertebra = torch.maximum(depth((0, -55, 0), (21, 18, 1e5)), depth((0, -90, 0), (7, 16, 1e5)))
    paint(vertebra, 600.0)
    paint(vertebra - 2, 190 + 25 * random.smooth(1.2))
    return hu, (liver > 0).byte() + (tumour > 0)


def centred_affine(shape: Sequence[int], spacing_mm: Sequence[float]) -> np.ndarray:
    affine = np.diag([*spacing_mm, 1.0])
    affine[:3, 3] = -np.multiply(spacing_mm, np.subtract(shape, 1)) / 2
    return affine
