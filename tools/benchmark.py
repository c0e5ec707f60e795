"""Time each bundle's whole run on one core, beside its baseline: `python -m tools.benchmark --data DIR`.

Each run is a process of its own, and the cost of `import monai` is taken off. Run nothing else meanwhile.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import fire
import numpy as np
import torch
from pydicom import dcmread
from pydicom.uid import generate_uid
from skimage.filters import frangi

from common.catalogue import BUNDLES
from common.filters.resampling import interpolation_matrix
from common.filters.separable import along_axis
from common.filters.vesselness import VEIN_SCALES_MM, vein_mask
from common.io.ct import read_ct
from common.io.nifti import read_nifti, write_nifti
from common.io.volume import Volume
from common.networks.red_cnn import RedCnn
from common.running.hardware import has_bfloat16

SLICES = 300
# A child's peak memory starts from its parent's, so each is started from a small process that reports on it.
_MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True);"
    "used = resource.getrusage(resource.RUSAGE_CHILDREN); print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1e6)"
)


def _process(*arguments: object) -> tuple[float, float]:
    """Core-seconds and peak gigabytes of a Python process."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, arguments)]
    printed = subprocess.run(
        command, env={**os.environ, "OMP_NUM_THREADS": "1"}, capture_output=True, check=True
    ).stdout
    seconds, gigabytes = map(float, printed.split())
    return seconds, gigabytes


def _core_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def _long_series(source: Path, folder: Path) -> Path:
    """The slices of `source`, repeated."""
    folder.mkdir()
    files = sorted(source.iterdir())
    for index in range(SLICES):
        dataset = dcmread(files[index % len(files)])
        dataset.ImagePositionPatient, dataset.SOPInstanceUID = [0, 0, 2 * index], generate_uid()
        dataset.save_as(folder / f"{index}.dcm")
    return folder


def _thin_slices(archive: Path, scratch: Path) -> Path:
    """An abdominal series, interpolated."""
    shutil.unpack_archive(archive, scratch / "abdomen", filter="data")
    scan = read_ct(scratch / "abdomen")
    count = scan.values.shape[2]
    matrix = interpolation_matrix(np.arange(count), np.linspace(0, count - 1, SLICES))
    values = along_axis(torch.from_numpy(scan.values).float(), matrix, 2).round().short().numpy()
    affine = scan.affine_ras @ np.diag([1, 1, (count - 1) / (SLICES - 1), 1])
    write_nifti(scratch / "abdomen.nii.gz", values, Volume("", values, affine), "")
    return scratch / "abdomen.nii.gz"


def main(data: str, bundles: tuple[str, ...] = ("marcnn", "mdcnn", "hccfcn")) -> None:
    torch.set_num_threads(1)
    root, importing = Path(data), min(_process("-c", "import monai")[0] for _ in range(2))
    print(f"import monai: {importing:.1f} core-s; bfloat16: {has_bfloat16(torch.device('cpu'))}")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)

        def timed(bundle: str, label: str, *options: object) -> float:
            config = BUNDLES / bundle / "configs" / "inference.json"
            output_dir = tempfile.mkdtemp(dir=scratch)
            seconds, gigabytes = _process(
                "-m", "monai.bundle", "run", "--config_file", config, "--output_dir", output_dir, *options
            )
            print(f"{bundle}, {label}: {seconds - importing:.1f} core-s, {gigabytes:.2f} GB", flush=True)
            return seconds - importing

        if "marcnn" in bundles:
            timed("marcnn", "160^3", "--dataset_dir", root / "qsm" / "field.nii.gz")
            timed("marcnn", "160^3, float32", "--dataset_dir", root / "qsm" / "field.nii.gz", "--precision", "float32")
            timed("marcnn", "160^3, iLSQR", "--dataset_dir", root / "qsm" / "field.nii.gz", "--method", "ilsqr")
            magnitude, mask = (
                torch.from_numpy(read_nifti(root / "qsm" / f"{name}.nii.gz").values).contiguous()
                for name in ("magnitude", "mask")
            )
            ours = _core_seconds(lambda: vein_mask(magnitude, mask > 0, (1, 1, 1)))
            theirs = _core_seconds(lambda: frangi(magnitude.numpy(), sigmas=VEIN_SCALES_MM))
            print(f"Frangi, 160^3: {ours:.2f} core-s; scikit-image {theirs:.1f}")
        if "mdcnn" in bundles:
            with torch.no_grad():
                red_cnn = min(_core_seconds(lambda: RedCnn()(torch.rand(1, 1, 512, 512))) for _ in range(2))
            print(f"RED-CNN, float32: {red_cnn:.2f} core-s a slice")
            series = _long_series(root / "ldct" / "dicom" / "L109_low", scratch / "series")
            for precision in ("auto", "float32"):
                seconds = timed(
                    "mdcnn", f"{SLICES} DICOM slices, {precision}", "--dataset_dir", series, "--precision", precision
                )
                print(f"  {red_cnn * SLICES / seconds:.1f} times RED-CNN's slices a second")
        if "hccfcn" in bundles:
            scan = _thin_slices(root / "liver" / "chaos_03.tar.xz", scratch)
            for precision in ("auto", "float32"):
                timed(
                    "hccfcn",
                    f"512 x 512 x {SLICES} NIfTI, {precision}",
                    "--dataset_dir",
                    scan,
                    "--precision",
                    precision,
                )
            timed("hccfcn", "CHAOS case 3, DICOM to SEG", "--dataset_dir", scratch / "abdomen")


if __name__ == "__main__":
    fire.Fire(main)
