"""The plot of methods' losses out of sample."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from modelavg.report.cells import format_column
from modelavg.report.plots.canvas import DARK, SKY, finish
from modelavg.report.plots.rows import highest_rows, labelled_rows, max_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_losses(table: pd.DataFrame, ax: Axes | None = None) -> Figure:
    """Each method's loss less the best method's, with two standard errors of that difference."""
    table = table.sort_values("loss", kind="stable")
    kept, note = highest_rows(-table["loss"], max_rows(ax), "methods with the lowest loss")
    loss, excess, error = table[["loss", "difference", "difference_se"]].to_numpy(float)[kept].T
    rows = labelled_rows(ax, table.index[kept], pitch=0.3, empty="methods")
    rows.ax.hlines(rows.y, excess - 2 * error, excess + 2 * error, color=SKY, linewidth=2)
    rows.ax.plot(excess, rows.y, "o", color=DARK, markersize=0.6 * rows.font)
    rows.margin("loss", format_column(loss))
    rows.guides()
    rows.reference(0)
    lines = "Lines span two standard errors of the difference either way."
    return finish(rows.ax, "Out-of-sample loss above the best method's", lines, note)
