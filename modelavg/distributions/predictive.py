"""A family's own distribution, mixed over models and over the uncertainty of the mean.

At one row, model k has weight w_k and a normal linear predictor with mean m_k and variance v_k:

    F(y) = sum_k w_k * integral of F(y | eta, theta_k) N(eta; m_k, v_k) d eta

The integral is by Gauss-Hermite quadrature. Each model gets as many nodes as it needs for an error
below 1e-8: a few where the mean is well known or the model is light, and hundreds where the
uncertainty of the mean dwarfs the noise. Past a ratio of about 40 in standard deviations the nodes
run out: the density then has ripples, and a quantile can be off by 1% of a standard deviation.

Over many models, the cdf and quantiles come from a `ModelGrid`, wherever its measured error allows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import LARGEST_COUNT, Frozen
from modelavg.distributions.model_grid import ModelGrid
from modelavg.distributions.normal import gauss_hermite
from modelavg.numerics.qr import chunks

_TOLERANCE = 1e-8
#: The grids that are tried in turn: degrees for the predictor, and for each parameter that varies.
_GRIDS = (6, 4), (12, 6), (24, 10)
#: A grid is tried on so many rows first, and on the others only if it serves half of those.
_PILOT_ROWS = 8
#: In a tail with less probability than this, a grid's tolerance falls in proportion.
_TAIL = 0.025
#: How many times its likely error a grid's cdf must lie from q, to be surely on that side.
_SAFETY = 20
#: The trials of a count's quantile that are aimed at it, before steps double.
_AIMED = 4
_ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256, 1024, 4096, 16384)
_BLOCK = 2**15  # models times rows worked at once

#: From linear predictors and the other parameters, all of one shape, to their distributions.
Conditional = Callable[..., Frozen]
_Method = Callable[["_Quadrature", Array], Array]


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
        return self._by_grids(_Quadrature.cdf, x)

    def ppf(self, q: Array) -> Array:
        return self._by_grids(_Quadrature.ppf, q)

    def rvs(self, size: int, rng: np.random.Generator) -> Array:
        draws, rows = np.full((size, self.linear.shape[1]), np.nan), np.flatnonzero(self._defined)
        models = rng.choice(
            len(self.weights), (size, len(rows)), p=self.weights / self.weights.sum()
        )
        linear, sd, *parameters = self._components(models, rows)
        with np.errstate(all="ignore"):
            linear += sd * rng.standard_normal(sd.shape)
            draws[:, rows] = self.conditional(linear, *parameters).rvs(rng)
        return draws / self.divisor

    @cached_property
    def _defined(self) -> Array:
        missing = np.isnan(self.linear) | np.isfinite(self.linear) & ~np.isfinite(self.linear_var)
        for values in (*self.parameters, self.divisor):
            missing |= np.isnan(values)
        return np.asarray(~missing.any(axis=0))

    @cached_property
    def _varying(self) -> list[bool]:
        """For each parameter, whether the models differ in it."""
        return [bool((np.ptp(np.atleast_2d(p), axis=0) > 0).any()) for p in self.parameters]

    def _components(self, models: Array, rows: Array) -> list[Array]:
        """The linear predictor, its standard deviation and the other parameters, at these pairs."""
        linear, variance, *parameters = (
            np.broadcast_to(values, self.linear.shape)[models, rows]
            for values in (self.linear, self.linear_var, *self.parameters)
        )
        return [linear, np.sqrt(np.where(np.isinf(linear), 0.0, variance)), *parameters]

    def _heavy_models(self, negligible: float) -> tuple[Array, Array]:
        """The models but the lightest, whose total weight is `negligible`, and their weights."""
        order = np.argsort(self.weights)
        models = order[np.cumsum(self.weights[order]) > negligible][::-1]
        return models, self.weights[models] / self.weights[models].sum()

    def _divisors(self, rows: Array) -> Array:
        return np.broadcast_to(self.divisor, self.linear.shape[1])[rows]

    def _by_block(self, function: _Method, x: Array, negligible: float) -> Array:
        """Apply `function` to the `_heavy_models`, each with its own nodes."""
        models, weights = self._heavy_models(negligible)
        result, tolerance = np.full(x.shape, np.nan), self._tolerances(weights)
        points, rows = np.nonzero(~np.isnan(x) & self._defined)
        # Nodes far in the tails overflow and underflow by design.
        with np.errstate(all="ignore"):
            for part in chunks(len(rows), len(models), _BLOCK):
                block = points[part], rows[part]
                components = self._components(models, block[1][:, None])
                nodes = _quadrature(self.conditional, weights, tolerance, components)
                result[block] = function(_Quadrature(*nodes, self._divisors(block[1])), x[block])
        return result

    def _by_grids(self, function: _Method, x: Array) -> Array:
        """Apply `function` on ever finer grids, and what they leave in doubt to the models."""
        result, left = np.full(x.shape, np.nan), np.where(self._defined, x, np.nan)
        models, weights = self._heavy_models(_TOLERANCE)
        for n_linear, n_other in _GRIDS:
            counts = [n_linear, *(n_other if varies else 1 for varies in self._varying)]
            wanted = ~np.isnan(left)
            if not wanted.any() or prod(counts) > 2 * len(models):
                break
            rows = np.flatnonzero(wanted.any(axis=0))
            rows = rows[:: len(rows) // _PILOT_ROWS + 1]
            if 2 * prod(counts) > self._nodes_needed(models, weights, rows):
                break
            pilot = wanted & np.isin(np.arange(x.shape[1]), rows)
            for some in (pilot, wanted & ~pilot):
                with np.errstate(all="ignore"):
                    for block, nodes in self._grids(models, weights, counts, some):
                        result[block] = function(nodes, x[block])
                if np.isnan(result[pilot]).mean() > 0.5:
                    break
            left[~np.isnan(result)] = np.nan
        return np.where(np.isnan(left), result, self._by_block(function, left, _TOLERANCE))

    def _nodes_needed(self, models: Array, weights: Array, rows: Array) -> float:
        """About how many a row takes without a grid."""
        components = self._components(models, rows[:, None])
        with np.errstate(all="ignore"):
            orders = _orders_needed(self.conditional, self._tolerances(weights), components)
        return float(np.median(np.take(_ORDERS, orders).sum(axis=1)))

    def _tolerances(self, weights: Array) -> Array:
        return _TOLERANCE / np.clip(len(self.weights) * weights, 1e-300, 1)

    def _grids(
        self, models: Array, weights: Array, counts: list[int], wanted: Array
    ) -> Iterator[tuple[tuple[Array, Array], _Quadrature]]:
        """Blocks of the `wanted` points and rows, each with its grids."""
        every = np.flatnonzero(wanted.any(axis=0))
        for rows in (every[part] for part in chunks(len(every), prod(counts), _BLOCK)):
            grid = ModelGrid.concatenate(
                ModelGrid.of(weights, self._components(models, rows[part, None]), counts)
                for part in chunks(len(rows), len(models), _BLOCK)
            )
            centre = [grid.centre[:, 0], grid.radius[:, 0], *grid.centre.T[1:]]
            orders = np.take(_ORDERS, _orders_needed(self.conditional, _TOLERANCE, centre))
            # A cdf that is a step would hide distant models on its plateau, and show no error.
            orders = np.maximum(orders, counts[0]) * ((orders <= counts[0]) | grid.has_converged)
            for order in np.unique(orders[orders > 0]).tolist():
                points, at = np.nonzero(wanted[:, rows] & (orders == order))
                for part in chunks(len(at), order * prod(counts[1:]), 2 * _BLOCK):
                    block = points[part], rows[at[part]]
                    weight, arguments, errors = grid.nodes(at[part], order)
                    count, flat = np.full(len(weight), weight.shape[1]), map(np.ravel, arguments)
                    nodes = self.conditional, count, weight.ravel(), list(flat)
                    yield block, _Quadrature(*nodes, self._divisors(block[1]), errors)


def _orders_needed(
    conditional: Conditional, tolerance: Array | float, components: list[Array]
) -> Array:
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
    """Finite mixtures end to end: `count[i]` nodes for row i.

    With the `error_weights` of a `ModelGrid`, a result is NaN if their error could matter.
    """

    def __init__(
        self,
        conditional: Conditional,
        count: Array,
        weight: Array,
        arguments: list[Array],
        divisor: Array,
        error_weights: Array | None = None,
    ) -> None:
        self.conditional, self.count, self.weight = conditional, count, weight
        self.arguments, self.divisor, self.first = arguments, divisor, count.cumsum() - count
        self.nodes, self.error_weights = conditional(*arguments), error_weights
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

    def _cdf_at(self, y: Array, rows: Array, q: Array | None = None) -> Array:
        """The cdf of some rows, which may repeat, at values inside the support. On a grid it is NaN
        unless the error is negligible, or too small to take it to the other side of `q`."""
        count = self.count[rows]
        at = _ranges(self.first[rows], count)
        by_node = self.conditional(*(values[at] for values in self.arguments)).cdf(y.repeat(count))
        cdf = np.clip(np.add.reduceat(self.weight[at] * by_node, count.cumsum() - count), 0, 1)
        if self.error_weights is None:
            return cdf
        q = cdf if q is None else q
        errors = by_node.reshape(-1, 1, self.error_weights.shape[1]) @ self.error_weights[rows]
        allowed = np.maximum(
            abs(cdf - q) / _SAFETY, _TOLERANCE * np.minimum(np.minimum(q, 1 - q) / _TAIL, 1)
        )
        return np.where(abs(errors).sum(axis=(1, 2)) <= allowed, cdf, np.nan)

    def ppf(self, q: Array) -> Array:
        low, high, _, at_low, at_high = self.support
        every, ones = np.arange(len(q)), np.ones(len(q))
        least = self._cdf_at(low * ones, every, q) if at_low else 0 * ones
        most = self._cdf_at(np.nextafter(high, low) * ones, every, q) if at_high else ones
        result = np.where(np.isnan(least + most), np.nan, np.where(q < most, self.low, self.high))
        rows = np.flatnonzero((q > least) & (q < most))
        solve = self._discrete_quantile if self.support.discrete else self._continuous_quantile
        result[rows] = solve(q[rows], rows, *self._heaviest_node(rows))
        return result / self.divisor

    def _heaviest_node(self, rows: Array) -> tuple[Array, Array]:
        """Its centre and spread, which no wild model can spoil."""
        most = np.maximum.reduceat(self.weight, self.first).repeat(self.count)
        node = np.maximum.reduceat(np.arange(len(most)) * (self.weight == most), self.first)[rows]
        return self.conditional(*(values[node] for values in self.arguments)).centre_and_spread

    def _guess(self, q: Array, mean: Array, sd: Array) -> tuple[Array, Array]:
        """The quantile and standard deviation of a gamma or a normal with about these moments."""
        from scipy.special import gammaincinv, ndtri

        if self.low != 0:
            return mean + sd * ndtri(q), sd
        shape = np.fmin(np.fmax((mean / sd) ** 2, 0.1), 1e30)
        return mean * gammaincinv(shape, q) / shape, mean / np.sqrt(shape)

    def _discrete_quantile(self, q: Array, rows: Array, mean: Array, sd: Array) -> Array:
        """A few steps as long as the guess says, then steps that double until they pass the
        quantile, and then bisection."""
        below, above = np.full(len(q), self.low - 1), np.minimum(self.high[rows], LARGEST_COUNT)
        guess, steps = self._guess(q, mean, sd)[0], 0
        trial = np.clip(np.round(np.nan_to_num(guess)), self.low, above - 1)
        while len(left := np.flatnonzero(above - below > 1)):
            y = trial[left]
            cdf = self._cdf_at(y, rows[left], q[left])
            reached = cdf >= q[left] * (1 - 1e-14)
            above[left[reached]], below[left[~reached]] = y[reached], y[~reached]
            above[left[np.isnan(cdf)]] = np.nan
            gap, steps = (above - below)[left], steps + 1
            if steps < _AIMED:
                distance = abs(guess[left] - self._guess(cdf, mean[left], sd[left])[0])
                distance = np.clip(np.ceil(np.nan_to_num(distance, posinf=0)), 1, gap - 1)
            else:
                distance = np.minimum(2.0 ** (steps - _AIMED), np.floor(gap / 2))
            trial[left] = y + np.where(reached, -distance, distance)
        return np.where(above >= LARGEST_COUNT, np.inf, above)

    def _continuous_quantile(self, q: Array, rows: Array, mean: Array, sd: Array) -> Array:
        """A root on scales where the cdf is nearly linear: probit against y, or against log y."""
        from scipy.optimize.elementwise import bracket_root, find_root
        from scipy.special import ndtri

        guess, sd = self._guess(q, mean, sd)

        def value(t: Array, i: Array) -> Array:
            if self.low != 0:
                return np.clip(guess[i] + sd[i] * t, self.low, self.support.high)
            log_y = np.log(guess[i]) + np.minimum(sd[i] / guess[i], 3) * t
            return np.minimum(np.exp(np.clip(log_y, -700, 700)), self.support.high)

        def excess(t: Array, i: Array) -> Array:
            return np.clip(ndtri(self._cdf_at(value(t, i), rows[i])), -40, 40) - ndtri(q[i])

        roots = _secant(excess, len(q))
        if self.error_weights is None and len(left := np.flatnonzero(np.isnan(roots))):
            # A beta or gamma of tiny shape can have more than q below the least float.
            roots[left[excess(np.full(len(left), -np.inf), left) > 0]] = -np.inf
            left = left[np.isnan(roots[left])]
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
