"""A denoiser on Mayo's pairs and on simulated phantoms."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from scipy.optimize import brentq
from torch import Tensor

from common.case import path_of
from common.ct.reading import read_ct
from common.denoising.scores.detail import Denoiser, lesion_contrast_kept
from common.denoising.scores.noise import hu_bias, noise_sd, spectrum_distance, tiles, uniform_tiles
from common.denoising.scores.phantom_study import study_phantom
from common.denoising.scores.quality import score_slices
from common.denoising.slices import as_slices
from common.formats.datalist import read_split
from common.formats.files import split_name
from common.geometry import Reorientation

from .bench import Bench

DENOISERS = ("mdcnn", "attunet", "edgan")


def denoiser_of(bench: Bench) -> Denoiser:
    """The bundle's inferer and network, on slices (slices, X, Y)."""
    evaluator = bench.workflow().evaluator
    denoise = partial(evaluator.inferer, network=evaluator.network.eval())
    return torch.no_grad()(lambda slices: denoise(slices.movedim(0, 2)[None, None])[0, 0].movedim(2, 0))


def pairs(bench: Bench, split: str) -> Iterator[tuple[str, Tensor, Tensor, float]]:
    """Each series' name, its quarter-dose and full-dose slices in RAS order, and its pixel size."""
    for case in read_split(bench.data / "ldct" / "datalist.json", split, ["label"]):
        scans = [read_ct(case["image"]), read_ct(case["label"])]
        turn = Reorientation.to_ras(scans[0].affine_ras, last=2)
        noisy, truth = (as_slices(turn.apply(torch.from_numpy(scan.values))[None], 2) for scan in scans)
        yield split_name(path_of(case["image"]))[0].removesuffix("_low"), noisy, truth, scans[0].spacing_mm[0]


def score_result(denoised: Tensor, truth: Tensor) -> dict[str, float]:
    """Fidelity, and the level and texture of the noise against the full dose's in the same uniform tissue."""
    uniform = uniform_tiles(truth)
    return {
        **score_slices(denoised, truth),
        "bias_hu": hu_bias(denoised, truth),
        "noise_ratio": noise_sd(denoised, uniform) / noise_sd(truth, uniform),
        "spectrum_distance": spectrum_distance(tiles(denoised)[uniform], tiles(truth)[uniform]),
    }


def full_dose_strength(noisy: Tensor, denoised: Tensor, truth: Tensor) -> float:
    """The `--strength` that leaves as much noise as the full dose has."""
    uniform = uniform_tiles(truth)
    return brentq(lambda share: noise_sd(torch.lerp(noisy, denoised, share), uniform) - noise_sd(truth, uniform), 0, 1)


def score_denoiser(denoise: Denoiser, noisy: Tensor, truth: Tensor, pixel_mm: float) -> dict[str, float]:
    denoised = denoise(noisy)
    kept = lesion_contrast_kept(lambda slices: denoised if slices is noisy else denoise(slices), noisy, truth, pixel_mm)
    return {**score_result(denoised, truth), "lesion_contrast_kept": kept}


def _patient(bench: Bench, split: str) -> dict[str, Any]:
    denoise = denoiser_of(bench)
    return {
        name: score_denoiser(denoise, noisy, truth, pixel_mm)
        | {f"input_{key}": value for key, value in score_result(noisy, truth).items()}
        for name, noisy, truth, pixel_mm in pairs(bench, split)
    }


def validation_patient(bench: Bench) -> dict[str, Any]:
    return _patient(bench, "validation")


def held_out_patient(bench: Bench) -> dict[str, Any]:
    return _patient(bench, "test")


def phantom(bench: Bench) -> dict[str, float]:
    return study_phantom(denoiser_of(bench))
