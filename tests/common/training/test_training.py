import copy
import csv
import json
import shutil

import numpy as np
import pytest
import torch
from ignite.engine import Events
from monai.transforms import Compose

from common import Refusal
from common.running.evaluator import CaseEvaluator
from common.training.muon import orthogonalised
from common.training.patches import PatchDataset
from common.training.steps import one_cycle
from support import ROOT, run_bundle, save, small_ct, workflow

SHORT = {"epochs": 3, "steps_per_epoch": 4, "batch_size": 4, "patch_size": 16, "val_interval": 3, "shares#phantom": 0}


@pytest.fixture
def datalist(tmp_path):
    for seed, name in enumerate(("a_low", "a_full", "b_low", "b_full", "c")):
        save(tmp_path / "scans" / f"{name}.nii", small_ct((64, 64, 2), seed))
    pairs = [{"image": f"scans/{name}_low.nii", "label": f"scans/{name}_full.nii"} for name in "ab"]
    (tmp_path / "list.json").write_text(
        json.dumps({"training": pairs[:1], "validation": pairs[1:], "unpaired": ["scans/c.nii"]})
    )
    return tmp_path / "list.json"


def training(datalist, output_dir, **options):
    return workflow("mdcnn", "train", datalist=datalist, output_dir=output_dir, **{**SHORT, **options})


def test_an_interrupted_run_resumes_to_the_same_weights(datalist, tmp_path):
    training(datalist, tmp_path / "whole").run()
    broken = training(datalist, tmp_path / "broken")

    @broken.trainer.on(Events.ITERATION_COMPLETED(once=6))
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        broken.run()
    training(datalist, tmp_path / "broken").run()
    whole, resumed = (torch.load(tmp_path / name / "model.pt") for name in ("whole", "broken"))
    assert all(torch.equal(whole[key], resumed[key]) for key in whole)
    curves = list(csv.DictReader((tmp_path / "broken" / "curves.csv").read_text().splitlines()))
    assert [row["step"] for row in curves] == ["4", "8", "12"]
    assert [bool(row["validation_psnr_db"]) for row in curves] == [False, False, True]
    assert whole["fine_image.0.weight"].any()
    (case,) = run_bundle(
        "mdcnn", tmp_path / "out", dataset_dir=tmp_path / "scans" / "c.nii", weights=tmp_path / "whole" / "model.pt"
    )
    assert case["status"] == "ok"


def test_a_finished_run_is_left_alone_and_another_recipe_is_refused(datalist, tmp_path):
    training(datalist, tmp_path / "run").run()
    before = (tmp_path / "run" / "checkpoint.pt").read_bytes()
    training(datalist, tmp_path / "run").run()
    with pytest.raises(Refusal, match="another learning_rate"):
        training(datalist, tmp_path / "run", learning_rate=0.1).run()
    assert (tmp_path / "run" / "checkpoint.pt").read_bytes() == before


def test_a_run_stops_before_it_replaces_the_checkpoint_of_another(datalist, tmp_path):
    slower = training(datalist, tmp_path / "run", learning_rate=0.001)
    slower.trainer.on(Events.ITERATION_COMPLETED(once=1))(lambda: training(datalist, tmp_path / "run").run())
    with pytest.raises(Refusal, match="Another run is training"):
        slower.run()
    assert torch.load(tmp_path / "run" / "checkpoint.pt")["epoch"] == 3


def test_training_never_replaces_weights_that_it_did_not_write(datalist, tmp_path):
    (tmp_path / "model.pt").write_text("shipped")
    with pytest.raises(Refusal, match="already holds"):
        training(datalist, tmp_path).run()


def test_a_loss_that_turns_nan_stops_the_run(datalist, tmp_path):
    with pytest.raises(Refusal, match="NaN at step"):
        training(datalist, tmp_path / "run", learning_rate=1e12).run()


def test_a_pair_of_different_anatomy_is_refused(datalist, tmp_path):
    save(tmp_path / "scans" / "a_full.nii", small_ct((64, 64, 2))[::-1])
    with pytest.raises(Refusal, match="same anatomy"):
        training(datalist, tmp_path / "run").run()


@pytest.mark.parametrize("shape", [(16, 90), (90, 16)])
def test_orthogonalising_evens_the_singular_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.logspace(-1, 1, shape[1])
    values = torch.linalg.svdvals(orthogonalised(matrix))
    assert 0.6 < values.min() <= values.max() < 1.3


