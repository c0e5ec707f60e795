"""What is measured on a denoised scan."""

from collections.abc import Hashable, Mapping
from typing import Any

from monai.transforms import MapTransform

from ..case import Untyped, copy_untyped, mean_measurements, placed
from .scores.noise import hu_bias, noise_sd, uniform_tiles
from .scores.quality import score_slices, windowed_psnr
from .slices import as_slices, sample_of_slices

_SLICES_FOR_NOISE = 12


class MeasureDenoisingd(MapTransform):
    """Measures the noise of `image` and `pred` in the same uniform tissue, and scores `pred` against any `label`."""

    def __init__(self) -> None:
        super().__init__("pred")

    def __call__(self, data: Mapping[Hashable, Any]) -> Untyped:
        case = copy_untyped(data)
        image = case["image"]
        axis = image.meta["slice_axis"]
        case["pred"] = placed(case["pred"], image.affine, like=image)
        sample = sample_of_slices(image, axis, _SLICES_FOR_NOISE)
        before, after = (as_slices(case[key], axis, sample) for key in ("image", "pred"))
        uniform = uniform_tiles(after)
        case["measurements"] |= {
            "noise_before_hu": noise_sd(before, uniform),
            "noise_after_hu": noise_sd(after, uniform),
        }
        if "label" in case:
            scores = []
            for index in range(image.shape[1 + axis]):
                noisy, denoised, truth = (
                    as_slices(case[key], axis, slice(index, index + 1)) for key in ("image", "pred", "label")
                )
                scores.append({"input_psnr_db": windowed_psnr(noisy, truth), **score_slices(denoised, truth)})
            case["measurements"] |= mean_measurements(scores) | {
                "bias_hu": hu_bias(after, as_slices(case["label"], axis, sample))
            }
        return case
