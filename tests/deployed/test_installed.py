"""The wheel and a git install, each run from an environment that cannot see the checkout."""

import subprocess
import sys
import venv

import nibabel
import numpy as np
import pytest

from support import BUNDLES, ROOT, report, save, small_ct

PREDICT = "from common.api import predict; print(predict('mdcnn', 'scans/a.nii').values.shape)"


def call(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The bin folder of a new environment. Its libraries, which take a minute to install, serve both tests."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, with_pip=True)
    return folder / "bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_all_five_run_on_shipped_weights(programs, tmp_path, monkeypatch, source):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        call(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=tmp_path)
        (package,) = tmp_path.glob("*.whl")
    call(programs / "pip", "uninstall", "--yes", "tomobundles", cwd=tmp_path)
    call(programs / "pip", "install", "--constraint", ROOT / "constraints.txt", package, cwd=tmp_path)
    command = programs / "tomobundles"
    assert call(command, "list", cwd=tmp_path).split() == BUNDLES
    assert call(command, "path", "mdcnn", cwd=tmp_path).startswith(str(programs.parent))
    for name in BUNDLES:
        assert "generated phantom" in call(command, "run", name, cwd=tmp_path)
        assert report(tmp_path / "outputs" / name)["cases"][0]["status"] == "ok"
    save(tmp_path / "scans" / "a.nii", small_ct((64, 64, 2)))
    assert call(programs / "python", "-c", PREDICT, cwd=tmp_path).strip() == "(64, 64, 2)"
    call(command, "train", "mdcnn", "scans", "--output_dir", "run", "--epochs", 1, "--steps_per_epoch", 3, cwd=tmp_path)
    call(command, "run", "mdcnn", "scans", "--weights", "run/model.pt", "--output_dir", "tuned", cwd=tmp_path)
    assert np.std(nibabel.load(tmp_path / "tuned" / "a_denoised.nii.gz").get_fdata()[16:32, 32:48]) < 10
    assert len(call(command, "pack", cwd=tmp_path).split()) == len(BUNDLES)
