"""marcnn on the 2016 challenge subject, by qsm-ci's scorer."""

import contextlib
import io
import math
from pathlib import Path
from typing import Any, cast

import numpy as np
import qsm_forward
import torch
from nibabel.affines import apply_affine
from qsm_ci import qsm_eval
from scipy.spatial.transform import Rotation

from common.filters.resampling import WorkingGrid
from common.formats.atomic import write_json
from common.formats.files import walk
from common.formats.nifti import read_nifti, write_nifti
from common.physics.closed_form import tkd
from common.physics.dipole import forward_field
from common.qsm.acquisition import Acquisition
from common.qsm.echoes import EchoFiles, read_echoes
from common.qsm.find_echoes import find_echo_scans
from common.qsm.phase import GOOD_PHASE, phase_quality, unwrap, unwrap_echoes
from common.qsm.scores import nrmse
from common.qsm.simulation.gradient_echo import ECHO_TIMES_S, simulate_echoes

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
    runs: dict[str, dict[str, Any]] = {
        "marcnn": {},
        "without a magnitude": {"magnitude": None},
        "without field matching": {"match_field": False},
        **{f"`--method {method}`": {"method": method} for method in ("medi", "l2", "ilsqr", "tkd")},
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


def write_echoes(bench: Bench) -> Path:
    """The real tissue field as a BIDS scan: five noisy, wrapped echoes with a background field and a scalp."""
    field, mask, magnitude = (read_nifti(path) for path in _subject(bench).values())
    volumes = [torch.from_numpy(volume.values) for volume in (field, magnitude, mask)]
    echoes = simulate_echoes(volumes[0], volumes[1], volumes[2] > 0, field.spacing_mm, (0, 0, 1))
    folder = bench.scratch / "bids" / "sub-01" / "anat"
    folder.mkdir(parents=True)
    for part, series in zip(("phase", "mag"), echoes, strict=True):
        for echo, (values, time_s) in enumerate(zip(series, ECHO_TIMES_S, strict=True), start=1):
            name = f"sub-01_echo-{echo}_part-{part}_MEGRE"
            write_nifti(folder / f"{name}.nii.gz", values.numpy(), field, "")
            write_json(folder / f"{name}.json", {"EchoTime": time_s, "MagneticFieldStrength": 3})
    return bench.scratch / "bids"


def from_phase(bench: Bench) -> dict[str, float]:
    """NRMSE from simulated echoes of the real field, and from that field itself, in the mask that remains."""
    (case,) = bench.run(dataset_dir=write_echoes(bench))
    chi, cosmos, brain = (
        read_nifti(path).values
        for path in (case["output"], bench.data / "qsm" / "chi_cosmos.nii.gz", _subject(bench)["mask"])
    )
    kept = (chi != 0) & (brain > 0)
    return {
        "nrmse": float(qsm_eval.nrmse_challenge(chi, cosmos, kept)[0]),
        "nrmse_from_field": float(qsm_eval.nrmse_challenge(_map(bench), cosmos, kept)[0]),
        "brain_kept": float(kept.sum() / brain.sum()),
        "mask_outside_brain": float(((chi != 0) & ~kept).sum() / brain.sum()),
    }


def surface_bleed(bench: Bench) -> dict[str, float]:
    """A dark 1 ppm ball of 10 mm radius that touches the brain's surface: how much of it the map has, and its core."""
    field, mask, magnitude = (read_nifti(path) for path in _subject(bench).values())
    brain = torch.from_numpy(mask.values) > 0
    _, y, z = BLEED_CENTRE
    centre = np.array([int(brain[:, y, z].nonzero().max()) - 9 / field.spacing_mm[0], y, z])
    offsets = np.moveaxis(np.indices(brain.shape), 0, -1) - centre
    beyond_mm = torch.from_numpy(np.linalg.norm(offsets * field.spacing_mm, axis=-1) - 10)
    bleed = (beyond_mm <= 0) & brain
    added = forward_field(bleed.float(), field.spacing_mm, margin=32)
    signal = torch.from_numpy(magnitude.values) * (1 - 0.7 * bleed)
    echoes = simulate_echoes(torch.from_numpy(field.values) + added, signal, brain, field.spacing_mm, (0, 0, 1))
    phase, size = (
        bench.save(name, part.movedim(0, 3), field.affine_ras) for name, part in zip("ab", echoes, strict=True)
    )
    (case,) = bench.run(phase=phase, magnitude=size, echo_times=ECHO_TIMES_S, field_strength=3)
    chi = torch.from_numpy(read_nifti(case["output"]).values)
    return {"kept": float((chi != 0)[bleed].float().mean()), "core_ppm": float(chi[(beyond_mm < -2) & brain].mean())}


def qsm_forward_phantom(bench: Bench) -> dict[str, Any]:
    """Correlation and slope against the truth of qsm-forward's cylinders, in the mask that we make."""
    truth = qsm_forward.generate_susceptibility_phantom([100] * 3, 0, 0.005, [4, 4, 4, 7], [0.05, 0.1, 0.2, 0.5])
    figures = {}
    for tesla, degrees in ((3, 0), (3, 25), (7, 0), (7, 25)):
        name, tilt = f"{tesla} T, {degrees} degrees", np.radians(degrees)
        scan = qsm_forward.ReconParams(
            B0=tesla, B0_dir=np.array([0, np.sin(tilt), np.cos(tilt)]), peak_snr=100, random_seed=0
        )
        with contextlib.redirect_stdout(io.StringIO()):
            qsm_forward.generate_bids(qsm_forward.TissueParams(chi=truth), scan, str(bench.scratch / name))
        chi = read_nifti(bench.run(dataset_dir=bench.scratch / name)[0]["output"]).values
        ours, theirs = chi[chi != 0], truth[chi != 0]
        figures[name] = {
            "correlation": float(np.corrcoef(theirs, ours)[0, 1]),
            "slope": float(np.polyfit(theirs, ours, 1)[0]),
            "kept": len(ours) / np.count_nonzero(truth),
        }
    return figures


def real_echoes(bench: Bench) -> dict[str, float]:
    """The share of a real crop's good voxels whose turns disagree with unwrapping each echo on its own, in space."""
    (case,) = find_echo_scans(walk(bench.data / "qsm" / "megre"), bench.data / "qsm" / "megre")
    _, echoes, _ = read_echoes(cast(EchoFiles, case["image"]), Acquisition(field_strength=3))
    phases = echoes.phases
    mask = torch.ones_like(phases[0], dtype=torch.bool)
    good = phase_quality(phases[1] - phases[0]) > GOOD_PHASE
    alone = torch.stack([unwrap(echo, mask) for echo in phases])
    turns = ((unwrap_echoes(phases, echoes.magnitudes, echoes.times_s, mask) - (alone - alone[0])) / math.tau).round()[
        :, good
    ]
    inconsistent = (turns != turns.mode(1, keepdim=True).values).any(0)
    return {"good": float(good.float().mean()), "inconsistent": float(inconsistent.float().mean())}
