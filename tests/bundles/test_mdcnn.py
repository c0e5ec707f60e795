import pytest
import torch

from mdcnn_training import TwoLevelRmse
from support import workflow


def test_the_papers_network_has_the_papers_layers():
    network = workflow("mdcnn", "inference", "variants/paper").network_def
    shapes = [tuple(weight.shape[:2]) for name, weight in network.named_parameters() if name.endswith("weight")]
    assert shapes == [(64, 1), *[(64, 64)] * 9, (1, 64), (1, 64), (64, 1), *[(128, 128)] * 9, (1, 128)]


def test_the_loss_adds_both_levels_against_each_patchs_noise():
    label = torch.zeros(2, 1, 4, 4)
    batch = {"image": label, "label": label, "noise_hu": torch.tensor([10.0, 40])}
    assert float(TwoLevelRmse(0.5)((label + 20, label[..., :2, :2] + 8), batch)) == pytest.approx(1.25 + 0.25, rel=1e-3)
