"""Each row's log density with its derivatives in the indices, and ways to get and combine them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.links import Curve

#: Balances truncation against rounding in a second difference, for an error near 1e-7.
_STEP = 2e-4


class RowDerivatives(NamedTuple):
    """Arrays of one shape, with the models first and the rows last. The caller may overwrite them.

    ``second[k, m]`` is given for k <= m, and may be left out where it is 0.
    """

    value: Array
    first: list[Array]
    second: dict[tuple[int, int], Array]

    def mapped(self, function: Callable[[Array], Array]) -> RowDerivatives:
        second = {pair: function(values) for pair, values in self.second.items()}
        return RowDerivatives(function(self.value), [*map(function, self.first)], second)


#: Takes an array for each index, which has a last axis of 1 if it is the same in every row.
RowDensity = Callable[..., RowDerivatives]
#: Takes the same, which it may overwrite, and gives the `first` derivatives alone.
RowScore = Callable[..., list[Array]]


def of_one_index(curve: Curve) -> RowDerivatives:
    return RowDerivatives(curve[0], [curve[1]], {(0, 0): curve[2]})


def _either_side(
    function: Callable[..., Array], indices: Sequence[Array], steps: Sequence[Any], *which: int
) -> Iterator[Array]:
    """The function a step ahead in the indices at `which`, and then a step behind."""
    for sign in (1, -1):
        yield function(*(x + sign * steps[k] if k in which else x for k, x in enumerate(indices)))


def by_differences(
    function: Callable[..., Array], indices: Sequence[Array], scales: Sequence[Any]
) -> RowDerivatives:
    """Central differences, with steps in proportion to `scales`."""
    indices = [np.asarray(index, dtype=float) for index in indices]  # never in single precision
    value, steps = function(*indices), [_STEP * scale for scale in scales]
    first, second, bends = [], {}, []
    for k, step in enumerate(steps):
        ahead, behind = _either_side(function, indices, steps, k)
        first.append((ahead - behind) / (2 * step))
        bends.append(ahead + behind - 2 * value)
        second[k, k] = bends[k] / step**2
    for k, m in combinations(range(len(steps)), 2):
        ahead, behind = _either_side(function, indices, steps, k, m)
        bend = ahead + behind - 2 * value
        second[k, m] = (bend - bends[k] - bends[m]) / (2 * steps[k] * steps[m])
    return RowDerivatives(value, first, second)


def slopes_by_differences(
    function: Callable[..., Array], indices: Sequence[Array], scales: Sequence[Any]
) -> tuple[Array, Array]:
    """The value, and its slope in each index."""
    steps, slopes = [1e-5 * scale for scale in scales], []
    for k, step in enumerate(steps):
        ahead, behind = _either_side(function, indices, steps, k)
        slopes.append((ahead - behind) / (2 * step))
    return function(*indices), np.array(slopes)


def chained(inner: RowDerivatives, outer: Curve) -> RowDerivatives:
    """h(inner), given h and its derivatives at the inner value."""
    value, slope, curvature = outer
    second = {
        (k, m): slope * inner.second.get((k, m), 0.0) + curvature * inner.first[k] * inner.first[m]
        for k in range(len(inner.first))
        for m in range(k, len(inner.first))
    }
    return RowDerivatives(value, [slope * first for first in inner.first], second)


def location_scale(
    error: Callable[[Array], Curve], y: Array, location: Array, log_scale: Array, is_density: bool
) -> RowDerivatives:
    """The log density or log tail of y = location + scale × error, in those two indices."""
    inverse = np.exp(-log_scale)
    z = (y - location) * inverse
    value, slope, curvature = error(z)
    by_scale, bend = -slope * z, slope + curvature * z
    if is_density:
        value, by_scale = value - log_scale, by_scale - 1
    second = {(0, 0): curvature * inverse**2, (0, 1): bend * inverse, (1, 1): bend * z}
    return RowDerivatives(value, [-slope * inverse, by_scale], second)


class RowSum:
    """A sum of log densities, each on some of the rows and with a sign. It is a `RowDensity`."""

    def __init__(self, nobs: int) -> None:
        self._nobs = nobs
        self._terms: list[tuple[Array, RowDensity, int]] = []

    def add(self, mask: Array, density: Callable[[Array], RowDensity], sign: int = 1) -> RowSum:
        """`density` gives the term for the rows at some positions."""
        if len(rows := np.flatnonzero(mask)):
            self._terms.append((rows, density(rows), sign))
        return self

    def __call__(self, *indices: Array) -> RowDerivatives:
        shape, count = (*np.broadcast(*indices).shape[:-1], self._nobs), len(indices)
        pairs = [(k, m) for k in range(count) for m in range(k, count)]
        # The value, the slopes and the curvatures lie in one array, so that they move at once.
        total = None if self._terms else np.zeros((1 + count + len(pairs), *shape))
        for rows, density, sign in self._terms:
            is_all = len(rows) == self._nobs
            some = (x if is_all or x.shape[-1] == 1 else x.take(rows, axis=-1) for x in indices)
            value, first, second = density(*some)
            parts = [value, *first, *(second.get(pair, 0.0) for pair in pairs)]
            term = np.empty((len(parts), *shape[:-1], len(rows) + (not is_all)))
            for out, part in zip(term, parts):
                np.multiply(part, sign, out=out[..., : len(rows)])
            if not is_all:  # the other rows take the 0 at the end
                term[..., -1], places = 0.0, np.full(self._nobs, len(rows))
                places[rows] = np.arange(len(rows))
                term = term.take(places, axis=-1)
            total = term if total is None else np.add(total, term, out=total)
        assert total is not None
        second = dict(zip(pairs, total[1 + count :]))
        return RowDerivatives(total[0], list(total[1 : 1 + count]), second)


def rows_of(known: Mapping[str, Any], rows: Array | slice) -> dict[str, Any]:
    """What is known of some of the rows."""
    return {name: values[rows] if np.ndim(values) else values for name, values in known.items()}
