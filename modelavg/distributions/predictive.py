"""A family's own distribution, mixed over models and over the uncertainty of the mean.

At one row, model k has weight w_k and a normal linear predictor with mean m_k and variance v_k:

    F(y) = sum_k w_k * integral of F(y | eta, theta_k) N(eta; m_k, v_k) d eta

The integral is by Gauss-Hermite quadrature. Each model gets as many nodes as it needs for an error
below 1e-8: a few where the mean is well known or the model is light, and hundreds where the
uncertainty of the mean dwarfs the noise. Past a ratio of about 40 in standard deviations the nodes
run out: the density then has ripples, and a quantile can be off by 1% of a standard deviation.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import LARGEST_COUNT, Frozen
from modelavg.distributions.normal import gauss_hermite
from modelavg.numerics.qr import chunks

_TOLERANCE = 1e-8
#: The error of a first, cheap look at a cdf, and how far from q it must then be to settle a count.
_COARSE, _MARGIN = 4e-5, 2e-4
_ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256, 1024, 4096, 16384)
_BLOCK = 2**15  # models times rows worked at once

#: From linear predictors and the other parameters, all of one shape, to their distributions.
Conditional = Callable[..., Frozen]


@dataclass(frozen=True)
class PredictiveMixture:
    """The predictive `RowDistributions` of K models at m rows. A row with a NaN gives NaN.

    Attributes
    ----------
    weights : (K,)
        The models' weights, which sum to 1.
    linear, linear_var : (K, m)
        The linear predictor and its variance. An infinite predictor is taken as certain.
    conditional : callable
        ``conditional(linear, *parameters)`` gives a `Frozen`.
    parameters : tuple of arrays
        Each broadcasts to (K, m). They are taken as known.
    divisor : float or (m,)
        For a discrete family, the observation is the count over this: a proportion or a rate.
    """

    weights: Array
    linear: Array
    linear_var: Array
    conditional: Conditional
    parameters: tuple[Array | float, ...] = ()
    divisor: Array | float = 1.0

    @property
    def is_discrete(self) -> bool:
        nowhere = np.zeros(0, dtype=int)
        linear, _, *parameters = self._components(nowhere, nowhere)
        return self.conditional(linear, *parameters).support.discrete

    def logpdf(self, x: Array) -> Array:
        return self._by_block(_Quadrature.logpdf, x, 0.0)

    def mass(self, x: Array) -> Array:
        return self._by_block(_Quadrature.mass, x, 0.0)

    def cdf(self, x: Array) -> Array:
        return self._by_block(_Quadrature.cdf, x, _TOLERANCE)

    def ppf(self, q: Array) -> Array:
        """A count's quantile needs the cdf in full only where that comes close to `q`."""
        if not self.is_discrete:
            return self._by_block(_Quadrature.ppf, q, _TOLERANCE)
        counts = self._by_block(partial(_Quadrature.ppf, margin=_MARGIN), q, _COARSE)
        close = np.isnan(counts)
        exact = self._by_block(_Quadrature.ppf, np.where(close, q, np.nan), _TOLERANCE)
        return np.where(close, exact, counts)

    def rvs(self, size: int, rng: np.random.Generator) -> Array:
        draws, rows = np.full((size, self.linear.shape[1]), np.nan), np.flatnonzero(self._defined())
        models = rng.choice(
            len(self.weights), (size, len(rows)), p=self.weights / self.weights.sum()
        )
        linear, sd, *parameters = self._components(models, rows)
        with np.errstate(all="ignore"):
            linear += sd * rng.standard_normal(sd.shape)
            draws[:, rows] = self.conditional(linear, *parameters).rvs(rng)
        return draws / self.divisor

    def _defined(self) -> Array:
        missing = np.isnan(self.linear) | np.isfinite(self.linear) & ~np.isfinite(self.linear_var)
        for values in (*self.parameters, self.divisor):
            missing |= np.isnan(values)
        return np.asarray(~missing.any(axis=0))

    def _components(self, models: Array, rows: Array) -> list[Array]:
        """The linear predictor, its standard deviation and the other parameters, at these pairs."""
        linear, variance, *parameters = (
            np.broadcast_to(values, self.linear.shape)[models, rows]
            for values in (self.linear, self.linear_var, *self.parameters)
        )
        return [linear, np.sqrt(np.where(np.isinf(linear), 0.0, variance)), *parameters]

    def _by_block(
        self, function: Callable[[_Quadrature, Array], Array], x: Array, negligible: float
    ) -> Array:
        """Apply `function` without the lightest models, whose total weight is `negligible`."""
        order = np.argsort(self.weights)
        models = order[np.cumsum(self.weights[order]) > negligible][::-1]
        weights = self.weights[models] / self.weights[models].sum()
        tolerance = max(negligible, _TOLERANCE) / np.clip(len(self.weights) * weights, 1e-300, 1)
        divisor = np.broadcast_to(self.divisor, self.linear.shape[1])
        result = np.full(x.shape, np.nan)
        points, rows = np.nonzero(~np.isnan(x) & self._defined())
        # Nodes far in the tails overflow and underflow by design.
        with np.errstate(all="ignore"):
            for part in chunks(len(rows), len(models), _BLOCK):
                block = points[part], rows[part]
                components = self._components(models, block[1][:, None])
                nodes = _quadrature(self.conditional, weights, tolerance, components)
                result[block] = function(_Quadrature(*nodes, divisor[block[1]]), x[block])
        return result


