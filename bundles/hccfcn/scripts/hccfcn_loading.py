"""Loading a CT with its labels."""

import re
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from monai.data import MetaTensor
from scipy import ndimage
from torch import Tensor

from common.case import Case, Volume, placed
from common.ct.loading import LoadCtd
from common.ct.reading import read_ct, read_volume_file
from common.ct.simulation.abdomen_scan import liver_scan
from common.errors import Refusal
from common.filters.resampling import WorkingGrid
from common.formats.files import split_name, walk
from common.formats.volume import on_grid_of, uncropped
from common.options import flag, number
from hccfcn_posture import Posture

TUMOUR_LABEL = 2
_TUMOUR_WORDS = re.compile(r"(?i)tumou?r|\bmass\b|lesion|neoplasm|metasta|carcinoma|\bhcc\b")
_LIVER_WORDS = re.compile(r"(?i)(?!.*(vein|vessel|arter|duct)).*liver")
# The values in a map of `organs` that stage 1 learns, in the order of its logits.
ORGANS = {"spleen": (7,), "kidneys": (3, 4), "stomach": (8,), "gallbladder": (2,)}


class LiverCase(Case, total=False):
    """A case whose `label` is 1 for liver and 2 for tumour. Once it is post-processed, `pred` is a uint8 mask.

    Attributes:
        organs: a map of other organs, for training.
        tumours_labelled: whether a label without a 2 means that there is no tumour.
        liver: `none` for a training scan that has none.
        stages: how much a training scan counts for each stage.
        image_path: set by MONAI Label alone.
        grid: the working grid, on which the network sees the scan.
        posture: how the body lies in the scan, and how it was zoomed for that grid.
        tumours: a uint8 mask on the scan's grid, if the weights know tumours.
        spleen: its inner part, as a mask on that grid.
        lesions: the measurements of each tumour, the largest first.
        result: what MONAI Label replies with.
    """

    organs: MetaTensor
    tumours_labelled: bool
    liver: str
    stages: tuple[float, float]
    image_path: str
    grid: WorkingGrid
    posture: Posture
    tumours: Tensor
    spleen: Tensor
    lesions: list[dict[str, float]]
    result: dict[str, Any]


def _read_map(path: Any, scan: Volume) -> Tensor:
    labels = read_volume_file(path)
    # Some of LiTS's labels have a blank geometry, and lie voxel for voxel on their scans.
    if labels.values.shape == scan.values.shape and (
        labels.doubt or (np.allclose(labels.spacing_mm, 1) and not np.allclose(scan.spacing_mm, 1))
    ):
        labels.affine_ras = scan.affine_ras
    return on_grid_of(scan, uncropped(scan, labels))


def _read_segmentation(path: Path, scan: Volume, liver_label: int | None) -> Tensor:
    """The liver is the segment that is named so, or numbered `liver_label`, or the only one beside any tumours."""
    from common.ct.dicom.labels import read_segments  # The NIfTI path must work without pydicom 3.

    if len(files := list(walk(path))) != 1:
        raise Refusal(f"{path} holds {len(files)} files where one SEG is wanted. Give the file itself.")
    segments = read_segments(files[0], scan)
    tumours = [one for one in segments if _TUMOUR_WORDS.search(one.words) and one.number != liver_label]
    others = [one for one in segments if not any(one is tumour for tumour in tumours)]
    livers = [one for one in others if (one.number == liver_label if liver_label else _LIVER_WORDS.match(one.words))]
    if not (livers := livers or others * (len(others) == 1 and not liver_label)):
        raise Refusal(f"{path} has no segment that is plainly the liver. Give its number as --liver_label.")
    label = np.logical_or.reduce([one.mask for one in livers]).astype(np.uint8)
    for tumour in tumours:
        if (ndimage.binary_dilation(tumour.mask) & (label > 0)).any():  # and so is not another organ's
            label[tumour.mask] = TUMOUR_LABEL
    return torch.from_numpy(label)


class LoadLiverCased(LoadCtd):
    """Loads a CT, any `label` of its liver and tumours, and any map of its other `organs`.

    A label is a volume file, whole or cropped, or a DICOM SEG. `liver_label` is the liver's value among many organs.
    """

    def __init__(self, liver_label: int | None = None) -> None:
        super().__init__()
        self.liver_label = None if liver_label is None else int(number("liver_label", liver_label, 1, 65535))

    def simulate(self, seed: int) -> tuple[Volume, Tensor]:
        hu, labels, affine_ras = liver_scan(seed)
        return Volume("phantom", hu.numpy(), affine_ras), labels

    def read_with_label(self, image: Any, label: Any) -> tuple[Volume, Tensor]:
        scan = read_ct(image)
        if not isinstance(label, Volume) and not split_name(Path(label))[1]:
            return scan, _read_segmentation(Path(label), scan, self.liver_label)
        values = _read_map(label, scan)
        if self.liver_label is not None:
            return scan, (values == self.liver_label).byte()
        highest = float(values.max())
        one_value = not ((values > 0) & (values < highest)).any()
        if values.min() < 0 or not (highest <= TUMOUR_LABEL or one_value):
            raise Refusal(
                f"{label} has labels up to {highest:g}, so which is the liver is unknown. "
                "Give its value as --liver_label, or a mask with 1 for liver and 2 for tumour."
            )
        return scan, (values > 0.5).byte() + (0 if one_value else values > 1.5)

    def __call__(self, listing: Any) -> LiverCase:
        case = cast(LiverCase, super().__call__(listing))
        if "organs" in listing:
            case["organs"] = placed(_read_map(listing["organs"], case["source"])[None], case["source"].affine_ras)
        if "label" in case:
            stated = flag("tumours_labelled", listing.get("tumours_labelled", False))
            case["tumours_labelled"] = stated or bool((case["label"] == TUMOUR_LABEL).any())
        return case
