"""Taking slices out of a case's images."""

import torch
from torch import Tensor

from ..case import plain


def as_slices(image: Tensor, axis: int, chosen: Tensor | slice = slice(None)) -> Tensor:
    """The `chosen` slices of `image` (1, X, Y, Z) across `axis`, as float (slices, X, Y)."""
    return plain(image)[0].movedim(axis, 0)[chosen].float()


def sample_of_slices(image: Tensor, axis: int, most: int) -> Tensor:
    """The indices of up to `most` slices, spread evenly."""
    count = image.shape[1 + axis]
    return ((torch.arange(min(count, most)) + 0.5) * count / min(count, most)).long()
