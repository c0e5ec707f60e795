"""Tables as spreadsheets save them."""

import csv
import io

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def read_rows(text: str) -> list[list[str]]:
    """The rows of `text` that are not blank, header first. Commas, semicolons or tabs part the cells."""
    lines = io.StringIO(text, newline="").readlines()
    while lines and (not lines[0].strip(' ,;\t"\r\n') or lines[0].lower().startswith("sep=")):
        del lines[0]
    if not lines:
        return []
    rows = csv.reader(lines, delimiter=max(",;\t", key=lines[0].count), skipinitialspace=True)
    return [row for row in rows if any(cell.strip() for cell in row)]
