"""Print a bundle's figures: `python -m tools.figures marcnn --data DIR [--study NAME] [bundle options]`."""

import importlib
import json
import tempfile
from pathlib import Path
from typing import Any

import fire

from .bench import Bench


def main(bundle: str, data: str, study: str | None = None, **options: Any) -> None:
    studies = importlib.import_module(
        f"{__package__}.{bundle if bundle in ('marcnn', 'hccfcn') else 'denoisers'}"
    ).STUDIES
    for measure in studies:
        if study in (None, measure.__name__):
            with tempfile.TemporaryDirectory() as scratch:
                figures = measure(Bench(bundle, Path(data), Path(scratch), options))
            print(
                measure.__name__, json.dumps(json.loads(json.dumps(figures), parse_float=lambda x: round(float(x), 4)))
            )


fire.Fire(main)
