"""A bundle, the real scans and a scratch folder."""

import contextlib
import io
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from monai.bundle import create_workflow

from common.catalogue import BUNDLES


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
        variant = [f"variants/{options.pop('variant')}"] if "variant" in options else []
        files = [str(BUNDLES / self.bundle / "configs" / f"{name}.json") for name in ("inference", *overlays, *variant)]
        return create_workflow(config_file=files, workflow_type="inference", **options)

    def run(self, *overlays: str, **options: Any) -> list[dict[str, Any]]:
        """The report's cases, each with the whole path of its `output`."""
        output_dir = Path(tempfile.mkdtemp(dir=self.scratch))
        with contextlib.redirect_stdout(io.StringIO()):
            (cases,) = self.workflow(*overlays, output_dir=output_dir, **options).run()
        return [{**case, "output": output_dir / case["output"]} for case in cases]

    def save(self, name: str, values: Any, affine: np.ndarray) -> Path:
        path = self.scratch / f"{name}.nii"
        nibabel.Nifti1Image(np.asarray(values), affine).to_filename(path)
        return path
