"""Parallel-beam projection and back-projection of one slice, over half a turn. Lengths are in pixels."""

import math
from collections.abc import Callable, Sequence

import torch
from scipy.fft import next_fast_len
from torch import Tensor, nn


def view_angles(views: int, device: torch.device) -> Tensor:
    return torch.arange(views, device=device) * (math.pi / views)


def project(image: Tensor, views: int, bins: int, width: float) -> Tensor:
    """Line integrals (views, bins) of `image` (X, Y), on a centred detector of `width`. View 0 sums along Y."""
    angles = view_angles(views, image.device)[:, None, None]
    offsets = (torch.arange(bins, device=image.device) - (bins - 1) / 2) * (width / bins)
    across, along = offsets[:, None], offsets[None, :]
    x, y = across * angles.cos() - along * angles.sin(), across * angles.sin() + along * angles.cos()
    grid = torch.stack([2 * y / image.shape[1], 2 * x / image.shape[0]], dim=-1)
    samples = nn.functional.grid_sample(image.expand(views, 1, *image.shape), grid, align_corners=False)
    return samples[:, 0].sum(-1) * (width / bins)


def filtered_backprojection(
    sinogram: Tensor, width: float, shape: Sequence[int], window: Callable[[Tensor], Tensor]
) -> Tensor:
    """The image of `shape` whose `project` is `sinogram`, seen through `window`, a function of cycles per pixel.

    Each view's spectrum is spread along its line of the image's spectrum, which takes a twentieth of the time of
    summing the views pixel by pixel and errs by a few per cent. Frequencies that the pixels cannot hold fold back, as
    in a scanner's sharp kernels.
    """
    (views, bins), device = sinogram.shape, sinogram.device
    pitch, length, size = width / bins, next_fast_len(2 * bins), next_fast_len(2 * max(shape))
    frequency = torch.fft.rfftfreq(length, pitch, device=device)
    ramp = frequency.clone()
    ramp[0] = frequency[1] / 12  # The zero frequency's share of the half plane.
    angles = view_angles(views, device)[:, None]
    kx, ky = frequency * angles.cos(), frequency * angles.sin()
    # The detector's centre is moved to the origin, and the origin to where the image's centre lies within its pixel.
    offsets = [0.5 * (1 - n % 2) for n in shape]
    phase = math.tau * (frequency * pitch * (bins - 1) / 2 + kx * offsets[0] + ky * offsets[1])
    lines = torch.fft.rfft(sinogram, length) * torch.polar((ramp * window(frequency)).expand_as(phase), phase)

    spectrum = torch.zeros(size * size, dtype=lines.dtype, device=device)
    u, v = kx * size, ky * size
    for row in (u.floor(), u.floor() + 1):
        for column in (v.floor(), v.floor() + 1):
            share = (1 - (u - row).abs()) * (1 - (v - column).abs())
            spectrum.index_add_(
                0, (row.long() % size * size + column.long() % size).flatten(), (lines * share).flatten()
            )
    image = torch.fft.ifft2(spectrum.view(size, size), norm="forward").real * (math.tau / (views * length))
    x, y = (torch.arange(n, device=device) - n // 2 for n in shape)
    # Spreading over neighbours dimmed the image towards its edge.
    return image[x][:, y] / (torch.sinc(x / size)[:, None] * torch.sinc(y / size)) ** 2
