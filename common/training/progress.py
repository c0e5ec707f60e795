"""Following a training run: its progress bar, its validation, and the figures for its curves."""

from statistics import fmean

from ignite.engine import Events
from monai.engines import Trainer

from ..console import describe_measurements, progress_bar, say
from ..ranks import from_every_rank, rank
from ..running.evaluator import CaseEvaluator


class Progress:
    """Shows the run's steps, and leaves the epoch's mean loss and any validation scores in the trainer's metrics.

    It belongs before `Checkpoints`.

    Args:
        validator: the first rank runs it after every `interval` epochs, and after the last.
        interval: in epochs.
        fine_tuning: validate before the first epoch too, to show what tuning gains.
    """

    def __init__(self, validator: CaseEvaluator, interval: int, fine_tuning: bool) -> None:
        self.validator, self.interval, self.fine_tuning = validator, interval, fine_tuning
        self._losses: list[float] = []

    def attach(self, engine: Trainer) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._count_step)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)

    def _validate(self, when: str) -> dict[str, float]:
        if rank() > 0 or not len(self.validator.dataset):
            return {}
        self.validator.run()
        say(f"Validation {when}: {describe_measurements(self.validator.state.metrics)}")
        return {f"validation_{name}": value for name, value in self.validator.state.metrics.items()}

    def _start_epoch(self, engine: Trainer) -> None:
        self._losses.clear()
        state = engine.state
        if state.epoch == 1 and not len(self.validator.dataset):
            say("No patient is held out, so there are no validation scores.")
        if state.epoch == 1 and self.fine_tuning:
            self._validate("before training")
        if not hasattr(self, "_bar"):
            self._bar = progress_bar("training", state.max_epochs * state.epoch_length, "step", state.iteration)

    def _count_step(self, engine: Trainer) -> None:
        self._losses.append(engine.state.output["loss"].item())
        self._bar.update()

    def _end_epoch(self, engine: Trainer) -> None:
        state = engine.state
        last = state.epoch == state.max_epochs
        scores = self._validate(f"after epoch {state.epoch}") if last or state.epoch % self.interval == 0 else {}
        state.metrics = {"loss": fmean(from_every_rank(fmean(self._losses))), **scores}
        self._bar.set_postfix(loss=state.metrics["loss"], refresh=False)
        if last:
            self._bar.close()
