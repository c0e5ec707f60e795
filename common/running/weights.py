"""Saving weights, and loading them strictly."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import Refusal
from ..formats.atomic import replacing


def read_torch_file(path: Path) -> Mapping[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise Refusal(
            f"{path}: no such weights file. Give the path of a model.pt, or install the bundle again."
        ) from None
    except Exception:  # A damaged pickle raises nearly anything.
        content = None
    if not isinstance(content, Mapping):
        raise Refusal(f"{path} is damaged or is not a PyTorch state_dict. Copy it again, or give another file.")
    return content


def take_sizes(network: nn.Module, state: Mapping[str, Any]) -> None:
    """Let a network whose default size has changed become the one that `state` was trained as."""
    if hasattr(network, "take_sizes"):
        network.take_sizes(state)  # type: ignore[operator]


def load_weights(network: nn.Module, path: str | Path | None) -> None:
    """Fill `network` from a flat state_dict or from one of our training checkpoints. Every tensor must match."""
    if path is None:
        raise Refusal("This variant has no trained weights. Train it with train.json, then give --weights.")
    content = read_torch_file(Path(path))
    state = content.get("network", content)
    take_sizes(network, state)
    found = {key: getattr(value, "shape", None) for key, value in state.items()}
    wanted = {key: value.shape for key, value in network.state_dict().items()}
    if wrong := [key for key in wanted | found if found.get(key) != wanted.get(key)]:
        raise Refusal(
            f"{path}: these weights do not match the network ({len(wrong)} tensors differ, first {wrong[0]}). "
            "Give weights that were trained with this bundle and variant."
        )
    if not all(value.isfinite().all() for value in state.values()):
        raise Refusal(f"{path}: these weights hold NaNs, so their training diverged. Give other weights.")
    network.load_state_dict(state)


def save_weights(state: Mapping[str, Tensor], path: Path) -> None:
    with replacing(path) as draft:
        torch.save({key: value.cpu().contiguous() for key, value in state.items()}, draft)
