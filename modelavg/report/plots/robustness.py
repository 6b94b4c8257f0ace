"""The specification curve, and the map of jointness."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.report.cells import cell
from modelavg.report.layout import width
from modelavg.report.plots.canvas import (
    DARK,
    FONT,
    GREY,
    RED,
    axes,
    finish,
    legend,
    literal_text,
    shorten,
    whole_ticks,
)
from modelavg.report.plots.rows import LABEL, highest_rows, labelled_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: The most columns that a page can show, and the most terms in the grid under the curve.
_COLUMNS, _GRID_ROWS = 400, 20


def plot_specifications(
    name: str,
    table: pd.DataFrame,
    grid: pd.DataFrame,
    average: float,
    interval: str,
    note: str,
    ax: Axes | None = None,
) -> Figure:
    """A coefficient in each model, in rising order, over the `grid` of the terms that each has."""
    finite = np.isfinite(table["coef"].to_numpy())
    diverges = "" if finite.all() else f"It diverges in {(~finite).sum():,}, which are left out."
    order = np.flatnonzero(finite)[np.argsort(table["coef"].to_numpy()[finite], kind="stable")]
    table, members = table.iloc[order], grid.to_numpy(bool)[order]
    edges = np.linspace(0, len(order), min(len(order), _COLUMNS) + 1).round().astype(int)
    pull = _pull(table["coef"].to_numpy(), members)
    terms, cut = highest_rows(pull, _GRID_ROWS, "terms that move the coefficient most")
    terms = terms[np.argsort(-pull[terms], kind="stable")]

    longest = max((min(width(str(term)), LABEL) for term in grid.columns[terms]), default=0)
    ax = axes(ax, (6.4 + 0.07 * longest, 4.4 + 0.2 * len(terms)))
    _draw_curve(ax, table, edges, average, interval)
    ax.set_ylabel(shorten(name, 30, lines=2), **literal_text(name))
    ax.set_xlim(0.5, max(len(order), 1) + 0.5)
    whole_ticks(ax)
    if len(terms):
        ax.tick_params(axis="x", bottom=False, labelbottom=False)
        ax = _panel_below(ax, len(terms) / (len(terms) + 14))
        _draw_grid(ax, members[:, terms], grid.columns[terms], edges)
    merged = "Each column merges neighbouring models." if len(order) > _COLUMNS else ""
    notes = " ".join(filter(None, [note, diverges, merged, cut]))
    return finish(ax, "Models, in order of the coefficient", notes)


def _panel_below(ax: Axes, share: float) -> Axes:
    """New axes in the lowest `share` of the room that `ax` had."""
    if (cell := ax.get_subplotspec()) is None:
        left, bottom, across, height = ax.get_position().bounds
        ax.set_position((left, bottom + share * height, across, (1 - share) * height))
        return ax.figure.add_axes((left, bottom, across, 0.95 * share * height), sharex=ax)
    halves = cell.subgridspec(2, 1, height_ratios=[1 - share, share], hspace=0.02)
    ax.set_subplotspec(halves[0])
    return ax.figure.add_subplot(halves[1], sharex=ax)


def _pull(coef: Array, members: Array) -> Array:
    """For each term, a multiple of the correlation of its presence with the coefficient."""
    centred, inside = coef - coef.sum() / max(len(coef), 1), members.sum(axis=0)
    return abs(centred @ members) / np.sqrt(np.maximum(inside * (len(coef) - inside), 1))


def _draw_curve(ax: Axes, table: pd.DataFrame, edges: Array, average: float, interval: str) -> None:
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    coef, lower, upper, weight = table[["coef", "lower", "upper", "weight"]].to_numpy(float).T
    starts, counts, x = edges[:-1], np.diff(edges), np.arange(1, len(coef) + 1)
    excludes = (lower > 0) | (upper < 0)
    for colour, mine in ((GREY, ~excludes), (DARK, excludes)) if len(coef) else ():
        low = np.fmin.reduceat(np.where(mine, lower, np.nan), starts)
        high = np.fmax.reduceat(np.where(mine, upper, np.nan), starts)
        if len(coef) > 60:
            band: dict[str, Any] = {"baseline": low, "fill": True, "linewidth": 0}
            ax.stairs(high, edges + 0.5, color=colour, alpha=0.3, **band).sticky_edges.y.clear()
        else:
            ax.vlines(x, low, high, color=colour, alpha=0.45, linewidth=2)
        middles = (starts + counts // 2)[mine[starts + counts // 2]]
        size = np.clip(200 / len(coef), 1.5, 4.5)
        ax.plot(x[middles], coef[middles], "o", color=colour, markersize=size, mew=0)
    handles: list[Any] = [Patch(color=colour, alpha=0.5, linewidth=0) for colour in (DARK, GREY)]
    names = [f"{interval} excludes 0", "holds 0"]
    if np.isfinite(average):
        handles.append(ax.axhline(average, color=RED, linewidth=1, linestyle="--"))
        names.append("weighted mean")
    if len(coef) and weight.max() > 1.001 * weight.min():
        heaviest = np.argsort(-weight, kind="stable")[:20]
        heaviest = heaviest[weight[heaviest] > 0.05 * weight.max()]
        ring: dict[str, Any] = {"marker": "o", "color": "black", "linewidth": 0.7}
        area = 130 * weight[heaviest] / weight.max()
        ax.scatter(x[heaviest], coef[heaviest], area, facecolor="none", zorder=3, **ring)
        handles.append(Line2D([], [], linestyle="", markerfacecolor="none", **ring))
        names.append("heaviest, by area")
    ax.axhline(0, color="black", linewidth=0.6)
    ax.yaxis.set_major_formatter("{x:g}")  # a common factor would sit where the legend is
    legend(ax, handles, names)


def _draw_grid(ax: Axes, members: Array, names: pd.Index, edges: Array) -> None:
    """A row for each term, as dark as the share of a column's models that have it."""
    shares = np.add.reduceat(members, edges[:-1], dtype=float) / np.diff(edges)[:, None]
    rows = labelled_rows(ax, names)
    cells: dict[str, Any] = {"cmap": "Greys", "vmin": 0, "vmax": 1.25}
    cells["rasterized"] = shares.size > 5000  # keeps a PDF small
    ax.pcolormesh(edges + 0.5, np.arange(len(names) + 1) - 0.5, shares.T, **cells)
    ax.hlines(rows.y[1:] - 0.5, 0.5, edges[-1] + 0.5, color="white", linewidth=3)
    if len(members) <= 100:
        ax.vlines(edges[1:-1] + 0.5, -0.5, len(names) - 0.5, color="white", linewidth=1)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.xaxis.set_major_formatter("{x:,.0f}")


