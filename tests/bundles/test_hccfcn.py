import csv
import json
from itertools import pairwise

import highdicom
import nibabel
import numpy as np
import pytest
import torch
from nibabel.affines import apply_affine
from pydicom import dcmread
from pydicom.sr.coding import Code
from scipy import ndimage
from scipy.spatial.transform import Rotation

from common import Refusal
from common.case import Volume
from common.ct.dicom.segmentation import write_segmentation
from common.ct.mask_scores import dice
from common.ct.reading import read_ct
from common.training import vgg
from hccfcn_masks import KeepLiverd, opened
from hccfcn_measuring import measure_lesions, parenchyma_hu
from hccfcn_training import CascadeLoss
from support import (
    abdomen_scan,
    dciodvfy_errors,
    on_card,
    restored,
    result,
    run_bundle,
    save,
    table,
    workflow,
    write_series,
)
from tools.figures import hccfcn as figures
from tools.figures.bench import Bench

FLOORS = {"dice": 0.966, "worst": 0.957, "chaos": 0.966, "tumour_dice": 0.72, "found": 0.8}


@pytest.fixture(scope="module")
def abdomen():
    hu, liver, affine = abdomen_scan()
    return hu.numpy(), (liver > 0).numpy(), affine


def segmented(folder, hu, affine, **options):
    (case,) = run_bundle("hccfcn", folder / "out", dataset_dir=save(folder / "a.nii", hu, affine), **options)
    return case, np.asarray(result(folder / "out", case).dataobj)


@pytest.fixture(scope="module")
def expected(abdomen, tmp_path_factory):
    return segmented(tmp_path_factory.mktemp("expected"), abdomen[0], abdomen[2])


def overlap(mask, reference):
    return dice(torch.from_numpy(mask.copy()), torch.from_numpy(reference.copy()))


def as_series(folder, hu, affine, kept=slice(None), **tags):
    positions = apply_affine(np.diag([-1, -1, 1, 1]) @ affine, np.outer(range(hu.shape[2]), (0, 0, 1)))
    return write_series(
        folder, hu[..., kept], positions[kept], (-1, 0, 0, 0, -1, 0), PixelSpacing=[2, 2], SliceThickness=3, **tags
    )


def test_the_mask_is_uint8_and_is_what_the_report_measures(abdomen, expected):
    (hu, liver, _), (case, mask) = abdomen, expected
    assert (mask.dtype, np.unique(mask).tolist(), ndimage.label(mask)[1]) == (np.uint8, [0, 1], 1)
    assert overlap(mask, liver) > 0.95
    right = {"liver_volume_ml": mask.sum() * 0.012, "liver_mean_hu": hu[mask > 0].mean(), "partial": False}
    assert {key: case["measurements"][key] for key in right} == pytest.approx(right)
    assert case["warnings"] == []


@pytest.mark.parametrize(("order", "signs"), [((0, 1, 2), (-1, -1, 1)), ((2, 0, 1), (1, -1, -1))])
def test_how_the_axes_are_stored_changes_nothing(abdomen, tmp_path, order, signs):
    image = nibabel.Nifti1Image(abdomen[0], np.diag([1.9, 2.13, 2.7, 1]))
    nibabel.save(image, tmp_path / "a.nii")
    nibabel.save(restored(image, order, signs), tmp_path / "b.nii")
    first, second = (
        result(tmp_path / "out", case) for case in run_bundle("hccfcn", tmp_path / "out", dataset_dir=tmp_path)
    )
    assert overlap(np.asarray(nibabel.as_closest_canonical(second).dataobj), np.asarray(first.dataobj)) >= 0.999


def test_a_tilted_gantry_gives_the_same_liver(abdomen, expected, tmp_path):
    hu, _, affine = abdomen
    tilted = affine.copy()
    tilted[:3, 1] = Rotation.from_euler("x", 20, degrees=True).apply(affine[:3, 1])
    tilted[:3, 3] = -tilted[:3, :3] @ (np.subtract(hu.shape, 1) / 2)
    into_upright = np.linalg.inv(affine) @ tilted
    case, mask = segmented(tmp_path, ndimage.affine_transform(hu, into_upright, order=1, mode="nearest"), tilted)
    assert overlap(mask, ndimage.affine_transform(expected[1].astype(float), into_upright, order=1) > 0.5) > 0.97
    assert case["measurements"]["liver_volume_ml"] == pytest.approx(
        expected[0]["measurements"]["liver_volume_ml"], rel=0.03
    )


