"""A denoised CT on disk, in its source's format, with a preview of what was removed."""

from pathlib import Path

import numpy as np
import torch

from ..case import Case, plain
from ..ct.writing import DICOM, output_kind, write_volume_file
from ..options import choice
from ..running.preview import write_preview
from ..running.writer import OUTPUT_FORMATS, Writer, with_suffix
from .preview import preview_rows


def _rounded(hu: torch.Tensor) -> np.ndarray:
    whole = torch.empty_like(hu, dtype=torch.int16)
    for source, target in zip(hu.split(16, 2), whole.split(16, 2), strict=True):
        target.copy_(source.round().clamp_(-32768, 32767))
    return whole.numpy()


class DenoisedWriter(Writer):
    """A volume file is int16 if its source held whole numbers, and float32 otherwise."""

    label = "denoised"
    columns = ("noise_after_hu", "noise_before_hu")

    def __init__(self, output_format: str = "same") -> None:
        self.output_format = choice("output_format", output_format, OUTPUT_FORMATS)

    def write(self, case: Case, stem: Path) -> tuple[Path, Path]:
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
        write_preview(preview, preview_rows(case), self.title(stem, case["measurements"]))
        return output, preview
