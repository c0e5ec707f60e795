"""A denoiser on Mayo's pairs and on simulated phantoms."""

from functools import partial
from pathlib import Path
from typing import Any

import torch

from common.io.ct import read_ct
from common.metrics.ct_physics import Denoiser, lesion_contrast_kept
from common.metrics.ct_quality import score_slices
from common.metrics.phantom_study import study_phantom
from common.transforms.slices import as_slices

from .bench import Bench


def _denoiser(bench: Bench) -> Denoiser:
    evaluator = bench.workflow().evaluator
    denoise = partial(evaluator.inferer.denoise, network=evaluator.network.eval())
    return torch.no_grad()(lambda slices: torch.cat([denoise(hu) for hu in slices.split(1)]))


def _pairs(bench: Bench, split: str) -> dict[str, Any]:
    figures, denoise = {}, _denoiser(bench)
    for case in bench.run("evaluate", datalist=bench.data / "ldct" / "datalist.json", split=split):
        low, full = (read_ct(case["input"].replace("_low.", f"_{dose}.")) for dose in ("low", "full"))
        noisy, truth = (as_slices(torch.from_numpy(scan.values)[None], 2).mT for scan in (low, full))
        figures[Path(case["input"]).name.removesuffix("_low.nii.gz")] = {
            **case["measurements"],
            **{f"input_{name}": value for name, value in score_slices(noisy, truth).items()},
            "lesion_contrast_kept": lesion_contrast_kept(denoise, noisy, truth, low.spacing_mm[0]),
        }
    return figures


def validation_patient(bench: Bench) -> dict[str, Any]:
    return _pairs(bench, "validation")


def held_out_patient(bench: Bench) -> dict[str, Any]:
    return _pairs(bench, "test")


def phantom(bench: Bench) -> dict[str, float]:
    return study_phantom(_denoiser(bench))


STUDIES = (validation_patient, held_out_patient, phantom)
