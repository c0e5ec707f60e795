"""A susceptibility map on disk: NIfTI in ppm, a sidecar and a preview; from phase, a BIDS derivative."""

import csv
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from .. import __version__
from ..case import Untyped, plain
from ..errors import Refusal
from ..formats.atomic import write_json
from ..formats.nifti import write_nifti
from ..options import choice
from ..running.preview import centre_of, three_planes, write_preview
from ..running.writer import OUTPUT_FORMATS, Writer, with_suffix
from .field_units import units_per_ppm

_WINDOW_PPM, _FIELD_WINDOW_PPM = (-0.15, 0.15), (-0.05, 0.05)
_NOT_BIDS = ("*.png", "*.csv", "report.json")


class SusceptibilityWriter(Writer):
    label = "Chimap"

    def __init__(self, method: str, output_format: str = "same") -> None:
        if choice("output_format", output_format, OUTPUT_FORMATS) == "dicom":
            raise Refusal("--output_format dicom needs a DICOM source, and a field map is NIfTI. Give same or nifti.")
        self.method = str(method).lower()

    def stem(self, name: str, copy: str) -> str:
        return super().stem(name, copy.replace("_", "_desc-") if Path(name).name.startswith("sub-") else copy)

    def _sibling(self, stem: Path, suffix: str) -> Path:
        return stem.with_name(stem.name.removesuffix(self.label) + suffix)

    def _write_steps(self, case: Untyped, stem: Path) -> None:
        source, steps, strength_t = case["source"], case["steps"], case["acquisition"].field_strength
        mask, field = self._sibling(stem, "mask"), self._sibling(stem, "fieldmap")
        write_nifti(with_suffix(mask, ".nii.gz"), steps["mask"].byte().numpy(), source, "where the map holds")
        write_json(with_suffix(mask, ".json"), {"Type": "Brain"})
        # BIDS keeps field maps in a folder of their own, and in Hz.
        if stem.parent.name == "anat":
            field = stem.parent.with_name("fmap") / field.name
            field.parent.mkdir()
        field_hz = steps["field_ppm"] * units_per_ppm("Hz", strength_t)
        write_nifti(with_suffix(field, ".nii.gz"), field_hz.numpy(), source, "tissue field in Hz")
        description = "The tissue field, after background removal by V-SHARP."
        write_json(
            with_suffix(field, ".json"),
            {"Units": "Hz", "MagneticFieldStrength": strength_t, "Description": description},
        )

    def write(self, case: Untyped, stem: Path) -> tuple[Path, Path]:
        chi_ppm, source = plain(case["pred"])[0], case["source"]
        output, preview = with_suffix(stem, ".nii.gz"), with_suffix(stem, ".png")
        write_nifti(output, chi_ppm.numpy(), source, f"susceptibility in ppm, {case['made_by']}")
        region = Path(case["reference_path"]).name if "reference_path" in case else "the whole brain mask"
        sidecar = {
            "Units": "ppm",
            "Reference": f"mean over {region}",
            "Method": self.method,
            "B0DirectionRAS": case["b0_ras"].tolist(),
            "SkullStripped": True,
            "Software": case["made_by"],
        }
        write_json(with_suffix(stem, ".json"), sidecar)
        if "region_means" in case:
            with self._sibling(stem, "regions.csv").open("w", newline="", encoding="utf-8") as stream:
                csv.writer(stream).writerows([("label", "voxels", "mean_ppm", "sd_ppm"), *case["region_means"]])
        planes = partial(three_planes, affine_ras=source.affine_ras, centre=centre_of(chi_ppm != 0))
        rows = [planes(chi_ppm, caption="map, ppm", window=_WINDOW_PPM)]
        if steps := case.get("steps"):
            self._write_steps(case, stem)
            rows[:0] = [
                planes(
                    steps["phase"], caption="last echo's phase, and mask", window=(-3.14, 3.14), outline=steps["mask"]
                ),
                planes(steps["field_ppm"], caption="tissue field, ppm", window=_FIELD_WINDOW_PPM),
            ]
        write_preview(preview, rows)
        return output, preview

    def summarise(self, entries: Sequence[Mapping[str, Any]], output_dir: Path) -> None:
        """Describe a BIDS derivative, unless the folder is already described: it may be the raw data set itself."""
        if not any(re.match(r"sub-[^/]+/", entry["output"] or "") for entry in entries):
            return
        if not (path := output_dir / "dataset_description.json").exists():
            generated_by = [{"Name": "tomobundles", "Version": __version__, "Description": "marcnn"}]
            write_json(
                path,
                {
                    "Name": "Susceptibility maps",
                    "BIDSVersion": "1.10.0",
                    "DatasetType": "derivative",
                    "GeneratedBy": generated_by,
                },
            )
        if not (path := output_dir / ".bidsignore").exists():
            path.write_text("\n".join(_NOT_BIDS) + "\n", encoding="utf-8")
