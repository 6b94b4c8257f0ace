"""Fit text and tables into a given number of characters."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from modelavg.report.cells import Number
from modelavg.report.table import FormattedTable, Row

GAP = 2  # spaces between columns
_MIN_TEXT_WIDTHS = (24, 20, 16)  # text is wrapped to the later widths only if that saves a panel
_MIN_HEADING_WIDTH = 16

# From the best place to break a line to the worst: between terms, between words, at the
# punctuation in a name, anywhere.
_BREAKS = (r"(?<= \+ )", r"(?<= )(?! )", r"(?<=[:_,])|(?=\[)", r"(?<=.)")


def width(text: str) -> int:
    """The columns that a terminal gives to `text`: two for a Chinese sign, none for an accent."""
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
        if unicodedata.category(c) not in ("Mn", "Me", "Cf")
    )


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """The parts of a formula or a term, between the separators that no bracket encloses."""
    parts: list[str] = []
    for piece in text.split(separator):
        if parts and sum(map(parts[-1].count, "([{")) > sum(map(parts[-1].count, ")]}")):
            parts[-1] += separator + piece
        else:
            parts.append(piece)
    return parts


def wrap(text: str, room: int, indent: str = "") -> list[str]:
    """Break text into lines, between words where possible. Only spaces at a break are lost."""
    if width(text) <= room:
        return [text]
    lines = [""]
    for piece in _pieces(text, room - width(indent)):
        if lines[-1].strip() and width((lines[-1] + piece).rstrip()) > room:
            lines.append(indent)
        lines[-1] += piece
    return [line.rstrip() for line in lines]


def _pieces(text: str, room: int, level: int = 0) -> Iterator[str]:
    for piece in re.split(_BREAKS[level], text):
        is_prose = level == 0 and piece.count(" ") > 4
        if level + 1 < len(_BREAKS) and (is_prose or width(piece.rstrip()) > room):
            yield from _pieces(piece, room, level + 1)
        else:
            yield piece


@dataclass(frozen=True)
class Panel:
    """A table's row labels, as many of its columns as fit beside them, and the width of each."""

    table: FormattedTable
    widths: list[int]

    def height(self, row: Row) -> int:
        """The number of lines that a row takes."""
        return max(len(wrap(text, room)) for text, room in zip(row, self.widths))

    def span_width(self, columns: list[int]) -> int:
        return total_width([self.widths[j] for j in columns])


def panels(table: FormattedTable, room: int) -> list[Panel]:
    """Split a table by columns into the fewest panels that are no wider than `room`."""
    columns = list(zip(table.header, *table.rows, *table.footer))
    full = [max(map(width, column)) for column in columns]
    options = [[_min_width(column, text) for column in columns] for text in _MIN_TEXT_WIDTHS]
    least = min(options, key=lambda option: len(_split_evenly(table, option, room)))
    return [
        Panel(table.take(part), _widen([least[j] for j in part], [full[j] for j in part], room))
        for part in _split_evenly(table, least, room)
    ]


def total_width(widths: list[int]) -> int:
    """The width of columns side by side, with the gaps between them."""
    return sum(widths) + GAP * (len(widths) - 1)


def _min_width(column: tuple[str, ...], text_width: int) -> int:
    """The narrowest that a column can be, with numbers whole and text wrapped at `text_width`."""
    heading, *cells = column
    longest_word = max(map(width, heading.split()), default=0)
    if any(isinstance(c, Number) for c in cells):  # words among numbers wrap to their width
        cells = [c if isinstance(c, Number) else max(c.split(" "), key=width) for c in cells]
    needs = [width(c) if isinstance(c, Number) else min(width(c), text_width) for c in cells]
    return max([min(max(longest_word, width(heading) // 3), _MIN_HEADING_WIDTH), *needs])


def _split(table: FormattedTable, widths: list[int], room: int, most: int) -> list[list[int]]:
    """The columns of each panel, filled from the left. Column 0, the labels, is in all."""

    def fit(columns: list[int]) -> bool:
        return total_width([widths[j] for j in columns]) <= room

    parts = [[0]]
    for heading, columns in table.spans:
        stay_together = heading and fit([0, *columns])
        for piece in [columns] if stay_together else [[j] for j in columns if j]:
            if len(parts[-1]) > most or not fit(parts[-1] + piece):
                parts.append([0])
            parts[-1] += piece
    return parts


def _split_evenly(table: FormattedTable, widths: list[int], room: int) -> list[list[int]]:
    """The same with panels of about one size, so that no column is left alone."""
    greedy = _split(table, widths, room, len(widths))
    even = _split(table, widths, room, -(-(len(widths) - 1) // len(greedy)))
    return even if len(even) == len(greedy) else greedy


def _widen(least: list[int], full: list[int], room: int) -> list[int]:
    """Hand out the spare room, first to the columns that need little to avoid wrapping."""
    widths = list(least)
    order = sorted(range(len(least)), key=lambda j: full[j] - least[j])
    for position, j in enumerate(order):
        share = (room - total_width(widths)) // (len(order) - position)
        widths[j] += min(full[j] - least[j], share)
    return widths


def pair_facts(
    facts: list[tuple[str, str]], room: int
) -> tuple[list[list[tuple[str, str]]], list[tuple[str, str]]]:
    """Rows of two facts, read down the left side first, and the facts wider than `room`."""
    short = [fact for fact in facts if sum(map(width, fact)) + GAP <= room]
    half = (len(short) + 1) // 2
    return [short[i::half] for i in range(half)], [fact for fact in facts if fact not in short]
