"""The progress bar of a training run, and the figures for its curves."""

from statistics import fmean

from ignite.engine import Engine, Events
from monai.engines import Trainer

from ..running.console import progress_bar


class Progress:
    """Shows the run's steps, and leaves the epoch's mean loss and any validation scores in the trainer's metrics.

    It belongs after the validation handler and before `Checkpoints`.
    """

    def __init__(self, validator: Engine) -> None:
        self.validator = validator
        self._losses: list[float] = []

    def attach(self, engine: Trainer) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._count_step)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)

    def _start_epoch(self, engine: Trainer) -> None:
        self._losses.clear()
        self.validator.state.metrics.clear()
        if not hasattr(self, "_bar"):
            state = engine.state
            self._bar = progress_bar("training", state.max_epochs * state.epoch_length, "step", state.iteration)

    def _count_step(self, engine: Trainer) -> None:
        self._losses.append(engine.state.output["loss"].item())
        self._bar.update()

    def _end_epoch(self, engine: Trainer) -> None:
        scores = {f"validation_{name}": value for name, value in self.validator.state.metrics.items()}
        engine.state.metrics = {"loss": fmean(self._losses), **scores}
        self._bar.set_postfix(loss=engine.state.metrics["loss"], refresh=False)
        if engine.state.epoch == engine.state.max_epochs:
            self._bar.close()
