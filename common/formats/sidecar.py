"""The JSON files that BIDS and dcm2niix put beside an image, and those that it inherits from the folders above."""

import json
from itertools import combinations
from pathlib import Path
from typing import Any

from ..errors import Refusal, one_line
from .files import split_name

_MOST_ENTITIES = 9


def sidecars_of(image: str | Path) -> list[Path]:
    """The sidecars that apply to `image`, its own last.

    By BIDS's inheritance, one applies if it has the image's suffix and only entities that the image has, and lies
    between the data set's folder and the image.
    """
    path = Path(image)
    name = split_name(path)[0]
    *entities, suffix = name.split("_")
    candidates = [path.with_name(name + ending) for ending in (".json", ".JSON")]
    own = [candidate for candidate in candidates if candidate.is_file()][:1]
    if not name.startswith("sub-") or not 0 < len(entities) <= _MOST_ENTITIES:
        return own
    above = [folder.name for folder in path.absolute().parents][:3]
    depth = above.index(entities[0]) + 2 if entities[0] in above else 1
    folders = path.absolute().parents[:depth]
    names = ["_".join((*some, suffix)) for count in range(len(entities) + 1) for some in combinations(entities, count)]
    inherited = (folder / f"{name}.json" for folder in reversed(folders) for name in names)
    return [sidecar for sidecar in inherited if sidecar != candidates[0].absolute() and sidecar.is_file()] + own


def read_sidecar(image: str | Path) -> dict[str, Any]:
    """What the sidecars say of `image`, with the keys in lower case."""
    stated: dict[str, Any] = {}
    for path in sidecars_of(image):
        try:
            stated |= {key.lower(): value for key, value in dict(json.loads(path.read_bytes())).items()}
        except (OSError, ValueError, TypeError) as error:
            raise Refusal(
                f"{path} is not a valid JSON sidecar ({one_line(error)}). Correct it, or remove it."
            ) from None
    return stated
