"""Checking a config's options before any work. MONAI ignores a misspelt one, and Fire guesses each one's type."""

import difflib
import json
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from ..console import from_monai_bundle
from ..errors import Refusal
from ..options import flag, path_from

_REFERENCE = re.compile(r"[@%](\w+)")
_COUNTS = ("epochs", "steps_per_epoch", "batch_size", "patch_size", "val_interval", "cases_in_memory")
_SCHEDULE = {**dict.fromkeys(_COUNTS, (int,)), "learning_rate": (int, float)}
# MONAI's own entries, and those that MONAI Label adds when it trains.
_ALWAYS_KNOWN = {"_meta_", "imports", "tracking", "tracking_uri", "experiment_name", "run_name", "workflow_type"}


def _is_computed(value: object) -> bool:
    return isinstance(value, dict) or (isinstance(value, str) and value.startswith(("$", "@")))


def _refuse_unknown(config: Mapping[str, Any], folder: Path, own: Collection[str], steps: Collection[str]) -> None:
    # A user's overlay may add entries of its own, as long as something reads them.
    known = {*own, *steps, *_ALWAYS_KNOWN, *_REFERENCE.findall(json.dumps(config, default=str))}
    # A variant serves training and inference alike, so each meets entries that are meant for the other.
    variants = [ConfigParser.load_config_file(path) for path in folder.glob("variants/*.json")]
    for key, value in config.items():
        if key not in known and not any(key in variant and variant[key] == value for variant in variants):
            guess = difflib.get_close_matches(key, own, n=1)
            remedy = f"Did you mean --{guess[0]}?" if guess else "The bundle's docs/README.md lists its options."
            raise Refusal(f"Unknown option --{key}. {remedy}")


def checked_options(
    config: Mapping[str, Any], folder: Path, own_configs: Sequence[str], steps: Collection[str] = ()
) -> dict[str, bool]:
    """Refuse an unknown option or an impossible schedule, and return the switches that were given as words.

    An entry of `config` is unknown if it is none of `steps`, `own_configs` in `folder` lack it, and nothing reads it.
    """
    files = filter(Path.is_file, (folder / name for name in own_configs))
    own = {key: value for file in files for key, value in ConfigParser.load_config_file(file).items()}
    _refuse_unknown(config, folder, own, steps)
    for key, kinds in _SCHEDULE.items():
        value = config.get(key, 1)
        if not _is_computed(value) and not (type(value) in kinds and value > 0):
            raise Refusal(f"--{key} is {value!r}; give a positive {'' if float in kinds else 'whole '}number.")
    return {
        key: flag(key, value)
        for key, value in config.items()
        if isinstance(own.get(key), bool) and not isinstance(value, bool) and not _is_computed(value)
    }


def typed_paths(config: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Path]:
    """The paths among `keys` that Fire or MONAI changed, such as 2024_01, a,b or one with a #, as they were typed."""
    words = [part for word in sys.argv for part in (word.split("=", 1) if word.startswith("--") else [word])]
    typed = {name[2:].replace("-", "_"): text for name, text in zip(words, words[1:], strict=False) if name[:2] == "--"}
    typed, paths = typed if from_monai_bundle() else {}, {}
    for key in keys:
        value = config.get(key)
        if isinstance(value, bool) and typed.get(key) != str(value):
            raise Refusal(f"--{key} needs a path after it.")
        if typed.get(key) == "None" and Path("None").exists():
            paths[key] = Path("None")
        elif not (value is None or isinstance(value, Path) or _is_computed(value)):
            text = typed.get(key, str(value) if Path(str(value)).exists() else str(value).replace("::", "#"))
            if text != value or not text or "#" in text or text.startswith("~"):
                paths[key] = path_from(key, text)
    return paths
