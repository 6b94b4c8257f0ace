"""Plots of coefficients: intervals, variance, distribution, and several fits together."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.report.cells import format_column
from modelavg.report.plots.canvas import (
    DARK,
    GREY,
    LIGHT,
    RED,
    SKY,
    axes,
    finish,
    legend,
    plain_ticks,
    series_style,
    shorten,
)
from modelavg.report.plots.rows import highest_rows, labelled_rows, max_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_coefficients(
    table: pd.DataFrame,
    note: str = "",
    ax: Axes | None = None,
    label: str = "Coefficient",
    as_ratios: bool = False,
) -> Figure:
    """A point for each coefficient and a line for its interval. If the table has the full model's
    too, they are drawn under the average's."""
    scores, what = _prominence(table["coef"], table["upper"] - table["lower"], "intervals")
    kept, cut = highest_rows(scores, max_rows(ax), what)
    table = exponentiate(table, as_ratios)
    coef, lower, upper = table[["coef", "lower", "upper"]].to_numpy(float)[kept].T
    both = "full_coef" in table
    rows = labelled_rows(ax, table.index[kept], pitch=0.3 if both else 0.2, above=0.2 * both)
    y = rows.y - 0.15 * both
    rows.ax.hlines(y, lower, upper, color=SKY, linewidth=2)
    handles = rows.ax.plot(coef, y, "o", color=DARK, markersize=0.55 * rows.font)
    if both:
        full, *ends = table[["full_coef", "full_lower", "full_upper"]].to_numpy(float)[kept].T
        rows.ax.hlines(y + 0.35, ends[0], ends[1], color=GREY, linewidth=1)
        handles += rows.ax.plot(full, y + 0.35, "D", c=GREY, mfc="w", markersize=0.4 * rows.font)
        legend(rows.ax, handles, ["average", "full model"])
    # On one axis with a large coefficient, a small one looks like 0.
    heading, digits = ("ratio", 2) if as_ratios else ("coef", 4)
    rows.margin(heading, margin_labels(coef, upper - lower, digits))
    rows.guides()
    rows.no_effect(as_ratios)
    return finish(rows.ax, label, note, cut)


def margin_labels(values: Array, spreads: Array, digits: int = 4) -> list[str]:
    """One format, by the spreads. A term with next to no weight has next to none, and is left out
    of that choice, or it would turn every label to an exponent."""
    largest = np.max(spreads, initial=0, where=np.isfinite(spreads))
    return format_column(values, digits, scales=spreads[spreads > 1e-4 * largest])


def exponentiate(values: Any, as_ratios: bool) -> Any:
    with np.errstate(over="ignore"):
        return np.exp(values) if as_ratios else values


def _prominence(coefs: pd.Series, spreads: pd.Series, spread: str) -> tuple[pd.Series, str]:
    """Scores by which to choose among too many coefficients, and what to call the chosen."""
    if (spreads > 0).any():
        return abs(coefs) / spreads, f"coefficients that are largest beside their {spread}"
    return abs(coefs), "coefficients that are largest"


def plot_variance(table: pd.DataFrame, ax: Axes | None = None, error: str = "std err") -> Figure:
    """Each coefficient's variance as the shares that lie between and within the models."""
    what = "coefficients with the largest share between models"
    kept, note = highest_rows(table["between_share"], max_rows(ax), what)
    share, total = table[["between_share", "total"]].to_numpy(float)[kept].T
    share = np.where(total > 0, share, np.nan)
    rows = labelled_rows(ax, table.index[kept])
    between = rows.ax.barh(rows.y, share, height=0.7, color=DARK)
    within = rows.ax.barh(rows.y, 1 - share, left=share, height=0.7, color=LIGHT)
    if len(kept):
        legend(rows.ax, [between, within], ["between models", "within models"])
    rows.margin(error, margin_labels(np.sqrt(total), np.sqrt(total)))
    rows.ax.set_xlim(0, 1)
    return finish(rows.ax, "Share of the coefficient's variance", note)


def plot_posterior(
    name: str, grid: Array, density: Array, mass_at_zero: float, ax: Axes | None = None
) -> Figure:
    """A coefficient's density where it is in the model, and a spike for where it is not."""
    ax = axes(ax)
    density = np.asarray(density, dtype=float)
    ax.fill_between(grid, density, color=DARK, alpha=0.15, linewidth=0)
    handles = ax.plot(grid, density, color=DARK)
    handles[0].sticky_edges.y.append(0)  # unlike a fixed limit, this suits a log axis too
    names = [f"in the model: {1 - mass_at_zero:.3f}"]
    if mass_at_zero >= 0.0005:
        # A mass is no density, so it gets its own scale, from 0 to 1.
        right = ax.twinx()
        ax.figure.sca(ax)
        right.set(ylim=(0, 1), ylabel="Probability of exactly 0")
        right.spines[["top", "left", "bottom"]].set_visible(False)
        # On a logarithmic x axis the spike lies infinitely far to the left.
        handles += right.plot(
            [0, 0], [0, mass_at_zero], "o-", c=RED, markevery=[1], clip_on=False, in_layout=False
        )
        names.append(f"left out, so exactly 0: {mass_at_zero:.3f}")
    ax.set_ylabel("Density")
    plain_ticks(ax)
    ax.yaxis.set_major_formatter("{x:g}")  # a common factor would sit where the legend is
    legend(ax, handles, names)
    return finish(ax, shorten(name, 44, lines=3))


def plot_comparison(
    coefs: pd.DataFrame,
    errors: pd.DataFrame,
    ax: Axes | None = None,
    label: str = "Coefficient",
    as_ratios: bool = False,
    lines: str = "",
) -> Figure:
    """Each fit's coefficients, one error either way, grouped by coefficient."""
    fits = coefs.shape[1]
    scores, what = _prominence(abs(coefs).max(axis=1), errors.max(axis=1), "errors")
    kept, note = highest_rows(scores, max_rows(ax), what)
    pitch = min(0.09 * (fits + 1), 24 / max(len(kept), 1))
    rows = labelled_rows(ax, coefs.index[kept], pitch=max(pitch, 0.2), above=0.13 * fits)
    handles = []
    for number, (coef, error) in enumerate(zip(coefs.to_numpy(float).T, errors.to_numpy(float).T)):
        low, x, high = exponentiate(coef[kept] + np.outer([-1, 0, 1], error[kept]), as_ratios)
        style = series_style(number)
        y = rows.y + (number + 1) / (fits + 1) - 0.5
        rows.ax.hlines(y, low, high, color=style["color"], linewidth=1.2)
        handles += rows.ax.plot(x, y, linestyle="", markersize=0.45 * rows.font, **style)
    for y in rows.y[::2]:
        rows.ax.axhspan(y - 0.5, y + 0.5, color="grey", alpha=0.08, linewidth=0, zorder=0)
    rows.no_effect(as_ratios)
    legend(rows.ax, handles, list(coefs.columns))
    return finish(rows.ax, label, lines, note)
