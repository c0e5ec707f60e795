"""Whatever comes, the result is right or the case is refused."""

import gzip
import signal
import subprocess
import sys
import time

import nibabel
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from isal import igzip
from pydicom import dcmread
from scipy.spatial.transform import Rotation

from common.ct.reading import read_ct
from support import configs, python, report, result, run_bundle, run_despite_refusals, save, small_ct, write_series

UNDER_A_CAP = """
import resource, sys, monai.bundle
from common import Refusal
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + (900 << 20),) * 2)
try:
    monai.bundle.run(config_file=sys.argv[1], dataset_dir="scans", output_dir="out")
except Refusal:
    pass
"""
SPOILT_TAGS = {
    "PixelSpacing": [None, [0, 0], [1e-6, 1e-6], [-1, 1], [0.7]],
    "ImageOrientationPatient": [None, [0] * 6, [1, 0, 0, 1, 0, 0], [1, 0, 0]],
    "ImagePositionPatient": [None, [0, 0], [1e9, 0, 0]],
    "Rows": [None, 0, 35, 65535],
    "BitsStored": [None, 0, 17],
    "BitsAllocated": [None, 8, 32],
    "SamplesPerPixel": [None, 3],
    "PixelRepresentation": [None, 2],
    "PhotometricInterpretation": [None, "RGB"],
    "NumberOfFrames": [0, 2, 10**6],
    "RescaleSlope": [None, 0],
    "RescaleIntercept": [None],
    "SliceThickness": [None, 0, -2],
    "SeriesNumber": [None, 2**31 - 1],
    "SOPInstanceUID": [None],
    "SeriesInstanceUID": [None],
    "ImageType": [None],
    "Modality": [None],
}
NEEDLESS_TAGS = ("SliceThickness", "SeriesNumber", "SOPInstanceUID", "SeriesInstanceUID", "ImageType", "Modality")
grids = st.tuples(
    st.tuples(st.integers(1, 40), st.integers(1, 40), st.integers(1, 12)),
    st.tuples(*[st.floats(0.2, 8)] * 3),
    st.tuples(*[st.floats(-180, 180)] * 3),
    st.sampled_from([-1, 1]),
)


def affine_of(spacing, angles, handedness):
    axes = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * spacing * (1, handedness, 1)
    return nibabel.affines.from_matvec(axes, (3, -40, 100))


@pytest.mark.parametrize("bundle", ["mdcnn", "hccfcn", "marcnn"])
@settings(max_examples=12)
@given(grid=grids)
@example(grid=((23, 30, 9), (0.9, 1.4, 3.0), (20, -100, 45), -1))
def test_any_grid_comes_back_as_it_went_in_or_is_refused(tmp_path_factory, bundle, grid):
    folder, shape, affine = tmp_path_factory.mktemp("grid"), grid[0], affine_of(*grid[1:])
    if bundle == "marcnn":
        shape = np.add(shape, 4)
        field = np.random.default_rng(0).normal(0, 0.01, shape).astype(np.float32)
        inputs = {"field": save(folder / "a.nii", field, affine), "mask": save(folder / "m.nii", field * 0 + 1, affine)}
    else:
        inputs = {"dataset_dir": save(folder / "a.nii", small_ct(shape), affine)}
    (case,) = run_despite_refusals(bundle, folder / "out", **inputs)
    assert case["status"] in ("ok", "refused"), case["message"]
    # Only a grid too small to hold a body, or a brain of eight slices, is cause to refuse.
    assert case["status"] == "ok" or min(shape if bundle == "marcnn" else shape[:2]) < 8, case["message"]
    if case["status"] == "ok":
        written = result(folder / "out", case)
        assert written.shape == tuple(shape)
        assert np.allclose(written.affine, affine, atol=1e-4)
        expected, reach = {"mdcnn": (small_ct(shape), 250), "hccfcn": (0, 0), "marcnn": (0, 0.5)}[bundle]
        assert np.abs(written.get_fdata() - expected).max() <= reach


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("spoilt", [slice(1, 2), slice(None)])
def test_a_spoilt_header_gives_the_right_values_or_a_refusal(tmp_path, spoilt, subtests):
    changes = [(keyword, value) for keyword, values in SPOILT_TAGS.items() for value in values]
    for number, (keyword, value) in enumerate(changes):
        for file in write_series(tmp_path / "scans" / f"{number:02}", small_ct())[spoilt]:
            dataset = dcmread(file)
            delattr(dataset, keyword) if value is None else setattr(dataset, keyword, value)
            dataset.save_as(file)
    for case in run_despite_refusals("mdcnn", tmp_path / "out", dataset_dir=tmp_path / "scans", strength=0):
        change = changes[int(case["input"].removeprefix(f"{tmp_path}/scans/")[:2])]
        with subtests.test(str(change)):
            assert case["status"] == "ok" if change[0] in NEEDLESS_TAGS else case["status"] != "failed", case["message"]
            if case["status"] == "ok":
                for written in np.moveaxis(read_ct(tmp_path / "out" / case["output"]).values, 2, 0):
                    assert any(np.array_equal(written, source) for source in np.moveaxis(small_ct(), 2, 0))


def test_lies_bombs_and_loops_are_refused_under_a_memory_cap(tmp_path):
    good = save(tmp_path / "scans" / "good.nii", small_ct())
    header = nibabel.load(good).header
    header["dim"][1:4], header["vox_offset"] = (1024, 1024, 512), 352
    start, blank = header.binaryblock + bytes(4), gzip.compress(bytes(1 << 24))
    (tmp_path / "scans" / "lie.nii").write_bytes(start + bytes(1000))
    (tmp_path / "scans" / "bomb.nii.gz").write_bytes(gzip.compress(start) + blank * 64)
    (tmp_path / "scans" / "trailer.nii.gz").write_bytes(gzip.compress(good.read_bytes()) + blank * 256)
    noisy = igzip.compress(np.random.default_rng(0).bytes(1 << 17) + bytes((1 << 24) - (1 << 17)))
    (tmp_path / "scans" / "vast.nii.gz").write_bytes(gzip.compress(start) + noisy * 64)
    (tmp_path / "scans" / "loop").symlink_to(tmp_path)
    done = python("-c", UNDER_A_CAP, *configs("mdcnn", "inference"), cwd=tmp_path, OMP_NUM_THREADS="1")
    assert done.returncode == 0, done.stderr
    bomb, ordinary, lie, trailer, vast = report(tmp_path / "out")["cases"]
    assert ordinary["status"] == trailer["status"] == "ok"
    assert "times its size" in bomb["message"]
    assert "too small for" in lie["message"]
    assert (vast["status"], "more memory" in vast["message"]) == ("refused", True)


def test_a_run_that_is_killed_leaves_whole_results_and_a_rerun_finishes(tmp_path):
    for number in range(12):
        write_series(tmp_path / "scans" / f"{number:02}", small_ct((96, 96, 8), number))
    options = ["--dataset_dir", tmp_path / "scans", "--output_dir", tmp_path / "out"]
    command = [sys.executable, "-m", "monai.bundle", "run", "--config_file", *configs("mdcnn", "inference"), *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not any((tmp_path / "out").glob(".tomobundles/.staging/*/02_denoised/*")):
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    left = list((tmp_path / "out").glob("*_denoised"))
    assert [len(list(folder.iterdir())) for folder in left] == [8] * len(left)
    statuses = [case["status"] for case in run_bundle("mdcnn", tmp_path / "out", dataset_dir=tmp_path / "scans")]
    assert statuses == ["skipped"] * len(left) + ["ok"] * (12 - len(left))
