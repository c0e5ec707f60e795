"""Writing a result that lies on a CT's grid as a volume file."""

from pathlib import Path

import numpy as np
import torch

from ..case import Volume
from ..filters.resampling import interpolation_matrix
from ..filters.separable import along_axis
from ..formats.dicom.stack import DicomStack
from ..formats.files import split_name
from ..formats.nifti import write_nifti
from .reading import slice_indices

DICOM = "dicom"
_SAME_KIND = {".nrrd": ".nrrd", ".nhdr": ".nrrd", ".mha": ".mha", ".mhd": ".mha"}


def output_kind(output_format: str, scan: Volume) -> str:
    """`DICOM`, or the suffix of the file to write."""
    if output_format == DICOM or (output_format == "same" and isinstance(scan.header, DicomStack)):
        return DICOM
    return _SAME_KIND.get(split_name(Path(scan.path))[1], ".nii.gz") if output_format == "same" else ".nii.gz"


def write_volume_file(path: Path, values: np.ndarray, scan: Volume, description: str) -> list[str]:
    """Write `values`, which lie on the slices of `scan`, and return any warnings."""
    indices, warnings = slice_indices(scan), []
    if (np.diff(indices) != 1).any():
        matrix = interpolation_matrix(indices, np.arange(round(indices[-1]) + 1))
        even = along_axis(torch.from_numpy(values.T).float(), matrix, 0).numpy().T
        values = even if values.dtype.kind == "f" else np.floor(even + 0.5).astype(values.dtype)
        warnings.append(
            f"The slices are unevenly spaced, so the file was resampled "
            f"to {scan.spacing_mm[2]:.3g} mm from their true positions."
        )
    if path.name.endswith(".nii.gz"):
        write_nifti(path, values, scan, description)
    else:
        from ..formats.itk_formats import write_with_itk

        write_with_itk(path, values, scan)
    return warnings
