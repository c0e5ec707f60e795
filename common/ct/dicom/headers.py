"""From a DICOM file's header to its slices, or to the reason that it has none."""

import difflib
import re
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset

from ...errors import LabelInDicom, NotAScan, Refusal
from ...formats.dicom.parsing import DamagedFile, frame_attributes, lenient, read_dataset, stored_text
from ...formats.dicom.stack import Owners, Slice
from ...formats.volume import check_size

_CT_CLASSES = "1.2.840.10008.5.1.4.1.1.2"  # classic, enhanced (.1) and legacy converted (.2)
_DIRECTORY_CLASS = "1.2.840.10008.1.3.10"
_OTHER_SCANS = {"MR": "MRI", "PT": "PET", "NM": "SPECT", "US": "ultrasound", "MG": "a mammogram"}
_OTHER_SCANS |= dict.fromkeys(("CR", "DX", "XA", "RF"), "a radiograph")
_SECONDARY_CAPTURE = "1.2.840.10008.5.1.4.1.1.7"
_PICTURE_TYPES = ("SCREEN SAVE", "DOSE_INFO", "CT_SOM5 PROT")
_OWNER_KEYS = ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "SeriesInstanceUID")
_PERSON_KEYS = (
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "PatientAge",
    "StudyDate",
    "StudyID",
    "AccessionNumber",
)
_ACQUISITION_KEYS = (
    *("AcquisitionNumber", "TemporalPositionIndex", "TemporalPositionIdentifier", "NominalPercentageOfCardiacPhase"),
    *("StackID", "ConvolutionKernel", "KVP", "ImageType", "SliceThickness", "SeriesDescription", "SeriesTime"),
    *("ContrastBolusAgent", "FilterType", "ImageComments", "MonoenergeticEnergyEquivalent"),
)
_TIME_KEYS = {"AcquisitionTime": 0, "FrameAcquisitionDateTime": 8, "AcquisitionDateTime": 8, "ContentTime": 0}


class Localizer(NotAScan):
    """A scout."""


def _text(value: Any) -> str:
    return "" if value is None else str(value).strip()


def _integer(value: Any) -> int | None:
    return int(value) if _text(value).lstrip("+-").isdecimal() else None


def _thickness_mm(text: str) -> float:
    """Only a lone slice has any use for it, so a missing or malformed one is no reason to refuse."""
    return (
        float(number[1]) or 1.0 if (number := re.fullmatch(r"[+-]?((?:\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)", text)) else 1.0
    )


