"""What only a real process shows. Each costs seconds of imports, so each tries several things."""

import os
import subprocess
import sys

from support import ROOT, configs, report, save, small_ct


def command(*arguments, cwd):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True, check=False
    )


def test_odd_folder_names_survive_and_a_refusal_has_no_traceback(tmp_path):
    save(tmp_path / "2024_01" / "good.nii.gz", small_ct())
    save(tmp_path / "2024_01" / "raw.nii.gz", small_ct() + 1024)
    (config,) = configs("mdcnn", "inference")
    done = command(
        "-m",
        "monai.bundle",
        "run",
        "--config_file",
        config,
        "--dataset_dir",
        "2024_01",
        "--output_dir=a,b#1",
        cwd=tmp_path,
    )
    assert done.returncode == 1
    assert [case["status"] for case in report(tmp_path / "a,b#1")["cases"]] == ["ok", "refused"]
    assert "raw.nii.gz is not in HU" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert len(done.stdout.splitlines()) < 8


def test_the_tomobundles_command_is_the_same_run(tmp_path):
    save(tmp_path / "1e3" / "a.nii.gz", small_ct())
    done = command(
        "-c", "from common.cli import main; main()", "run", "mdcnn", "1e3", "--strength", "0.5", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert report(tmp_path / "outputs" / "mdcnn")["settings"]["strength"] == 0.5


def test_segmenting_a_nifti_imports_no_dicom_writer_or_decoder(tmp_path):
    """MONAI Label's environment has pydicom 2 and no highdicom."""
    save(tmp_path / "a.nii.gz", small_ct())
    script = (
        f"import sys, monai.bundle;"
        f"monai.bundle.run(config_file={configs('hccfcn', 'inference')}, dataset_dir='a.nii.gz');"
        "print([name for name in sys.modules if name == 'highdicom' or name.startswith('common.io.dicom.')])"
    )
    assert command("-c", script, cwd=tmp_path).stdout.splitlines()[-1] == "['common.io.dicom.stack']"
