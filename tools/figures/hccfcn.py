"""hccfcn on patients that it was not trained on."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch

from common.ct.hounsfield import padding_mask, without_padding
from common.ct.reading import read_ct, read_volume_file
from common.ct.simulation.low_dose import low_dose_noise
from common.filters.resampling import resampling_matrix
from common.filters.separable import along_axis
from common.formats.volume import on_grid_of

from .bench import Bench

# Scans of patients outside the training set, and the slices of them that hold no liver.
WITHOUT_LIVER = {
    "upper chest": ("liver/images/Lung-Fused-CT-Pathology_LungFCP-01-0001.nii.gz", slice(None)),
    "chest": ("liver/images/LIDC-IDRI_LIDC-IDRI-0314.nii.gz", slice(55, None)),
    "head phantom": ("formats/philips_plain", slice(None)),
}
THICK_MM = 5.0


def _chaos(bench: Bench) -> tuple[Path, Path]:
    shutil.unpack_archive(bench.data / "liver" / "chaos_03.tar.xz", bench.scratch, filter="data")
    return bench.scratch / "chaos_03", bench.data / "liver" / "labels" / "chaos_03.nii.gz"


def validation_patients(bench: Bench) -> dict[str, Any]:
    cases = bench.run("evaluate", datalist=bench.data / "liver" / "datalist.json")
    return {Path(case["input"]).name.removesuffix(".nii.gz"): case["measurements"] for case in cases}


def held_out_scan(bench: Bench) -> dict[str, Any]:
    """The test scan as it is, with its slices thickened, and with the noise of a quarter dose added."""
    folder, label = _chaos(bench)
    scan = read_ct(folder)
    hu, liver = torch.from_numpy(scan.values).float(), on_grid_of(scan, read_volume_file(label)) > 0

    def scored(name: str, values: torch.Tensor, mask: torch.Tensor, affine: np.ndarray) -> Any:
        files = {
            "dataset_dir": bench.save(name, values.round().short(), affine),
            "label": bench.save("label", mask.byte(), affine),
        }
        return bench.run("evaluate", **files)[0]["measurements"]

    step = THICK_MM / scan.spacing_mm[2]
    centres = np.arange((step - 1) / 2, hu.shape[2] - 0.5, step)
    matrix, affine = (
        resampling_matrix(np.arange(hu.shape[2]), centres, step),
        scan.affine_ras @ np.diag([1, 1, step, 1]),
    )
    affine[:3, 3] += centres[0] * scan.affine_ras[:3, 2]
    generator = torch.Generator().manual_seed(0)
    noise = [
        low_dose_noise(without_padding(part, padding_mask(part)), scan.spacing_mm[0], generator=generator)
        for part in hu.unbind(2)
    ]
    return {
        "as scanned": bench.run("evaluate", dataset_dir=folder, label=label)[0]["measurements"],
        "thick": scored("thick", along_axis(hu, matrix, 2), along_axis(liver.float(), matrix, 2) > 0.5, affine),
        "noisy": scored("noisy", hu + torch.stack(noise, dim=2), liver, scan.affine_ras),
    }


def without_liver(bench: Bench) -> dict[str, float]:
    """The millilitres that are found."""
    figures = {}
    for name, (path, slices) in WITHOUT_LIVER.items():
        scan = read_ct(bench.data / path)
        (case,) = bench.run(dataset_dir=bench.save(name, scan.values[..., slices], scan.affine_ras))
        figures[name] = case["measurements"]["liver_volume_ml"]
    return figures
