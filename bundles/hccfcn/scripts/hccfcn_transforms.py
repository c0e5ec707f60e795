"""From a CT file to the cascade's input, and from its logits to a mask on the scan's own grid."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.transforms import MapTransform
from scipy import ndimage
from scipy.special import logit
from torch import Tensor

from common.case import Untyped, Volume, copy_untyped, finite, placed, plain
from common.ct.loading import LoadCtd
from common.ct.mask_scores import score_mask
from common.ct.reading import read_volume_file, slice_indices
from common.ct.simulation.abdomen_scan import liver_scan
from common.errors import Refusal
from common.filters.resampling import WorkingGrid
from common.formats.volume import on_grid_of
from common.geometry import shear_of, spacing_of
from common.options import number

_SURE_LOGIT = 6.0
_SMALLEST_PART_ML, _SMALLEST_WHOLE_ML, _USUAL_ML = 10, 150, (700, 4000)
_LEAST_CONFIDENCE = 0.9
_THINNEST_SCAN_MM = 30
_LARGEST_WORKING_GRID = 1 << 27
_EDGE_AREA_MM2 = 300


class LoadLiverCased(LoadCtd):
    """Loads a CT whose `label`, if any, is a mask. Labels 1 and 2, liver and tumour in LiTS, both count as liver."""

    def simulate(self, case: Untyped) -> tuple[Volume, Tensor]:
        hu, liver, affine_ras = liver_scan(case["phantom"])
        return Volume("phantom", hu.numpy(), affine_ras), liver

    def read_label(self, label: Any, scan: Volume) -> Tensor:
        mask = read_volume_file(label)
        # Some of LiTS's labels have a blank geometry, and lie voxel for voxel on their scans.
        if mask.values.shape == scan.values.shape and (
            mask.doubt or (np.allclose(mask.spacing_mm, 1) and not np.allclose(scan.spacing_mm, 1))
        ):
            mask.affine_ras = scan.affine_ras
        values = on_grid_of(scan, mask)
        highest = float(values.max())
        if not (values.min() >= 0 and (highest <= 2 or not ((values > 0) & (values < highest)).any())):
            raise Refusal(
                f"{label} has labels up to {highest:g}, so which is the liver is unknown. "
                "Give a mask with 1 for liver and 2 for tumour."
            )
        return values > 0.5


class ToWorkingGridd(MapTransform):
    """Clips `image` to `window_hu` and resamples it, upright, to `spacing_mm`; None keeps the scan's spacing."""

    def __init__(self, spacing_mm: Sequence[float] | None, window_hu: Sequence[float]) -> None:
        super().__init__("image")
        self.spacing_mm, self.window_hu = spacing_mm, window_hu

    def __call__(self, data: Mapping[Hashable, Any]) -> Untyped:
        case = copy_untyped(data)
        scan, image = case["source"], case["image"]
        if scan.doubt is not None:
            raise Refusal(
                f"{scan.path}: {scan.doubt}, so left and right are unknown. Correct its header, or convert it again."
            )
        # Only MONAI Label sets image_path. Its writer would straighten the affine, and so misplace the mask.
        if "image_path" in case and shear_of(scan.affine_ras) > 0.1:
            raise Refusal(
                f"{scan.path} is sheared by a tilted gantry, which MONAI Label cannot write. Resample it first."
            )
        indices = slice_indices(scan)
        if (np.diff(indices) != 1).any():
            case["warnings"].append("The slices are unevenly spaced; the scan was resampled from their true positions.")
        grid = WorkingGrid(image.shape[1:], scan.affine_ras, self.spacing_mm, indices)
        if np.prod(grid.shape, dtype=float) > _LARGEST_WORKING_GRID and self.spacing_mm is not None:
            raise Refusal(f"{scan.path} ({scan.describe_grid()}) spans more than any body. Correct its voxel spacing.")
        case["image"] = placed(grid.resample(plain(image)[0], self.window_hu)[None], grid.affine_ras, like=image)
        case["grid"] = grid
        return case


def opened(mask: np.ndarray, radius: int) -> np.ndarray:
    """`mask` (X, Y, slices) after an opening of each slice with a disc."""
    offsets = np.arange(-radius, radius + 1)
    disc = np.hypot(offsets[:, None], offsets) <= radius + 0.5
    return ndimage.binary_opening(mask, disc[:, :, None])


