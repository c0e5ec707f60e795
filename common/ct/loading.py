"""Loading a CT case."""

from abc import abstractmethod
from typing import Any, cast

import torch
from monai.transforms import MapTransform

from ..case import Case, Listing, Volume, copy_case, placed
from .reading import read_ct, slice_axis


class LoadCtd(MapTransform):
    """Makes a `Case` of a `Listing`: the CT as (1, X, Y, Z) in HU, in the file's own axis order, and any label on it.

    The image's metadata gains `slice_axis`. What a label is, and what the phantom, is up to a subclass.
    """

    def __init__(self) -> None:
        super().__init__("image")

    @abstractmethod
    def simulate(self, seed: int) -> tuple[Volume, torch.Tensor]: ...

    @abstractmethod
    def read_with_label(self, image: Any, label: Any) -> tuple[Volume, torch.Tensor]: ...

    def __call__(self, listing: Listing) -> Case:
        case, label = copy_case(cast(Case, listing)), None
        if "phantom" in listing:
            scan, label = self.simulate(listing["phantom"])
        elif listing.get("label") is not None:
            scan, label = self.read_with_label(listing["image"], listing["label"])
        else:
            scan = read_ct(listing["image"])
        case["image"] = placed(torch.from_numpy(scan.values)[None], scan.affine_ras)
        case["image"].meta["slice_axis"] = slice_axis(scan)
        if label is not None:
            case["label"] = placed(label[None], scan.affine_ras)
        case["source"] = scan
        case["warnings"] += scan.warnings
        return case
