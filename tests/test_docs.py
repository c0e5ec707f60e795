"""The manual's commands and programs, run as they are written. tests/deployed and test_ranks.py have the servers'."""

import json
import re
import runpy
import shlex
import shutil

import numpy as np
import pytest

from common import cli
from common.qsm.simulation.brain_scan import simulate_brain
from support import ROOT, abdomen_scan, save, small_ct
from tools.figures.headline import headline
from tools.pages import read_table

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("bundles/*/docs/README.md")]
SHORT = ["--epochs", "1", "--steps_per_epoch", "2", "--validate#dataset#data", "[]"]
FEW_CASES = ["--cases_in_memory", "1", "--batch_size", "1"]
RUN_ELSEWHERE = ("make", "pip", "torchrun")


def blocks(page):
    return re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, brain = tmp_path_factory.mktemp("files"), simulate_brain(7, (3.0, 3.0, 3.0))
    for name, seed in (("scans/a", 0), ("pairs/a_low", 0), ("pairs/a_full", 1)):
        save(folder / f"{name}.nii.gz", small_ct((64, 64, 4), seed))
    volumes = {
        "field": brain.field_ppm,
        "mask": brain.mask.byte(),
        "magnitude": brain.magnitude,
        "cosmos": brain.chi_ppm,
    }
    for name, values in volumes.items():
        for place in (folder, folder / "bids"):
            save(place / f"{name}.nii.gz", values, np.diag([3, 3, 3, 1]))
    hu, labels, affine = abdomen_scan()
    scans = {
        "ldct": (small_ct((64, 64, 4)), None),
        "liver": (hu, labels),
        "qsm/heads": (brain.magnitude, brain.mask.byte()),
    }
    for name, (image, label) in scans.items():
        case = {"image": save(folder / "DIR" / name / "a.nii", image, affine).name, "patient": "a"}
        case |= {} if label is None else {"label": save(folder / "DIR" / name / "b.nii", label, affine).name}
        (folder / "DIR" / name / "datalist.json").write_text(json.dumps({"training": [case]}))
    (folder / "bundles").symlink_to(ROOT / "bundles")
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: str(page.relative_to(ROOT)))
@pytest.mark.thorough
def test_a_pages_commands_run(page, files, tmp_path, monkeypatch, random_vgg):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "here", symlinks=True))
    names = {}
    for language, text in blocks(page):
        if language == "python":
            exec(text, names)
            continue
        for words in (shlex.split(line, comments=True) for line in text.replace("\\\n", " ").splitlines()):
            shutil.rmtree("outputs", ignore_errors=True)
            if words[0] == "tomobundles" and words[1] != "label-app":
                monkeypatch.setattr("sys.argv", words + SHORT * (words[1] == "train"))
                cli.main()
            elif words[:3] == ["python", "-m", "monai.bundle"]:
                monkeypatch.setattr("sys.argv", words[2:] + (SHORT + FEW_CASES) * ("train.json" in words[5]))
                runpy.run_module("monai.bundle", run_name="__main__", alter_sys=True)
            else:
                assert words[0] in RUN_ELSEWHERE or words[1] == "label-app", words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_links_lead_somewhere_and_its_tables_are_filled(page):
    for target, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", linked.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]
    assert "-->\n<!-- /" not in page.read_text()


def test_the_headline_figures_are_those_of_the_cards_and_the_benchmarks():
    assert read_table(ROOT / "README.md", "headline") == headline()
