"""Following a training run: its progress bar, its validation, and the figures for its curves."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from ignite.engine import Events
from monai.engines import Trainer

from ..console import describe_measurements, progress_bar, say
from ..ranks import from_every_rank, rank
from ..running.evaluator import CaseEvaluator


class Progress:
    """Shows the run's steps, and leaves the epoch's mean loss and any validation scores in the trainer's metrics.

    It belongs before the handler that saves the weights.

    Args:
        validator: the first rank runs it after every `interval` epochs, and after the last.
        interval: in epochs.
    """

    def __init__(self, validator: CaseEvaluator, interval: int) -> None:
        self.validator, self.interval = validator, interval
        self._losses: list[float] = []

    def attach(self, engine: Trainer) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._count_step)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)

    def _start_epoch(self, engine: Trainer) -> None:
        self._losses.clear()
        state = engine.state
        if not hasattr(self, "_bar"):
            self._bar = progress_bar("training", state.max_epochs * state.epoch_length, "step", state.iteration)

    def _count_step(self, engine: Trainer) -> None:
        self._losses.append(engine.state.output["loss"].item())
        self._bar.update()

    def _end_epoch(self, engine: Trainer) -> None:
        state = engine.state
        last = state.epoch == state.max_epochs
        due = last or state.epoch % self.interval == 0
        scores = validate(self.validator, f"after epoch {state.epoch}") if due else {}
        state.metrics = {"loss": fmean(from_every_rank(fmean(self._losses))), **scores}
        self._bar.set_postfix(loss=state.metrics["loss"], refresh=False)
        if last:
            self._bar.close()


def validate(validator: CaseEvaluator, when: str) -> dict[str, float]:
    if rank() > 0 or not len(validator.dataset):
        return {}
    validator.run()
    say(f"Validation {when}: {describe_measurements(validator.state.metrics)}")
    return {f"validation_{name}": value for name, value in validator.state.metrics.items()}


def merit(scores: Mapping[str, float], key_metrics: Sequence[str]) -> float | None:
    """The mean of those `key_metrics` that were validated. A minus sign marks one that should be low."""
    signed = [(-1 if name[0] == "-" else 1, scores.get(f"validation_{name.lstrip('-')}")) for name in key_metrics]
    values = [sign * value for sign, value in signed if value is not None and not math.isnan(value)]
    return fmean(values) if values else None
