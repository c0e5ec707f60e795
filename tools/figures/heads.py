"""marcnn's brain extraction on the test heads, and its whole run on their DICOM."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import ndimage

from common.case import Volume, path_of
from common.catalogue import bundle_path
from common.ct.mask_scores import dice
from common.formats.datalist import read_split
from common.formats.files import split_name
from common.formats.nifti import read_nifti
from common.formats.volume import on_grid_of
from common.qsm.brain_mask import BrainNet, brain_mask
from common.running.weights import load_weights

from .bench import Bench

SCANNERS = ("philips", "prisma_d13")


def _scores(mask: torch.Tensor, scan: Volume, label: Path) -> dict[str, float]:
    brain = on_grid_of(scan, read_nifti(label, sparse=True)) > 0
    inside_mm, outside_mm = (ndimage.distance_transform_edt(part.numpy(), scan.spacing_mm) for part in (brain, ~brain))
    return {
        "dice": dice(mask, brain),
        "deep_kept": float(np.mean(mask.numpy()[inside_mm >= 10])),
        "far_outside": float(np.mean(outside_mm[mask.numpy()] > 5)),
    }


def extracted(bench: Bench) -> dict[str, Any]:
    network, figures = BrainNet().eval(), {}
    load_weights(network, bundle_path("marcnn") / "models" / "brain_mask.pt")
    for case in read_split(bench.data / "qsm" / "heads" / "datalist.json", "test", ["label"]):
        scan = read_nifti(path := path_of(case["image"]))
        mask = brain_mask(network, torch.from_numpy(scan.values).float(), scan.affine_ras)
        figures[split_name(path)[0]] = _scores(mask, scan, path_of(case["label"]))
    return figures


def from_dicom(bench: Bench) -> dict[str, Any]:
    """Where the map holds, after a run with no option, and its warnings."""
    figures = {}
    for name in SCANNERS:
        shutil.unpack_archive(bench.data / "qsm" / "scanner" / f"{name}.tar.xz", bench.scratch, filter="data")
        (case,) = bench.run(dataset_dir=bench.scratch / name)
        chi = read_nifti(case["output"])
        scores = _scores(torch.from_numpy(chi.values != 0), chi, bench.data / "qsm" / "scanner" / f"{name}_mask.nii.gz")
        figures[name] = {**scores, **case}
    return figures
