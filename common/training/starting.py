"""What is settled before the trainer is built: options that no command line gave, and the network's size."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser
from torch import nn

from ..running.hardware import on_device
from ..running.weights import read_torch_file, take_sizes
from ..running.workflow import change_options, in_monai_label, running_config

CHECKPOINT = "checkpoint.pt"


def inherited_options(saved: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a run that began in format 1, when defaults were other ones and followed --initial_weights."""
    return dict(saved["settings"] if saved.get("format") == 1 else saved.get("inherited", {}))


def settle_options(bundle_root: str, output_dir: str | Path) -> None:
    """Lay over the running config what its caller cannot: MONAI Label's overlays, or a format 1 run's own options.

    An option that the caller changed stays as it is.
    """
    parser, checkpoint = running_config(), Path(output_dir, CHECKPOINT)
    read = {
        name: ConfigParser.load_config_file(path)
        if (path := Path(bundle_root, "configs", f"{name}.json")).exists()
        else {}
        for name in ("train", "fine_tune", "monai_label")
    }
    wanted: dict[str, Any] = {}
    if in_monai_label():
        wanted = read["fine_tune"] | read["monai_label"]
    elif checkpoint.exists() and (inherited := inherited_options(read_torch_file(checkpoint))):
        wanted = (read["fine_tune"] if inherited.get("fine_tuning") else {}) | inherited
    defaults = {key: (value, read["fine_tune"].get(key, value)) for key, value in read["train"].items()}
    unchanged = {key: value for key, value in wanted.items() if parser.get(key) in defaults.get(key, ())}
    change_options(parser, {key: value for key, value in unchanged.items() if key not in ("datalist", "dataset_dir")})


def starting_network(
    network: nn.Module, device: object, output_dir: str | Path, initial_weights: str | Path | None
) -> nn.Module:
    """`network` on `device`, at the size of the weights that the run starts from, which the optimiser must know."""
    checkpoint = Path(output_dir, CHECKPOINT)
    if hasattr(network, "take_sizes") and (path := checkpoint if checkpoint.exists() else initial_weights):
        content = read_torch_file(Path(path))
        take_sizes(network, content.get("network", content))
    return on_device(network, device)