def _orders_needed(conditional: Conditional, tolerance: Array, components: list[Array]) -> Array:
    """Positions in `_ORDERS`.

    If one standard deviation of the predictor moves the distribution by r of its own, each node
    divides the error by 1 + 2 / r^2. A change in its spread counts as movement too.
    """
    linear, sd, *parameters = components
    (centre, low), r = conditional(linear, *parameters).centre_and_spread, np.zeros(linear.shape)
    for z in (-4, 4):
        moved, high = conditional(linear + z * sd, *parameters).centre_and_spread
        shift = np.abs(moved - centre) / np.sqrt(low) / np.sqrt(high)
        r = np.fmax(r, np.fmax(shift, 4 * np.abs(np.log(high / low))) / 4)
    needed = np.where(tolerance < 1, -np.log(tolerance) / np.log1p(2 / r**2), 1)
    return np.searchsorted(_ORDERS[:-1], needed)


def _quadrature(
    conditional: Conditional, weights: Array, tolerance: Array, components: list[Array]
) -> tuple[Conditional, Array, Array, list[Array]]:
    """Replace each normal predictor by its nodes. The components are (rows, models)."""
    orders = _orders_needed(conditional, tolerance, components)
    rules = (gauss_hermite(order, reach=8.5) for order in _ORDERS[: orders.max() + 1])
    nodes, node_weights = zip(*rules)
    lengths = np.array([len(rule) for rule in nodes])
    counts = lengths[orders].ravel()
    at = _ranges(lengths.cumsum()[orders].ravel() - counts, counts)
    linear, sd, *parameters = (values.repeat(counts) for values in components)
    weight = np.tile(weights, len(orders)).repeat(counts) * np.concatenate(node_weights)[at]
    arguments = [linear + sd * np.concatenate(nodes)[at], *parameters]
    return conditional, lengths[orders].sum(axis=1), weight, arguments


def _ranges(starts: Array, counts: Array) -> Array:
    """So many positions from each start, end to end."""
    return np.arange(counts.sum()) + (starts + counts - counts.cumsum()).repeat(counts)


