"""What a bundle's results look like on disk."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..case import Listing, finite
from ..console import describe_measurements
from .ledger import Record

OUTPUT_FORMATS = ("same", "nifti", "dicom")


def with_suffix(stem: Path, suffix: str) -> Path:
    """Unlike `Path.with_suffix`, this keeps any dots in the name."""
    return stem.with_name(stem.name + suffix)


class Writer(ABC):
    """Writes a case's result and preview. The runner stages them, and moves them into place when they are whole."""

    label: str
    table = "results.csv"  # the name of the cohort's table
    columns: tuple[str, ...]  # the main measurements, which it always has; the first is plotted
    means_leave_out = ""  # which cases `for_means` changes

    def stem(self, name: str, copy: str) -> str:
        """The result's path in the output folder, less its suffix. `copy` tells inputs of one name apart."""
        return f"{name}{copy}_{self.label}"

    def sibling(self, stem: Path, ending: str) -> Path:
        """The path of another of the case's files, with `ending` in place of the label."""
        return stem.with_name(stem.name.removesuffix(self.label) + ending)

    @abstractmethod
    def write(self, case: Any, stem: Path) -> tuple[Path, Path]:
        """Write files beside `stem`, and return the result's path and the preview's."""

    def title(self, stem: Path, measurements: Mapping[str, Any]) -> str:
        """A preview's heading."""
        main = {name: measurements.get(name) for name in self.columns}
        return f"{stem.name.removesuffix(f'_{self.label}')}:  {describe_measurements(finite(main))}"

    def for_means(self, measurements: Mapping[str, Any]) -> Mapping[str, Any]:
        """Those of a case's measurements that count in the cohort's means."""
        return measurements

    def still_holds(self, listing: Listing, record: Record) -> bool:
        """Whether a result with this run's input and settings is what would be written today."""
        return True

    def summarise(self, entries: Sequence[Mapping[str, Any]], output_dir: Path) -> None:  # noqa: B027
        """Write any file that covers the whole cohort."""