class KeepLiverd(MapTransform):
    """Leaves the logits `pred` positive over the liver alone: opened, in one piece, without holes, or nowhere.

    Args:
        opening_voxels: the radius of the disc; 0 for no opening.
        one_piece: False keeps every piece and hole, as the paper does.
        threshold: the probability above which a voxel is liver.
    """

    def __init__(self, opening_voxels: int, one_piece: bool = True, threshold: float = 0.5) -> None:
        super().__init__("pred")
        self.opening_voxels, self.one_piece = opening_voxels, one_piece
        self.least_logit = float(logit(number("threshold", threshold, 0.01, 0.99)))

    @staticmethod
    def _liver(mask: np.ndarray, probability: np.ndarray, at_edge: np.ndarray, voxel_ml: float) -> np.ndarray:
        pieces, count = ndimage.label(mask)
        labels = pieces[mask]
        volume_ml = np.bincount(labels, minlength=count + 1) * voxel_ml
        confidence = np.bincount(labels, probability[mask], count + 1) * voxel_ml / volume_ml.clip(voxel_ml)
        cut = np.bincount(labels, at_edge[mask], count + 1) > 0
        credible = (volume_ml >= np.where(cut, _SMALLEST_PART_ML, _SMALLEST_WHOLE_ML)) & (
            confidence >= _LEAST_CONFIDENCE
        )
        largest = int(np.argmax(volume_ml * credible))
        # Lobes that the scan's edge cuts off may be joined beyond it.
        lobes = cut & cut[largest] & (volume_ml > 0.1 * volume_ml[largest])
        kept = credible & (lobes | (np.arange(count + 1) == largest))
        outside, _ = ndimage.label(np.pad(~kept[pieces], 1, constant_values=True))
        return outside[1:-1, 1:-1, 1:-1] != outside[0, 0, 0]

    def __call__(self, data: Mapping[Hashable, Any]) -> Untyped:
        case = copy_untyped(data)
        logits = (plain(case["pred"])[0].cpu().float() - self.least_logit).clamp(-_SURE_LOGIT, _SURE_LOGIT)
        for box in ndimage.find_objects((logits > 0).numpy().view(np.uint8)):
            inside = logits[box]
            found = (inside > 0).numpy()
            liver = opened(found, self.opening_voxels) if self.opening_voxels else found
            if self.one_piece:
                voxel_ml = float(np.prod(spacing_of(case["image"].affine))) / 1000
                liver = self._liver(
                    liver, (inside + self.least_logit).sigmoid().numpy(), case["grid"].edge()[box].numpy(), voxel_ml
                )
            changed = torch.from_numpy(liver != found)
            inside[changed] = torch.where(torch.from_numpy(liver), _SURE_LOGIT, -_SURE_LOGIT)[changed]
        case["pred"] = logits[None]
        return case


class ToScanGridd(MapTransform):
    """Turns the logits `pred` into a uint8 mask on the scan's grid, measures it, and says when not to trust it."""

    def __init__(self) -> None:
        super().__init__("pred")

    @staticmethod
    def _is_cut(mask: Tensor, spacing_mm: Sequence[float]) -> bool:
        faces = [
            (mask.select(axis, end), np.prod(spacing_mm) / spacing_mm[axis]) for axis in range(3) for end in (0, -1)
        ]
        return any(int(face.count_nonzero()) * area_mm2 > _EDGE_AREA_MM2 for face, area_mm2 in faces)

    def __call__(self, data: Mapping[Hashable, Any]) -> Untyped:
        case = copy_untyped(data)
        scan, warnings = case["source"], case["warnings"]
        mask, box = case["grid"].positive_part(plain(case["pred"])[0])
        indices = slice_indices(scan)
        thickness = np.gradient(indices) if len(indices) > 1 else np.ones(1)
        inside = mask[box].numpy().view(bool)
        volume_ml = float(inside.sum(axis=(0, 1)) @ thickness[box[2]] * abs(np.linalg.det(scan.affine_ras)) / 1000)
        partial = self._is_cut(mask, scan.spacing_mm)
        mean_hu = float(scan.values[box].mean(where=inside, dtype=np.float64)) if volume_ml else None
        if not volume_ml:
            warnings.append("No liver was found, so the mask is empty.")
        elif partial:
            warnings.append("The liver is cut off by the scan's edge, so the mask and its volume are partial.")
        elif not _USUAL_ML[0] <= volume_ml <= _USUAL_ML[1]:
            warnings.append(f"A volume of {volume_ml:.0f} ml is unusual for an adult's liver. Check the preview.")
        if (thinnest_mm := min(np.multiply(mask.shape, scan.spacing_mm))) < _THINNEST_SCAN_MM:
            warnings.append(
                f"The scan is only {thinnest_mm:.0f} mm thick, which leaves little to go by. Check the preview."
            )
        case["measurements"] |= {"liver_volume_ml": volume_ml, "liver_mean_hu": mean_hu, "partial": partial}
        if "label" in case:
            case["measurements"] |= score_mask(mask.bool(), plain(case["label"])[0], scan.spacing_mm)
        case["pred"] = placed(mask[None], scan.affine_ras)
        case["result"] = {**finite(case["measurements"]), "warnings": warnings}  # MONAI Label replies with this.
        return case
