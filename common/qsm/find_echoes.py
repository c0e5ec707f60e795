"""Finding gradient-echo scans by their names: BIDS's, and dcm2niix's own."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..formats.files import case_name, split_name
from ..formats.sidecar import sidecar_of
from .echoes import EchoFiles

_BIDS_SUFFIXES = ("MEGRE", "T2starw", "GRE")
_ECHO_OR_PART = r"_(echo(?=-\d)|part)-(\d+|[a-z]+)"
_DCM2NIIX = re.compile(r"(?P<name>.+?)(_e(?P<echo>\d+))?(?P<phase>_ph)?")
_NOT_RAW = {"derivatives", "sourcedata"}
_BESIDE = {"mask": "mask", "desc-brain_mask": "mask", "dseg": "regions"}


def _parse(path: Path) -> tuple[str, int, bool] | None:
    """A file's scan, its echo, and whether it is phase."""
    name = split_name(path)[0]
    entities, _, suffix = name.rpartition("_")
    if suffix in _BIDS_SUFFIXES and (name.startswith("sub-") or "_part-" in name):
        found = dict(re.findall(_ECHO_OR_PART, entities))
        part = found.get("part", "mag")
        return (
            (re.sub(_ECHO_OR_PART, "", entities), int(found.get("echo", 0)), part == "phase")
            if part in ("mag", "phase")
            else None
        )
    own = _DCM2NIIX.fullmatch(name)
    return (own["name"], int(own["echo"] or 0), bool(own["phase"])) if own else None


def _magnitude_scan(scan: Path, candidates: Iterable[Path]) -> Path:
    """The scan of the same name or, since Siemens numbers the phase as the next series, of the number before."""
    numbered = re.fullmatch(r"(.*?)(\d+)", scan.name)
    if scan in candidates or not numbered or scan.name.startswith("sub-"):
        return scan
    return scan.with_name(f"{numbered[1]}{int(numbered[2]) - 1:0{len(numbered[2]) * numbered[2].startswith('0')}}")


def find_echo_scans(files: Iterable[Path], root: Path) -> list[dict[str, Any]]:
    """A case for each scan with phase among the NIfTI `files` under `root`, with any mask or labels beside it."""
    raw = [file for file in files if not _NOT_RAW.intersection(file.relative_to(root).parts)]
    phases: dict[Path, list[tuple[int, Path]]] = defaultdict(list)
    magnitudes: dict[Path, list[tuple[int, Path]]] = defaultdict(list)
    for file in raw:
        if parsed := _parse(file):
            (phases if parsed[2] else magnitudes)[file.with_name(parsed[0])].append((parsed[1], file))
    by_name, cases = {file.with_name(split_name(file)[0]): file for file in raw}, []
    for scan, found in phases.items():
        series = (found, magnitudes.get(_magnitude_scan(scan, magnitudes), []))
        echoes = EchoFiles(*(tuple(file for _, file in sorted(part)) for part in series))
        sidecars = [sidecar for file in echoes.phases if (sidecar := sidecar_of(file)).is_file()]
        case = {"image": echoes, "name": _derivative_name(scan, root), "sidecars": sidecars}
        for ending, role in _BESIDE.items():
            if (path := scan.with_name(f"{scan.name}_{ending}")) in by_name:
                case[role] = by_name[path]
        cases.append(case)
    return cases


def _derivative_name(scan: Path, root: Path) -> str:
    """A BIDS scan's results lie in its subject's and session's folders, however deep `root` points."""
    name = case_name(scan, root)
    folders = re.findall(r"(?:^|_)((?:sub|ses)-[a-zA-Z0-9]+)", scan.name) if scan.name.startswith("sub-") else []
    return "/".join([*folders, "anat", scan.name]) if folders and f"{folders[0]}/" not in name else name
