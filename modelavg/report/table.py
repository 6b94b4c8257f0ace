"""A table as the caller gives it, and the same table as strings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from modelavg.exceptions import listing
from modelavg.report.cells import Number, cell, line_up, one_notation, plain

Row = list[str]


@dataclass(frozen=True, eq=False)
class Table:
    """One table of a summary.

    Parameters
    ----------
    frame : DataFrame
        Floats, integers or text. The index holds the row labels, and its name heads them.
        NaN prints as "nan", and None (in a column of dtype object) as a blank.
    title : str
        Printed above the table.
    errors : DataFrame, optional
        Labelled as `frame`; printed in parentheses under each cell.
    footer : DataFrame, optional
        More rows with the same columns, below a rule.
    shares : sequence of str
        The columns that hold weights or shares, where 1e-12 is rightly printed as 0.0000.
    variances : sequence of str
        Columns that span many powers of ten. They share one notation.
    """

    frame: pd.DataFrame
    title: str = ""
    errors: pd.DataFrame | None = None
    footer: pd.DataFrame | None = None
    shares: Sequence[str] = ()
    variances: Sequence[str] = ()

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
    body: list[list[Row]]  # groups that stay together: a row, then perhaps its errors
    footer: list[Row]
    left: list[bool]  # whether each column is text, and so aligned left

    @property
    def rows(self) -> list[Row]:
        return [row for group in self.body for row in group]

    @property
    def has_errors(self) -> bool:
        return any(len(group) > 1 for group in self.body)

    def take(self, columns: Sequence[int]) -> FormattedTable:
        """The same table with only these columns."""

        def cut(row: Row) -> Row:
            return [row[j] for j in columns]

        return replace(
            self,
            header=cut(self.header),
            body=[[cut(row) for row in group] for group in self.body],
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
    """Format every cell of a table."""
    frame = table.frame
    rows = _rows(frame, digits, table.shares)
    variance = one_notation(frame[list(table.variances)].to_numpy(object).ravel(), digits)
    for name in table.variances:
        for row, value in zip(rows, frame[name]):
            row[frame.columns.get_loc(name) + 1] = variance(value)
    body = [[row] for row in rows]
    if table.errors is not None:
        for group, errors in zip(body, _rows(table.errors, digits, table.shares)):
            if any(errors[1:]):
                group.append(["", *map(_parenthesised, errors[1:])])
    header = [plain(name) for name in (frame.index.name, *frame.columns)]
    left = [_is_text([row[j] for row in rows]) for j in range(1, len(header))]
    footer = [] if table.footer is None else _rows(table.footer, digits, table.shares)
    formatted = FormattedTable(plain(table.title), header, body, footer, [True, *left])
    for column in zip(*formatted.rows, *footer):
        line_up(column, digits)
    return formatted


def _rows(frame: pd.DataFrame, digits: int, shares: Sequence[str]) -> list[Row]:
    is_share = [name in shares for name in frame.columns]
    return [
        [plain(label), *(cell(value, digits, share) for value, share in zip(values, is_share))]
        for label, *values in frame.itertuples(name=None)
    ]


def _parenthesised(text: str) -> str:
    return type(text)(f"({text})") if text else text


def _is_text(column: Row) -> bool:
    return any(column) and not any(isinstance(text, Number) for text in column)
