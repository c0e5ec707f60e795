"""Reading and writing NIfTI. The parsing is nibabel's; the choice of geometry is ours."""

import logging
import math
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip

from ..case import Volume
from ..errors import Refusal, one_line
from ..geometry import spacing_of
from .files import NIBABEL_SUFFIXES, split_name
from .volume import as_computable, check_affine, check_packing, check_size

_HEADERS = (nibabel.Nifti1Header, nibabel.Nifti2Header)
_GZIP_START = b"\x1f\x8b"
_QUATERNION_ROUNDING = -1e-4
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns


def _open(path: Path, mode: str) -> Any:
    return igzip.open(path, mode, compresslevel=1) if path.suffix.lower() == ".gz" else path.open(mode)


def _geometry(header: Any) -> tuple[np.ndarray, str | None, list[str]]:
    """The affine in millimetres, any doubt about left and right, and warnings."""
    header.quaternion_threshold = _QUATERNION_ROUNDING
    sform, qform = header.get_sform(coded=True)[0], header.get_qform(coded=True)[0]
    affine, doubt, warnings = sform if sform is not None else qform, None, []
    if affine is None:
        affine, doubt = (
            np.diag([*header["pixdim"][1:4], 1.0]),
            "it has no orientation (its sform and qform codes are 0)",
        )
    elif sform is not None and qform is not None and not np.allclose(sform, qform, atol=0.01):
        if np.linalg.det(sform) * np.linalg.det(qform) < 0:
            doubt = "its sform and qform are mirror images"
        warnings.append("The sform and the qform differ; the sform was used.")
    elif not np.allclose(spacing_of(affine), header["pixdim"][1:4], rtol=0.01):
        warnings.append("The voxel spacing in pixdim disagrees with the sform; the sform was used.")
    scale = _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    return np.diag([scale, scale, scale, 1]) @ affine, doubt, warnings


def _read_header(path: Path) -> Any:
    """The header as stored: nibabel's loader would quietly turn a spacing of 0 into 1."""
    with path.open("rb") as stream:
        block = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    if path.suffix.lower() != ".gz" and block.startswith(_GZIP_START):
        raise Refusal(f"{path} is gzipped, though its name says not. Rename it to end in .nii.gz.")
    if path.suffix.lower() == ".gz" and any(kind.may_contain_header(block) for kind in _HEADERS):
        raise Refusal(f"{path} is not gzipped, though its name says so. Rename it to end in .nii.")
    with _open(path, "rb") as stream:
        block = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    for kind in _HEADERS:
        if kind.may_contain_header(block):
            header = kind(block[: kind.sizeof_hdr], check=False)
            stored_spacing = header["pixdim"][1 : 1 + min(header["dim"][0], 3)]
            if not header["sform_code"] and not stored_spacing.all():
                raise Refusal(f"{path}: its voxel spacing is 0. Correct its header.")
            header.check_fix(logging.getLogger(__name__), error_level=40)
            return header
    raise Refusal(f"{path} is not a NIfTI file, whatever its name says. Export it again.")


def _read_values(path: Path, header: Any, sparse: bool) -> np.ndarray:
    shape, dtype = header.get_data_shape(), header.get_data_dtype()
    check_size(path, shape)
    if dtype.kind not in "iuf":
        raise Refusal(f"{path} holds colour or complex values. Give an image with one real number a voxel.")
    check_packing(path, math.prod(shape) * dtype.itemsize, path.stat().st_size, path.suffix.lower() == ".gz", sparse)
    with _open(path, "rb") as stream:
        values = np.empty(shape[::-1], dtype)
        stream.seek(max(header.get_data_offset(), header.single_vox_offset))
        # Read in pieces, since a gzip stream makes a copy of all that it is asked for.
        for piece in np.array_split(values.reshape(-1).view(np.uint8), 1 + (values.nbytes >> 24)):
            if stream.readinto(piece) < piece.size:
                raise EOFError("it ends before its last voxel")
        stream.read(1)  # gzip checks its sum only at the end.
    values = values.T.astype(dtype.newbyteorder("="), copy=False)
    slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept) != (1, 0):
        values = values.astype(np.float32)
        values *= slope
        values += intercept
    return as_computable(values)


