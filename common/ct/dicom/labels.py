"""Reading a DICOM Segmentation as a label."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pydicom import Dataset

from ...case import Volume
from ...errors import Refusal
from ...formats.dicom.parsing import frame_attributes, lenient, read_dataset
from ...formats.dicom.stack import LPS_TO_RAS
from ...formats.volume import check_size
from ...geometry import Reorientation
from ..reading import slice_indices


@dataclass
class Segment:
    """`words` are its label and the meaning of its code, and `mask` lies on the scan's grid."""

    number: int
    words: str
    mask: np.ndarray


def referenced_series(path: Path) -> set[str]:
    with lenient():
        references = read_dataset(path, pixels=False).get("ReferencedSeriesSequence", ())
        return {str(series.get("SeriesInstanceUID")) for series in references}


def _place(path: Path, frame: Dataset, pixels: np.ndarray, scan: Volume, mask: np.ndarray) -> None:
    """Add one frame's `pixels` (columns, rows) to `mask`. A frame may cover part of a slice, and lie any way round."""
    affine_lps, orientation = np.eye(4), np.array(frame.ImageOrientationPatient, dtype=float).reshape(2, 3)
    affine_lps[:3, :2] = orientation.T * np.array(frame.PixelSpacing, dtype=float)[::-1]
    affine_lps[:3, 2], affine_lps[:3, 3] = np.cross(*orientation), frame.ImagePositionPatient
    to_scan = np.linalg.inv(scan.affine_ras) @ LPS_TO_RAS @ affine_lps
    turn = Reorientation.to_ras(to_scan)
    turned, values = turn.affine(to_scan, (*pixels.shape, 1)), turn.apply(torch.from_numpy(pixels[..., None])).numpy()
    first, last = (turned @ (*corner, 1) for corner in ((0, 0, 0), np.subtract(values.shape, 1)))
    slices = slice_indices(scan)
    if values.shape[2] == 1:  # The scan's slices may be unevenly spaced.
        nearest = int(np.abs(slices - first[2]).argmin())
        first[2], last[2] = (end + nearest - slices[nearest] for end in (first[2], last[2]))
    start = first[:3].round().astype(int)
    stop = start + values.shape
    if np.abs([first[:3] - start, last[:3] - (stop - 1)]).max() > 0.25 or start.min() < 0 or (stop > mask.shape).any():
        raise Refusal(
            f"{path} is not on the grid of {scan.path} ({scan.describe_grid()}). Give the series that it was drawn on."
        )
    mask[*map(slice, start, stop)] |= values


def read_segments(path: Path, scan: Volume) -> list[Segment]:
    try:
        with lenient():
            return _segments(path, read_dataset(path, pixels=True), scan)
    except (Refusal, MemoryError):
        raise
    except Exception as error:  # Its text may quote the header, so only its kind is shown.
        raise Refusal(
            f"{path} is no whole DICOM SEG ({type(error).__name__}). Give a SEG, or a mask as NIfTI or NRRD."
        ) from None


def _segments(path: Path, dataset: Dataset, scan: Volume) -> list[Segment]:
    segments = {
        int(one.SegmentNumber): Segment(
            int(one.SegmentNumber),
            re.sub(
                r"\W+", " ", f"{one.get('SegmentLabel', '')} {one.SegmentedPropertyTypeCodeSequence[0].CodeMeaning}"
            ),
            np.zeros(scan.values.shape, bool, "F"),
        )
        for one in dataset.SegmentSequence
        if one.SegmentNumber
    }
    check_size(path, (dataset.Columns, dataset.Rows, 1))
    half = float(dataset.get("MaximumFractionalValue", 1)) / 2
    for index, pixels in enumerate(dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)):
        frame = frame_attributes(dataset, index)
        if dataset.SegmentationType == "LABELMAP":
            parts = {number: pixels == number for number in segments}
        else:
            parts = {int(frame.ReferencedSegmentNumber): pixels > half}
        for number, inside in parts.items():
            if inside.any():
                _place(path, frame, inside.T, scan, segments[number].mask)
    return list(segments.values())
