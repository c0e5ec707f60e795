"""hccfcn on patients that it was not trained on."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import ndimage

from common.case import Volume, mean_measurements, path_of
from common.ct.hounsfield import padding_mask, without_padding
from common.ct.reading import read_ct, read_volume_file
from common.ct.simulation.low_dose import low_dose_noise
from common.filters.resampling import resampling_matrix
from common.filters.separable import along_axis
from common.formats.datalist import read_split
from common.formats.files import split_name
from common.formats.volume import on_grid_of

from .bench import Bench

# Scans of patients outside the training set, and the slices of them that hold no liver.
WITHOUT_LIVER = {
    "upper chest": ("liver/images/Lung-Fused-CT-Pathology_LungFCP-01-0001.nii.gz", slice(None)),
    "chest": ("liver/images/LIDC-IDRI_LIDC-IDRI-0314.nii.gz", slice(55, None)),
    "head phantom": ("formats/philips_plain", slice(None)),
}
THICK_MM, ASCITES_MM, ASCITES_HU, INFANT = 5.0, 15, 10, 0.4
SPLEEN_LABEL = 7
# What the header says of a body that lies otherwise, in RAS.
POSTURES = {
    "mirrored": np.diag([-1, 1, 1, 1]),
    "on one side": np.array([[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]),
    "head for foot": np.diag([1, 1, -1, 1]),
    "prone": np.diag([-1, -1, 1, 1]),
}


def _listed(bench: Bench, split: str) -> Iterator[dict[str, Any]]:
    listings = read_split(
        bench.data / "liver" / "datalist.json", split, ["label"], optional=["tumours_labelled", "organs"]
    )
    for listing in listings:
        if (path := path_of(listing["image"])).suffix == ".xz":
            shutil.unpack_archive(path, bench.scratch, filter="data")
            listing["image"] = str(bench.scratch / path.name.partition(".")[0])
        yield dict(listing)


def _labelled_fat(listing: dict[str, Any]) -> float:
    """The median of the labelled liver, less that of the labelled spleen."""
    scan = read_ct(listing["image"])
    liver, organs = (on_grid_of(scan, read_volume_file(listing[key])).numpy() for key in ("label", "organs"))
    return float(np.median(scan.values[liver == 1]) - np.median(scan.values[organs == SPLEEN_LABEL]))


def patients(bench: Bench, split: str = "test") -> dict[str, Any]:
    listings, figures = list(_listed(bench, split)), {}
    for listing, case in zip(listings, bench.run(cases=listings), strict=True):
        scores = figures[split_name(Path(case["input"]))[0]] = case["measurements"] | {"warnings": case["warnings"]}
        if "organs" in listing:
            scores["fat_error_hu"] = scores["liver_minus_spleen_hu"] - _labelled_fat(listing)
    return figures


def summary(figures: dict[str, Any]) -> dict[str, Any]:
    """The means, with errors unsigned, and the lesions' totals."""
    unsigned = ("volume_error_percent", "fat_error_hu")
    means = mean_measurements(
        {key: abs(x) if key in unsigned else x for key, x in one.items()} for one in figures.values()
    )
    return means | {
        key: sum(one.get(key, 0) for one in figures.values()) for key in ("lesions_labelled", "lesions_found")
    }


def _thick(hu: torch.Tensor, liver: torch.Tensor, scan: Volume) -> tuple[torch.Tensor, torch.Tensor, np.ndarray]:
    step = THICK_MM / scan.spacing_mm[2]
    centres = np.arange((step - 1) / 2, hu.shape[2] - 0.5, step)
    matrix, affine = (
        resampling_matrix(np.arange(hu.shape[2]), centres, step),
        scan.affine_ras @ np.diag([1, 1, step, 1]),
    )
    affine[:3, 3] += centres[0] * scan.affine_ras[:3, 2]
    return along_axis(hu, matrix, 2), along_axis(liver.float(), matrix, 2) > 0.5, affine


def _noisy(hu: torch.Tensor, scan: Volume) -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)
    slices = (without_padding(part, padding_mask(part)) for part in hu.unbind(2))
    return hu + torch.stack([low_dose_noise(part, scan.spacing_mm[0], generator=generator) for part in slices], dim=2)


def _with_ascites(hu: torch.Tensor, liver: torch.Tensor, scan: Volume) -> torch.Tensor:
    """A crescent of fluid on the liver's right half."""
    near = ndimage.distance_transform_edt(~liver.numpy(), scan.spacing_mm) <= ASCITES_MM
    right_mm = np.tensordot(scan.affine_ras[0, :3], np.indices(liver.shape, np.int16), 1)
    crescent = torch.from_numpy(near & (right_mm > right_mm[liver].mean())) & ~liver
    return hu.where(~crescent, ASCITES_HU + 8 * torch.randn(hu.shape, generator=torch.Generator().manual_seed(0)))


def changed_scan(bench: Bench, split: str = "test") -> dict[str, Any]:
    """The last scan of `split` as it is, and under each change that a real scan may bring."""
    *_, listing = _listed(bench, split)
    scan = read_ct(listing["image"])
    hu, liver = torch.from_numpy(scan.values).float(), on_grid_of(scan, read_volume_file(listing["label"])) > 0
    affine = scan.affine_ras
    changes = {
        "as scanned": (hu, liver, affine),
        "5 mm slices": _thick(hu, liver, scan),
        "quarter-dose noise": (_noisy(hu, scan), liver, affine),
        "15 mm of ascites": (_with_ascites(hu, liver, scan), liver, affine),
        "scaled by 0.4": (hu, liver, np.diag([INFANT] * 3 + [1]) @ affine),
        **{name: (hu, liver, turn @ affine) for name, turn in POSTURES.items()},
    }
    figures = {}
    for name, (values, mask, placed) in changes.items():
        files = bench.save("scan", values.round().short(), placed), bench.save("label", mask.byte(), placed)
        (case,) = bench.run("evaluate", dataset_dir=files[0], label=files[1])
        figures[name] = case["measurements"] | {"warnings": case["warnings"]}
    return figures


def without_liver(bench: Bench) -> dict[str, float]:
    """The millilitres that are found."""
    figures = {}
    for name, (path, slices) in WITHOUT_LIVER.items():
        scan = read_ct(bench.data / path)
        (case,) = bench.run(dataset_dir=bench.save(name, scan.values[..., slices], scan.affine_ras))
        figures[name] = case["measurements"]["liver_volume_ml"]
    return figures
