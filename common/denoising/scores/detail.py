"""What a physicist asks of a denoiser: lesion contrast, edge sharpness and detectability. Slices are (slices, X, Y)."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.signal.windows import tukey
from torch import Tensor

from ..inserts import ellipse
from .noise import TILE, uniform_tiles

Denoiser = Callable[[Tensor], Tensor]
LESION_DIAMETER_MM, LESION_HU = 8.0, -20.0
_ESF_BIN = 0.25  # pixels
_CHANNELS = 6


def lesion_contrast_kept(denoise: Denoiser, noisy: Tensor, reference: Tensor, pixel_mm: float) -> float:
    """The mean, over discs added to `noisy`, of the change in the result, as a share of what was added.

    The discs lie in the uniform soft tissue of `reference`, at least two tiles apart.
    """
    per_row, per_column = (n // TILE for n in noisy.shape[1:])
    sites = np.unravel_index(uniform_tiles(reference).numpy(), (len(noisy), per_row, per_column))
    discs, radius = torch.zeros_like(noisy), LESION_DIAMETER_MM / 2 / pixel_mm
    for index, row, column in zip(*sites, strict=True):
        if row % 2 == 0 and column % 2 == 0:
            discs[index] += ellipse(
                noisy.shape[1:], ((row + 0.5) * TILE, (column + 0.5) * TILE), (radius, radius), edge=0
            )
    response = denoise(noisy + LESION_HU * discs) - denoise(noisy)
    return float(response[discs > 0].mean() / LESION_HU)


def ttf50(disc: Tensor, radius: float, pixel_mm: float) -> float:
    """The cycles per millimetre at which the task transfer function falls to a half, or Nyquist's if it never does.

    `disc` (size, size) is the mean image of a centred insert of `radius` pixels; its edge is read along the radius.
    """
    offsets = torch.arange(len(disc)) - (len(disc) - 1) / 2
    beyond = (torch.hypot(offsets[:, None], offsets) - radius).flatten().numpy()
    reach = min(radius, len(disc) / 2 - radius)
    bins = np.arange(-reach, reach, _ESF_BIN)
    counts = np.histogram(beyond, bins)[0]
    places, levels = (
        np.histogram(beyond, bins, weights=w)[0][counts > 0] / counts[counts > 0]
        for w in (beyond, disc.flatten().numpy())
    )
    line_spread = np.diff(np.interp(bins, places, levels))
    ttf = np.abs(np.fft.rfft(line_spread * tukey(len(line_spread)), 1024))
    cycles = np.fft.rfftfreq(1024, _ESF_BIN)
    fallen = np.flatnonzero((ttf < ttf[0] / 2) | (cycles >= 0.5))
    return float(cycles[fallen[0]] / pixel_mm)


def detectability(present: Tensor, absent: Tensor, radius: float) -> tuple[float, float]:
    """d' for a centred disc of `radius` pixels, from squares (n, size, size) with and without it.

    The first is the non-prewhitening matched filter's, and the second the channelised Hotelling observer's, with six
    Laguerre-Gauss channels. Both are blind to a square's mean.
    """
    size = present.shape[-1]
    centre, offsets = (size - 1) / 2, np.arange(size) - (size - 1) / 2
    argument = 2 * np.pi * (offsets[:, None] ** 2 + offsets**2) / (3.5 * radius) ** 2
    channels = np.exp(-argument / 2)[..., None] * np.polynomial.laguerre.lagvander(argument, _CHANNELS - 1)
    template = ellipse((size, size), (centre, centre), (radius, radius)).numpy()[..., None]

    def hotelling(filters: np.ndarray) -> float:
        filters = (filters - filters.mean((0, 1))).reshape(size * size, -1)
        responses = [squares.flatten(1).double().numpy() @ filters for squares in (present, absent)]
        signal = responses[0].mean(0) - responses[1].mean(0)
        covariance = np.atleast_2d((np.cov(responses[0].T) + np.cov(responses[1].T)) / 2)
        return float(np.sqrt(signal @ np.linalg.solve(covariance, signal)))

    return hotelling(template), hotelling(channels)
