"""Keeping a network's freed activations for its next layer.

glibc hands each large block back to the kernel, which must then clear its pages again. That is a quarter of a
denoiser's time.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_MEGABYTE = 1 << 20


def _keep_blocks_up_to(megabytes: int) -> None:
    glibc = ctypes.CDLL(None)
    glibc.mallopt(_MMAP_THRESHOLD, megabytes * _MEGABYTE)
    glibc.mallopt(_TRIM_THRESHOLD, 2 * megabytes * _MEGABYTE)
    glibc.malloc_trim(0)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Afterwards, what was kept is given back, and the thresholds stand where glibc's own adaptation ends."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    _keep_blocks_up_to(256)
    try:
        yield
    finally:
        _keep_blocks_up_to(32)
