"""Dipole inversions that are one division in k-space. Fields are (X, Y, Z) in ppm, and zero outside the brain."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .dipole import ALONG_THIRD_AXIS, dipole_kernel, frequencies, from_spectrum, padded_shape, to_spectrum

MARGIN = 16


def roughness_spectrum(shape: Sequence[int], spacing_mm: Sequence[float], device: torch.device) -> Tensor:
    """The squared response of the forward-difference gradient, per millimetre."""
    k = frequencies(shape, spacing_mm, device)
    x, y, z = ((2 * torch.sin(math.pi * f * step) / step) ** 2 for f, step in zip(k, spacing_mm, strict=True))
    return x + y + z


def tkd(
    field_ppm: Tensor,
    spacing_mm: Sequence[float],
    b0_direction: Sequence[float] = ALONG_THIRD_AXIS,
    threshold: float = 0.19,
) -> Tensor:
    """Thresholded k-space division (Shmueli et al. 2009): |D| is held at `threshold` or above."""
    shape = padded_shape(field_ppm.shape, MARGIN)
    kernel = dipole_kernel(shape, spacing_mm, b0_direction, field_ppm.device)
    inverse = kernel.sign() / kernel.abs().clamp(min=threshold)
    return from_spectrum(to_spectrum(field_ppm, shape) * inverse, shape, field_ppm.shape)


def closed_form_l2(
    field_ppm: Tensor,
    spacing_mm: Sequence[float],
    b0_direction: Sequence[float] = ALONG_THIRD_AXIS,
    weights: Sequence[Sequence[float]] = ((0.0, 0.09),),
) -> Tensor:
    """Minimise |D chi - field|^2 + a |chi|^2 + b |grad chi|^2 for each pair (a, b) in `weights`.

    With a = 0 this is the method of Bilgic et al. 2014. The gradient is per millimetre. Returns (pairs, X, Y, Z).
    """
    shape = padded_shape(field_ppm.shape, MARGIN)
    kernel = dipole_kernel(shape, spacing_mm, b0_direction, field_ppm.device)
    roughness = roughness_spectrum(shape, spacing_mm, field_ppm.device)
    spectrum = to_spectrum(field_ppm, shape)
    chi_ppm = field_ppm.new_empty(len(weights), *field_ppm.shape)
    for index, (size_weight, gradient_weight) in enumerate(weights):
        inverse = kernel / (kernel**2 + size_weight + gradient_weight * roughness).clamp(min=1e-12)
        chi_ppm[index] = from_spectrum(spectrum * inverse, shape, field_ppm.shape)
    return chi_ppm


def match_field(
    chi_ppm: Tensor,
    field_ppm: Tensor,
    spacing_mm: Sequence[float],
    b0_direction: Sequence[float] = ALONG_THIRD_AXIS,
    cone: float = 0.3,
    detail_per_mm: float = 0.15,
) -> Tensor:
    """Move a map towards agreement with its field where the field can be trusted: coarse, and far from the magic angle.

    The correction fades as |D| falls below `cone` and as the frequency passes `detail_per_mm`.
    """
    shape = padded_shape(field_ppm.shape, MARGIN)
    kernel = dipole_kernel(shape, spacing_mm, b0_direction, field_ppm.device)
    x, y, z = frequencies(shape, spacing_mm, field_ppm.device)
    doubt = cone**4 * (1 + (x**2 + y**2 + z**2) / detail_per_mm**2)
    unexplained = to_spectrum(field_ppm, shape) - kernel * to_spectrum(chi_ppm, shape)
    return chi_ppm + from_spectrum(unexplained * (kernel**3 / (kernel**4 + doubt)), shape, field_ppm.shape)


def cosmos(fields_ppm: Tensor, spacing_mm: Sequence[float], b0_directions: Sequence[Sequence[float]]) -> Tensor:
    """The least-squares map (Liu et al. 2009) of registered tissue fields (orientations, X, Y, Z).

    Each of `b0_directions` is along the axes of the common grid. Three orientations leave no blind cone.
    """
    if len(b0_directions) != len(fields_ppm) or len(fields_ppm) < 3:
        raise ValueError(
            f"COSMOS needs three or more fields and as many directions; got {len(fields_ppm)} and {len(b0_directions)}"
        )
    size, shape = fields_ppm.shape[1:], padded_shape(fields_ppm.shape[1:], MARGIN)
    kernels = torch.stack([dipole_kernel(shape, spacing_mm, b0, fields_ppm.device) for b0 in b0_directions])
    return from_spectrum(
        (kernels * to_spectrum(fields_ppm, shape)).sum(0) / (kernels.square().sum(0) + 1e-4), shape, size
    )
