"""MONAI Label's stock `monaibundle` app with our bundles in it, in an environment of its own.

MONAI Label needs NumPy 1 and pydicom 2, which cannot share an environment with our DICOM writing.
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

from ..catalogue import bundle_names, read_config
from ..errors import Refusal
from ..packing import packed_files

_MONAI_LABEL = "monailabel==0.8.5"
_REQUIREMENTS = Path(__file__).with_name("requirements.txt")
_NEWEST_PYTHON = (3, 12)  # that NumPy 1 is built for


def _segmenters() -> list[str]:
    outputs = {name: read_config(name, "metadata")["network_data_format"]["outputs"] for name in bundle_names()}
    return [name for name, output in outputs.items() if output["pred"]["format"] == "segmentation"]


def _python(folder: Path) -> Path:
    return folder.absolute() / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"


def _install(folder: Path) -> None:
    installed = folder / "venv" / _REQUIREMENTS.name
    if installed.is_file() and installed.read_bytes() == _REQUIREMENTS.read_bytes():
        return
    if sys.version_info[:2] > _NEWEST_PYTHON:
        raise Refusal("MONAI Label needs NumPy 1, and so Python 3.11 or 3.12. Install tomobundles under one of those.")
    print(f"Installing MONAI Label into {folder / 'venv'}. That takes a few minutes and, on Linux, about 6 GB.")
    venv.create(folder / "venv", with_pip=True, symlinks=os.name != "nt")
    for wanted in (["--requirement", str(_REQUIREMENTS)], ["--no-deps", _MONAI_LABEL]):
        if subprocess.run([_python(folder), "-m", "pip", "install", "--quiet", *wanted], check=False).returncode:
            raise Refusal("pip could not install MONAI Label; its message is above. Mend that, and run this again.")
    shutil.copyfile(_REQUIREMENTS, installed)


def make_label_app(folder: Path) -> None:
    """Set up `folder`, or bring it up to date. Weights that were tuned there stay."""
    app = folder / "app"
    try:
        _install(folder)
        if not (app / "main.py").exists():
            shutil.copytree(folder / "venv" / "monailabel" / "sample-apps" / "monaibundle", app, dirs_exist_ok=True)
        for name in _segmenters():
            for inside, content in packed_files(name):
                (path := app / "model" / name / inside).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
    except OSError as error:
        raise Refusal(f"{folder} cannot be set up ({error.strerror}). Give another folder.") from None


def serve(folder: Path, studies: Path, port: str) -> None:
    """Become the server, which only this machine can reach."""
    if not studies.is_dir():
        raise Refusal(f"{studies} is not a folder. Give --studies the folder that holds the scans.")
    options = {"host": "127.0.0.1", "port": port, "app": (folder / "app").absolute(), "studies": studies.absolute()}
    # With any other source, the app would look the bundles up on the internet.
    settings = {"models": ",".join(_segmenters()), "zoo_source": "ngc", "sam2": "false"}
    command = [str(_python(folder)), "-m", "monailabel.main", "start_server"]
    command += [f"--{key}={value}" for key, value in options.items()]
    command += [word for setting in settings.items() for word in ("--conf", *setting)]
    sys.stdout.flush()
    os.execv(command[0], command)
