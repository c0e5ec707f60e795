"""Telling DICOM files from what else lies in a folder, and what to say of those things that may hold a scan."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ..case import Listing
from ..errors import NotAScan, Refusal
from .files import is_hidden

_DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".xz", ".bz2", ".zst", ".7z", ".rar", ".iso")
_OTHER_FORMATS = (
    ".img",
    ".raw",
    ".npy",
    ".npz",
    ".mat",
    ".h5",
    ".hdf5",
    ".tif",
    ".tiff",
    ".vtk",
    ".vti",
    ".gipl",
    ".par",
)


class Unopened(Refusal):
    """An archive."""


def _name_pattern(path: Path) -> tuple[Path, str]:
    return path.parent, re.sub(r"\d[\d.]*", "0", path.name)


def _unreadable(path: Path, error: OSError) -> Refusal:
    if os.access(path, os.F_OK) and path.is_dir():
        if is_hidden(path.name):
            return NotAScan(f"{path} is a hidden folder, and was not searched. Give it by itself, if it holds scans.")
        return Refusal(f"{path} cannot be listed. Mend its permissions, or move it away.")
    may_be_a_scan = not path.suffix[1:].isalpha() or path.suffix.lower() in _ARCHIVES
    return (Refusal if may_be_a_scan else NotAScan)(
        f"{path} cannot be read ({error.strerror}). Mend it, or move it away."
    )


def _unopened(path: Path) -> Refusal | None:
    suffix = path.suffix.lower()
    if suffix in _ARCHIVES:
        return Unopened(f"{path}: archives and compressed DICOM files are not opened. Unpack it, and give the folder.")
    if suffix in _OTHER_FORMATS:
        return NotAScan(f"{path} is in a format that is not read. If it is a scan, convert it to NIfTI.")
    return None


def sort_out(files: Iterable[Path]) -> tuple[list[Path], list[Listing]]:
    """The DICOM files among `files`, and a case with a `problem` for each other thing that must not go unmentioned.

    So that a damaged slice is not overlooked, one that is named as DICOM is, or is blank and named as its neighbours
    are, counts as DICOM.
    """
    dicom: list[Path] = []
    blank: list[tuple[Path, Refusal | None]] = []
    strays: list[tuple[Path, Refusal | None]] = []
    for path in files:
        named = path.suffix.lower() in _DICOM_SUFFIXES
        try:
            with path.open("rb") as stream:
                start = stream.read(132)
        except OSError as error:
            if named:
                dicom.append(path)
            else:
                blank.append((path, _unreadable(path, error)))
            continue
        # With no preamble, a file starts with an element of group 2 or 8.
        if named or start[128:] == b"DICM" or (start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:4] == b"\x00"):
            dicom.append(path)
        elif not start.strip(b"\x00"):
            blank.append((path, _unopened(path)))
        else:
            strays.append((path, _unopened(path)))
    patterns = set(map(_name_pattern, dicom))
    dicom += [path for path, _ in blank if _name_pattern(path) in patterns]
    strays += [(path, problem) for path, problem in blank if _name_pattern(path) not in patterns]
    # Of a folder's compressed slices, one stands for all.
    told = {path.parent if ".dcm" in path.suffixes else path: (path, problem) for path, problem in strays if problem}
    return dicom, [{"image": path, "problem": problem} for path, problem in told.values()]
