"""From a loaded CT to the grid on which the cascade sees it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from monai.transforms import MapTransform

from common.case import Volume, copy_case, placed, plain
from common.ct.reading import slice_indices
from common.errors import Refusal
from common.filters.resampling import WorkingGrid
from common.geometry import shear_of
from common.running.weights import load_weights
from hccfcn_loading import LiverCase
from hccfcn_posture import TURNS, Posture, PostureNet, find_posture

_LARGEST_WORKING_GRID = 1 << 27


def _has_placeholder_affine(scan: Volume) -> bool:
    return bool(
        np.array_equal(np.abs(scan.affine_ras[:3, :3]), np.eye(3)) and np.abs(scan.affine_ras[:3, 3]).max() <= 1
    )


class ToWorkingGridd(MapTransform):
    """Clips `image` to `window_hu` and resamples it, upright, to `spacing_mm`; None keeps the scan's spacing.

    With `find_posture`, upright is as the anatomy shows it and not as the header says, and a child is zoomed to an
    adult's size. That network's weights are `models/posture.pt` under `bundle_root`.
    """

    def __init__(
        self, spacing_mm: Sequence[float] | None, window_hu: Sequence[float], bundle_root: str, find_posture: bool
    ) -> None:
        super().__init__("image")
        self.spacing_mm, self.window_hu, self.posture_net = spacing_mm, window_hu, None
        if find_posture:
            self.posture_net = PostureNet(window_hu).eval()
            load_weights(self.posture_net, Path(bundle_root, "models", "posture.pt"))

    def _resampled(self, case: LiverCase, indices: np.ndarray, posture: Posture) -> LiverCase:
        scan, image = case["source"], case["image"]
        grid = WorkingGrid(image.shape[1:], posture.corrected(scan.affine_ras), self.spacing_mm, indices)
        if np.prod(grid.shape, dtype=float) > _LARGEST_WORKING_GRID and self.spacing_mm is not None:
            raise Refusal(f"{scan.path} ({scan.describe_grid()}) spans more than any body. Correct its voxel spacing.")
        resampled = placed(grid.resample(plain(image)[0], self.window_hu)[None], grid.affine_ras, like=image)
        return {**case, "image": resampled, "grid": grid, "posture": posture}

    def __call__(self, data: LiverCase) -> LiverCase:
        case = copy_case(data)
        scan, warnings = case["source"], case["warnings"]
        if scan.doubt is not None:
            raise Refusal(
                f"{scan.path}: {scan.doubt}, so left and right are unknown. Correct its header, or convert it again."
            )
        # MONAI Label's writer would straighten the affine, and so misplace the mask.
        if "image_path" in case and shear_of(scan.affine_ras) > 0.1:
            raise Refusal(
                f"{scan.path} is sheared by a tilted gantry, which MONAI Label cannot write. Resample it first."
            )
        if _has_placeholder_affine(scan):
            warnings.append(
                "The affine is the identity, which is a placeholder, so the voxel size, left and right may be wrong, "
                "and with them every volume. Correct the header."
            )
        indices = slice_indices(scan)
        if (np.diff(indices) != 1).any():
            warnings.append("The slices are unevenly spaced; the scan was resampled from their true positions.")
        as_stated = self._resampled(case, indices, Posture())
        if self.posture_net is None:
            return as_stated
        posture = find_posture(self.posture_net, plain(as_stated["image"])[0], as_stated["grid"].affine_ras)
        if posture.turn != TURNS[0]:
            warnings.append(
                f"The header's orientation disagrees with the anatomy: by it, the body is {posture.describe_turn()}. "
                "The mask follows the anatomy."
            )
        if posture.zoom > 1:
            warnings.append(
                f"The body is about {1 / posture.zoom:.0%} of an adult's size, and was zoomed for the network. "
                "If it is no child's, the voxel size is wrong, and so is every volume."
            )
        return as_stated if posture == Posture() else self._resampled(case, indices, posture)
