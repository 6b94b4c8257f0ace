"""Numerical derivatives of a design's columns in one raw variable.

The columns are the user's code, so they may be defined only on the sample's range, as splines are,
may bend sharply near 0, as logarithms do, and may jump.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from modelavg._typing import Array

_STEP, _LEAST_STEP = 1e-5, 1e-9  # in standard deviations
_RELATIVE_STEP = 1e-4  # of the value itself, if the variable keeps one sign
#: A slope is steep if it would cross its column's range this many times in a standard deviation.
_STEEP = 10


class ColumnSlopes:
    """Three-point differences for a variable that has the values `sample`."""

    def __init__(self, sample: Array) -> None:
        sample = sample[~np.isnan(sample)]
        self.low, self.high, self.sd = sample.min(), sample.max(), sample.std()
        one_sign = self.low >= 0 or self.high <= 0
        # At 0 itself, the step is far below the next value, as log(1 + x) needs.
        self.least_size = abs(sample[sample != 0]).min() / 100 if one_sign else np.inf

    def points(self, x: Array) -> Array:
        """`x` and two points near it, (3, m), which lie within the sample's range if `x` does."""
        step = _RELATIVE_STEP * np.maximum(abs(x), self.least_size)
        step = np.maximum(np.clip(step, _LEAST_STEP * self.sd, _STEP * self.sd), abs(np.spacing(x)))
        down, up = np.where(x - step < self.low, 2, -1), np.where(x + step > self.high, -2, 1)
        return np.array([x, x + down * step, x + up * step])

    def slopes(self, points: Array, values: Sequence[Array], extent: Array) -> Array:
        """The derivatives of columns that have these `values`, each (m, P), at the `points`.

        Beside a jump it is the slope on the smooth side, and NaN if neither side is smooth.
        `extent` holds the columns' ranges. In a row where the variable is missing, nothing moves.
        """
        moving = np.flatnonzero(((values[0] != values[1]) | (values[0] != values[2])).any(axis=0))
        x, order = points[0, :, None], np.argsort(points, axis=0)[..., None]
        first, middle, last = np.take_along_axis(points[..., None], order, axis=0)
        heights = np.take_along_axis(np.array([own[:, moving] for own in values]), order, axis=0)
        left, right = np.diff(heights, axis=0) / [middle - first, last - middle]
        parabola = left + (right - left) * ((x - first) + (x - middle)) / (last - first)

        gentle = np.where(abs(left) < abs(right), left, right)
        steep = np.maximum(abs(left), abs(right))
        is_rough = (steep * self.sd > _STEEP * extent[moving]) & (abs(gentle) < 0.7 * steep)
        one_sided = np.where(abs(gentle) < 0.01 * steep, gentle, np.nan)
        slopes = np.zeros(values[0].shape)
        slopes[:, moving] = np.where(np.isnan(x), 0.0, np.where(is_rough, one_sided, parabola))
        return slopes
