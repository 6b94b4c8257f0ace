"""The mean response over one variable: curves for a number, and points for a factor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.report.plots.canvas import (
    FONT,
    GREY,
    axes,
    finish,
    legend,
    literal_text,
    plain_ticks,
    series_style,
    shorten,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_CURVES, _MOST_IN_RUG = 21, 1000


class Curve(NamedTuple):
    name: str
    #: By value of the variable: `coef`, `lower` and `upper`, and perhaps the full model's.
    table: pd.DataFrame
    #: Single models' own curves, a row each.
    models: Array


def plot_effect(
    curves: Sequence[Curve],
    variable: str,
    response: str,
    rug: Array | None,
    note: str = "",
    ax: Axes | None = None,
) -> Figure:
    """Curves with bands over a `rug` of the sample's values; without one, points by level."""
    from matplotlib.lines import Line2D

    if len(curves) > _MOST_CURVES:
        raise ValueError(
            f"That would be {len(curves):,} curves, and at most {_MOST_CURVES} can be told apart. "
            "List the values of `by` that you want in `at`."
        )
    ax, index = axes(ax, (6.4, 4.6)), curves[0].table.index
    has_full = "full_coef" in curves[0].table and curves[0].table["full_coef"].notna().any()
    handles = []
    for number, curve in enumerate(curves):
        if rug is None:
            room = min(0.7 / len(curves), 0.3)
            x = np.arange(len(index)) + room * (number - (len(curves) - 1) / 2)
            handles += _points(ax, x, curve, series_style(number), room / 3 * has_full)
        else:
            handles += _line(ax, curve, number, has_full, full_band=len(curves) == 1)
    if rug is None:
        _label_levels(ax, index)
    else:
        _rug(ax, rug, index)
    names = [curve.name or "average" for curve in curves]
    if has_full:
        look: dict[str, Any] = (
            {"ls": "", "marker": "D", "mfc": "w"} if rug is None else {"ls": "--"}
        )
        handles.append(Line2D([], [], color=GREY, linewidth=1, markersize=4, **look))
        names.append("full model")
    if has_full and rug is not None and len(curves) == 1:
        handles.append(Line2D([], [], color=GREY, linewidth=1, linestyle=":"))
        names.append("full model's interval")
    if count := len(curves[0].models):
        look = {"ls": "", "marker": "_"} if rug is None else {"linewidth": 0.6}
        handles.append(
            Line2D(
                [],
                [],
                color=handles[0].get_color() if len(curves) == 1 else GREY,
                alpha=0.6,
                **look,
            )
        )
        names.append(f"the {count} heaviest models" if count > 1 else "the heaviest model")
    if len(names) > 1:
        legend(ax, handles, names)
    ax.set_ylabel(shorten(response, 44, lines=2), **literal_text(response))
    return finish(ax, shorten(variable, 60, lines=2), note)


def _line(ax: Axes, curve: Curve, number: int, has_full: bool, full_band: bool) -> list[Any]:
    order, colour = np.argsort(curve.table.index.to_numpy(float)), series_style(number)["color"]
    table = curve.table.iloc[order].replace([np.inf, -np.inf], np.nan)
    x = table.index.to_numpy(float)
    ax.fill_between(x, table["lower"], table["upper"], color=colour, alpha=0.18, linewidth=0)
    for model in curve.models:
        ax.plot(x, model[order], color=colour, alpha=0.45, linewidth=0.6)
    if has_full:
        ax.plot(x, table["full_coef"], "--", color=GREY if full_band else colour, linewidth=1)
    if has_full and full_band:
        ax.plot(x, table[["full_lower", "full_upper"]], ":", color=GREY, linewidth=1)
    # Colours repeat after seven, and a marker then tells the curves apart.
    marker = series_style(number)["marker"] if number >= 7 or len(x) == 1 else None
    return ax.plot(x, table["coef"], color=colour, linewidth=2, marker=marker, markevery=7)


def _points(ax: Axes, x: Array, curve: Curve, style: dict[str, Any], gap: float) -> list[Any]:
    table, x = curve.table.replace([np.inf, -np.inf], np.nan), x - gap / 2
    ax.vlines(x, table["lower"], table["upper"], color=style["color"], alpha=0.5, linewidth=2.5)
    for model in curve.models:
        ax.plot(x, model, "_", color=style["color"], alpha=0.6, markersize=14, markeredgewidth=0.7)
    if gap:
        ax.vlines(x + gap, table["full_lower"], table["full_upper"], color=GREY, linewidth=1)
        ax.plot(x + gap, table["full_coef"], "D", color=GREY, mfc="w", markersize=4)
    return ax.plot(x, table["coef"], linestyle="", **style)


def _label_levels(ax: Axes, levels: pd.Index) -> None:
    labels = [shorten(level, 24) for level in levels]
    is_crowded = len(labels) * max(map(len, labels)) > 60
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    if len(labels) > 8:  # so many slanted labels would touch
        slant = {"rotation": 90}
    every = -(-len(labels) // 30)
    ax.set_xticks(
        np.arange(len(labels))[::every],
        labels[::every],
        fontsize=FONT,
        **(slant if is_crowded else {}),
        **literal_text(*labels),
    )
    ax.set_xlim(-0.5, len(labels) - 0.5)


def _rug(ax: Axes, sample: Array, grid: pd.Index) -> None:
    """A tick for each value under the curve; of very many, for evenly spaced ranks."""
    values = np.sort(sample[(sample >= grid.min()) & (sample <= grid.max())])
    values = values[np.linspace(0, len(values) - 1, min(len(values), _MOST_IN_RUG)).astype(int)]
    where = ax.get_xaxis_transform()
    ax.vlines(values, 0, 0.025, transform=where, color="#555555", alpha=0.4, linewidth=0.6)
    plain_ticks(ax)
