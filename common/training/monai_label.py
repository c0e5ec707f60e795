"""Training under MONAI Label, which looks for new weights in the bundle's own `models` folder."""

import sys
from pathlib import Path

from ignite.engine import Engine, Events
from torch import nn

from ..console import say
from ..ranks import rank
from ..running.weights import save_weights
from ..running.workflow import running

# A longer name than model.pt, or MONAI Label would make it the default.
TUNED = "model_tuned.pt"


def in_monai_label() -> bool:
    """Whether its training task called this run, or wrote the config that `torchrun` is running."""
    task = getattr(sys.modules.get("monailabel.tasks.train.bundle"), "BundleTrainTask", None)
    return (task is not None and running(task) is not None) or any("monailabel_train.json" in part for part in sys.argv)


class SaveTuned:
    """Writes the weights beside the shipped ones once training has finished, so a run that fails replaces nothing."""

    def __init__(self, network: nn.Module, bundle_root: str) -> None:
        self.network, self.path = network, Path(bundle_root, "models", TUNED)

    def attach(self, engine: Engine) -> None:
        if rank() == 0:
            engine.add_event_handler(Events.COMPLETED, self)

    def __call__(self) -> None:
        save_weights(self.network, self.path)
        say(f"Trained. To infer with the result, choose {TUNED} as model_filename.")
