"""marcnn on the 2016 challenge subject, by qsm-ci's scorer."""

from typing import Any

import numpy as np
import torch
from nibabel.affines import apply_affine
from qsm_ci import qsm_eval
from scipy.spatial.transform import Rotation

from common.filters.resampling import WorkingGrid
from common.io.nifti import read_nifti
from common.metrics.susceptibility import nrmse
from common.physics.closed_form import tkd
from common.physics.dipole import forward_field

from .bench import Bench

BLEED_CENTRE, BLEED_RADIUS_MM = (105, 72, 92), 8  # white matter beside a ventricle
NOISE_PPM = 0.002


def _subject(bench: Bench) -> dict[str, Any]:
    return {name: bench.data / "qsm" / f"{name}.nii.gz" for name in ("field", "mask", "magnitude")}


def _map(bench: Bench, **options: Any) -> np.ndarray:
    return read_nifti(bench.run(**_subject(bench) | options)[0]["output"]).values


def real_subject(bench: Bench, **options: Any) -> dict[str, float]:
    labels = {"label": bench.data / "qsm" / "chi_cosmos.nii.gz", "regions": bench.data / "qsm" / "regions.nii.gz"}
    (case,) = bench.run("evaluate", **_subject(bench) | labels | options)
    chi, cosmos, mask = (read_nifti(path).values for path in (case["output"], labels["label"], _subject(bench)["mask"]))
    scored = {"nrmse": qsm_eval.nrmse_challenge(chi, cosmos, mask)[0], "hfen": qsm_eval.hfen(chi, cosmos, mask)}
    return {**case["measurements"], **{name: float(value) for name, value in scored.items()}}


def alternatives(bench: Bench) -> dict[str, Any]:
    runs: dict[str, dict[str, Any]] = {method: {"method": method} for method in ("tkd", "l2", "ilsqr")}
    runs |= {
        "no magnitude": {"magnitude": None},
        "no field matching": {"match_field": False},
        "float32": {"precision": "float32"},
    }
    return {name: real_subject(bench, **options) for name, options in runs.items()}


def haemorrhage(bench: Bench, methods: tuple[str, ...] = ("marcnn", "ilsqr")) -> dict[str, Any]:
    """The change in the map when the field of a 1 ppm ball is added to the real one: in it, and 10 mm around it."""
    field, mask = read_nifti(_subject(bench)["field"]), read_nifti(_subject(bench)["mask"]).values > 0
    offsets = np.moveaxis(np.indices(mask.shape), 0, -1) - BLEED_CENTRE
    beyond_mm = np.linalg.norm(offsets * field.spacing_mm, axis=-1) - BLEED_RADIUS_MM
    added = forward_field(torch.from_numpy(beyond_mm <= 0).float(), field.spacing_mm).numpy()
    bleeding, figures = bench.save("bleeding", field.values + added, field.affine_ras), {}
    for method in methods:
        change = _map(bench, field=bleeding, method=method) - _map(bench, method=method)
        around = change[mask & (beyond_mm > 0) & (beyond_mm <= 10)]
        figures[method] = {
            "core_ppm": float(change[beyond_mm < -2].mean()),
            "around_rms_ppm": float(np.sqrt(np.mean(around**2))),
        }
    return figures


def other_grids(bench: Bench) -> dict[str, Any]:
    """NRMSE on noisy dipole fields of the COSMOS map, each on its own grid, beside TKD's at its best threshold."""
    cosmos, brain = (read_nifti(bench.data / "qsm" / f"{name}.nii.gz") for name in ("chi_cosmos", "mask"))
    figures = {}
    for name, spacing_mm, degrees in (
        ("straight", (1, 1, 1), 0),
        ("oblique", (1, 1, 1), 25),
        ("thick", (0.9, 0.9, 2), 0),
    ):
        grid = WorkingGrid(cosmos.values.shape, cosmos.affine_ras, spacing_mm)
        mask = grid.resample(torch.from_numpy(brain.values), (0, 1)) > 0.5
        chi = grid.resample(torch.from_numpy(cosmos.values), (-9, 9)) * mask
        affine = np.eye(4)
        affine[:3, :3] = Rotation.from_euler("x", degrees, degrees=True).as_matrix() * spacing_mm
        b0 = (apply_affine(np.linalg.inv(affine), (0, 0, 1)) * spacing_mm).tolist()
        noise = NOISE_PPM * torch.randn(chi.shape, generator=torch.Generator().manual_seed(0))
        field = (forward_field(chi, spacing_mm, b0) + noise) * mask
        files = {"field": bench.save("field", field, affine), "mask": bench.save("mask", mask.byte(), affine)}
        figures[name] = {
            "marcnn": nrmse(torch.from_numpy(_map(bench, **files, magnitude=None)), chi, mask),
            "tkd": min(
                nrmse(tkd(field, spacing_mm, b0, threshold), chi, mask) for threshold in np.arange(0.06, 0.3, 0.03)
            ),
        }
    return figures


STUDIES = (real_subject, alternatives, haemorrhage, other_grids)
