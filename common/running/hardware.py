"""The choice of device and precision."""

import os

import torch
from torch import nn

from ..errors import Refusal
from ..options import choice

PRECISIONS = ("auto", "float32", "bfloat16")


def choose_device(device: object = "auto") -> torch.device:
    """The device that `--device` names, or CUDA when it is present. Each rank of `torchrun` takes a GPU of its own."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if str(device).lower() == "cuda" and "LOCAL_RANK" in os.environ:
        device = f"cuda:{os.environ['LOCAL_RANK']}"
    try:
        chosen = torch.device(str(device).lower())
        torch.zeros(1, device=chosen).cpu()
    except (RuntimeError, AssertionError, ImportError):
        raise Refusal(
            f"--device is {device!r}, which this machine does not have; give cpu, or cuda with a GPU."
        ) from None
    return chosen


def has_bfloat16(device: torch.device) -> bool:
    """Whether `device` computes in bfloat16 itself; emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def choose_precision(precision: object, device: torch.device) -> str:
    chosen = choice("precision", precision, PRECISIONS)
    if chosen == "auto":
        return "bfloat16" if has_bfloat16(device) else "float32"
    if chosen == "bfloat16" and not has_bfloat16(device):
        raise Refusal(
            f"--precision is bfloat16, which this {device.type} lacks, so it would crawl; give auto or float32."
        )
    return chosen


def on_device(network: nn.Module, device: object) -> nn.Module:
    """Move `network`, with its kernels channels last. A one-channel input cannot ask for that faster layout itself."""
    layout = torch.channels_last_3d if any(weight.ndim == 5 for weight in network.parameters()) else torch.channels_last
    return network.to(choose_device(device), memory_format=layout)  # type: ignore[call-overload]
