"""Writing a mask as a DICOM Segmentation."""

from pathlib import Path

import highdicom
import numpy as np
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import CTImageStorage, generate_uid

from ... import __version__
from ...case import Volume
from ...formats.dicom.headers import lenient
from ...formats.dicom.reading import with_datasets
from ...formats.dicom.stack import DicomStack
from .sources import source_headers

_SERIES_NUMBER_OFFSET = 2000
_ORGAN = Code("123037004", "SCT", "Anatomical Structure")
_ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")


def _sources(scan: Volume, stack: DicomStack) -> tuple[list[Dataset], list[int]]:
    """The images to refer to, and the stack's slice for each of their frames."""
    headers, order = list(source_headers(scan)), list(range(len(stack.slices)))
    ((_, first),) = with_datasets(stack.slices[:1], pixels=False)
    if (
        len(stack.files) == 1
        and "PerFrameFunctionalGroupsSequence" in first
        and int(first.NumberOfFrames) == len(order)
    ):
        for keyword in ("NumberOfFrames", "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
            if keyword in first:
                headers[0].add(first[keyword])
        del headers[0].ImagePositionPatient, headers[0].ImageOrientationPatient
        headers, order = headers[:1], sorted(order, key=lambda index: stack.slices[index].frame)
    series_uid, seen = generate_uid(), set()
    for header in headers:
        # A source that was stripped of its UIDs cannot be referred to, but the mask still lies in its place.
        if not header.get("SOPInstanceUID") or header.SOPInstanceUID in seen:
            header.add_new("SOPInstanceUID", "UI", generate_uid())
        seen.add(header.SOPInstanceUID)
        header.add_new("SeriesInstanceUID", "UI", header.get("SeriesInstanceUID") or series_uid)
        if "NumberOfFrames" not in header:
            header.add_new("SOPClassUID", "UI", CTImageStorage)
            # highdicom wants these equal to the last digit, and a thickness.
            for keyword in ("ImageOrientationPatient", "PixelSpacing"):
                header.add(headers[0][keyword])
            header.add_new("SliceThickness", "DS", header.SliceThickness or round(scan.spacing_mm[2], 4))
    return headers, order


def write_segmentation(path: Path, mask: np.ndarray, scan: Volume, organ: Code, algorithm: str) -> None:
    """Write `mask` (columns, rows, slices), on the grid of the DICOM `scan`, as one binary segment."""
    with lenient():
        sources, order = _sources(scan, scan.header)
        segment = highdicom.seg.SegmentDescription(
            segment_number=1,
            segment_label=organ.meaning,
            segmented_property_category=_ORGAN,
            segmented_property_type=organ,
            algorithm_type=highdicom.seg.SegmentAlgorithmTypeValues.AUTOMATIC,
            algorithm_identification=highdicom.AlgorithmIdentificationSequence(
                algorithm, _ARTIFICIAL_INTELLIGENCE, __version__
            ),
        )
        segmentation = highdicom.seg.Segmentation(
            source_images=sources,
            pixel_array=mask.T if order == sorted(order) else mask.T[order],
            segmentation_type=highdicom.seg.SegmentationTypeValues.BINARY,
            segment_descriptions=[segment],
            series_instance_uid=generate_uid(),
            series_number=min((scan.header.slices[0].series_number or 0) + _SERIES_NUMBER_OFFSET, 2**31 - 1),
            sop_instance_uid=generate_uid(),
            instance_number=1,
            manufacturer="tomobundles",
            manufacturer_model_name=algorithm,
            software_versions=__version__,
            device_serial_number="0",
            series_description=f"{organ.meaning}, research use only",
            content_label="SEGMENTATION",
        )
        segmentation.save_as(path, enforce_file_format=True)
