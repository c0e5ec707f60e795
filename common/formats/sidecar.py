"""The JSON file that BIDS and dcm2niix put beside an image."""

import json
from pathlib import Path
from typing import Any

from ..errors import Refusal, one_line
from .files import split_name


def sidecar_of(path: str | Path) -> Path:
    return Path(path).with_name(split_name(Path(path))[0] + ".json")


def read_sidecar(image: str | Path) -> dict[str, Any]:
    path = sidecar_of(image)
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise Refusal(f"{path} is not a valid JSON sidecar ({one_line(error)}). Correct it, or remove it.") from None
