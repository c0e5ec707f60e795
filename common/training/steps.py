"""Small additions to the training step of MONAI's `SupervisedTrainer`."""

from collections.abc import Mapping
from typing import Any

import torch
from ignite.engine import Engine
from monai.engines import IterationEvents, PrepareBatch, SupervisedTrainer
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR

from ..case import plain
from ..errors import Refusal
from ..ranks import join_ranks, rank_count

_RISE = 0.05


def replicated(network: nn.Module) -> nn.Module:
    """`network`, with its gradients averaged over the ranks of `torchrun`."""
    if rank_count() == 1:
        return network
    device = next(network.parameters()).device
    if device.type == "cuda":
        torch.cuda.set_device(device)
    join_ranks(cuda=device.type == "cuda")
    return DistributedDataParallel(network)


def run_trainer(trainer: SupervisedTrainer) -> None:
    if rank_count() > 1 and not isinstance(trainer.network, DistributedDataParallel):
        raise Refusal("Each process would train a network of its own. Lay multi_gpu_train.json over train.json.")
    # Gradients that have all but died become denormal numbers, which are many times slower on a CPU.
    torch.set_flush_denormal(True)
    try:
        trainer.run()
    finally:
        torch.set_flush_denormal(False)


class PrepareTargets(PrepareBatch):
    """Hands the loss the whole batch as its target, for a loss that needs a mask or a weight beside the label."""

    def __call__(
        self, batchdata: Mapping[str, Tensor], device: Any = None, non_blocking: bool = False, **kwargs: Any
    ) -> tuple[Tensor, dict[str, Tensor]]:
        batch = {key: plain(value).to(device, non_blocking=non_blocking) for key, value in batchdata.items()}
        return batch["image"], batch


class ClipGradients:
    """Bounds the norm of the gradient, and stops the run before a NaN can reach the weights."""

    def __init__(self, max_norm: float | None = None) -> None:
        self.max_norm = float("inf") if max_norm is None else max_norm

    def attach(self, engine: SupervisedTrainer) -> None:
        engine.add_event_handler(IterationEvents.BACKWARD_COMPLETED, self)

    def __call__(self, engine: SupervisedTrainer) -> None:
        norm = torch.nn.utils.clip_grad_norm_(engine.network.parameters(), self.max_norm)
        if not (norm.isfinite() and engine.state.output["loss"].isfinite()):
            raise Refusal(
                f"The loss turned NaN at step {engine.state.iteration}; the last checkpoint is untouched. "
                "Lower --learning_rate or, if the patches are very small, give --precision float32."
            )


def one_cycle(optimizer: Optimizer, peak: float, steps: int) -> LRScheduler:
    """A learning rate that rises over the first twentieth of `steps`, and then falls along a cosine."""
    # PyTorch divides by zero if the rise takes exactly one step.
    rise = _RISE if steps * _RISE > 1.5 else 0.0
    return OneCycleLR(optimizer, peak, steps, pct_start=rise, cycle_momentum=False)


def epoch_loss(engine: Engine) -> float:
    """What a schedule that waits for a plateau is stepped with."""
    return engine.state.metrics["loss"]
