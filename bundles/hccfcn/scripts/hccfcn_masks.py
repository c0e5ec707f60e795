"""From the cascade's logits to masks on the scan's own grid."""

import numpy as np
import torch
from monai.transforms import MapTransform
from scipy import ndimage
from scipy.special import logit
from torch import Tensor

from common.case import copy_case, placed, plain
from common.filters.masks import box_around, filled
from common.geometry import spacing_of
from common.options import number
from hccfcn_inferer import LIVER_LOGITS, SPLEEN_LOGITS, TUMOUR_LOGITS, VOTES
from hccfcn_loading import LiverCase

_SURE_LOGIT = 6.0
_SMALLEST_PART_ML, _SMALLEST_WHOLE_ML, _SMALLEST_LESION_ML, _SMALLEST_SPLEEN_ML = 10, 100, 0.1, 10
_LEAST_CONFIDENCE = 0.9
_LESION_PEAK_LOGIT, _INNER_SPLEEN_LOGIT = 1.5, 0.5


def opened(mask: np.ndarray, radius: int) -> np.ndarray:
    """`mask` (X, Y, slices) after an opening of each slice with a disc."""
    offsets = np.arange(-radius, radius + 1)
    disc = np.hypot(offsets[:, None], offsets) <= radius + 0.5
    return ndimage.binary_opening(mask, disc[:, :, None])


def _decided(logits: Tensor, mask: np.ndarray) -> Tensor:
    """`logits`, changed to a sure value wherever their sign disagrees with `mask`."""
    wanted = torch.from_numpy(mask)
    return torch.where(wanted == (logits > 0), logits, torch.where(wanted, _SURE_LOGIT, -_SURE_LOGIT))


