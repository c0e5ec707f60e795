"""A bundle, the real scans and a scratch folder."""

import contextlib
import io
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from monai.bundle import create_workflow, run

from common.catalogue import config_files


@dataclass
class Bench:
    """`options` go to every run; `variant` among them names an overlay."""

    bundle: str
    data: Path
    scratch: Path
    options: dict[str, Any] = field(default_factory=dict)

    def workflow(self, *overlays: str, **options: Any) -> Any:
        options = {
            key: str(value) if isinstance(value, Path) else value for key, value in (self.options | options).items()
        }
        files = config_files(self.bundle, "inference", *overlays, variant=options.pop("variant", None))
        return create_workflow(config_file=files, workflow_type="inference", **options)

    def run(self, *overlays: str, **options: Any) -> list[dict[str, Any]]:
        """The report's cases, each with the whole path of its `output`."""
        output_dir = Path(tempfile.mkdtemp(dir=self.scratch))
        with contextlib.redirect_stdout(io.StringIO()):
            (cases,) = self.workflow(*overlays, output_dir=output_dir, **options).run()
        return [{**case, "output": output_dir / case["output"]} for case in cases]

    def trained(self, output_dir: Path, **schedule: Any) -> "Bench":
        """This bench with the weights of a run of train.json, which is resumed or, if finished, left as it is."""
        options = self.options | schedule
        files = config_files(self.bundle, "train", variant=options.pop("variant", None))
        run(config_file=files, output_dir=str(output_dir), **options)
        return replace(self, options=self.options | {"weights": output_dir / "model.pt"})

    def save(self, name: str, values: Any, affine: np.ndarray) -> Path:
        path = self.scratch / f"{name}.nii"
        nibabel.Nifti1Image(np.asarray(values), affine).to_filename(path)
        return path
