"""A liver's masks on disk, with a table of its lesions and a preview."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from common.case import Volume, plain
from common.ct.hounsfield import SOFT_TISSUE_WINDOW
from common.ct.writing import DICOM, output_kind, write_volume_file
from common.errors import Refusal
from common.formats.dicom.stack import DicomStack
from common.geometry import Reorientation
from common.options import choice
from common.running.preview import OUTLINES_RGB, Panel, three_planes, write_preview
from common.running.writer import OUTPUT_FORMATS, Writer, with_suffix
from hccfcn_loading import LiverCase
from hccfcn_measuring import box_of

_CODES = {"liver": ("10200004", "SCT", "Liver"), "tumours": ("108369006", "SCT", "Neoplasm")}
_RTSTRUCT, _LEVELS = "rtstruct", (0.85, 0.5, 0.2)
_SCORES = ("dice", "error", "hd95", "distance")


def _write_mask(path: Path, structure: str, mask: torch.Tensor, scan: Volume, made_by: str) -> list[str]:
    if path.suffix != ".dcm":
        return write_volume_file(path, mask.numpy(), scan, f"{structure}, {made_by}")
    from pydicom.sr.coding import Code

    from common.ct.dicom.segmentation import ABNORMALITY, ANATOMY, write_segmentation

    category = ANATOMY if structure == "liver" else ABNORMALITY
    write_segmentation(path, mask.numpy(), scan, Code(*_CODES[structure]), made_by, category)
    return []


def _write_contours(path: Path, masks: list[torch.Tensor], scan: Volume, made_by: str) -> None:
    from common.ct.dicom.structure_set import write_structure_set

    parts = zip(("Liver", "Tumours"), masks, ("ORGAN", "GTV"), OUTLINES_RGB, strict=False)
    write_structure_set(path, {name: (mask.numpy(), kind, rgb) for name, mask, kind, rgb in parts}, scan, made_by)


def _preview_rows(case: LiverCase, masks: list[torch.Tensor]) -> list[list[Panel]]:
    """Three levels through the liver, then three planes through its largest tumour or its middle."""
    scan = case["source"]
    affine, hu = case["posture"].corrected(scan.affine_ras), torch.from_numpy(scan.values)
    turn, box = Reorientation.to_ras(affine), list(box_of(masks[0].numpy()))
    box = box if box[0].stop else [slice(0, n) for n in hu.shape]

    def planes(caption: str, at: list[int]) -> list[Panel]:
        return three_planes(hu, affine, at, caption, SOFT_TISSUE_WINDOW, masks)

    def level(share: float) -> list[int]:
        shares = {turn.order[2]: 1 - share if turn.reverse[2] else share}
        return [side.start + int(shares.get(axis, 0.5) * (side.stop - side.start)) for axis, side in enumerate(box)]

    levels = [planes(f"{share:.0%} up the liver, HU", level(share))[0] for share in _LEVELS]
    if lesions := case.get("lesions"):
        return [levels, planes("largest tumour, HU", [int(lesions[0][f"voxel_{axis}"]) for axis in "ijk"])]
    return [levels, planes("liver, HU", level(0.68))]


class LiverWriter(Writer):
    label = "liver"
    table = "liver_volumes.csv"
    columns = ("liver_volume_ml", "liver_mean_hu", "partial", "tumour_volume_ml", "tumour_count")
    means_leave_out = "empty or partial livers"

    def __init__(self, output_format: str = "same") -> None:
        self.output_format = choice("output_format", output_format, (*OUTPUT_FORMATS, _RTSTRUCT))

    def for_means(self, measurements: Mapping[str, Any]) -> Mapping[str, Any]:
        """Scores against a label always count: a liver that was missed must lower them."""
        if measurements.get("liver_volume_ml") and not measurements["partial"]:
            return measurements
        return {name: value for name, value in measurements.items() if any(word in name for word in _SCORES)}

    def write(self, case: LiverCase, stem: Path) -> tuple[Path, Path]:
        scan, made_by = case["source"], case["made_by"]
        masks = [plain(case["pred"])[0], *([case["tumours"]] if "tumours" in case else [])]
        kind = DICOM if self.output_format == _RTSTRUCT else output_kind(self.output_format, scan)
        if kind == DICOM and not isinstance(scan.header, DicomStack):
            raise Refusal(
                f"{scan.path} is not DICOM, so a SEG or a structure set would have no images to refer to. "
                "Give --output_format same."
            )
        suffix = ".dcm" if kind == DICOM else kind
        output, preview = with_suffix(stem, suffix), with_suffix(stem, ".png")
        if self.output_format == _RTSTRUCT:
            _write_contours(output, masks, scan, made_by)
        else:
            case["warnings"] += _write_mask(output, "liver", masks[0], scan, made_by)
            for tumours in masks[1:]:
                _write_mask(self.sibling(stem, f"tumours{suffix}"), "tumours", tumours, scan, made_by)
        if lesions := case.get("lesions"):
            with self.sibling(stem, "lesions.csv").open("w", newline="", encoding="utf-8") as stream:
                rows = [[round(value, 3) for value in lesion.values()] for lesion in lesions]
                csv.writer(stream).writerows([lesions[0], *rows])
        write_preview(preview, _preview_rows(case, masks), self.title(stem, case["measurements"]))
        return output, preview
