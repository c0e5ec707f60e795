"""Gradient-echo scans in DICOM. What the makers do differently is left to dcm2niix."""

import hashlib
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

import dcm2niix

from ..case import Volume
from ..console import progress_bar
from ..errors import NotAScan, Refusal
from ..formats.dicom.parsing import DamagedFile, lenient, read_dataset, stored_text
from ..formats.files import case_name
from .acquisition import Acquisition
from .case import QsmListing
from .echoes import Echoes, EchoFiles, read_echoes
from .find_echoes import find_echo_scans

_IMAGE_KEYS = ("InstanceNumber", "EchoNumbers", "ImageType")
_Study = dict[int, list[Path]]  # each series' files, by its number


@dataclass(frozen=True)
class DicomEchoes:
    """The series of one scan. `phase_name` is what dcm2niix calls its first phase image."""

    path: Path
    files: tuple[Path, ...]
    phase_name: str
    identity: str

    @property
    def header_file(self) -> Path:
        return self.files[0]


@contextmanager
def _converted(files: Sequence[Path], pixels: bool) -> Iterator[list[QsmListing]]:
    """The scans that dcm2niix makes of `files`, named by their series' numbers alone, while they last."""
    with TemporaryDirectory() as scratch:
        source, target = Path(scratch, "dicom"), Path(scratch, "nifti")
        source.mkdir()
        target.mkdir()
        for number, file in enumerate(files):
            (shutil.copyfile if os.name == "nt" else os.symlink)(file.absolute(), source / f"{number}.dcm")
        options = ["-g", "i", "-b", "y" if pixels else "o", "-z", "n", "-f", "%s", "-o", str(target), str(source)]
        dcm2niix.main(options, capture_output=True)
        yield find_echo_scans((path.with_suffix(".nii") for path in sorted(target.glob("*.json"))), target)


def read_dicom_echoes(scan: DicomEchoes, options: Acquisition) -> tuple[Volume, Echoes, Acquisition]:
    with _converted(scan.files, pixels=True) as cases:
        found = [case["image"] for case in cases]
        files = next((one for one in found if isinstance(one, EchoFiles) and one.path.stem == scan.phase_name), None)
        if files is None:
            raise Refusal(f"{scan.path}: dcm2niix cannot convert its phase. Check that the series is whole.")
        try:
            grid, echoes, acquisition = read_echoes(files, options)
        except Refusal as refusal:
            raise Refusal(str(refusal).replace(f"{files.path.parent}{os.sep}", f"{scan.path}, series ")) from None
    return replace(grid, path=str(scan.path)), echoes, acquisition


def _folder_of(files: Iterable[Path]) -> Path:
    return Path(os.path.commonpath([file.parent for file in files]))


def _studies(files: Sequence[Path], problems: dict[Path, Refusal]) -> list[_Study]:
    studies: dict[tuple[str, ...], _Study] = defaultdict(lambda: defaultdict(list))
    folders: dict[tuple[object, ...], Path] = {}
    with progress_bar("reading headers", len(files), "file", delay_s=1) as bar, lenient():
        for file in files:
            bar.update()
            try:
                dataset = read_dataset(file, pixels=False)
                owners = tuple(stored_text(dataset, key) for key in ("PatientID", "StudyInstanceUID"))
                number, has_pixels = int(stored_text(dataset, "SeriesNumber") or 0), "PixelData" in dataset
                image = owners, number, *(stored_text(dataset, key) for key in _IMAGE_KEYS)
                whole = has_pixels or (not stored_text(dataset, "SOPClassUID").endswith(".4") and len(dataset) > 3)
            except Exception:  # A damaged header raises nearly anything.
                whole = False
            if not whole:
                problems.setdefault(file.parent, DamagedFile(file, "its header or its pixels are missing"))
            elif has_pixels:
                studies[owners][number].append(file)
                if (other := folders.setdefault(image, file.parent)) != file.parent:
                    problems[other] = problems[file.parent] = Refusal(
                        f"{other} and {file.parent} hold one series twice, or two scans whose UIDs were made "
                        "alike. Run them one at a time."
                    )
    return list(studies.values())


def _series_numbers(echoes: EchoFiles) -> list[int]:
    return [*dict.fromkeys(int(number[0]) for file in echoes.files if (number := re.match(r"\d+", file.name)))]


def find_dicom_scans(files: Sequence[Path], root: Path) -> list[QsmListing]:
    """A case for each scan with phase among the DICOM `files`, and an ignored one for each other series."""
    problems: dict[Path, Refusal] = {}
    cases: list[QsmListing] = []
    for every in _studies(files, problems):
        study = {n: series for n, series in every.items() if problems.keys().isdisjoint(file.parent for file in series)}
        unused = dict(study)
        with _converted([file for series in study.values() for file in series], pixels=False) as found:
            for case in found:
                echoes = cast(EchoFiles, case["image"])
                numbers = [number for number in _series_numbers(echoes) if number in study] or list(study)
                own = tuple(file for number in numbers for file in study[number])
                unused = {number: series for number, series in unused.items() if number not in numbers}
                folder, identity = _folder_of(own), hashlib.sha256(echoes.path.stem.encode()).hexdigest()[:16]
                name = f"{case_name(folder, root)}_series{numbers[0]}"
                cases.append({"image": DicomEchoes(folder, own, echoes.path.stem, identity), "name": name})
                if problem := case.get("problem"):
                    text = str(problem).replace(f"{echoes.path.parent}{os.sep}", f"{folder}, series ")
                    cases[-1]["problem"] = type(problem)(text)
        for number, series in unused.items():
            problem = NotAScan(
                f"{_folder_of(series)}: series {number} has no gradient-echo phase, or no part in such a scan."
            )
            cases.append({"image": series[0], "problem": problem})
    cases += ({"image": folder, "problem": problem} for folder, problem in problems.items())
    return cases
