"""Writing new CT pixels as a derived series, which an archive files beside its source."""

from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, dcmwrite
from pydicom.datadict import dictionary_VR
from pydicom.dataset import FileMetaDataset
from pydicom.uid import (
    JPEG2000,
    CTImageStorage,
    ExplicitVRLittleEndian,
    JPEGBaseline8Bit,
    JPEGExtended12Bit,
    JPEGLSNearLossless,
    generate_uid,
)

from ...case import Volume
from ...formats.dicom.parsing import lenient, stored_text
from ..reading import slice_axis
from .sources import source_headers

_SERIES_NUMBER_OFFSET = 1000
_STALE = (
    *("IconImageSequence", "SmallestImagePixelValue", "LargestImagePixelValue", "SmallestPixelValueInSeries"),
    *("LargestPixelValueInSeries", "InstanceCreatorUID", "SourceImageSequence", "DerivationCodeSequence"),
    *("DigitalSignaturesSequence", "MACParametersSequence", "ModalityLUTSequence", "PlanarConfiguration"),
)
_LOSSY_SYNTAXES = (JPEGBaseline8Bit, JPEGExtended12Bit, JPEGLSNearLossless, JPEG2000)


def _assign(dataset: Dataset, **values: Any) -> None:
    """Set new elements. Setting attributes would change the old ones, which the frames of one file share."""
    for keyword, value in values.items():
        dataset.add_new(keyword, dictionary_VR(keyword), value)


def _refer_to_source(header: Dataset, frame: int | None) -> None:
    if header.get("SOPInstanceUID") and header.get("SOPClassUID"):
        source = Dataset()
        _assign(source, ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=header.SOPInstanceUID)
        if frame is not None:
            source.ReferencedFrameNumber = frame + 1
        _assign(header, SourceImageSequence=[source])


def _multi_energy_type(header: Dataset) -> list[str]:
    """The fourth value of ImageType, which says what kind of multi-energy image this is."""
    multi_energy = header.get("MultienergyCTAcquisition") == "YES"
    return [*map(str, np.atleast_1d(header.get("ImageType", ()))[3:4])] if multi_energy else []


def _set_pixels(header: Dataset, hu: np.ndarray) -> None:
    """Store `hu` (rows, columns) on the source's own scale: rounded, then clipped to the range of its bits."""
    slope, intercept = header.get("RescaleSlope") or 1, header.get("RescaleIntercept") or 0
    bits, signed = min(int(header.BitsStored), 16), bool(header.PixelRepresentation)
    low = -(1 << bits - 1) if signed else 0
    stored = np.rint((hu - np.float32(intercept)) / np.float32(slope)).clip(low, low + (1 << bits) - 1)
    bits = max(bits, 12)
    _assign(header, RescaleSlope=slope, RescaleIntercept=intercept, BitsAllocated=16, BitsStored=bits, HighBit=bits - 1)
    header.add_new("PixelData", "OW", stored.astype("<i2" if signed else "<u2").tobytes())


def write_derived_series(folder: Path, hu: np.ndarray, source: Volume, label: str, derivation: str) -> None:
    """Write `hu`, on the grid of `source`, one file a slice, each with its source's geometry and new UIDs."""
    folder.mkdir()
    series_uid, now = generate_uid(), datetime.now()
    frames = [piece.frame if piece.multi_frame else None for piece in getattr(source.header, "slices", ())]
    slices = np.moveaxis(hu, slice_axis(source), 0)
    with lenient():
        for index, (header, pixels) in enumerate(zip(source_headers(source), slices, strict=True)):
            for keyword in _STALE:
                header.pop(keyword, None)
            numbered = header.get("SOPClassUID") in (CTImageStorage, "") and header.get("InstanceNumber") is not None
            _refer_to_source(header, frames[index] if frames else None)
            lossy = getattr(header, "file_meta", {}).get("TransferSyntaxUID") in _LOSSY_SYNTAXES
            if lossy and not header.get("LossyImageCompression"):
                _assign(header, LossyImageCompression="01")
            _assign(
                header,
                SOPClassUID=CTImageStorage,
                SOPInstanceUID=generate_uid(),
                SeriesInstanceUID=series_uid,
                SeriesNumber=min(
                    (source.header.slices[0].series_number or 0 if frames else 0) + _SERIES_NUMBER_OFFSET, 2**31 - 1
                ),
                InstanceNumber=header.InstanceNumber if numbered else index + 1,
                ImageType=["DERIVED", "SECONDARY", "AXIAL", *_multi_energy_type(header)],
                SeriesDescription=f"{label}, research use only: {header.get('SeriesDescription') or ''}".rstrip(": ")[
                    :64
                ],
                DerivationDescription=derivation,
                InstanceCreationDate=now.strftime("%Y%m%d"),
                InstanceCreationTime=now.strftime("%H%M%S"),
            )
            if stored_text(header, "SpacingBetweenSlices").startswith("-"):
                del header.SpacingBetweenSlices
            if "RescaleType" in header:
                _assign(header, RescaleType="HU")
            _set_pixels(header, pixels.T)
            header.file_meta = FileMetaDataset()
            header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
            dcmwrite(folder / f"{index + 1:05}.dcm", header, enforce_file_format=True)
