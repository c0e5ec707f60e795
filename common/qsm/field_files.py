"""Reading a tissue field with its mask, and refusing those that would give a wrong map."""

import math
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..case import Volume
from ..errors import Refusal
from ..filters.masks import box_around
from ..formats.files import NIFTI_SUFFIXES, split_name
from ..formats.nifti import read_nifti
from ..formats.volume import on_grid_of
from ..geometry import shear_of, spacing_of
from .acquisition import Acquisition

_SCANNER = 1  # NIfTI's code for its coordinates
FEWEST_SLICES = 8
LARGEST_BRAIN = 1 << 27  # voxels in its box: 512^3
# A brain at 3 T has a median |field| near 0.005 ppm and a 99.9th percentile near 0.06 ppm. A wrong unit moves both
# by a factor of 20 or more.
_LARGEST_MEDIAN_PPM, _LARGEST_USUAL_MEDIAN_PPM, _SMALLEST_PEAK_PPM = 0.06, 0.025, 0.004
# Radians at a short echo are only three times ppm, so a field without a unit is held to narrower limits.
_BRAINS_MEDIAN_PPM, _BRAINS_PEAK_PPM = 0.012, 0.012


def read_mri(path: str | Path | Volume, frames: bool = False, sparse: bool = False) -> Volume:
    if isinstance(path, Volume):
        return path
    if Path(path).exists() and split_name(Path(path))[1] not in NIFTI_SUFFIXES:
        raise Refusal(f"{path} is not a NIfTI file (.nii or .nii.gz). Convert it, with dcm2niix for instance.")
    return read_nifti(path, frames, sparse)


def read_companion(path: str | Path, field: Volume, mask: Tensor) -> Tensor:
    """A magnitude or a label on the grid of `field`, zero outside `mask`."""
    values = torch.where(mask, on_grid_of(field, read_mri(path, sparse=True)).float(), 0)
    if not values.isfinite().all():
        raise Refusal(f"{path} has NaN or infinite values inside the mask. Mend them, or take them out of the mask.")
    if not values.any():
        raise Refusal(f"{path} is zero throughout the mask. Check that it belongs to {field.path}.")
    return values


def read_mask(path: str | Path, field: Volume) -> Tensor:
    """A binary mask, a label image, or a mask whose edge was interpolated, on the grid of `field`."""
    values = on_grid_of(field, read_mri(path, sparse=True)).float().nan_to_num(0)
    inside = values[values > 0]
    if not len(inside):
        raise Refusal(
            f"{path}: the mask is empty on the grid of {field.path} ({field.describe_grid()}). Make it again."
        )
    if inside.min() == inside.max():
        return values > 0
    if (inside == inside.round()).all() and (values[1:] != values[:-1])[values[1:] > 0].float().mean() < 0.5:
        return values > 0
    if (inside > 0.85 * inside.max()).sum() > 0.5 * (
        inside > 0.5 * inside.max()
    ).sum() and values.min() > -0.2 * inside.max():
        return values > 0.5 * inside.max()
    raise Refusal(f"{path} is not a mask: its values vary like an image's. Give a binary brain mask.")


def b0_along_axes(field: Volume, acquisition: Acquisition) -> tuple[float, ...]:
    """The main field's direction along the voxel axes: the scanner's z, unless an option or a sidecar gives it."""
    if shear_of(field.affine_ras) > 1:
        raise Refusal(
            f"{field.path}: its affine is sheared, as after a registration. Give the field on its scanned grid."
        )
    if acquisition.b0_direction is not None:
        return acquisition.b0_direction
    # Registration rewrites the sform, and leaves the scanner's coordinates in the qform.
    if field.header is not None and field.header["sform_code"] != _SCANNER == field.header["qform_code"]:
        qform = field.header.get_qform()
        return tuple((qform[2, :3] / spacing_of(qform)).tolist())
    if field.doubt is not None:
        raise Refusal(f"{field.path}: {field.doubt}, so the direction of B0 is unknown. Give --b0_direction, as 0,0,1.")
    return tuple((field.affine_ras[2, :3] / field.spacing_mm).tolist())


def check_extent(field: Volume, mask: Tensor) -> None:
    extent = [side.stop - side.start for side in box_around(mask)]
    if min(extent) < FEWEST_SLICES:
        raise Refusal(
            f"{field.path}: the brain spans {'x'.join(map(str, extent))} voxels. Dipole inversion needs a 3D volume of "
            f"at least {FEWEST_SLICES} slices each way; give the whole scan."
        )
    if math.prod(extent) > LARGEST_BRAIN:
        raise Refusal(
            f"{field.path}: the brain spans {'x'.join(map(str, extent))} voxels, and the limit is {LARGEST_BRAIN:,}. "
            "Check the mask, or resample the scan."
        )


def measured_part(field: Volume, mask: Tensor) -> Tensor:
    """`mask` without the rim in which background removal left no field."""
    values = torch.from_numpy(field.values)
    if broken := int((mask & ~values.isfinite()).sum()):
        raise Refusal(f"{field.path} has {broken} NaN or infinite values inside the mask. Take them out of the mask.")
    measured = mask & (values != 0)
    if not measured.any():
        raise Refusal(f"{field.path} is zero throughout the mask. Check that the two belong together.")
    if measured.sum() > 0.99 * mask.sum():
        return mask
    # A field that was stored as integers also has true zeros, but they lie alone.
    empty = (~measured).numpy()
    measured = mask & ~torch.from_numpy(ndimage.binary_opening(empty, np.ones((2, 2, 2))))
    if (lost := 1 - float(measured.sum() / mask.sum())) > 0.005:
        field.warnings.append(f"The field is zero in {lost:.0%} of the mask; that part was left out of the map.")
    return measured


def to_ppm(field: Volume, mask: Tensor, acquisition: Acquisition) -> Tensor:
    """The field in ppm, demeaned within `mask` and zero outside it."""
    field_ppm = torch.from_numpy(field.values).float() / acquisition.units_per_ppm(field.path)
    inside = field_ppm[mask]
    offset_ppm = inside.mean()
    median_ppm, peak_ppm = np.percentile((inside - offset_ppm).abs().numpy(), [50, 99.9])
    read_as = (
        f"read as {acquisition.field_unit or 'ppm'}, its median size is {median_ppm:.2g} ppm, against 0.005 in a brain"
    )
    if median_ppm > _LARGEST_MEDIAN_PPM:
        raise Refusal(
            f"{field.path} is too large for a tissue field: {read_as}. "
            "If it is in Hz or rad, give --field_unit; if it is a total field, remove the background first."
        )
    if peak_ppm < _SMALLEST_PEAK_PPM:
        raise Refusal(f"{field.path} is too small for a tissue field: {read_as}. Check --field_unit and --echo_times.")
    if acquisition.field_unit is None and (median_ppm > _BRAINS_MEDIAN_PPM or peak_ppm < _BRAINS_PEAK_PPM):
        raise Refusal(f"{field.path} states no unit, and its size is unlike a brain's: {read_as}. Give --field_unit.")
    if median_ppm > _LARGEST_USUAL_MEDIAN_PPM:
        field.warnings.append(f"The field is unusually large: {read_as}. Check its unit and its background removal.")
    return torch.where(mask, field_ppm - offset_ppm, 0)
