"""NRRD and MetaImage, through ITK."""

import math
import re
from pathlib import Path

import itk
import numpy as np

from ..case import Volume
from ..errors import Refusal
from ..geometry import spacing_of
from .dicom.stack import LPS_TO_RAS
from .files import detached_data, split_name
from .volume import as_computable, check_affine, check_packing, check_size

_COMPONENTS = {
    "unsigned_char": "u1", "char": "i1", "unsigned_short": "u2", "short": "i2", "unsigned_int": "u4", "int": "i4",
    "unsigned_long": "u8", "long": "i8", "unsigned_long_long": "u8", "long_long": "i8", "float": "f4", "double": "f8",
}  # fmt: skip


_MM_PER_UNIT = {"mm": 1, "cm": 10, "m": 1000, "um": 1e-3, "micron": 1e-3, "microns": 1e-3, "": 1}
_ANATOMICAL_SPACES = (
    "ras",
    "las",
    "lps",
    "right-anterior-superior",
    "left-anterior-superior",
    "left-posterior-superior",
)
_MATRIX_KEYS = {"transformmatrix", "orientation", "rotation"}
# MetaImage names the side that each axis comes from.
_TOWARDS_LPS = {"r": (1, 0, 0), "l": (-1, 0, 0), "a": (0, 1, 0), "p": (0, -1, 0), "i": (0, 0, 1), "s": (0, 0, -1)}


def _image_io(path: Path) -> "itk.ImageIOBase":
    """Naming the format spares ITK from loading every reader that it has."""
    io = itk.NrrdImageIO.New() if split_name(path)[1] in (".nrrd", ".nhdr") else itk.MetaImageIO.New()
    io.SetFileName(str(path))
    return io


def _header_keys(path: Path) -> dict[str, str]:
    with path.open("rb") as stream:
        text = stream.read(1 << 16).replace(b"\r\n", b"\n").split(b"\n\n")[0].decode("latin-1").lower()
    pairs = (line.replace("=", ":", 1).partition(":") for line in text.split("\n"))
    return {key.strip(): value.strip() for key, _, value in pairs}


def _unit_mm(path: Path, keys: dict[str, str]) -> float:
    units = set(re.findall(r'"(.*?)"', keys.get("space units", keys.get("units", "")))[:3]) or {"mm"}
    if len(units) > 1 or not units <= _MM_PER_UNIT.keys():
        raise Refusal(f"{path}: its space units are not all mm, cm, m or um. Correct its header.")
    return _MM_PER_UNIT[units.pop()]


def _placed(path: Path, io: "itk.ImageIOBase", keys: dict[str, str]) -> tuple[np.ndarray, str | None]:
    """The affine in RAS millimetres, and any doubt about left and right."""
    affine_lps = np.eye(4)
    for axis in range(min(io.GetNumberOfDimensions(), 3)):
        direction = np.array(io.GetDirection(axis))[:3]
        affine_lps[: len(direction), axis], affine_lps[axis, 3] = direction * io.GetSpacing(axis), io.GetOrigin(axis)
    oriented = bool(keys.keys() & _MATRIX_KEYS) or (
        keys.get("space") in _ANATOMICAL_SPACES and "space directions" in keys
    )
    sides = keys.get("anatomicalorientation", "")
    if not oriented and len(sides) == 3 and set(sides) <= _TOWARDS_LPS.keys():
        affine_lps[:3, :3], oriented = (
            np.transpose([_TOWARDS_LPS[side] for side in sides]) * spacing_of(affine_lps),
            True,
        )
    affine_lps[:3] *= _unit_mm(path, keys)
    check_affine(path, affine_lps)
    return LPS_TO_RAS @ affine_lps, None if oriented else "its header has no anatomical orientation"


def _read(path: Path, sparse: bool) -> Volume:
    io, keys = _image_io(path), _header_keys(path)
    if any("," in keys.get(key, "") for key in ("elementspacing", "elementsize", "offset", "spacings")):
        raise Refusal(f"{path}: its spacing or offset has decimal commas. Write them as points in its header.")
    io.ReadImageInformation()
    axes = range(io.GetNumberOfDimensions())
    shape = [io.GetDimensions(axis) for axis in axes]
    check_size(path, shape)
    if io.GetNumberOfComponents() > 1 or math.prod(shape[3:]) > 1:
        raise Refusal(f"{path} is 4D or in colour. Give one 3D volume, with one number a voxel.")
    dtype = np.dtype(_COMPONENTS[io.GetComponentTypeAsString(io.GetComponentType())])
    compressed = keys.get("compresseddata") == "true" or keys.get("encoding", "raw") != "raw"
    stored_bytes = sum(file.stat().st_size for file in detached_data(path) or [path])
    check_packing(path, math.prod(shape) * dtype.itemsize, stored_bytes, compressed, sparse)
    if keys.get("compresseddata") == "true" and int(keys.get("compresseddatasize", 0)) > stored_bytes:
        raise RuntimeError
    affine_ras, doubt = _placed(path, io, keys)
    image = itk.imread(path, itk.SS if dtype in (np.uint8, np.int8, np.int16) else itk.F, imageio=io)
    values = itk.array_from_image(image).T.reshape((*shape, 1, 1)[:3], order="F")
    whole = dtype.kind != "f" and values.dtype.kind == "f"
    return Volume(str(path), as_computable(values.astype(np.int64) if whole else values), affine_ras, doubt=doubt)


def read_with_itk(path: Path, sparse: bool) -> Volume:
    if not path.is_file():
        raise Refusal(f"{path}: no such file. Check the path.")
    if path.suffix != path.suffix.lower() and path.suffix.lower() in (".mha", ".mhd"):
        raise Refusal(
            f"{path}: ITK opens MetaImage only under a lower-case suffix. Rename it to end in {path.suffix.lower()}."
        )
    try:
        return _read(path, sparse)
    except (RuntimeError, OSError, KeyError, ValueError):
        raise Refusal(
            f"{path} is truncated or damaged, or its data file is missing. Copy or export it again."
        ) from None


def write_with_itk(path: Path, values: np.ndarray, like: Volume) -> None:
    """Write `values` (X, Y, Z) on the grid of `like`. Masks are compressed; a CT would shrink little, and slowly."""
    affine_lps, spacing_mm = LPS_TO_RAS @ like.affine_ras, spacing_of(like.affine_ras)
    image = itk.image_view_from_array(np.ascontiguousarray(values.T))
    image.SetSpacing(spacing_mm)
    image.SetOrigin(affine_lps[:3, 3].tolist())
    image.SetDirection(itk.matrix_from_array(np.ascontiguousarray(affine_lps[:3, :3] / spacing_mm)))
    itk.imwrite(image, path, compression=values.dtype == np.uint8, imageio=_image_io(path))
    if like.doubt is not None:  # ITK always states an orientation, which would make a guess look like a fact.
        stated = rb"(?m)^(TransformMatrix|AnatomicalOrientation) = .*\n"
        content = path.read_bytes()
        header = re.sub(stated, b"", content[:1024]).replace(b"space: left-posterior-superior", b"space dimension: 3")
        path.write_bytes(header + content[1024:])
