"""The `tomobundles` command: `python -m monai.bundle run`, with the installed bundles' paths filled in."""

import inspect
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import fire

from .catalogue import (
    bundle_names,
    bundle_path,
    config_files,
    describe_options,
    path_options,
    read_config,
    variant_names,
)
from .console import in_our_command, interrupted
from .errors import Refusal
from .formats.tables import TABLE_SUFFIXES
from .monai_label.app import make_label_app, serve
from .options import path_from
from .packing import pack_bundle

_CONFIGS = {"run": ("inference",), "evaluate": ("inference", "evaluate"), "train": ("train", "fine_tune")}


def _value(key: str, text: str, is_path: bool) -> Any:
    """What was typed, in a form that MONAI cannot take for an expression or a reference."""
    if key == "initial_weights" and text == "None":
        return None
    if is_path:
        if text == "True" and not any(word.endswith("True") for word in sys.argv):  # Fire's word for a bare option
            raise Refusal(f"--{key} needs a path after it.")
        return path_from(key, text)
    if key == "series":
        return f"*{text}"  # The same pattern, with a first character that MONAI leaves alone.
    value = fire.parser.DefaultParseValue(text)
    if re.search(r"""['"][$@%]|_target_""", repr(value)):
        raise Refusal(f"--{key} is {text!r}; give a plain value. Expressions are for python -m monai.bundle run.")
    return value


def _run_bundle(name: str, configs: Sequence[str], inputs: Sequence[str], options: dict[str, str]) -> None:
    if len(inputs) > 1:
        raise Refusal("More than one input was given. Give one scan, or the folder that holds them all.")
    for given in inputs:
        listed = configs != _CONFIGS["run"] and Path(given).suffix.lower() in (".json", *TABLE_SUFFIXES)
        if options.setdefault("datalist" if listed else "dataset_dir", given) != given:
            raise Refusal(f"{given} and --{'datalist' if listed else 'dataset_dir'} were both given. Give one of them.")
    files = config_files(name, *configs, variant=options.pop("variant", None))
    paths = path_options(name, *configs)
    values = {key: _value(key, text, key in paths) for key, text in options.items()}
    from monai import bundle

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "parsing config_file")  # MONAI's caution against configs from strangers
        bundle.run(config_file=files, **values)


def list_bundles() -> None:
    """list: name the bundles."""
    print(*bundle_names(), sep="\n")


def path(name: str) -> None:
    """path NAME: print a bundle's folder."""
    print(bundle_path(name))


def run(name: str, *scans: str, **options: str) -> None:
    """run NAME [SCANS]: run on a scan, a DICOM folder or a tree of them or, with none, on a generated phantom."""
    _run_bundle(name, _CONFIGS["run"], scans, options)


def evaluate(name: str, *data: str, **options: str) -> None:
    """evaluate NAME DATA: run on a folder or a datalist, and score each result against its reference."""
    _run_bundle(name, _CONFIGS["evaluate"], data, options)


def train(name: str, *data: str, **options: str) -> None:
    """train NAME DATA: fine-tune the shipped weights on a folder or a datalist. The same command resumes."""
    if "variant" not in options:
        options.setdefault("initial_weights", str(bundle_path(name) / "models" / "model.pt"))
    tuning = ["fine_tune"] * (options.get("initial_weights", "None") != "None")
    _run_bundle(name, ("train", *tuning, "multi_gpu_train"), data, options)


def pack(*names: str, output_dir: str = "dist") -> None:
    """pack [NAME ...] [--output_dir dist]: zip each bundle for the Model Zoo, needing nothing of ours installed."""
    for name in names or bundle_names():
        print(pack_bundle(name, path_from("output_dir", output_dir)))


def label_app(folder: str, studies: str | None = None, port: str = "8000") -> None:
    """label-app FOLDER [--studies DIR] [--port 8000]: set up MONAI Label there and, given studies, start it."""
    make_label_app(Path(folder))
    if studies is None:
        print(f"Ready. Start it with: tomobundles label-app {folder} --studies DIR")
    else:
        serve(Path(folder), Path(studies), port)


_COMMANDS: dict[str, Callable[..., Any]] = {
    "list": list_bundles,
    "path": path,
    "run": run,
    "evaluate": evaluate,
    "train": train,
    "pack": pack,
    "label-app": label_app,
}


def _help(words: Sequence[str]) -> str:
    """Fire's own help cannot know the options that a bundle's configs declare."""
    commands = [word for word in words[:1] if word in _COMMANDS] or list(_COMMANDS)
    lines = [f"tomobundles {inspect.getdoc(_COMMANDS[command])}" for command in commands]
    if not words:
        return "\n".join([*lines, "", f"NAME is one of {', '.join(bundle_names())}. --help lists their options."])
    command = "run" if len(commands) > 1 else commands[0]
    for name in ([word for word in words[1:2] if word in bundle_names()] or bundle_names()) * (command in _CONFIGS):
        variants = ", ".join(variant_names(name))
        options = describe_options(name, *_CONFIGS[command]) | {"variant": f"untrained: {variants}"}
        lines += ["", f"{command} {name}: {read_config(name, 'metadata')['description']}"]
        lines += [f"  --{key:<16} {meaning}" for key, meaning in options.items()]
    return "\n".join(lines)


def main() -> None:
    words = sys.argv[1:]
    if not words or {"--help", "-h"}.intersection(words):
        print(_help(words))
        return
    ours = in_our_command.set(True)
    try:
        # Fire would turn a folder such as 2024_01 into a number.
        commands = {name: fire.decorators.SetParseFn(str)(command) for name, command in _COMMANDS.items()}
        fire.Fire(commands, name="tomobundles")
    except Refusal as refusal:
        sys.exit(str(refusal))
    except KeyboardInterrupt:
        raise interrupted() from None
    finally:
        in_our_command.reset(ours)
