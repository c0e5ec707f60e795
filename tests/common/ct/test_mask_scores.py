import pytest
import torch
from monai.metrics import compute_average_surface_distance, compute_hausdorff_distance

from common.ct.mask_scores import score_mask


def test_mask_scores_are_monais():
    mask, reference = torch.zeros(2, 30, 30, 20, dtype=torch.bool)
    mask[5:20, 5:20, 4:12], reference[5:25, 5:20, 4:12] = True, True
    scores, batches = score_mask(mask, reference, (1, 1, 3)), (mask[None, None], reference[None, None])
    assert (scores["dice"], scores["volume_error_percent"]) == pytest.approx((30 / 35, -25))
    assert scores["hd95_mm"] == pytest.approx(
        float(compute_hausdorff_distance(*batches, True, percentile=95, spacing=(1, 1, 3)))
    )
    assert scores["mean_surface_distance_mm"] == pytest.approx(
        float(compute_average_surface_distance(*batches, True, symmetric=True, spacing=(1, 1, 3)))
    )
    assert 0.7 < scores["surface_dice"] < 0.9
