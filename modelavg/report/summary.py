"""The report that every ``summary()`` returns."""

from __future__ import annotations

import re
from collections.abc import Sequence

import pandas as pd

from modelavg.exceptions import check_count
from modelavg.report.cells import format_column, plain
from modelavg.report.csv import write_csv
from modelavg.report.html import write_html
from modelavg.report.latex import write_latex
from modelavg.report.markdown import write_markdown
from modelavg.report.table import FormattedSummary, Table, format_table
from modelavg.report.text import write_text


class Summary:
    """A report that prints as text, shows as HTML in a notebook, and exports to a paper.

    Every ``summary()`` returns one.

    Parameters
    ----------
    title : str
        The heading.
    facts : list of (str, value)
        Printed under the title in two columns, the first half on the left.
    tables : list of Table
        The body.
    notes : list of str
        Printed under the tables. Empty ones are left out.
    digits : int
        Decimals. A column gets up to three more if they would hide a number, and else exponents.

    Attributes
    ----------
    tables : list of DataFrame
        The values of each table, unrounded.
    """

    def __init__(
        self,
        title: str,
        facts: Sequence[tuple[str, str | int | float]],
        tables: Sequence[Table],
        notes: Sequence[str] = (),
        digits: int = 4,
    ) -> None:
        check_count("digits", digits, least=0)
        notes = list(filter(None, notes))
        self.tables: list[pd.DataFrame] = [table.frame.copy() for table in tables]
        self._parts = title, list(facts), list(tables), list(notes)
        self._formatted = FormattedSummary(
            plain(title),
            [
                (plain(name).rstrip(":") + ":", format_column([value], digits)[0])
                for name, value in facts
            ],
            [format_table(table, digits) for table in tables],
            [plain(note) for note in notes],
        )

    def as_text(self) -> str:
        """Export as plain text.

        Returns
        -------
        str
            Lines of at most 78 columns.
        """
        return write_text(self._formatted)

    def as_html(self) -> str:
        """Export as HTML.

        Returns
        -------
        str
            A fragment that takes its colours from the page around it.
        """
        return write_html(self._formatted)

    def as_latex(
        self, *, caption: str | None = None, label: str | None = None, longtable: bool | None = None
    ) -> str:
        r"""Export as LaTeX, for a document with ``\usepackage{booktabs,adjustbox}``.

        Parameters
        ----------
        caption : str, optional
            Plain text, which is escaped. With it the fragment is a numbered table: a float, unless
            it is longer than a page.
        label : str, optional
            The key for ``\ref``, such as ``"tab:wages"``. It needs a caption.
        longtable : bool, optional
            Whether tables break over pages. That needs ``\usepackage{longtable}`` too, and does
            not work in a float or in two columns. By default only a table longer than a page does.

        Returns
        -------
        str
            A fragment for ``\input``, whose first line names the packages that it needs.
        """
        for name, text in (("caption", caption), ("label", label)):
            if not isinstance(text, str | None):
                raise TypeError(f"{name} must be a string, not {text!r:.60}.")
        if label and not caption:
            raise ValueError(
                "label refers to a table's number, which it gets only with a caption=."
            )
        if label and not re.fullmatch(r"[\w:./+-]+", label, re.ASCII):
            raise ValueError(
                f"label={label!r} is no safe key in LaTeX. Use letters, digits and _:./+-."
            )
        return write_latex(self._formatted, longtable, plain(caption), label or "")

    def as_markdown(self) -> str:
        """Export as Markdown.

        Returns
        -------
        str
            Paragraphs and pipe tables.
        """
        return write_markdown(self._formatted)

    def as_csv(self) -> str:
        """Export as comma-separated values, unrounded.

        Returns
        -------
        str
            The parts, with a blank line between them. Text that a spreadsheet would run as a
            formula, such as ``=name``, has an apostrophe in front.
        """
        return write_csv(*self._parts)

    def __str__(self) -> str:
        return self.as_text()

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()