def test_a_liver_cut_by_the_scans_edge_is_partial(abdomen, tmp_path):
    case, mask = segmented(tmp_path, abdomen[0][..., 55:], abdomen[2])
    assert case["measurements"]["partial"]
    assert "partial" in case["warnings"][0]
    assert overlap(mask, abdomen[1][..., 55:]) > 0.93


def test_a_scan_without_liver_gives_an_empty_mask_and_a_warning(abdomen, tmp_path):
    case, mask = segmented(tmp_path, abdomen[0][..., 82:], abdomen[2])
    assert not mask.any()
    assert (case["measurements"]["liver_volume_ml"], case["measurements"]["liver_mean_hu"]) == (0, None)
    assert "No liver" in case["warnings"][0]


def test_bfloat16_gives_float32s_mask(abdomen, tmp_path, bfloat16):
    full, reduced = (
        segmented(tmp_path / name, abdomen[0], abdomen[2], precision=name)[1] for name in ("float32", "bfloat16")
    )
    assert overlap(full, reduced) >= 0.999


@pytest.mark.parametrize("missing", [(), (40, 61, 62)])
def test_dicom_gives_a_valid_seg_on_the_right_slices(abdomen, expected, tmp_path, dicom_tools, missing):
    kept = np.setdiff1d(range(96), missing)
    files = as_series(tmp_path / "series", abdomen[0], abdomen[2], kept)
    (case,) = run_bundle("hccfcn", tmp_path / "out", dataset_dir=tmp_path / "series")
    segmentation = highdicom.seg.segread(tmp_path / "out" / case["output"])
    frames = segmentation.get_pixels_by_source_instance(
        [dcmread(file).SOPInstanceUID for file in files], assert_missing_frames_are_empty=True
    )
    assert overlap(frames[..., 0].T, expected[1][..., kept]) >= (0.99 if missing else 0.9999)
    assert case["measurements"]["liver_volume_ml"] == pytest.approx(
        expected[0]["measurements"]["liver_volume_ml"], rel=0.01
    )
    assert segmentation.get_segment_description(1).segmented_property_type.value == "10200004"
    assert not dciodvfy_errors(tmp_path / "out" / case["output"])


@pytest.mark.parametrize(
    "name",
    [
        "siemens_j2k_abdomen",
        "made_enhanced_hu",
        "made_no_preamble",
        "made_prone",
        "made_coronal",
        "made_nonsquare",
        "philips_tilt",
        "siemens_tilt_no_tag",
        "ge_uneven",
        "ts_big_endian",
    ],
)
def test_a_seg_of_any_kind_of_source_has_each_frame_in_its_place(data, tmp_path, dicom_tools, name):
    scan = read_ct(data / "formats" / name)
    mask = (np.random.default_rng(0).random(scan.values.shape) < 0.5).astype(np.uint8)
    write_segmentation(tmp_path / "seg.dcm", mask, scan, Code("10200004", "SCT", "Liver"), "test")
    written = dcmread(tmp_path / "seg.dcm")
    frames = written.pixel_array.reshape(mask.T.shape)
    for frame, groups in zip(frames, written.PerFrameFunctionalGroupsSequence, strict=True):
        distances = np.linalg.norm(
            scan.header.positions_lps - groups.PlanePositionSequence[0].ImagePositionPatient, axis=1
        )
        assert distances.min() < 0.01
        assert np.array_equal(frame.T, mask[..., distances.argmin()])
    assert not dciodvfy_errors(tmp_path / "seg.dcm") - dciodvfy_errors(scan.header.files[0])


