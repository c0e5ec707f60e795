"""The one file that stands on MONAI's undocumented ground: reaching the workflow and the parser that run a config.

MONAI tells a config neither where it lies nor which options were given, so both are found on the call stack. If they
are not there, these functions raise: going on would drop the guards, and take stale results for current ones.
"""

import inspect
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from monai.bundle import ConfigParser, ConfigWorkflow

from ..console import from_command_line, interrupted
from ..errors import Refusal, find_refusal
from .checking import checked_options, typed_paths
from .heap import keep_freed_memory
from .settings import Settings

_T = TypeVar("_T")
# A packed bundle cannot import this file before it knows its own folder, so its config holds `find_bundle_root` so.
BUNDLE_ROOT_EXPRESSION = (
    "$next((str(owner.config_root_path.resolve().parent) for owner in (call.frame.f_locals.get('self') "
    "for call in __import__('inspect').stack(0)) if isinstance(owner, monai.bundle.ConfigWorkflow)), '.')"
)


def _calling(kind: type[_T]) -> _T | None:
    """The nearest object of `kind` with a method on the call stack."""
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(owner := frame.f_locals.get("self"), kind):
            return owner
        frame = frame.f_back
    return None


def _required(kind: type[_T]) -> _T:
    if (owner := _calling(kind)) is None:
        raise Refusal(
            f"No {kind.__name__} is running this config, so its options cannot be checked. "
            "Run it with monai.bundle, at the version of MONAI that its metadata.json names."
        )
    return owner


def in_monai_label() -> bool:
    """Whether its training task called this run, or wrote the config that `torchrun` is running."""
    task = getattr(sys.modules.get("monailabel.tasks.train.bundle"), "BundleTrainTask", None)
    called = task is not None and _calling(task) is not None
    return called or any("monailabel_train.json" in part for part in sys.argv)


def find_bundle_root() -> str:
    """The folder of the bundle whose config is running. With no workflow, as in an export, it is the zoo's "."."""
    workflow = _calling(ConfigWorkflow)
    return str(workflow.config_root_path.resolve().parent) if workflow else "."


def import_scripts(bundle_root: str) -> None:
    """Make the bundle's own modules importable. MONAI does so in `run` only, not in `load` or `create_workflow`."""
    scripts = Path(str(bundle_root), "scripts").resolve()
    if not scripts.is_dir():
        raise Refusal(f"{bundle_root} is not a bundle: it has no scripts folder. Give the bundle's as --bundle_root.")
    if str(scripts) not in sys.path:
        sys.path.append(str(scripts))


def running_config() -> ConfigParser:
    """The config that is being built, overlays and overrides included."""
    return _required(ConfigParser)


def describe_settings(components: Sequence[str], but: Sequence[str] = ()) -> Settings:
    """What decides the work of `components`: their config and the options that it reads, less those in `but`."""
    return Settings.of(running_config(), components, but)


def change_options(parser: ConfigParser, options: Mapping[str, Any]) -> None:
    """Set `options`. Whatever was built from the config is built anew."""
    if options:
        parser.update(dict(options))
        parser.parse(reset=True)


def guard_run(own_configs: Sequence[str], paths: Sequence[str]) -> None:
    """Make the workflow check its options before it runs, and let a refusal out of MONAI's wrapping.

    On the command line a refusal, or Ctrl-C, ends the program with one message. In Python each is raised as itself.

    Args:
        own_configs: the bundle's files that declare the options of this workflow.
        paths: the options that are paths.
    """
    workflow = _required(ConfigWorkflow)

    def run() -> Any:
        if from_command_line():
            keep_freed_memory()
        try:
            config, steps = workflow.parser.get(), (workflow.init_id, workflow.run_id, workflow.final_id)
            checked = checked_options(config, workflow.config_root_path, own_configs, steps)
            change_options(workflow.parser, checked | typed_paths(config, paths))
            return type(workflow).run(workflow)
        except KeyboardInterrupt:
            if not from_command_line():
                raise
            raise interrupted() from None
        except Exception as error:
            if (refusal := find_refusal(error)) is None:
                raise
        raise SystemExit(str(refusal)) if from_command_line() else refusal

    workflow.run = run  # type: ignore[method-assign]
