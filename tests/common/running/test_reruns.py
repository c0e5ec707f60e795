"""Nothing is lost, nothing is stale, and no scan is passed over in silence."""

import csv
import gzip
import io
import os
import shutil
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from common import Refusal
from common.ct.find_scans import find_scans
from common.denoising.writer import DenoisedWriter
from support import command, report, result, run_bundle, run_despite_refusals, save, small_ct, table, write_series

SHAPE = (48, 48, 2)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def scan(name, seed=0):
    return save(Path("scans", name), small_ct(SHAPE, seed))


def denoise(scans="scans", out="out", **options):
    return run_despite_refusals("edgan", Path(out), dataset_dir=scans, **options)


def rows(out="out"):
    return table(Path(out), "results.csv")


def standing(out="out"):
    return sorted((Path(row["input"]).name, row["status"], bool(row["noise_after_hu"])) for row in rows(out))


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("theirs", ["a_denoised/vendor", "a_denoised/notes"])
def test_a_folder_that_holds_anything_of_the_users_is_never_replaced(theirs, overwrite):
    write_series(Path("scans/a"), small_ct(SHAPE))
    if "vendor" in theirs:
        write_series(Path("scans", theirs), small_ct(SHAPE, 1))
    else:
        denoise(out="scans")
        Path("scans", theirs).write_text("mine")
    case = denoise(out="scans", overwrite=overwrite, strength=0.5)[0]
    assert case["status"] == "refused"
    assert Path("scans", theirs).exists()
    assert "--overwrite" not in case["message"] or (theirs.endswith("notes") and not overwrite)


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8"), (";", "utf-8-sig"), ("\t", "cp1252")])
def test_the_users_columns_stay_with_their_scans(delimiter, encoding):
    scan("a.nii"), scan("b.nii", 1), scan("c.nii", 2)
    denoise()
    edited = [row | {"reader": f"Zoë; {row['input'][-5]}\nchecked"} for row in reversed(rows())]
    with Path("out/results.csv").open("w", newline="", encoding=encoding) as stream:
        saved = csv.DictWriter(stream, ["reader", *list(edited[0])[:-1]], delimiter=delimiter)
        saved.writeheader()
        saved.writerows(edited)
    Path("scans/b.nii").unlink()
    scan("d.nii", 3)
    denoise()
    after = csv.DictReader(io.StringIO(Path("out/results.csv").read_text(encoding)))
    assert {row["input"][-5]: (row["status"], row["reader"]) for row in after} == {
        "a": ("skipped", "Zoë; a\nchecked"),
        "b": ("gone", "Zoë; b\nchecked"),
        "c": ("skipped", "Zoë; c\nchecked"),
        "d": ("ok", ""),
    }


def test_a_wholly_refused_rerun_leaves_the_table_as_it_was():
    scan("a.nii"), scan("b.nii", 1)
    denoise()
    before = rows()
    assert [case["status"] for case in denoise(strength=0.5)] == ["refused"] * 2
    assert rows() == before


def test_a_renamed_or_removed_scan_has_no_row_under_its_old_name():
    scan("a.nii"), scan("b.nii", 1)
    denoise()
    Path("scans/a.nii").rename("scans/c.nii")
    Path("scans/b.nii").unlink()
    denoise()
    assert standing() == [("c.nii", "ok", True)]
    assert [case["status"] for case in report(Path("out"))["earlier_cases"]] == ["gone"] * 2


def test_a_second_series_in_a_folder_adds_one_row():
    write_series(Path("scans/a"), small_ct(SHAPE))
    denoise()
    write_series(Path("scans/a"), small_ct(SHAPE, 1), prefix="b", SeriesNumber=3)
    denoise()
    assert [row["output"] for row in rows()] == ["a_series2_denoised", "a_series3_denoised"]


def test_a_moved_project_knows_its_changed_scan(tmp_path, monkeypatch):
    scan("a.nii")
    denoise(Path("scans").absolute())
    monkeypatch.chdir((tmp_path / "project").rename(tmp_path / "moved"))
    scan("a.nii", 1)
    assert denoise()[0]["status"] == "refused"
    assert denoise(overwrite=True)[0]["output"] == "a_denoised.nii.gz"
    assert standing() == [("a.nii", "ok", True)]


def test_scans_run_one_at_a_time_make_one_table_without_other_settings_or_changed_inputs():
    denoise(scan("a.nii"), strength=0.5)
    for seed, name in enumerate(("b.nii", "c.nii"), 1):
        denoise(scan(name, seed))
    scan("b.nii", 9)
    denoise(scan("d.nii", 3))
    assert standing() == [
        ("a.nii", "stale", False),
        ("b.nii", "stale", False),
        ("c.nii", "ok", True),
        ("d.nii", "ok", True),
    ]


