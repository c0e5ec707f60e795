"""A denoised CT on disk, in its source's format, with a preview of what was removed."""

import math
from pathlib import Path

import numpy as np
import torch

from ..case import Untyped, plain
from ..ct.hounsfield import SOFT_TISSUE_WINDOW
from ..ct.writing import DICOM, output_kind, write_volume_file
from ..geometry import Reorientation
from ..options import choice
from ..running.preview import Panel, write_preview
from ..running.writer import OUTPUT_FORMATS, Writer, with_suffix


def _rounded(hu: torch.Tensor) -> np.ndarray:
    whole = torch.empty_like(hu, dtype=torch.int16)
    for source, target in zip(hu.split(16, 2), whole.split(16, 2), strict=True):
        target.copy_(source.round().clamp_(-32768, 32767))
    return whole.numpy()


def _preview_row(case: Untyped) -> list[Panel]:
    scan, axis = case["source"], case["image"].meta["slice_axis"]
    turn, middle = Reorientation.to_ras(scan.affine_ras, last=axis), scan.values.shape[axis] // 2
    before, after = (
        turn.apply(plain(case[key])[0].narrow(axis, middle, 1))[..., 0].float() for key in ("image", "pred")
    )
    spacing_mm = [scan.spacing_mm[other] for other in turn.order[:2]]
    noise_hu = case["measurements"]["noise_before_hu"]
    reach_hu = 10 * math.ceil(0.25 * noise_hu) if noise_hu > 1 else 50
    return [
        Panel("before, HU", before, spacing_mm, SOFT_TISSUE_WINDOW),
        Panel("after, HU", after, spacing_mm, SOFT_TISSUE_WINDOW),
        Panel("removed, HU", before - after, spacing_mm, (-reach_hu, reach_hu)),
    ]


class DenoisedWriter(Writer):
    """A volume file is int16 if its source held whole numbers, and float32 otherwise."""

    label = "denoised"

    def __init__(self, output_format: str = "same") -> None:
        self.output_format = choice("output_format", output_format, OUTPUT_FORMATS)

    def write(self, case: Untyped, stem: Path) -> tuple[Path, Path]:
        scan, hu = case["source"], plain(case["pred"])[0]
        kind, preview = output_kind(self.output_format, scan), with_suffix(stem, ".png")
        if kind == DICOM:
            from ..ct.dicom.derived_ct import write_derived_series

            output = stem
            write_derived_series(
                output, hu.numpy(), scan, "Denoised", f"Denoised by {case['made_by']}. For research use only."
            )
        else:
            output = with_suffix(stem, kind)
            values = hu.numpy() if scan.values.dtype.kind == "f" else _rounded(hu)
            case["warnings"] += write_volume_file(output, values, scan, f"HU, denoised by {case['made_by']}")
        write_preview(preview, [_preview_row(case)])
        return output, preview
