"""What the bundles are measured against, and their networks alone. Call each `apart`."""

import time
from collections.abc import Callable
from pathlib import Path

import imagecodecs
import torch
from monai.bundle import ConfigParser
from pydicom import dcmread
from pydicom.encaps import get_frame
from skimage.filters import frangi
from torch.utils.flop_counter import FlopCounterMode

from common.catalogue import bundle_path, config_files, read_config
from common.filters.vesselness import VEIN_SCALES_MM, vein_mask
from common.formats.nifti import read_nifti
from common.running.fusion import fused
from common.running.hardware import on_device
from common.running.heap import keep_freed_memory
from common.running.inferers import AutocastInferer


def _core_seconds(work: Callable[[], object], repeats: int = 2) -> float:
    times = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def matrix_product_gflops(precision: str) -> float:
    matrix = torch.randn(2048, 2048).to(getattr(torch, precision))
    return 2 * len(matrix) ** 3 / 1e9 / _core_seconds(lambda: matrix @ matrix, 3)


@torch.no_grad()
def network_cost(bundle: str, variant: str | None, size: tuple[int, ...], precision: str | None) -> tuple[float, float]:
    """GFLOP and core-seconds of one pass: as our inferers call it in `precision` or, with None, in plain torch."""
    parser = ConfigParser()
    parser.read_config(config_files(bundle, "inference", variant=variant))
    parser["bundle_root"] = str(bundle_path(bundle))
    network = parser.get_parsed_content("network_def").eval()
    channels = read_config(bundle, "metadata")["network_data_format"]["inputs"]["image"]["num_channels"]
    image = torch.randn(1, len(parser.get("channels", range(channels))), *size)
    with FlopCounterMode(display=False) as counter:
        network.to("meta")(image.to("meta"))
    network = parser.get_parsed_content("network_def", lazy=False).eval()
    if precision is None:
        return counter.get_total_flops() / 1e9, _core_seconds(lambda: network(image))
    inferer, network = AutocastInferer(precision), fused(on_device(network, "cpu"), torch.device("cpu"))
    keep_freed_memory()
    return counter.get_total_flops() / 1e9, _core_seconds(lambda: inferer(image, network), 3)


def frangi_seconds(field: Path) -> tuple[float, float]:
    """Ours, and scikit-image's at the same scales."""
    magnitude, mask = (
        torch.from_numpy(read_nifti(field.with_name(f"{name}.nii.gz")).values).contiguous()
        for name in ("magnitude", "mask")
    )
    ours = _core_seconds(lambda: vein_mask(magnitude, mask > 0, (1, 1, 1)), 1)
    return ours, _core_seconds(lambda: frangi(magnitude.numpy(), sigmas=VEIN_SCALES_MM), 1)


def codec_seconds(series: Path) -> float:
    streams = [get_frame(dcmread(file).PixelData, 0) for file in series.iterdir()]
    return _core_seconds(lambda: [imagecodecs.jpeg2k_decode(stream).shape for stream in streams], 1)
