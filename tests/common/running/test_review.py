"""Checking a cohort: its table, its page, its previews, and choosing what to run."""

import html
import os
import re
import subprocess

import numpy as np
import pytest
import torch

from common.ct.find_scans import find_scans
from common.ct.reading import read_ct
from common.denoising.preview import window_for
from common.running.page import write_page
from common.running.report import new_entry
from support import PATIENT_ID, command, run_bundle, run_despite_refusals, save, small_ct, table, write_series

NAME = '<img src=x onerror="document.title=1">#%41 &amp;'


@pytest.fixture
def flat(tmp_path):
    """Two patients in one folder."""
    facts = {"KVP": 100, "ConvolutionKernel": "B30f", "StudyDate": "20200102", "AccessionNumber": "=ACC7"}
    write_series(
        tmp_path / "flat", small_ct(), prefix="a", SeriesDescription="Portal VENOUS", ContrastBolusAgent="X", **facts
    )
    write_series(
        tmp_path / "flat",
        small_ct(seed=1),
        prefix="b",
        PatientID="OTHER-ID",
        SeriesDescription="native",
        SeriesNumber=3,
    )
    return tmp_path / "flat"


def everything(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_a_row_says_which_series_it_is_and_whose_only_when_asked(flat, tmp_path):
    out, options = tmp_path / "out", {"dataset_dir": flat, "output_format": "nifti"}
    run_bundle("edgan", out, **options)
    first, second = table(out, "results.csv")
    assert [first[key] for key in ("series_number", "slice_thickness_mm", "kvp", "kernel", "contrast")] == [
        "2",
        "2.0",
        "100.0",
        "B30f",
        "True",
    ]
    assert (second["series_number"], second["contrast"]) == ("3", "False")
    run_bundle("edgan", out, **options, identifiers=True, series="native")
    second, first = table(out, "results.csv")
    assert (first["patient_id"], second["patient_id"]) == (PATIENT_ID, "OTHER-ID")
    assert (first["accession_number"], first["study_date"], first["series_description"]) == (
        "'=ACC7",
        "20200102",
        "Portal VENOUS",
    )
    run_bundle("edgan", out, **options)
    assert not any(word.encode() in everything(out) for word in (PATIENT_ID, "ACC7", "20200102", "VENOUS"))


@pytest.mark.parametrize(("pattern", "chosen"), [("venous", [0]), ("p*l v?n", [0]), ("$x|NATIVE", [1]), ("a", [0, 1])])
def test_series_are_chosen_by_description(flat, tmp_path, monkeypatch, capsys, pattern, chosen):
    command(
        monkeypatch, "run", "edgan", flat, "--output_dir", tmp_path / "out", "--series", pattern, "--dry_run", "True"
    )
    statuses = [line.partition(":")[0] for line in capsys.readouterr().out.splitlines()[:2]]
    assert statuses == ["to do" if at in chosen else "ignored" for at in range(2)]
    assert not (tmp_path / "out").exists()


def test_a_dry_run_tells_what_a_run_would_do_and_changes_nothing(flat, tmp_path, capsys):
    out = tmp_path / "out"
    run_bundle("edgan", out, dataset_dir=flat, series="venous")
    (flat / "more.zip").write_bytes(b"PK")
    before = everything(out)
    capsys.readouterr()
    run_bundle("edgan", out, dataset_dir=flat, dry_run=True)
    assert [line.partition(":")[0] for line in capsys.readouterr().out.splitlines()] == [
        "skipped",
        "to do",
        "refused",
        "Dry run",
    ]
    assert everything(out) == before
    assert [case["status"] for case in run_despite_refusals("edgan", out, dataset_dir=flat)] == [
        "skipped",
        "ok",
        "refused",
    ]


@pytest.mark.parametrize(
    ("tags", "ignored"), [({}, True), ({"StudyInstanceUID": "1.2.3"}, False), ({"AcquisitionNumber": 9}, False)]
)
def test_a_reformat_beside_its_own_series_is_no_second_scan(tmp_path, tags, ignored):
    write_series(tmp_path / "axial", small_ct(), AcquisitionNumber=1)
    coronal = [(0, 2 * index, 0) for index in range(3)], (1, 0, 0, 0, 0, -1)
    write_series(tmp_path / "coronal", small_ct(), *coronal, ImageType=["DERIVED", "SECONDARY", "REFORMATTED"], **tags)
    assert ["problem" in case for case in find_scans(tmp_path, reformats=False)] == [False, ignored]
    assert "problem" not in find_scans(tmp_path / "coronal", reformats=False)[0]


def in_chromium(chromium, page, script):
    """What `script` returns on the page, once it has loaded from disk."""
    probe = page.with_name("probe.html")
    report = f"<script>onload = () => document.body.textContent = 'FOUND' + (() => {{ {script} }})()</script>"
    probe.write_text(page.read_text() + report)
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    words = [
        "--headless",
        "--no-first-run",
        *(f"--disable-{part}" for part in quiet),
        f"--user-data-dir={page.parent / '.profile'}",
    ]
    words += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    printed = subprocess.run(
        [chromium, *words, "--dump-dom", probe.as_uri()], capture_output=True, text=True, check=True
    )
    return html.unescape(re.search(r"<body>FOUND(.*?)</body>", printed.stdout, re.DOTALL)[1])


def test_the_page_shows_the_refused_first_names_as_text_and_each_preview(tmp_path, program):
    save(tmp_path / "scans" / f"{NAME}.nii", small_ct())
    save(tmp_path / "scans" / "raw.nii", small_ct() + 1024)
    run_despite_refusals("edgan", tmp_path / "out", dataset_dir=tmp_path / "scans")
    script = "return [...document.querySelectorAll('b')].map(b => b.textContent) + '|' + "
    script += "[...document.images].map(i => i.naturalWidth)"
    page = tmp_path / "out" / "index.html"
    assert "http" not in page.read_text()
    page.write_text(page.read_text().replace('loading="lazy"', ""))
    assert in_chromium(program("chromium"), page, script) == f"{tmp_path}/scans/raw.nii,{NAME}_denoised.nii.gz|1536"


def test_a_page_of_2000_cases_sorts_by_any_column(tmp_path, program):
    volumes = np.random.default_rng(0).permutation(2000).astype(float).tolist()
    entries = [new_entry(f"case{at}") | {"status": "ok", "measurements": {"ml": ml}} for at, ml in enumerate(volumes)]
    write_page(tmp_path / "index.html", "", [], [new_entry("failed"), *entries], ["ml"], volumes)
    script = """const click = at => document.querySelectorAll('button')[at].click();
        const top = at => [0, 1, 10].map(row => document.querySelector('tbody').rows[row].cells[at].dataset.key);
        click(2); const up = top(2); click(2); const down = top(2); click(0);
        return [up, down, top(0), document.querySelectorAll('rect').length].join(' ')"""
    found = in_chromium(program("chromium"), tmp_path / "index.html", script)
    assert found == "0.0,1.0,10.0 1999.0,1998.0,1989.0 case0,case1,case10 24"


def test_a_page_that_is_the_users_is_left_alone(flat, tmp_path):
    run_bundle("edgan", tmp_path / "out", dataset_dir=flat)
    (tmp_path / "out" / "index.html").write_text("mine")
    run_despite_refusals("edgan", tmp_path / "out", dataset_dir=flat, overwrite=True)
    assert (tmp_path / "out" / "index.html").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "height", "window"),
    [
        ("LIDC-IDRI_LIDC-IDRI-0001", 0.75, "lung"),
        ("L109", 0.4, "soft tissue"),
    ],
)
def test_a_preview_has_the_window_of_what_the_scan_holds(data, name, height, window):
    scan = read_ct(data / "liver" / "images" / f"{name}.nii.gz")
    hu = torch.from_numpy(scan.values[..., int(height * scan.values.shape[2])]).float()
    assert window_for(hu.where(hu > hu.min(), -850), list(scan.spacing_mm[:2])) == window


@pytest.mark.parametrize(("inside_hu", "window"), [(35, "brain"), (400, "bone")])
def test_a_skull_gets_the_brain_window_and_a_joint_the_bone_window(inside_hu, window):
    radius_mm = torch.from_numpy(np.hypot(*np.indices((240, 240)) - 120.0))
    hu = torch.tensor([inside_hu, 1000, 30, -1000.0])[torch.bucketize(radius_mm, torch.tensor([70, 77, 84.0]).double())]
    assert window_for(hu, [1, 1]) == window
