import json

import nibabel
import numpy as np
import pytest
import torch
from nibabel.affines import from_matvec
from scipy import ndimage

from common import Refusal
from common.qsm.scores import nrmse
from common.qsm.simulation.brain_scan import simulate_brain
from common.running.inferers import SlabInferer
from marcnn_network import MarCnn
from marcnn_training import ThreeTermLoss
from support import on_card, restored, result, run_bundle, save, workflow
from tools.figures import marcnn as figures
from tools.figures.bench import Bench

SPACING = (1.1, 1.0, 1.4)
B0 = (0.0, 0.42, 0.9075)
AFFINE = from_matvec(np.array([[1, 0, 0], [0, B0[2], -B0[1]], [0, B0[1], B0[2]]]) * SPACING, (-20, 5, 7))


@pytest.fixture(scope="module")
def brain():
    """An odd-sized, oblique, anisotropic piece of a simulated brain."""
    scan, box = simulate_brain(7, SPACING, B0), np.s_[33:84, 52:111, 25:62]
    mask = np.pad(np.ones((47, 55, 33), np.float32), 2)
    return {
        "mask": mask,
        **{
            key: getattr(scan, name)[box].numpy() * mask
            for key, name in (("field", "field_ppm"), ("magnitude", "magnitude"), ("cosmos", "chi_ppm"))
        },
    }


def files(folder, brain, prefix="", **changed):
    return {
        key: save(folder / f"{prefix}{key}.nii.gz", values, AFFINE)
        for key, values in (brain | changed).items()
        if key != "cosmos"
    }


@pytest.fixture(scope="module")
def expected(brain, tmp_path_factory):
    folder = tmp_path_factory.mktemp("expected")
    return chi(folder / "out", **files(folder, brain))


def chi(output_dir, **options):
    return result(output_dir, run_bundle("marcnn", output_dir, **options)[0]).get_fdata(dtype=np.float32)


def apart(ours, theirs):
    return nrmse(torch.from_numpy(ours.copy()), torch.from_numpy(theirs), torch.from_numpy(theirs != 0))


def test_the_map_lies_on_the_fields_grid_with_a_sidecar(brain, tmp_path):
    (case,) = run_bundle("marcnn", tmp_path / "out", **files(tmp_path, brain))
    image, sidecar = result(tmp_path / "out", case), json.loads((tmp_path / "out" / "field_Chimap.json").read_text())
    assert np.allclose(image.affine, AFFINE)
    assert np.array_equal(image.get_fdata() != 0, brain["mask"] > 0)
    assert image.get_fdata().sum() / brain["mask"].sum() == pytest.approx(0, abs=1e-6)
    assert (sidecar["Units"], sidecar["Reference"]) == ("ppm", "mean over the whole brain mask")
    assert apart(image.get_fdata(dtype=np.float32), brain["cosmos"]) < 60
    assert case["warnings"] == []


@pytest.mark.parametrize(
    ("order", "signs"), [((0, 1, 2), (-1, 1, -1)), ((2, 0, 1), (1, -1, 1)), ((1, 2, 0), (-1, -1, -1))]
)
def test_how_the_axes_are_stored_changes_nothing(brain, expected, tmp_path, order, signs):
    paths = files(tmp_path, brain)
    nibabel.save(restored(nibabel.Nifti1Image(brain["field"], AFFINE), order, signs), paths["field"])
    (case,) = run_bundle("marcnn", tmp_path / "out", **paths)
    assert apart(nibabel.as_closest_canonical(result(tmp_path / "out", case)).get_fdata(dtype=np.float32), expected) < 1


def test_b0_can_be_given_where_the_affine_does_not_tell(brain, expected, tmp_path):
    paths = {key: tmp_path / f"{key}.nii" for key in ("field", "mask", "magnitude")}
    for key, path in paths.items():
        image = nibabel.Nifti1Image(brain[key], None)
        image.header.set_zooms(SPACING)
        nibabel.save(image, path)
    with pytest.raises(Refusal, match="direction of B0 is unknown"):
        chi(tmp_path / "out", **paths)
    assert apart(chi(tmp_path / "out", **paths, b0_direction=B0), expected) < 1


