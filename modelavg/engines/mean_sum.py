"""Weighted sums of a model's mean over rows. Every effect is one, or the difference of two."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.engines.estimates import (
    BatchEstimator,
    CandidateFits,
    LinearEstimates,
    LinearIndices,
    PredictionRows,
)
from modelavg.numerics.chebyshev import ChebyshevRule, chebyshev_rule
from modelavg.numerics.qr import chunks

#: From the indices, (K, B, m): the mean, (B, m[, L]), and its slope in each index.
MeanFunction = Callable[[Array], tuple[Array, Array]]

_BLOCK, _ROWS = 2**15, 512  # models times rows that fit in the cache, and the rows among them
#: Where the models' log odds or log means have this standard deviation, all are evaluated.
_EXACT_REACH = 0.2
#: The least share of the other rows that is sampled.
_LEAST_CHANCE = 0.01
#: Two samples of more than this share of the rows would cost about as much as all of them.
_MOST_SAMPLED = 0.3
#: An expansion's greatest error in an average, or in its standard error, in standard errors.
_TOLERANCE = 1e-3
#: The numbers of nodes that are tried in place of the rows.
_NODES = 16, 24, 32, 48, 64, 96, 128, 192
#: The numbers that are tried in place of a curve's points, first on so many of the rows; and the
#: error that they may leave, as a share of the least value on the curve.
_CURVE_NODES, _PILOT_ROWS, _CURVE_TOLERANCE = (3, 8, 12, 16, 24, 32), 16, 1e-9

#: Rows with their weights, in pieces.
Sample = Sequence[tuple[PredictionRows, Array]]
#: A piece of an effect: the same rows under one or two settings, each with signed weights, and the
#: positions of the models in which that changes anything.
Piece = tuple[Sample, Array]


def index_blocks(params: Array, indices: LinearIndices) -> Iterator[tuple[slice, slice, Array]]:
    """The indices of the models with these whole parameter vectors, a block at a time."""
    (exog, offset), has_offset = indices, indices.offset.any()
    for rows in chunks(exog.shape[1], len(params), _BLOCK, _ROWS):
        columns = exog[:, rows].transpose(0, 2, 1)
        for models in chunks(len(params), len(exog) * columns.shape[2], _BLOCK):
            values = params[models] @ columns
            if has_offset:
                values += offset[:, None, rows]
            yield models, rows, values


class MeanSum(ABC):
    """Σ w_i μ(x_i) in each of some models, added up a piece of the rows at a time."""

    @abstractmethod
    def add(self, rows: PredictionRows, weights: Array, which: Array) -> None:
        """Add these rows to the sums of the models at the positions `which`."""

    def by_expansion(self, pieces: Sequence[Piece], weights: Array) -> LinearEstimates | None:
        """Nearly what `estimate` would be after adding these pieces, found more quickly; or None.

        It is accurate on average over the models, under their `weights`.
        """
        return None

    def shifted(
        self, sample: Sample, points: PredictionRows, which: Array
    ) -> LinearEstimates | None:
        """The sums over a `sample` whose rows all move as one row does from its first point to
        each of the `points`, side by side and exact to rounding; or None if there is no quick way.
        As in `add`, only the models at `which` are summed.
        """
        return None

    def along(self, shares: Array) -> MeanSum | None:
        """Sums at T points side by side, where each point's rows are a mix, with `shares`, (T, R),
        of those at R settings. It takes them from `join_settings`. None if there is no quick way.
        """
        return None

    @abstractmethod
    def estimate(self) -> LinearEstimates:
        """The sums and their variances by the delta method, by model and level."""


class IndexMeanSum(MeanSum):
    """For a mean that is a known function of linear indices, which gives the sum's gradient."""

    def __init__(
        self,
        estimator: BatchEstimator,
        models: Models,
        linear_indices: Callable[[PredictionRows], LinearIndices],
        mean_function: MeanFunction,
        n_levels: int,
    ) -> None:
        self.estimator, self.models = estimator, models
        self.linear_indices, self.mean_function = linear_indices, mean_function
        self.params = estimator.gather(models, lambda fits: [fits.padded(estimator.length)])[0]
        self.value = np.zeros((len(models), n_levels))
        self.gradient = np.zeros((*self.value.shape, estimator.length))

    def add(self, rows: PredictionRows, weights: Array, which: Array) -> None:
        if not len(which):
            return
        value, gradient = self._sums(self.params[which], self.linear_indices(rows), weights)
        with np.errstate(invalid="ignore"):  # limits of both signs
            self.value[which] += value
            self.gradient[which] += gradient

    def by_expansion(self, pieces: Sequence[Piece], weights: Array) -> LinearEstimates | None:
        """The sums are found twice, from two samples of the rows, and used if those agree."""
        if not np.isfinite(self.params).all():
            return None
        values, gradients = np.zeros((2, *self.value.shape)), np.zeros((2, *self.gradient.shape))
        for sides, which in pieces:
            if len(which):
                value, gradient = self._expansions(sides, self.params[which], weights[which])
                values[:, which] += value
                gradients[:, which] += gradient
        means, errors = [], []
        for loc, var, *_ in map(self._estimate, values, gradients):
            means.append(weights @ loc)
            errors.append(np.sqrt(weights @ (var + (loc - means[-1]) ** 2)))
        # Half their difference is about the error of their mean.
        if not (np.ptp([means, errors], axis=1) / 2 <= _TOLERANCE * errors[0]).all():
            return None
        return self._estimate(values.mean(axis=0), gradients.mean(axis=0))

    def _expansions(self, sides: Sample, params: Array, importance: Array) -> tuple[Array, Array]:
        """Two estimates of `_sums`, added over the sides; or their one exact value.

        On many rows the models that matter lie close together, so each one's sum is nearly the
        tangent at their centre. That is summed over every row. What remains is of the second
        order, and is summed over a sample: of each row with a chance that grows as its remainder
        does, up to 1, and then weighted by the inverse (Horvitz and Thompson 1952).
        """
        centre = np.average(params, axis=0, weights=importance)
        shifts, with_centre = params - centre, np.vstack([params, centre])
        variance = np.average(shifts**2, axis=0, weights=importance)
        every = [self.linear_indices(rows) for rows, _ in sides]
        reach = np.max([np.square(indices.exog) @ variance for indices in every], axis=(0, 1))
        chance = np.clip(reach / _EXACT_REACH**2, _LEAST_CHANCE, 1.0)
        if chance.mean() > _MOST_SAMPLED:
            sums = [self._sums(params, x, weights) for x, (_, weights) in zip(every, sides)]
            return np.sum([v for v, _ in sums], axis=0), np.sum([g for _, g in sums], axis=0)
        # The same samples serve all the sides, so that their errors cancel in a difference.
        samples, parts = _two_samples(chance), []
        for indices, (_, weights) in zip(every, sides):
            whole, slope = self._sums(centre[None], indices, weights)
            for drawn in samples:
                sample = LinearIndices(indices.exog[:, drawn], indices.offset[:, drawn])
                value, gradient = self._sums(with_centre, sample, (weights / chance)[drawn])
                rest = slope[0] - gradient[-1]
                parts.append(
                    (value[:-1] + whole - value[-1] + shifts @ rest.T, gradient[:-1] + rest)
                )
        values, gradients = (np.reshape(p, (len(sides), 2, *p[0].shape)) for p in zip(*parts))
        return values.sum(axis=0), gradients.sum(axis=0)

    def shifted(
        self, sample: Sample, points: PredictionRows, which: Array
    ) -> LinearEstimates | None:
        """If the rows differ only in their first index, the mean is a smooth function of one
        number, and Chebyshev nodes stand in for the rows at every point."""
        at, parts = self.linear_indices(points), []
        for rows, weights in sample:
            exog, offset = self.linear_indices(rows)
            if not np.allclose(exog[1:], at.exog[1:, :1], 1e-14, 0):
                return None
            parts.append((exog[0] - at.exog[0, 0], offset[0] - at.offset[0, 0], weights))
        exog, offset, weights = map(np.concatenate, zip(*parts))
        # A node gets a weight, and the weighted sum of the columns that the gradient needs.
        columns = weights[:, None] * np.column_stack([np.ones(len(exog)), exog])
        counts = [count for count in _NODES if count < len(exog)]
        each = max(len(exog) // 8, len(at.exog) ** 2 * len(points) * _NODES[0])
        value = np.zeros((len(self.value), len(points) * self.value.shape[1]))
        gradient = np.zeros((*value.shape, self.params.shape[1]))
        for models in (which[some] for some in chunks(len(which), each, _BLOCK)):
            deviations = self.params[models] @ exog.T + offset
            with np.errstate(all="ignore"):
                while counts:
                    part = self._at_nodes(self.params[models], at, deviations, columns, counts[0])
                    if part:
                        break
                    del counts[0]
            if not counts:
                return None
            value[models], gradient[models] = part
        return self._estimate(value, gradient)

    def along(self, shares: Array) -> MeanSum | None:
        return CurveSum(self, shares) if np.isfinite(self.params).all() else None

    def _at_nodes(
        self, params: Array, at: LinearIndices, deviations: Array, columns: Array, count: int
    ) -> tuple[Array, ...]:
        """`_sums` at T points, or nothing if `count` nodes are too few. The `deviations`, (B, m),
        are what the rows add to the points' first index."""
        rule = chebyshev_rule(count, at_ends=True)
        low, high = deviations.min(axis=1), deviations.max(axis=1)
        middle, radius = (high + low)[:, None] / 2, (high - low)[:, None] / 2
        indices = (params @ at.exog.swapaxes(1, 2) + at.offset[:, None])[..., None].repeat(count, 3)
        indices[0] += (middle + radius * rule.nodes)[:, None]
        mean, slopes = self.mean_function(indices.reshape(*indices.shape[:2], -1))
        mean = mean.reshape(*indices.shape[1:], -1).swapaxes(-1, -2)  # (B, T, L, nodes)
        slopes = slopes.reshape(*indices.shape, -1).swapaxes(-1, -2)
        if not rule.resolves(mean):
            return ()
        scaled = (deviations - middle) / np.where(radius > 0, radius, 1.0)
        weights = rule.weights(scaled, columns)[:, None]
        gradient = slopes[0] @ weights[..., 1:]
        gradient += np.sum(slopes @ weights[..., :1] * at.exog[:, None, :, None], axis=0)
        value = (mean @ weights[..., :1]).reshape(len(params), -1)
        return value, gradient.reshape(*value.shape, -1)

    def _sums(self, params: Array, indices: LinearIndices, weights: Array) -> tuple[Array, Array]:
        return _sums(self.mean_function, params, indices, weights)

    def estimate(self) -> LinearEstimates:
        return self._estimate(self.value, self.gradient)

    def _estimate(self, value: Array, gradient: Array) -> LinearEstimates:
        var, (scale, df) = np.empty_like(value), np.empty((2, len(value)))
        for positions, fits in self.estimator.batches(self.models):
            var[positions] = _quadratic_form(fits, gradient[positions])
            scale[positions], df[positions] = fits.scale, fits.df
        return LinearEstimates(value, var, scale, df)


def join_settings(settings: Sequence[PredictionRows]) -> PredictionRows:
    """The same rows under R settings, with a last axis for those."""
    exog, offset = zip(*((rows.exog.T, rows.offset) for rows in settings))
    return replace(settings[0], exog=np.array(exog).T, offset=np.array(offset).T)


class CurveSum(IndexMeanSum):
    """A point on a curve is one more parameter vector, for the columns at the first setting and
    for what the other settings change in them. Its indices are those of each setting in turn."""

    def __init__(self, total: IndexMeanSum, shares: Array) -> None:
        def indices(rows: PredictionRows) -> LinearIndices:
            settings = (
                replace(rows, exog=x.T, offset=o) for x, o in zip(rows.exog.T, rows.offset.T)
            )
            exog, offset = zip(*map(total.linear_indices, settings))
            columns = np.concatenate([x.swapaxes(1, 2) for x in exog])
            return LinearIndices(columns.swapaxes(1, 2), np.concatenate(offset))

        self.shares, n_levels = shares, len(shares) * total.value.shape[1]
        super().__init__(total.estimator, total.models, indices, total.mean_function, n_levels)

    def _sums(self, params: Array, indices: LinearIndices, weights: Array) -> tuple[Array, Array]:
        (n_points, n_settings), length = self.shares.shape, params.shape[1]
        exog = indices.exog.swapaxes(1, 2).reshape(n_settings, -1, length, len(weights))
        offset = indices.offset.reshape(n_settings, -1, 1, len(weights))
        # The offset is one more column, whose coefficient is 1.
        changes = np.concatenate([exog[1:] - exog[0], offset[1:] - offset[0]], axis=2)
        setting, column = np.nonzero(changes.any(axis=(1, 3)))
        columns = np.concatenate([exog[0], changes[setting, :, column].swapaxes(0, 1)], axis=1)
        to_params = np.eye(length + 1)[np.append(np.arange(length), column)]
        wide = np.column_stack([params, np.ones(len(params))]) @ to_params.T

        def sums_at(shares: Array, models: Array, rows: slice = slice(None)) -> Array:
            """By model, level and point: the sum, and then its gradient."""
            scale = np.column_stack([np.ones((len(shares), length)), shares[:, setting + 1]])
            moved = (wide[models, None] * scale).reshape(-1, scale.shape[1])
            some = LinearIndices(columns[..., rows].swapaxes(1, 2), offset[0, :, 0, rows])
            value, gradient = _sums(self.mean_function, moved, some, weights[rows])
            gradient = gradient * np.tile(scale, (len(models), 1))[:, None] @ to_params[:, :-1]
            sums = np.concatenate([value[..., None], gradient], axis=2)
            return sums.reshape(len(models), len(shares), -1, length + 1).swapaxes(1, 2)

        sums = np.empty((len(params), self.value.shape[1] // n_points, n_points, length + 1))
        left = np.arange(len(params))
        with np.errstate(invalid="ignore"):  # a mean may be infinite
            if n_settings == 2 and len(params) * len(weights) * n_points > 8 * _BLOCK:
                left = _fill_line(sums, sums_at, self.shares[:, 1])
            if len(left):
                sums[left] = sums_at(self.shares, left)
        sums = sums.swapaxes(1, 2).reshape(len(params), -1, length + 1)
        return sums[..., 0], sums[..., 1:]


def _fill_line(sums: Array, sums_at: Callable[..., Array], points: Array) -> Array:
    """Between two settings the sums are smooth in the share of the second, so Chebyshev nodes can
    stand in for the `points`. Each model takes as few as it needs. Gives those that are left."""
    middle, radius = (points.max() + points.min()) / 2, np.ptp(points) / 2
    left = np.arange(len(sums))
    for count in _CURVE_NODES:
        if count >= len(points) or not len(left):
            break
        rule = chebyshev_rule(count, at_ends=True)
        second = middle + radius * rule.nodes
        shares = np.column_stack([1 - second, second])
        to_points = chebvander((points - middle) / radius, count - 1) @ rule.transform
        if len(some := left[_is_resolved(rule, sums_at(shares, left, slice(_PILOT_ROWS)))]):
            at_nodes = sums_at(shares, some)
            sums[some] = to_points @ at_nodes
            left = np.setdiff1d(left, some[_is_resolved(rule, at_nodes)])
    return left


def _is_resolved(rule: ChebyshevRule, at_nodes: Array) -> Array:
    """By model: whether the series of the sums and of their gradients have died out. A gradient of
    0 never has, since rows at their limits may step between the nodes, both up and down."""
    resolved = np.ones(len(at_nodes), dtype=bool)
    for values in np.split(at_nodes, [1], axis=3):
        tail = abs(rule.transform[-2:] @ values).max(axis=(2, 3))
        resolved &= (tail < _CURVE_TOLERANCE * abs(values).max(axis=3).min(axis=2)).all(axis=1)
    return resolved


def _sums(
    mean_function: MeanFunction, params: Array, indices: LinearIndices, weights: Array
) -> tuple[Array, Array]:
    """The weighted sums of the mean and of its gradient, by model and level."""
    value: Array = np.empty(0)
    n_indices, _, length = indices.exog.shape
    # Most columns of most indices are zeros, if there are several.
    used: list[Any] = [slice(None) if n_indices == 1 else x.any(axis=0) for x in indices.exog]
    weighted = [x[:, at] * weights[:, None] for x, at in zip(indices.exog, used)]
    with np.errstate(all="ignore"):
        for models, rows, values in index_blocks(params, indices):
            mean, slopes = mean_function(values)
            mean = mean.reshape(*values.shape[1:], -1).transpose(2, 0, 1)
            slopes = slopes.reshape(*values.shape, -1).transpose(0, 3, 1, 2)
            if not value.size:
                value = np.zeros((len(mean), len(params)))
                gradient = np.zeros((*value.shape, length))
            value[:, models] += mean @ weights[rows]
            for slope, x, at in zip(slopes, weighted, used):
                gradient[:, models, at] += slope @ x[rows]
    return value.T, gradient.swapaxes(0, 1)


def by_origin(origins: Array, rows: PredictionRows) -> Iterator[tuple[Array, PredictionRows]]:
    """The positions of the models that share an origin, and the rows as measured from it."""
    distinct, which = np.unique(origins, axis=0, return_inverse=True)
    for number, origin in enumerate(distinct):
        yield np.flatnonzero(which.ravel() == number), replace(rows, exog=rows.exog - origin)


class CentredMeanSum(MeanSum):
    """For models that each measure the rows from an origin of their own."""

    def __init__(self, total: MeanSum, origins: Array) -> None:
        self.total, self.origins = total, origins

    def add(self, rows: PredictionRows, weights: Array, which: Array) -> None:
        for some, centred in by_origin(self.origins[which], rows):
            self.total.add(centred, weights, which[some])

    def by_expansion(self, pieces: Sequence[Piece], weights: Array) -> LinearEstimates | None:
        return None if self.origins.any() else self.total.by_expansion(pieces, weights)

    def shifted(
        self, sample: Sample, points: PredictionRows, which: Array
    ) -> LinearEstimates | None:
        return None if self.origins.any() else self.total.shifted(sample, points, which)

    def along(self, shares: Array) -> MeanSum | None:
        return None if self.origins.any() else self.total.along(shares)

    def estimate(self) -> LinearEstimates:
        return self.total.estimate()


def _two_samples(chance: Array) -> list[Array]:
    """Positions of rows drawn with these chances, at even steps through a fixed shuffle of them."""
    order = np.random.default_rng([len(chance), 1952]).permutation(len(chance))
    steps = (np.floor(start + np.cumsum(chance[order])) for start in (0.25, 0.75))
    return [order[np.diff(step, prepend=0) > 0] for step in steps]


def _quadratic_form(fits: CandidateFits, gradient: Array) -> Array:
    """g'Vg for gradients over the whole parameter vector, (B, L, P)."""
    slopes = np.take_along_axis(gradient, fits.index[:, None], axis=2)
    with np.errstate(all="ignore"):
        return np.maximum(np.sum(slopes @ fits.cov * slopes, axis=2), 0.0)
