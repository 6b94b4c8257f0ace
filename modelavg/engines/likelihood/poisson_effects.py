"""A Poisson likelihood with the fixed effects of some factors profiled out.

Given the coefficients, the effects make each level's fitted total equal its observed one. The
largest factor's have a closed form. The others' are found by Newton's method, whose every step is a
weighted regression on the dummies. By the Frisch-Waugh-Lovell theorem, the profile's information is
that of the columns less the same regression.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.engines.likelihood.group_effects import GroupEffects
from modelavg.engines.likelihood.predictors import Subsets
from modelavg.numerics.fixed_effects import FixedEffects
from modelavg.numerics.groups import indicators, renumbered
from modelavg.numerics.newton import Derivatives, Objective

_MAX_STEPS, _MAX_ITERATIONS = 100, 20_000
_FEW_LEVELS = 50  # of a second factor, for which no iterations are needed
_MAX_KEPT = 2**22  # numbers that are remembered of the fitted models: 32 MB


def separated_rows(codes: Array, endog: Array) -> Array:
    """Mask of the zeros whose mean the effects can send to 0 while they move no other row's.

    `codes` is (n, factors). For two factors, let every row lead from its first level to its second,
    and a row with events back again: a row is separated unless some path returns.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    has_events, factors = endog != 0, [renumbered(column) for column in codes.T]
    separated = np.any([np.bincount(f, has_events)[f] == 0 for f in factors], axis=0)
    for first, second in combinations(factors, 2):
        second = second + first.max() + 1
        ends = np.append(first, second[has_events]), np.append(second, first[has_events])
        graph = coo_array((np.ones(len(ends[0])), ends), shape=(second.max() + 1,) * 2)
        component = connected_components(graph, connection="strong")[1]
        separated |= component[first] != component[second]
    if len(factors) > 2 and not separated.all():
        separated[~separated] = _separated_jointly(codes[~separated], has_events[~separated])
    return separated


def _separated_jointly(codes: Array, has_events: Array) -> Array:
    """By a linear programme, among the zeros whose effects the rows with events leave open."""
    from scipy.optimize import linprog
    from scipy.sparse import eye_array, hstack

    codes = np.column_stack([renumbered(column) for column in codes.T])
    effects = FixedEffects(codes[has_events], None)
    separated = ~has_events & (abs(effects.at(codes, effects.null_vector)[:, 0]) > 1e-6)
    if count := int(separated.sum()):
        ones = np.ones((len(codes), 1))
        dummies = hstack([indicators(f, ones, f.max() + 1) for f in codes.T], format="csr")
        fixed = dummies[has_events]
        fixed.resize(fixed.shape[0], fixed.shape[1] + count)
        # Each of these zeros gains up to 1, if the effects fall by that much in its row.
        gains = linprog(
            np.append(np.zeros(dummies.shape[1]), -np.ones(count)),
            hstack([dummies[separated], eye_array(count)]),
            np.zeros(count),
            fixed,
            np.zeros(fixed.shape[0]),
            [(None, None)] * dummies.shape[1] + [(0, 1)] * count,
        ).x[-count:]
        separated[separated] = gains > 0.5
    return separated


