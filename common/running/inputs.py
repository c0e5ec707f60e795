"""What the runner needs to know of a case before it is loaded."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..case import FileSet, Listing, path_of
from ..formats.files import FILE_KEYS, split_name, walk
from .ledger import Stamp, place_from

_DECIDING_NOTHING = (*FILE_KEYS, "sidecars", "name", "patient", "problem", "warnings")


def _files_of(source: Any) -> list[Path]:
    parts = source.files if isinstance(source, FileSet) else [Path(source)]
    return [file for part in parts for file in (walk(part) if part.is_dir() else [part])]


@dataclass
class CaseInput:
    listing: Listing

    @property
    def path(self) -> Path | None:
        return path_of(self.listing["image"]) if "image" in self.listing else None

    @property
    def name(self) -> str:
        return self.listing.get("name") or (split_name(self.path)[0] if self.path else "phantom")

    @property
    def shown(self) -> str:
        """What the report calls it."""
        return str(self.path or self.name)

    @property
    def identity(self) -> str:
        """What tells it from other scans at its path."""
        return getattr(self.listing["image"], "identity", "") if self.path else f"{self.name} {self.listing['phantom']}"

    def source(self, output_dir: Path) -> str:
        """What tells it from every other input of `output_dir`."""
        return (place_from(output_dir, self.path) if self.path else "") + self.identity

    @cached_property
    def roles(self) -> list[tuple[str, Path]]:
        """Each file that decides the result, after the key that it comes under."""
        listing: Mapping[str, Any] = self.listing
        if "problem" in listing:
            return []
        given = [(key, listing[key]) for key in FILE_KEYS if listing.get(key) is not None]
        given += [("sidecars", sidecar) for sidecar in listing.get("sidecars", ())]
        return [(key, file) for key, source in given for file in _files_of(source)]

    @cached_property
    def stamps(self) -> dict[Path, Stamp]:
        return {file: Stamp.of(file) for _, file in self.roles}

    @cached_property
    def content(self) -> str:
        """A digest of its files' bytes, their roles, and whatever a datalist says of it. No path is part of it."""
        facts = sorted((key, value) for key, value in self.listing.items() if key not in _DECIDING_NOTHING)
        parts = [(role, self.stamps[file].sha256) for role, file in self.roles]
        return hashlib.sha256(repr([parts, facts]).encode()).hexdigest()

    def protected(self) -> list[Path]:
        """What must never be written for its sake."""
        files = [file for _, file in self.roles] or list(filter(None, [self.path]))
        return [Path(os.path.realpath(file)) for file in files]