def test_a_slice_that_joins_an_earlier_series_makes_its_row_stale():
    files = write_series(Path("scans/a"), small_ct((48, 48, 3)))
    files[2].rename("aside")
    denoise("scans/a")
    Path("aside").rename(files[2])
    denoise(scan("b.nii"))
    assert standing() == [("a", "stale", False), ("b.nii", "ok", True)]


@pytest.mark.parametrize("edited", ["a_denoised/00002.dcm", "a_denoised.png"])
def test_a_result_that_was_edited_at_the_same_size_and_time_is_not_done(edited):
    write_series(Path("scans/a"), small_ct(SHAPE))
    denoise()
    path = Path("out", edited)
    was = path.stat()
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))
    assert "has been changed" in denoise()[0]["message"]


STEPS = st.tuples(
    st.sampled_from(["add", "rename", "edit", "remove", "edit result", "run", "run one", "interrupt"]),
    st.sampled_from("abc"),
    st.sampled_from([1.0, 0.5]),
    st.booleans(),
)


def play(number, step, name, strength, overwrite):
    path, result = Path("scans", f"{name}.nii"), Path("out", f"{name}_denoised.nii.gz")
    if step == "add" or (step == "edit" and path.exists()):
        scan(path.name, number)
    elif step == "rename" and path.exists():
        path.rename(path.with_stem(f"{name}{number}"))
    elif step == "remove":
        path.unlink(missing_ok=True)
    elif step == "edit result" and result.exists():
        result.write_bytes(result.read_bytes()[::-1])
    elif step == "run" or (step == "run one" and path.exists()):
        denoise(path if step == "run one" else "scans", strength=strength, overwrite=overwrite)
        return True
    elif step == "interrupt":
        write = DenoisedWriter.write

        def interrupted(writer, case, stem):
            if stem.name >= name:
                raise KeyboardInterrupt
            return write(writer, case, stem)

        with pytest.MonkeyPatch.context() as patched, pytest.raises(KeyboardInterrupt):
            patched.setattr(DenoisedWriter, "write", interrupted)
            denoise(strength=strength, overwrite=overwrite)
            raise KeyboardInterrupt
        return True
    return False


@settings(max_examples=10)
@given(history=st.lists(STEPS, min_size=5, max_size=9))
def test_after_any_history_every_row_that_is_done_is_a_fresh_runs(history):
    for folder in filter(Path.is_dir, Path().iterdir()):
        shutil.rmtree(folder)
    scan("0.nii", 100), scan("a.nii", 101), scan("b.nii", 102)
    denoise()
    for number, step in enumerate([*history, ("run", "a", 1.0, True)]):
        if play(number, *step):
            done = {row["input"]: row["noise_after_hu"] for row in rows() if row["status"] in ("ok", "skipped")}
            assert len({row["input"] for row in rows()}) == len(rows())
            fresh = []
            for strength in (1.0, 0.5):
                denoise(out=f"fresh{strength}", strength=strength, overwrite=True)
                fresh.append({row["input"]: row["noise_after_hu"] for row in rows(f"fresh{strength}")})
            assert any(done.items() <= way.items() for way in fresh)
    assert done == fresh[0]
    for case in report(Path("out"))["cases"]:
        assert result(Path("out"), case).get_fdata().shape == SHAPE


def test_no_record_names_what_a_link_leads_to():
    Path("scans").mkdir()
    Path("scans/case01.nii").symlink_to(save(Path("archive/DOE_JOHN_4711/ct.nii").absolute(), small_ct(SHAPE)))
    assert [denoise()[0]["status"] for _ in range(2)] == ["ok", "skipped"]
    assert not any(b"DOE_JOHN" in path.read_bytes() for path in Path("out").rglob("*") if path.is_file())


@pytest.mark.parametrize("name", ["$2024", "@y", "%z", "~x", "None", "True", "a#b", "[1]"])
def test_under_tomobundles_a_path_is_always_text(monkeypatch, name):
    save(Path(name, "a.nii").absolute(), small_ct(SHAPE))
    command(monkeypatch, "run", "edgan", name, "--output_dir", name)
    assert [case["output"] for case in report(Path(name))["cases"]] == ["a_denoised.nii.gz"]


@pytest.mark.parametrize(
    ("words", "cause"), [(["--strength", "$1/2"], "plain value"), (["--output_dir"], "needs a path")]
)
def test_nothing_that_is_typed_is_evaluated(monkeypatch, words, cause):
    with pytest.raises(SystemExit, match=cause):
        command(monkeypatch, "run", "edgan", *words)


