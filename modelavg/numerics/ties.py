"""Times that differ only by round-off.

A time that is the difference of two ages or dates carries their rounding errors, which may be far
larger than its own. So the size of round-off is read from the times: they fall into clusters that
are tiny beside both their spread and the gaps between the clusters.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from modelavg._typing import Array

#: The most that round-off can be, as a share of the spread, in double and in single precision.
_DOUBLE, _SINGLE = 1e-8, 1e-3
#: Every real gap is at least this many times the largest that is round-off.
_CONTRAST = 30


class TimeGrid(NamedTuple):
    """The distinct times, rising, and how far from one of them a time may be and still equal it."""

    times: Array
    tolerance: float

    @classmethod
    def of(cls, *columns: Array) -> TimeGrid:
        """From columns of finite times on one clock. The least of a cluster stands for it."""
        distinct = np.unique(np.concatenate(columns))
        gaps = np.diff(distinct)
        spread = np.ptp(np.quantile(distinct, [0.1, 0.9], method="nearest"))
        most = spread * (_SINGLE if any(map(_is_single_precision, columns)) else _DOUBLE)
        sizes = np.sort(gaps)
        is_round_off = (sizes <= most) & (np.cumsum(sizes) <= spread / 10)
        # Among random gaps, the k least are each below 1/c of the next with a chance of c^-k.
        contrast = np.where(np.arange(len(sizes[1:])) == 0, _CONTRAST**2, _CONTRAST)
        round_off = sizes[:-1][is_round_off[:-1] & (contrast * sizes[:-1] <= sizes[1:])]
        times = distinct[np.append(True, gaps > round_off.max(initial=0))]
        tolerance = np.diff(times).min(initial=np.inf) / _CONTRAST
        return cls(times, float(min(most, tolerance)))

    def merged(self, column: Array) -> Array:
        """One of the columns that made the grid, with its ties exact."""
        return self.times[np.searchsorted(self.times, column, side="right") - 1]

    def snapped(self, times: Array) -> Array:
        """Other times, with those that are within round-off of the grid moved onto it."""
        nearest = self.times[np.searchsorted((self.times[1:] + self.times[:-1]) / 2, times)]
        epsilon = relative_precision(times)
        is_close = abs(times - nearest) <= np.maximum(self.tolerance, epsilon * abs(nearest))
        return np.where(is_close, nearest, times)


def relative_precision(values: Array) -> float:
    """The machine epsilon of the type that the values came from."""
    return float(np.finfo(np.float32 if _is_single_precision(values) else float).eps)


def _is_single_precision(values: Array) -> bool:
    """Whether they were float32, or are differences of such: their last 16 bits are all zero.

    Whole numbers, halves and the like are as short, but have not been rounded.
    """
    values = np.asarray(values, dtype=float)
    values = values[np.isfinite(values)]
    return not (np.frexp(values)[0] * 2**37 % 1).any() and bool((values * 256 % 1).any())
