"""Sharing a cohort among the ranks of `torchrun`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from ..console import from_command_line
from ..errors import Refusal
from ..ranks import from_every_rank, rank, rank_count
from .output_folder import OutputFolder

_T = TypeVar("_T")


class Workers:
    """The ranks of one command line, which take the cases in turn. A rank that calls us from Python works alone."""

    def __init__(self) -> None:
        self.own, self.count = (rank(), rank_count()) if from_command_line() else (0, 1)

    def takes(self, index: int) -> bool:
        return index % self.count == self.own

    def gather(self, value: _T) -> list[_T]:
        return from_every_rank(value) if self.count > 1 else [value]

    @contextmanager
    def holding(self, folder: OutputFolder, names: Sequence[str]) -> Iterator[None]:
        """The first worker locks `folder` for all, and none writes until each has read it. `names` are the cases'."""
        with ExitStack() as stack:
            problem = None
            try:
                if self.own == 0:
                    stack.enter_context(folder.locked())
            except Refusal as refusal:
                problem = str(refusal)
            if problem := self.gather(problem)[0]:
                raise Refusal(problem)
            folder.read()
            if any(theirs != names for theirs in self.gather(names)):
                raise Refusal("The ranks found different cases. Give each the same --dataset_dir, on a shared disk.")
            yield
