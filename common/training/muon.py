"""Muon (Jordan et al. 2024) for convolutional networks. PyTorch's own takes only matrices, and leaves out the rest."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_NARROWEST = 8
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_MOMENTUM = 0.95


def orthogonalised(matrix: Tensor) -> Tensor:
    """`matrix` with its singular values brought near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Muon(torch.optim.AdamW):
    """Steps the kernels of hidden layers along their orthogonalised momentum, and every other parameter as AdamW does.

    Both kinds of step have about the same size, so they share `lr`.
    """

    def __init__(self, params: Iterable[nn.Parameter], lr: float, weight_decay: float = 0.01) -> None:
        params = list(params)
        hidden = {id(p) for p in params if p.ndim > 2 and min(p.shape[:2]) >= _NARROWEST}
        groups = [
            {"params": [p for p in params if (id(p) in hidden) == kind], "hidden": kind} for kind in (False, True)
        ]
        super().__init__(groups, lr, betas=(0.9, 0.99), weight_decay=weight_decay, foreach=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[1]
        for kernel in group["params"]:
            if kernel.grad is None:
                continue
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            # AdamW's loader looks for a step count in every state.
            self.state[kernel].setdefault("step", torch.zeros(()))
            momentum.lerp_(kernel.grad, 1 - _MOMENTUM)
            direction = orthogonalised(kernel.grad.lerp(momentum, _MOMENTUM).flatten(1))
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            kernel.sub_(direction.reshape(kernel.shape), alpha=0.2 * max(direction.shape) ** 0.5 * group["lr"])
            kernel.grad = None  # which makes AdamW pass it by
        return super().step(closure)