def plot_jointness(
    table: pd.DataFrame, title: str, is_ratio: bool, gap: str, note: str, ax: Axes | None = None
) -> Figure:
    """The lower triangle of a symmetric table. A ratio is coloured by its log; NaN is a `gap`."""
    from matplotlib.colors import LinearSegmentedColormap
    from matplotlib.lines import Line2D

    size = max(len(table) - 1, 0)
    label = 0.07 * min(max(map(width, table.index), default=0), LABEL)
    side = min(max(0.36 * size, 3.0), 12.0)
    ax = axes(ax, (max(side + label + 0.4, 5.0), side + min(label, 1.7) + 1.2))
    rows = labelled_rows(ax, table.index[1:], empty="pairs of terms")
    ax, values = rows.ax, table.to_numpy(float)[1:, :size]
    with np.errstate(divide="ignore"):
        shades = np.where(np.tri(size, dtype=bool), np.log(values) if is_ratio else values, np.nan)
    names = [shorten(name, 24) for name in table.columns[:size]]
    ax.set_xticks(rows.y, names, fontsize=rows.font, rotation=90, **literal_text(*names))
    ax.tick_params(axis="x", length=0)
    ax.spines[:].set_visible(False)
    if not size:
        return finish(ax, title)
    # Weak jointness stays pale, and one strong pair does not bleach the others.
    limit = np.clip(np.abs(shades).max(initial=0, where=~np.isnan(shades)), 1, 3)
    colours = LinearSegmentedColormap.from_list("jointness", [RED, "#F7F7F7", DARK])
    edges, shown = np.arange(size + 1) - 0.5, np.clip(shades, -limit, limit)
    ax.pcolormesh(edges, edges, shown, cmap=colours, vmin=-limit, vmax=limit, ec="white", lw=0.5)
    room = ax.bbox.width * 72 / ax.figure.dpi / size
    if (font := min(FONT - 1, rows.font, room / 3.3)) >= 4.5:
        digits = 1 if (abs(values[~np.isnan(shades)]) > 1).any() else 2
        for y, x in np.argwhere(~np.isnan(shades)):
            colour = "white" if abs(shown[y, x]) > 0.75 * limit else "black"
            text = _brief(values[y, x], digits)
            ax.text(x, y, text, size=font, color=colour, ha="center", va="center")
    handles = [Line2D([], [], linestyle="", marker="s", color=c, ms=8) for c in (DARK, RED)]
    kinds = ["enter together", "replace each other"]
    if is_ratio:
        kinds = ["more often both than one", "more often one"]
    y, x = np.nonzero(np.isnan(shades) & np.tri(size, dtype=bool))
    if len(y):
        handles += ax.plot(x, y, "x", color=GREY, markersize=0.4 * rows.font, mew=0.7)
        kinds.append(gap)
    legend(ax, handles, kinds)
    return finish(ax, title, note)


def _brief(value: float, digits: int) -> str:
    """In at most five characters."""
    if abs(value) >= 99.95:
        return ">99" if value > 0 else "<−99"
    return cell(value, f".{digits}f").replace("-", "−")
