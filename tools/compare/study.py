"""Each method's quality and cost on one series of the test patient."""

from functools import partial
from pathlib import Path

import torch
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from common.denoising.scores.detail import Denoiser

from ..benchmark.inputs import DICOM, Inputs
from ..benchmark.measuring import apart, cost_of
from ..figures.bench import Bench
from ..figures.denoisers import denoiser_of, full_dose_strength, pairs, score_denoiser
from . import bm3d_baseline

SERIES = "L506_3mm"
_TIMED_SLICES = 6
_REAL_PAIRS = ["training", "validation"]
# Each one's bundle, variant and training splits.
_BASELINES = {
    "RED-CNN": ("mdcnn", "red_cnn", [*_REAL_PAIRS, "unpaired"]),
    "WGAN-VGG": ("edgan", "wgan_vgg", [*_REAL_PAIRS, "unpaired"]),
    "MD-CNN, as published": ("mdcnn", "paper", _REAL_PAIRS),
}
COLUMNS = {
    "PSNR, dB": ("psnr_db", ".2f"),
    "SSIM": ("ssim", ".3f"),
    "VIF": ("vif", ".3f"),
    "Noise SD": ("noise_ratio", ".2f"),
    "Spectrum": ("spectrum_distance", ".3f"),
    "Lesion contrast": ("lesion_contrast_kept", ".2f"),
    "Core-s a slice": ("core_s", ".2f"),
    "GB": ("peak_gb", ".1f"),
}
Figures = dict[str, dict[str, float]]


class Comparison:
    def __init__(self, data: Path, runs: Path, scratch: Path) -> None:
        self.inputs = Inputs(data, scratch)
        self.benches = {
            name: Bench(bundle, data, scratch, {"variant": variant}).trained(
                runs / variant, dataset_dir=str(data / "ldct"), training_splits=splits
            )
            for name, (bundle, variant, splits) in _BASELINES.items()
        } | {name: Bench(name, data, scratch) for name in ("mdcnn", "attunet", "edgan")}
        series = pairs(self.benches["mdcnn"], "test")
        _, self.noisy, self.truth, self.pixel_mm = next(pair for pair in series if pair[0] == SERIES)
        self.spectrum = bm3d_baseline.removable_spectrum(self.noisy, self.truth)

    def quality(self) -> Figures:
        methods: dict[str, Denoiser] = {
            "Input": torch.clone,
            "BM3D": partial(bm3d_baseline.denoise, spectrum=self.spectrum),
        }
        methods |= {name: denoiser_of(bench) for name, bench in self.benches.items()}
        mdcnn = methods["mdcnn"]
        strength = full_dose_strength(self.noisy, mdcnn(self.noisy), self.truth)
        methods[f"mdcnn at `--strength {strength:.2f}`"] = lambda hu: torch.lerp(hu, mdcnn(hu), strength)
        return {
            name: score_denoiser(denoise, self.noisy, self.truth, self.pixel_mm) for name, denoise in methods.items()
        }

    def costs(self) -> Figures:
        figures = {"BM3D": apart(partial(bm3d_baseline.cost, self.noisy[0].numpy(), self.spectrum))}
        for name, bench in self.benches.items():
            series = str(self.inputs.low_dose(_TIMED_SLICES, DICOM))
            cost = apart(partial(cost_of, "predict", bench.bundle, series, bench.options))
            figures[name] = {"core_s": cost.stages_s["Network"] / _TIMED_SLICES, "peak_gb": cost.peak_gb}
        return figures


def plot(figures: Figures, path: Path) -> None:
    figure = Figure((6.4, 3.8), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="Core-seconds a slice", ylabel="PSNR against the full dose, dB")
    for name, row in figures.items():
        if "core_s" in row:
            axes.plot(row["core_s"], row["psnr_db"], "o", color="tab:blue" if name.islower() else "grey")
            offset = (0, -15 if name.islower() else 7)
            axes.annotate(name, (row["core_s"], row["psnr_db"]), offset, textcoords="offset points", ha="center")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: f"{seconds:g}"))
    axes.margins(0.2)
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=110)
