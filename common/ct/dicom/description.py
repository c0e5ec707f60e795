"""A clean description of a DICOM scan, for objects that refer to it. Nothing malformed in its headers gets into it."""

import re
from collections.abc import Iterable
from typing import Any

from pydicom import Dataset
from pydicom.uid import CTImageStorage, generate_uid
from pydicom.valuerep import DA, TM, DSfloat

from ...formats.dicom.parsing import read_dataset, stored_text
from ...formats.dicom.stack import DicomStack, Slice

UTF_8 = "ISO_IR 192"
_TEXTS = {
    **dict.fromkeys(("PatientID", "IssuerOfPatientID", "StudyDescription"), 64),
    **dict.fromkeys(("StudyID", "AccessionNumber"), 16),
    **dict.fromkeys(("PatientName", "ReferringPhysicianName"), 194),
}


def decimals(values: Iterable[Any]) -> list[DSfloat]:
    return [DSfloat(float(value), auto_format=True) for value in values]


def _valid(kind: type, text: str) -> str:
    """A date or a time without the dots and colons of old scanners, or nothing if it is none."""
    text = re.sub(r"[:.\-/]" if kind is DA else ":", "", text)
    try:
        kind(text)
    except ValueError:
        return ""
    return text


def describe_study(stack: DicomStack) -> Dataset:
    """The patient, the study and the frame of reference, in UTF-8. Call it under `lenient`."""
    source, study, owners = read_dataset(stack.files[0], pixels=False), Dataset(), stack.slices[0].owners
    study.SpecificCharacterSet = UTF_8
    for keyword, longest in _TEXTS.items():
        setattr(study, keyword, re.sub(r"[\\\x00-\x1f]", " ", str(source.get(keyword) or ""))[:longest])
    for keyword, kind in (("PatientBirthDate", DA), ("StudyDate", DA), ("StudyTime", TM)):
        setattr(study, keyword, _valid(kind, stored_text(source, keyword)))
    study.PatientSex = sex if (sex := stored_text(source, "PatientSex").upper()) in ("M", "F", "O") else ""
    study.StudyInstanceUID = owners.study_uid or generate_uid()
    study.FrameOfReferenceUID = owners.frame_of_reference_uid or generate_uid()
    study.PositionReferenceIndicator = ""
    return study


class References:
    """References to a stack's images. One without a UID of its own gets a new one."""

    def __init__(self, stack: DicomStack) -> None:
        self.stack, self._series_uid = stack, generate_uid()
        owners = {piece.sop_instance_uid: piece.file for piece in stack.slices}
        self._uids = {
            piece.file: piece.sop_instance_uid
            if piece.sop_instance_uid and owners[piece.sop_instance_uid] == piece.file
            else generate_uid()
            for piece in stack.slices
        }

    def to(self, piece: Slice, frame: bool = True) -> Dataset:
        reference = Dataset()
        reference.ReferencedSOPClassUID = piece.sop_class_uid or CTImageStorage
        reference.ReferencedSOPInstanceUID = self._uids[piece.file]
        if frame and piece.multi_frame:
            reference.ReferencedFrameNumber = piece.frame + 1
        return reference

    def by_series(self) -> dict[str, list[Dataset]]:
        """One reference to each file."""
        series: dict[str, list[Dataset]] = {}
        for piece in {piece.file: piece for piece in self.stack.slices}.values():
            series.setdefault(piece.owners.series_uid or self._series_uid, []).append(self.to(piece, frame=False))
        return series
