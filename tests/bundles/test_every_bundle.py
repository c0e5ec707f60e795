"""What the Model Zoo, and this project's own layout, ask of each bundle."""

import ast
import json
import shutil

import numpy as np
import pytest
import torch
from monai.bundle import load, onnx_export, run, verify_metadata, verify_net_in_out
from onnxruntime import InferenceSession

from common import Refusal, __version__
from common.running.fusion import fused
from support import BUNDLES, ROOT, configs, report, run_bundle, workflow

pytestmark = pytest.mark.parametrize("bundle", BUNDLES)


def read(bundle, name):
    return json.loads((ROOT / "bundles" / bundle / "configs" / f"{name}.json").read_text())


def example(bundle, sizes):
    image = read(bundle, "metadata")["network_data_format"]["inputs"]["image"]
    shape = (1, image["num_channels"], *sizes[: len(image["spatial_shape"])])
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)) * (0.03 if image["format"] == "ppm" else 80)


def test_it_ships_small_weights_a_card_and_a_licence(bundle):
    root = ROOT / "bundles" / bundle
    weights = sorted(root.rglob("*.pt"), key=lambda path: len(path.name))
    # MONAI Label takes the shortest name for the default.
    assert weights[0] == root / "models" / "model.pt"
    assert sum(path.stat().st_size for path in weights) <= 10_000_000
    assert (root / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    assert "research" in (root / "docs" / "README.md").read_text()
    assert read(bundle, "metadata")["version"] == __version__ in read(bundle, "metadata")["changelog"]


def test_its_metadata_is_valid(bundle, data):
    (meta_file,) = configs(bundle, "metadata")
    verify_metadata(meta_file=meta_file, filepath=str(data / "meta_schema_20240725.json"))
    pinned = (ROOT / "constraints.txt").read_text().lower().split()
    assert all(
        f"{name}=={version}" in pinned
        for name, version in read(bundle, "metadata")["required_packages_version"].items()
    )


@pytest.mark.parametrize("name", ["inference", "train"])
def test_its_configs_have_the_zoos_properties(bundle, name):
    assert workflow(bundle, name).check_properties() == []


def test_training_has_exactly_the_pipeline_of_inference(bundle):
    inference, train = read(bundle, "inference"), read(bundle, "train")
    shared = (inference.keys() & train.keys()) - {"output_dir", "initialize", "run"}
    assert shared >= {"preprocessing", "network_def", "inferer", "postprocessing"}
    assert {key: train[key] for key in shared} == {key: inference[key] for key in shared}
    assert all(train["validate"][key] == f"@{key}" for key in ("preprocessing", "inferer", "postprocessing"))


def test_initial_weights_change_no_other_setting(bundle):
    weights = ROOT / "bundles" / bundle / "models" / "model.pt"
    plain, started = (workflow(bundle, "train", initial_weights=given).parser for given in (None, weights))
    for key, tuning in read(bundle, "fine_tune").items():
        assert plain.get_parsed_content(key) == started.get_parsed_content(key) != tuning


def test_load_gives_the_shipped_weights_and_they_script_at_any_size(bundle):
    network = load(bundle, bundle_dir=ROOT / "bundles", device="cpu").eval()
    shipped = torch.load(ROOT / "bundles" / bundle / "models" / "model.pt")
    assert all(torch.equal(value, shipped[key]) for key, value in network.state_dict().items())
    image = example(bundle, (21, 34, 9))
    with torch.no_grad():
        output = network(image)
        assert output.shape == (1, 1, *image.shape[2:])
        assert torch.allclose(torch.jit.script(network)(image), output, atol=1e-4)
    (config_file,), (meta_file,) = configs(bundle, "inference"), configs(bundle, "metadata")
    verify_net_in_out("network_def", meta_file, config_file, any=16, bundle_root=str(ROOT / "bundles" / bundle))


def test_fusing_changes_neither_its_result_nor_the_network(bundle):
    network, image = load(bundle, bundle_dir=ROOT / "bundles", device="cpu").eval(), example(bundle, (21, 34, 9))
    layers = str(network)
    twin = fused(network, torch.device("cpu"))
    with torch.no_grad():
        expected = network(image)
        assert torch.allclose(twin(image), expected, atol=1e-4 * float(expected.std()))
    assert str(network) == layers


def test_a_copy_uses_its_own_weights(bundle, tmp_path):
    copy = shutil.copytree(ROOT / "bundles" / bundle, tmp_path / bundle, ignore=shutil.ignore_patterns("model.pt"))
    with pytest.raises(Refusal, match=f"{copy}.*no such weights"):
        run(config_file=str(copy / "configs" / "inference.json"), output_dir=str(tmp_path / "out"))


def test_a_variant_does_not_borrow_the_shipped_weights(bundle, tmp_path):
    assert all(
        json.loads(path.read_text())["weights"] is None
        for path in (ROOT / "bundles" / bundle).glob("configs/variants/*")
    )
    with pytest.raises(Refusal, match="no trained weights"):
        run_bundle(bundle, tmp_path, "variants/paper")


def test_the_demo_says_so_and_prints_its_score_every_time(bundle, tmp_path, capsys):
    expected = read(bundle, "metadata")["demo_score"]
    score = expected["measurement"]
    for status in ("ok", "skipped"):
        (case,) = run_bundle(bundle, tmp_path)
        printed = capsys.readouterr().out
        assert case["status"] == status
        assert "generated phantom" in printed
        assert f"{score} {case['measurements'][score]:.4g}" in printed
    assert expected.keys() & {"at_least", "at_most"}
    assert expected.get("at_least", -np.inf) <= report(tmp_path)["means"][score] <= expected.get("at_most", np.inf)


def test_imports_point_one_way_and_module_names_are_its_own(bundle):
    assert all(path.name.startswith(f"{bundle}_") for path in (ROOT / "bundles" / bundle / "scripts").glob("*.py"))
    for path in (*ROOT.glob("common/**/*.py"), *ROOT.glob("bundles/*/scripts/*.py")):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        imported = [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
        imported += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        assert path.name.startswith(bundle) or not any(name.startswith(bundle) for name in imported), path


@pytest.mark.thorough
def test_its_onnx_export_matches_it_at_another_size(bundle, tmp_path):
    network = load(bundle, bundle_dir=ROOT / "bundles", device="cpu").eval()
    (config_file,), (meta_file,) = configs(bundle, "inference"), configs(bundle, "metadata")
    root, image = ROOT / "bundles" / bundle, example(bundle, (37, 50, 19))
    onnx_export(
        "network_def",
        str(tmp_path / "model.onnx"),
        str(root / "models" / "model.pt"),
        meta_file,
        config_file,
        input_shape=[*image.shape[:2], *[48] * (image.ndim - 2)],
        converter_kwargs={"input_names": ["image"], "dynamic_axes": {"image": list(range(2, image.ndim))}},
        bundle_root=str(root),
    )
    (exported,) = InferenceSession(tmp_path / "model.onnx").run(None, {"image": image.numpy()})
    with torch.no_grad():
        expected = network(image)
    assert np.allclose(exported, expected, atol=1e-3 * float(expected.std()))
