"""Survival curves with their bands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from modelavg.report.plots.canvas import axes, finish, legend, plain_ticks, series_style, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_DASHES = ("-", "--", "-.", ":")


def plot_survival(
    curves: Sequence[pd.DataFrame],
    names: Sequence[str],
    time_name: str,
    as_steps: bool,
    note: str = "",
    ax: Axes | None = None,
) -> Figure:
    """Each curve has `survival`, `lower` and `upper`, by rising time."""
    ax, handles = axes(ax, (6.4, 4.6)), []
    step, drawstyle = ("post", "steps-post") if as_steps else (None, "default")
    for number, curve in enumerate(curves):
        colour, dashes = series_style(number)["color"], _DASHES[number % len(_DASHES)]
        band = curve.index, curve["lower"], curve["upper"]
        ax.fill_between(*band, step=step, color=colour, alpha=0.18, linewidth=0)  # type: ignore[arg-type]
        handles += ax.plot(
            curve.index, curve["survival"], dashes, drawstyle=drawstyle, color=colour, linewidth=1.8
        )
    if len(curves) > 1:
        legend(ax, handles, names)
    ax.set(ylabel="survival", ylim=(0, 1.02))
    ax.margins(x=0)
    plain_ticks(ax)
    return finish(ax, shorten(time_name, 60, lines=2), note)