@pytest.mark.parametrize(
    ("per_ppm", "options", "sidecar"),
    [
        (127.732, {"field_unit": "hz", "field_strength": 3}, None),
        (20.064, {"field_unit": "rad", "field_strength": "3.0", "echo_times": [0.025]}, None),
        (298.042, {}, {"Units": "Hz", "MagneticFieldStrength": 7}),
        (20.064, {"field_strength": 3}, {"Units": "radians", "EchoTime": 0.025}),
    ],
)
def test_every_unit_gives_the_same_ppm(brain, expected, tmp_path, per_ppm, options, sidecar):
    if sidecar:
        (tmp_path / "field.json").write_text(json.dumps(sidecar), encoding="utf-8-sig")
    assert (
        apart(chi(tmp_path / "out", **files(tmp_path, brain, field=brain["field"] * per_ppm), **options), expected) < 1
    )


def test_what_lies_outside_the_mask_and_how_the_mask_is_coded_change_nothing(brain, expected, tmp_path):
    field = np.where(brain["mask"] > 0, brain["field"], np.nan)
    for number, mask in enumerate((255 * brain["mask"], ndimage.uniform_filter1d(brain["mask"], 3))):
        assert apart(chi(tmp_path / str(number), **files(tmp_path, brain, field=field, mask=mask)), expected) < 0.01


def test_without_a_magnitude_it_says_what_it_left_out(brain, expected, tmp_path):
    (case,) = run_bundle("marcnn", tmp_path / "out", **files(tmp_path, brain) | {"magnitude": None})
    assert "vein mask was left out" in case["warnings"][0]
    assert 0 < apart(result(tmp_path / "out", case).get_fdata(dtype=np.float32), expected) < 15


def test_a_rim_without_field_is_left_out_with_a_warning(brain, tmp_path):
    eroded = ndimage.binary_erosion(brain["mask"], np.ones((3, 3, 3)), 3)
    (case,) = run_bundle("marcnn", tmp_path / "out", **files(tmp_path, brain, field=brain["field"] * eroded))
    assert "field is zero" in case["warnings"][0]
    assert np.array_equal(result(tmp_path / "out", case).get_fdata() != 0, eroded)


def test_the_reference_region_gets_a_mean_of_zero(brain, expected, tmp_path):
    region = brain["cosmos"] > 0.05
    referenced = chi(tmp_path / "out", **files(tmp_path, brain, reference=region.astype(np.uint8)))
    assert np.allclose((referenced - expected)[brain["mask"] > 0], -expected[region].mean(), atol=1e-6)
    assert json.loads((tmp_path / "out" / "field_Chimap.json").read_text())["Reference"] == "mean over reference.nii.gz"


def test_bfloat16_stays_near_float32(brain, tmp_path, bfloat16):
    full, reduced = (chi(tmp_path / name, **files(tmp_path, brain), precision=name) for name in ("float32", "bfloat16"))
    assert 0 < apart(reduced, full) < 1


@pytest.mark.parametrize("method", ["TKD", "l2", "iLSQR", "medi"])
def test_a_classical_method_gives_a_map_that_is_no_better_than_the_networks(brain, expected, tmp_path, method):
    classical = chi(tmp_path / "out", **files(tmp_path, brain), method=method)
    assert np.corrcoef(classical.ravel(), brain["cosmos"].ravel())[0, 1] > 0.6
    assert apart(expected, brain["cosmos"]) - 1 < apart(classical, brain["cosmos"])


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda brain: {"field": brain["field"] * 127.7}, {}, "too large for a tissue field.*--field_unit"),
        (lambda brain: {"field": brain["field"] * 20}, {}, "too large for a tissue field"),
        (lambda brain: {}, {"field_unit": "Hz", "field_strength": 3}, "too small"),
        (lambda brain: {"field": brain["field"] * 3.2}, {}, "states no unit"),
        (lambda brain: {}, {"match_field": "maybe"}, "True or False"),
        (lambda brain: {}, {"field_unit": "Hz"}, "--field_strength"),
        (lambda brain: {}, {"field_unit": "rad", "field_strength": 3, "echo_times": 25}, "may be ms"),
        (lambda brain: {}, {"field_unit": "rad", "field_strength": 3, "echo_times": (0.01, 0.02)}, "2 echo times"),
        (lambda brain: {}, {"b0_direction": (0, 1)}, "three numbers"),
        (lambda brain: {}, {"method": "magic"}, "tkd"),
        (lambda brain: {}, {"mask": None}, "no brain mask"),
        (lambda brain: {}, {"field": None}, "without a field"),
        (lambda brain: {}, {"output_format": "dicom"}, "written as NIfTI"),
        (lambda brain: {"mask": brain["mask"][1:]}, {}, r"mask\.nii\.gz \(50x59x37.*field\.nii\.gz \(51x59x37"),
        (lambda brain: {"mask": 0 * brain["mask"]}, {}, "mask is empty"),
        (lambda brain: {"mask": brain["magnitude"]}, {}, "not a mask"),
        (lambda brain: {"mask": (900 * brain["magnitude"]).round()}, {}, "not a mask"),
        (lambda brain: {"magnitude": brain["field"]}, {}, "not a magnitude"),
        (lambda brain: {"field": np.where(brain["cosmos"] > 0.1, np.nan, brain["field"])}, {}, "NaN"),
        (lambda brain: {key: values[..., 9:10] for key, values in brain.items()}, {}, "3D volume"),
    ],
)
def test_what_would_give_a_wrong_map_is_refused(brain, tmp_path, change, options, cause):
    with pytest.raises(Refusal, match=cause):
        chi(tmp_path / "out", **files(tmp_path, brain, **change(brain)) | options)


