"""The `tomobundles` command: `python -m monai.bundle run`, with the installed bundles' paths filled in."""

import runpy
import sys
from pathlib import Path

import fire

_HERE = Path(__file__).parent
# The wheel holds the bundles inside this package; a checkout has them beside it.
BUNDLES = _HERE / "bundles" if (_HERE / "bundles").is_dir() else _HERE.parent / "bundles"


def list_bundles() -> list[str]:
    """List the bundles."""
    return sorted(config.parents[1].name for config in BUNDLES.glob("*/configs/inference.json"))


def path(name: str) -> str:
    """Print a bundle's folder."""
    if name not in list_bundles():
        sys.exit(f"There is no bundle {name}; give one of {', '.join(list_bundles())}.")
    return str(BUNDLES / name)


@fire.decorators.SetParseFn(str)  # type: ignore[untyped-decorator]
def run(name: str, *scans: str, **options: str) -> None:
    """Run a bundle on a scan or a folder of scans or, with none, on its phantom. Its card lists the options."""
    if len(scans) + ("dataset_dir" in options) > 1:
        sys.exit("More than one input was given. Give one scan, or the folder that holds them all.")
    options |= {"dataset_dir": scans[0]} if scans else {}
    config = Path(path(name), "configs", "inference.json")
    sys.argv[1:] = ["run", f"--config_file={config}", *(f"--{key}={value}" for key, value in options.items())]
    runpy.run_module("monai.bundle", run_name="__main__", alter_sys=True)


def main() -> None:
    fire.Fire({"list": list_bundles, "path": path, "run": run}, name="tomobundles")
