"""Finding gradient-echo scans by their names: BIDS's, and dcm2niix's own."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ..errors import NotAScan, Refusal
from ..formats.files import case_name, split_name
from ..formats.sidecar import sidecars_of
from .case import QsmListing
from .echoes import EchoFiles

_BIDS_SUFFIXES = ("MEGRE", "T2starw", "GRE")
_ENTITY = r"_(echo(?=-\d)|part|coil)-([a-zA-Z\d]+)"
_FIELD_MAP = re.compile(r"(?P<part>phasediff|phase|magnitude)(?P<echo>[12])?")
_DCM2NIIX = re.compile(
    r"(?P<name>.+?)(_c(?P<coil>[A-Z]*\d+))?(_e(?P<echo>\d+(\.\d+)?))?(?P<part>_ph|_real|_imaginary)?"
)
_PARTS = {None: "mag", "_ph": "phase", "_real": "real", "_imaginary": "imag", "magnitude": "mag", "phasediff": "phase"}
_NOT_RAW = {"derivatives", "sourcedata"}
_BESIDE = {"mask": "mask", "desc-brain_mask": "mask", "dseg": "regions"}


class _Scan(NamedTuple):
    """`path` is its files' less the echo, part, coil and suffix. `kind` is a BIDS suffix, `fmap` or nothing."""

    path: Path
    kind: str
    coil: str


def _parse(path: Path) -> tuple[_Scan, float, str] | None:
    """A file's scan, its echo's number or time, and which part of the signal it is."""
    name = split_name(path)[0]
    entities, _, suffix = name.rpartition("_")
    if suffix in _BIDS_SUFFIXES and (name.startswith("sub-") or "_part-" in name):
        found = dict(re.findall(_ENTITY, entities))
        scan = _Scan(path.with_name(re.sub(_ENTITY, "", entities)), suffix, found.get("coil", ""))
        return scan, int(re.sub(r"\D", "", found.get("echo", "0"))), found.get("part", "mag")
    if name.startswith("sub-") and path.parent.name == "fmap" and (fmap := _FIELD_MAP.fullmatch(suffix)):
        return _Scan(path.with_name(entities), "fmap", ""), int(fmap["echo"] or 0), _PARTS.get(fmap["part"], "phase")
    own = _DCM2NIIX.fullmatch(name)
    return own and (
        _Scan(path.with_name(own["name"]), "", own["coil"] or ""),
        float(own["echo"] or 0),
        _PARTS[own["part"]],
    )


def _with_part(scan: _Scan, candidates: Container[_Scan]) -> _Scan:
    """The scan of the same name or, since Siemens numbers the phase as the next series, of the number before."""
    name, earlier = scan.path.name, []
    for number in () if scan.kind else reversed([*re.finditer(r"\d+", name)]):
        for width in (0, len(number[0])):
            renamed = f"{name[: number.start()]}{int(number[0]) - 1:0{width}}{name[number.end() :]}"
            earlier.append(scan._replace(path=scan.path.with_name(renamed)))
    return next((other for other in (scan, *earlier) if other in candidates), scan)


def _derivative_name(scan: Path, root: Path) -> str:
    """A BIDS scan's results lie in its subject's and session's folders, however deep `root` points."""
    name = re.sub(r"(^|/)fmap/(?=sub-)", r"\1anat/", case_name(scan, root))
    folders = re.findall(r"(?:^|_)((?:sub|ses)-[a-zA-Z0-9]+)", scan.name) if scan.name.startswith("sub-") else []
    return "/".join([*folders, "anat", scan.name]) if folders and f"{folders[0]}/" not in name else name


def listing_of(echoes: EchoFiles) -> QsmListing:
    return {"image": echoes, "sidecars": [*dict.fromkeys(path for file in echoes.phases for path in sidecars_of(file))]}


def _scans(files: Iterable[Path]) -> Mapping[_Scan, EchoFiles]:
    parts: dict[str, dict[_Scan, list[tuple[float, Path]]]] = defaultdict(dict)
    for file in files:
        if parsed := _parse(file):
            parts[parsed[2]].setdefault(parsed[0], []).append((parsed[1], file))
    scans = {}
    # Where a scan has both pairs, the real and imaginary parts need no guess at a scale.
    for angle, size in (("phase", "mag"), ("imag", "real")):
        for scan, found in parts[angle].items():
            series = found, parts[size].get(_with_part(scan, parts[size]), [])
            if series[1] or scan not in scans:
                phases, magnitudes = (tuple(file for _, file in sorted(part)) for part in series)
                scans[scan] = EchoFiles(phases, magnitudes, cartesian=angle == "imag")
    # A data set's field maps are for unwarping its other scans, unless it has nothing else.
    return {scan: echoes for scan, echoes in scans.items() if scan.kind != "fmap"} or scans


def find_echo_scans(files: Iterable[Path], root: Path) -> list[QsmListing]:
    """A case for each scan with phase among the NIfTI `files` under `root`, with any mask or labels beside it."""
    raw = [file for file in files if not _NOT_RAW.intersection(file.relative_to(root).parts)]
    by_name, scans = {file.with_name(split_name(file)[0]): file for file in raw}, _scans(raw)
    coils: dict[_Scan, list[EchoFiles]] = defaultdict(list)
    for scan, echoes in scans.items():
        coils[scan._replace(coil="")] += [echoes] * bool(scan.coil)
    cases: list[QsmListing] = []
    for scan, channels in coils.items():
        if scan in scans or len(channels) == 1:
            cases.append(listing_of(scans.get(scan) or channels.pop()))
            cases[-1]["name"] = _derivative_name(scan.path, root)
            for ending, role in _BESIDE.items():
                if (path := scan.path.with_name(f"{scan.path.name}_{ending}")) in by_name:
                    cases[-1][role] = by_name[path]  # type: ignore[literal-required]
        if channels:
            kind = NotAScan if scan in scans else Refusal
            problem = kind(
                f"{channels[0].path} is one of {len(channels)} uncombined coils. Combine them for phase first."
            )
            every = EchoFiles(tuple(file for channel in channels for file in channel.files), ())
            cases.append({"image": every, "problem": problem})
    return cases


def is_named_as_an_echo(path: Path) -> bool:
    named = _DCM2NIIX.fullmatch(split_name(path)[0])
    return bool(named and (named["echo"] or named["part"]))
