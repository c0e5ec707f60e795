"""The bundles that are installed, and their options. Nothing here imports torch, so that `--help` is quick."""

import json
from pathlib import Path
from typing import Any

from .errors import Refusal

_HERE = Path(__file__).parent
# The wheel holds the bundles inside this package; a checkout has them beside it.
BUNDLES = _HERE / "bundles" if (_HERE / "bundles").is_dir() else _HERE.parent / "bundles"
# What the options of several bundles mean. A bundle's metadata.json explains its own under `options`.
_SHARED_OPTIONS = {
    "output_dir": "where the results go",
    "output_format": "same, nifti or dicom",
    "overwrite": "True replaces results that were made another way, or changed since",
    "series": "only the DICOM series whose description holds this text; * and ? are wild, and | means or",
    "dry_run": "True lists what would be done, and writes nothing",
    "identifiers": "True adds patient and study identifiers to the table, the report and the page",
    "weights": "a model.pt from training, in place of the shipped one",
    "device": "cpu, cuda or cuda:1; by default CUDA when it is present",
    "precision": "auto, float32 or bfloat16",
    "strength": "from 0, the input, to 1, the network's result",
    "split": "the datalist's part to score; by default validation, or else test, or else all",
    "label": "the reference of a single case",
    "initial_weights": "where training starts; by default the shipped weights, and None for random ones",
    "epochs": "how long to train",
    "steps_per_epoch": "the steps between checkpoints",
    "batch_size": "the samples in a step, on each rank",
    "learning_rate": "at its peak",
    "val_interval": "the epochs between validations",
    "cases_in_memory": "how many cases are held at once",
    "seed": "of every random choice",
}


def bundle_names() -> list[str]:
    return sorted(config.parents[1].name for config in BUNDLES.glob("*/configs/inference.json"))


def bundle_path(name: str) -> Path:
    if name not in bundle_names():
        raise Refusal(f"There is no bundle {name}; give one of {', '.join(bundle_names())}.")
    return BUNDLES / name


def read_config(name: str, config: str) -> dict[str, Any]:
    return json.loads((bundle_path(name) / "configs" / f"{config}.json").read_bytes())


def variant_names(name: str) -> list[str]:
    return sorted(path.stem for path in bundle_path(name).glob("configs/variants/*.json"))


def config_files(name: str, *configs: str, variant: str | None = None) -> list[str]:
    """The paths of `configs`, then those of any variants, which commas part."""
    folder = bundle_path(name) / "configs"
    known = variant_names(name)
    variants = [] if variant is None else [part.strip() for part in variant.split(",")]
    if unknown := [part for part in variants if part not in known]:
        raise Refusal(f"{name} has no variant {unknown[0]}; give one of {', '.join(known)}.")
    return [str(folder / f"{config}.json") for config in (*configs, *(f"variants/{part}" for part in variants))]


def describe_options(name: str, *configs: str) -> dict[str, str]:
    """What each option of these configs means, with its default if that is a plain value."""
    declared = {key: value for config in configs for key, value in read_config(name, config).items()}
    meanings = _SHARED_OPTIONS | read_config(name, "metadata").get("options", {})
    return {
        key: meanings[key] + ("" if value is None or str(value)[0] in "${" else f" [{value}]")
        for key, value in declared.items()
        if key in meanings
    }


def path_options(name: str, *configs: str) -> set[str]:
    """The options of these configs that are paths, as their guard lists them."""
    steps = [step for config in configs for step in read_config(name, config).get("initialize", ())]
    return {"bundle_root", *(key for step in steps for key in step.get("paths", ()))}
