"""Scans of each size and format, made from the real ones by repeating or interpolating them."""

import shutil
from functools import cached_property
from pathlib import Path

import imagecodecs
import numpy as np
import torch
from pydicom import dcmread
from pydicom.encaps import encapsulate
from pydicom.uid import JPEG2000Lossless, generate_uid

from common.case import Volume
from common.ct.dicom.derived_ct import write_derived_series
from common.ct.reading import read_ct
from common.filters.resampling import interpolation_matrix
from common.filters.separable import along_axis
from common.formats.nifti import read_nifti, write_nifti

NIFTI, DICOM, JPEG_2000 = "NIfTI", "DICOM", "JPEG 2000"


def _resized(scan: Volume, shape: tuple[int, int, int]) -> Volume:
    old = scan.values.shape
    x, y, z = (
        interpolation_matrix(np.arange(n), np.linspace(0, n - 1, new)) for n, new in zip(old, shape, strict=True)
    )
    wide = along_axis(along_axis(torch.from_numpy(scan.values.T).float(), y, 1), x, 2)
    values = np.empty(shape[::-1], scan.values.dtype)
    for start in range(0, len(z), 100):
        part = along_axis(wide, z[start : start + 100], 0)
        values[start : start + 100] = part if values.dtype.kind == "f" else part.round()
    return Volume("", values.T, scan.affine_ras @ np.diag([*np.subtract(old, 1) / np.subtract(shape, 1), 1]))


def _compress(file: Path) -> None:
    dataset = dcmread(file)
    dataset.PixelData = encapsulate(
        [bytes(imagecodecs.jpeg2k_encode(dataset.pixel_array, codecformat="j2k", reversible=True))]
    )
    dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    dataset.file_meta.TransferSyntaxUID = JPEG2000Lossless
    dataset.save_as(file)


class Inputs:
    """Makes each input once, in `scratch`."""

    def __init__(self, data: Path, scratch: Path) -> None:
        self.data, self.scratch = data, scratch

    @cached_property
    def _abdomen(self) -> Volume:
        shutil.unpack_archive(self.data / "liver" / "chaos_03.tar.xz", self.scratch, filter="data")
        return read_ct(self.scratch / "chaos_03")

    def _in_format(self, kind: str, series: Path) -> Path:
        if kind == DICOM or (path := series.with_name(f"{series.name}_j2k")).exists():
            return series if kind == DICOM else path
        for file in shutil.copytree(series, path).iterdir():
            _compress(file)
        return path

    def _nifti(self, name: str, scan: Volume) -> Path:
        (path := self.scratch / f"{name}.nii.gz").parent.mkdir(exist_ok=True)
        write_nifti(path, scan.values, scan, "")
        return path

    def low_dose(self, slices: int, kind: str) -> Path:
        """A quarter-dose series as its scanner wrote it, repeated."""
        source, series = self.data / "ldct" / "dicom" / "L109_low", self.scratch / f"low_{slices}"
        if kind == NIFTI:
            scan = read_ct(source)
            values = scan.values.T[np.arange(slices) % scan.values.shape[2]].T
            return self._nifti(series.name, Volume("", values, scan.affine_ras))
        if not series.exists():
            series.mkdir()
            files = sorted(source.iterdir())
            for index in range(slices):
                dataset = dcmread(files[index % len(files)])
                dataset.ImagePositionPatient, dataset.SOPInstanceUID = [0, 0, 2 * index], generate_uid()
                dataset.save_as(series / f"{index}.dcm")
        return self._in_format(kind, series)

    def abdomen(self, slices: int, kind: str, side: int = 512) -> Path:
        name = f"abdomens/{side}_{slices}"
        if kind == NIFTI and (path := self.scratch / f"{name}.nii.gz").exists():
            return path
        if kind == NIFTI:
            return self._nifti(name, _resized(self._abdomen, (side, side, slices)))
        if not (series := self.scratch / f"abdomen_{slices}").exists():
            scan = read_ct(self.abdomen(slices, NIFTI))
            write_derived_series(series, scan.values, scan, "Interpolated", "Interpolated")
        return self._in_format(kind, series)

    def brain(self, side: int) -> Path:
        """A tissue field, with its mask and magnitude beside it."""
        if not (path := self.scratch / f"brain_{side}" / "field.nii.gz").exists():
            for name in ("field", "mask", "magnitude"):
                self._nifti(
                    f"brain_{side}/{name}", _resized(read_nifti(self.data / "qsm" / f"{name}.nii.gz"), (side,) * 3)
                )
        return path

    def cohort(self, scan: Path, count: int) -> Path:
        """`count` copies of a file or a folder."""
        root = self.scratch / f"cohort_{scan.name}_{count}"
        for number in range(0 if root.exists() else count):
            (root / str(number)).mkdir(parents=True)
            (shutil.copytree if scan.is_dir() else shutil.copy)(scan, root / str(number) / scan.name)
        return root