def _read_with_nibabel(path: Path) -> Volume:
    image: Any = nibabel.load(path.absolute())
    check_size(path, image.shape)
    if math.prod(image.shape[3:]) > 1:
        raise Refusal(f"{path} is 4D. Split it, and give one 3D volume a file.")
    header = image.header if isinstance(image.header, nibabel.Nifti1Header) else None
    doubt = "Analyze files state no orientation" if isinstance(image, nibabel.AnalyzeImage) else None
    affine_ras, doubt, warnings = (image.affine, doubt, []) if header is None else _geometry(header)
    check_affine(path, affine_ras)
    values = np.asarray(image.dataobj).reshape((*image.shape, 1)[:3])
    return Volume(
        str(path), as_computable(values.astype(values.dtype.newbyteorder("="))), affine_ras, header, doubt, warnings
    )


def read_nifti(path: str | Path, frames: bool = False, sparse: bool = False) -> Volume:
    """Read one volume (X, Y, Z) or, with `frames`, a series (X, Y, Z, T). A mask or a label is `sparse`."""
    path = Path(path)
    if not path.is_file():
        raise Refusal(f"{path}: no such file. Check the path.")
    try:
        if split_name(path)[1] in NIBABEL_SUFFIXES:
            return _read_with_nibabel(path)
        header = _read_header(path)
        count = math.prod(header.get_data_shape()[3:])
        if count > 1 and not frames:
            check_size(path, header.get_data_shape())
            raise Refusal(f"{path} is 4D, with {count} volumes. Split it, and give one 3D volume a file.")
        affine_ras, doubt, warnings = _geometry(header)
        check_affine(path, affine_ras)
        values = _read_values(path, header, sparse)
    except (Refusal, MemoryError):
        raise
    except Exception as error:  # nibabel, gzip and NumPy each have their own exceptions for a bad file.
        raise Refusal(
            f"{path} is truncated, damaged or not NIfTI ({one_line(error)}). Copy or export it again."
        ) from None
    shape = (*values.shape, 1, 1)[:3] + ((count,) if frames else ())
    return Volume(str(path), values.reshape(shape, order="F"), affine_ras, header, doubt, warnings)


def write_nifti(path: Path, values: np.ndarray, like: Volume, description: str) -> None:
    """Write `values`, unscaled, on the grid of `like`. A NIfTI source's two transforms and codes are kept."""
    source = like.header
    if isinstance(source, nibabel.Nifti1Header):
        kind = nibabel.Nifti2Image if isinstance(source, nibabel.Nifti2Header) else nibabel.Nifti1Image
        # A fresh header, so that no text, scaling or display range of the source comes along.
        image = kind(values.reshape(values.shape[:2]) if source["dim"][0] == 2 else values, None, dtype=values.dtype)
        for key in source:
            if key.startswith(("srow", "quatern", "qoffset", "qform", "sform", "pixdim", "xyzt", "dim_info")):
                image.header[key] = source[key]
    else:
        image = nibabel.Nifti1Image(values, like.affine_ras, dtype=values.dtype)
        image.set_qform(like.affine_ras, "scanner")
        image.set_sform(like.affine_ras, "scanner")
        if not np.allclose(image.get_qform(), like.affine_ras, atol=1e-3):
            image.set_qform(None)  # A qform cannot hold a shear.
        if like.doubt is not None:
            image.set_sform(None)
            image.set_qform(None)
        image.header.set_xyzt_units("mm")
    image.header["descrip"] = description.encode()[:79]
    with _open(path, "wb") as stream:
        # With no affine of its own, nibabel leaves the header's transforms alone.
        type(image)(image.dataobj, None, image.header).to_stream(stream)