class Dummies:
    """D, the dummies of the factors in `codes`, (n, factors), with the largest first.

    A vector by level holds the first factor's levels, and then the others'.
    """

    def __init__(self, codes: Array) -> None:
        levels = codes.max(axis=0) + 1
        self.n_first, self.n_levels = int(levels[0]), int(levels.sum())
        self._starts = np.cumsum(levels) - levels
        #: (factors, n): each row's places in a vector by level.
        self.places = self.places_of(codes)
        # The rows in order of their first level, which is the layout of a sparse matrix.
        self._order = np.argsort(codes[:, 0], kind="stable").repeat(len(levels) - 1)
        others = self.places[1:, np.argsort(codes[:, 0], kind="stable")] - self.n_first
        ends = np.cumsum([0, *np.bincount(codes[:, 0])]) * len(others)
        self._pattern = others.T.ravel().astype(np.int32), ends.astype(np.int32)

    def places_of(self, codes: Array) -> Array:
        return np.ascontiguousarray((codes + self._starts).T)

    def sums(self, values: Array, places: Array | None = None) -> Array:
        """D'v, on the sample's rows or on others."""
        places = self.places if places is None else places
        return np.sum([np.bincount(f, values, self.n_levels) for f in places], axis=0)

    def at(self, effects: Array, places: Array | None = None) -> Array:
        """De: the sum of each row's effects."""
        first, *others = self.places if places is None else places
        return sum((effects.take(f) for f in others), effects.take(first))

    def solve(self, weight: Array, sums: Array, errors: Array | float, totals: Array) -> Array:
        """(D'WD)⁻ times each column of `sums`. `totals` is D'w.

        The first factor's block is diagonal, and is eliminated. Conjugate gradients solve the rest,
        until each column's squared error, in the regression's own norm, is about its `errors`.
        """
        from scipy.sparse import csr_array

        first, rest = slice(self.n_first), slice(self.n_first, None)
        diagonal = np.where(totals > 0, totals, np.inf)[:, None]
        effects = sums / diagonal
        if len(self.places) == 1:
            return effects
        shape = self.n_first, self.n_levels - self.n_first
        if len(self.places) == 2 and shape[1] <= _FEW_LEVELS and np.prod(shape) <= 4 * len(weight):
            return self._solve_dense(weight, sums, shape)
        cells = csr_array((weight.take(self._order), *self._pattern), shape)
        transposed = cells.T

        def complement(vectors: Array) -> Array:
            """The other factors' cross-products, about their means in the first one's levels."""
            product = totals[rest, None] * vectors
            if len(places := self.places[1:]) > 1:
                padded = np.pad(vectors, ((self.n_first, 0), (0, 0))).T
                by_row = (weight * self.at(vector, places) for vector in padded)
                product = np.column_stack([self.sums(row, places)[rest] for row in by_row])
            return product - transposed @ (cells @ vectors / diagonal[first])

        resid = sums[rest] - transposed @ effects[first]
        direction, effects[rest] = resid / diagonal[rest], 0.0
        size = np.sum(resid * direction, axis=0)
        for _ in range(_MAX_ITERATIONS):
            if not (running := size > errors).any():
                effects[first] -= cells @ effects[rest] / diagonal[first]
                return effects
            image = complement(direction)
            curvature = np.sum(direction * image, axis=0)
            running &= curvature > 0
            length = np.divide(size, curvature, out=np.zeros(len(size)), where=running)
            effects[rest] += length * direction
            resid -= length * image
            before, size = size, running * np.sum(resid**2 / diagonal[rest], axis=0)
            direction = resid / diagonal[rest] + size / np.where(running, before, 1) * direction
        raise ValueError(
            f"The absorbed effects did not settle in {_MAX_ITERATIONS:,} iterations: few rows link "
            "the levels of one factor to those of another. Absorb fewer factors."
        )

    def _solve_dense(self, weight: Array, sums: Array, shape: tuple[int, int]) -> Array:
        """`solve` for two factors, where the second has few levels, by a pseudo-inverse."""
        cell = self.places[0] * shape[1] + (self.places[1] - self.n_first)
        cells = np.bincount(cell, weight, shape[0] * shape[1]).reshape(shape)
        first, second = (np.where(x > 0, x, np.inf) for x in (cells.sum(axis=1), cells.sum(axis=0)))
        shares, root = cells / first[:, None], second[:, None] ** -0.5
        values, vectors = np.linalg.eigh(np.eye(shape[1]) - root * (cells.T @ shares) * root.T)
        vectors, values = root * vectors[:, values > 1e-12], values[values > 1e-12]
        of_first, of_second = sums[: self.n_first], sums[self.n_first :]
        effects = vectors / values @ (vectors.T @ (of_second - shares.T @ of_first))
        return np.vstack([of_first / first[:, None] - shares @ effects, effects])


class Profile(NamedTuple):
    """The best effects, given a linear predictor."""

    #: Σ w(yη − μ), the effects by level, and each row's weighted mean wμ.
    value: float
    effects: Array
    fitted: Array


