"""Fine-tuning on folders laid out as the public sets come."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch

from common import Refusal
from common.denoising.find_pairs import with_full_doses
from common.denoising.loading import LoadDosesd
from common.training.split import name_patients, split_cases
from support import (
    DENOISERS,
    PATIENT_ID,
    ROOT,
    abdomen_scan,
    coarse_brain,
    run_bundle,
    save,
    small_ct,
    workflow,
    write_series,
)

SHAPE = (64, 64, 4)


def mayo(root, low, full, patients=("L067", "L096")):
    """Each low-dose series is written backwards, and lacks a slice."""
    for seed, patient in enumerate(patients):
        hu = small_ct(SHAPE, seed) + 30 * np.arange(4, dtype=np.int16)
        noisy = (hu + np.random.default_rng(9).normal(0, 35, SHAPE)).clip(-1024)
        positions = [(0, 0, 2 * index) for index in range(4)]
        write_series(root / full.format(patient), hu, positions, PatientID="Anonymous")
        write_series(root / low.format(patient), noisy[..., :0:-1], positions[:0:-1], PatientID="Anonymous")
    return root


def fine_tune(bundle, data, output_dir, **options):
    shipped = ROOT / "bundles" / bundle / "models" / "model.pt"
    short = {"epochs": 1, "steps_per_epoch": 3, "batch_size": 2, **options}
    workflow(
        bundle, "train", "fine_tune", dataset_dir=data, output_dir=output_dir, initial_weights=shipped, **short
    ).run()
    before, after = torch.load(shipped), torch.load(output_dir / "checkpoint.pt")["network"]
    moved = [float((after[key] - before[key]).abs().max()) for key in before if key.endswith("weight")]
    assert 0 < max(moved) < 0.01
    return list(csv.DictReader((output_dir / "split.csv").read_text().splitlines()))


@pytest.mark.parametrize(
    ("low", "full"),
    [
        ("{}/quarter_3mm", "{}/full_3mm"),
        ("{}_low", "{}_full"),
        ("3mm B30/quarter_3mm/{}/quarter_3mm", "3mm B30/full_3mm/{}/full_3mm"),
        ("{}/08-21-2018/1.000000-Low Dose Images-71", "{}/08-21-2018/1.000000-Full dose images-36"),
    ],
)
def test_mayos_folders_are_paired_by_position_and_split_by_patient(tmp_path, low, full):
    cases = split_cases(None, mayo(tmp_path, low, full), with_full_doses)
    assert sorted(case["patient"] for split in cases.values() for case in split) == ["l067", "l096"]
    for (case,) in cases.values():
        assert case["label"].path == tmp_path / full.format(case["patient"].upper())
        loaded = LoadDosesd()(case)
        assert (loaded["image"] - loaded["label"]).float()[0, 24:40, 24:40].mean((0, 1)).abs().max() < 8


def test_doses_of_different_slices_are_refused(tmp_path):
    write_series(tmp_path / "a_low", small_ct())
    write_series(tmp_path / "a_full", small_ct(), [(0, 0, 1 + 2 * index) for index in range(3)])
    with pytest.raises(Refusal, match="each lack a twin"):
        with_full_doses(tmp_path)
    with pytest.raises(Refusal, match="different positions"):
        LoadDosesd()({"image": tmp_path / "a_low", "label": tmp_path / "a_full"})


@pytest.mark.parametrize(
    "paths",
    [
        ("1mm/L067_low.nii", "3mm/L067_low.nii", "3mm/L096_low.nii"),
        ("sub-a/ses-1/field.nii", "sub-a/ses-2/field.nii", "sub-b/ses-1/field.nii"),
        ("p1/scan1.nii", "p1/scan2.nii", "p10/scan1.nii"),
        ("Batch 1/volume-1.nii", "Batch 2/volume-1.nii", "Batch 1/volume-11.nii"),
        ("smith/arterial.nii", "smith/venous.nii", "jones/venous.nii"),
        ("visit1/p01.nii", "visit2/p01.nii", "visit2/p02.nii"),
        ("arterial/smith.nii", "venous/smith.nii", "venous/jones.nii"),
        ("smith_1.nii", "smith_2.nii", "jones_1.nii"),
        ("Smith/a.nii", "smith/b.nii", "jones/c.nii"),
        ("smith/s01.nii", "smith/s02.nii", "jones/s03.nii"),
        ("2020-01-05/müller.nii", "2021-03-09/Müller.nii", "2020-01-05/meier.nii"),
    ],
)
def test_the_scans_of_one_patient_are_known_by_their_paths(tmp_path, paths):
    first, second, third = cases = [{"image": tmp_path / "set_7" / path} for path in paths]
    name_patients(cases)
    assert first["patient"] == second["patient"] != third["patient"]


@pytest.mark.parametrize(
    "paths",
    [
        ("smith_1.nii", "smith_2.nii"),
        ("visit1.nii", "visit2.nii"),
        ("early/smith.nii", "later/smith.nii", "early/jones.nii"),
    ],
)
def test_where_names_do_not_tell_the_patients_the_column_is_asked_for(tmp_path, paths):
    with pytest.raises(Refusal, match="columns image, label and patient"):
        name_patients([{"image": tmp_path / path} for path in paths])


def test_dicom_ids_come_before_paths_and_stay_out_of_the_record(tmp_path):
    for folder, patient in (("1", PATIENT_ID), ("2", PATIENT_ID), ("3", "other")):
        write_series(tmp_path / "scans" / folder, small_ct(SHAPE), PatientID=patient)
    cases = split_cases(None, tmp_path / "scans", with_full_doses)["training"]
    assert [case["patient"] for case in cases] == [PATIENT_ID, PATIENT_ID, "other"]
    fine_tune("mdcnn", tmp_path / "scans", tmp_path / "run", **{"validate#dataset#data": []})
    assert not any(PATIENT_ID.encode() in file.read_bytes() for file in (tmp_path / "run").iterdir())


@pytest.mark.usefixtures("random_vgg")
@pytest.mark.parametrize("bundle", DENOISERS)
def test_a_denoiser_is_tuned_on_mayos_folders(tmp_path, bundle, capsys):
    data = mayo(tmp_path / "mayo", "{}/quarter_3mm", "{}/full_3mm")
    assert [row["split"] for row in fine_tune(bundle, data, tmp_path / "run")] == ["training", "validation"]
    assert "Validation before training" in capsys.readouterr().out
    weights, held_out = tmp_path / "run" / "model.pt", tmp_path / "run" / "split.csv"
    (case,) = run_bundle(bundle, tmp_path / "out", "evaluate", datalist=held_out, weights=weights)
    assert case["measurements"]["psnr_db"] > case["measurements"]["input_psnr_db"]


def test_the_real_pair_of_series_is_found(data):
    (case,) = with_full_doses(data / "ldct" / "dicom")
    assert (case["image"].path.name, case["label"].path.name) == ("L096_low", "L096_full")


@pytest.mark.parametrize(
    ("image", "label"), [("imagesTr/liver_{}", "labelsTr/liver_{}"), ("volume-{}", "segmentation-{}")]
)
def test_hccfcn_is_tuned_on_the_decathlon_and_lits_and_an_empty_label_stops_it(tmp_path, image, label):
    hu, liver, affine = abdomen_scan()
    box, small = np.s_[100:180, 50:130, 50:80], {"sampler#transforms#0#context": [24, 24, 24], "phantoms": 0}
    for number in (1, 2):
        save(tmp_path / "set" / f"{image.format(number)}.nii", hu[box], affine)
        save(tmp_path / "set" / f"{label.format(number)}.nii", 2 * (liver[box] > 0).byte(), affine)
    rows = fine_tune("hccfcn", tmp_path / "set", tmp_path / "run", **small)
    assert [row["split"] for row in rows] == ["training", "validation"]
    save(Path(rows[0]["label"]), 0 * liver[box].byte(), affine)
    with pytest.raises(Refusal, match="is empty"):
        fine_tune("hccfcn", tmp_path / "set", tmp_path / "again", **small)


def test_marcnn_is_tuned_on_a_folder_of_subjects(tmp_path):
    scan, box = coarse_brain(), np.s_[20:52, 30:62, 20:52]
    volumes = {"field": scan.field_ppm, "mask": scan.mask.byte(), "chi_cosmos": scan.chi_ppm}
    for subject in ("sub-01", "sub-02"):
        for name, values in volumes.items():
            save(tmp_path / "set" / subject / f"{name}.nii", values[box], np.diag([2, 2, 2, 1]))
    assert [row["split"] for row in fine_tune("marcnn", tmp_path / "set", tmp_path / "run")] == [
        "training",
        "validation",
    ]
