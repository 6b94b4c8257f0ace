"""A Poisson likelihood with the fixed effects of some factors profiled out.

Given the coefficients, the effects make each level's fitted total equal its observed one. The
largest factor's have a closed form. The others' are found by Newton's method, whose every step is a
weighted regression on the dummies. By the Frisch-Waugh-Lovell theorem, the profile's information is
that of the columns less the same regression.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.engines.absorbed_effects import clear_rounding
from modelavg.engines.likelihood.group_effects import GroupEffects
from modelavg.engines.likelihood.predictors import Subsets
from modelavg.numerics.fixed_effects import FixedEffects, dummy_matrix
from modelavg.numerics.groups import along_last, renumbered
from modelavg.numerics.newton import Derivatives, Objective
from modelavg.numerics.qr import chunks

_MAX_STEPS, _MAX_ITERATIONS = 100, 20_000
_FEW_LEVELS = 50  # of a second factor, for which no iterations are needed
_BLOCK = 2**16  # models times rows that are worked at once
_MAX_KEPT = 2**22  # numbers that are remembered of the fitted models: 32 MB


def separated_rows(codes: Array, endog: Array) -> Array:
    """Mask of the zeros whose mean the effects can send to 0 while they move no other row's.

    `codes` is (n, factors). For two factors, let every row lead from its first level to its second,
    and a row with events back again: a row is separated unless some path returns.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    has_events, factors = endog != 0, [renumbered(f).astype(np.int32) for f in codes.T]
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
        dummies = dummy_matrix(codes, codes.max(axis=0) + 1)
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

    A vector by level holds the first factor's levels, and then the others'. Rows and levels lie
    along the last axis.
    """

    def __init__(self, codes: Array) -> None:
        self.levels = codes.max(axis=0) + 1
        self.matrix = dummy_matrix(codes, self.levels)
        self.n_first, self.n_levels = int(self.levels[0]), int(self.levels.sum())
        self._transposed = self.matrix.T
        #: (factors, n): each row's places in a vector by level.
        self.places = self.matrix.indices.reshape(codes.shape).T

    def sums(self, values: Array) -> Array:
        """D'v."""
        return along_last(self._transposed, values)

    def at(self, effects: Array) -> Array:
        """De: the sum of each row's effects."""
        return along_last(self.matrix, effects)

    def solve(self, weight: Array, sums: Array, errors: Array, totals: Array) -> Array:
        """For each of B weights, (D'WD)⁻ times its `sums`, (B, c, levels). `totals` is D'w.

        The first factor's block is diagonal, and is eliminated. Unless the rest is small, conjugate
        gradients solve it, to squared `errors`, (B, c), in the regression's own norm.
        """
        diagonal = np.where(totals > 0, totals, np.inf)
        if len(self.levels) == 1:
            return sums / diagonal[:, None]
        if not self._is_dense:
            return np.array(list(map(self._solve_iteratively, weight, sums, errors, diagonal)))
        first, (root, table, inverse) = self.n_first, self._dense_factors(weight, diagonal)
        effects = sums * root
        effects[..., first:] = (effects[..., first:] - effects[..., :first] @ table) @ inverse
        effects[..., :first] -= effects[..., first:] @ table.swapaxes(1, 2)
        return np.multiply(effects, root, out=effects)

    def variances(self, weight: Array, codes: Array) -> Array:
        """For each of B positive weights, d'(D'WD)⁻d for the dummies d of m rows, (B, m)."""
        if not self._is_dense:
            sample = self.places.T - (np.cumsum(self.levels) - self.levels)
            return np.array([FixedEffects(sample, each).variance(codes) for each in weight])
        root, table, inverse = self._dense_factors(weight, self.sums(weight))
        of_first, is_second = root[:, 0, codes[:, 0]], np.eye(self.levels[1])[codes[:, 1]]
        rest = is_second * root[..., self.n_first :] - table[:, codes[:, 0]] * of_first[..., None]
        return of_first**2 + np.sum(rest @ inverse * rest, axis=2)

    @property
    def _is_dense(self) -> bool:
        is_small = len(self.levels) == 2 and self.levels[1] <= _FEW_LEVELS
        return bool(is_small and self.levels.prod() <= 4 * self.places.shape[1])

    def _dense_factors(self, weight: Array, diagonal: Array) -> tuple[Array, Array, Array]:
        """The inverse roots of two factors' margins; their table, scaled by those; and the
        pseudo-inverse of the second factor's block, once the first is eliminated."""
        (first, second), root = self.levels, diagonal[:, None] ** -0.5
        cell = self.places[0] * second + (self.places[1] - first)
        cell = cell + first * second * np.arange(len(weight))[:, None]
        table: Array = np.bincount(cell.ravel(), weight.ravel(), len(weight) * first * second)
        table = table.reshape(-1, first, second)
        table *= root[..., :first].swapaxes(1, 2)
        table *= root[..., first:]
        overlap = table.swapaxes(1, 2) @ table
        overlap[~np.isfinite(overlap)] = 0.0
        values, vectors = np.linalg.eigh(np.eye(second) - overlap)
        values[values <= 1e-12] = np.inf
        return root, table, vectors / values[:, None] @ vectors.swapaxes(1, 2)

    @cached_property
    def _pattern(self) -> tuple[Array, Array, Array]:
        """The rows in order of their first level, and their other levels as a sparse matrix's."""
        order, others = np.argsort(self.places[0], kind="stable"), len(self.levels) - 1
        columns = (self.places[1:, order] - self.n_first).T.ravel()
        ends = np.append(0, np.cumsum(np.bincount(self.places[0]))) * others
        return order.repeat(others), columns, ends.astype(np.int32)

    def _solve_iteratively(
        self, weight: Array, sums: Array, errors: Array, diagonal: Array
    ) -> Array:
        from scipy.sparse import csr_array

        first, rest = slice(self.n_first), slice(self.n_first, None)
        sums, diagonal, (order, *pattern) = sums.T.copy(), diagonal[:, None], self._pattern
        effects, totals = sums / diagonal, np.where(diagonal < np.inf, diagonal, 0.0)
        cells = csr_array((weight.take(order), *pattern), (self.n_first, len(diagonal[rest])))
        transposed = cells.T

        def complement(vectors: Array) -> Array:
            """The other factors' cross-products, about their means in the first one's levels."""
            product = totals[rest] * vectors
            if len(self.levels) > 2:
                padded = np.pad(vectors, ((self.n_first, 0), (0, 0))).T
                product = np.column_stack([self.sums(weight * self.at(v))[rest] for v in padded])
            return product - transposed @ (cells @ vectors / diagonal[first])

        resid = sums[rest] - transposed @ effects[first]
        direction, effects[rest] = resid / diagonal[rest], 0.0
        size = np.sum(resid * direction, axis=0)
        for _ in range(_MAX_ITERATIONS):
            if not (running := size > errors).any():
                effects[first] -= cells @ effects[rest] / diagonal[first]
                return effects.T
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


