"""What a table says of a DICOM series, and choosing series by their descriptions."""

import fnmatch
import re
from pathlib import Path
from typing import Any

from ...case import Listing, path_of
from ...errors import NotAScan

SERIES_COLUMNS = ("series_number", "slice_thickness_mm", "kvp", "kernel", "contrast")
IDENTIFIERS = {
    "patient_id": "PatientID",
    "accession_number": "AccessionNumber",
    "study_date": "StudyDate",
    "series_uid": "SeriesInstanceUID",
    "series_description": "SeriesDescription",
}
_CONTRAST_KEYS = ("ContrastBolusAgent", "ContrastBolusRoute", "ContrastBolusVolume")


def header_of(listing: Listing) -> Path | None:
    """A DICOM file that speaks for the listing's scan, if it is DICOM."""
    return getattr(listing.get("image"), "header_file", None)


def _number(text: str) -> float | None:
    return float(text.replace(",", ".")) if re.fullmatch(r"[+-]?\d+([.,]\d*)?", text) else None


def series_facts(file: Path) -> dict[str, Any]:
    """Which series this is. None of it tells whose."""
    from .parsing import frame_attributes, lenient, read_dataset, stored_text  # The NIfTI path needs no pydicom 3.

    with lenient():
        dataset = read_dataset(file, pixels=False)
        own = frame_attributes(dataset, 0)
        number, thickness, kvp, kernel, *contrast = (
            stored_text(own if key in own else dataset, key)
            for key in ("SeriesNumber", "SliceThickness", "KVP", "ConvolutionKernel", *_CONTRAST_KEYS)
        )
    given = "ContrastBolusAgentSequence" in dataset or not all(
        re.fullmatch(r"(?i)[0.]*|no(ne)?", one) for one in contrast
    )
    facts = int(number) if number.isdecimal() else None, _number(thickness), _number(kvp), kernel or None, given
    return dict(zip(SERIES_COLUMNS, facts, strict=True))


def identifiers(file: Path) -> dict[str, str]:
    from .parsing import lenient, read_dataset

    with lenient():
        dataset = read_dataset(file, pixels=False)
        return {column: str(dataset.get(keyword) or "") for column, keyword in IDENTIFIERS.items()}


def with_description(cases: list[Any], pattern: object) -> list[Any]:
    """`cases`, with those ignored whose description does not hold `pattern`, in any case. * and ? are wild, | is or."""
    wanted = [] if pattern is None else [f"*{part}*".replace("[", "[[]") for part in str(pattern).casefold().split("|")]
    for case in cases if wanted else ():
        if "image" in case and "problem" not in case:
            description = identifiers(file)["series_description"].casefold() if (file := header_of(case)) else None
            if description is None or not any(fnmatch.fnmatchcase(description, one) for one in wanted):
                case["problem"] = NotAScan(
                    f"{path_of(case['image'])}: {case.get('name', 'it')} has no description that fits --series."
                )
    return cases
