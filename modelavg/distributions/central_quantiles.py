"""Quantiles of many mixtures of thousands of t distributions, in one or two passes over each.

This is for the usual case: no point masses, no far tail and no very small df. Then the cdf needs
only absolute accuracy, which a table of cubics gives with no logarithm or exponential. Halley's
method starts from the quantile of a few hundred components that stand for the rest.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.qr import chunks

_KNOTS, _REACH = 128, 40  # knots to a unit of z, and the units either side of 0
_CELLS = 2 * _KNOTS * _REACH + 1
_LEAST_DF, _LEAST_TAIL = 14, 1e-4  # with these the table's error moves a quantile by under 1e-8
_STAND_INS, _BLOCK = 256, 2**14
_LAST_STEP = 5e-4  # in standard deviations: it leaves an error near its cube


def is_worthwhile(shape: tuple[int, ...], df: Array) -> bool:
    """Whether mixtures of this shape, (m, K), and these degrees of freedom are served here."""
    is_large = shape[1] > 2 * _STAND_INS and shape[0] * shape[1] > 4 * _CELLS * len(np.unique(df))
    return bool(is_large and df.min() >= _LEAST_DF)


@lru_cache(maxsize=64)
def _taylor_table(df: float) -> Array:
    """The first four terms of the cdf's series about each knot, (4, cells), in steps of a knot."""
    from scipy.special import betaln, ndtr, stdtr

    z, inverse = np.linspace(-_REACH, _REACH, _CELLS), 1 / min(df, 1e16)
    cdf, spread = ndtr(z) if df > 1e15 else stdtr(df, z), 1 + z * z * inverse
    log_peak = np.log(inverse) / 2 - betaln(0.5, 0.5 / inverse)
    density = np.exp(log_peak - (1 / inverse + 1) / 2 * np.log1p(z * z * inverse))
    score = -(1 + inverse) * z / spread
    score_slope = -(1 + inverse) * (2 - spread) / spread**2
    terms = [cdf, density, density * score / 2, density * (score**2 + score_slope) / 6]
    return np.array(terms) / _KNOTS ** np.arange(4)[:, None]


def central_quantiles(q: Array, weights: Array, loc: Array, scale: Array, df: Array) -> Array:
    """The quantiles `q`, (g, m), of mixtures with `weights`, (K,), and `loc` and `scale`, (m, K).

    NaN where the case is not the usual one, or the steps do not settle.
    """
    from scipy.special import ndtri

    distinct, kind = np.unique(df, return_inverse=True)
    table = np.hstack([_taylor_table(float(each)) for each in distinct])
    zero = kind * _CELLS + _CELLS // 2
    few = np.searchsorted(np.cumsum(weights), (np.arange(_STAND_INS) + 0.5) / _STAND_INS)
    few, equal = np.minimum(few, len(weights) - 1), np.full(_STAND_INS, 1 / _STAND_INS)
    q = np.where(np.minimum(q, 1 - q) >= _LEAST_TAIL, q, np.nan)
    result = np.full(q.shape, np.nan)
    with np.errstate(all="ignore"):
        for rows in chunks(len(loc), len(weights), 16 * _BLOCK):
            every = _Mixtures(table, zero, weights, loc[rows], scale[rows])
            some = _Mixtures(table, zero[few], equal, every.loc[:, few], every.scale[:, few])
            for each, out in zip(q[:, rows], result[:, rows]):
                guess = some.solve(each, some.mean + some.sd * ndtri(each), 0.01)
                start = every.mean + (guess - some.mean) * every.sd / some.sd
                out[:] = every.solve(each, start, _LAST_STEP)
    return result


class _Mixtures:
    """`zero` is each component's place in the table at z = 0."""

    def __init__(self, table: Array, zero: Array, weights: Array, loc: Array, scale: Array) -> None:
        self.table, self.zero, self.weights = table, zero, weights
        self.loc, self.scale = np.ascontiguousarray(loc), np.ascontiguousarray(scale)
        self.rate = _KNOTS / self.scale
        self.mean = self.loc @ weights
        self.sd = np.sqrt(((self.loc - self.mean[:, None]) ** 2 + self.scale**2) @ weights)
        #: The distance over which the cdf is near a parabola. It is 0 if there is a point mass.
        self.width = _KNOTS / np.cbrt((self.rate * self.rate * self.rate) @ weights)
        self.is_usual = (self.width > 0) & (self.rate.min(axis=1) > 0)

    def solve(self, q: Array, start: Array, last_step: float) -> Array:
        x, result = start.copy(), np.full(len(q), np.nan)
        rows = np.flatnonzero(self.is_usual & np.isfinite(start))
        for _ in range(6):
            cdf, density, slope = self._derivatives(x, rows)
            newton = (q[rows] - cdf) / density
            bend = newton * slope / density
            x[rows] += np.clip(
                newton / np.clip(1 + bend / 2, 0.5, 2), -self.sd[rows], self.sd[rows]
            )
            settled = (abs(newton) < last_step * self.width[rows]) & (abs(bend) < 4 * last_step)
            result[rows[settled]] = x[rows[settled]]
            rows = rows[~settled & np.isfinite(x[rows])]
        return result

    def _derivatives(self, x: Array, rows: Array) -> Array:
        """The cdf and its first two derivatives, in each of `rows`."""
        derivatives = np.empty((3, len(rows)))
        for part in chunks(len(rows), len(self.weights), _BLOCK):
            rate, z = self.rate[rows[part]], x[rows[part], None] - self.loc[rows[part]]
            z *= rate
            knot = np.rint(np.clip(z, -(_CELLS // 2), _CELLS // 2, out=z))
            z -= knot
            cell = knot.astype(np.intp)
            cell += self.zero
            c0, c1, c2, c3 = (terms.take(cell, mode="clip") for terms in self.table)
            # Horner's rule, for the cubic and then for its derivatives.
            c3 *= z
            c2 += c3
            c1 += c2 * z
            c0 += c1 * z
            c2 += c3
            c1 += c2 * z
            c2 += c3
            c1 *= rate
            c2 *= rate
            c2 *= rate
            derivatives[:, part] = c0 @ self.weights, c1 @ self.weights, 2 * (c2 @ self.weights)
        return derivatives
