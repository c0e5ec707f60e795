"""Keeping freed memory for a network's next layer, and for the next case.

glibc hands each large block back to the kernel, which must then clear its pages again. That is a quarter of a run's
time.
"""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_MEGABYTE = 1 << 20
_reusing = threading.Lock()  # held by the outermost use


def _keep_blocks_up_to(megabytes: int) -> None:
    glibc = ctypes.CDLL(None)
    glibc.mallopt(_MMAP_THRESHOLD, megabytes * _MEGABYTE)
    glibc.mallopt(_TRIM_THRESHOLD, 2 * megabytes * _MEGABYTE)
    glibc.malloc_trim(0)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Afterwards, what was kept is given back, and the thresholds stand where glibc's own adaptation ends."""
    if platform.libc_ver()[0] != "glibc" or not _reusing.acquire(blocking=False):
        yield
        return
    _keep_blocks_up_to(256)
    try:
        yield
    finally:
        _reusing.release()
        _keep_blocks_up_to(32)
