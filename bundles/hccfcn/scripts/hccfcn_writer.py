"""A liver mask on disk, its preview, and the cohort's table."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from common.case import Untyped, plain
from common.ct.hounsfield import SOFT_TISSUE_WINDOW
from common.ct.writing import DICOM, output_kind, write_volume_file
from common.errors import Refusal
from common.formats.atomic import replacing
from common.formats.dicom.stack import DicomStack
from common.options import choice
from common.running.preview import centre_of, three_planes, write_preview
from common.running.writer import OUTPUT_FORMATS, Writer, with_suffix

TABLE = "liver_volumes.csv"


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return round(value, 4)
    # A spreadsheet would run a file name that starts like a formula.
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


class LiverWriter(Writer):
    label = "liver"
    summaries = (TABLE,)

    def __init__(self, output_format: str = "same") -> None:
        self.output_format = choice("output_format", output_format, OUTPUT_FORMATS)

    def write(self, case: Untyped, stem: Path) -> tuple[Path, Path]:
        scan, mask = case["source"], plain(case["pred"])[0]
        kind, preview = output_kind(self.output_format, scan), with_suffix(stem, ".png")
        output = with_suffix(stem, ".dcm" if kind == DICOM else kind)
        if kind != DICOM:
            case["warnings"] += write_volume_file(output, mask.numpy(), scan, f"liver, {case['made_by']}")
        elif isinstance(scan.header, DicomStack):
            from pydicom.sr.coding import Code

            from common.ct.dicom.segmentation import write_segmentation

            write_segmentation(output, mask.numpy(), scan, Code("10200004", "SCT", "Liver"), case["made_by"])
        else:
            raise Refusal(
                f"{scan.path} is not DICOM, so a SEG would have no images to refer to. Give --output_format same."
            )
        planes = three_planes(
            torch.from_numpy(scan.values), scan.affine_ras, centre_of(mask), "HU", SOFT_TISSUE_WINDOW, mask
        )
        write_preview(preview, [planes])
        return output, preview

    def summarise(self, entries: Sequence[Mapping[str, Any]], output_dir: Path) -> None:
        rows = [
            {
                **{key: entry[key] for key in ("input", "status", "output")},
                **entry["measurements"],
                "notes": " ".join(filter(None, [entry["message"], *entry["warnings"]])),
            }
            for entry in entries
            if entry["status"] != "ignored"
        ]
        columns = ["input", "status", "output", "liver_volume_ml", "liver_mean_hu", "partial"]
        columns += [*{key: None for row in rows for key in row if key not in (*columns, "notes")}, "notes"]
        with (
            replacing(output_dir / TABLE) as draft,
            draft.open("w", newline="", encoding="utf-8", errors="backslashreplace") as stream,
        ):
            table = csv.DictWriter(stream, columns)
            table.writeheader()
            table.writerows({key: _cell(value) for key, value in row.items()} for row in rows)
