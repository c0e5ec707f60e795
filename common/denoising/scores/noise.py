"""The level and the texture of the noise in CT slices (slices, X, Y), measured in uniform tissue."""

import torch
from torch import Tensor

TILE = 16
_SOFT_TISSUE_HU = (-150, 250)
_UNIFORM_SHARE = 0.25


def tiles(slices: Tensor, size: int = TILE) -> Tensor:
    """The whole squares of `size` that the slices divide into, (squares, size, size)."""
    if min(slices.shape[-2:]) < size:
        return slices.new_empty(0, size, size)
    return slices.unfold(-2, size, size).unfold(-2, size, size).reshape(-1, size, size)


def _detrended(squares: Tensor) -> Tensor:
    ramp = torch.linspace(-1, 1, squares.shape[-1], device=squares.device)
    squares = squares - squares.mean((1, 2), keepdim=True)
    for slope in (ramp[:, None], ramp[None, :]):
        squares = squares - slope * (squares * slope).mean((1, 2), keepdim=True) / ramp.square().mean()
    return squares


def uniform_tiles(slices: Tensor, size: int = TILE) -> Tensor:
    """The indices among `tiles` of the flattest quarter of the soft tissue."""
    squares = tiles(slices, size).float()
    mean = squares.mean((1, 2))
    soft = (mean > _SOFT_TISSUE_HU[0]) & (mean < _SOFT_TISSUE_HU[1])
    if slices.min() > -900:
        soft &= mean > slices.min() + 10  # In a scan that was clipped to a window, air lies at the window's floor.
    candidates = soft.nonzero()[:, 0]
    if not len(candidates):
        return candidates
    # Anatomy shows at a quarter of the resolution, where most of the noise has gone.
    structure = torch.nn.functional.avg_pool2d(squares[candidates], 4).std((1, 2))
    return candidates[structure.argsort()[: max(round(_UNIFORM_SHARE * len(candidates)), 1)]]


def noise_sd(slices: Tensor, where: Tensor | None = None) -> float:
    """The median SD in HU of the tiles `where`, by default the uniform ones, each less its slope. NaN without any."""
    where = uniform_tiles(slices) if where is None else where
    return float(_detrended(tiles(slices)[where].float()).std((1, 2)).median()) if len(where) else float("nan")


def hu_bias(slices: Tensor, reference: Tensor) -> float:
    """The mean of `slices` less that of `reference`, over the reference's uniform tissue."""
    return float(tiles(slices - reference)[uniform_tiles(reference)].mean())


def noise_power_spectrum(squares: Tensor, pixel_mm: float) -> tuple[Tensor, Tensor]:
    """Cycles per millimetre, and the radial mean there of the spectrum in HU^2 mm^2, of squares (n, size, size)."""
    size = squares.shape[-1]
    power = torch.fft.fft2(_detrended(squares)).abs().square().mean(0) * (pixel_mm / size) ** 2
    cycles = torch.fft.fftfreq(size, 1 / size, device=squares.device)
    ring = torch.hypot(cycles[:, None], cycles).round().long().flatten()
    radial = (torch.bincount(ring, power.flatten()) / torch.bincount(ring))[: size // 2 + 1]
    return torch.arange(len(radial), device=squares.device) / (size * pixel_mm), radial


def spectrum_distance(squares: Tensor, reference: Tensor) -> float:
    """How far two noise textures differ, whatever their levels: the share of the spectrum that lies elsewhere."""
    ours, theirs = (noise_power_spectrum(part, 1)[1] for part in (squares, reference))
    return float((ours / ours.sum() - theirs / theirs.sum()).abs().sum() / 2)
