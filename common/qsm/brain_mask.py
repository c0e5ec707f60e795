"""A brain mask from a gradient-echo scan's own magnitude and phase. Masks are boolean (X, Y, Z)."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from skimage.filters import threshold_otsu
from torch import Tensor

from ..filters.separable import gaussian, gaussian_within

_BRIDGE_MM = 3.0
_SIGNAL_SHARE = 0.55
GOOD_PHASE = 0.5


def largest_piece(mask: Tensor) -> Tensor:
    """The largest connected piece, with its holes filled."""
    pieces, count = ndimage.label(mask.numpy())
    if not count:
        return mask
    piece = pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()
    outside = ndimage.label(np.pad(~piece, 1, constant_values=True))[0]
    return torch.from_numpy(outside[1:-1, 1:-1, 1:-1] != outside[0, 0, 0])


def brain_mask(magnitude: Tensor, spacing_mm: Sequence[float]) -> Tensor:
    """The largest body of signal that is left when bridges across the dark skull, to the scalp or eyes, are cut."""
    smooth = gaussian(magnitude, 0.8, spacing_mm)
    sample = smooth[::2, ::2, ::2].numpy()
    head = smooth > 0.7 * float(threshold_otsu(np.minimum(sample, np.percentile(sample, 99))))
    # Against the level nearby, since the coils' sensitivity varies across a head.
    signal = head & (smooth > _SIGNAL_SHARE * gaussian_within(smooth, head, 15, spacing_mm))
    core = largest_piece(gaussian(signal.float(), _BRIDGE_MM, spacing_mm) > 0.93)
    near = gaussian(core.float(), _BRIDGE_MM, spacing_mm) > 0.025
    return largest_piece(gaussian((signal & near | core).float(), 1.0, spacing_mm) > 0.5)


def with_good_phase(mask: Tensor, quality: Tensor) -> Tensor:
    """`mask` less the unreliable phase at its surface. Such phase within it, as in a bleed or a vein, stays."""
    return largest_piece(mask & (quality > GOOD_PHASE)) & mask
