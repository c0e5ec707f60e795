"""A denoised scan's preview: a slice and a reformat, before and after, in the window that suits what it holds."""

import math

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..case import Case, plain
from ..ct.hounsfield import SOFT_TISSUE_WINDOW
from ..geometry import Reorientation
from ..running.preview import Panel

WINDOWS = {"soft tissue": SOFT_TISSUE_WINDOW, "lung": (-1350, 150), "brain": (0, 80), "bone": (-500, 1300)}
_LARGEST_HEAD_CM2 = 400


def window_for(hu: Tensor, spacing_mm: list[float]) -> str:
    """The name of the window for one slice."""
    step = max(round(2 / max(spacing_mm)), 1)
    coarse = torch.nn.functional.avg_pool2d(hu[None], step, ceil_mode=True)[0].numpy()
    body, bone = ndimage.binary_fill_holes(coarse > -400), coarse > 250
    if not body.any():
        return "soft tissue"
    if np.mean(coarse[body] < -500) > 0.15:
        return "lung"
    enclosed = ndimage.binary_fill_holes(bone) & (coarse > 0) & (coarse < 60)
    if body.sum() * step**2 * math.prod(spacing_mm) / 100 < _LARGEST_HEAD_CM2 and enclosed.sum() > 0.3 * body.sum():
        return "brain"
    return "bone" if bone.sum() > 0.25 * body.sum() else "soft tissue"


def preview_rows(case: Case) -> list[list[Panel]]:
    scan, axis = case["source"], case["image"].meta["slice_axis"]
    turn, noise_hu = Reorientation.to_ras(scan.affine_ras, last=axis), case["measurements"]["noise_before_hu"]
    reach_hu = 10 * math.ceil(0.25 * noise_hu) if noise_hu > 1 else 50
    right_to_left = Reorientation.to_ras(scan.affine_ras).order[0] == turn.order[0]
    sides = "" if scan.doubt else "RL" if right_to_left else "AP"

    def cut(across: int) -> tuple[Tensor, Tensor, list[float]]:
        stored = turn.order[across]
        before, after = (
            turn.apply(plain(hu)[0].narrow(stored, scan.values.shape[stored] // 2, 1)).squeeze(across).float()
            for hu in (case["image"], case["pred"])
        )
        return before, after, [scan.spacing_mm[other] for other in turn.order if other != stored]

    def row(view: str, window: str, before: Tensor, after: Tensor, spacing_mm: list[float]) -> list[Panel]:
        return [
            Panel(f"{view} before, {window}, HU", before, spacing_mm, WINDOWS[window], sides=sides),
            Panel(f"{view} after, {window}, HU", after, spacing_mm, WINDOWS[window], sides=sides),
            Panel("removed, HU", before - after, spacing_mm, (-reach_hu, reach_hu), sides=sides),
        ]

    middle = cut(2)
    window = window_for(*middle[1:])
    rows = [row("slice", window, *middle)]
    if window in ("lung", "bone"):
        rows.append(row("slice", "soft tissue", *middle))
    return [*rows, row("reformat", window, *cut(1))] if scan.values.shape[axis] > 2 else rows
