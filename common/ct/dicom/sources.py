"""Classic single-frame CT headers for a scan's slices, whatever it was read from. Results are derived from these."""

from collections.abc import Iterator
from itertools import filterfalse

import numpy as np
from pydicom import DataElement, Dataset
from pydicom.datadict import keyword_for_tag
from pydicom.tag import BaseTag
from pydicom.uid import CTImageStorage, generate_uid

from ...case import Volume
from ...errors import Refusal
from ...formats.dicom.parsing import frame_attributes
from ...formats.dicom.pixels import with_datasets
from ...formats.dicom.stack import LPS_TO_RAS, DicomStack
from ...geometry import shear_of
from ..reading import slice_axis
from .description import decimals

# What must be there, if only empty. De-identification often removes it.
_TYPE_2 = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID"),
    *("ReferringPhysicianName", "AccessionNumber", "Manufacturer", "PositionReferenceIndicator", "SliceThickness"),
    *("KVP", "AcquisitionNumber", "PatientPosition"),
)
_FROM_FRAMES = (
    *("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness", "RescaleSlope"),
    *("RescaleIntercept", "WindowCenter", "WindowWidth", "KVP", "ConvolutionKernel", "AcquisitionNumber"),
)
_ENHANCED_ONLY = {
    *("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence", "NumberOfFrames", "PixelPresentation"),
    *("DimensionOrganizationSequence", "DimensionIndexSequence", "DimensionOrganizationType", "VolumetricProperties"),
    *("VolumeBasedCalculationTechnique", "AcquisitionContextSequence", "ContentQualification", "AcquisitionDuration"),
    *("ReferencedImageEvidenceSequence", "SourceImageEvidenceSequence", "ReferencedRawDataSequence"),
}
_UNPAIRED_PARTS = ("ABDOMEN", "BRAIN", "CHEST", "HEAD", "HEART", "LIVER", "NECK", "PELVIS", "SPINE", "WHOLEBODY")
_EXPLICIT_LITTLE_ENDIAN = (False, True)
_PIXEL_GROUP, _CURVE_AND_OVERLAY_GROUPS = 0x7FE0, range(0x5000, 0x6100)


def _is_dropped(tag: BaseTag) -> bool:
    keyword = keyword_for_tag(tag)
    pixels = tag.group >= _PIXEL_GROUP or tag.group in _CURVE_AND_OVERLAY_GROUPS or "PaletteColor" in keyword
    return tag.is_private or tag.element == 0 or pixels or keyword in _ENHANCED_ONLY


def _without_private(dataset: Dataset) -> Dataset:
    """A copy with no private tags at any depth, and no pixels or overlays, which are never parsed."""
    public, reusable = Dataset(), dataset.original_encoding == _EXPLICIT_LITTLE_ENDIAN
    for tag in filterfalse(_is_dropped, list(dataset.keys())):
        element = dataset.get_item(tag)
        # An element that is already encoded as it will be written stays as bytes, which is far quicker.
        if not reusable or element.VR in ("SQ", "UN", None):
            element = dataset[tag]
        public[tag] = DataElement(tag, "SQ", [*map(_without_private, element.value)]) if element.VR == "SQ" else element
    public.set_original_encoding(*_EXPLICIT_LITTLE_ENDIAN, dataset.original_character_set)
    return public


def _from_stack(stack: DicomStack) -> Iterator[Dataset]:
    for piece, dataset in with_datasets(stack.slices, pixels=False):
        header, own = _without_private(dataset), frame_attributes(dataset, piece.frame)
        header.update({own[keyword].tag: own[keyword] for keyword in _FROM_FRAMES if keyword in own})
        header.file_meta = dataset.file_meta
        yield header


def _from_volume(scan: Volume) -> Iterator[Dataset]:
    if scan.doubt is not None:
        raise Refusal(f"{scan.path}: {scan.doubt}, and DICOM must state one. Give --output_format same.")
    axis = slice_axis(scan)
    in_plane = [other for other in range(3) if other != axis]
    affine_lps = LPS_TO_RAS @ scan.affine_ras
    along_row, down_column = affine_lps[:3, in_plane].T / np.take(scan.spacing_mm, in_plane)[:, None]
    if abs(along_row @ down_column) > 1e-3:
        raise Refusal(
            f"{scan.path} is sheared by {shear_of(scan.affine_ras):.1f} degrees within its slices, "
            "which DICOM cannot hold. Give --output_format same."
        )
    for index in range(scan.values.shape[axis]):
        header = Dataset()
        header.Modality, header.SOPClassUID = "CT", CTImageStorage
        header.Columns, header.Rows = (scan.values.shape[other] for other in in_plane)
        header.ImageOrientationPatient = decimals([*along_row, *down_column])
        header.ImagePositionPatient = decimals(affine_lps[:3, 3] + index * affine_lps[:3, axis])
        header.PixelSpacing = decimals(np.take(scan.spacing_mm, in_plane[::-1]))
        header.SliceThickness = decimals([scan.spacing_mm[axis]])
        header.SamplesPerPixel, header.PhotometricInterpretation = 1, "MONOCHROME2"
        header.BitsAllocated, header.BitsStored, header.HighBit, header.PixelRepresentation = 16, 16, 15, 1
        yield header


def _may_be_paired(header: Dataset) -> bool:
    """Laterality is required of a paired body part, and barred from the rest. A valid source has seen to that."""
    part = header.get("BodyPartExamined")
    return not part or (not header.get("SOPClassUID") and part not in _UNPAIRED_PARTS)


def source_headers(scan: Volume) -> Iterator[Dataset]:
    """One header a slice, with what an archive insists on filled in. Call it under `lenient`."""
    shared: dict[str, str] = {}
    for header in _from_stack(scan.header) if isinstance(scan.header, DicomStack) else _from_volume(scan):
        # One scan has one of each, though an anonymiser may have given each slice its own, or none.
        for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
            header.add_new(keyword, "UI", shared.setdefault(keyword, header.get(keyword) or generate_uid()))
        for keyword in _TYPE_2:
            if keyword not in header:
                setattr(header, keyword, None)
        if _may_be_paired(header) and "Laterality" not in header and "ImageLaterality" not in header:
            header.Laterality = None
        yield header
