"""Parsing DICOM files as scanners and anonymisers write them."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from pydicom import Dataset, config, dcmread
from pydicom.datadict import tag_for_keyword
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from ...errors import Refusal

_quiet: ContextVar[bool] = ContextVar("quiet", default=False)


class DamagedFile(Refusal):
    """A file that cannot be read. It may have been any slice of any series in its folder."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} is truncated or damaged ({cause}), so its series is not whole. Copy it again.")


class _WhileQuiet(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return _quiet.get()


class _OurWarning(Warning, metaclass=_WhileQuiet):
    """Any warning that is raised under `lenient`. Filters hold for every thread, so this is what keeps ours to one."""


@contextmanager
def lenient() -> Iterator[None]:
    """Silence pydicom in this thread. Its warnings about a header would print its values, which may be names."""

    def heard(_: logging.LogRecord) -> bool:
        return not _quiet.get()

    filters: Any = warnings.filters
    ignoring, token = ("ignore", None, _OurWarning, None, 0), _quiet.set(True)
    filters.insert(0, ignoring)
    config.logger.addFilter(heard)
    try:
        yield
    finally:
        _quiet.reset(token)
        config.logger.removeFilter(heard)
        with suppress(ValueError):
            filters.remove(ignoring)


def read_dataset(path: Path, pixels: bool) -> Dataset:
    """Without `pixels`, large values are left on disk. Old exports have no preamble and no file meta."""
    dataset = dcmread(path, force=True, defer_size=None if pixels else 4096)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian
    return dataset


def stored_text(dataset: Dataset, keyword: str) -> str:
    """An element's bytes, for comparing. They are not parsed, so this is quick, and no value can be malformed."""
    value = getattr(dataset.get_item(tag_for_keyword(keyword) or 0), "value", None)
    text = value.decode("latin-1") if isinstance(value, bytes) else "" if value is None else str(value)
    return text.strip(" \x00")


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
