"""Training pairs for the CT denoisers: real ones, ones simulated from routine-dose scans, and phantoms.

A real full-dose slice shares up to a quarter of the noise variance of its quarter-dose twin, and less in a noisy scan,
where the detector's own noise adds to the low dose alone. Simulated targets keep that share too, so that both kinds of
pair teach the same thing.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.transforms import MapTransform, Randomizable
from torch import Tensor

from ..ct.hounsfield import padding_mask, without_padding
from ..ct.simulation.low_dose import Kernel, low_dose_noise
from ..errors import Refusal
from ..geometry import spacing_of
from .inserts import ellipse, random_insert_phantom
from .scores.noise import noise_sd, tiles, uniform_tiles
from .slices import as_slices

DOSE_FRACTION = 0.25
_MOST_SLICES = 12
_BODY_HU = -500
_LOUDEST_HU = 110
_SHARED_NOISE = ((20, 90), (0.22, 0.13))  # the added SD in HU, and the share there, as in the training pairs
_PHANTOM_SIZE = 320
_SWAPPED = 1.2


def weigh_pairs(cases: Sequence[Mapping[str, Any]], shares: Mapping[str, float]) -> list[Any]:
    """`cases` and some phantoms, weighted so that `paired`, `unpaired` and `phantom` ones make those `shares`."""
    kinds: dict[str, list[Mapping[str, Any]]] = {
        "paired": [case for case in cases if "label" in case],
        "unpaired": [case for case in cases if "label" not in case],
        "phantom": [{"inserts": True} for _ in range(math.ceil(len(cases) / 12))],
    }
    return [
        {**case, "weight": case.get("weight", 1.0) * shares[kind] / len(group)}
        for kind, group in kinds.items()
        if shares[kind]
        for case in group
    ]


class PreparePairsd(Randomizable, MapTransform):
    """Turns a case into a few `routine` slices, their `noise`, and the `sites` in the body where patches may lie.

    The noise is the real pair's difference, or else simulated with a random kernel. Either way its SD is `added_sd`,
    that of a quarter-dose scan's extra noise, and `routine_sd` is that of the slices' own.
    """

    def __init__(self, load: Callable[..., Any], size: int) -> None:
        MapTransform.__init__(self, "image")
        self.load, self.size = load, size

    def _simulated_noise(self, routine: Tensor, pixel_mm: float) -> Tensor:
        generator = torch.Generator().manual_seed(self.R.randint(2**31))
        noise = torch.empty_like(routine)
        for index, hu in enumerate(routine):
            # Small pixels come with sharper kernels, so the kernel is drawn in part against the pixel.
            kernel = Kernel(
                math.exp(self.R.uniform(math.log(0.33), math.log(0.9))) * math.sqrt(0.75 / pixel_mm),
                self.R.uniform(1.8, 4.5),
            )
            photons = math.exp(self.R.uniform(math.log(1e5), math.log(2e6)))
            noise[index] = low_dose_noise(
                hu, pixel_mm, photons, kernel, bowtie=self.R.uniform(1, 3), generator=generator
            )
            in_body = noise[index][hu > _BODY_HU]
            noise[index] /= (in_body if len(in_body) > 1 else noise[index]).std()
        return noise

    def _slices(self, data: Mapping[Hashable, Any]) -> tuple[Tensor, Tensor | None, float]:
        if "inserts" in data:
            rng = np.random.default_rng(self.R.randint(2**31))
            return torch.stack([random_insert_phantom(_PHANTOM_SIZE, rng) for _ in range(6)]), None, 1.0
        case = self.load(data)
        axis = case["image"].meta["slice_axis"]
        chosen = torch.from_numpy(self.R.permutation(case["image"].shape[1 + axis])[:_MOST_SLICES])
        image, label = (as_slices(case[key], axis, chosen) if key in case else None for key in ("image", "label"))
        assert image is not None
        pixel_mm = float(np.delete(spacing_of(case["image"].affine), axis).mean())
        routine = image if label is None else label
        padding = padding_mask(routine)
        return without_padding(routine, padding), None if label is None else (image - label) * ~padding, pixel_mm

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[str, Any]:
        routine, noise, pixel_mm = self._slices(data)
        if noise is None:
            routine_sd = 0.0 if "inserts" in data else float(np.nan_to_num(noise_sd(routine), nan=10))
            noise, added_sd = self._simulated_noise(routine, pixel_mm), 1.0
        else:
            added_sd = float(tiles(noise)[uniform_tiles(routine)].std().nan_to_num(float(noise.std())))
            routine_sd = added_sd * math.sqrt(DOSE_FRACTION / (1 - DOSE_FRACTION))
            if not added_sd > 0 or noise_sd(routine) > _SWAPPED * noise_sd(routine + noise):
                raise Refusal(
                    f"{data['image']} is no noisier than its label. Pair each low-dose image with its full-dose label."
                )
        room = [side for length in routine.shape[:0:-1] for side in (0, max(self.size - length, 0))]
        routine, noise = (torch.nn.functional.pad(part, room, mode="replicate") for part in (routine, noise))
        sites = (routine[:, ::4, ::4] > _BODY_HU).nonzero() * torch.tensor([1, 4, 4])
        return {
            "routine": routine,
            "noise": noise / added_sd,
            "routine_sd": routine_sd,
            "real": "label" in data,
            "sites": sites.numpy(),
        }


class RandNoisyPatchesd(Randomizable, MapTransform):
    """Cuts a patch (1, size, size) from a prepared case and, with `augment`, mirrors it and draws its noise level.

    It has `image`, `label`, the SD of their difference as `noise_hu`, and a faint `lesion` that a loss may add. A
    `grainy` label is as noisy as a full dose, where the usual one has only what can be predicted of that noise.
    """

    def __init__(self, size: int, augment: bool = True, grainy: bool = False) -> None:
        MapTransform.__init__(self, "routine")
        self.size, self.augment, self.grainy = size, augment, grainy

    def _noise_levels(self, routine_sd: float, real: bool) -> tuple[float, float]:
        """The SD of the noise to add to the input, and the share of that noise that the target gets too."""
        quarter_dose_sd = routine_sd * math.sqrt(1 / DOSE_FRACTION - 1)
        if routine_sd == 0:
            added = 0.0 if self.R.random() < 0.5 else math.exp(self.R.uniform(0, math.log(60)))
        elif not self.augment or (real and self.R.random() < 0.7):
            added = quarter_dose_sd
        else:
            low = quarter_dose_sd if real else 1.1 * quarter_dose_sd
            added = low * max(_LOUDEST_HU / low, 1) ** (self.R.random() ** 2)
        shared = DOSE_FRACTION if self.grainy else float(np.interp(added, *_SHARED_NOISE))
        lacking = max(shared - (1 - shared) * routine_sd**2 / max(added**2, 1e-6), 0)
        return added, math.sqrt(lacking) if self.grainy else lacking

    def _lesion(self) -> Tensor:
        centre, radii = self.R.uniform(0.35, 0.65, 2) * self.size, self.R.uniform(3, 9) * self.R.lognormal(0, 0.15, 2)
        share = ellipse(
            (self.size, self.size), tuple(centre), tuple(radii), self.R.uniform(0, math.pi), self.R.uniform(0, 2)
        )
        return share[None] * float(self.R.uniform(10, 35) * self.R.choice([-1, 1]))

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[str, Any]:
        shape, sites = np.array(data["routine"].shape), data["sites"]
        index, *centre = (
            sites[self.R.randint(len(sites))] if len(sites) and self.R.random() < 0.95 else self.R.randint(shape)
        )
        x, y = np.clip(np.array(centre) - self.size // 2, 0, shape[1:] - self.size)
        pair = torch.stack([data[key][index, x : x + self.size, y : y + self.size] for key in ("routine", "noise")])
        added, kept = self._noise_levels(data["routine_sd"], data["real"])
        if self.augment:
            mirror_x, mirror_y, transpose, negate = self.R.random(4) < 0.5
            pair = pair.flip([1] * int(mirror_x) + [2] * int(mirror_y))
            pair, added = pair.mT if transpose else pair, -added if negate else added
        routine, noise = pair[:1], pair[1:] * added
        # Most scanners cut the noise in air off at -1024, and some do not.
        floor_hu = -1024 if self.R.random() < 0.8 else None
        image, label = (part.clamp(floor_hu, math.inf) for part in (routine + noise, routine + kept * noise))
        return {"image": image, "label": label, "noise_hu": (1 - kept) * noise.std(), "lesion": self._lesion()}