def test_a_folder_of_fields_is_a_cohort_with_each_ones_own_mask(brain, expected, tmp_path):
    files(tmp_path / "scans", brain, "a_")
    files(tmp_path / "scans" / "b", brain, mask=brain["mask"] * (np.arange(37) < 20))
    first, second = run_bundle("marcnn", tmp_path / "out", dataset_dir=tmp_path / "scans")
    assert (first["output"], second["output"]) == ("a_field_Chimap.nii.gz", "b/field_Chimap.nii.gz")
    assert np.array_equal(result(tmp_path / "out", first).get_fdata(), expected)
    assert not result(tmp_path / "out", second).get_fdata()[..., 20:].any()


def test_slabs_give_the_whole_volumes_map():
    network = workflow("marcnn", "inference").evaluator.network
    image = 0.03 * torch.randn(1, 7, 120, 16, 16, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        whole, slabs = (
            SlabInferer("float32")(image, network),
            SlabInferer("float32", voxels=72 * 256, halo=16)(image, network),
        )
    assert (slabs - whole).norm() < 0.02 * whole.norm()


def test_slabs_meet_the_pooling_grid_whatever_the_halo():
    def blocks(image):
        return torch.nn.functional.avg_pool3d(image, (16, 1, 1)).repeat_interleave(16, 2)

    blocks.stride, image = 16, torch.randn(1, 1, 160, 2, 2)
    assert torch.equal(SlabInferer("float32", voxels=4 * 100, halo=24)(image, blocks), blocks(image))


def test_a_switch_may_be_typed_as_a_word(brain, expected, tmp_path):
    off = chi(tmp_path / "word", **files(tmp_path, brain), match_field="false")
    assert np.array_equal(off, chi(tmp_path / "bool", **files(tmp_path, brain), match_field=False))
    assert apart(off, expected) > 5


def test_b0_comes_from_the_scanners_qform_after_a_registration_or_from_any_sidecar(brain, expected, tmp_path):
    paths, upright = files(tmp_path, brain), np.diag([*SPACING, 1])
    for key, path in paths.items():
        image = nibabel.Nifti1Image(brain[key], None)
        image.set_qform(AFFINE, "scanner")
        image.set_sform(upright, "aligned")
        nibabel.save(image, path)
    assert apart(chi(tmp_path / "qform", **paths), expected) < 1
    (tmp_path / "field.JSON").write_text(json.dumps({"b0_dir": B0}))
    paths = {key: save(path, brain[key], upright) for key, path in paths.items()}
    assert apart(chi(tmp_path / "sidecar", **paths), expected) < 1


def test_the_papers_network_has_the_papers_layers():
    network = workflow("marcnn", "inference", "variants/paper").network_def
    assert isinstance(network, MarCnn)
    assert [block[0].weight.shape[:2] for block in network.encoder] == [
        (32, 3),
        (64, 32),
        (128, 64),
        (256, 128),
        (512, 256),
    ]
    assert [block.upsample.weight.shape for block in network.decoder] == [
        (2 * n, n, 3, 3, 3) for n in (256, 128, 64, 32)
    ]
    assert sum(isinstance(layer, torch.nn.BatchNorm3d) for layer in network.modules()) == 18
    assert (network.susceptibility.weight.shape, network.corrects_channel) == ((1, 32, 1, 1, 1), None)


def test_each_term_of_the_loss_sees_its_own_error():
    label = torch.zeros(1, 1, 16, 16, 16)
    batch = {
        "label": label,
        "mask": label + 1,
        "spacing_mm": torch.ones(1, 3),
        "b0_direction": torch.tensor([[0.0, 0, 1]]),
    }
    stripes = 0.1 * (-1.0) ** torch.arange(16).expand_as(label)
    assert float(ThreeTermLoss(0, 1, 0)(label + 0.1, batch)) == pytest.approx(0.1)
    assert float(ThreeTermLoss(0, 0, 1)(label + 0.1, batch)) == 0
    assert float(ThreeTermLoss(0, 0, 1)(stripes, batch)) == pytest.approx(0.2)
    assert float(ThreeTermLoss(1, 0, 0)(stripes, batch)) == pytest.approx(0.1 * 2 / 3, rel=0.15)
    assert float(ThreeTermLoss(1, 0, 0)(stripes.mT, batch)) == pytest.approx(0.1 / 3, rel=0.15)
    nucleus, loss = batch | {"label": label + 0.1}, ThreeTermLoss(0, 1, 0, shortfall=2)
    assert [float(loss(label + chi, nucleus)) for chi in (0.09, 0.11)] == pytest.approx([0.03, 0.01], rel=1e-4)
    assert float(loss(label - 0.01, batch)) == pytest.approx(0.01)


@pytest.mark.parametrize(
    "variants", [(), ("paper",), ("qsmnet",), ("field_high",), ("field_low",), ("high_low",), ("no_split",)]
)
def test_each_variant_trains_on_a_users_pairs_and_runs(brain, tmp_path, variants):
    for name in "ab":
        files(tmp_path, brain, name, label=brain["cosmos"])
    cases = [{key: f"{name}{key}.nii.gz" for key in ("field", "mask", "magnitude", "label")} for name in "ab"]
    (tmp_path / "datalist.json").write_text(json.dumps({"training": cases[:1], "validation": cases[1:]}))
    overlays, small = [f"variants/{name}" for name in variants], {"network_def#widths": [8, 16]}
    workflow(
        "marcnn",
        "train",
        *overlays,
        dataset_dir=tmp_path,
        output_dir=tmp_path / "run",
        epochs=1,
        steps_per_epoch=3,
        batch_size=2,
        patch_size=16,
        **small,
    ).run()
    (case,) = run_bundle(
        "marcnn",
        tmp_path / "out",
        "evaluate",
        *overlays,
        datalist=tmp_path / "datalist.json",
        weights=tmp_path / "run" / "model.pt",
        **small,
    )
    assert case["measurements"]["nrmse"] == pytest.approx(
        apart(result(tmp_path / "out", case).get_fdata(dtype=np.float32), brain["cosmos"]), rel=0.02
    )
    # Three steps leave the default near the closed-form map that it corrects. The others start from noise.
    assert case["measurements"]["nrmse"] < 80 or variants not in ((), ("no_split",))
    assert torch.load(tmp_path / "run" / "model.pt")[
        "encoder.0.0.bias" if variants != ("paper",) else "encoder.0.1.bias"
    ].any()


@pytest.mark.thorough
def test_training_needs_no_data(tmp_path):
    workflow("marcnn", "train", output_dir=tmp_path, epochs=1, steps_per_epoch=3, cases_in_memory=1).run()
    assert torch.load(tmp_path / "model.pt")["susceptibility.weight"].any()


def test_the_real_subject_scores_as_the_card_says(data, tmp_path):
    scores = figures.real_subject(Bench("marcnn", data, tmp_path))
    assert scores["nrmse"] == on_card("marcnn", "subject", "marcnn", "NRMSE", within=0.15)
    assert scores["hfen"] == on_card("marcnn", "subject", "marcnn", "HFEN", within=0.15)
    assert scores["nrmse"] <= 51
    assert scores["hfen"] <= 51.9
    assert 0.9 <= scores["deep_grey_slope"] <= 1.1
    assert scores["strong_sources_kept"] >= 0.91


@pytest.mark.thorough
def test_a_haemorrhage_comes_back_with_half_of_ilsqrs_shadow(data, tmp_path):
    change = figures.haemorrhage(Bench("marcnn", data, tmp_path))
    assert change["marcnn"]["core_ppm"] == pytest.approx(1, abs=0.1)
    assert change["marcnn"]["around_rms_ppm"] <= change["ilsqr"]["around_rms_ppm"] / 2


@pytest.mark.thorough
def test_oblique_and_thick_slices_score_like_straight_ones(data, tmp_path):
    scores = figures.other_grids(Bench("marcnn", data, tmp_path))
    for name in ("oblique", "thick"):
        assert scores[name]["marcnn"] <= max(scores["straight"]["marcnn"] + 5, scores[name]["tkd"])
