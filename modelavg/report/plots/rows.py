"""Plots with a labelled row for each term or model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from modelavg._typing import Array
from modelavg.report.layout import width
from modelavg.report.plots.canvas import (
    FONT,
    GREY,
    axes,
    literal_text,
    plain_ticks,
    ratio_ticks,
    shorten,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LABEL = 42  # characters on a line of a label
_MOST = 70
_SMALLEST_FONT = 5.0
_LEADING = 1.3


def max_rows(ax: Axes | None) -> int:
    """The most rows that stay legible. A new figure grows to fit them; the caller's cannot."""
    if ax is None:
        return _MOST
    return max(1, int(_points(axes(ax)) / (_SMALLEST_FONT * _LEADING)))


def highest_rows(scores: Any, most: int, what: str) -> tuple[Array, str]:
    """The positions of the `most` highest scores, in order, and a note if some are cut."""
    values = np.nan_to_num(np.asarray(scores, dtype=float), nan=-np.inf)
    kept = np.sort(np.argsort(-values, kind="stable")[:most])
    return kept, f"Shown: the {most} of {len(values):,} {what}." if len(values) > most else ""


@dataclass(frozen=True)
class RowAxes:
    """Axes whose rows are labelled, from the top down."""

    ax: Axes
    y: Array
    font: float

    def margin(self, heading: str, values: Sequence[str]) -> None:
        """A column of numbers to the right of the axes."""
        right = 6 + 0.64 * max(self.font * max(map(len, values), default=0), FONT * len(heading))
        style: dict[str, Any] = {"xytext": (right, 0), "textcoords": "offset points", "ha": "right"}
        for y, value in zip(self.y, values):
            where = self.ax.get_yaxis_transform()
            self.ax.annotate(value, (1, y), xycoords=where, va="center", size=self.font, **style)
        self.ax.annotate(heading, (1, 1), xycoords="axes fraction", va="bottom", size=FONT, **style)

    def guides(self) -> None:
        """Faint lines that lead the eye from a label to its marks."""
        for y in self.y:
            self.ax.axhline(y, color=GREY, alpha=0.2, linewidth=0.6, zorder=0)

    def reference(self, x: float, linestyle: str = "-") -> None:
        self.ax.axvline(x, color=GREY, linewidth=0.8, linestyle=linestyle, zorder=0.5)

    def no_effect(self, as_ratios: bool) -> None:
        """A line at 0; or for ratios at 1, on a logarithmic axis."""
        self.reference(int(as_ratios))
        if as_ratios:
            ratio_ticks(self.ax)


def labelled_rows(
    ax: Axes | None, names: Any, *, pitch: float = 0.2, above: float = 0, empty: str = "terms"
) -> RowAxes:
    """Axes with a row for each name, at least `pitch` inches apart on a new figure."""
    labels = [shorten(name, LABEL, lines=2) for name in names]
    count, lines = max(len(labels), 1), 1 + any("\n" in label for label in labels)
    longest = max((width(line) for label in labels for line in label.split("\n")), default=0)
    height = max(count * max(pitch, 0.18 * lines), 0.6)
    new, ax = ax is None, axes(ax, (5.6 + 0.08 * longest, 1.45 + above + height))
    room = (72 * height if new else _points(ax)) / count / _LEADING
    if room / lines < _SMALLEST_FONT:
        labels, lines = [shorten(name, LABEL) for name in names], 1
    font = min(FONT, room / lines)
    y = np.arange(len(labels))
    ax.set_yticks(y, labels, fontsize=font, linespacing=1.1, **literal_text(*labels))
    ax.set_ylim(count - 0.5, -0.5)
    plain_ticks(ax)
    ax.tick_params(axis="y", which="both", length=0)
    if not labels:
        ax.text(0.5, 0.5, f"No {empty} to show", ha="center", va="center", transform=ax.transAxes)
    return RowAxes(ax, y, font)


def _points(ax: Axes) -> float:
    return ax.bbox.height * 72 / ax.figure.dpi
