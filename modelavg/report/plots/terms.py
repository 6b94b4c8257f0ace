"""Plots of which terms are in: inclusion, the model map and the sampler's agreement."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.report.plots.canvas import (
    DARK,
    FONT,
    GREY,
    LIGHT,
    RED,
    axes,
    finish,
    legend,
    literal_text,
    series_style,
    shorten,
)
from modelavg.report.plots.rows import highest_rows, labelled_rows, max_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_NAMED = 20


def plot_inclusion(
    inclusion: pd.Series, prior: pd.Series | None = None, ax: Axes | None = None
) -> Figure:
    """A bar for each term's inclusion, highest first, with a mark at its prior. Rows correspond."""
    order = np.argsort(-inclusion.to_numpy(float), kind="stable")
    kept, note = highest_rows(
        inclusion.iloc[order], max_rows(ax), "terms with the highest inclusion"
    )
    shown = inclusion.iloc[order[kept]]
    rows = labelled_rows(ax, shown.index)
    bars = rows.ax.barh(rows.y, shown.to_numpy(float), height=0.7, color=DARK)
    if prior is not None and len(shown):
        before = prior.to_numpy(float)[order[kept]]
        (marks,) = rows.ax.plot(
            before,
            rows.y,
            "D",
            color=LIGHT,
            mec="black",
            mew=0.5,
            ms=0.55 * rows.font,
            clip_on=False,
        )
        legend(rows.ax, [bars, marks], ["inclusion", "prior"])
    rows.margin("", [f"{value:.3f}" for value in shown])
    rows.guides()
    rows.reference(0.5, ":")
    rows.ax.set_xlim(0, 1)
    return finish(rows.ax, "Inclusion: the weight of the models that hold the term", note)


def plot_confounders(table: pd.DataFrame, ax: Axes | None = None) -> Figure:
    """A point for each control at its inclusion in two equations, `treatment` and `outcome`."""
    ax, points = axes(ax, (6.4, 4.8)), table[["treatment", "outcome"]].to_numpy(float)
    ax.scatter(*points.T, color=np.where(points[:, 0] > 0.5, RED, DARK), alpha=0.8, lw=0, zorder=3)
    ax.axvline(0.5, color=GREY, ls=":", lw=1)
    # Many points coincide, so the names are in a column, each with a line to its point.
    named = np.argsort(-points.sum(axis=1), kind="stable")[:_MOST_NAMED]
    named = named[np.lexsort((points[named, 0], points[named, 1].round(2)))]
    for position, height in zip(named, np.linspace(0, 1, len(named) + 2)[1:]):
        name = shorten(table.index[position], 24)
        line = {"arrowstyle": "-", "color": "#D9D9D9", "lw": 0.6, "relpos": (0, 0.5)}
        ax.annotate(
            name,
            points[position],
            (1.12, height),
            va="center",
            fontsize=FONT,
            arrowprops=line,
            zorder=2,
            **literal_text(name),
        )
    ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), ylabel="Inclusion in the outcome's equation")
    note = "Right of the line: controls that predict the treatment."
    if len(table) > len(named):
        note += f" The {len(named)} highest of {len(table):,} are named."
    return finish(ax, "Inclusion in the treatment's equation", note)


def plot_models(signs: pd.DataFrame, weights: pd.Series, ax: Axes | None = None) -> Figure:
    """The model map: a column for each model, as wide as its weight, coloured by sign."""
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    widths, values = weights.to_numpy(float), signs.to_numpy(float)
    kept, note = highest_rows(
        abs(values) @ widths, max_rows(ax), "coefficients most often included"
    )
    rows = labelled_rows(ax, signs.index[kept])
    edges = np.append(0, np.cumsum(widths))
    if len(kept):
        rows.ax.pcolormesh(
            edges,
            np.arange(len(kept) + 1) - 0.5,
            values[kept],
            cmap=ListedColormap([LIGHT, "white", DARK]),
            vmin=-1,
            vmax=1,
            rasterized=values[kept].size > 5000,  # keeps a PDF small
        )
        _rule_cells(rows.ax, edges, len(kept))
    rows.ax.set_xlim(0, edges[-1])
    patches = [Patch(facecolor=c, edgecolor=GREY, linewidth=0.5) for c in (DARK, LIGHT, "white")]
    legend(rows.ax, patches, ["positive", "negative", "not in the model"])
    share = f"The {len(widths):,} models shown hold {100 * edges[-1]:.3g}% of the weight."
    return finish(
        rows.ax, "Cumulative weight, heaviest model first", share * int(edges[-1] < 0.9995), note
    )


def _rule_cells(ax: Axes, edges: Array, count: int) -> None:
    """Lines between the rows, and after each model that is wide enough not to be hidden by one."""
    wide = edges[1:][np.diff(edges) > 0.012 * edges[-1]]
    ax.vlines(wide, -0.5, count - 0.5, color="#D9D9D9", linewidth=0.5)
    ax.hlines(np.arange(count) - 0.5, 0, edges[-1], color="#D9D9D9", linewidth=0.5)


def plot_convergence(inclusion: pd.Series, chains: pd.DataFrame, ax: Axes | None = None) -> Figure:
    """Each group of draws' estimate of each term's inclusion, around the pooled estimate."""
    pooled = inclusion.reindex(chains.index).sort_values(ascending=False, kind="stable")
    groups = chains.loc[pooled.index].to_numpy(float)
    spread = np.ptp(groups, axis=1)
    kept, note = highest_rows(spread, max_rows(ax), "terms on which the chains differ most")
    rows = labelled_rows(ax, pooled.index[kept])
    y = np.repeat(rows.y, groups.shape[1])
    (dots,) = rows.ax.plot(
        groups[kept].ravel(), y, "o", color=DARK, alpha=0.4, mew=0, ms=0.6 * rows.font
    )
    (marks,) = rows.ax.plot(
        pooled.to_numpy(float)[kept], rows.y, "|", color=RED, ms=1.2 * rows.font, mew=1.5
    )
    legend(rows.ax, [dots, marks], ["one group of draws", "all draws"])
    rows.margin("range", [f"{value:.3f}" for value in spread[kept]])
    rows.guides()
    rows.ax.set_xlim(-0.02, 1.02)
    advice = f"The {groups.shape[1]} groups are independent. If they differ much, sample more."
    return finish(rows.ax, "Inclusion", advice, note)


def plot_inclusion_by_fit(inclusion: pd.DataFrame, ax: Axes | None = None) -> Figure:
    """A mark for each term's inclusion in each fit, on a line that spans them."""
    what = "terms with the highest inclusion in any fit"
    kept, note = highest_rows(inclusion.max(axis=1), max_rows(ax), what)
    shown = inclusion.iloc[kept]
    rows = labelled_rows(ax, shown.index, above=0.06 * shown.shape[1])
    rows.ax.hlines(rows.y, shown.min(axis=1), shown.max(axis=1), color=GREY, linewidth=1, zorder=1)
    # Hollow, so that marks which coincide can still be told apart.
    handles = [
        rows.ax.plot(
            values, rows.y, ls="", ms=0.65 * rows.font, mfc="none", **series_style(number)
        )[0]
        for number, values in enumerate(shown.to_numpy(float).T)
    ]
    legend(rows.ax, handles, list(shown.columns))
    rows.guides()
    rows.reference(0.5, ":")
    rows.ax.set_xlim(-0.02, 1.02)
    return finish(rows.ax, "Inclusion: the weight of the models that hold the term", note)
