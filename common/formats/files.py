"""Walking folders, and taking file names apart."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..errors import Refusal

NIFTI_SUFFIXES = (".nii.gz", ".nii")
NIBABEL_SUFFIXES = (".nii.bz2", ".hdr", ".mgz", ".mgh", ".mnc")
VOLUME_SUFFIXES = (*NIFTI_SUFFIXES, *NIBABEL_SUFFIXES, ".nrrd", ".nhdr", ".mha", ".mhd")
# What operating systems and programs keep beside a user's files.
_SYSTEM_FOLDER = re.compile(
    r"__MACOSX|lost\+found|\$RECYCLE\.BIN|System Volume Information|\.(tomobundles|git|datalad)"
)
_SYSTEM_FILE = re.compile(r"\._.*|\..*\.partial")
# The keys of a case that name files.
FILE_KEYS = ("image", "label", "mask", "magnitude", "reference", "regions", "organs")


def split_name(path: Path) -> tuple[str, str]:
    """A volume file's name and its suffix in lower case. Any other file has no suffix: DICOM names hold many dots."""
    for suffix in VOLUME_SUFFIXES:
        if path.name.lower().endswith(suffix):
            return path.name[: -len(suffix)], suffix
    return path.name, ""


def _named_files(value: str, following: Sequence[str]) -> Sequence[str]:
    """A header names one file, a pattern with a first and last number and a step, or a LIST of the lines below."""
    if value.upper().startswith("LIST"):
        return following
    if numbered := re.fullmatch(r"(.*%\d*[di]\S*) +(-?\d+) +(-?\d+)(?: +(-?[1-9]\d*))?(?: +\d)?", value):
        first, last, step = (int(number or 1) for number in numbered.groups()[1:])
        return [numbered[1] % number for number in range(first, last + (1 if step > 0 else -1), step)[: 1 << 14]]
    return [value]


def detached_data(path: Path) -> list[Path]:
    """The files that hold the voxels of a .nhdr, .mhd or .hdr header, if they are there."""
    name, suffix = split_name(path)
    if suffix not in (".nhdr", ".mhd", ".hdr") or not os.access(path, os.R_OK):
        return []
    names: Sequence[str] = [name + ending for ending in (".img", ".IMG")]
    with path.open("rb") as stream:
        lines = [os.fsdecode(line.strip()) for line in stream.read(1 << 20).splitlines()]
    for at, line in enumerate(lines):
        if named := re.fullmatch(r"(?i)(?:ElementDataFile\s*=|data ?file:)\s*(.+)", line):
            names = _named_files(named[1], lines[at + 1 :])
    return [file for name in names if (file := path.parent / name).is_file()]


def case_name(path: Path, root: Path) -> str:
    """The place of a scan's results under the output folder, which mirrors the tree at `root`."""
    relative = Path(Path(os.path.normpath(path.absolute())).name or "scan") if path == root else path.relative_to(root)
    return relative.with_name(split_name(relative)[0]).as_posix()


def is_hidden(name: str) -> bool:
    """A series' folder may be named after its thickness, such as .625mm."""
    return name.startswith(".") and not name[1:2].isdigit()


def walk(root: Path) -> Iterator[Path]:
    """The files at or under `root` in a fixed order, and each folder that is hidden or cannot be listed.

    A linked folder is entered once. A broken link is kept, so that a scan that was never fetched is not overlooked.
    """
    if not os.access(root, os.F_OK):
        raise Refusal(f"{root}: no such file or folder. Check the path.")
    if root.is_file():
        yield root
        return
    top = root.resolve()
    unlisted: list[OSError] = []
    entered = {top, *top.parents}
    for folder, subfolders, names in os.walk(root, onerror=unlisted.append, followlinks=True):
        found = sorted(name for name in subfolders if not _SYSTEM_FOLDER.fullmatch(name))
        subfolders.clear()
        for path in (Path(folder, name) for name in found):
            target = path.resolve()
            inside = target.is_relative_to(top) and not any(map(is_hidden, target.relative_to(top).parts))
            if is_hidden(path.name):
                yield path
            elif target not in entered and not (path.is_symlink() and inside):
                entered.add(target)
                subfolders.append(path.name)
        for path in (Path(folder, name) for name in sorted(names) if not _SYSTEM_FILE.fullmatch(name)):
            if not os.access(path, os.F_OK) or path.is_file():
                yield path
    yield from (Path(error.filename) for error in unlisted)