def _refuse_other_kinds(path: Path, dataset: Dataset) -> None:
    modality = _text(dataset.get("Modality")).upper()
    sop_class = _text(dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID"))
    image_type = stored_text(dataset, "ImageType").upper()
    ct_class = sop_class in (_CT_CLASSES, f"{_CT_CLASSES}.1", f"{_CT_CLASSES}.2")
    if modality in _OTHER_SCANS:
        raise Refusal(f"{path.parent} holds {_OTHER_SCANS[modality]}, not CT. Give a CT series.")
    if modality == "SEG":
        raise LabelInDicom(f"{path} is a segmentation, not a scan. Give the CT series.")
    if "LOCALIZER" in image_type or "SCOUT" in image_type:
        raise Localizer(f"{path} is a localizer (scout), a projection and not a slice in HU. Give the axial series.")
    if "PixelData" not in dataset and (ct_class or not sop_class):
        raise DamagedFile(path, "it ends before its pixels")
    placed = "ImagePositionPatient" in dataset or "PerFrameFunctionalGroupsSequence" in dataset
    picture = dataset.get("SamplesPerPixel", 1) != 1 or any(word in image_type for word in _PICTURE_TYPES)
    if picture or "PixelData" not in dataset or not (ct_class or (modality == "CT" and placed)):
        raise NotAScan(
            f"{path} is a report, a screenshot or another DICOM object that is no CT slice. Give a CT series."
        )


def _says_hu(path: Path, dataset: Dataset, unit: str, enhanced: bool) -> bool:
    """Whether the RescaleType `unit` means HU. Refuses one that cannot."""
    if not unit or unit.startswith("HU") or difflib.get_close_matches(unit[:10], ["HOUNSFIELD"], cutoff=0.7):
        return True
    # The standard has every original slice of a classic series in HU, and some scanners still call them unspecified.
    # A secondary capture has no other word, and a denoised series of ours may have inherited it.
    excused = (
        "ORIGINAL" in stored_text(dataset, "ImageType").upper()
        or stored_text(dataset, "SOPClassUID") == _SECONDARY_CAPTURE
        or "tomobundles" in stored_text(dataset, "DerivationDescription")
    )
    if unit == "US" and excused and not enhanced:
        return False
    raise Refusal(
        f"{path.parent} is not in HU: its RescaleType marks a derived map, as of perfusion. Give the CT itself."
    )


def _slice(path: Path, dataset: Dataset, frame: int) -> Slice:
    own = frame_attributes(dataset, frame)

    def get(keyword: str) -> Any:
        return own.get(keyword) if keyword in own else dataset.get(keyword)

    def stored(keyword: str) -> str:
        if keyword == "MonoenergeticEnergyEquivalent" and keyword not in own:
            return stored_text((dataset.get("MultienergyCTCharacteristicsSequence") or [dataset])[0], keyword)
        return stored_text(own if keyword in own else dataset, keyword)

    def vector(keyword: str, length: int, default: str = "") -> tuple[float, ...]:
        try:
            values = np.array(get(keyword) if stored(keyword) else default or (), dtype=float).ravel()
        except ValueError:
            values = np.empty(0)
        if len(values) != length or not np.isfinite(values).all():
            cause = (
                "has decimal commas"
                if re.search(r"\d,\d", stored(keyword).replace(", ", ""))
                else "is missing or invalid"
            )
            raise Refusal(f"{path.parent}: the {keyword} of its images {cause}. Correct it, or export them again.")
        return tuple(values.tolist())

    times = (re.match(r"(\d\d):?(\d\d):?(\d\d(?:\.\d+)?)", stored(key)[at:]) for key, at in _TIME_KEYS.items())
    time = next(filter(None, times), None)
    acquisition = tuple(map(stored, _ACQUISITION_KEYS))
    says_hu = _says_hu(path, dataset, stored("RescaleType").upper(), enhanced=bool(own))
    orientation = vector("ImageOrientationPatient", 6)
    if abs(np.linalg.norm(np.cross(orientation[:3], orientation[3:])) - 1) > 0.01:
        raise Refusal(
            f"{path.parent}: its ImageOrientationPatient is not two unit vectors at right angles. Export it again."
        )
    (slope,), (intercept,) = vector("RescaleSlope", 1, "1"), vector("RescaleIntercept", 1, "0")
    if not slope:
        raise Refusal(f"{path.parent}: its RescaleSlope is 0, so its values are lost. Export it again.")
    return Slice(
        file=path,
        frame=frame,
        shape=(int(dataset.Rows), int(dataset.Columns)),
        position_lps=vector("ImagePositionPatient", 3),
        orientation_lps=orientation,
        pixel_spacing_mm=vector("PixelSpacing", 2),
        thickness_mm=_thickness_mm(stored("SliceThickness")),
        slope=slope,
        intercept=intercept,
        states_intercept=bool(stored("RescaleIntercept")),
        reformatted=bool(re.search("REFORMAT|MPR|MIP", stored("ImageType").upper())),
        acquisition_number=_integer(stored("AcquisitionNumber")),
        says_hu=says_hu,
        sop_class_uid=stored_text(dataset, "SOPClassUID"),
        sop_instance_uid=stored_text(dataset, "SOPInstanceUID"),
        multi_frame="PerFrameFunctionalGroupsSequence" in dataset,
        series_number=_integer(stored_text(dataset, "SeriesNumber")),
        instance_number=_integer(stored_text(dataset, "InstanceNumber")) or 0,
        time_s=time and 3600 * int(time[1]) + 60 * int(time[2]) + float(time[3]),
        owners=Owners(*(stored_text(dataset, key) for key in _OWNER_KEYS)),
        person=tuple(stored_text(dataset, key) for key in _PERSON_KEYS),
        acquisition=acquisition,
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