class Profile(NamedTuple):
    """The best effects, given each of B linear predictors."""

    #: Σ w(yη − μ), the effects by level, and each row's weighted mean wμ.
    value: Array
    effects: Array
    fitted: Array


class PoissonEffects(GroupEffects):
    """`centre` takes from the columns their regression on the dummies, weighted by y.

    That leaves the likelihood as it is. The effects then barely move with the coefficients, and a
    direction that separates with their help separates without it, where `RowLimits` can see it.

    A model is a row of `index` and of `params`. A call takes no more of them than one of `parts`.
    """

    def __init__(self, codes: Array, endog: Array, weight: Array) -> None:
        separated, self.dummies = separated_rows(codes, endog), Dummies(codes)
        #: A resample may have separated rows, which then do not count.
        self.weight = weight * ~separated if separated.any() else weight
        self._events = endog if (self.weight == 1).all() else self.weight * endog
        self.totals = self.dummies.sums(self._events)
        #: The mean count, by which every tolerance goes.
        self._size = float(self._events.mean())
        #: The columns, (P, n), the offset, and the part of the likelihood with no parameter.
        self.columns, self.offset, self.constant = np.empty((0, len(endog))), np.empty(0), 0.0
        #: What centring takes from each column in each level.
        self._taken = np.empty((0, self.dummies.n_levels))
        self._start = np.zeros((1, self.dummies.n_levels))
        self._kept: dict[tuple[bytes, ...], Array] = {}
        self._room = _MAX_KEPT

    def parts(self, count: int) -> Iterator[slice]:
        """Slices over models, which are few enough to be worked at once."""
        return chunks(count, len(self.weight), _BLOCK)

    def centre(self, exog: Array, offset: Array) -> None:
        """Take these columns, changing them in place."""
        self.columns, self.offset = exog.T, offset
        (self._taken,) = self._regress(np.arange(exog.shape[1])[None], self._events[None], 1e-26)
        self.take_from(exog, self.dummies.matrix)
        self._start = self.profile(offset[None]).effects

    def take_from(self, exog: Array, dummies: Any) -> None:
        """Centre the columns of any rows in place."""
        total_weight = self.weight.sum()
        for column, effects in zip(exog.T, self._taken):
            column -= dummies @ effects
            clear_rounding(column, total_weight)

    def _moments(self, index: Array, weight: Array) -> tuple[Array, Array]:
        """X'WD and X'WX, without a whole copy of a model's columns."""
        (count, p), n = index.shape, weight.shape[1]
        sums, gram = np.empty((count, p, self.dummies.n_levels)), np.zeros((count, p, p))
        for part in chunks(p, weight.size, _BLOCK):
            sums[:, part] = self.dummies.sums(self.columns[index[:, part]] * weight[:, None])
        for rows in chunks(n, index.size, _BLOCK, 256):
            columns = self.columns[:, rows][index]
            gram += columns * weight[:, None, rows] @ columns.swapaxes(1, 2)
        return sums, gram

    def _regress(self, index: Array, weight: Array, error: float = 1e-18) -> Array:
        """The effects of each model's columns, (B, p, levels)."""
        sums, gram = self._moments(index, weight)
        errors = error * gram.diagonal(axis1=1, axis2=2)
        return self.dummies.solve(weight, sums, errors, self.dummies.sums(weight))

    def solved(self, by_level: Array, fitted: Array) -> Array:
        """(D'WD)⁻a. Times a, it is the variance of that sum of effects, given the coefficients."""
        totals = self.dummies.sums(fitted)
        errors = 1e-14 * _scaled_square(by_level, totals)[:, None]
        return self.dummies.solve(fitted, by_level[:, None], errors, totals)[:, 0]

    def influences(self, index: Array, params: Array, solved: Array, fitted: Array) -> Array:
        """Each row's influence on the coefficients, and last on that sum, (B, n, p + 1)."""
        within = self._within(index, params)
        on_coefficients = np.linalg.inv(within * fitted[:, None] @ within.swapaxes(1, 2)) @ within
        influences = np.hstack([on_coefficients, self.dummies.at(solved)[:, None]])
        return (influences * (self._events - fitted)[:, None]).swapaxes(1, 2)

    def _within(self, index: Array, params: Array) -> Array:
        """What the dummies leave of each model's columns, under the weights of its means."""
        within, explained = self.columns[index], self.explained(index, params)
        for j in range(index.shape[1]):
            within[:, j] -= self.dummies.at(explained[:, j])
        return within

    def _given_others(self, linear: Array, effects: Array) -> Profile:
        """The first factor's best effects, given the others'."""
        dummies, first = self.dummies, slice(self.dummies.n_first)
        totals, fitted = self.totals[first], dummies.at(effects)
        fitted += linear
        value = fitted @ self._events
        np.exp(fitted, out=fitted)
        fitted *= self.weight
        sums = dummies.sums(fitted)[:, first]
        ratio = np.divide(totals, sums, out=np.ones(sums.shape), where=totals > 0)
        for rows in chunks(len(self.weight), len(fitted)):
            fitted[:, rows] *= ratio.take(dummies.places[0, rows], axis=1)
        change, effects = np.log(ratio), effects.copy()
        effects[:, first] += change
        return Profile(value + (change - 1) @ totals, effects, fitted)

    def profile(self, linear: Array, start: Array | None = None, error: float = 1e-14) -> Profile:
        """The value is NaN if the effects do not settle."""
        start = self._start.repeat(len(linear), axis=0) if start is None else start
        best = self._given_others(linear, start)
        if len(self.dummies.levels) == 1:
            return best
        for _ in range(_MAX_STEPS):
            totals = self.dummies.sums(best.fitted)
            gradient = self.totals - totals
            gradient[:, : self.dummies.n_first] = 0.0
            decrement = _scaled_square(gradient, totals)
            if not (running := np.isfinite(best.value) & (decrement >= error * self._size)).any():
                return best
            errors = np.where(running, 1e-4 * decrement, np.inf)[:, None]
            step = self.dummies.solve(best.fitted, gradient[:, None], errors, totals)[:, 0]
            step[~running] = 0.0
            step /= np.maximum(abs(step).max(axis=1, keepdims=True) / 2, 1)
            # A short step is safe, and may gain less than the value's rounding error.
            trial = self._given_others(linear, best.effects + step)
            while (worse := (abs(step).max(axis=1) > 1e-2) & ~(trial.value >= best.value)).any():
                step[worse] /= 2
                trial = self._given_others(linear, best.effects + step)
            best = trial
        return best._replace(value=np.where(running, np.nan, best.value))

    def _linear(self, index: Array, params: Array) -> Array:
        """The linear predictors without the effects."""
        padded = np.zeros((len(index), len(self.columns)))
        np.put_along_axis(padded, index, params, axis=1)
        return padded @ self.columns + self.offset

    def at_fits(self, index: Array, params: Array) -> Profile:
        return self._given_others(self._linear(index, params), self.effects_of(index, params))

    def effects_of(self, index: Array, params: Array) -> Array:
        """The effects by level, which every prediction needs."""
        return self.remembered(
            b"effects", index, params, lambda *some: self.profile(self._linear(*some)).effects
        )

    def explained(self, index: Array, params: Array) -> Array:
        """The effects of each model's columns, (B, p, levels), under the weights of its means."""
        return self.remembered(
            b"columns",
            index,
            params,
            lambda *some: self._regress(some[0], self.at_fits(*some).fitted),
        )

    def remembered(
        self, name: bytes, index: Array, params: Array, compute: Callable[[Array, Array], Any]
    ) -> Array:
        """By model, what takes passes over the sample. It is kept while there is room."""
        keys = [(name, *map(np.ndarray.tobytes, model)) for model in zip(index, params)]
        new = [k for k, key in enumerate(keys) if key not in self._kept]
        fresh = dict(zip((keys[k] for k in new), compute(index[new], params[new]) if new else ()))
        if (size := sum(values.size + len(name) // 8 for values in fresh.values())) <= self._room:
            self._kept.update(fresh)
            self._room -= size
        return np.array([fresh[key] if key in fresh else self._kept[key] for key in keys])

    def objective(self, subsets: Subsets) -> Objective:
        # Each evaluation starts from the effects of the model's highest so far.
        index = subsets.columns[0]
        highest, starts = np.full(len(index), -np.inf), self._start.repeat(len(index), axis=0)

        def derivatives(models: Array, params: Array) -> Derivatives:
            parts = []
            for part in self.parts(len(models)):
                some = models[part]
                at, effects = self._derivatives(index[some], params[part], starts[some])
                higher = at.value > highest[some]
                highest[some[higher]], starts[some[higher]] = at.value[higher], effects[higher]
                parts.append(at)
            return Derivatives(*map(np.concatenate, zip(*parts)))

        return derivatives

    def _derivatives(self, index: Array, params: Array, start: Array) -> tuple[Derivatives, Array]:
        """And the effects."""
        value, effects, fitted = self.profile(self._linear(index, params), start, error=1e-8)
        (sums, gram), totals = self._moments(index, fitted), self.dummies.sums(fitted)
        # The residuals come last. Their regression is the step that the effects have yet to take.
        sums = np.hstack([sums, (self.totals - totals)[:, None]])
        errors = np.full(sums.shape[:2], 1e-14 * self._size)
        errors[:, :-1] = 1e-9 * gram.diagonal(axis1=1, axis2=2)
        errors[~np.isfinite(value)] = np.inf
        solved = self.dummies.solve(fitted, sums, errors, totals)
        explained = sums @ solved.swapaxes(1, 2)
        slopes = np.take_along_axis((self._events - fitted) @ self.columns.T, index, axis=1)
        hessian = (explained + explained.swapaxes(1, 2))[:, :-1, :-1] / 2 - gram
        value += self.constant + explained[:, -1, -1] / 2
        return Derivatives(value, slopes - explained[:, :-1, -1], hessian), effects + solved[:, -1]

    def scores(self, subsets: Subsets, params: Array) -> Array:
        index, scores = subsets.columns[0], np.empty((*params.shape, len(self.weight)))
        for part in self.parts(len(params)):
            resid = self._events - self.at_fits(index[part], params[part]).fitted
            np.multiply(self._within(index[part], params[part]), resid[:, None], out=scores[part])
        return scores.swapaxes(1, 2)

    def loglikes(self, subsets: Subsets, params: Array) -> Array:
        """The effects tie all the rows into one unit."""
        fits = (self.at_fits(subsets.columns[0][at], params[at]) for at in self.parts(len(params)))
        return self.constant + np.concatenate([at.value for at in fits])[:, None]


def _scaled_square(by_level: Array, totals: Array) -> Array:
    """About a'(D'WD)⁻a, from that matrix's diagonal."""
    return np.sum(by_level**2 / np.where(totals > 0, totals, np.inf), axis=1)
