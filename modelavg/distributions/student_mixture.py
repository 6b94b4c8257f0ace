"""Finite mixtures of location-scale Student t distributions, many at once.

Rows are worked in blocks that fit the cache, with their continuous components of positive weight
packed end to end, so that point masses cost next to nothing. In large calls the t tail comes from
a table of quintics for each ``df``, many times faster than ``scipy.special.stdtr`` and within
about 1e-12 of it, relatively.

A quantile takes two steps. A binary search over the row's point masses finds the jump that holds
q, or else the gap between two jumps. In a gap the point masses add a constant, which leaves a
quantile of the continuous part. That is mirrored into the lower tail, where small probabilities
keep their digits, and found by Halley's method on log F, with bisection as the safeguard.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.central_quantiles import central_quantiles, is_worthwhile
from modelavg.numerics.qr import chunks

_EPS = float(np.finfo(float).eps)
_BLOCK = 2**15  # components worked at once
_NORMAL_DF = 1e100  # stands for infinity in the density, which it matches to the last bit
_KNOTS_PER_UNIT = 128  # of log(1 + |z|)
_KNOTS = 460  # up to |z| = 35, where the normal tail is about to underflow
_MAX_STEPS = 5000  # enough to bisect across all floats, one step in two


class RowDistributions(Protocol):
    """A distribution for each of m rows. Arguments and results have shape (g, m)."""

    @property
    def is_discrete(self) -> bool:
        """Whether all its values have a probability, and not only the limits of censoring."""

    def logpdf(self, x: Array) -> Array:
        """The log density or, for a discrete distribution, the log probability."""

    def mass(self, x: Array) -> Array:
        """P(X = x)."""

    def cdf(self, x: Array) -> Array:
        """P(X <= x)."""

    def ppf(self, q: Array) -> Array:
        """The least x with P(X <= x) >= q. A q of 0 or 1 gives that end of the support."""

    def rvs(self, size: int, rng: np.random.Generator) -> Array:
        """Independent draws, (size, m)."""


class StudentMixture(NamedTuple):
    """`RowDistributions` that are mixtures of K Student t distributions.

    A component of scale 0 is a point mass, which `logpdf` leaves out. One of infinite scale has
    half its mass at each infinity. A row with a NaN or a negative scale gives NaN.
    """

    #: (K,) or (m, K), with rows that sum to 1.
    weights: Array
    #: (m, K).
    loc: Array
    scale: Array
    #: (K,), where infinity means normal.
    df: Array

    @property
    def is_discrete(self) -> bool:
        return False

    def logpdf(self, x: Array) -> Array:
        return _by_block(_logpdf, x, self, passes=0)

    def mass(self, x: Array) -> Array:
        return _by_block(_mass, x, self, passes=0)

    def cdf(self, x: Array) -> Array:
        return _by_block(_cdf, x, self, passes=1)

    def ppf(self, q: Array) -> Array:
        weights, loc, scale, df = map(np.asarray, self)
        if weights.ndim > 1 or not is_worthwhile(loc.shape, df):
            return _by_block(_ppf, q, self, passes=4)
        quantiles = central_quantiles(q, weights, loc, scale, df)
        if len(left := np.flatnonzero(np.isnan(quantiles).any(axis=0))):
            rest = StudentMixture(weights, loc[left], scale[left], df)
            quantiles[:, left] = _by_block(_ppf, q[:, left], rest, passes=4)
        return quantiles

    def rvs(self, size: int, rng: np.random.Generator) -> Array:
        draws = np.empty((size, len(self.loc)))
        weights = np.broadcast_to(self.weights, self.loc.shape)
        for out, chances, loc, scale in zip(draws.T, weights, self.loc, self.scale):
            k = rng.choice(len(self.df), size, p=chances / chances.sum())
            out[:] = loc[k] + scale[k] * rng.standard_t(np.minimum(self.df[k], 1e12))
        return draws


class _StandardT:
    """Standard t distributions, one for each distinct ``df``; a ``kind`` is a position in them."""

    def __init__(self, df: Array, evaluations: int) -> None:
        self.normal = df > 1 / _EPS
        self.df = np.where(self.normal, _NORMAL_DF, df)
        self.log_peak = _log_density_at_zero(self.df)
        worthwhile = evaluations > 4 * _KNOTS * len(df) and not self.normal.all()
        self.table = self._tabulate() if worthwhile else None

    def logpdf(self, z: Array, kind: Array) -> Array:
        df = self.df[kind]
        return self.log_peak[kind] - (df + 1) / 2 * np.log1p(z * z / df)

    def score(self, z: Array, kind: Array) -> Array:
        """The derivative of the log density."""
        df = self.df[kind]
        return -(df + 1) * z / (df + z * z)

    def ppf(self, q: Array) -> Array:
        """Quantiles, a row for each q and a column for each kind."""
        from scipy.special import ndtri, stdtrit

        t = stdtrit(np.where(self.normal, 1.0, self.df), q[:, None])
        return np.where(self.normal, ndtri(q)[:, None], t)

    def tail(self, z: Array, kind: Array) -> Array:
        """P(T > |z|)."""
        z = np.abs(z)
        if self.table is None:
            return self._exact_tail(z, kind)
        position = np.minimum(np.log1p(z) * _KNOTS_PER_UNIT, _KNOTS)
        far = np.flatnonzero(position == _KNOTS)
        position[far] = 0
        cell = position.astype(np.intp)
        position -= cell
        cell += kind * _KNOTS
        tail = self.table[-1].take(cell)
        for coefficient in self.table[-2::-1]:
            tail *= position
            tail += coefficient.take(cell)
        np.exp(tail, out=tail)
        tail[far] = self._exact_tail(z[far], kind[far])
        return tail

    def _exact_tail(self, z: Array, kind: Array) -> Array:
        from scipy.special import ndtr, stdtr

        if self.normal.all():
            return ndtr(-z)
        if not self.normal.any():
            return stdtr(self.df[kind], -z)
        tail, t = ndtr(-z), ~self.normal[kind]
        tail[t] = stdtr(self.df[kind[t]], -z[t])
        return tail

    def _tabulate(self) -> Array:
        """Coefficients, (6, kinds * knots), of the log tail as quintics in log(1 + z)."""
        grid = np.expm1(np.arange(_KNOTS + 1) / _KNOTS_PER_UNIT)
        z, kind = np.meshgrid(grid, np.arange(len(self.df)))
        tail = self._exact_tail(z, kind)
        stretch = (1 + z) / _KNOTS_PER_UNIT
        slope = -np.exp(self.logpdf(z, kind)) / tail * stretch
        curvature = slope * (self.score(z, kind) * stretch - slope + 1 / _KNOTS_PER_UNIT)
        return _hermite_quintics(np.log(tail), slope, curvature).reshape(6, -1)


def _log_density_at_zero(df: Array) -> Array:
    from scipy.special import gammaln

    # For large df the two log-gammas cancel, and Stirling's series is exact to rounding.
    exact = gammaln((df + 1) / 2) - gammaln(df / 2) - np.log(df / 2) / 2
    series = np.polyval([17 / 112, -1 / 20, 1 / 24, -1 / 4], df**-2) / df
    return np.where(df < 50, exact, series) - np.log(2 * np.pi) / 2


def _hermite_quintics(value: Array, slope: Array, curvature: Array) -> Array:
    """Coefficients of the quintics on [0, 1] that match two derivatives at successive knots."""
    c0, c1, c2 = value[:, :-1], slope[:, :-1], curvature[:, :-1] / 2
    a = value[:, 1:] - c0 - c1 - c2
    b = slope[:, 1:] - c1 - 2 * c2
    c = curvature[:, 1:] / 2 - c2
    return np.array([c0, c1, c2, 10 * a - 4 * b + c, -15 * a + 7 * b - 2 * c, 6 * a - 3 * b + c])


@dataclass(frozen=True)
class _Packed:
    """Components of several mixtures end to end: ``count[i]`` of them for row i."""

    count: Array
    weight: Array
    loc: Array
    scale: Array
    kind: Array

    @classmethod
    def where(cls, mask: Array, weight: Array, loc: Array, scale: Array, kind: Array) -> _Packed:
        at = np.flatnonzero(mask)
        fields = (np.broadcast_to(a, mask.shape).ravel()[at] for a in (weight, loc, scale, kind))
        return cls(np.count_nonzero(mask, axis=1), *fields)

    def rows(self, keep: Array) -> _Packed:
        if keep.all():
            return self
        at = self.repeat(keep)
        return _Packed(
            self.count[keep], self.weight[at], self.loc[at], self.scale[at], self.kind[at]
        )

    def repeat(self, by_row: Array) -> Array:
        return by_row.repeat(self.count)

    def reduce(self, operation: np.ufunc, values: Array, empty: float) -> Array:
        result, filled = np.full(len(self.count), empty), self.count > 0
        result[filled] = operation.reduceat(values, (self.count.cumsum() - self.count)[filled])
        return result

    def sum(self, values: Array) -> Array:
        return self.reduce(np.add, values, 0.0)

    def min(self, values: Array) -> Array:
        return self.reduce(np.minimum, values, np.inf)

    def max(self, values: Array) -> Array:
        return self.reduce(np.maximum, values, -np.inf)

    def standardise(self, x: Array) -> Array:
        return (self.repeat(x) - self.loc) / self.scale


def _by_block(
    function: Callable[[Array, _Packed, _Packed, _StandardT], Array],
    x: Array,
    mixtures: StudentMixture,
    passes: int,
) -> Array:
    """Apply ``function(x, continuous part, point masses, t)`` to the rows that are defined."""
    weights, loc, scale, df = (np.asarray(a, dtype=float) for a in mixtures)
    x, weights = np.asarray(x, dtype=float), np.broadcast_to(weights, loc.shape)
    result = np.full(x.shape, np.nan)
    distinct, kind = np.unique(df, return_inverse=True)
    if not loc.size or not np.all(distinct > 0):
        return result
    # Far tails overflow and underflow by design, and the safeguards reject what is not finite.
    with np.errstate(all="ignore"):
        t = _StandardT(distinct, passes * len(x) * loc.size)
        defined = ((np.isfinite(loc) | (scale == np.inf)) & (scale >= 0) & (weights >= 0)).all(1)
        points, rows = np.nonzero(defined & ~np.isnan(x))
        for part in chunks(len(rows), loc.shape[1], _BLOCK):
            block = points[part], rows[part]
            w, m, s, kinds = weights[block[1]], loc[block[1]], scale[block[1]], kind
            if (infinite := s == np.inf).any():
                half, ends = (w * infinite).sum(axis=1, keepdims=True) / 2, np.ones((len(w), 2))
                w, kinds = np.hstack([w * ~infinite, half * ends]), np.append(kind, [0, 0])
                m, s = np.hstack([m, ends * [-np.inf, np.inf]]), np.hstack([s, 0 * ends])
            smooth = _Packed.where((w > 0) & (s > 0), w, m, s, kinds)
            masses = _Packed.where((w > 0) & (s == 0), w, m, s, kinds)
            result[block] = function(x[block], smooth, masses, t)
    return result


def _logpdf(x: Array, smooth: _Packed, masses: _Packed, t: _StandardT) -> Array:
    terms = t.logpdf(smooth.standardise(x), smooth.kind)
    terms += np.log(smooth.weight) - np.log(smooth.scale)
    peak = smooth.max(terms)
    peak[np.isinf(peak)] = 0
    return peak + np.log(smooth.sum(np.exp(terms - smooth.repeat(peak))))


def _mass(x: Array, smooth: _Packed, masses: _Packed, t: _StandardT) -> Array:
    return masses.sum(masses.weight * (masses.loc == masses.repeat(x)))


def _cdf(x: Array, smooth: _Packed, masses: _Packed, t: _StandardT) -> Array:
    return np.minimum(_continuous_cdf(x, smooth, t) + _mass_up_to(x, masses), 1.0)


def _continuous_cdf(x: Array, smooth: _Packed, t: _StandardT) -> Array:
    z = smooth.standardise(x)
    return smooth.sum(smooth.weight * np.abs((z > 0) - t.tail(z, smooth.kind)))


def _mass_up_to(x: Array, masses: _Packed) -> Array:
    return masses.sum(masses.weight * (masses.loc <= masses.repeat(x)))


def _ppf(q: Array, smooth: _Packed, masses: _Packed, t: _StandardT) -> Array:
    interior, continuous = (q > 0) & (q < 1), smooth.count > 0
    low, high = _enclosing_masses(q, interior, smooth, masses, t)
    below = q - _mass_up_to(low, masses)
    above = (1 - q) - masses.sum(masses.weight * (masses.loc >= masses.repeat(high)))
    # With no continuous part, a gap is left only if rounding keeps the total mass under q.
    at_infinity = masses.max(masses.loc) == np.inf
    x = np.where((continuous | at_infinity) & (above <= 0) & (below > 0), high, low)
    solve = interior & continuous & (low < high) & (below > 0) & (above > 0)
    if solve.any():
        part, sign = smooth.rows(solve), np.where(below <= above, 1.0, -1.0)[solve]
        mirrored = replace(part, loc=part.loc * part.repeat(sign))
        root = sign * _lower_quantile(np.minimum(below, above)[solve], mirrored, t)
        x[solve] = np.clip(root, low[solve], high[solve])
    x[_mass_up_to(np.full(len(q), -np.inf), masses) >= q] = -np.inf
    x[~interior] = np.nan
    x[q == 0] = np.where(continuous, -np.inf, masses.min(masses.loc))[q == 0]
    x[q == 1] = np.where(continuous, np.inf, masses.max(masses.loc))[q == 1]
    return x


def _enclosing_masses(
    q: Array, wanted: Array, smooth: _Packed, masses: _Packed, t: _StandardT
) -> tuple[Array, Array]:
    """The point masses next below and above the quantile; both the same if q is in a jump."""
    low, high = np.full(len(q), -np.inf), np.full(len(q), np.inf)
    while True:
        inside = (masses.loc > masses.repeat(low)) & (masses.loc < masses.repeat(high))
        first = masses.min(np.where(inside, masses.loc, np.inf))
        running = wanted & np.isfinite(first)
        if not running.any():
            return low, high
        middle = np.maximum(
            first, first / 2 + masses.max(np.where(inside, masses.loc, -np.inf)) / 2
        )
        x = masses.max(
            np.where(inside & (masses.loc <= masses.repeat(middle)), masses.loc, -np.inf)
        )
        continuous = np.zeros(len(q))
        continuous[running] = _continuous_cdf(x[running], smooth.rows(running), t)
        foot = continuous + _mass_up_to(np.nextafter(x, -np.inf), masses)
        low = np.where(running & (foot < q), x, low)
        high = np.where(running & (continuous + _mass_up_to(x, masses) >= q), x, high)


def _lower_quantile(mass: Array, part: _Packed, t: _StandardT) -> Array:
    """Solve F(x) = mass, where F need not reach 1 and ``mass`` is at most half its total."""
    low, x, high = _bracket(mass, part, t)
    # F is close to its quadratic over this distance, so such a step leaves an error near its cube.
    small = 2e-5 * part.min(part.scale)
    last: Array = np.full(len(x), np.inf)
    before_last = last
    result = np.full(len(x), np.nan)
    rows: Array = np.arange(len(x))
    for _ in range(_MAX_STEPS):
        excess, rounding, step = _halley_step(x, mass, part, t)
        low, high = np.where(excess < 0, x, low), np.where(excess < 0, high, x)
        settled = np.abs(step) <= small
        stuck = (np.abs(excess) <= rounding) | ~(np.nextafter(low, np.inf) < high)
        result[rows] = np.where(settled, x + step, x)
        running = ~(settled | stuck)
        if not running.any():
            break
        trusted = (low < x + step) & (x + step < high) & (np.abs(step) <= before_last / 2)
        moved = np.where(trusted, x + step, low / 2 + high / 2)
        state = (rows, mass, small, low, high, moved, np.abs(moved - x), last)
        rows, mass, small, low, high, x, last, before_last = (a[running] for a in state)
        part = part.rows(running)
    return result


def _bracket(mass: Array, part: _Packed, t: _StandardT) -> tuple[Array, Array, Array]:
    """The least and greatest of the components' quantiles, and a two-moment guess between them."""
    total = part.sum(part.weight)
    z = t.ppf(mass / total)[part.repeat(np.arange(len(mass))), part.kind]
    # The margin allows for the error of SciPy's t quantile.
    quantile, margin = part.loc + part.scale * z, 1e-6 * part.scale * (1 + np.abs(z))
    low, high = part.min(quantile - margin), part.max(quantile + margin)
    mean = part.sum(part.weight * part.loc) / total
    variance = part.sum(part.weight * (part.scale**2 + (part.loc - part.repeat(mean)) ** 2)) / total
    guess = mean + np.sqrt(variance) * part.sum(part.weight * z) / total
    return low, np.fmin(np.fmax(guess, low), high), high


def _halley_step(x: Array, mass: Array, part: _Packed, t: _StandardT) -> tuple[Array, Array, Array]:
    """F(x) - mass, its rounding error, and Halley's step for log F(x) = log mass."""
    z = part.standardise(x)
    tails = part.weight * t.tail(z, part.kind)
    # Whole weights are summed apart from tails, which alone place a quantile between two modes.
    excess = (part.sum(part.weight * ~np.signbit(z)) - mass) - part.sum(np.copysign(tails, z))
    densities = part.weight / part.scale * np.exp(t.logpdf(z, part.kind))
    density = part.sum(densities)
    score = part.sum(densities * t.score(z, part.kind) / part.scale) / density
    slope = density / (mass + excess)
    newton = -np.log1p(excess / mass) / slope
    step = newton / np.clip(1 + newton * (score - slope) / 2, 0.5, 2)
    return excess, 4 * _EPS * part.sum(tails), step
