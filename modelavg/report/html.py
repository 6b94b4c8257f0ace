"""A summary as HTML.

Styles are inline, because notebooks strip style sheets from output they do not trust, and name no
colour, so that the theme's own serve.
"""

from __future__ import annotations

import html
import re

from modelavg.report.cells import Number, split_stars
from modelavg.report.layout import pair_facts
from modelavg.report.table import FormattedSummary, FormattedTable, Row

_TABLE = (
    "border-collapse:collapse;table-layout:auto;width:100%;margin:0 0 1em;color:inherit;"
    "border-top:2px solid;border-bottom:2px solid;font-variant-numeric:tabular-nums"
)
_CELL = "padding:.2em .6em;vertical-align:baseline"
_LABEL = "text-align:left;font-weight:normal"


def escape(text: str) -> str:
    """Escape HTML, and hide `$` and backslashes from MathJax in elements of their own."""
    return re.sub(r"[$\\]", r"<span>\g<0></span>", html.escape(text))


def write_html(summary: FormattedSummary) -> str:
    """One element that holds the whole summary."""
    parts = [
        '<div class="modelavg tex2jax_ignore mathjax_ignore" '
        'style="display:inline-block;max-width:100%;overflow-x:auto">'
    ]
    if summary.title:
        style = "font-weight:bold;font-size:1.1em;text-align:center;margin:.4em 0"
        parts.append(f'<div style="{style}">{escape(summary.title)}</div>')
    if summary.facts:
        parts.append(_facts(summary.facts))
    parts += map(_table, summary.tables)
    # No width of their own: the notes follow the tables' and do not stretch them.
    style = "width:0;min-width:max(100%,24em);font-size:.9em;margin:.3em 0;text-align:left"
    parts += [f'<div style="{style}">{escape(note)}</div>' for note in summary.notes]
    return "\n".join([*parts, "</div>"])


def _cell(tag: str, text: str, style: str, attributes: str = "") -> str:
    content = escape(text)
    if isinstance(text, Number):
        digits, stars, room = split_stars(text)
        content = digits + stars
        if room > 0:
            content += f'<span style="visibility:hidden">{"*" * room}</span>'
        # An error's closing parenthesis hangs, so that its digits line up with those above.
        style += ";white-space:nowrap"
        if digits.endswith(")"):
            style += ";padding-right:.25em"
    elif len(text) <= 12:
        style += ";white-space:nowrap"
    elif len(text) > 30:  # a long name gives way before the numbers leave the page
        style += ";min-width:14em;max-width:36em;overflow-wrap:anywhere"
    return f'<{tag}{attributes} style="{_CELL};{style}">{content}</{tag}>'


def _facts(facts: list[tuple[str, str]]) -> str:
    pairs, long = pair_facts(facts, 44)
    rows = [
        "".join(
            _cell("th", name, _LABEL + (";padding-left:2em" if side else ""))
            + _cell("td", value, "text-align:right")
            for side, (name, value) in enumerate(pair)
        )
        for pair in pairs
    ]
    rows += [
        _cell("th", name, _LABEL) + _cell("td", value, "text-align:left", ' colspan="3"')
        for name, value in long
    ]
    return "\n".join([f'<table style="{_TABLE}">', *(f"<tr>{r}</tr>" for r in rows), "</table>"])


def _table(table: FormattedTable) -> str:
    aligns = ["text-align:left" if left else "text-align:right" for left in table.left]
    headings = "".join(
        _cell("th", text, f"{align};vertical-align:bottom", ' scope="col"')
        for text, align in zip(table.header, aligns)
    )
    parts = [f'<table style="{_TABLE}">']
    if table.title:
        style = "caption-side:top;text-align:left;font-weight:bold;color:inherit;padding:.2em .6em"
        parts.append(f'<caption style="{style}">{escape(table.title)}</caption>')
    parts += ['<thead style="border-bottom:1px solid">', *_groups(table)]
    parts.append(f"<tr>{headings}</tr></thead>")
    parts += ["<tbody>", *(_row(row, aligns) for row in table.rows), "</tbody>"]
    if table.footer:
        rows = (_row(row, aligns) for row in table.footer)
        parts += ['<tbody style="border-top:1px solid">', *rows, "</tbody>"]
    return "\n".join([*parts, "</table>"])


def _groups(table: FormattedTable) -> list[str]:
    """The headings of groups of columns, each centred and underlined."""
    style = "text-align:center;text-decoration:underline"
    cells = (_cell("th", text, style, f' colspan="{len(part)}"') for text, part in table.spans)
    return [f"<tr>{''.join(cells)}</tr>"] if any(table.groups) else []


def _row(row: Row, aligns: list[str]) -> str:
    cells = "".join(_cell("td", text, align) for text, align in zip(row[1:], aligns[1:]))
    return "<tr>" + _cell("th", row[0], _LABEL, ' scope="row"') + cells + "</tr>"
