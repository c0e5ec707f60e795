import pytest
import torch
from torch import nn

from common import Refusal
from edgan_critic import gradient_penalty
from support import save, small_ct, workflow

SHORT = {"epochs": 2, "steps_per_epoch": 2, "batch_size": 2, "patch_size": 16, "pixel_epochs": 1, "shares#phantom": 0}


def training(tmp_path, name, *overlays, **options):
    scan = save(tmp_path / "scans" / "a.nii", small_ct((48, 48, 1)))
    options |= {"dataset_dir": scan.parent, "output_dir": tmp_path / name, "validate#dataset#data": []}
    return workflow("edgan", "train", *overlays, **SHORT | options)


def trained(tmp_path, name, **options):
    training(tmp_path, name, **options).run()
    return torch.load(tmp_path / name / "checkpoint.pt")


def same(first, second):
    return all(torch.equal(first[key], second[key]) for key in first)


@pytest.mark.usefixtures("random_vgg")
def test_the_critic_and_each_of_the_three_losses_shape_the_generator(tmp_path):
    whole = trained(tmp_path, "whole")
    assert same(whole["network"], trained(tmp_path, "again")["network"])
    frozen = trained(tmp_path, "frozen", critic_steps=0)
    assert not same(whole["critic"], frozen["critic"])
    assert not same(whole["network"], frozen["network"])
    for weight in ("perceptual_weight", "noise_weight"):
        assert not same(whole["network"], trained(tmp_path, weight, **{weight: 0})["network"])
    assert torch.load(tmp_path / "whole" / "model.pt").keys() == whole["network"].keys()


def test_a_failed_download_stops_the_run_before_its_first_step(tmp_path, monkeypatch):
    def offline(*_):
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(Refusal, match="cannot be had"):
        training(tmp_path, "run").run()
    assert not (tmp_path / "run" / "model.pt").exists()


def test_the_penalty_is_the_squared_distance_of_the_slope_from_one():
    def steep(patches):
        return 1.5 * patches.flatten(1).sum(1)  # over four pixels, a slope of 3

    assert float(gradient_penalty(steep, torch.rand(3, 1, 2, 2), torch.rand(3, 1, 2, 2))) == pytest.approx(4)


def test_the_papers_generator_and_critic_have_the_papers_layers():
    with torch.device("meta"):
        parser = workflow("edgan", "train", "variants/paper").parser
        generator, critic = (parser.get_parsed_content(key) for key in ("network_def", "critic_def"))

    def layers(network, kind):
        return [layer for layer in network.modules() if isinstance(layer, kind)]

    assert [layer.out_channels for layer in layers(generator, nn.Conv2d)] == [96, 96, 192, 192, 384]
    assert [layer.in_channels for layer in layers(generator, nn.ConvTranspose2d)] == [384, 192, 192, 96, 96]
    assert [layer.out_channels for layer in layers(critic, nn.Conv2d)] == [64, 64, 128, 128, 256, 256]
    assert [tuple(layer.weight.shape) for layer in layers(critic, nn.Linear)] == [(1024, 256 * 8 * 8), (1, 1024)]
