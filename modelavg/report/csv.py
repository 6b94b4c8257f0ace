"""A summary as comma-separated values, for a spreadsheet."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from modelavg.report.cells import Number, cell
from modelavg.report.table import Table

_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?")


def write_csv(
    title: str, facts: Sequence[tuple[str, Any]], tables: Sequence[Table], notes: Sequence[str]
) -> str:
    """The parts with a blank line between them. A table that stands alone has no title line."""
    parts: list[list[Any]] = [([[title]] if title else []) + list(map(list, facts))]
    alone = len(tables) == 1 and not (title or facts or notes)
    parts += [
        ([[table.title]] if table.title and not alone else []) + _rows(table) for table in tables
    ]
    parts.append([[note] for note in notes])
    out = io.StringIO()
    for number, rows in enumerate(filter(None, parts)):
        if number > 0:
            out.write("\n")
        csv.writer(out, lineterminator="\n").writerows(map(_field, row) for row in rows)
    return out.getvalue()


def _rows(table: Table) -> list[list[Any]]:
    """Errors get columns of their own, since a spreadsheet reads (0.1) as a negative number. So
    do stars, which would turn a number to text."""
    frame = table.frame
    footer = frame.iloc[:0] if table.footer is None else table.footer
    columns = [[frame.index.name, *frame.index, *footer.index]]
    for j, column in enumerate(frame):
        name = ": ".join(map(str, column)) if frame.columns.nlevels > 1 else column
        columns.append([name, *frame.iloc[:, j], *footer.iloc[:, j]])
        if table.errors is not None:
            kind = table.error_headings.get(column, "std err")
            columns.append([f"{name} {kind}", *table.errors.iloc[:, j]])
        if table.stars is not None and table.stars.iloc[:, j].any():
            columns.append([f"{name} stars", *("*" * count for count in table.stars.iloc[:, j])])
    return list(map(list, zip_longest(*columns)))


def _field(value: Any) -> str:
    """A number unrounded, or text. An apostrophe keeps text from being run as a formula."""
    text = cell(value, "")
    if isinstance(text, Number) or _NUMBER.fullmatch(text):
        return text
    return ("'" if text.lstrip().startswith(("=", "+", "-", "@")) else "") + text