class KeepLiverd(MapTransform):
    """Leaves each structure's logits in `pred` positive over that structure alone.

    The liver is opened, in one piece and without holes, or nowhere. A tumour lies in it, and is neither tiny nor faint.

    Args:
        opening_voxels: the radius of the disc; 0 for no opening.
        one_piece: False keeps every piece and hole, as the paper does.
        threshold: the probability above which a voxel is liver.
        tumour_threshold: likewise.
    """

    def __init__(self, opening_voxels: int, one_piece: bool, threshold: float, tumour_threshold: float) -> None:
        super().__init__("pred")
        self.opening_voxels, self.one_piece = opening_voxels, one_piece
        self.least_logit = float(logit(number("threshold", threshold, 0.01, 0.99)))
        self.least_tumour_logit = float(logit(number("tumour_threshold", tumour_threshold, 0.01, 0.99)))

    @staticmethod
    def _credible(logits: Tensor, at_edge: np.ndarray, voxel_ml: float) -> np.ndarray:
        """The piece that is the liver. It is chosen at even odds, so that no threshold can change the choice."""
        mask = (logits > 0).numpy()
        pieces, count = ndimage.label(mask)
        labels = pieces[mask]
        volume_ml = np.bincount(labels, minlength=count + 1) * voxel_ml
        confidence = np.bincount(labels, logits[mask].sigmoid(), count + 1) * voxel_ml / volume_ml.clip(voxel_ml)
        cut = np.bincount(labels, at_edge[mask], count + 1) > 0
        large = volume_ml >= np.where(cut, _SMALLEST_PART_ML, _SMALLEST_WHOLE_ML)
        credible = large & (confidence >= _LEAST_CONFIDENCE)
        largest = int(np.argmax(volume_ml * credible))
        # Lobes that the scan's edge cuts off may be joined beyond it.
        lobes = cut & cut[largest] & (volume_ml > 0.1 * volume_ml[largest])
        return (credible & (lobes | (np.arange(count + 1) == largest)))[pieces]

    def _liver(self, logits: Tensor, at_edge: np.ndarray, voxel_ml: float) -> np.ndarray:
        liver = (logits > self.least_logit).numpy()
        liver = opened(liver, self.opening_voxels) if self.opening_voxels else liver
        if not self.one_piece:
            return liver
        pieces, count = ndimage.label(liver)
        touched = np.bincount(pieces[self._credible(logits, at_edge, voxel_ml)], minlength=count + 1) > 0
        return filled(torch.from_numpy(touched[pieces] & liver)).numpy()

    def _tumours(self, logits: Tensor, liver: np.ndarray, voxel_ml: float) -> np.ndarray:
        found = (logits > self.least_tumour_logit).numpy() & liver
        pieces, count = ndimage.label(found)
        sure = np.bincount(pieces[found], logits[found] > _LESION_PEAK_LOGIT, count + 1) > 0
        large = np.bincount(pieces[found], minlength=count + 1) * voxel_ml >= _SMALLEST_LESION_ML
        return filled(torch.from_numpy((sure & large)[pieces])).numpy()

    @staticmethod
    def _inner_spleen(logits: Tensor, voxel_ml: float) -> Tensor:
        """The largest piece, less a rim of two voxels, where it may hold fat or a neighbour."""
        box, inner = box_around(logits > _INNER_SPLEEN_LOGIT), torch.full_like(logits, -1)
        if logits[*box].numel():
            pieces, _ = ndimage.label(
                ndimage.binary_erosion((logits[*box] > _INNER_SPLEEN_LOGIT).numpy(), iterations=2)
            )
            sizes = np.bincount(pieces[pieces > 0], minlength=1)
            if sizes.max() * voxel_ml >= _SMALLEST_SPLEEN_ML:
                inner[*box][torch.from_numpy(pieces == sizes.argmax())] = 1
        return inner

    def __call__(self, data: LiverCase) -> LiverCase:
        case = copy_case(data)
        found = plain(case["pred"]).cpu().float()
        voxel_ml = float(np.prod(spacing_of(case["image"].affine))) / 1000
        kept = torch.full_like(found, -_SURE_LOGIT)
        box = box_around(found[LIVER_LOGITS] > min(self.least_logit, 0), margin=1)
        if (logits := found[:, *box]).numel():
            liver = self._liver(logits[LIVER_LOGITS], case["grid"].edge()[*box].numpy(), voxel_ml)
            above = (logits[LIVER_LOGITS] - self.least_logit).clamp(-_SURE_LOGIT, _SURE_LOGIT)
            kept[LIVER_LOGITS][*box] = _decided(above, liver)
            if len(found) > VOTES and liver.any():
                votes = logits[VOTES]
                disputed = (votes > 0.01) & (votes < 0.99)
                case["measurements"]["disagreement_percent"] = 100 * int(disputed.sum()) / int(liver.sum())
            if len(found) > TUMOUR_LOGITS:
                above = (logits[TUMOUR_LOGITS] - self.least_tumour_logit).clamp(-_SURE_LOGIT, _SURE_LOGIT)
                kept[TUMOUR_LOGITS][*box] = _decided(above, self._tumours(logits[TUMOUR_LOGITS], liver, voxel_ml))
        if len(found) > SPLEEN_LOGITS:
            spleen = found[SPLEEN_LOGITS].where(kept[LIVER_LOGITS] < 0, -_SURE_LOGIT)
            kept[SPLEEN_LOGITS] = self._inner_spleen(spleen, voxel_ml)
        case["pred"] = kept
        return case


class ToScanGridd(MapTransform):
    """Turns the logits `pred` into masks on the scan's grid: the liver in `pred`, and any `tumours` and `spleen`."""

    def __init__(self) -> None:
        super().__init__("pred")

    def __call__(self, data: LiverCase) -> LiverCase:
        case = copy_case(data)
        logits, grid = plain(case["pred"]), case["grid"]
        liver, _ = grid.positive_part(logits[LIVER_LOGITS])
        case["pred"] = placed(liver[None], case["source"].affine_ras)
        if len(logits) > SPLEEN_LOGITS:
            case["tumours"], box = grid.positive_part(logits[TUMOUR_LOGITS])
            case["tumours"][box] &= liver[box]
            case["spleen"], _ = grid.positive_part(logits[SPLEEN_LOGITS])
        return case
