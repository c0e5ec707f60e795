"""A denoiser's figures on simulated quarter-dose scans of a water phantom with inserts."""

import torch
from torch import Tensor

from ...ct.hounsfield import HOUNSFIELD_AIR
from ...ct.simulation.low_dose import low_dose_noise
from ...filters.separable import gaussian
from ..inserts import ellipse
from .detail import LESION_DIAMETER_MM, LESION_HU, Denoiser, detectability, ttf50
from .noise import tiles

PIXEL_MM, TISSUE_HU = 0.75, 50.0
EDGE_CONTRASTS_HU = {"low": 40.0, "high": 900.0}
_SIZE, _BODY_RADIUS, _MARGIN = 448, 205, 96
_SCANNER_BLUR_MM = 0.55


def _discs(cell: int, radius: float, count: int) -> Tensor:
    """A square of `count` x `count` cells, each with a centred disc."""
    return ellipse((cell, cell), ((cell - 1) / 2,) * 2, (radius, radius)).repeat(count, count)


def study_phantom(denoise: Denoiser, scans: int = 8, seed: int = 0) -> dict[str, float]:
    """Bias, TTF50 and d' of the input and of the result, and how much a noise-free phantom changes."""
    body = ellipse((_SIZE, _SIZE), (_SIZE / 2,) * 2, (_BODY_RADIUS,) * 2)
    phantom = torch.lerp(torch.tensor(HOUNSFIELD_AIR), torch.tensor(TISSUE_HU), body)
    generator, middle = torch.Generator().manual_seed(seed), slice(_MARGIN, -_MARGIN)
    noise = torch.stack([low_dose_noise(phantom, PIXEL_MM, generator=generator)[middle, middle] for _ in range(scans)])
    side = noise.shape[-1]

    def scanned(inserts_hu: Tensor) -> dict[str, Tensor]:
        noisy = TISSUE_HU + gaussian(inserts_hu, _SCANNER_BLUR_MM, (PIXEL_MM,) * 2) + noise
        return {"input_": noisy, "": denoise(noisy)}

    radius = LESION_DIAMETER_MM / 2 / PIXEL_MM
    absent, present = scanned(torch.zeros(side, side)), scanned(LESION_HU * _discs(32, radius, side // 32))
    figures = {"noise_sd_hu": float(noise.std()), "bias_hu": float((absent[""] - absent["input_"]).mean())}
    for kind in absent:
        matched, hotelling = detectability(tiles(present[kind], 32), tiles(absent[kind], 32), radius)
        figures |= {f"{kind}d_prime_npw": matched, f"{kind}d_prime_cho": hotelling}
    for name, contrast_hu in EDGE_CONTRASTS_HU.items():
        for kind, slices in scanned(contrast_hu * _discs(64, 16, side // 64)).items():
            # Taking away the scan without inserts takes most of the noise with it.
            figures[f"{kind}ttf50_{name}_contrast"] = ttf50(tiles(slices - absent[kind], 64).mean(0), 16, PIXEL_MM)
    contrasts_hu = torch.tensor([[-1050, -850, -150, -20], [-10, 10, 20, 70], [150, 290, 900, 1500], [-90, 40, 500, 0]])
    phantom[middle, middle] += _discs(64, 14, 4) * contrasts_hu.repeat_interleave(64, 0).repeat_interleave(64, 1)
    figures["noise_free_change_hu"] = float((denoise(phantom[None]) - phantom).square().mean().sqrt())
    return figures
