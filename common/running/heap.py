"""Keeping freed memory for a network's next layer, and for the next case.

glibc hands each large block back to the kernel, which must then clear its pages again. That is up to a quarter of a
run's time.
"""

import ctypes
import platform
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_LARGEST_KEPT_BLOCK = 256 << 20


def keep_freed_memory() -> None:
    """This holds for every thread and cannot be undone, so it is only for a process of our own."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        glibc = ctypes.CDLL(None)
        glibc.mallopt(_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK)
        glibc.mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_KEPT_BLOCK)
