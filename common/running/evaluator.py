"""Taking whole cases through a bundle, one at a time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import torch
from ignite.engine import Engine, Events
from monai.data import Dataset
from monai.engines import Evaluator
from torch import Tensor, nn

from ..case import Case, copy_case, mean_measurements
from .fusion import fused
from .hardware import choose_device, choose_precision


class CaseEvaluator(Evaluator):
    """Predicts each case of `dataset`, and ends with their mean measurements as its metrics.

    The engine iterates over indices, so that loading happens inside an iteration, where its errors can be handled.
    """

    def __init__(
        self,
        device: str | torch.device,
        dataset: Dataset,
        network: nn.Module,
        inferer: Callable[..., Any],
        postprocessing: Callable[..., Any],
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        super().__init__(choose_device(device), range(len(dataset)), val_handlers=val_handlers, decollate=False)
        self.dataset, self.network, self.inferer, self.postprocessing = dataset, network, inferer, postprocessing
        self.precision = choose_precision(getattr(inferer, "precision", "float32"), self.state.device)
        self._measurements: list[Mapping[str, Any]] = []
        self.add_event_handler(Events.EPOCH_STARTED, self._measurements.clear)
        self.add_event_handler(
            Events.COMPLETED, lambda: self.state.metrics.update(mean_measurements(self._measurements))
        )

    def infer(self, image: Tensor) -> Tensor:
        with self.mode(self.network):
            network = fused(self.network, self.state.device)
            return self.inferer(image[None].to(self.state.device), network)[0].cpu()

    def predict(self, index: int) -> Case:
        case = copy_case(cast(Case, self.dataset[index]))
        if "pred" not in case:  # A classical method needs no network.
            case["pred"] = self.infer(case["image"])
        if not case["pred"].sum().isfinite():
            raise ArithmeticError("the network gave NaN or infinite values")
        return self.postprocessing(case)

    def _iteration(self, engine: Engine, batchdata: Any) -> dict[str, Any]:
        self._measurements.append(self.predict(batchdata)["measurements"])
        return dict(self._measurements[-1])
