"""The pixels of a DICOM stack, in HU."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.pixels import get_decoder, pixel_array
from pydicom.pixels.utils import get_expected_length

from ...case import Volume
from ...errors import Refusal
from ..volume import check_affine, check_size
from .codecs import plugin_for
from .parsing import DamagedFile, lenient, read_dataset
from .stack import DicomStack, Slice

_INT16 = np.iinfo(np.int16)


def with_datasets(slices: Sequence[Slice], pixels: bool) -> Iterator[tuple[Slice, Dataset]]:
    """Each slice with its file's dataset. The frames of one file share one reading of it."""
    file: Path | None = None
    for piece in slices:
        if piece.file != file:
            file, dataset = piece.file, read_dataset(piece.file, pixels)
        yield piece, dataset


def _stored_values(piece: Slice, dataset: Dataset) -> np.ndarray:
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        get_decoder(syntax)
    except NotImplementedError:
        raise Refusal(f"{piece.file} is compressed in a way that cannot be read. Export it uncompressed.") from None
    try:
        # pydicom takes any surplus for padding, but a row or more that is not blank means that the matrix is wrong.
        surplus = b"" if syntax.is_compressed else dataset.PixelData[get_expected_length(dataset) :]
        if len(surplus) < 2 * min(piece.shape) or not surplus.strip(b"\x00"):
            return pixel_array(dataset, index=piece.frame, decoding_plugin=plugin_for(syntax))
    except MemoryError:
        raise
    except Exception:  # Each codec has its own exceptions.
        raise DamagedFile(piece.file, "its pixels cannot be decoded") from None
    raise DamagedFile(piece.file, "it holds more pixels than its header says")


def slices_in_hu(slices: Sequence[Slice]) -> Iterator[np.ndarray]:
    """Each slice (rows, columns) by its own slope and intercept."""
    with lenient():
        for piece, dataset in with_datasets(slices, pixels=True):
            hu = _stored_values(piece, dataset).astype(np.float32)
            hu *= piece.slope
            hu += piece.intercept
            yield hu


def read_stack(stack: DicomStack) -> Volume:
    """The stack as (columns, rows, slices): int16 if that holds it exactly, or else float32."""
    shape = (len(stack.slices), *stack.slices[0].shape)
    check_size(stack.path, shape[::-1])
    check_affine(stack.path, stack.affine_ras)
    lacking = [piece.file for piece in stack.slices if not piece.states_intercept]
    if lacking and any(piece.intercept for piece in stack.slices):
        raise DamagedFile(lacking[0], "it lacks the rescaling to HU that the rest of its series has")
    whole = all(piece.slope.is_integer() and piece.intercept.is_integer() for piece in stack.slices)
    values = np.empty(shape, np.int16 if whole else np.float32)
    for index, hu in enumerate(slices_in_hu(stack.slices)):
        if values.dtype == np.int16 and not _INT16.min <= hu.min() <= hu.max() <= _INT16.max:
            values = values.astype(np.float32)
        values[index] = hu
    return Volume(str(stack.path), values.T, stack.affine_ras, stack, warnings=list(stack.warnings))
