"""What a bundle's results look like on disk."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..case import Untyped

OUTPUT_FORMATS = ("same", "nifti", "dicom")


def with_suffix(stem: Path, suffix: str) -> Path:
    """Unlike `Path.with_suffix`, this keeps any dots in the name."""
    return stem.with_name(stem.name + suffix)


class Writer(ABC):
    """Writes a case's result and preview. The runner stages them, and moves them into place when they are whole."""

    label: str
    summaries: tuple[str, ...] = ()  # the files that `summarise` writes

    def stem(self, name: str, copy: str) -> str:
        """The result's path in the output folder, less its suffix. `copy` tells inputs of one name apart."""
        return f"{name}{copy}_{self.label}"

    @abstractmethod
    def write(self, case: Untyped, stem: Path) -> tuple[Path, Path]:
        """Write files beside `stem`, and return the result's path and the preview's."""

    def summarise(self, entries: Sequence[Mapping[str, Any]], output_dir: Path) -> None:  # noqa: B027
        """Write any file that covers the whole cohort."""
