import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from common.running.hardware import choose_device, has_bfloat16

sys.path += map(str, Path(__file__).parents[1].glob("bundles/*/scripts"))
settings.register_profile(
    "seeded", derandomize=True, max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker has a core of its own.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that lacks its scans or its programs")


def _lacking(request, what):
    (pytest.fail if request.config.getoption("--no-skips") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def data(request):
    """The folder of real scans."""
    folder = os.environ.get("TOMOBUNDLES_DATA")
    if not folder or not Path(folder).is_dir():
        _lacking(request, "the real scans in TOMOBUNDLES_DATA")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def dicom_tools(request):
    if not (shutil.which("dciodvfy") and shutil.which("dcm2niix")):
        _lacking(request, "dciodvfy and dcm2niix")


@pytest.fixture
def program(request):
    """A function that finds an outside program."""
    return lambda name: shutil.which(name) or _lacking(request, name)


@pytest.fixture
def bfloat16():
    if not has_bfloat16(choose_device()):
        pytest.skip("this machine has no bfloat16, which test_runner.py sees refused")


@pytest.fixture
def random_vgg(monkeypatch):
    """Weights of VGG-19's shapes in place of ImageNet's, which would be half a gigabyte to fetch."""
    widths = [3, 64, 64, 128, 128, *[256] * 4, *[512] * 8]
    convolutions = [
        (torch.randn(outputs, inputs, 3, 3) / (2 * inputs**0.5), torch.zeros(outputs))
        for inputs, outputs in zip(widths, widths[1:], strict=False)
    ]
    monkeypatch.setattr("edgan_losses.download_vgg", lambda _: convolutions)
