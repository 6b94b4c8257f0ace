"""Plots of how well a model fits: residuals, calibration, counts, and losses out of sample."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.report.cells import format_column
from modelavg.report.plots.canvas import (
    DARK,
    GREY,
    RED,
    SKY,
    axes,
    finish,
    legend,
    plain_ticks,
    series_style,
    shorten,
    whole_ticks,
)
from modelavg.report.plots.rows import highest_rows, labelled_rows, max_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BINS, _LEAST_IN_BIN, _MOST_BARS = 10, 10, 40


def side_by_side(panels: Sequence[Callable[[Axes], Figure]], given: Any) -> Figure:
    """Each panel on the next of the caller's axes, or else on a new figure."""
    if given is None:
        import matplotlib.pyplot as plt

        size = (4.0 * len(panels), 4.0)
        given = plt.figure(figsize=size, layout="constrained").subplots(1, len(panels))
        for ax in np.ravel(given):
            ax.spines[["top", "right"]].set_visible(False)
    if (count := np.size(given)) < len(panels):
        raise ValueError(f"These models have {len(panels)} panels, but axes holds only {count}.")
    return [panel(axes(ax)) for panel, ax in zip(panels, np.ravel(given))][0]


def plot_qq(resid: Array, ax: Axes) -> Figure:
    """Sorted residuals against normal quantiles, with a 95% band for each one."""
    from scipy.special import betaincinv, ndtri

    resid = np.sort(resid[~np.isnan(resid)])
    count = len(resid)
    normal = ndtri((np.arange(count) + 0.5) / count)
    # The kth smallest of n uniform draws is Beta(k, n + 1 − k).
    ranks = np.unique(np.searchsorted(normal, np.linspace(normal[0], normal[-1], 80))) + 1
    band = ndtri(betaincinv(ranks, count + 1 - ranks, np.array([[0.025], [0.975]])))
    ax.fill_between(normal[ranks - 1], *band, color=GREY, alpha=0.2, linewidth=0)
    ax.plot(normal[[0, -1]], normal[[0, -1]], color=GREY, linewidth=0.8)
    _scatter(ax, normal, resid)
    ax.set_ylabel("Quantile residual")
    return finish(ax, "Normal quantile", "Band: 95%, for each point alone.")


def plot_residuals(fitted: Array, resid: Array, xlabel: str, ylabel: str, ax: Axes) -> Figure:
    """Residuals against fitted values, with their means in bins."""
    _scatter(ax, fitted, resid)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.plot(*_binned(fitted, resid, None), "o-", color=RED, markersize=3, linewidth=1.2)
    ax.set_ylabel(ylabel)
    plain_ticks(ax)
    return finish(ax, shorten(xlabel, 44, lines=2), "Line: means in bins of equal count.")


def plot_calibration(
    curves: Mapping[Hashable, tuple[Array, Array]],
    weight: Array | None,
    ax: Axes | None = None,
) -> Figure:
    """For each pair of predicted probabilities and outcomes, their means in bins of the former."""
    ax = axes(ax, (4.8, 4.8))
    lines = [
        ax.plot(*_binned(*pair, weight), markersize=4, linewidth=1.2, **series_style(number))[0]
        for number, pair in enumerate(curves.values())
    ]
    ends = [min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1])]
    ax.plot(ends, ends, color=GREY, linewidth=0.8, zorder=0)
    ax.set(xlim=ends, ylim=ends, ylabel="Observed share")
    if len(curves) > 1:
        legend(ax, lines, list(curves))
    return finish(ax, "Predicted probability", "Points: means in bins of equal count.")


def plot_rootogram(counts: Array, draws: Array, ax: Axes) -> Figure:
    """Tukey's hanging rootogram of `counts`, against samples of them that a model drew."""
    low, high = min(counts.min(), np.quantile(draws, 0.001)), np.quantile(counts, 0.995)
    step = np.ceil((high - low + 1) / _MOST_BARS)
    edges = np.arange(np.floor(low), high + step + 0.5, step) - 0.5
    observed = np.sqrt(np.histogram(counts, edges)[0])
    expected, centres = np.sqrt(np.histogram(draws, edges)[0] / len(draws)), edges[:-1] + step / 2
    bars = ax.bar(centres, observed, 0.85 * step, bottom=expected - observed, color=SKY)
    (line,) = ax.plot(centres, expected, "o-", color=RED, markersize=3, linewidth=1.2)
    ax.use_sticky_edges = False
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.set_ylabel("Root of the frequency")
    whole_ticks(ax)
    legend(ax, [bars, line], ["observed", "expected"])
    return finish(ax, "Count", "A bar below 0 is more common than expected.")


def plot_losses(table: pd.DataFrame, ax: Axes | None = None) -> Figure:
    """Each method's distance from the best, with two standard errors. Its score comes first."""
    table, name = table.sort_values("difference", kind="stable"), table.columns[0]
    kept, note = highest_rows(-table["difference"], max_rows(ax), "methods with the lowest loss")
    loss, excess, error = table[[name, "difference", "difference_se"]].to_numpy(float)[kept].T
    rows = labelled_rows(ax, table.index[kept], pitch=0.3, empty="methods")
    rows.ax.hlines(rows.y, excess - 2 * error, excess + 2 * error, color=SKY, linewidth=2)
    rows.ax.plot(excess, rows.y, "o", color=DARK, markersize=0.6 * rows.font)
    rows.margin(name, format_column(loss))
    rows.guides()
    rows.reference(0)
    lines = "Lines span two standard errors of the difference either way."
    side = "below" if name in ("auc", "c-index") else "above"
    return finish(rows.ax, f"Out-of-sample {name} {side} the best method's", lines, note)


def _scatter(ax: Axes, x: Array, y: Array) -> None:
    """Very many points are drawn as pixels, which keeps a PDF small."""
    ax.plot(x, y, ".", color=DARK, alpha=0.5, markersize=4, mew=0, rasterized=len(x) > 5000)


def _binned(x: Array, y: Array, weight: Array | None) -> tuple[Array, Array]:
    """The means of both in bins of `x` that hold about as many rows, and part no ties."""
    known = np.isfinite(x) & np.isfinite(y)
    x, y, weight = x[known], y[known], np.ones(known.sum()) if weight is None else weight[known]
    count = np.clip(len(x) // _LEAST_IN_BIN, 1, _BINS)
    bins = np.searchsorted(np.quantile(x, np.arange(1, count) / count), x)
    total, *sums = (np.bincount(bins, weight * values) for values in (1.0, x, y))
    return sums[0][total > 0] / total[total > 0], sums[1][total > 0] / total[total > 0]
