"""An endless supply of training patches from a bounded number of cases in memory."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from ignite.engine import Engine, Events
from monai.data import Dataset
from monai.transforms import Compose

from ..errors import Refusal
from ..ranks import rank


class PatchDataset(Dataset):
    """Each epoch draws `draws` times from a pool of prepared cases, and swaps some of the pool for the next in line.

    What is drawn depends on the seed, the epoch, the rank and the index alone, so a resumed run sees what an unbroken
    one would. `TurnPool` tells it the epoch.

    Args:
        data: the cases. One with a `weight` is drawn that much more or less often.
        transform: loads and prepares a whole case, once for its stay in the pool.
        sampler: the random transforms that cut patches from a prepared case.
        draws: the length of an epoch.
        pool: how many cases are held in memory.
        fresh: how many of them are replaced each epoch, or more if the run would otherwise leave some scans unseen.
        seed: for the order of the cases and for every draw.
        same_patches: draw the same patches each epoch, as a paper with a fixed training set does.
    """

    def __init__(
        self,
        data: Sequence[Any],
        transform: Compose,
        sampler: Compose,
        draws: int,
        pool: int,
        fresh: int,
        seed: int,
        same_patches: bool = False,
    ) -> None:
        super().__init__(data, transform)
        self.sampler, self.draws, self.pool, self.fresh, self.seed = sampler, draws, pool, fresh, seed
        self._order = np.random.default_rng(seed).permutation(len(data))
        self._epoch, self._same_patches = 0, same_patches
        self._prepared: dict[int, Any] = {}

    def start_epoch(self, epoch: int, epochs: int) -> None:
        # Not refused sooner, since MONAI builds the whole workflow to check a bundle's properties.
        if not self.data:
            raise Refusal("There is nothing to train on. Give --dataset_dir, or a --datalist with 'training' cases.")
        waiting = len(self.data) - self.pool if any("image" in case for case in self.data) else 0
        first = (epoch - 1) * max(self.fresh, min(math.ceil(waiting / max(epochs - 1, 1)), self.pool))
        turns = range(first, first + min(self.pool, len(self.data)))
        self._prepared = {turn: case for turn, case in self._prepared.items() if turn in turns}
        for turn in turns:
            if turn not in self._prepared:
                # A random preparation, such as simulated noise, is drawn anew each time that a case comes round.
                self.transform.set_random_state(int(np.random.default_rng([self.seed, turn]).integers(2**31)))
                self._prepared[turn] = self.transform(self._case_at(turn))
        self._epoch = 1 if self._same_patches else epoch

    def _case_at(self, turn: int) -> Any:
        return self.data[self._order[turn % len(self._order)]]

    def __len__(self) -> int:
        return self.draws

    def __getitem__(self, index: Any) -> Any:
        if not self._prepared:
            self.start_epoch(1, 1)
        rng = np.random.default_rng([self.seed, self._epoch, index + rank() * self.draws])
        weights = np.array([self._case_at(turn).get("weight", 1.0) for turn in self._prepared], dtype=float)
        case = self._prepared[rng.choice(list(self._prepared), p=weights / weights.sum())]
        return self.sampler.set_random_state(int(rng.integers(2**31)))(case)


class TurnPool:
    """Moves a `PatchDataset` on at the start of each epoch."""

    def __init__(self, dataset: PatchDataset) -> None:
        self.dataset = dataset

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self)

    def __call__(self, engine: Engine) -> None:
        self.dataset.start_epoch(engine.state.epoch, engine.state.max_epochs or 1)