class PoissonEffects(GroupEffects):
    """`centre` takes from the columns their regression on the dummies, weighted by y.

    That leaves the likelihood as it is. The effects then barely move with the coefficients, and a
    direction that separates with their help separates without it, where `RowLimits` can see it.
    """

    def __init__(self, codes: Array, endog: Array, weight: Array) -> None:
        self.dummies = Dummies(codes)
        #: A resample may have separated rows, which then do not count.
        self.weight = weight * ~separated_rows(codes, endog)
        self._events = self.weight * endog
        self.totals = self.dummies.sums(self._events)
        #: The mean count, by which every tolerance goes.
        self._size = float(self._events.mean())
        #: The columns, (P, n), the offset, and the part of the likelihood with no parameter.
        self.columns, self.offset, self.constant = np.empty((0, len(endog))), np.empty(0), 0.0
        self._start = np.zeros(self.dummies.n_levels)
        self._kept: dict[tuple[bytes, ...], Array] = {}
        self._room = _MAX_KEPT

    def centre(self, exog: Array, offset: Array) -> Array:
        """Take these columns, changing them in place. Returns what each level took from them."""
        self.columns, self.offset = exog.T, offset
        taken = self.regress(self.columns, self._events, 1e-26)
        for column, effects in zip(self.columns, taken.T):
            column -= self.dummies.at(effects)
        self._start = self.profile(offset).effects
        return taken

    def regress(
        self, columns: Sequence[Array] | Array, weight: Array, error: float = 1e-18
    ) -> Array:
        """The effects of each column, (levels, p), under weights that sum to the `totals`."""
        sums, squares = np.empty((self.dummies.n_levels, len(columns))), np.empty(len(columns))
        for j, column in enumerate(columns):
            weighted = weight * column
            sums[:, j], squares[j] = self.dummies.sums(weighted), weighted @ column
        return self.dummies.solve(weight, sums, error * squares, self.totals)

    def _solved(self, by_level: Array, fitted: Array) -> Array:
        """(D'WD)⁻a."""
        error = 1e-14 * np.sum(by_level**2 / np.where(self.totals > 0, self.totals, np.inf))
        return self.dummies.solve(fitted, by_level[:, None], error, self.totals)[:, 0]

    def variance(self, by_level: Array, fitted: Array) -> float:
        """a'(D'WD)⁻a: the variance of a sum of the effects, given the coefficients."""
        return float(by_level @ self._solved(by_level, fitted))

    def influences(self, positions: Array, params: Array, by_level: Array, fitted: Array) -> Array:
        """Each row's influence on one model's coefficients, and last on that sum, (n, p + 1)."""
        within, at = self.columns[positions], self.dummies.at
        for column, effects in zip(within, self.explained(positions, params).T):
            column -= at(effects)
        on_coefficients = np.linalg.inv(within * fitted @ within.T) @ within
        on_sum = at(self._solved(by_level, fitted))
        return (np.vstack([on_coefficients, on_sum]) * (self._events - fitted)).T

    def _given_others(self, linear: Array, effects: Array) -> Profile:
        """The first factor's best effects, given the others'."""
        dummies, first = self.dummies, slice(self.dummies.n_first)
        index, totals, effects = linear + dummies.at(effects), self.totals[first], effects.copy()
        fitted = self.weight * np.exp(index)
        sums = np.bincount(dummies.places[0], fitted)
        ratio = np.divide(totals, sums, out=np.ones(len(sums)), where=totals > 0)
        change = np.log(ratio)
        effects[first] += change
        fitted *= ratio.take(dummies.places[0])
        return Profile(self._events @ index + totals @ (change - 1), effects, fitted)

    def profile(self, linear: Array, start: Array | None = None, error: float = 1e-14) -> Profile:
        """The value is NaN if the effects do not settle."""
        best = self._given_others(linear, self._start if start is None else start)
        if len(self.dummies.places) == 1:
            return best
        for _ in range(_MAX_STEPS):
            if not np.isfinite(best.value):
                break
            totals = self.dummies.sums(best.fitted)
            gradient = self.totals - totals
            gradient[: self.dummies.n_first] = 0.0
            decrement = np.sum(gradient**2 / np.where(totals > 0, totals, np.inf))
            if decrement < error * self._size:
                return best
            (step,) = self.dummies.solve(best.fitted, gradient[:, None], 1e-4 * decrement, totals).T
            step /= max(abs(step).max() / 2, 1)
            # A short step is safe, and may gain less than the value's rounding error.
            trial = self._given_others(linear, best.effects + step)
            while abs(step).max() > 1e-2 and not trial.value >= best.value:
                step /= 2
                trial = self._given_others(linear, best.effects + step)
            best = trial
        return best._replace(value=np.nan)

    def _model(self, positions: Array, params: Array) -> tuple[list[Array], Array]:
        """A model's columns, which are not copied, and its linear predictor without the effects."""
        columns, linear = [self.columns[j] for j in positions], self.offset.copy()
        for column, coefficient in zip(columns, params):
            linear += coefficient * column
        return columns, linear

    def profiles(self, index: Array, params: Array) -> Iterator[tuple[list[Array], Profile]]:
        """For each model: its columns, and its profile."""
        for positions, values in zip(index, params):
            columns, linear = self._model(positions, values)
            yield columns, self._given_others(linear, self.effects_of(positions, values))

    def effects_of(self, positions: Array, params: Array) -> Array:
        """One model's effects by level, which every prediction from it needs."""
        return self.remembered(
            ("effects", positions, params),
            lambda: self.profile(self._model(positions, params)[1]).effects,
        )

    def fitted(self, positions: Array, params: Array) -> Array:
        """One model's weighted means."""
        return next(self.profiles(positions[None], params[None]))[1].fitted

    def explained(self, positions: Array, params: Array) -> Array:
        """The effects of one model's columns, (levels, p), under the weights of its means."""
        columns = [self.columns[j] for j in positions]
        return self.remembered(
            ("columns", positions, params),
            lambda: self.regress(columns, self.fitted(positions, params)),
        )

    def remembered(self, arguments: tuple[Any, ...], compute: Callable[[], Array]) -> Array:
        """What takes passes over the sample, while there is room for it."""
        key = tuple(np.asarray(each).tobytes() for each in arguments)
        if (values := self._kept.get(key)) is None:
            values = compute()
            if (size := values.size + sum(map(len, key)) // 8) <= self._room:
                self._kept[key], self._room = values, self._room - size
        return values

    def objective(self, subsets: Subsets) -> Objective:
        def derivatives(models: Array, params: Array) -> Derivatives:
            parts = map(self._derivatives, subsets.columns[0][models], params)
            return Derivatives(*map(np.array, zip(*parts)))

        return derivatives

    def _derivatives(self, positions: Array, params: Array) -> tuple[float, Array, Array]:
        (columns, linear), p = self._model(positions, params), len(params)
        value, _, fitted = self.profile(linear, error=1e-8)
        if not np.isfinite(value):
            return np.nan, np.zeros(p), -np.eye(p)
        # The residuals come last. Their regression is the step that the effects have yet to take.
        sums, gram = np.empty((self.dummies.n_levels, p + 1)), np.empty((p, p))
        for j, column in enumerate(columns):
            weighted = fitted * column
            sums[:, j] = self.dummies.sums(weighted)
            gram[j:, j] = gram[j, j:] = [other @ weighted for other in columns[j:]]
        totals = self.dummies.sums(fitted)
        sums[:, p] = self.totals - totals
        errors = np.append(1e-9 * gram.diagonal(), 1e-14 * self._size)
        explained = sums.T @ self.dummies.solve(fitted, sums, errors, totals)
        resid = self._events - fitted
        gradient = np.array([column @ resid for column in columns]) - explained[:p, p]
        hessian = (explained[:p, :p] + explained[:p, :p].T) / 2 - gram
        return self.constant + value + explained[p, p] / 2, gradient, hessian

    def scores(self, subsets: Subsets, params: Array) -> Array:
        scores = np.empty((*params.shape, len(self.weight)))
        for out, (columns, at) in zip(scores, self.profiles(subsets.columns[0], params)):
            for j, effects in enumerate(self.regress(columns, at.fitted).T):
                out[j] = (columns[j] - self.dummies.at(effects)) * (self._events - at.fitted)
        return scores.swapaxes(1, 2)

    def loglikes(self, subsets: Subsets, params: Array) -> Array:
        """The effects tie all the rows into one unit."""
        values = [at.value for _, at in self.profiles(subsets.columns[0], params)]
        return self.constant + np.array(values)[:, None]
