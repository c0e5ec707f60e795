"""Running bundles in this process, and making small scans for them."""

import csv
import json
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import nibabel
import numpy as np
import pytest
from monai.bundle import create_workflow, run
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from common import Refusal, cli
from common.ct.simulation.abdomen_scan import liver_scan
from common.qsm.simulation.brain_scan import simulate_brain
from tools.pages import card_of, read_table

ROOT = Path(__file__).parents[1]
BUNDLES = sorted(path.name for path in (ROOT / "bundles").iterdir())
DENOISERS = ("mdcnn", "attunet", "edgan")
PATIENT_NAME, PATIENT_ID = "Secretname^Given", "SECRET-ID-77"


def configs(bundle, *names):
    return [str(ROOT / "bundles" / bundle / "configs" / f"{name}.json") for name in names]


def on_card(bundle, table, row, column, within):
    """The figure that the bundle's card gives, to compare with."""
    (cells,) = (cells for cells in read_table(card_of(bundle), table) if cells[""] == row)
    return pytest.approx(float(cells[column]), abs=within)


def variants_of(bundle):
    return sorted(path.stem for path in (ROOT / "bundles" / bundle).glob("configs/variants/*.json"))


def python(*arguments, cwd, **environment):
    """Run Python in a process of its own, which finds this checkout."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)


def _as_typed(options):
    return {key: str(value) if isinstance(value, Path) else value for key, value in options.items()}


def workflow(bundle, *names, **options):
    kind = "train" if names[0] == "train" else "inference"
    return create_workflow(config_file=configs(bundle, *names), workflow_type=kind, **_as_typed(options))


def run_bundle(bundle, output_dir, *overlays, **options):
    """Run inference, and return the report's cases."""
    run(config_file=configs(bundle, "inference", *overlays), output_dir=str(output_dir), **_as_typed(options))
    return report(output_dir)["cases"]


def run_despite_refusals(bundle, output_dir, *overlays, **options):
    try:
        return run_bundle(bundle, output_dir, *overlays, **options)
    except Refusal:
        return report(output_dir)["cases"]


def report(output_dir):
    return json.loads((output_dir / "report.json").read_text())


def table(output_dir, name="liver_volumes.csv"):
    with (output_dir / name).open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def command(monkeypatch, *words):
    """Run `tomobundles` in this process."""
    monkeypatch.setattr("sys.argv", ["tomobundles", *map(str, words)])
    cli.main()


def result(output_dir, case):
    return nibabel.load(output_dir / case["output"])


def save(path, values, affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(np.asarray(values), np.eye(4) if affine is None else affine), path)
    return path


@cache
def abdomen_scan():
    """HU, the labels of liver and tumour, and their affine. Do not change them in place."""
    hu, labels, affine = liver_scan(5)
    return hu.clamp(min=-1024), labels, affine


@cache
def coarse_brain():
    return simulate_brain(7, (2.0, 2.0, 2.0))


def restored(image, order, signs):
    """The same scan, stored with its axes in another order and direction."""
    return image.as_reoriented(np.array([order, signs]).T)


def small_ct(shape=(40, 36, 3), seed=0):
    """A noisy, lopsided body in air, int16 HU."""
    x, y = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape[:2]), indexing="ij")
    hu = np.where(x**2 + y**2 < 0.8, 40, -1000) + 300 * ((x - 0.3) ** 2 + (y + 0.2) ** 2 < 0.04)
    return (hu[..., None] + np.random.default_rng(seed).normal(0, 20, shape)).clip(-1024).round().astype(np.int16)


def write_series(folder, hu, positions=None, orientation=(1, 0, 0, 0, 1, 0), prefix="", **tags):
    """Write `hu` (columns, rows, slices) as a classic CT series, and return its files."""
    folder.mkdir(parents=True, exist_ok=True)
    positions = [(0, 0, 2 * index) for index in range(hu.shape[2])] if positions is None else positions
    shared = {
        "StudyInstanceUID": "1.2.826.0.1.3680043.8.498.10",
        "FrameOfReferenceUID": "1.2.826.0.1.3680043.8.498.11",
        "SeriesInstanceUID": generate_uid(),
        "SOPClassUID": CTImageStorage,
        "Modality": "CT",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "PatientName": PATIENT_NAME,
        "PatientID": PATIENT_ID,
        "SeriesNumber": 2,
        "ImageOrientationPatient": [round(float(part), 8) for part in orientation],
        "PixelSpacing": [0.8, 0.7],
        "SliceThickness": 2,
        "Rows": hu.shape[1],
        "Columns": hu.shape[0],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 12,
        "HighBit": 11,
        "PixelRepresentation": 0,
        "RescaleSlope": 1,
        "RescaleIntercept": -1024,
    }
    files = []
    for index, position in enumerate(positions):
        dataset = Dataset()
        own = {
            "SOPInstanceUID": generate_uid(),
            "InstanceNumber": index + 1,
            "ImagePositionPatient": [round(float(part), 4) for part in position],
        }
        dataset.update(shared | own | tags)
        dataset.PixelData = (hu[..., index].T.astype(int) - int(dataset.RescaleIntercept)).astype("<u2").tobytes()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        files.append(folder / f"{prefix}{index:03}.dcm")
        dataset.save_as(files[-1], enforce_file_format=True)
    return files


def dciodvfy_errors(path):
    printed = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace", check=False).stderr
    return {re.sub(r"\s+", " ", line) for line in printed.splitlines() if "Error" in line}
