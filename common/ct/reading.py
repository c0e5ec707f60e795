"""Reading a CT from any of its formats."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..case import Volume
from ..errors import Refusal
from ..formats.dicom.stack import DicomStack
from ..formats.files import NIBABEL_SUFFIXES, NIFTI_SUFFIXES, split_name
from ..formats.nifti import read_nifti
from ..formats.sidecar import read_sidecar
from ..geometry import Reorientation
from .find_scans import the_one_scan
from .values import check_hounsfield

_THICKER = 1.05


def read_volume_file(path: str | Path | Volume, sparse: bool = True) -> Volume:
    """A NIfTI, NRRD or MetaImage file, whatever its values mean. A scan, unlike a label, is not `sparse`."""
    if isinstance(path, Volume):
        return path
    if split_name(Path(path))[1] in (*NIFTI_SUFFIXES, *NIBABEL_SUFFIXES):
        return read_nifti(path, sparse=sparse)
    from ..formats.itk_formats import read_with_itk  # ITK takes seconds to start.

    return read_with_itk(Path(path), sparse)


def locate_scan(source: Any) -> Any:
    """`source` itself or, if it is a DICOM file or a folder, the one scan there."""
    if isinstance(source, Volume | DicomStack):
        return source
    path = Path(source)
    return path if split_name(path)[1] and not path.is_dir() else the_one_scan(path)


def read_ct(source: Any) -> Volume:
    """The scan in HU at `source`: a file, a folder that holds one scan, a `DicomStack` or a `Volume`."""
    source = locate_scan(source)
    if isinstance(source, Volume):
        check_hounsfield(source, calibrated=False)
        return source
    if isinstance(source, DicomStack):
        from ..formats.dicom.pixels import read_stack  # The NIfTI path must work without pydicom 3.

        scan = read_stack(source)
        check_hounsfield(scan, source.calibrated)
        return scan
    modality = None
    with suppress(Refusal):  # A CT needs no sidecar, so a JSON file of its name may be anything.
        modality = read_sidecar(source).get("modality")
    if modality in ("MR", "PT", "NM"):
        raise Refusal(f"{source} is {'MRI' if modality == 'MR' else 'PET or SPECT'}, as its sidecar says. Give a CT.")
    scan = read_volume_file(source, sparse=False)
    check_hounsfield(scan, calibrated=False)
    return scan


def slice_axis(scan: Volume) -> int:
    """The axis that slices lie across: DICOM's own; in a file the thickest, or the nearest to head-foot if none is."""
    if isinstance(scan.header, DicomStack):
        return 2
    if 1 in scan.values.shape:
        return 2 - scan.values.shape[::-1].index(1)
    _, second, thickest = order = np.argsort(scan.spacing_mm)
    if scan.spacing_mm[thickest] > _THICKER * scan.spacing_mm[second]:
        return int(order[-1])
    return Reorientation.to_ras(scan.affine_ras).order[2]


def slice_indices(scan: Volume) -> np.ndarray:
    """Where each slice lies along the affine's third axis. Refuses DICOM slices that make no volume."""
    if isinstance(scan.header, DicomStack):
        return scan.header.slice_indices()
    return np.arange(scan.values.shape[2], dtype=float)
