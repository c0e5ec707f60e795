"""Loading a low-dose scan with its full-dose twin."""

from typing import Any

import torch

from ..case import Volume
from ..ct.loading import LoadCtd
from ..ct.reading import locate_scan, read_ct
from ..ct.simulation.abdomen_scan import low_dose_slices
from ..errors import Refusal
from ..formats.dicom.stack import DicomStack
from ..formats.volume import on_grid_of
from .find_pairs import at_shared_positions

_SAME_ANATOMY_HU = 25


class LoadDosesd(LoadCtd):
    """Loads a CT whose `label`, if any, is the same scan at full dose."""

    def simulate(self, seed: int) -> tuple[Volume, torch.Tensor]:
        noisy, truth, affine_ras = low_dose_slices(seed)
        return Volume("phantom", noisy.numpy(), affine_ras), truth

    def read_with_label(self, image: Any, label: Any) -> tuple[Volume, torch.Tensor]:
        image, label = locate_scan(image), locate_scan(label)
        if isinstance(image, DicomStack) and isinstance(label, DicomStack):
            if (shared := at_shared_positions(image, label)) is None:
                raise Refusal(f"{image} and {label} have their slices at different positions. Pair like with like.")
            image, label = shared
        scan = read_ct(image)
        full_dose, middle = on_grid_of(scan, read_ct(label)), scan.values.shape[2] // 2
        pair = torch.stack([torch.from_numpy(scan.values[..., middle]), full_dose[..., middle]]).float()
        blocks = torch.nn.functional.avg_pool2d(pair.clamp(-1000, 1000), 8, ceil_mode=True)
        if blocks.diff(dim=0).square().mean().sqrt() > _SAME_ANATOMY_HU:
            raise Refusal(
                f"{scan.path} and {label} do not show the same anatomy. Pair each scan with its own full-dose one."
            )
        return scan, full_dose
