"""Rewrite the table and the plot of docs/comparison.md: `python -m tools.compare --data DIR --runs DIR`.

It needs the `compare` extra. The baselines are trained in `--runs`, so the same command resumes.
"""

import tempfile
from pathlib import Path

import fire

from ..pages import ROOT, rows_of, write_table


def main(data: str, runs: str) -> None:
    # Each measuring process imports this module again, and must start with nothing of ours.
    from .study import COLUMNS, Comparison, plot

    with tempfile.TemporaryDirectory() as scratch:
        comparison = Comparison(Path(data), Path(runs), Path(scratch))
        costs = comparison.costs()
        figures = {name: row | costs.get(name, {}) for name, row in comparison.quality().items()}
    write_table(ROOT / "docs" / "comparison.md", "comparison", rows_of(figures, COLUMNS))
    plot(figures, ROOT / "docs" / "comparison.png")


if __name__ == "__main__":
    fire.Fire(main)
