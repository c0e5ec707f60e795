"""Training under MONAI Label, which looks for new weights in the bundle's own `models` folder."""

from collections.abc import Sequence
from pathlib import Path

from ignite.engine import Events
from monai.engines import SupervisedTrainer
from torch import nn

from ..console import say
from ..errors import Refusal
from ..ranks import rank
from ..running.evaluator import CaseEvaluator
from ..running.weights import save_weights
from .progress import merit, validate

# A longer name than model.pt, or MONAI Label would make it the default.
TUNED = "model_tuned.pt"


class SaveTuned:
    """Writes the weights beside the shipped ones once training has finished, so a run that fails replaces nothing."""

    def __init__(
        self, network: nn.Module, bundle_root: str, validator: CaseEvaluator, key_metrics: Sequence[str]
    ) -> None:
        self.network, self.path = network, Path(bundle_root, "models", TUNED)
        self.validator, self.key_metrics = validator, key_metrics

    def attach(self, engine: SupervisedTrainer) -> None:
        # MONAI Label's own handler has loaded the weights by then.
        engine.add_event_handler(Events.EPOCH_STARTED(once=1), self._start)
        if rank() == 0:
            engine.add_event_handler(Events.COMPLETED, self._save)

    def _start(self, engine: SupervisedTrainer) -> None:
        stepped = {id(weight) for group in engine.optimizer.param_groups for weight in group["params"]}
        if not stepped.issuperset(map(id, self.network.parameters())):
            raise Refusal(
                "These weights are of an earlier size of the network, which MONAI Label can run but not tune. "
                "Start from model.pt, or give them to tomobundles train as --initial_weights."
            )
        self._before = merit(validate(self.validator, "before training"), self.key_metrics)

    def _save(self, engine: SupervisedTrainer) -> None:
        save_weights(self.network.state_dict(), self.path)
        after = merit(engine.state.metrics, self.key_metrics)
        if self._before is not None and after is not None and after <= self._before:
            say(f"Trained, with no gain: {TUNED} validates no better than the weights that it started from.")
        else:
            say(f"Trained. To infer with the result, choose {TUNED} as model_filename.")
