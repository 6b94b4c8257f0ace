"""A table as the caller gives it, and the same table as strings."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.exceptions import listing
from modelavg.report.cells import Number, cell, format_column, number_format, plain

Row = list[str]


@dataclass(frozen=True, eq=False)
class Table:
    """One table of a summary.

    Parameters
    ----------
    frame : DataFrame
        Floats, integers or text. The index holds the row labels, and its name heads them.
        NaN prints as "nan", and None (in a column of dtype object) as a blank. Of two levels of
        columns, the first is printed once above each group.
    title : str
        Printed above the table.
    errors : DataFrame, optional
        Labelled as `frame`; printed in parentheses under each cell.
    footer : DataFrame, optional
        More rows with the same columns, below a rule.
    shares : sequence
        The columns that hold weights or shares, where 1e-12 is rightly printed as 0.0000.
    scales : dict, optional
        From a tuple of columns that share one number format, to the sizes that it must keep
        legible, such as the standard errors. Any other column keeps all its own values legible.
    error_headings : dict, optional
        By column, what its `errors` are, if they are not standard errors.
    stars : DataFrame, optional
        Labelled as `frame`: the number of stars after each cell.
    """

    frame: pd.DataFrame
    title: str = ""
    errors: pd.DataFrame | None = None
    footer: pd.DataFrame | None = None
    shares: Sequence[Hashable] = ()
    scales: Mapping[tuple[Hashable, ...], Iterable[float]] = field(default_factory=dict)
    error_headings: Mapping[Hashable, str] = field(default_factory=dict)
    stars: pd.DataFrame | None = None

    def __post_init__(self) -> None:
        for name, part in (("errors", self.errors), ("footer", self.footer)):
            if part is not None and list(part.columns) != list(self.frame.columns):
                raise ValueError(
                    f"{name} has the columns {listing(part.columns)}; "
                    f"give it the frame's, {listing(self.frame.columns)}."
                )
        if self.errors is not None and not self.errors.index.equals(self.frame.index):
            raise ValueError(
                f"errors has the rows {listing(self.errors.index)}; "
                f"give it the frame's, {listing(self.frame.index)}."
            )


@dataclass(frozen=True)
class FormattedTable:
    """A table's strings. Each row starts with its label."""

    title: str
    header: Row
    groups: Row  # the heading above each column's own, or ""
    body: list[list[Row]]  # lines that stay together: a row, then perhaps its errors
    footer: list[Row]
    left: list[bool]  # whether each column is text, and so aligned left

    @property
    def rows(self) -> list[Row]:
        return [row for lines in self.body for row in lines]

    @property
    def has_errors(self) -> bool:
        return any(len(lines) > 1 for lines in self.body)

    @property
    def spans(self) -> list[tuple[str, list[int]]]:
        """Each group's heading, and the positions of its columns."""
        runs = groupby(range(len(self.groups)), self.groups.__getitem__)
        return [(heading, list(columns)) for heading, columns in runs]

    def take(self, columns: Sequence[int]) -> FormattedTable:
        """The same table with only these columns."""

        def cut(row: Row) -> Row:
            return [row[j] for j in columns]

        return replace(
            self,
            header=cut(self.header),
            groups=cut(self.groups),
            body=[[cut(row) for row in lines] for lines in self.body],
            footer=[cut(row) for row in self.footer],
            left=[self.left[j] for j in columns],
        )


@dataclass(frozen=True)
class FormattedSummary:
    """A whole summary as strings, ready for any output format."""

    title: str
    facts: list[tuple[str, str]]
    tables: list[FormattedTable]
    notes: list[str]


def format_table(table: Table, digits: int) -> FormattedTable:
    """Format every cell of a table, with one number format in each column."""
    frame, formats = table.frame, _column_formats(table, digits)
    rows = _rows(frame, formats)
    body = [[row] for row in rows]
    if table.errors is not None:
        for lines, errors in zip(body, _rows(table.errors, formats)):
            if any(errors[1:]):
                lines.append(["", *map(_parenthesised, errors[1:])])
    if table.stars is not None:
        _add_stars(body, table.stars.to_numpy(int))
    header = [plain(name) for name in (frame.index.name, *frame.columns.get_level_values(-1))]
    groups = ["", *(plain(name[0]) if frame.columns.nlevels > 1 else "" for name in frame)]
    left = [_is_text([row[j] for row in rows]) for j in range(1, len(header))]
    # Each row of the footer is another quantity, so there the formats go by row.
    below = () if table.footer is None else table.footer.itertuples(name=None)
    footer = [[plain(label), *format_column(values, digits)] for label, *values in below]
    return FormattedTable(plain(table.title), header, groups, body, footer, [True, *left])


def _add_stars(body: list[list[Row]], counts: Array) -> None:
    most = counts.max(axis=0, initial=0)
    for (estimates, *errors), row in zip(body, counts):
        for j in np.flatnonzero(most):
            for line, count in [(estimates, row[j]), *((line, 0) for line in errors)]:
                if line[j + 1]:
                    line[j + 1] = Number(line[j + 1] + ("*" * count).ljust(most[j]))


def _column_formats(table: Table, digits: int) -> list[str]:
    names = list(table.frame.columns)
    parts = [table.frame] if table.errors is None else [table.frame, table.errors]
    values = np.vstack([part.to_numpy(object) for part in parts])
    formats = [
        number_format(column, digits, () if name in table.shares else None)
        for name, column in zip(names, values.T)
    ]
    for group, scales in table.scales.items():
        inside = [name in group for name in names]
        shared = number_format(values[:, inside].ravel(), digits, scales)
        formats = [shared if is_in else separate for is_in, separate in zip(inside, formats)]
    return formats


def _rows(frame: pd.DataFrame, formats: list[str]) -> list[Row]:
    rows = frame.itertuples(name=None)
    return [[plain(label), *map(cell, values, formats)] for label, *values in rows]


def _parenthesised(text: str) -> str:
    return type(text)(f"({text})") if text else text


def _is_text(column: Row) -> bool:
    return any(column) and not any(isinstance(text, Number) for text in column)
