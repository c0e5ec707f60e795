"""The promises that the runner keeps for every bundle, tried on the quickest."""

import errno
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from filelock import FileLock

from common import Refusal
from common.denoising import writer
from common.formats.dicom.parsing import lenient
from common.running.workflow import describe_settings, guard_run
from support import ROOT, report, result, run_bundle, run_despite_refusals, save, small_ct, workflow, write_series


@pytest.fixture
def scans(tmp_path):
    for seed, name in enumerate("ab"):
        save(tmp_path / "scans" / f"{name}.nii.gz", small_ct(seed=seed))
    return tmp_path / "scans"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def denoise(out, scans, **options):
    return run_bundle("mdcnn", out, dataset_dir=scans, **options)


def statuses(cases):
    return [case["status"] for case in cases]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file() and "denoised" in path.name}


def test_the_report_describes_each_case(scans, out):
    first, _ = denoise(out, scans)
    assert (report(out)["bundle"], report(out)["version"], report(out)["settings"]["strength"]) == ("mdcnn", "0.1.0", 1)
    assert first["input"] == str(scans / "a.nii.gz")
    assert (first["status"], first["message"], first["warnings"]) == ("ok", None, [])
    assert (first["output"], first["preview"]) == ("a_denoised.nii.gz", "a_denoised.png")
    assert (out / first["preview"]).read_bytes().startswith(b"\x89PNG")


def test_a_bad_case_stops_no_other_and_is_raised_at_the_end(scans, out):
    (scans / "aa.nii.gz").write_bytes(b"not a scan")
    with pytest.raises(Refusal, match=r"aa\.nii\.gz") as raised:
        denoise(out, scans)
    assert "\n" not in str(raised.value)
    assert statuses(report(out)["cases"]) == ["ok", "refused", "ok"]


def test_a_label_map_is_ignored_beside_scans_and_refused_alone(scans, out):
    label = save(scans / "c.nii.gz", (small_ct() > 0).astype(np.uint8))
    assert statuses(denoise(out, scans)) == ["ok", "ok", "ignored"]
    with pytest.raises(Refusal, match="label map"):
        denoise(out, label)