def test_the_table_has_a_row_a_scan_and_no_formula(abdomen, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "=1+1.nii", abdomen[0], abdomen[2])
    (tmp_path / "broken.nii").write_text("?")
    with pytest.raises(Refusal):
        run_bundle("hccfcn", tmp_path / "out", dataset_dir=".")
    first, second = csv.DictReader((tmp_path / "out" / "liver_volumes.csv").read_text().splitlines())
    assert (first["input"], first["output"]) == ("'=1+1.nii", "'=1+1_liver.nii.gz")
    assert float(first["liver_volume_ml"]) == pytest.approx(expected[0]["measurements"]["liver_volume_ml"])
    assert (second["status"], second["liver_volume_ml"]) == ("refused", "")


@pytest.mark.parametrize(
    ("image", "label", "blank"),
    [("imagesTr/liver_1", "labelsTr/liver_1", False), ("a/volume-1", "b/segmentation-1", True)],
)
def test_public_sets_are_evaluated_as_they_come_with_tumours_as_liver(abdomen, expected, tmp_path, image, label, blank):
    hu, liver, affine = abdomen
    save(tmp_path / "set" / f"{image}.nii.gz", hu, affine)
    save(tmp_path / "set" / f"{label}.nii.gz", (liver * (1 + (hu < 90))).astype(np.uint8), None if blank else affine)
    (tmp_path / "set" / f"{image}.nii.gz").with_name("._liver_1.nii.gz").write_text("a resource fork")
    (case,) = run_bundle("hccfcn", tmp_path / "out", "evaluate", dataset_dir=tmp_path / "set")
    assert case["measurements"]["dice"] == pytest.approx(overlap(expected[1], liver))
    assert case["measurements"].keys() >= {
        "surface_dice",
        "hd95_mm",
        "mean_surface_distance_mm",
        "volume_error_percent",
    }


def test_tumours_are_written_beside_the_liver_and_lie_in_it(abdomen, tmp_path):
    truth = abdomen_scan()[1].numpy()
    case, liver = segmented(tmp_path, abdomen[0], abdomen[2])
    tumours = np.asarray(nibabel.load(tmp_path / "out" / "a_tumours.nii.gz").dataobj)
    assert overlap(tumours, truth == 2) > 0.7
    assert (tumours <= liver).all()
    (lesion,) = table(tmp_path / "out", "a_lesions.csv")
    assert (case["measurements"]["tumour_count"], case["measurements"]["tumour_volume_ml"]) == pytest.approx(
        (1, tumours.sum() * 0.012)
    )
    assert float(lesion["mean_hu"]) == pytest.approx(abdomen[0][tumours > 0].mean(), abs=0.01)
    assert case["measurements"]["spleen_median_hu"] == pytest.approx(115, abs=2)


def test_a_lesions_diameter_is_its_longest_within_an_axial_slice():
    x, y, z = np.indices((60, 50, 30)) * np.reshape((1, 1.5, 2), (3, 1, 1, 1))
    lesion = (((x - 30) / 20) ** 2 + ((y - 36) / 10) ** 2 + ((z - 30) / 27) ** 2 < 1).astype(np.uint8, order="F")
    (found,) = measure_lesions(lesion, Volume("", 50 * lesion, np.diag([1, 1.5, 2, 1])), axial=2)
    assert found["longest_axial_diameter_mm"] == pytest.approx(40, abs=1.1)
    assert found["volume_ml"] == pytest.approx(4 / 3 * np.pi * 20 * 10 * 27 / 1000, rel=0.02)


def test_the_parenchyma_is_measured_without_its_vessels_and_tumours():
    hu = np.random.default_rng(0).normal(60, 10, (60, 60, 40))
    liver, tumours = np.ones(hu.shape, np.uint8, "F"), np.zeros(hu.shape, np.uint8)
    hu[10:14, 10:14], hu[30:33, :, 20:23], hu[40:, 40:], tumours[40:, 40:] = 200, 150, 50, 1
    values = parenchyma_hu(liver, tumours, Volume("", hu, np.diag([2, 2, 2, 1])))
    assert (np.median(values), values.std()) == pytest.approx((60, 10), abs=0.4)


