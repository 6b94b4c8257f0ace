"""What every plot shares: colours, axes, legends, notes, and literal text."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from modelavg.report.cells import plain
from modelavg.report.layout import width, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

DARK, LIGHT, SKY, RED, GREY = "#0072B2", "#E69F00", "#56B4E9", "#D55E00", "#8C8C8C"
_COLOURS = (DARK, RED, "#009E73", "#CC79A7", LIGHT, SKY, "#555555")
_MARKERS = "osD^vPX<>*"
FONT = 9.0
_CJK_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Noto Sans SC", "Source Han Sans SC"),
    *("Microsoft YaHei", "SimHei", "PingFang SC", "Hiragino Sans GB", "Heiti TC"),
    *("WenQuanYi Zen Hei", "WenQuanYi Micro Hei", "Arial Unicode MS", "Droid Sans Fallback"),
)


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.0)) -> Axes:
    """The caller's axes, or new ones on a figure of `size` inches."""
    from matplotlib.axes import Axes

    if ax is None:
        import matplotlib.pyplot as plt

        # Through pyplot, so that plt.show() and plt.savefig() find it.
        ax = plt.figure(figsize=size, layout="constrained").add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
    if not isinstance(ax, Axes):
        raise TypeError(
            f"ax must be one matplotlib Axes, not {type(ax).__name__}. "
            "Take it from fig, ax = plt.subplots(), or leave it out."
        )
    return ax


def literal_text(*texts: str) -> dict[str, Any]:
    """Text properties under which `texts` are drawn as they are, Chinese included."""
    from matplotlib import font_manager, rcParams

    properties: dict[str, Any] = {"parse_math": False, "usetex": False}
    if any(width(c) == 2 for text in texts for c in text):
        installed = {font.name for font in font_manager.fontManager.ttflist}
        fallback = [name for name in _CJK_FONTS if name in installed][:1]
        properties["fontfamily"] = [*rcParams["font.family"], *fallback]
    return properties


def shorten(name: object, room: int, lines: int = 1) -> str:
    """A name on at most `lines` lines. What does not fit is cut from its middle."""
    text = plain(name)
    wrapped, kept = wrap(text, room), room * lines // 2
    while len(wrapped) > lines:
        kept = min(kept, len(text) // 2) - 1
        wrapped = wrap(f"{text[:kept]}…{text[-kept:]}", room)
    return "\n".join(wrapped)


def series_style(number: int) -> dict[str, Any]:
    """A colour and a marker for the `number`th of several series."""
    return {"color": _COLOURS[number % len(_COLOURS)], "marker": _MARKERS[number % len(_MARKERS)]}


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[object]) -> None:
    """A legend above the axes, where it can hide nothing."""
    labels = [shorten(name, 44, lines=2) for name in names]
    longest = max((width(line) for label in labels for line in label.split("\n")), default=0)
    room = min(66, int(ax.bbox.width / ax.figure.dpi * 15))  # characters
    one_row = sum(width(label) + 6 for label in labels) <= room
    columns = max(1, len(labels) if one_row else room // (longest + 7))
    # Filled in afterwards, since matplotlib skips a label that starts with an underscore.
    box = ax.legend(
        handles,
        [" "] * len(labels),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        frameon=False,
        fontsize=FONT,
        borderaxespad=0.1,
        labelspacing=0.25,
        columnspacing=1.2,
        handlelength=1.5,
    )
    for text, label in zip(box.get_texts(), labels):
        text.set(text=label, **literal_text(label))
    # A title that the user adds rises above a top axis, though not above a legend.
    spacer = ax.secondary_xaxis("top", functions=(np.positive, np.positive))
    spacer.tick_params(which="both", top=False, labeltop=False)
    spacer.set_ticks([])
    spacer.spines["top"].set_visible(False)
    lines = [1 + label.count("\n") for label in labels]
    height = max(sum(column) for column in np.array_split(np.array(lines, int), columns))
    spacer.set_xlabel("\n".join(" " * height), fontsize=FONT, linespacing=1.5)


def plain_ticks(ax: Axes) -> None:
    """Give the x axis few and short tick labels, whatever the units."""
    if ax.get_xscale() == "linear":  # other scales have ticks of their own
        ax.locator_params(axis="x", nbins=6, steps=[1, 2, 5, 10])
        ax.ticklabel_format(axis="x", scilimits=(-3, 5))


def ratio_ticks(ax: Axes) -> None:
    """Make the x axis logarithmic, with ticks such as 0.5, 1 and 2."""
    from matplotlib import ticker

    ax.set_xscale("log")
    low, high = ax.get_xlim()
    if high / low < 8:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    elif high / low < 2000:
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_locator(ticker.NullLocator())


def whole_ticks(ax: Axes) -> None:
    """Put the ticks of the x axis on whole numbers."""
    if ax.get_xscale() == "linear":
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)


def finish(ax: Axes, xlabel: str, *notes: str) -> Figure:
    """Label the x axis, put the notes under it, and return the whole figure."""
    ax.set_xlabel(xlabel, **literal_text(xlabel))
    lines = [line for note in notes if note for line in wrap(plain(note), 72)]
    if lines:
        ax.annotate(
            "\n".join(lines),
            (0.5, 0),
            xycoords=ax.xaxis.label,
            xytext=(0, -5),
            textcoords="offset points",
            ha="center",
            va="top",
            fontsize=FONT - 1,
            **literal_text(*lines),
        )
    figure = ax.figure
    while figure.figure is not figure:  # out of any subfigures
        figure = figure.figure
    # A notebook shows a cell's value and then every open figure, so this one would appear twice.
    vars(figure)["_repr_mimebundle_"] = partial(_close_if_inline, figure)
    return cast("Figure", figure)


def _close_if_inline(figure: Any, **formats: object) -> None:
    """IPython calls this as it shows the figure, and then falls back on its own picture."""
    import matplotlib.pyplot as plt

    if "inline" in plt.get_backend():
        plt.close(figure)
