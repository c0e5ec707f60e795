"""How a run makes its results, and whether a record of either format was made so too."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from .inputs import CaseInput
from .ledger import Record, file_digest
from .settings import Settings, digest_of


class Recipe:
    """`text` is what a record keeps of it, and `heading` what the report says."""

    def __init__(self, bundle_root: Path, weights: Path, settings: Settings) -> None:
        configs = bundle_root / "configs"
        metadata, weights_sha256 = json.loads((configs / "metadata.json").read_bytes()), file_digest(weights)
        helpers = [file_digest(path) for path in sorted(bundle_root.glob("models/*.pt")) if path.stem[:5] != "model"]
        self.bundle, self.version = metadata["name"], metadata["version"]
        self.heading: dict[str, Any] = {
            "bundle": self.bundle,
            "version": self.version,
            "weights_sha256": weights_sha256,
            "settings": {**settings.options, "config_sha256": settings.digest},
        }
        self.text = " ".join((self.bundle, self.version, weights_sha256, *helpers, settings.digest))
        # Format 1's digest covers the modules' paths, so it is made anew from the config as that release had it.
        self._format_1_text, released = None, configs / "format_1.json"
        if released.is_file() and settings.keeps_components_of(json.loads((configs / "inference.json").read_bytes())):
            config = {key: settings.options.get(key, was) for key, was in json.loads(released.read_bytes()).items()}
            self._format_1_text = " ".join((self.bundle, self.version, weights_sha256, digest_of(config)))

    def made(self, record: Record) -> bool:
        return record.recipe == (self._format_1_text if record.format == 1 else self.text)


def format_1_content(digests: list[str]) -> str:
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()


def same_source(record: Record, given: CaseInput, output_dir: Path) -> bool:
    if record.format == 1:
        return record.source == (os.path.realpath(given.path) if given.path else "") + given.identity
    return record.source == given.source(output_dir)


def same_content(record: Record, given: CaseInput) -> bool:
    if record.format == 1:
        digests = [str(given.stamps[file].sha256) for _, file in given.roles]
        return record.content == format_1_content(digests or [given.identity])
    return record.content == given.content