def test_a_lower_threshold_never_gives_less(abdomen):
    made = workflow("hccfcn", "inference")
    case = made.preprocessing({"image": Volume("", abdomen[0], abdomen[2])})
    case["pred"] = made.evaluator.infer(case["image"])
    masks = [KeepLiverd(0, True, threshold, 0.5)(case)["pred"][0] > 0 for threshold in (0.01, 0.1, 0.2, 0.5, 0.9, 0.99)]
    assert all((lower >= higher).all() and lower.sum() > higher.sum() > 0 for lower, higher in pairwise(masks))


@pytest.mark.parametrize("tumours_labelled", [False, True])
def test_a_liver_only_label_does_not_teach_that_there_is_no_tumour(abdomen, tmp_path, tumours_labelled):
    files = {
        "image": save(tmp_path / "a.nii", abdomen[0], abdomen[2]),
        "label": save(tmp_path / "b.nii", abdomen[1].astype(np.uint8), abdomen[2]),
    }
    dataset = workflow("hccfcn", "train", **{"sampler#transforms#0#augment": False}).train_dataset
    truth, known = dataset.sampler(dataset.transform(files | {"tumours_labelled": tumours_labelled}))["context_label"]
    assert known[1][truth[0] > 0.9].unique().tolist() == [float(tumours_labelled)]


def test_the_opening_takes_away_what_is_thinner_than_its_disc():
    mask = np.zeros((40, 40, 1), bool)
    mask[2:22, 2:22], mask[22:, 8:17] = True, True
    assert opened(mask, 5)[7:17, 2:22].all()
    assert not opened(mask, 5)[27:].any()


def test_the_balanced_cross_entropy_is_the_papers():
    logits, truth = torch.tensor([0.3, -1.2]).view(1, 1, 2, 1, 1), torch.tensor([1.0, 0]).view(1, 1, 2, 1, 1)
    label = torch.stack([truth, truth * 0 + 1], 1)
    batch = {"context_label": label, "label": label[None], "stages": torch.ones(1, 2)}
    inside, outside = logits.sigmoid().flatten()
    assert float(CascadeLoss(0.07, 0, 0, summed=True)(((logits, logits), None), batch)) == pytest.approx(
        float(-0.93 * inside.log() - 0.07 * (1 - outside).log())
    )


def test_the_papers_stages_are_vgg_16_and_take_its_weights():
    network = workflow("hccfcn", "inference", "variants/paper").network_def
    widths = [3, 64, 64, 128, 128, 256, 256, 256, *[512] * 6]
    weights = [
        (torch.randn(outputs, inputs, 3, 3), torch.randn(outputs))
        for inputs, outputs in zip(widths, widths[1:], strict=False)
    ]
    slices = torch.randn(1, 3, 8, 8)
    theirs = torch.nn.functional.conv2d(slices, *weights[0], padding=1)
    for stage, image in (
        (network.coarse, slices.movedim(1, -1)[None]),
        (network.fine, slices[..., None].expand(-1, -1, -1, -1, 3)),
    ):
        vgg.load_vgg(stage.downsampling, weights)
        assert torch.allclose(stage.downsampling[0][0](image)[..., 1], theirs, atol=1e-4)
        assert [module.transposed.out_channels for module in stage.upsampling] == [512, 256, 128, 64]
        assert stage(image).shape == (1, 5, 8, 8, 3)


def test_imagenet_weights_that_cannot_be_had_are_an_error(monkeypatch):
    def offline(*_):
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(Refusal, match="cannot be had"):
        vgg.download_vgg("timm/vgg16.tv_in1k")


