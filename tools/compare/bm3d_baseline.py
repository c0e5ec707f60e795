"""BM3D for correlated noise (Makinen, Azzari and Foi 2020), by its authors' package."""

import resource
import time

import bm3d
import numpy as np
import torch
from torch import Tensor

from common.denoising.scores.noise import tiles, uniform_tiles

_FLOOR_HU, _RANGE_HU = -1024.0, 4096.0
_OVERSTATED = 2  # near the best on the validation patient
vars(np).setdefault("trapz", np.trapezoid)  # bm4d calls it by the name that NumPy 2.4 dropped.


def removable_spectrum(noisy: Tensor, truth: Tensor) -> np.ndarray:
    """The power spectrum of what the lower dose added, on the slices' own grid. No other method is told so much."""
    added = tiles(noisy - truth)[uniform_tiles(truth)] / _RANGE_HU
    power = torch.fft.fft2(added, noisy.shape[1:]).abs().square().mean(0) / added[0].numel()
    return (_OVERSTATED * power * noisy[0].numel()).numpy()


def denoise(slices: Tensor, spectrum: np.ndarray) -> Tensor:
    profile = bm3d.BM3DProfile()
    profile.num_threads = 1
    results = [bm3d.bm3d((hu.numpy() - _FLOOR_HU) / _RANGE_HU, spectrum, profile) for hu in slices]
    return torch.from_numpy(np.stack(results)).float() * _RANGE_HU + _FLOOR_HU


def cost(hu: np.ndarray, spectrum: np.ndarray) -> dict[str, float]:
    started = time.process_time()
    denoise(torch.from_numpy(hu)[None], spectrum)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return {"core_s": time.process_time() - started, "peak_gb": peak_gb}
