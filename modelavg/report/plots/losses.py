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
