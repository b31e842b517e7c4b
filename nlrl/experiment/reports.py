"""The report of a study, and its tables for a page, a spreadsheet or a terminal."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

from nlrl.experiment.files import write_text

PAGE_FILE, FIGURE_FILE = "report.md", "curves.png"

Rows = Sequence[Mapping[str, object]]


def write_report(out: Path, title: str, parts: Sequence[str], sheets: Mapping[str, Rows]) -> None:
    """A page of Markdown `parts` above `FIGURE_FILE`, and a CSV file for each of `sheets`."""
    for name, rows in sheets.items():
        _write_csv(out / name, rows)
    page = [f"# {title}", *map(str.rstrip, parts), f"![Learning curves]({FIGURE_FILE})\n"]
    write_text(out / PAGE_FILE, "\n\n".join(page))


def markdown_table(rows: Rows) -> str:
    """Whatever a cell holds stays text."""
    header, *body = ([_escape(cell) for cell in line] for line in _lines(rows))
    return "".join(f"| {' | '.join(line)} |\n" for line in [header, ["---"] * len(header), *body])


def print_table(rows: Rows, title: str = "") -> None:
    """On standard output."""
    header, *body = _lines(rows)
    columns = (Column(name, overflow="fold") for name in header)
    table = Table(*columns, title=title, box=box.SIMPLE_HEAD, collapse_padding=True)
    for line in body:
        table.add_row(*line)
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    console.print(table)


def _write_csv(path: Path, rows: Rows) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, _columns(rows), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _defuse(cell) for name, cell in row.items()} for row in rows)
    write_text(path, text.getvalue())


def _columns(rows: Rows) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _lines(rows: Rows) -> list[list[str]]:
    header = _columns(rows)
    return [header, *([str(row.get(name, "")) for name in header] for row in rows)]


def _escape(cell: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(cell.split()))


def _defuse(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell
