import csv
import json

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
from common.ct.dicom.segmentation import write_segmentation
from common.ct.mask_scores import dice
from common.ct.reading import read_ct
from common.ct.simulation.abdomen_scan import liver_scan
from common.training import vgg
from hccfcn_training import CascadeLoss
from hccfcn_transforms import opened
from support import dciodvfy_errors, on_card, restored, result, run_bundle, save, workflow, write_series
from tools.figures import hccfcn as figures
from tools.figures.bench import Bench


@pytest.fixture(scope="module")
def abdomen():
    hu, liver, affine = liver_scan(5)
    return hu.clamp(min=-1024).numpy(), liver.numpy(), affine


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
    assert case["measurements"] == pytest.approx(
        {"liver_volume_ml": mask.sum() * 0.012, "liver_mean_hu": hu[mask > 0].mean(), "partial": False}
    )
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


def test_bfloat16_gives_float32s_mask(abdomen, tmp_path):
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


def test_the_opening_takes_away_what_is_thinner_than_its_disc():
    mask = np.zeros((40, 40, 1), bool)
    mask[2:22, 2:22], mask[22:, 8:17] = True, True
    assert opened(mask, 5)[7:17, 2:22].all()
    assert not opened(mask, 5)[27:].any()


def test_the_balanced_cross_entropy_is_the_papers():
    logits, truth = torch.tensor([0.3, -1.2]).view(1, 1, 2, 1, 1), torch.tensor([1.0, 0]).view(1, 1, 2, 1, 1)
    batch = {"context_label": torch.cat([truth, truth * 0 + 1], 1), "label": truth[None], "stages": torch.ones(1, 2)}
    inside, outside = logits.sigmoid().flatten()
    assert float(CascadeLoss(0.07, 0, 0, summed=True)((logits, None), batch)) == pytest.approx(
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


@pytest.mark.parametrize("variants", [(), ("paper",), ("stage_1",), ("no_energy",), ("unet",), ("vnet",)])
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


def test_the_validation_patients_score_as_the_card_says(data, tmp_path):
    scores = figures.validation_patients(Bench("hccfcn", data, tmp_path)).values()
    assert (
        0.962
        <= np.mean([case["dice"] for case in scores])
        == on_card("hccfcn", "patients", "Validation mean", "Dice", 5e-4)
    )
    assert min(case["dice"] for case in scores) >= 0.955
    assert np.mean([case["absolute_volume_error_percent"] for case in scores]) <= 3


def test_the_test_scan_holds_up_with_thick_slices_and_with_noise(data, tmp_path):
    scores = {name: case["dice"] for name, case in figures.held_out_scan(Bench("hccfcn", data, tmp_path)).items()}
    assert 0.97 <= scores["as scanned"] == on_card("hccfcn", "patients", "Test: CHAOS 3", "Dice", 5e-4)
    assert min(scores.values()) >= scores["as scanned"] - 0.015


def test_real_scans_without_liver_have_none(data, tmp_path):
    assert max(figures.without_liver(Bench("hccfcn", data, tmp_path)).values()) < 10


def test_a_head_phantom_gives_an_empty_seg(data, tmp_path):
    (case,) = run_bundle("hccfcn", tmp_path, dataset_dir=data / "formats" / "philips_plain")
    assert not dcmread(tmp_path / case["output"]).pixel_array.any()
