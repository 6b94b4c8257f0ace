"""A summary as plain text, in the manner of statsmodels'."""

from __future__ import annotations

from dataclasses import replace

from modelavg.report.layout import GAP, Panel, pair_facts, panels, total_width, width, wrap
from modelavg.report.table import FormattedSummary, Row

WIDTH = 78
_HALF = 37
_MAX_COLUMN = 18  # numbers any further apart are hard to follow along a row


def write_text(summary: FormattedSummary) -> str:
    """Lay out a summary in 78 columns."""
    lines = [_centred(line) for line in wrap(summary.title, WIDTH) if line]
    lines.append("=" * WIDTH)
    if summary.facts:
        lines += [*_facts(summary.facts), "=" * WIDTH]
    for number, table in enumerate(summary.tables):
        if table.title:
            lines += ([""] if number > 0 else []) + wrap(table.title, WIDTH) + ["-" * WIDTH]
        for panel in panels(table, WIDTH - table.has_errors):
            lines += [*_panel(_fill_line(panel)), "=" * WIDTH]
    if summary.notes:
        lines += ["", "Notes:"]
    for number, note in enumerate(summary.notes, 1):
        lines += _hanging(f"[{number}] ", note)
    return "\n".join(line.rstrip() for line in lines)


def _centred(line: str, room: int = WIDTH) -> str:
    return " " * ((room - width(line)) // 2) + line


def _pad(text: str, room: int, left: bool) -> str:
    space = " " * (room - width(text))
    return text + space if left else space + text


def _hanging(lead: str, text: str) -> list[str]:
    first, *rest = wrap(text, WIDTH - width(lead))
    return [lead + first, *(" " * width(lead) + line for line in rest)]


def _facts(facts: list[tuple[str, str]]) -> list[str]:
    pairs, long = pair_facts(facts, _HALF)
    lines = [
        "    ".join(name + _pad(value, _HALF - width(name), False) for name, value in pair)
        for pair in pairs
    ]
    for name, value in long:
        lines += wrap(f"{name}  {value}", WIDTH, indent="    ")
    return lines


def _fill_line(panel: Panel) -> Panel:
    """Widen the columns to fill the line."""
    label, *widths = panel.widths
    spare = WIDTH - panel.table.has_errors - total_width(panel.widths)
    each, over = divmod(spare, max(len(widths), 1))
    if each > _MAX_COLUMN - min(widths, default=0):
        widths = [max(room, min(room + each, _MAX_COLUMN)) for room in widths]
        return replace(panel, widths=[label, *widths])
    return replace(panel, widths=[label + over, *(room + each for room in widths)])


def _panel(panel: Panel) -> list[str]:
    table = panel.table
    lines = [*_groups(panel), *_row(table.header, panel, heading=True), "-" * WIDTH]
    for first, *errors in table.body:
        top, *rest = _row(first, panel)
        under = [line for row in errors for line in _row(row, panel, hang=True)]
        lines += [top, *_overlay(rest, under, panel.widths[0])]
    if table.footer:
        lines += ["-" * WIDTH, *(line for row in table.footer for line in _row(row, panel))]
    return lines


def _groups(panel: Panel) -> list[str]:
    """The headings of groups of columns, each centred over a rule."""
    if not any(panel.table.groups):
        return []
    rooms = [panel.span_width(columns) for _, columns in panel.table.spans]
    cells = [
        [*(_centred(line, room) for line in wrap(heading, room)), "-" * room if heading else ""]
        for (heading, _), room in zip(panel.table.spans, rooms)
    ]
    height = max(map(len, cells))
    lines = zip(*([""] * (height - len(cell)) + cell for cell in cells))
    return [(" " * GAP).join(_pad(t, room, True) for t, room in zip(line, rooms)) for line in lines]


def _overlay(wrapped: list[str], errors: list[str], label: int) -> list[str]:
    """Put the errors right under their numbers, beside the rest of a wrapped label."""
    if not (wrapped and errors) or width(wrapped[0].rstrip()) > label:
        return wrapped + errors
    return [_pad(wrapped[0].rstrip(), label, True) + errors[0][label:], *errors[1:], *wrapped[1:]]


def _row(row: Row, panel: Panel, heading: bool = False, hang: bool = False) -> list[str]:
    """One row's lines. With `hang` a closing parenthesis sticks out, so that digits line up."""
    cells = [
        wrap(text, room, indent="  " if left and not heading else "")
        for text, room, left in zip(row, panel.widths, panel.table.left)
    ]
    height = max(map(len, cells))
    columns = []
    for lines, room, left in zip(cells, panel.widths, panel.table.left):
        blank = [""] * (height - len(lines))
        columns.append([_pad(t, room, left) for t in (blank + lines if heading else lines + blank)])
    return [" " * hang + (" " * GAP).join(line) for line in zip(*columns)]
