"""What is measured on a liver's masks, and when not to trust them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.transforms import MapTransform
from scipy import ndimage
from scipy.spatial.distance import pdist
from torch import Tensor

from common.case import Volume, copy_case, finite, placed, plain
from common.ct.mask_scores import score_lesions, score_mask
from common.ct.reading import slice_indices
from common.filters.separable import gaussian
from common.geometry import Reorientation
from hccfcn_loading import TUMOUR_LABEL, LiverCase

_USUAL_ML = (700, 4000)
_THINNEST_SCAN_MM = 30
_EDGE_AREA_MM2 = 300
_MOST_DISAGREEMENT_PERCENT = 5.0
_SAMPLE_MM, _RIM_MM, _VESSEL_BLUR_MM = 2.0, 4.0, 2.0


def box_of(mask: np.ndarray) -> tuple[slice, ...]:
    """A box around a mask that is laid out as files are, in two passes over it."""
    slices = np.flatnonzero(mask.T.reshape(mask.shape[2], -1).view(bool).any(axis=1))
    if not len(slices):
        return (slice(0, 0),) * 3
    along = slice(slices[0], slices[-1] + 1)
    return *ndimage.find_objects(mask[..., along].max(axis=2))[0], along


def _slice_volumes_ml(scan: Volume) -> np.ndarray:
    """The volume of a voxel in each slice."""
    indices = slice_indices(scan)
    return (np.gradient(indices) if len(indices) > 1 else np.ones(1)) * abs(np.linalg.det(scan.affine_ras)) / 1000


def _is_cut(mask: Tensor, spacing_mm: Sequence[float]) -> bool:
    faces = [(mask.select(axis, end), np.prod(spacing_mm) / spacing_mm[axis]) for axis in range(3) for end in (0, -1)]
    return any(int(face.count_nonzero()) * area_mm2 > _EDGE_AREA_MM2 for face, area_mm2 in faces)


def _longest_diameter_mm(lesion: np.ndarray, spacing_mm: Sequence[float], axial: int) -> float:
    """The longest line between two voxels' far sides within one axial slice."""
    steps_mm, longest_mm = np.delete(spacing_mm, axial), 0.0
    for section in np.moveaxis(lesion, axial, 0):
        rows = np.flatnonzero(section.any(axis=1))
        first, last = section[rows].argmax(axis=1), section.shape[1] - 1 - section[rows, ::-1].argmax(axis=1)
        ends = np.column_stack([np.tile(rows, 2), np.concatenate([first, last])])
        longest_mm = max(longest_mm, pdist(ends * steps_mm).max(initial=0))
    return float(longest_mm + steps_mm.min())


def measure_lesions(tumours: np.ndarray, scan: Volume, axial: int) -> list[dict[str, float]]:
    """Each connected piece of `tumours`, the largest first."""
    box = box_of(tumours)
    if not tumours[box].size:
        return []
    pieces, lesions = ndimage.label(tumours[box].T, np.ones((3, 3, 3)))[0].T, []
    for number, own in enumerate(ndimage.find_objects(pieces), 1):
        lesion = pieces[own] == number
        centre = np.argwhere(lesion).mean(axis=0) + [
            outer.start + inner.start for outer, inner in zip(box, own, strict=True)
        ]
        lesions.append(
            {
                "volume_ml": float(lesion.sum(axis=(0, 1)) @ _slice_volumes_ml(scan)[box[2]][own[2]]),
                "longest_axial_diameter_mm": _longest_diameter_mm(lesion, scan.spacing_mm, axial),
                "mean_hu": float(scan.values[box][own].mean(where=lesion, dtype=np.float64)),
                **dict(zip(("voxel_i", "voxel_j", "voxel_k"), map(round, centre), strict=True)),
            }
        )
    return sorted(lesions, key=lambda lesion: -lesion["volume_ml"])


