"""The critic of Zhou, Zhang, Liu, Liu and Gui's GAN, and its training against the Wasserstein distance."""

from collections.abc import Mapping, Sequence

import torch
from ignite.engine import Engine
from monai.engines import IterationEvents, SupervisedTrainer
from torch import Tensor, nn
from torch.nn import functional

from common.denoising.losses import noise_scale_hu

_WINDOW_CENTRE_HU, _WINDOW_HU = 40.0, 400.0
_BLUR, _EDGE = 9, 3.0


def error_scale_hu(batch: Mapping[str, Tensor], relative: bool) -> Tensor | float:
    """Each patch's own noise or, as in the paper, the width of the display window."""
    return noise_scale_hu(batch) if relative else _WINDOW_HU


def critics_view(hu: Tensor, batch: Mapping[str, Tensor], relative: bool) -> Tensor:
    """The patches or, if `relative`, their texture: in a short run, a critic that sees anatomy overlooks the noise."""
    if not relative:
        return (hu - _WINDOW_CENTRE_HU) / _WINDOW_HU
    detail = hu - functional.avg_pool2d(hu, _BLUR, 1, _BLUR // 2, count_include_pad=False)
    return _EDGE * torch.tanh(detail / (_EDGE * noise_scale_hu(batch)))


class Critic(nn.Sequential):
    """Scores patches (batch, 1, size, size): 3 x 3 convolutions with strides 1 and 2 in turn, then two dense layers."""

    def __init__(self, widths: Sequence[int], dense: int, size: int) -> None:
        super().__init__()
        for depth, (inputs, outputs) in enumerate(zip([1, *widths], widths, strict=False)):
            stride = 1 + depth % 2
            self.extend(nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, padding=1), nn.LeakyReLU(0.2)))
            size = -(-size // stride)
        self.extend(
            nn.Sequential(nn.Flatten(), nn.Linear(widths[-1] * size**2, dense), nn.LeakyReLU(0.2), nn.Linear(dense, 1))
        )
        for name, weight in self.named_parameters():
            if name.endswith("weight"):
                nn.init.kaiming_normal_(weight, 0.2)


def gradient_penalty(critic: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
    """How far the critic's slope is from 1, at a random point between each pair (Gulrajani et al. 2017)."""
    between = torch.lerp(real, fake, torch.rand(len(real), 1, 1, 1, device=real.device)).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    return (slope.flatten(1).norm(dim=1) - 1).square().mean()


class TrainCritic:
    """Steps the critic `steps` times on each batch, between the generator's forward pass and its loss.

    It waits out the first `pixel_epochs`.
    """

    def __init__(
        self,
        critic: nn.Module,
        optimizer: torch.optim.Optimizer,
        steps: int,
        penalty_weight: float,
        pixel_epochs: int,
        relative: bool,
    ) -> None:
        self.critic, self.optimizer, self.steps = critic, optimizer, steps
        self.penalty_weight, self.pixel_epochs, self.relative = penalty_weight, pixel_epochs, relative

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(IterationEvents.FORWARD_COMPLETED, self)

    def __call__(self, engine: SupervisedTrainer) -> None:
        if engine.state.epoch <= self.pixel_epochs:
            return
        batch, denoised = engine.state.output["label"], engine.state.output["pred"].detach()
        real, fake = (critics_view(hu, batch, self.relative) for hu in (batch["label"], denoised))
        self.critic.requires_grad_(True)
        for _ in range(self.steps):
            real_scores, fake_scores = self.critic(torch.cat([real, fake])).chunk(2)
            loss = (fake_scores - real_scores).mean() + self.penalty_weight * gradient_penalty(self.critic, real, fake)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        self.critic.requires_grad_(False)
