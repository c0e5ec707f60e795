"""Writing masks as an RT Structure Set: contours on the source's own slices."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.charset import default_encoding
from pydicom.dataelem import RawDataElement
from pydicom.dataset import FileMetaDataset
from pydicom.tag import Tag
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage, generate_uid
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.measure import find_contours

from ... import __version__
from ...case import Volume
from ...formats.dicom.parsing import lenient
from ...formats.dicom.stack import Slice
from .description import References, describe_study

_SERIES_NUMBER_OFFSET = 4000
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # by which structure sets refer to a study
_CONTOUR_DATA = Tag("ContourData")


def _item(**elements: Any) -> Dataset:
    item = Dataset()
    for keyword, value in elements.items():
        setattr(item, keyword, value)
    return item


def _corners(loop: np.ndarray) -> np.ndarray:
    """The points of a closed `loop` at which it turns."""
    steps = np.diff(loop, axis=0)
    return loop[:-1][(steps != np.roll(steps, 1, axis=0)).any(axis=1)]


def outlines(mask: np.ndarray) -> Iterator[np.ndarray]:
    """A polygon (points, 2) around each piece of a slice's `mask`, between its pixels and their neighbours.

    A hole is joined to its piece by a channel of no width. Readers differ on nested contours, but all take that.
    """
    pieces, _ = ndimage.label(mask)
    for number, box in enumerate(ndimage.find_objects(pieces), 1):
        loops = [_corners(loop) for loop in find_contours(np.pad(pieces[box] == number, 1), 0.5)]
        polygon = loops.pop(int(np.argmin([loop[:, 0].min() for loop in loops])))
        for hole in loops:
            distances, nearest = KDTree(polygon).query(hole)
            at, to = int(distances.argmin()), nearest[distances.argmin()]
            polygon = np.concatenate([polygon[: to + 1], hole[at:], hole[: at + 1], polygon[to:]])
        yield polygon - 1 + [side.start for side in box]


def _contour(polygon: np.ndarray, piece: Slice, image: Dataset) -> Dataset:
    steps_lps = np.reshape(piece.orientation_lps, (2, 3)) * np.reshape(piece.pixel_spacing_mm[::-1], (2, 1))
    points = (piece.position_lps + polygon @ steps_lps).ravel()
    contour = _item(
        ContourImageSequence=[image], ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=len(polygon)
    )
    # As bytes, since pydicom would make and check an object for each of a million numbers.
    text = "\\".join(["%.3f"] * len(points)).encode() % tuple(points.tolist())
    text += b" " * (len(text) % 2)
    contour[_CONTOUR_DATA] = RawDataElement(_CONTOUR_DATA, "DS", len(text), text, 0, True, True)
    contour.set_original_encoding(True, True, default_encoding)
    return contour


def write_structure_set(
    path: Path, structures: Mapping[str, tuple[np.ndarray, str, tuple[int, ...]]], scan: Volume, algorithm: str
) -> None:
    """`structures` gives each name a mask on the grid of the DICOM `scan`, its RTROIInterpretedType and its colour."""
    stack, references, now = scan.header, References(scan.header), datetime.now()
    with lenient():
        dataset = describe_study(stack)
        series = [
            _item(SeriesInstanceUID=uid, ContourImageSequence=images) for uid, images in references.by_series().items()
        ]
        study = _item(
            ReferencedSOPClassUID=_STUDY_CLASS,
            ReferencedSOPInstanceUID=dataset.StudyInstanceUID,
            RTReferencedSeriesSequence=series,
        )
        dataset.update(
            _item(
                SOPClassUID=RTStructureSetStorage,
                SOPInstanceUID=generate_uid(),
                Modality="RTSTRUCT",
                SeriesInstanceUID=generate_uid(),
                SeriesNumber=min((stack.slices[0].series_number or 0) + _SERIES_NUMBER_OFFSET, 2**31 - 1),
                SeriesDescription=f"{', '.join(structures)}, research use only",
                InstanceNumber=1,
                OperatorsName="",
                Manufacturer="tomobundles",
                ManufacturerModelName=algorithm,
                SoftwareVersions=__version__,
                StructureSetLabel="tomobundles",
                StructureSetDate=now.strftime("%Y%m%d"),
                StructureSetTime=now.strftime("%H%M%S"),
                ApprovalStatus="UNAPPROVED",
                ReferencedFrameOfReferenceSequence=[
                    _item(FrameOfReferenceUID=dataset.FrameOfReferenceUID, RTReferencedStudySequence=[study])
                ],
                StructureSetROISequence=[],
                ROIContourSequence=[],
                RTROIObservationsSequence=[],
            )
        )
        for number, (name, (mask, kind, colour)) in enumerate(structures.items(), 1):
            contours = [
                _contour(polygon, piece, references.to(piece))
                for piece, section in zip(stack.slices, mask.T, strict=True)
                if section.any()
                for polygon in (points[:, ::-1] for points in outlines(section))
            ]
            dataset.StructureSetROISequence.append(
                _item(
                    ROINumber=number,
                    ReferencedFrameOfReferenceUID=dataset.FrameOfReferenceUID,
                    ROIName=name,
                    ROIGenerationAlgorithm="AUTOMATIC",
                )
            )
            drawn = {"ContourSequence": contours} if contours else {}
            dataset.ROIContourSequence.append(_item(ReferencedROINumber=number, ROIDisplayColor=list(colour), **drawn))
            dataset.RTROIObservationsSequence.append(
                _item(
                    ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType=kind, ROIInterpreter=""
                )
            )
        # An explicit VR would limit a contour to 64 kB.
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
        dataset.save_as(path, enforce_file_format=True)
