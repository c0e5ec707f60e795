import pytest
import torch
from monai.inferers import sliding_window_inference
from torch import nn

from attunet_network import ChannelAttention, PixelAttention
from attunet_training import AbsoluteError
from common.ct.simulation.abdomen_scan import low_dose_slices
from support import workflow


@pytest.fixture(scope="module")
def network():
    return workflow("attunet", "inference").evaluator.network.eval().requires_grad_(False)


@pytest.fixture(scope="module")
def hu():
    return low_dose_slices(3)[0][32:256, 112:336, :2].float().movedim(2, 0)[:, None]


def rms(difference):
    return float(difference.square().mean().sqrt())


def test_the_batch_changes_nothing(network, hu):
    assert rms(network(torch.cat([hu[:1], hu[1:] * 0 - 1000]))[:1] - network(hu[:1])) < 0.01


@pytest.mark.parametrize("air", [37, 128])
def test_the_air_around_the_body_changes_under_one_hounsfield_unit(network, hu, air):
    padded = network(nn.functional.pad(hu[:1], [air, 0, air, 0], value=-1000))[..., air:, air:]
    assert rms((padded - network(hu[:1]))[hu[:1] > -500]) < 1


def test_tiles_change_under_one_hounsfield_unit(network, hu):
    tiled = sliding_window_inference(hu[:1], 100, 4, network, overlap=0.25, mode="gaussian")
    assert rms(tiled - network(hu[:1])) < 1


def test_the_papers_channel_attention_does_see_distant_air():
    features = torch.rand(1, 16, 96, 96, generator=torch.Generator().manual_seed(0))
    changed = torch.cat([features[..., :48], features[..., 48:] - 9], dim=3)
    torch.manual_seed(1)
    local, whole = ChannelAttention(16, 40), ChannelAttention(16, 0)
    assert torch.equal(local(features)[..., :16], local(changed)[..., :16])
    assert not torch.allclose(whole(features)[..., :16], whole(changed)[..., :16])


def test_the_papers_network_has_the_papers_layers():
    network = workflow("attunet", "inference", "variants/paper").network_def
    layers = [layer for layer in network.modules() if getattr(layer, "kernel_size", None) == (5, 5)]
    assert [layer.out_channels for layer in layers] == [64, 128, *[256] * 11, 128, 64, 1]
    assert [layer.in_channels for layer in layers[8:]] == [256, *[512] * 5, 256, 128]
    assert {layer.padding for layer in layers} == {(0, 0)}
    assert [type(layer) for layer in network.encoder[0]][1:] == [
        nn.BatchNorm2d,
        nn.LeakyReLU,
        ChannelAttention,
        PixelAttention,
    ]
    assert [any(isinstance(layer, nn.Dropout) for layer in part) for part in network.decoder] == [True] * 3 + [
        False
    ] * 5


@pytest.mark.parametrize("size", [(), ("variants/paper",)])
@pytest.mark.parametrize(
    ("variant", "channel", "pixel"),
    [
        ("no_attention", 0, 0),
        ("channel_only", 2, 0),
        ("pixel_only", 0, 2),
        ("modules_4", 4, 4),
        ("modules_6", 6, 6),
        ("modules_8", 8, 8),
    ],
)
def test_each_ablation_has_the_modules_that_it_names(size, variant, channel, pixel):
    with torch.device("meta"):
        network = workflow("attunet", "inference", *size, f"variants/{variant}").network_def
    kinds = [type(layer) for layer in network.modules()]
    assert (kinds.count(ChannelAttention), kinds.count(PixelAttention)) == (channel, pixel)


def test_the_papers_loss_is_the_mean_absolute_error():
    label = torch.zeros(1, 1, 1, 2)
    assert float(AbsoluteError(10)([label + torch.tensor([-30, 10])], {"label": label})) == 2
