"""Loading a CT case."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.transforms import MapTransform

from ..case import Untyped, Volume, copy_untyped, placed
from ..errors import Refusal
from ..formats.dicom.stack import DicomStack
from ..formats.volume import on_grid_of
from .find_pairs import at_shared_positions
from .reading import locate_scan, read_ct, slice_axis


class LoadCtd(MapTransform):
    """Reads the CT `image` as (1, X, Y, Z) in HU, in the file's own axis order, and any `label` onto its grid.

    The image's metadata gains `slice_axis`, and the case gains `source`, the scan's `Volume`. A case that has `phantom`
    (a seed) in place of files is simulated. Here the label is a CT too, at full dose.
    """

    def __init__(self) -> None:
        super().__init__("image")

    def simulate(self, case: Untyped) -> tuple[Volume, torch.Tensor]:
        from .simulation.abdomen_scan import low_dose_slices

        noisy, truth, affine_ras = low_dose_slices(case["phantom"])
        return Volume("phantom", noisy.numpy(), affine_ras), truth

    def read_label(self, label: Any, scan: Volume) -> torch.Tensor:
        full_dose = on_grid_of(scan, read_ct(label))
        middle = scan.values.shape[2] // 2
        pair = (
            torch.stack([torch.from_numpy(scan.values[..., middle]), full_dose[..., middle]]).float().clamp(-1000, 1000)
        )
        if torch.nn.functional.avg_pool2d(pair, 8, ceil_mode=True).diff(dim=0).square().mean().sqrt() > 25:
            raise Refusal(
                f"{scan.path} and {label} do not show the same anatomy. Pair each scan with its own full-dose one."
            )
        return full_dose

    def _read(self, image: Any, label: Any) -> tuple[Volume, torch.Tensor | None]:
        if label is None:
            return read_ct(image), None
        image, label = locate_scan(image), locate_scan(label)
        if isinstance(image, DicomStack) and isinstance(label, DicomStack):
            if (shared := at_shared_positions(image, label)) is None:
                raise Refusal(f"{image} and {label} have their slices at different positions. Pair like with like.")
            image, label = shared
        scan = read_ct(image)
        return scan, self.read_label(label, scan)

    def __call__(self, data: Mapping[Hashable, Any]) -> Untyped:
        case = copy_untyped(data)
        label: torch.Tensor | None
        if "phantom" in case:
            scan, label = self.simulate(case)
        else:
            scan, label = self._read(case["image"], case.get("label"))
        case["image"] = placed(torch.from_numpy(scan.values)[None], scan.affine_ras)
        case["image"].meta["slice_axis"] = slice_axis(scan)
        if label is not None:
            case["label"] = placed(label[None], scan.affine_ras)
        case["source"] = scan
        case["warnings"] += scan.warnings
        return case
