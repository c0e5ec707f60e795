"""Preparing the next case while the network runs on this one."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from ..transforms.cases import Case


class ReadAhead:
    """Calls `load` for each index, in the background if it is told in time. Errors wait until their case is taken."""

    def __init__(self, load: Callable[[int], Case]) -> None:
        self._load = load
        self._ready: dict[int, Future[Case]] = {}

    def take(self, index: int) -> Case:
        ready = self._ready.pop(index, None)
        self._ready.clear()
        return self._load(index) if ready is None else ready.result()

    @contextmanager
    def meanwhile(self, index: int | None) -> Iterator[None]:
        """Load `index`, if any, during the block and no later: pydicom's settings are global, and writing sets them."""
        with ThreadPoolExecutor(1) as thread:
            if index is not None:
                self._ready[index] = thread.submit(self._load, index)
            yield