def test_what_may_be_a_scan_is_read_or_named():
    hu, affine = small_ct(SHAPE), np.diag([0.7, 0.8, 2, 1])
    Path("scans").mkdir()
    nibabel.Nifti1Pair(hu, affine).to_filename("scans/pair.hdr")
    nibabel.Nifti1Image(hu, affine).to_filename("scans/packed.nii.bz2")
    nibabel.MGHImage(hu, affine).to_filename("scans/surfer.mgz")
    write_series(Path("scans/.625mm"), hu)
    write_series(Path("scans/.store/series"), hu)
    Path("scans/linked").symlink_to(".store/series")
    for file in write_series(Path("scans/zipped"), hu):
        file.with_suffix(".dcm.gz").write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()
    shutil.make_archive("scans/more", "zip", "scans/.625mm")
    cases = {Path(case["input"]).name: case for case in denoise(strength=0, output_format="nifti")}
    read = ("pair.hdr", "packed.nii.bz2", "surfer.mgz", ".625mm", "linked")
    assert {name: case["status"] for name, case in cases.items()} == {
        **dict.fromkeys(read, "ok"),
        **dict.fromkeys(("more.zip", "001.dcm.gz"), "refused"),
        ".store": "ignored",
    }
    for name in read:
        written = result(Path("out"), cases[name])
        assert np.array_equal(written.dataobj, hu)
        assert np.allclose(np.abs(written.affine), affine, atol=1e-5)


def test_denoised_scans_are_inputs_whatever_else_lies_in_their_folder():
    scan("a.nii")
    denoise()
    Path("out/Thumbs.db").write_bytes(b"\xd0\xcf")
    save(Path("out/new.nii"), small_ct(SHAPE, 1))
    assert [case["name"] for case in find_scans("out")] == ["a_denoised", "new"]


def test_results_beside_their_sources_are_left_out_and_named():
    scan("a.nii")
    denoise(out="scans")
    assert len(denoise()) == 1
    assert report(Path("out"))["results_left_out"] == [str(Path("scans/a_denoised.nii.gz"))]


def test_clutter_stops_no_scan(monkeypatch):
    write_series(Path("scans/a"), small_ct(SHAPE))
    scan("日本.nii")
    denoise()
    for name, target in (("loop", "loop"), ("broken.txt", "nowhere"), ("lost.nii", "nowhere")):
        Path("scans", name).symlink_to(target)
    for name in ("lost+found", "private"):
        Path("scans", name).mkdir()
    Path("scans/a/done_2024").touch()
    Path("scans/note.txt").touch()
    Path("out/.tomobundles/odd.record").mkdir()

    def denied(call):
        def guarded(path, *args, **kwargs):
            if Path(str(path)).name in ("lost+found", "private", "note.txt"):
                raise PermissionError(13, "Permission denied", str(path))
            return call(path, *args, **kwargs)

        return guarded

    monkeypatch.setattr(os, "scandir", denied(os.scandir))
    monkeypatch.setattr(Path, "open", denied(Path.open))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert {Path(case["input"]).name: case["status"] for case in denoise()} == {
        **dict.fromkeys(("a", "日本.nii"), "skipped"),
        **dict.fromkeys(("broken.txt", "note.txt"), "ignored"),
        **dict.fromkeys(("loop", "lost.nii", "private"), "refused"),
    }


def test_a_locked_table_stops_no_scan_and_is_named(monkeypatch):
    scan("a.nii"), scan("b.nii", 1)
    replace = Path.replace

    def locked(draft, target):
        if Path(target).suffix == ".csv":
            raise PermissionError(13, "Permission denied")
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", locked)
    monkeypatch.setattr("common.running.runner._REPORT_INTERVAL_S", 0)
    with pytest.raises(Refusal, match=r"results\.csv cannot be written"):
        run_bundle("edgan", Path("out"), dataset_dir="scans")
    assert [case["status"] for case in report(Path("out"))["cases"]] == ["ok", "ok"]


def test_ctrl_c_prints_one_line_and_leaves_the_report_and_the_table_true(monkeypatch, capsys):
    scan("a.nii"), scan("b.nii", 1)
    write = DenoisedWriter.write

    def interrupted(writer, case, stem):
        if stem.name.startswith("b"):
            raise KeyboardInterrupt
        return write(writer, case, stem)

    monkeypatch.setattr(DenoisedWriter, "write", interrupted)
    with pytest.raises(SystemExit, match="130"):
        command(monkeypatch, "run", "edgan", "scans", "--output_dir", "out")
    printed = capsys.readouterr()
    assert [line.split("\r")[-1][:12] for line in printed.err.split("\n")] == ["Interrupted.", ""]
    assert "xception" not in printed.out
    assert (report(Path("out"))["finished"], standing()) == (False, [("a.nii", "ok", True)])