def _sampled(scan: Volume, box: Sequence[slice]) -> tuple[tuple[slice, ...], list[float]]:
    """Every few voxels of `box`, and their spacing. They are not averaged, so they keep the scan's own noise."""
    strides = np.maximum(_SAMPLE_MM // np.array(scan.spacing_mm), 1).astype(int)
    return tuple(slice(side.start, side.stop, n) for side, n in zip(box, strides, strict=True)), (
        strides * scan.spacing_mm
    ).tolist()


def parenchyma_hu(liver: np.ndarray, tumours: np.ndarray | None, scan: Volume) -> np.ndarray:
    """A sample of the liver's values away from its rim and its tumours, and without its vessels and ducts.

    Those are where the blurred scan is an outlier, so the noise that is left is not cut short.
    """
    sample, spacing_mm = _sampled(scan, box_of(liver))
    hu = torch.from_numpy(scan.values[sample].astype(np.float32))
    tissue = torch.from_numpy(liver[sample] > (0 if tumours is None else tumours[sample]))
    if not tissue.any():
        return np.empty(0)
    inner = gaussian(torch.nn.functional.pad(tissue.float(), [1] * 6), _RIM_MM / 2, spacing_mm)[1:-1, 1:-1, 1:-1] > 0.97
    inner = inner if inner.any() else tissue
    blurred = gaussian(hu.clamp(-200, 400), _VESSEL_BLUR_MM, spacing_mm)[inner]
    off = (blurred - blurred.median()).abs()
    return hu[inner][off <= max(2.5 * 1.48 * float(off.median()), 1)].numpy()


def _median(values: np.ndarray) -> float | None:
    """Whole numbers are taken to be spread over their steps, so that the median does not jump by one."""
    if not len(values):
        return None
    levels, counts = np.unique(values, return_counts=True)
    return float(np.interp(0.5, (np.cumsum(counts) - counts / 2) / counts.sum(), levels))


def _fat(case: LiverCase, liver: np.ndarray) -> dict[str, Any]:
    scan = case["source"]
    parenchyma = parenchyma_hu(liver, case["tumours"].numpy() if "tumours" in case else None, scan)
    liver_hu, spleen_hu = _median(parenchyma), None
    if "spleen" in case and liver_hu is not None:
        sample, _ = _sampled(scan, box_of(spleen := case["spleen"].numpy()))
        spleen_hu = _median(scan.values[sample][spleen[sample] > 0])
    return {
        "parenchyma_median_hu": liver_hu,
        "parenchyma_sd_hu": float(parenchyma.std()) if len(parenchyma) else None,
        "spleen_median_hu": spleen_hu,
        "liver_minus_spleen_hu": None if liver_hu is None or spleen_hu is None else liver_hu - spleen_hu,
    }


def _doubts(case: LiverCase) -> list[str]:
    found, scan, doubts = case["measurements"], case["source"], []
    volume_ml, zoom = found["liver_volume_ml"], case["posture"].zoom
    if not volume_ml:
        doubts.append("No liver was found, so the mask is empty.")
    elif found["partial"]:
        doubts.append("The liver is cut off by the scan's edge, so the mask and its volume are partial.")
    elif zoom == 1 and not _USUAL_ML[0] <= volume_ml <= _USUAL_ML[1]:
        doubts.append(f"A volume of {volume_ml:.0f} ml is unusual for an adult's liver. Check the preview.")
    if (thinnest_mm := min(np.multiply(scan.values.shape, scan.spacing_mm))) < _THINNEST_SCAN_MM:
        doubts.append(f"The scan is only {thinnest_mm:.0f} mm thick, which leaves little to go by. Check the preview.")
    if (disputed := found.get("disagreement_percent", 0)) > _MOST_DISAGREEMENT_PERCENT:
        doubts.append(
            f"The mask is unsure: shifted runs disagree on {disputed:.0f} % of its volume. Check the preview."
        )
    return doubts


class MeasureLiverd(MapTransform):
    """Measures the liver, its tumours and its fat, scores them against any `label`, and says when not to trust them."""

    def __init__(self) -> None:
        super().__init__("pred")

    def __call__(self, data: LiverCase) -> LiverCase:
        case = copy_case(data)
        scan, mask = case["source"], plain(case["pred"])[0]
        box = box_of(mask.numpy())
        inside = mask.numpy()[box].view(bool)
        volume_ml = float(inside.sum(axis=(0, 1)) @ _slice_volumes_ml(scan)[box[2]])
        found: dict[str, Any] = {
            "liver_volume_ml": volume_ml,
            "liver_mean_hu": float(scan.values[box].mean(where=inside, dtype=np.float64)) if volume_ml else None,
            "partial": _is_cut(mask, scan.spacing_mm),
        }
        if "tumours" in case:
            axial = Reorientation.to_ras(case["posture"].corrected(scan.affine_ras)).order[2]
            case["lesions"] = measure_lesions(case["tumours"].numpy(), scan, axial)
            found["tumour_volume_ml"] = float(sum(lesion["volume_ml"] for lesion in case["lesions"]))
            found["tumour_count"] = len(case["lesions"])
        case["measurements"] = found | _fat(case, mask.numpy()) | case["measurements"]
        case["warnings"] += _doubts(case)
        if "label" in case:
            label = plain(case["label"])[0]
            case["measurements"] |= score_mask(mask.bool(), label > 0, scan.spacing_mm)
            if "tumours" in case and case["tumours_labelled"]:
                scores = score_lesions(case["tumours"].bool(), label == TUMOUR_LABEL, scan.spacing_mm)
                case["measurements"] |= scores
        case["result"] = {**finite(case["measurements"]), "lesions": case.get("lesions"), "warnings": case["warnings"]}
        if "image_path" in case and "tumours" in case:  # MONAI Label writes `pred` alone, as the label to correct.
            case["pred"] = placed((mask + case["tumours"])[None], scan.affine_ras)
        return case
