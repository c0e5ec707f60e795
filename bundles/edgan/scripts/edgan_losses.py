"""The generator's three losses."""

from collections.abc import Mapping

import torch
from ignite.engine import Events
from monai.engines import Trainer
from torch import Tensor, nn

from common.running.hardware import on_device
from common.running.inferers import AutocastInferer
from common.training.vgg import download_vgg, vgg_features
from edgan_critic import critics_view, error_scale_hu

# The display window, standardised as ImageNet's pictures are.
_GREY_HU, _GREY_SD_HU, _BRIGHTEST = 20.0, 90.0, 6.0


class GeneratorLoss(nn.Module):
    """Wasserstein + `perceptual_weight` x perceptual + `noise_weight` x noise.

    Args:
        critic: gives the Wasserstein term.
        perceptual_weight: the paper's first lambda.
        noise_weight: its second.
        mean_weight: of the squared error of each patch's mean, which a critic of texture cannot see. 0 in the paper.
        relative: take each patch's errors against its own noise.
        precision: that of VGG.
    """

    def __init__(
        self,
        critic: nn.Module,
        perceptual_weight: float,
        noise_weight: float,
        mean_weight: float,
        relative: bool,
        precision: str = "auto",
    ) -> None:
        super().__init__()
        self.critic, self.relative, self.inferer = critic, relative, AutocastInferer(precision)
        self.perceptual_weight, self.noise_weight, self.mean_weight = perceptual_weight, noise_weight, mean_weight
        self.adversarial = False
        self.features: nn.Module  # `StageLoss` sets both.

    def _features_of(self, hu: Tensor) -> Tensor:
        grey = _BRIGHTEST * torch.tanh((hu - _GREY_HU) / (_GREY_SD_HU * _BRIGHTEST))
        return self.inferer(grey.expand(-1, 3, -1, -1), self.features).float() * _GREY_SD_HU

    def forward(self, denoised: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
        label, scale_hu = batch["label"], error_scale_hu(batch, self.relative)
        # The paper compares the noise that was removed with the true noise, and the input cancels out of that.
        error = (denoised - label) / scale_hu
        noise, mean = error.square().mean(), error.mean((1, 2, 3)).square().mean()
        if not self.adversarial:
            return noise
        perceptual = ((self._features_of(denoised) - self._features_of(label)) / scale_hu).square().mean()
        real, fake = (self.critic(critics_view(hu, batch, self.relative)).mean() for hu in (label, denoised))
        return real - fake + self.perceptual_weight * perceptual + self.noise_weight * noise + self.mean_weight * mean


class StageLoss:
    """Fetches `loss` its VGG when training starts, and holds it to the squared error for the first `pixel_epochs`.

    `vgg` names ImageNet weights on Hugging Face, and the features are taken after `modules` of its five.
    """

    def __init__(self, loss: GeneratorLoss, vgg: str, modules: int, pixel_epochs: int) -> None:
        self.loss, self.vgg, self.modules, self.pixel_epochs = loss, vgg, modules, pixel_epochs

    def attach(self, engine: Trainer) -> None:
        engine.add_event_handler(Events.STARTED, self._fetch_vgg)
        engine.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)

    def _fetch_vgg(self, engine: Trainer) -> None:
        features = vgg_features(download_vgg(self.vgg), self.modules)
        self.loss.features = on_device(features.requires_grad_(False), engine.state.device)

    def _start_epoch(self, engine: Trainer) -> None:
        self.loss.adversarial = engine.state.epoch > self.pixel_epochs
