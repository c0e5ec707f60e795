"""How the body really lies in a scan, and how large it is. Headers may be wrong about both."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from common.filters.resampling import WorkingGrid
from common.geometry import Reorientation, spacing_of
from hccfcn_network import scaled

VOXEL_MM, STRIDE = 8.0, 8
TURNS = [
    Reorientation(order, reverse)
    for order in itertools.permutations(range(3))
    for reverse in itertools.product((False, True), repeat=3)
]
_CELL_ML = (VOXEL_MM * STRIDE) ** 3 / 1000
_MOST_VOXELS = 1 << 21
_SMALL_BODY, _TINY_BODY, _CLOSER_LOOK = 0.68, 0.52, 2.0
# The tip of a large liver looks like the whole of a small one, so a scan too short for a liver needs more proof.
_PLAIN_LIVER_ML, _THINNEST_MM, _LIVERS_HEIGHT_MM = 600, 100, 180
# The header is overruled when another posture is likelier by this many nats, which depends on the liver in view.
_SEEN_ML, _HEADER_TRUST = (200, 900), (6.0, 1.0)


def directions(turn: Reorientation) -> list[int]:
    """Where the body's right, front and head point after `turn`: twice the axis, plus 1 if against it."""
    return [2 * axis + turn.reverse[axis] for axis in turn.inverse().order]


class PostureNet(nn.Module):
    """Maps a CT in HU, at `VOXEL_MM`, to 20 values for each cube of `STRIDE` voxels.

    They are the logit of its share of liver, the log of the body's size against an adult's, and six logits for each of
    the three `directions`.
    """

    def __init__(self, window_hu: Sequence[float]) -> None:
        super().__init__()
        self.window_hu = [float(hu) for hu in window_hu]
        self.features, inputs = nn.Sequential(), 1
        for outputs, stride in ((16, 2), (32, 2), (32, 1), (48, 2), (48, 1), (48, 1)):
            convolution = nn.Conv3d(inputs, outputs, 2 + stride, stride, 1, bias=False)
            self.features.extend(nn.Sequential(convolution, nn.BatchNorm3d(outputs), nn.ReLU(inplace=True)))
            inputs = outputs
        self.output = nn.Conv3d(inputs, 20, 1)

    def forward(self, hu: Tensor) -> Tensor:
        return self.output(self.features(scaled(hu, self.window_hu))).float()


@dataclass(frozen=True)
class Posture:
    """`turn` takes the upright body to the scan as its header shows it. `zoom` brings the body to an adult's size."""

    turn: Reorientation = TURNS[0]
    zoom: float = 1.0

    def corrected(self, affine_ras: np.ndarray) -> np.ndarray:
        """An affine under which the scan shows an upright adult."""
        return np.diag([self.zoom] * 3 + [1]) @ self.turn.affine(np.eye(4), (1, 1, 1)) @ affine_ras

    def describe_turn(self) -> str:
        _, front, head = directions(self.turn)
        if (front, head) == (2, 4):
            return "mirrored"
        words = {
            "head for foot": head == 5,
            "face down": front == 3,
            "on one side": front < 2 and head >= 4,
            "across the table": head < 4,
        }
        return " and ".join(word for word, holds in words.items() if holds)


class _Look(NamedTuple):
    """`liver_ml` is as if the body were an adult's. `likelihoods` are logs, one for each of `TURNS`."""

    liver_ml: float
    size: float
    likelihoods: Tensor


@torch.no_grad()
def _look(network: PostureNet, hu: Tensor, affine_ras: np.ndarray, zoom: float) -> _Look:
    grid = WorkingGrid(hu.shape, Posture(zoom=zoom).corrected(affine_ras), [VOXEL_MM] * 3)
    if np.prod(grid.shape, dtype=float) > _MOST_VOXELS or min(grid.shape) * VOXEL_MM < _THINNEST_MM:
        return _Look(0, 1, torch.zeros(len(TURNS)))
    seen = grid.resample(hu, network.window_hu)
    room = [max(-length % STRIDE, 3 * STRIDE - length) for length in seen.shape[::-1]]
    padded = nn.functional.pad(seen, [side for n in room for side in (n // 2, n - n // 2)], value=network.window_hu[0])
    # The mean of both ways round, so that a scan and its mirror image get opposite answers.
    values = torch.stack([network(view[None, None])[0].flatten(1) for view in (padded, padded.flip(0))])
    share = values[:, 0].sigmoid()
    share = share * (share > 0.05)
    weights = share.square() / share.square().sum().clamp(min=1e-6)
    votes = (values[:, 2:].unflatten(1, (3, 6)).log_softmax(2) * weights[:, None, None]).sum(-1)
    votes = votes[0] + votes[1][:, [1, 0, 2, 3, 4, 5]]
    size = float((values[:, 1] * weights).sum().exp())
    likelihoods = votes[range(3), torch.tensor([*map(directions, TURNS)])].sum(1)
    return _Look(float(share.sum()) / 2 * _CELL_ML / size**3, size / zoom, likelihoods)


def find_posture(network: PostureNet, hu: Tensor, affine_ras: np.ndarray) -> Posture:
    """The posture of the scan `hu` (X, Y, Z). Where too little is seen to tell, it is the header's."""
    look, zoom = _look(network, hu, affine_ras, 1), 1.0
    if look.liver_ml < _PLAIN_LIVER_ML or look.size < _SMALL_BODY:
        closer = _look(network, hu, affine_ras, _CLOSER_LOOK)
        closer = _look(network, hu, affine_ras, 1 / closer.size) if closer.size < 1 else closer
        whole = min(np.multiply(hu.shape, spacing_of(affine_ras))) > _LIVERS_HEIGHT_MM * closer.size
        if closer.liver_ml > _PLAIN_LIVER_ML and closer.size < (_SMALL_BODY if whole else _TINY_BODY):
            look, zoom = closer, round(1 / closer.size, 1)
    lead = look.likelihoods.max() - look.likelihoods[0]
    overruled = look.liver_ml > _SEEN_ML[0] and lead > np.interp(look.liver_ml, _SEEN_ML, _HEADER_TRUST)
    return Posture(TURNS[int(look.likelihoods.argmax()) if overruled else 0], zoom)
