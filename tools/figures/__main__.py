"""Rewrite the cards' tables from the shipped weights: `python -m tools.figures [BUNDLE ...] --data DIR`.

With no bundle named it does them all, and draws the README's picture.
"""

import tempfile
from pathlib import Path

import fire

from ..pages import ROOT, card_of, write_table
from .bench import Bench
from .cards import TABLES
from .headline import write_headline
from .picture import draw_picture


def main(*bundles: str, data: str) -> None:
    for bundle in bundles or TABLES:
        for name, measure in TABLES[bundle].items():
            with tempfile.TemporaryDirectory() as scratch:
                write_table(card_of(bundle), name, measure(Bench(bundle, Path(data), Path(scratch))))
    write_headline()
    if not bundles:
        draw_picture(ROOT / "docs" / "demo.png")


fire.Fire(main)
