"""A susceptibility map on disk: NIfTI in ppm, a sidecar and a preview; from phase, a BIDS derivative."""

import csv
import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import __version__
from ..case import FileSet, Listing, path_of, plain
from ..errors import Refusal
from ..formats.atomic import replacing, write_json
from ..formats.nifti import write_nifti
from ..formats.sidecar import read_sidecar
from ..options import choice
from ..running.ledger import Record
from ..running.preview import centre_of, three_planes, write_preview
from ..running.writer import OUTPUT_FORMATS, Writer, with_suffix
from .case import QsmCase
from .field_units import units_per_ppm

_WINDOW_PPM, _FIELD_WINDOW_PPM = (-0.15, 0.15), (-0.05, 0.05)
_NOT_BIDS = ("*.png", "*.csv", "report.json", "index.html")


class SusceptibilityWriter(Writer):
    label = "Chimap"
    columns = ("chi_sd_ppm", "mask_volume_ml")

    def __init__(self, output_format: str = "same") -> None:
        if choice("output_format", output_format, OUTPUT_FORMATS) == "dicom":
            raise Refusal("--output_format is dicom, but susceptibility maps are written as NIfTI. Give same or nifti.")

    def stem(self, name: str, copy: str) -> str:
        return super().stem(name, copy.replace("_", "_desc-") if Path(name).name.startswith("sub-") else copy)

    def still_holds(self, listing: Listing, record: Record) -> bool:
        """Format 1 mixed up --regions and --reference, knew no ImagingFrequency, and had other steps from phase."""
        if record.format > 1 or "image" not in listing:
            return record.format > 1 or not listing.get("from_phase")
        tabled = any(name.endswith("regions.csv") for name in record.files)
        unchanged = not isinstance(listing["image"], FileSet) and "imagingfrequency" not in read_sidecar(
            path_of(listing["image"])
        )
        return unchanged and tabled == ("regions" in listing)

    def _write_stages(self, case: QsmCase, stem: Path) -> None:
        stages, strength_t = case["stages"], case["acquisition"].field_strength or math.nan
        hz, in_hz = units_per_ppm("Hz", strength_t), {"Units": "Hz", "MagneticFieldStrength": strength_t}
        images: dict[str, tuple[Tensor, str, dict[str, Any]]] = {
            "mask": (stages["mask"], "Where the map holds.", {"Type": "Brain"}),
            "desc-brain_mask": (stages["brain"], "The brain, whatever its phase.", {"Type": "Brain"}),
            "desc-quality_probseg": (stages["quality"], "The phase's quality: 1 if smooth, 0 in noise.", {}),
            "fieldmap": (stages["field_ppm"] * hz, "The tissue field, without the background.", in_hz),
            "desc-total_fieldmap": (stages["total_ppm"] * hz, "The total field.", in_hz),
        }
        if "r2star" in stages:
            images["R2starmap"] = stages["r2star"], "R2*, by a weighted log-linear fit.", {"Units": "1/s"}
        in_bids = stem.parent.name == "anat"
        for ending in ("magnitude", "desc-total_magnitude")[: 1 + in_bids]:  # BIDS wants one for each field map.
            images[ending] = stages["magnitude"] * stages["brain"], "The first echo's magnitude.", {}
        for ending, (values, description, stated) in images.items():
            # BIDS allows one `desc`, and a second scan of one name has used it.
            path = self.sibling(stem, ending)
            path = path.with_name(re.sub(r"(_desc-\d+)_desc-", r"\1", path.name))
            if in_bids and ending.endswith(("fieldmap", "magnitude")):
                path = stem.parent.with_name("fmap") / path.name
                path.parent.mkdir(exist_ok=True)
            stored = values.byte() if values.dtype == torch.bool else values
            write_nifti(with_suffix(path, ".nii.gz"), stored.numpy(), case["source"], description)
            write_json(with_suffix(path, ".json"), {"Description": description, "SkullStripped": True, **stated})

    def write(self, case: QsmCase, stem: Path) -> tuple[Path, Path]:
        chi_ppm, source, acquisition = plain(case["pred"])[0], case["source"], case["acquisition"]
        output, preview = with_suffix(stem, ".nii.gz"), with_suffix(stem, ".png")
        write_nifti(output, chi_ppm.numpy(), source, f"susceptibility in ppm, {case['made_by']}")
        sidecar = {
            "Units": "ppm",
            "Reference": f"mean over {case.get('reference_name', 'the whole brain mask')}",
            "Method": case["method"],
            "B0DirectionRAS": case["b0_ras"].tolist(),
            "EchoTimes": acquisition.echo_times,
            "ImagingFrequency": acquisition.field_strength and units_per_ppm("Hz", acquisition.field_strength),
            "PhaseSign": case.get("phase_sign"),
            "Steps": [*case.get("steps", ()), f"dipole inversion by {case['method']}"],
            "SkullStripped": True,
            "Software": case["made_by"],
        }
        write_json(with_suffix(stem, ".json"), {key: value for key, value in sidecar.items() if value is not None})
        if "region_means" in case:
            with self.sibling(stem, "regions.csv").open("w", newline="", encoding="utf-8") as stream:
                csv.writer(stream).writerows([("label", "voxels", "mean_ppm", "sd_ppm"), *case["region_means"]])
        planes = partial(three_planes, affine_ras=source.affine_ras, centre=centre_of(chi_ppm != 0))
        rows = [planes(chi_ppm, caption="map, ppm", window=_WINDOW_PPM)]
        if stages := case.get("stages"):
            self._write_stages(case, stem)
            brightest = float(f"{1.3 * float(stages['magnitude'][stages['brain']][::7].quantile(0.98)):.2g}")
            rows[:0] = [
                planes(
                    stages["magnitude"],
                    caption="magnitude, and brain",
                    window=(0, brightest),
                    outlines=[stages["brain"]],
                ),
                planes(
                    stages["phase"],
                    caption="last echo's phase, and mask",
                    window=(-3.14, 3.14),
                    outlines=[stages["mask"]],
                ),
                planes(stages["field_ppm"], caption="tissue field, ppm", window=_FIELD_WINDOW_PPM),
            ]
        write_preview(preview, rows, self.title(stem, case["measurements"]))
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
        path = output_dir / ".bidsignore"
        listed = path.read_bytes() if path.exists() else b""
        if missing := [pattern.encode() for pattern in _NOT_BIDS if pattern.encode() not in listed.split()]:
            with replacing(path) as draft:
                draft.write_bytes(b"\n".join([*listed.splitlines(), *missing, b""]))
