"""The slices of one DICOM scan, and where they lie. No pixels, and no pydicom."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...errors import Refusal

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
SAME_PLACE_MM = 0.01
_ON_GRID_MM = 0.1
_LARGEST_GAP_MM, _LARGEST_GAP_IN_STEPS = 10.5, 2.5


class Owners(NamedTuple):
    """What a slice says that it belongs to. An anonymiser may have made any of it constant, or new for each file."""

    patient_id: str
    study_uid: str
    frame_of_reference_uid: str
    series_uid: str


@dataclass(frozen=True)
class Slice:
    """A single-frame file, or one frame of an enhanced one."""

    file: Path
    frame: int
    shape: tuple[int, int]  # rows, columns
    position_lps: tuple[float, ...]
    orientation_lps: tuple[float, ...]  # along a row, then down a column
    pixel_spacing_mm: tuple[float, ...]  # between rows, then between columns
    thickness_mm: float
    slope: float
    intercept: float
    states_intercept: bool
    reformatted: bool  # by its ImageType
    acquisition_number: int | None
    says_hu: bool  # False where its RescaleType leaves the unit open
    sop_class_uid: str
    sop_instance_uid: str
    multi_frame: bool
    series_number: int | None
    instance_number: int
    time_s: float | None  # of its acquisition
    owners: Owners
    person: tuple[str, ...]  # facts of the patient and the study
    acquisition: tuple[str, ...]  # facts of the exposure and the reconstruction

    @property
    def normal_lps(self) -> np.ndarray:
        return np.cross(self.orientation_lps[:3], self.orientation_lps[3:])


@dataclass
class DicomStack:
    """`slices` ascend along their normal. `identity` tells apart the stacks that share a `path`."""

    path: Path
    slices: list[Slice]
    identity: str = ""
    warnings: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return str(self.path)

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(piece.file for piece in self.slices))

    @property
    def header_file(self) -> Path:
        return self.slices[0].file

    @property
    def patient_id(self) -> str:
        return self.slices[0].owners.patient_id

    @property
    def calibrated(self) -> bool:
        """Whether the headers vouch for HU. An intercept of 0 is also what a converter writes when it knows none."""
        return all(piece.intercept != 0 and piece.says_hu for piece in self.slices)

    @property
    def positions_lps(self) -> np.ndarray:
        return np.array([piece.position_lps for piece in self.slices])

    @property
    def heights_mm(self) -> np.ndarray:
        """Each slice's distance from the first, along the normal."""
        return (self.positions_lps - self.positions_lps[0]) @ self.slices[0].normal_lps

    @property
    def is_even(self) -> bool:
        heights = self.heights_mm
        return bool(np.abs(heights - np.linspace(0, heights[-1], len(heights))).max() <= _ON_GRID_MM)

    def _step_lps(self) -> np.ndarray:
        """From one slice to the next, on the even grid that has the usual gap and spans the stack."""
        first, heights = self.slices[0], self.heights_mm
        gaps = np.sort(np.diff(heights))
        gaps = gaps[gaps > SAME_PLACE_MM]
        if not len(gaps):
            return first.normal_lps * first.thickness_mm
        steps = len(heights) - 1 if self.is_even else round(heights[-1] / gaps[(len(gaps) - 1) // 2])
        return (self.positions_lps[-1] - self.positions_lps[0]) / steps

    @property
    def affine_ras(self) -> np.ndarray:
        """For (column, row, slice). The third column is the step between positions, so a gantry's tilt is a shear."""
        first, affine = self.slices[0], np.eye(4)
        affine[:3, 0] = np.multiply(first.orientation_lps[:3], first.pixel_spacing_mm[1])
        affine[:3, 1] = np.multiply(first.orientation_lps[3:], first.pixel_spacing_mm[0])
        affine[:3, 2], affine[:3, 3] = self._step_lps(), first.position_lps
        return LPS_TO_RAS @ affine

    def slice_indices(self) -> np.ndarray:
        """Where each slice lies along the affine's third axis: 0, 1, 2 and so on unless the gaps are uneven.

        Refuses slices that make no volume. Slice-wise work that writes DICOM has no need to ask.
        """
        gaps, step = np.diff(self.heights_mm), self._step_lps()
        step_mm = step @ self.slices[0].normal_lps
        remedy = "Only denoising to DICOM, slice by slice, can take it."
        if (gaps <= SAME_PLACE_MM).any():
            raise Refusal(
                f"{self.path}: several images lie at one position, as in a time series, which is no volume. {remedy}"
            )
        if len(gaps) and gaps.max() > max(_LARGEST_GAP_MM, _LARGEST_GAP_IN_STEPS * step_mm):
            raise Refusal(
                f"{self.path}: slices are missing, leaving a gap of {gaps.max():.1f} mm. Export the whole series."
            )
        indices: np.ndarray = self.heights_mm / step_mm
        if np.abs(self.positions_lps - self.positions_lps[0] - np.outer(indices, step)).max() > 0.5:
            raise Refusal(f"{self.path}: its slices do not lie along one line, so they make no volume. {remedy}")
        even = np.arange(len(indices), dtype=float)
        return even if np.abs(indices - even).max() * step_mm <= _ON_GRID_MM else indices
