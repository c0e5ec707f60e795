"""What is measured on a denoised scan."""

from monai.transforms import MapTransform

from ..case import Case, copy_case, mean_measurements, placed
from .scores.noise import hu_bias, noise_sd, uniform_tiles
from .scores.quality import score_slices, windowed_psnr
from .slices import as_slices, sample_of_slices

_SLICES_FOR_NOISE = 12


class MeasureDenoisingd(MapTransform):
    """Measures the noise of `image` and `pred` in the same uniform tissue, and scores `pred` against any `label`."""

    def __init__(self) -> None:
        super().__init__("pred")

    def __call__(self, data: Case) -> Case:
        case = copy_case(data)
        image = case["image"]
        axis = image.meta["slice_axis"]
        case["pred"] = placed(case["pred"], image.affine, like=image)
        sample = sample_of_slices(image, axis, _SLICES_FOR_NOISE)
        before, after = (as_slices(scan, axis, sample) for scan in (image, case["pred"]))
        uniform = uniform_tiles(after)
        case["measurements"] |= {
            "noise_before_hu": noise_sd(before, uniform),
            "noise_after_hu": noise_sd(after, uniform),
        }
        if "label" in case:
            scores = []
            for index in range(image.shape[1 + axis]):
                noisy, denoised, truth = (
                    as_slices(scan, axis, slice(index, index + 1)) for scan in (image, case["pred"], case["label"])
                )
                scores.append({"input_psnr_db": windowed_psnr(noisy, truth), **score_slices(denoised, truth)})
            case["measurements"] |= mean_measurements(scores) | {
                "bias_hu": hu_bias(after, as_slices(case["label"], axis, sample))
            }
        return case
