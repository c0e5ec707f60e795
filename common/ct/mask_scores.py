"""How near a mask is to a reference mask."""

import math
from collections.abc import Sequence

import torch
from monai.metrics.utils import get_mask_edges, get_surface_distance
from torch import Tensor

SURFACE_TOLERANCE_MM = 2.0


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
    edges = get_mask_edges(mask, reference)[:2]
    distances = [torch.as_tensor(get_surface_distance(a, b, spacing=list(spacing_mm))) for a, b in (edges, edges[::-1])]
    return scores | {
        "surface_dice": float((torch.cat(distances) <= SURFACE_TOLERANCE_MM).float().mean()),
        "hd95_mm": max(float(one_way.quantile(0.95)) for one_way in distances),
        "mean_surface_distance_mm": float(torch.cat(distances).mean()),
    }
