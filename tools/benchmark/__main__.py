"""Rewrite the tables of docs/benchmarks.md: `python -m tools.benchmark [TABLE ...] --data DIR [--label_app DIR]`.

Run nothing else meanwhile. It needs Linux, two cores, and about a quarter of an hour.
"""

import tempfile
from pathlib import Path

import fire

from ..pages import ROOT, write_table


def main(*tables: str, data: str, label_app: str | None = None) -> None:
    # Each measuring process imports this module again, and must start with nothing of ours.
    from ..figures.headline import write_headline
    from .inputs import Inputs
    from .tables import Benchmark

    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(Inputs(Path(data), Path(scratch)), Path(label_app).absolute() if label_app else None)
        for name in tables or Benchmark.TABLES:
            write_table(ROOT / "docs" / "benchmarks.md", name, getattr(benchmark, name)())
    write_headline()


if __name__ == "__main__":
    fire.Fire(main)