def test_a_full_disk_leaves_no_partial_result_and_a_rerun_finishes(scans, out, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched, pytest.raises(Refusal, match="No space"):
        patched.setattr(writer, "write_preview", full)
        denoise(out, scans)
    assert statuses(report(out)["cases"]) == ["failed", "failed"]
    assert not list(out.rglob("*.nii.gz"))
    assert statuses(denoise(out, scans)) == ["ok", "ok"]


def test_a_rerun_skips_what_is_done_even_after_a_move_and_redoes_what_is_gone(scans, out, tmp_path):
    first = denoise(out, scans)
    (out / "b_denoised.nii.gz").unlink()
    again = denoise(out, scans.rename(tmp_path / "moved"), strength=1)
    assert statuses(again) == ["skipped", "ok"]
    assert again[0]["measurements"] == first[0]["measurements"]
    assert result(out, again[1]).shape == (40, 36, 3)


@pytest.mark.parametrize("change", ["input", "option", "override", "weights", "result"])
def test_a_different_result_is_replaced_only_when_asked(scans, out, tmp_path, change):
    denoise(out, scans)
    options = {"option": {"strength": 0.5}, "override": {"inferer#strength": 0.5}}.get(change, {})
    if change == "input":
        save(scans / "a.nii.gz", small_ct(seed=5))
    if change == "result":
        (out / "a_denoised.nii.gz").write_bytes(b"edited by hand")
    if change == "weights":
        weights = torch.load(ROOT / "bundles/mdcnn/models/model.pt")
        torch.save({key: 0.9 * value for key, value in weights.items()}, tmp_path / "other.pt")
        options = {"weights": tmp_path / "other.pt"}
    before = contents(out)
    with pytest.raises(Refusal, match="--overwrite True"):
        denoise(out, scans, overwrite="false", **options)
    assert contents(out) == before
    assert denoise(out, scans, overwrite=True, **options)[0]["status"] == "ok"
    assert contents(out)["a_denoised.nii.gz"] != before["a_denoised.nii.gz"]


@pytest.mark.parametrize("name", ["a_denoised.png", "report.json"])
def test_a_users_own_file_is_not_replaced(scans, out, name):
    out.mkdir()
    (out / name).write_text("mine")
    with pytest.raises(Refusal, match=name):
        denoise(out, scans)
    assert (out / name).read_text() == "mine"


def test_an_input_is_not_replaced_even_when_asked(scans):
    before = shutil.copy(scans / "b.nii.gz", scans / "a_denoised.nii.gz").read_bytes()
    cases = run_despite_refusals("mdcnn", scans, dataset_dir=scans, overwrite=True)
    assert "is an input" in cases[0]["message"]
    assert (scans / "a_denoised.nii.gz").read_bytes() == before


def test_inputs_never_share_an_output_name_in_one_run_or_in_two(scans, out, tmp_path):
    for seed, name in enumerate(("a.nii", "A.nii.gz", "deeper/a.nii.gz")):
        save(scans / name, small_ct(seed=10 + seed))
    cases = denoise(out, scans)
    cases += denoise(out, save(tmp_path / "elsewhere" / "a.nii.gz", small_ct(seed=20)), overwrite=True)
    assert len({case["preview"].casefold() for case in cases}) == 6
    assert len({result(out, case).get_fdata().sum() for case in cases}) == 6
    assert len(report(out)["earlier_cases"]) == 5


@pytest.mark.parametrize("inside", [".", "results"])
def test_earlier_results_are_not_taken_for_inputs(scans, out, inside):
    denoise(scans / inside, scans, output_format="dicom")
    assert statuses(denoise(scans / inside, scans, output_format="dicom")) == ["skipped", "skipped"]
    assert statuses(denoise(out, scans)) == ["ok", "ok"]


def test_a_folder_of_results_alone_can_be_given_as_input(scans, out, tmp_path):
    denoise(out, scans)
    assert statuses(denoise(tmp_path / "twice", out)) == ["ok", "ok"]


def test_a_second_run_into_a_busy_folder_is_refused(scans, out):
    denoise(out, scans)
    with FileLock(out / ".tomobundles" / "lock"), pytest.raises(Refusal, match="Another run"):
        denoise(out, scans)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strenght": 0.5}, "Unknown option --strenght. Did you mean --strength"),
        ({"epochs": 3}, "Unknown option --epochs"),
        ({"strength": 2}, "from 0 to 1"),
        ({"strength": (0, 5)}, "one number"),
        ({"overwrite": "maybe"}, "True or False"),
        ({"precision": "half"}, "float32, bfloat16"),
        ({"device": "cuda:99"}, "does not have"),
        ({"output_format": "png"}, "same, nifti, dicom"),
        ({"weights": "missing.pt"}, "no such weights"),
        ({"weights": ROOT / "README.md"}, "not a PyTorch"),
        ({"weights": ROOT / "bundles/marcnn/models/model.pt"}, "do not match"),
    ],
)
def test_a_bad_option_is_refused_before_any_work(scans, out, options, message):
    with pytest.raises(Refusal, match=message):
        denoise(out, scans, **options)
    assert not out.exists()


def test_an_empty_or_missing_folder_is_refused(tmp_path, out):
    with pytest.raises(Refusal, match="is empty"):
        denoise(out, tmp_path)
    with pytest.raises(Refusal, match="no such file"):
        denoise(out, tmp_path / "missing")


def test_bfloat16_is_refused_in_a_line_where_the_machine_lacks_it(scans, out, monkeypatch):
    monkeypatch.setattr("common.running.hardware.has_bfloat16", lambda _: False)
    with pytest.raises(Refusal, match=r"^--precision is bfloat16, which this \w+ lacks[^\n]*$"):
        denoise(out, scans, precision="bfloat16")
    denoise(out, scans)
    assert report(out)["precision"] == "float32"


def test_the_guards_fail_loudly_when_no_workflow_is_found():
    with pytest.raises(Refusal, match="No ConfigParser"):
        describe_settings(["inferer"])
    with pytest.raises(Refusal, match="No ConfigWorkflow"):
        guard_run(["inference.json"], [])


def test_moving_a_class_to_another_module_changes_no_digest(scans, out):
    denoise(out, scans)
    moved = {"writer#_target_": "common.elsewhere.DenoisedWriter"}
    parser = workflow("mdcnn", "inference", **moved).parser
    settings = parser.get_parsed_content("evaluator#settings")
    assert settings.digest == report(out)["settings"]["config_sha256"]


def test_a_call_from_python_leaves_the_allocator_and_the_warnings_alone(tmp_path, out, monkeypatch):
    write_series(tmp_path / "series", small_ct())
    monkeypatch.setattr("common.running.workflow.keep_freed_memory", pytest.fail)
    denoise(out, tmp_path / "series")
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        before = list(warnings.filters)
        with lenient(), ThreadPoolExecutor(1) as other_thread:
            warnings.warn("ours", stacklevel=1)
            other_thread.submit(warnings.warn, "theirs").result()
        assert warnings.filters == before
    assert [str(warning.message) for warning in heard] == ["theirs"]
