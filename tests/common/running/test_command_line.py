"""What only a real process shows. Each costs seconds of imports, so each tries several things."""

import pytest

from common import cli
from support import BUNDLES, configs, python, report, save, small_ct


def test_odd_folder_names_survive_and_a_refusal_has_no_traceback(tmp_path):
    save(tmp_path / "2024_01" / "good.nii.gz", small_ct())
    save(tmp_path / "2024_01" / "raw.nii.gz", small_ct() + 1024)
    (config,) = configs("mdcnn", "inference")
    done = python(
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
    done = python("-c", "from common.cli import main; main()", "run", "mdcnn", "1e3", "--strength", "0.5", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert report(tmp_path / "outputs" / "mdcnn")["settings"]["strength"] == 0.5


def test_segmenting_a_nifti_imports_no_dicom_writer_or_decoder(tmp_path):
    """MONAI Label's environment has pydicom 2 and no highdicom."""
    save(tmp_path / "a.nii.gz", small_ct())
    script = (
        f"import sys, monai.bundle;"
        f"monai.bundle.run(config_file={configs('hccfcn', 'inference')}, dataset_dir='a.nii.gz');"
        "print([name for name in sorted(sys.modules) "
        "if name == 'highdicom' or name.startswith('common.') and '.dicom.' in name])"
    )
    assert (
        python("-c", script, cwd=tmp_path).stdout.splitlines()[-1]
        == "['common.formats.dicom.facts', 'common.formats.dicom.stack']"
    )


def test_help_lists_each_bundles_options_without_importing_torch(tmp_path):
    script = "import sys; from common.cli import main; main(); print('torch' in sys.modules)"
    printed = python("-c", script, "--help", cwd=tmp_path).stdout
    assert all(word in printed for word in (*BUNDLES, "label-app", "--strength", "--threshold", "--field_unit"))
    assert printed.splitlines()[-1] == "False"
    printed = python("-c", script, "train", "edgan", "--help", cwd=tmp_path).stdout
    assert "--noise_weight" in printed
    assert "marcnn" not in printed
    printed = python("-c", script, cwd=tmp_path).stdout
    assert all(word in printed for word in (*BUNDLES, "label-app", "--help"))
    assert "--strength" not in printed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run liver", "There is no bundle liver"),
        ("run mdcnn a b", "More than one input"),
        ("run mdcnn a --dataset_dir b", "were both given"),
        ("train mdcnn --variant wide", "has no variant wide"),
    ],
)
def test_a_wrong_command_gets_one_line(monkeypatch, words, message):
    monkeypatch.setattr("sys.argv", ["tomobundles", *words.split()])
    with pytest.raises(SystemExit, match=message):
        cli.main()
