"""Tables in the docs that a tool keeps up to date. Each lies between `<!-- NAME -->` and `<!-- /NAME -->`."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).parents[1]
Rows = Sequence[Mapping[str, object]]


def as_markdown(rows: Rows) -> str:
    columns = list({key: None for row in rows for key in row})
    lines = [columns, *([str(row.get(key, "")) for key in columns] for row in rows)]
    header, *body = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([header, "|---" * len(columns) + "|", *body])


def _find(page: Path, name: str) -> re.Match[str]:
    found = re.search(rf"<!-- {name} -->\n(.*?)\n?<!-- /{name} -->", page.read_text(encoding="utf-8"), re.DOTALL)
    if found is None:
        raise LookupError(f"{page} has no table {name}")
    return found


def read_table(page: Path, name: str) -> list[dict[str, str]]:
    header, _, *body = ([cell.strip() for cell in line[1:-1].split("|")] for line in _find(page, name)[1].splitlines())
    return [dict(zip(header, cells, strict=True)) for cells in body]


def write_table(page: Path, name: str, rows: Rows) -> None:
    found, table = _find(page, name), as_markdown(rows)
    print(table, end="\n\n", flush=True)
    before, after = found.string[: found.start()], found.string[found.end() :]
    page.write_text(f"{before}<!-- {name} -->\n{table}\n<!-- /{name} -->{after}", encoding="utf-8")


def rows_of(figures: Mapping[str, Mapping[str, float]], columns: Mapping[str, tuple[str, str]]) -> Rows:
    """A row for each of `figures`. `columns` gives each title its key and its format."""
    return [
        {"": name, **{title: format(row[key], spec) if key in row else "" for title, (key, spec) in columns.items()}}
        for name, row in figures.items()
    ]


def card_of(bundle: str) -> Path:
    return ROOT / "bundles" / bundle / "docs" / "README.md"
