"""How near a mask is to a reference mask."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from monai.metrics import compute_average_surface_distance, compute_hausdorff_distance, compute_surface_dice
from scipy import ndimage
from torch import Tensor

from ..filters.masks import box_around

SURFACE_TOLERANCE_MM, COUNTED_LESION_ML = 2.0, 1.0


def dice(mask: Tensor, reference: Tensor) -> float:
    """1 when both are empty."""
    total = int(mask.count_nonzero() + reference.count_nonzero())
    return 2 * int(torch.logical_and(mask, reference).count_nonzero()) / total if total else 1.0


def score_mask(mask: Tensor, reference: Tensor, spacing_mm: Sequence[float]) -> dict[str, float]:
    """Overlap, volume and surface figures of two boolean masks (X, Y, Z). Those that need both are NaN without both.

    Distances run between the centres of surface voxels. HD95 is the larger of the two directions' 95th percentiles.
    """
    ours, theirs = int(mask.count_nonzero()), int(reference.count_nonzero())
    error = 100 * (ours / theirs - 1) if theirs else math.nan
    scores = {"dice": dice(mask, reference), "volume_error_percent": error, "absolute_volume_error_percent": abs(error)}
    if not (ours and theirs):
        return scores | dict.fromkeys(("surface_dice", "hd95_mm", "mean_surface_distance_mm"), math.nan)
    box = box_around(mask | reference, margin=1)
    pair, spacing = (mask[None, None, *box], reference[None, None, *box]), list(spacing_mm)
    return scores | {
        "surface_dice": float(compute_surface_dice(*pair, [SURFACE_TOLERANCE_MM], True, spacing=spacing)),
        "hd95_mm": float(compute_hausdorff_distance(*pair, True, percentile=95, spacing=spacing)),
        "mean_surface_distance_mm": float(compute_average_surface_distance(*pair, True, True, spacing=spacing)),
    }


def score_lesions(mask: Tensor, reference: Tensor, spacing_mm: Sequence[float]) -> dict[str, float]:
    """Dice if `reference` has tumours, and otherwise the volume that was falsely found.

    Of its lesions of `COUNTED_LESION_ML` or more, one is found if `mask` covers a tenth of it.
    """
    voxel_ml = math.prod(spacing_mm) / 1000
    if not reference.any():
        return {"false_tumour_ml": int(mask.count_nonzero()) * voxel_ml}
    box = box_around(reference)
    lesions, count = ndimage.label(reference[*box].numpy(), np.ones((3, 3, 3)))
    sizes, covered = (np.bincount(part, minlength=count + 1)[1:] for part in (lesions.ravel(), lesions[mask[*box]]))
    counted = sizes * voxel_ml >= COUNTED_LESION_ML
    return {
        "tumour_dice": dice(mask, reference),
        "lesions_labelled": int(counted.sum()),
        "lesions_found": int((counted & (covered >= 0.1 * sizes)).sum()),
    }
