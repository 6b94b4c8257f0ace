"""A summary as comma-separated values, for a spreadsheet."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from modelavg.report.cells import Number, cell
from modelavg.report.table import Table

_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?")


def write_csv(
    title: str, facts: Sequence[tuple[str, Any]], tables: Sequence[Table], notes: Sequence[str]
) -> str:
    """The parts with a blank line between them. A table that stands alone has no title line."""
    parts: list[list[Any]] = [[[title]] * bool(title) + list(map(list, facts))]
    alone = len(tables) == 1 and not (title or facts or notes)
    parts += [[[table.title]] * bool(table.title and not alone) + _rows(table) for table in tables]
    parts.append([[note] for note in notes])
    out = io.StringIO()
    for number, rows in enumerate(filter(None, parts)):
        out.write("\n" * (number > 0))
        csv.writer(out, lineterminator="\n").writerows(map(_field, row) for row in rows)
    return out.getvalue()


def _rows(table: Table) -> list[list[Any]]:
    """Errors get columns of their own, since a spreadsheet reads (0.1) as a negative number."""
    frame = table.frame
    names = [": ".join(map(str, name)) if frame.columns.nlevels > 1 else name for name in frame]
    rows = [[frame.index.name, *names], *map(list, frame.itertuples(name=None))]
    footer = [] if table.footer is None else list(map(list, table.footer.itertuples(name=None)))
    if table.errors is None:
        return rows + footer
    kinds = [table.error_headings.get(column, "std err") for column in frame]
    errors = [
        [f"{name} {kind}" for name, kind in zip(names, kinds)],
        *table.errors.to_numpy(object),
    ]
    errors += [[None] * frame.shape[1]] * len(footer)
    return [
        [label, *(value for pair in zip(values, beside) for value in pair)]
        for (label, *values), beside in zip(rows + footer, errors)
    ]


def _field(value: Any) -> str:
    """A number unrounded, or text. An apostrophe keeps text from being run as a formula."""
    text = cell(value, "")
    if isinstance(text, Number) or _NUMBER.fullmatch(text):
        return text
    return "'" * text.lstrip().startswith(("=", "+", "-", "@")) + text
