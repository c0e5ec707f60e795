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
from ..geometry import shear_of
from .hounsfield import LOWEST_MEASURED_HU
from .reading import slice_indices

DICOM = "dicom"
_SHEAR_THAT_ITK_TAKES = 0.01  # degrees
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
        uneven = torch.from_numpy(values.T).float()
        blended = along_axis(uneven, matrix, 0)
        if (padding := uneven < LOWEST_MEASURED_HU).any():  # Padding is no value, and blends with none.
            blended = blended.where(along_axis(padding.float(), matrix, 0) == 0, uneven[matrix.argmax(axis=1)])
        even = blended.numpy().T
        values = even if values.dtype.kind == "f" else np.floor(even + 0.5).astype(values.dtype)
        warnings.append(
            f"The slices are unevenly spaced, so the file was resampled "
            f"to {scan.spacing_mm[2]:.3g} mm from their true positions."
        )
    if path.name.endswith(".nii.gz"):
        write_nifti(path, values, scan, description)
        if shear_of(scan.affine_ras) > _SHEAR_THAT_ITK_TAKES:
            warnings.append(
                "The scan is sheared, as by a tilted gantry. nibabel reads such a NIfTI file, but ITK and the programs "
                "that are built on it do not."
            )
    else:
        from ..formats.itk_formats import write_with_itk

        write_with_itk(path, values, scan)
    return warnings
