"""From a DICOM file's header to its slices, or to the reason that it has none."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, config, dcmread
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from ...errors import NotAScan, Refusal
from ..volume import check_size
from .stack import Slice

_CT_CLASSES = "1.2.840.10008.5.1.4.1.1.2"  # classic, enhanced (.1) and legacy converted (.2)
_DIRECTORY_CLASS = "1.2.840.10008.1.3.10"
_OTHER_SCANS = {"MR": "MRI", "PT": "PET", "NM": "SPECT", "US": "ultrasound", "MG": "a mammogram"}
_OTHER_SCANS |= dict.fromkeys(("CR", "DX", "XA", "RF"), "a radiograph")
_HOUNSFIELD_TYPES = ("", "HU", "HU_MOD", "HOUNSFIELD", "HOUNSFIELD UNIT", "HOUNSFIELD UNITS", "HOUNSFIELD_UNITS")
_PICTURE_TYPES = ("SCREEN SAVE", "DOSE_INFO", "CT_SOM5 PROT")
_ACQUISITION_KEYS = (
    "AcquisitionNumber",
    "TemporalPositionIndex",
    "ConvolutionKernel",
    "NominalPercentageOfCardiacPhase",
)


class DamagedFile(Refusal):
    """A file that cannot be read. It may have been any slice of any series in its folder."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} is truncated or damaged ({cause}), so its series is not whole. Copy it again.")


@contextmanager
def lenient() -> Iterator[None]:
    """Take headers as scanners write them. pydicom's warnings would also print their values, which may be names."""
    with warnings.catch_warnings(), config.disable_value_validation():
        warnings.simplefilter("ignore")
        was_disabled, config.logger.disabled = config.logger.disabled, True
        try:
            yield
        finally:
            config.logger.disabled = was_disabled


def read_dataset(path: Path, pixels: bool) -> Dataset:
    """Without `pixels`, large values are left on disk. Old exports have no preamble and no file meta."""
    dataset = dcmread(path, force=True, defer_size=None if pixels else 4096)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian
    return dataset


def frame_attributes(dataset: Dataset, frame: int) -> Dataset:
    """What the functional groups of an enhanced file say of one frame, flattened. Empty for a classic file."""
    flat = Dataset()
    for groups in (
        *dataset.get("SharedFunctionalGroupsSequence", ()),
        *dataset.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1],
    ):
        for group in groups:
            if group.VR == "SQ" and group.value and not group.is_private:
                flat.update(group.value[0])
    return flat


def _text(value: Any) -> str:
    return "" if value is None else str(value).strip()


def _integer(value: Any) -> int | None:
    return int(value) if _text(value).lstrip("+-").isdecimal() else None


def _thickness_mm(value: Any) -> float:
    """Only a lone slice has any use for it, so a missing or malformed one is no reason to refuse."""
    return abs(float(value)) if isinstance(value, float) and value else 1.0


def _refuse_other_kinds(path: Path, dataset: Dataset) -> None:
    modality = _text(dataset.get("Modality")).upper()
    sop_class = _text(dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID"))
    image_type = _text(dataset.get("ImageType")).upper()
    ct_class = sop_class in (_CT_CLASSES, f"{_CT_CLASSES}.1", f"{_CT_CLASSES}.2")
    if modality in _OTHER_SCANS:
        raise Refusal(f"{path.parent} holds {_OTHER_SCANS[modality]}, not CT. Give a CT series.")
    if "LOCALIZER" in image_type or "SCOUT" in image_type:
        raise NotAScan(f"{path} is a localizer (scout), a projection and not a slice in HU. Give the axial series.")
    if "PixelData" not in dataset and (ct_class or not sop_class):
        raise DamagedFile(path, "it ends before its pixels")
    placed = "ImagePositionPatient" in dataset or "PerFrameFunctionalGroupsSequence" in dataset
    picture = dataset.get("SamplesPerPixel", 1) != 1 or any(word in image_type for word in _PICTURE_TYPES)
    if picture or "PixelData" not in dataset or not (ct_class or (modality == "CT" and placed)):
        raise NotAScan(
            f"{path} is a report, a screenshot or another DICOM object that is no CT slice. Give a CT series."
        )


def _slice(path: Path, dataset: Dataset, frame: int) -> Slice:
    own = frame_attributes(dataset, frame)

    def get(keyword: str) -> Any:
        return own.get(keyword) if keyword in own else dataset.get(keyword)

    def vector(keyword: str, length: int) -> tuple[float, ...]:
        values = np.atleast_1d(np.array(get(keyword) or (), dtype=float))
        if len(values) != length or not np.isfinite(values).all():
            raise Refusal(
                f"{path.parent}: its images have no valid {keyword}, so they cannot be placed. Export them again."
            )
        return tuple(values.tolist())

    # The standard has every original slice of a classic series in HU, and some scanners still call them unspecified.
    unit = _text(get("RescaleType")).upper()
    original = not own and _text(dataset.get("ImageType")).upper().count("ORIGINAL")
    if unit not in _HOUNSFIELD_TYPES and not (unit == "US" and original):
        raise Refusal(
            f"{path.parent} is not in HU: its RescaleType marks a derived map, as of perfusion. Give the CT itself."
        )
    orientation = vector("ImageOrientationPatient", 6)
    if abs(np.linalg.norm(np.cross(orientation[:3], orientation[3:])) - 1) > 0.01:
        raise Refusal(
            f"{path.parent}: its ImageOrientationPatient is not two unit vectors at right angles. Export it again."
        )
    slope, intercept = (
        float(_text(get(key)) or default) for key, default in (("RescaleSlope", 1), ("RescaleIntercept", 0))
    )
    if not slope:
        raise Refusal(f"{path.parent}: its RescaleSlope is 0, so its values are lost. Export it again.")
    return Slice(
        file=path,
        frame=frame,
        shape=(int(dataset.Rows), int(dataset.Columns)),
        position_lps=vector("ImagePositionPatient", 3),
        orientation_lps=orientation,
        pixel_spacing_mm=vector("PixelSpacing", 2),
        thickness_mm=_thickness_mm(get("SliceThickness")),
        slope=slope,
        intercept=intercept,
        states_intercept=get("RescaleIntercept") not in (None, ""),
        series_uid=_text(dataset.get("SeriesInstanceUID")),
        series_number=_integer(dataset.get("SeriesNumber")),
        context=tuple(_text(dataset.get(key)) for key in ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID")),
        acquisition=tuple(_text(get(key)) for key in _ACQUISITION_KEYS),
        instance_number=_integer(dataset.get("InstanceNumber")) or 0,
    )


def read_slices(path: Path) -> list[Slice]:
    """The CT slices in one file; none in a directory file. Raises `NotAScan`, `DamagedFile` or another `Refusal`."""
    try:
        with lenient():
            dataset = read_dataset(path, pixels=False)
            if (
                dataset.file_meta.get("MediaStorageSOPClassUID") == _DIRECTORY_CLASS
                or "DirectoryRecordSequence" in dataset
            ):
                return []
            _refuse_other_kinds(path, dataset)
            frames = int(dataset.get("NumberOfFrames") or 1)
            check_size(path, (dataset.Columns, dataset.Rows, frames))
            if frames > 1 and len(dataset.get("PerFrameFunctionalGroupsSequence", ())) != frames:
                raise Refusal(f"{path} has {frames} frames and no position for each. Export it as a series of slices.")
            return [_slice(path, dataset, frame) for frame in range(frames)]
    except Refusal:
        raise
    except Exception as error:  # Its text may quote the header, so only its kind is shown.
        raise DamagedFile(path, f"{type(error).__name__} in its header") from None
