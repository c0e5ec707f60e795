"""Walking folders, and taking file names apart."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..errors import Refusal

VOLUME_SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".nhdr", ".mha", ".mhd")
# The keys of a case that name files.
FILE_KEYS = ("image", "label", "mask", "magnitude", "reference", "regions")


def split_name(path: Path) -> tuple[str, str]:
    """A volume file's name and its suffix in lower case. Any other file has no suffix: DICOM names hold many dots."""
    for suffix in VOLUME_SUFFIXES:
        if path.name.lower().endswith(suffix):
            return path.name[: -len(suffix)], suffix
    return path.name, ""


def detached_data(path: Path) -> list[Path]:
    """The file that holds the voxels of a .nhdr or .mhd header, if it is there."""
    if split_name(path)[1] not in (".nhdr", ".mhd") or not path.is_file():
        return []
    with path.open("rb") as stream:
        named = re.findall(rb"(?im)^(?:ElementDataFile\s*=|data ?file:)\s*(.+?)\s*$", stream.read(1 << 16))
    return [file for name in named if (file := path.parent / os.fsdecode(name)).is_file()]


def case_name(path: Path, root: Path) -> str:
    """The place of a scan's results under the output folder, which mirrors the tree at `root`."""
    relative = Path(Path(os.path.normpath(path.absolute())).name or "scan") if path == root else path.relative_to(root)
    return relative.with_name(split_name(relative)[0]).as_posix()


def walk(root: Path) -> Iterator[Path]:
    """The files at or under `root` in a fixed order, but for hidden ones. A linked folder is entered once."""
    if not root.exists():
        raise Refusal(f"{root}: no such file or folder. Check the path.")
    if root.is_file():
        yield root
        return

    def refuse(error: OSError) -> None:
        raise Refusal(f"{error.filename} cannot be listed ({error.strerror}). Mend its permissions, or move it.")

    top = root.resolve()
    entered = {top, *top.parents}
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        visible = sorted(name for name in subfolders if not name.startswith(".") and name != "__MACOSX")
        subfolders.clear()
        for name in visible:
            path = Path(folder, name)
            target = path.resolve()
            if target not in entered and not (path.is_symlink() and target.is_relative_to(top)):
                entered.add(target)
                subfolders.append(name)
        paths = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        # A broken link is kept, so that a scan that was never fetched is refused and not overlooked.
        yield from (path for path in paths if path.is_file() or not path.exists())