def test_every_scan_is_seen_though_few_are_held_at_once():
    cases, loaded = [{"image": number} for number in range(30)], []
    dataset = PatchDataset(cases, Compose(lambda case: loaded.append(case["image"])), Compose(), 1, 8, 0, seed=0)
    for epoch in range(1, 6):
        dataset.start_epoch(epoch, 5)
        assert len(dataset._prepared) == 8
    assert set(loaded) == set(range(30))


def test_a_pair_the_wrong_way_round_is_refused(datalist, tmp_path):
    noisy = small_ct((64, 64, 2)) + np.random.default_rng(1).normal(0, 40, (64, 64, 2)).astype(np.int16)
    save(tmp_path / "scans" / "a_full.nii", noisy)
    with pytest.raises(Refusal, match="no noisier than its label"):
        training(datalist, tmp_path / "run").run()


@pytest.mark.parametrize("steps", [1, 2, 19, 20, 21, 40, 1000])
def test_a_run_of_any_length_has_a_schedule(steps):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    schedule, rates = one_cycle(optimizer, 0.1, steps), []
    for _ in range(steps):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
    assert max(rates) <= 0.1
    assert rates[-1] < 1e-4 or steps == 1
    assert max(rates) > 0.09 or steps < 19


def test_a_run_is_not_resumed_on_other_cases(datalist, tmp_path):
    training(datalist, tmp_path / "run").run()
    datalist.write_text(datalist.read_text().replace("c.nii", "a_full.nii"))
    with pytest.raises(Refusal, match="another set of cases"):
        training(datalist, tmp_path / "run").run()


@pytest.mark.parametrize("options", [{"epochs": 0}, {"epochs": "ten"}, {"batch_size": 1.5}, {"learning_rate": "fast"}])
def test_a_schedule_that_is_no_number_is_refused(datalist, tmp_path, options):
    with pytest.raises(Refusal, match=f"--{next(iter(options))} is"):
        training(datalist, tmp_path / "run", **options).run()


@pytest.mark.parametrize("change", ["label", "image", "initial_weights", "loss"])
def test_a_run_is_not_resumed_once_anything_that_decides_it_has_changed(datalist, tmp_path, change):
    start = shutil.copy(ROOT / "bundles/mdcnn/models/model.pt", tmp_path / "start.pt")
    training(datalist, tmp_path / "run", initial_weights=start, epochs=1).run()
    if change == "initial_weights":
        torch.save({key: 0.9 * value for key, value in torch.load(start).items()}, start)
    elif change != "loss":
        save(tmp_path / "scans" / ("a_full.nii" if change == "label" else "c.nii"), small_ct((64, 64, 2), 9))
    options = {"loss#loss#coarse_weight": 1} if change == "loss" else {}
    with pytest.raises(Refusal, match="belongs to a run with another"):
        training(datalist, tmp_path / "run", initial_weights=start, epochs=1, **options).run()


def test_a_run_resumes_however_its_paths_are_typed(datalist, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for typed in (datalist, "./list.json"):
        training(typed, tmp_path / "run", epochs=1).run()
    printed = capsys.readouterr().out
    assert "Resuming" in printed
    assert "Training on 2 scans of 2 patients. Held out for validation: scans/b_low.nii" in printed


def test_training_never_replaces_the_users_datalist(datalist, tmp_path):
    (tmp_path / "split.csv").write_text("image\nscans/c.nii\n")
    with pytest.raises(Refusal, match=r"already holds a split\.csv"):
        training(tmp_path / "split.csv", tmp_path).run()
    assert (tmp_path / "split.csv").read_text() == "image\nscans/c.nii\n"


@pytest.mark.parametrize(("scores", "best"), [((30, 28, 29), 0), ((30, 32, 31), 1), ((30, 29, 31), 2)])
def test_the_weights_are_the_best_that_were_validated(datalist, tmp_path, monkeypatch, capsys, scores, best):
    validated = []

    def validate(evaluator):
        validated.append(copy.deepcopy(evaluator.network.state_dict()))
        evaluator.state.metrics = {"psnr_db": scores[len(validated) - 1]}

    monkeypatch.setattr(CaseEvaluator, "run", validate)
    start = ROOT / "bundles/mdcnn/models/model.pt"
    training(datalist, tmp_path / "run", initial_weights=start, epochs=2, val_interval=1).run()
    kept = torch.load(tmp_path / "run" / "model.pt")
    assert [all(map(torch.equal, kept.values(), state.values())) for state in validated] == [
        at == best for at in range(3)
    ]
    last = capsys.readouterr().out.splitlines()[-1]
    assert ("no gain" in last, "--weights" in last) == (best == 0, best > 0)
