"""The processes that `torchrun` starts together. Without it there is one, of rank 0."""

import atexit
import os
from datetime import timedelta
from typing import TypeVar

_T = TypeVar("_T")
# One rank may be left with the largest scans, or with validating, long after the others have come to wait.
_PATIENCE = timedelta(days=2)


def rank() -> int:
    return int(os.environ.get("RANK", 0))


def rank_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def join_ranks(cuda: bool = False) -> None:
    """Connect to the other ranks, by NCCL for tensors on a GPU and by gloo for the rest."""
    from torch import distributed  # Imported late, so that --help is quick.

    if not distributed.is_initialized():
        distributed.init_process_group("cpu:gloo,cuda:nccl" if cuda else "gloo", timeout=_PATIENCE)
        atexit.register(distributed.destroy_process_group)


def from_every_rank(value: _T) -> list[_T]:
    """Each rank's `value`, in order, once all have come this far."""
    if rank_count() == 1:
        return [value]
    from torch import distributed

    join_ranks()
    values = [value] * rank_count()
    distributed.all_gather_object(values, value)
    return values
