"""A summary as Markdown with pipe tables, as GitHub, Jupyter and Quarto read it."""

from __future__ import annotations

import re

from modelavg.report.table import FormattedSummary, FormattedTable, Row

# Entities where some dialects know no backslash escape. Brackets are harmless until "](" or "]:".
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "~": "&#126;", "^": "&#94;"}
_MARKUP = re.compile(r"[\\`*|$]|(?<![^\W_])_|_(?![^\W_])")


def escape(text: str) -> str:
    """Make Markdown show text as it is, inside a line."""
    text = _MARKUP.sub(r"\\\g<0>", "".join(_ENTITIES.get(c, c) for c in text))
    return text.replace("](", "]&#40;")


def _paragraph(text: str) -> str:
    """Also escape what starts a heading, a list or a link's definition."""
    text = re.sub(r"^[-+#\[]", r"\\\g<0>", escape(text.strip()))
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", text)


def write_markdown(summary: FormattedSummary) -> str:
    """The summary's parts, with a blank line between them."""
    parts = [_bold(summary.title)]
    if summary.facts:
        parts.append(_pipe(["", ""], [list(fact) for fact in summary.facts], [True, True]))
    for table in summary.tables:
        parts += [_bold(table.title), _table(table)]
    parts += map(_paragraph, summary.notes)
    return "\n\n".join(filter(None, parts)) + "\n"


def _bold(text: str) -> str:
    return f"**{escape(text.strip())}**" if text.strip() else ""


def _table(table: FormattedTable) -> str:
    rule = [[""] * len(table.header)] if table.footer else []
    header = [": ".join(filter(None, names)) for names in zip(table.groups, table.header)]
    return _pipe(header, table.rows + rule + table.footer, table.left)


def _pipe(header: Row, rows: list[Row], left: list[bool]) -> str:
    from tabulate import tabulate

    return tabulate(
        [[escape(text) for text in row] for row in rows or [[""] * len(header)]],
        headers=[escape(text) for text in header],
        tablefmt="pipe",
        colalign=["left" if flag else "right" for flag in left],
        disable_numparse=True,
    )