class _Quadrature:
    """Finite mixtures end to end: `count[i]` nodes for row i, the heaviest model's first."""

    def __init__(
        self,
        conditional: Conditional,
        count: Array,
        weight: Array,
        arguments: list[Array],
        divisor: Array,
    ) -> None:
        self.conditional, self.count, self.weight = conditional, count, weight
        self.arguments, self.divisor, self.first = arguments, divisor, count.cumsum() - count
        self.nodes = conditional(*arguments)
        self.support, self.low = self.nodes.support, self.nodes.support.low
        self.high = np.broadcast_to(self.nodes.high, weight.shape)[self.first]

    @property
    def _inner(self) -> float:
        """A value in the support, to stand in for those that are not."""
        least = self.low if self.support.discrete else self.low + 1
        return float(np.clip(0.0, least, max(self.low, self.support.high - 0.5)))

    def _to_count(self, x: Array) -> Array:
        """For a discrete family, the count that `x` stands for, if need be up to rounding."""
        if not self.support.discrete:
            return x
        y = x * self.divisor
        return np.where(np.abs(y - np.round(y)) <= 1e-13 * np.abs(y), np.round(y), y)

    def logpdf(self, x: Array) -> Array:
        y = self._to_count(x)
        possible = np.isfinite(y) & (y >= self.low) & (y <= self.high)
        if self.support.discrete:
            possible &= y == np.floor(y)
        terms = self.nodes.logpdf(np.where(possible, y, self._inner).repeat(self.count))
        terms += np.log(self.weight)
        peak = np.maximum.reduceat(terms, self.first)
        peak[np.isinf(peak)] = 0
        total = np.add.reduceat(np.exp(terms - peak.repeat(self.count)), self.first)
        return np.where(possible, peak + np.log(total), -np.inf)

    def mass(self, x: Array) -> Array:
        _, _, discrete, at_low, at_high = self.support
        has_mass = discrete | (x == self.low) & at_low | (x == self.high) & at_high
        return np.where(has_mass, np.exp(self.logpdf(x)), 0.0) if has_mass.any() else 0.0 * has_mass

    def cdf(self, x: Array) -> Array:
        y = np.floor(self._to_count(x)) if self.support.discrete else x
        result = (y >= self.high).astype(float)
        inside = np.flatnonzero(np.isfinite(y) & (y >= self.low) & (y < self.high))
        result[inside] = self._cdf_at(y[inside], inside)
        return result

    def _cdf_at(self, y: Array, rows: Array) -> Array:
        """The cdf of some rows, which may repeat, at values inside the support."""
        count = self.count[rows]
        first = count.cumsum() - count
        at = _ranges(self.first[rows], count)
        nodes = self.conditional(*(values[at] for values in self.arguments))
        return np.minimum(np.add.reduceat(self.weight[at] * nodes.cdf(y.repeat(count)), first), 1)

    def ppf(self, q: Array, margin: float = 0.0) -> Array:
        low, high, _, at_low, at_high = self.support
        below = self.mass(np.full(len(q), low)) if at_low else 0.0
        above = self.mass(np.full(len(q), high)) if at_high else 0.0
        result = np.where(q < 1 - above, self.low, self.high)
        rows = np.flatnonzero((q > below) & (q < 1 - above))
        guess, sd = self._guess(q[rows], rows)
        if self.support.discrete:
            result[rows] = self._discrete_quantile(q[rows], rows, guess, margin)
        else:
            result[rows] = self._continuous_quantile(q[rows], rows, guess, sd)
        return result / self.divisor

    def _guess(self, q: Array, rows: Array) -> tuple[Array, Array]:
        """A gamma's or a normal's quantile, and its standard deviation.

        It has the moments of the heaviest node, which no wild model can spoil.
        """
        from scipy.special import gammaincinv, ndtri

        most = np.maximum.reduceat(self.weight, self.first).repeat(self.count)
        node = np.maximum.reduceat(np.arange(len(most)) * (self.weight == most), self.first)[rows]
        mean, sd = self.conditional(*(values[node] for values in self.arguments)).centre_and_spread
        if self.low != 0:
            return mean + sd * ndtri(q), sd
        shape = np.fmin(np.fmax((mean / sd) ** 2, 0.1), 1e30)
        return mean * gammaincinv(shape, q) / shape, mean / np.sqrt(shape)

    def _discrete_quantile(self, q: Array, rows: Array, guess: Array, margin: float) -> Array:
        """Steps that double until they pass the quantile, and then bisection. The result is NaN
        where the cdf comes within `margin` of `q` on the way."""
        below, above = np.full(len(q), self.low - 1), np.minimum(self.high[rows], LARGEST_COUNT)
        trial, step = np.clip(np.round(np.nan_to_num(guess)), self.low, above - 1), 1.0
        while len(left := np.flatnonzero(above - below > 1)):
            y = trial[left]
            cdf = self._cdf_at(y, rows[left])
            reached = cdf >= q[left] * (1 - 1e-14)
            above[left[reached]], below[left[~reached]] = y[reached], y[~reached]
            above[left[abs(cdf - q[left]) < margin]] = np.nan
            distance = np.minimum(step, np.floor((above - below)[left] / 2))
            trial[left], step = y + np.where(reached, -distance, distance), 2 * step
        return np.where(above >= LARGEST_COUNT, np.inf, above)

    def _continuous_quantile(self, q: Array, rows: Array, guess: Array, sd: Array) -> Array:
        """A root on scales where the cdf is nearly linear: probit against y, or against log y."""
        from scipy.optimize.elementwise import bracket_root, find_root
        from scipy.special import ndtri

        def value(t: Array, i: Array) -> Array:
            if self.low != 0:
                return np.clip(guess[i] + sd[i] * t, self.low, self.support.high)
            log_y = np.log(guess[i]) + np.minimum(sd[i] / guess[i], 3) * t
            return np.minimum(np.exp(np.clip(log_y, -700, 700)), self.support.high)

        def excess(t: Array, i: Array) -> Array:
            return np.clip(ndtri(self._cdf_at(value(t, i), rows[i])), -40, 40) - ndtri(q[i])

        roots = _secant(excess, len(q))
        if len(left := np.flatnonzero(np.isnan(roots))):
            bracket = bracket_root(excess, -0.3, 0.3, factor=4, args=(left,)).bracket
            tolerances = {"xatol": 1e-10, "fatol": 1e-10}
            roots[left] = find_root(excess, bracket, args=(left,), tolerances=tolerances).x
        return value(roots, np.arange(len(q)))


def _secant(function: Callable[[Array, Array], Array], count: int) -> Array:
    """Roots near 0 of `count` functions with slopes near 1; NaN where a few steps do not settle.

    It takes under half the evaluations of a search that keeps a bracket.
    """
    roots, rows, t = np.full(count, np.nan), np.arange(count), np.zeros(count)
    excess = function(t, rows)
    step = -excess
    for _ in range(6):
        t, before, excess = t + step, excess, function(t + step, rows)
        step = np.where(excess == 0, 0.0, step * excess / (before - excess))
        # The error after this step is about the product of the last two.
        settled = (abs(excess * before) < 1e-10) & (abs(step) < 1e-6)
        roots[rows[settled]] = (t + step)[settled]
        running = ~settled & (abs(step) < 10)
        rows, t, step, excess = rows[running], t[running], step[running], excess[running]
        if not len(rows):
            break
    return roots
