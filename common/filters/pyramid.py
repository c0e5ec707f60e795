"""The image pyramid of the multi-scale denoiser."""

from torch import Tensor, nn


def downsample(image: Tensor) -> Tensor:
    """Halve (batch, channels, X, Y) by 2 x 2 means. An odd last row or column is averaged on its own."""
    return nn.functional.avg_pool2d(image, 2, ceil_mode=True)
