"""Writing a mask as a DICOM Segmentation."""

from collections.abc import Sequence
from pathlib import Path

import highdicom
import numpy as np
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import CTImageStorage, generate_uid

from ... import __version__
from ...case import Volume
from ...formats.dicom.parsing import lenient
from ...formats.dicom.stack import DicomStack, Slice
from .description import UTF_8, References, decimals, describe_study

ANATOMY = Code("123037004", "SCT", "Anatomical Structure")
ABNORMALITY = Code("49755003", "SCT", "Morphologically Abnormal Structure")
_ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
_SERIES_NUMBER_OFFSETS = {ANATOMY: 2000, ABNORMALITY: 3000}


def _stand_ins(scan: Volume, slices: Sequence[Slice]) -> list[Dataset]:
    """A classic CT header for each of `slices`, with all that highdicom reads and nothing that it could reject."""
    shared, first = describe_study(scan.header), scan.header.slices[0]
    shared.SOPClassUID, shared.SeriesInstanceUID, shared.Modality = CTImageStorage, generate_uid(), "CT"
    shared.Rows, shared.Columns = first.shape
    shared.ImageOrientationPatient = decimals(first.orientation_lps)
    shared.PixelSpacing, shared.SliceThickness = decimals(first.pixel_spacing_mm), decimals([first.thickness_mm])
    shared.SpacingBetweenSlices = decimals([abs(np.linalg.det(scan.affine_ras)) / np.prod(first.pixel_spacing_mm)])
    headers, root = [], generate_uid(prefix=None)
    for number, piece in enumerate(slices):
        headers.append(Dataset(dict(shared.items())))
        headers[-1].SOPInstanceUID, headers[-1].ImagePositionPatient = f"{root}.{number}", decimals(piece.position_lps)
    return headers


def _refer_to_sources(segmentation: Dataset, stack: DicomStack, stood_for: dict[str, Slice]) -> None:
    references = References(stack)
    for frame in segmentation.PerFrameFunctionalGroupsSequence:
        source = frame.DerivationImageSequence[0].SourceImageSequence[0]
        source.update(references.to(stood_for[source.ReferencedSOPInstanceUID]))
    segmentation.SourceImageSequence, segmentation.ReferencedSeriesSequence = [], []
    for uid, images in references.by_series().items():
        series = Dataset()
        series.SeriesInstanceUID, series.ReferencedInstanceSequence = uid, images
        segmentation.ReferencedSeriesSequence.append(series)
        segmentation.SourceImageSequence.extend(images)


def write_segmentation(
    path: Path, mask: np.ndarray, scan: Volume, structure: Code, algorithm: str, category: Code = ANATOMY
) -> None:
    """Write `mask` (columns, rows, slices), on the grid of the DICOM `scan`, as one binary segment."""
    stack = scan.header
    # Empty frames are left out, but a SEG must have one.
    kept = np.flatnonzero(mask.T.reshape(len(stack.slices), -1).any(axis=1)).tolist() or [0]
    slices = [stack.slices[index] for index in kept]
    with lenient():
        sources = _stand_ins(scan, slices)
        segment = highdicom.seg.SegmentDescription(
            segment_number=1,
            segment_label=structure.meaning,
            segmented_property_category=category,
            segmented_property_type=structure,
            algorithm_type=highdicom.seg.SegmentAlgorithmTypeValues.AUTOMATIC,
            algorithm_identification=highdicom.AlgorithmIdentificationSequence(
                algorithm, _ARTIFICIAL_INTELLIGENCE, __version__
            ),
        )
        segmentation = highdicom.seg.Segmentation(
            source_images=sources,
            pixel_array=mask.T[kept].astype(bool),
            segmentation_type=highdicom.seg.SegmentationTypeValues.BINARY,
            segment_descriptions=[segment],
            series_instance_uid=generate_uid(),
            series_number=min((slices[0].series_number or 0) + _SERIES_NUMBER_OFFSETS[category], 2**31 - 1),
            sop_instance_uid=generate_uid(),
            instance_number=1,
            manufacturer="tomobundles",
            manufacturer_model_name=algorithm,
            software_versions=__version__,
            device_serial_number="0",
            series_description=f"{structure.meaning}, research use only",
            content_label="SEGMENTATION",
            omit_empty_frames=False,
            specific_character_set=UTF_8,
        )
        _refer_to_sources(
            segmentation, stack, {str(ours.SOPInstanceUID): piece for ours, piece in zip(sources, slices, strict=True)}
        )
        segmentation.save_as(path, enforce_file_format=True)
