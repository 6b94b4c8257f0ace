"""Plots of where the weight lies: by model, by size and over time."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from modelavg.report.cells import format_column, plain
from modelavg.report.layout import split_outside_brackets, width, wrap
from modelavg.report.plots.canvas import (
    DARK,
    GREY,
    LIGHT,
    axes,
    finish,
    legend,
    literal_text,
    series_style,
    shorten,
    whole_ticks,
)
from modelavg.report.plots.rows import LABEL, highest_rows, labelled_rows, max_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_HEAVIEST = 20
_PATHS = 7
_PLUS = " + "


def plot_weights(weights: pd.Series, ordered: bool, ax: Axes | None = None) -> Figure:
    """A bar for each model: all of them in order if `ordered`, else the heaviest."""
    if ordered and len(weights) > max_rows(ax):
        return _plot_by_position(weights, axes(ax))
    shown, note = weights, ""
    if not ordered:
        order = np.argsort(-abs(weights.to_numpy(float)), kind="stable")
        shown = weights.iloc[order[: min(_HEAVIEST, max_rows(ax))]]
    if len(shown) < len(weights) or (not ordered and weights.sum() < 0.9995):
        note = (
            f"Shown: the {len(shown)} heaviest of {len(weights):,} listed, "
            f"with {_percent(shown.sum())} of the weight."
        )
    labels, key = abbreviate([plain(label) for label in shown.index], ordered)
    rows = labelled_rows(ax, labels, empty="models")
    rows.ax.barh(rows.y, shown.to_numpy(float), height=0.7, color=DARK)
    rows.margin("", format_column(shown, 3, scales=[abs(shown).max() / 10]))
    rows.guides()
    rows.reference(0)
    return finish(rows.ax, "Weight", note, key)


def abbreviate(labels: list[str], ordered: bool) -> tuple[list[str], str]:
    """Shorten labels by the terms that models share, and return a note that explains how."""
    if all(width(label) <= LABEL for label in labels):
        return labels, ""
    models = [split_outside_brackets(label, _PLUS) for label in labels]
    if ordered:
        short = [_added(before, terms) for before, terms in zip([[], *models], models)]
        key = "… stands for the terms of the model above."
    else:
        changes = [_changes(models[0], terms) for terms in models]
        short = [min(pair, key=len) for pair in zip(models, changes)]
        key = f"best: {_fit(models[0], lines=7)}"
    return list(map(_fit, short)), key if short != models else ""


def _changes(best: list[str], terms: list[str]) -> list[str]:
    """A model written as the terms that it drops from, and adds to, the heaviest one."""
    dropped = " − ".join(["best", *(term for term in best if term not in terms)])
    added = [term for term in terms if term not in best]
    return [dropped, *added] if dropped.count(" − ") + len(added) < len(terms) else terms


def _added(before: list[str], terms: list[str]) -> list[str]:
    if before and set(before) < set(terms):
        return ["…", *(term for term in terms if term not in before)]
    return terms


def _fit(terms: list[str], lines: int = 2) -> str:
    """As many whole terms as fit, and a count of the rest."""
    label, least = _PLUS.join(terms), 1 + (terms[:1] == ["…"])
    kept = min(len(terms), LABEL)
    while len(wrap(label, LABEL)) > lines and kept > least:
        kept -= 1
        label = _PLUS.join([*terms[:kept], f"{len(terms) - kept} more"])
    return label


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _plot_by_position(weights: pd.Series, ax: Axes) -> Figure:
    values = weights.to_numpy(float)
    positive = np.flatnonzero(values)
    ax.vlines(positive + 1, 0, values[positive], color=DARK)
    ax.plot(positive + 1, values[positive], "o", color=DARK, markersize=3)
    ax.hlines(0, 1, len(values), color=GREY, linewidth=0.8)
    whole_ticks(ax)
    ax.set_ylabel("Weight")
    best = int(np.argmax(values))
    note = f"The heaviest is number {best + 1:,}: {shorten(weights.index[best], 100)}"
    return finish(ax, f"Candidate, in order (1 to {len(values):,})", note)


def plot_size(table: pd.DataFrame, ax: Axes | None = None) -> Figure:
    """The weight on each model size, with the prior if the table has one."""
    ax = axes(ax)
    positive = np.flatnonzero((table > 1e-4 * table.max()).any(axis=1))
    note = ""
    if len(table) > 70 and positive[-1] - positive[0] + 1 < len(table):
        table = table.iloc[positive[0] : positive[-1] + 1]
        note = "Sizes with next to no weight are left out."
    sizes = table.index.to_numpy(float)
    bars = ax.bar(
        sizes, table["weight"].to_numpy(float), 0.8 if len(table) < 100 else 1, color=DARK
    )
    if "prior" in table:
        marker = "o" if len(table) < 100 else ""
        (line,) = ax.plot(sizes, table["prior"], color=LIGHT, marker=marker, markersize=4)
        legend(ax, [bars, line], ["weight", "prior"])
    whole_ticks(ax)
    pad = max(0.7, 0.02 * np.ptp(sizes))
    ax.set_xlim(sizes.min() - pad, sizes.max() + pad)
    ax.set_ylabel("Weight")
    return finish(ax, "Model size (optional terms)", note)


def plot_weight_paths(weights: pd.DataFrame, ax: Axes | None = None) -> Figure:
    """A line for each column's weight over the periods in the index."""
    ax = axes(ax, (7.0, 4.2))
    kept, note = highest_rows(abs(weights).mean(), _PATHS, "forecasts with the most weight")
    lines = [
        ax.plot(
            weights.iloc[:, j].to_numpy(float),
            markevery=max(len(weights) // 12, 1),
            markersize=4,
            linewidth=1.2,
            **series_style(number),
        )[0]
        for number, j in enumerate(kept)
    ]
    # By position, so that dates, periods and text all serve as labels.
    ticks = np.unique(np.linspace(0, len(weights) - 1, 5).astype(int))
    labels = [
        shorten(label, 12, lines=2) for label in weights.index[ticks].to_flat_index().astype(str)
    ]
    ax.set_xticks(ticks, labels, **literal_text(*labels))
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set_ylabel("Weight")
    legend(ax, lines, list(weights.columns[kept]))
    return finish(ax, "Period", note)