@pytest.mark.parametrize(
    "variants",
    [
        (),
        ("stage_1",),
        ("no_energy",),
        ("unet",),
        *(pytest.param((large,), marks=pytest.mark.thorough) for large in ("paper", "vnet")),
    ],
)
def test_each_variant_takes_training_steps_and_runs(abdomen, tmp_path, variants):
    box = np.s_[120:152, 60:92, 60:68]
    cases = [
        {
            "image": str(save(tmp_path / f"{name}.nii", np.pad(abdomen[0][box], 2, constant_values=-1000), abdomen[2])),
            "label": str(save(tmp_path / "label.nii", np.pad(abdomen[1][box], 2).astype(np.uint8), abdomen[2])),
        }
        for name in "abc"
    ]
    (tmp_path / "datalist.json").write_text(json.dumps({"training": cases[:2], "validation": cases[2:]}))
    overlays, sampler = [f"variants/{name}" for name in variants], "sampler#transforms#0#"
    short = {"epochs": 1, "steps_per_epoch": 3, "batch_size": 2, "phantoms": 0, "trained_network#imagenet": None}
    short["validate#dataset#data"] = []
    short |= {
        f"{sampler}context": [16, 16, 3] if "paper" in variants else [16, 16, 16],
        f"{sampler}patch": [16, 16, 1] if "paper" in variants else [8, 8, 8],
    }
    short["precision"] = "float32"  # On a CPU, bfloat16 gradients of 3D maps under three voxels wide are garbage.
    training = workflow("hccfcn", "train", *overlays, dataset_dir=tmp_path, output_dir=tmp_path / "run", **short)
    before = [weight.clone() for weight in training.network_def.parameters()]
    training.run()
    assert not all(map(torch.equal, before, training.network_def.parameters()))
    (case,) = run_bundle(
        "hccfcn", tmp_path / "out", *overlays, dataset_dir=tmp_path / "c.nii", weights=tmp_path / "run" / "model.pt"
    )
    assert result(tmp_path / "out", case).shape == (36, 36, 12)


@pytest.mark.thorough
def test_the_test_patients_score_as_the_card_says_and_no_less_than_their_floors(data, tmp_path):
    patients = figures.patients(Bench("hccfcn", data, tmp_path))
    whole = figures.summary(patients)
    assert FLOORS["dice"] <= whole["dice"] == on_card("hccfcn", "patients", "All", "Dice", 5e-4)
    assert FLOORS["tumour_dice"] <= whole["tumour_dice"] == on_card("hccfcn", "patients", "All", "Tumour Dice", 0.03)
    assert min(case["dice"] for case in patients.values()) >= FLOORS["worst"]
    assert whole["lesions_found"] >= FLOORS["found"] * whole["lesions_labelled"]
    assert whole["absolute_volume_error_percent"] <= 3
    assert max(abs(case.get("fat_error_hu", 0)) for case in patients.values()) <= 3
    assert not any("orientation" in warning for case in patients.values() for warning in case["warnings"])


@pytest.mark.thorough
def test_a_test_scan_holds_up_under_every_change(data, tmp_path):
    scores = figures.changed_scan(Bench("hccfcn", data, tmp_path))
    upright = scores["as scanned"]["dice"]
    assert upright >= FLOORS["chaos"]
    assert min(scores[name]["dice"] for name in ("5 mm slices", "quarter-dose noise")) >= upright - 0.015
    assert abs(scores["15 mm of ascites"]["volume_error_percent"]) <= 5
    assert scores["scaled by 0.4"]["dice"] >= 0.94
    for name in figures.POSTURES:
        assert scores[name]["dice"] >= upright - 0.01
        assert "disagrees with the anatomy" in scores[name]["warnings"][0]


def test_an_effusion_is_no_liver_and_a_remnant_is(data, tmp_path):
    names = ("LIDC-IDRI_LIDC-IDRI-0314", "TCGA-LIHC_TCGA-BC-A10X")
    effusion, remnant = (
        run_bundle("hccfcn", tmp_path, dataset_dir=data / "liver" / "images" / f"{name}.nii.gz")[0] for name in names
    )
    # With its effusion the first would hold over 1400 ml.
    assert 1000 < effusion["measurements"]["liver_volume_ml"] < 1250
    assert 250 < remnant["measurements"]["liver_volume_ml"] < 450


def test_real_scans_without_liver_have_none(data, tmp_path):
    assert max(figures.without_liver(Bench("hccfcn", data, tmp_path)).values()) < 10


def test_a_head_phantom_gives_an_empty_seg(data, tmp_path):
    (case,) = run_bundle("hccfcn", tmp_path, dataset_dir=data / "formats" / "philips_plain")
    assert not dcmread(tmp_path / case["output"]).pixel_array.any()
