import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from common.running.fusion import fused
from common.running.inferers import AutocastInferer

CPU = torch.device("cpu")


def network(last):
    torch.manual_seed(0)
    norm = nn.BatchNorm2d(8)
    norm.running_mean.normal_(), norm.running_var.uniform_(0.5, 2)
    layers = nn.Conv2d(2, 8, 3, padding=2, dilation=2, bias=False), norm, nn.LeakyReLU(0.2)
    mirrored = nn.Conv2d(8, 8, 3, padding=1, padding_mode="replicate"), nn.ReLU()
    return nn.Sequential(*layers, *mirrored, nn.Conv2d(8, 8, 1), nn.ReLU(), last(8, 1, 3, padding=1)).eval()


@given(st.integers(1, 3), st.integers(1, 19), st.integers(1, 19), st.sampled_from([nn.Conv2d, nn.ConvTranspose2d]))
def test_a_fused_network_computes_the_same_at_any_size(batch, x, y, last):
    plain, image = network(last), torch.randn(batch, 2, x, y)
    with torch.no_grad():
        assert torch.allclose(AutocastInferer("float32")(image, fused(plain, CPU)), plain(image), atol=1e-5)


def test_a_batch_norm_is_folded_into_its_convolution():
    assert nn.BatchNorm2d not in map(type, fused(network(nn.Conv2d), CPU))


def test_mirrored_runs_are_turned_back_and_weigh_alike():
    image, ramp = torch.randn(1, 1, 3, 2), torch.arange(6.0).view(3, 2)
    result = AutocastInferer("float32", mirrors=[[0], [0, 1]])(image, lambda seen: seen + ramp)
    assert torch.allclose(result, image + (ramp + ramp.flip(0) + ramp.flip(0, 1)) / 3, atol=1e-6)
