"""What a config needs from the `monai.bundle` workflow that is running it.

MONAI tells a config neither where it lies nor which options were given, so these functions find the workflow on the
call stack.
"""

import difflib
import hashlib
import inspect
import json
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from monai.bundle import ConfigParser, ConfigWorkflow

from ..errors import Refusal, find_refusal

_T = TypeVar("_T")
_REFERENCE = re.compile(r"[@%](\w+)")
_COUNTS = ("epochs", "steps_per_epoch", "batch_size", "patch_size", "val_interval", "cases_in_memory")
_SCHEDULE = {**dict.fromkeys(_COUNTS, (int,)), "learning_rate": (int, float)}
# MONAI's own entries, and those that MONAI Label adds when it trains.
_ALWAYS_KNOWN = {"_meta_", "imports", "tracking", "tracking_uri", "experiment_name", "run_name", "workflow_type"}


def running(kind: type[_T]) -> _T | None:
    """The nearest object of `kind` with a method on the call stack."""
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(owner := frame.f_locals.get("self"), kind):
            return owner
        frame = frame.f_back
    return None


def from_command_line() -> bool:
    return getattr(sys.modules["__main__"].__spec__, "name", None) == "monai.bundle.__main__"


def find_bundle_root() -> str:
    """The folder of the bundle whose config is running."""
    workflow = running(ConfigWorkflow)
    return str(workflow.config_root_path.resolve().parent) if workflow else "."


def import_scripts(bundle_root: str) -> None:
    """Make the bundle's own modules importable. MONAI does so in `run` only, not in `load` or `create_workflow`."""
    scripts = Path(str(bundle_root), "scripts").resolve()
    if not scripts.is_dir():
        raise Refusal(f"{bundle_root} is not a bundle: it has no scripts folder. Give the bundle's as --bundle_root.")
    if str(scripts) not in sys.path:
        sys.path.append(str(scripts))


def describe_settings(components: Sequence[str], but: Sequence[str] = ()) -> dict[str, Any]:
    """The options that `components` read, and a digest of all their config, overlays and overrides included."""
    parser = running(ConfigParser)
    config = parser.get() if parser else {}
    reached: dict[str, Any] = {}
    pending = list(components)
    while pending:
        key = pending.pop()
        if key in config and key not in reached and key not in (*but, "bundle_root", "scripts", "device"):
            reached[key] = config[key]
            pending += _REFERENCE.findall(json.dumps(config[key], default=str))
    if parser:  # An option whose default is an expression counts by its value.
        reached |= {key: parser.get_parsed_content(key) for key, value in reached.items() if str(value)[:1] == "$"}
    text = json.dumps(reached, sort_keys=True, default=str)
    options = {key: value for key, value in json.loads(text).items() if not isinstance(value, dict)}
    # 1 and 1.0 are one setting.
    return {**options, "config_sha256": hashlib.sha256(repr(json.loads(text, parse_int=float)).encode()).hexdigest()}


def _restore_typed_paths(parser: ConfigParser, keys: Sequence[str]) -> None:
    """Undo what Fire does to a path such as 2024_01 or a,b, and what both Fire and MONAI do to one with a #."""
    words = [part for word in sys.argv for part in (word.split("=", 1) if word.startswith("--") else [word])]
    typed = {name[2:].replace("-", "_"): text for name, text in zip(words, words[1:], strict=False) if name[:2] == "--"}
    for key in keys:
        value = parser.get(key)
        if isinstance(value, bool):
            raise Refusal(f"--{key} needs a path after it.")
        if value is None or isinstance(value, dict | Path) or (isinstance(value, str) and value[:1] in ("$", "@")):
            continue
        text = str(value) if Path(str(value)).exists() else str(value).replace("::", "#")
        text = typed.get(key, text) if from_command_line() else text
        if not text:
            raise Refusal(f"--{key} is empty; give a path.")
        if text != value or "#" in text or text.startswith("~"):
            parser[key] = Path(text).expanduser()
            parser.parse(reset=True)


def refuse_unknown_options(
    config: Mapping[str, Any], folder: Path, own_configs: Sequence[str], steps: Collection[str] = ()
) -> None:
    """Refuse an entry of `config` that is none of `steps`, that `own_configs` in `folder` lack, and that none reads."""
    own = {
        key for name in own_configs if (folder / name).is_file() for key in ConfigParser.load_config_file(folder / name)
    }
    # A user's overlay may add entries of its own, as long as something reads them.
    known = {*own, *steps, *_ALWAYS_KNOWN, *_REFERENCE.findall(json.dumps(config, default=str))}
    # A variant serves training and inference alike, so each meets entries that are meant for the other.
    variants = [ConfigParser.load_config_file(path) for path in folder.glob("variants/*.json")]
    for key, value in config.items():
        if key not in known and not any(key in variant and variant[key] == value for variant in variants):
            guess = difflib.get_close_matches(key, own, n=1)
            remedy = f"Did you mean --{guess[0]}?" if guess else "The bundle's docs/README.md lists its options."
            raise Refusal(f"Unknown option --{key}. {remedy}")


def _check_schedule(config: Mapping[str, Any]) -> None:
    for key, kinds in _SCHEDULE.items():
        value = config.get(key, 1)
        if not str(value).startswith(("$", "@")) and not (type(value) in kinds and value > 0):
            raise Refusal(f"--{key} is {value!r}; give a positive {'' if float in kinds else 'whole '}number.")


def guard_run(own_configs: Sequence[str], paths: Sequence[str]) -> None:
    """Make the workflow check its options before it runs, and let a refusal out of MONAI's wrapping.

    On the command line a refusal ends the program with its message; in Python it is raised as itself.

    Args:
        own_configs: the bundle's files that declare the options of this workflow.
        paths: the options that are paths.
    """
    workflow = running(ConfigWorkflow)
    if workflow is None:
        return

    def run() -> Any:
        try:
            steps = (workflow.init_id, workflow.run_id, workflow.final_id)
            refuse_unknown_options(workflow.parser.get(), workflow.config_root_path, own_configs, steps)
            _check_schedule(workflow.parser.get())
            _restore_typed_paths(workflow.parser, paths)
            return type(workflow).run(workflow)
        except Exception as error:
            refusal = find_refusal(error)
            if refusal is None:
                raise
        raise SystemExit(str(refusal)) if from_command_line() else refusal

    workflow.run = run  # type: ignore[method-assign]
