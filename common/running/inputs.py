"""What the runner needs to know of a case before it is loaded.

A finder describes a case by a dictionary. `image` is a path, or something with a `path` and `files`; other file keys
may follow, and:

- `name`: its place under the output folder, by default the file's name;
- `sidecars`: further files that decide the result;
- `problem`: a `Refusal`, if finding it already showed that it cannot be done;
- `phantom`: a seed, in place of any file.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import Refusal
from ..formats.files import FILE_KEYS, split_name, walk


def file_digest(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise Refusal(f"{path} cannot be read ({error.strerror}). Check the path.") from None


@dataclass
class CaseInput:
    """`shown` is what the report calls it, and `source` tells it from every other input on this machine."""

    shown: str
    name: str
    source: str
    files: list[Path]
    _digest: str | None = None

    @classmethod
    def of(cls, case: Mapping[str, Any]) -> "CaseInput":
        if "phantom" in case:
            name = case.get("name", "phantom")
            return cls(name, name, f"{name} {case['phantom']}", [])
        image = case["image"]
        path = Path(getattr(image, "path", image))
        given = [case[key] for key in FILE_KEYS if case.get(key) is not None] + list(case.get("sidecars", ()))
        files = [Path(file) for part in given for file in getattr(part, "files", [part])]
        files = [file for part in files for file in (walk(part) if part.is_dir() else [part])]
        source = f"{path.resolve()}{getattr(image, 'identity', '')}"
        return cls(str(path), case.get("name") or split_name(path)[0], source, files)

    def content_digest(self) -> str:
        if self._digest is None:
            parts = [file_digest(file) for file in self.files] or [self.source]
            self._digest = hashlib.sha256(" ".join(parts).encode()).hexdigest()
        return self._digest
