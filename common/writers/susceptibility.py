"""A susceptibility map on disk: NIfTI in ppm, a sidecar, and a preview."""

from pathlib import Path

from ..errors import Refusal
from ..io.atomic import write_json
from ..io.nifti import write_nifti
from ..running.options import choice
from ..transforms.cases import Case, plain
from .preview import centre_of, three_planes, write_preview
from .writer import OUTPUT_FORMATS, Writer, with_suffix

_WINDOW_PPM = (-0.15, 0.15)


class SusceptibilityWriter(Writer):
    label = "Chimap"

    def __init__(self, method: str, output_format: str = "same") -> None:
        if choice("output_format", output_format, OUTPUT_FORMATS) == "dicom":
            raise Refusal("--output_format dicom needs a DICOM source, and a field map is NIfTI. Give same or nifti.")
        self.method = str(method).lower()

    def write(self, case: Case, stem: Path) -> tuple[Path, Path]:
        chi_ppm, source = plain(case["pred"])[0], case["source"]
        output, preview = with_suffix(stem, ".nii.gz"), with_suffix(stem, ".png")
        write_nifti(output, chi_ppm.numpy(), source, f"susceptibility in ppm, {case['made_by']}")
        region = Path(case["reference_path"]).name if "reference_path" in case else "the whole brain mask"
        sidecar = {
            "Units": "ppm",
            "Reference": f"mean over {region}",
            "Method": self.method,
            "B0DirectionRAS": case["b0_ras"].tolist(),
            "GeneratedBy": case["made_by"],
        }
        write_json(with_suffix(stem, ".json"), sidecar)
        write_preview(preview, [three_planes(chi_ppm, source.affine_ras, centre_of(chi_ppm != 0), "ppm", _WINDOW_PPM)])
        return output, preview
