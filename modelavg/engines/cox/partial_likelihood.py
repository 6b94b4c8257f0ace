"""Cox's partial likelihood, with Efron's ties, on many column subsets of one design."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from modelavg._typing import Array
from modelavg.engines.cox.monotone import MonotoneLimits
from modelavg.engines.cox.risk_sets import Hazards, RiskSets
from modelavg.numerics.newton import Derivatives, Maximum, Outcome, maximize
from modelavg.numerics.plain_newton import PlainMaxima, PlainNewton, Shortcut
from modelavg.numerics.products import ColumnProducts
from modelavg.numerics.qr import chunks
from modelavg.numerics.separation import Limit

_BLOCK = 2**15  # models times columns times rows worked at once
#: Up to so many columns, the full model is fitted to guide the others.
_MOST_COLUMNS = 100


class PartialLikelihood:
    """The partial likelihood of any subsets of the columns of ``exog``, (n, P), centred and scaled.

    ``weight`` holds positive case weights; tied events share their mean weight, as in R's coxph.
    In every method ``index``, (B, p), holds the models' columns and ``params`` their coefficients.
    """

    def __init__(self, exog: Array, risk_sets: RiskSets, weight: Array, offset: Array) -> None:
        self.risk_sets, self.weight = risk_sets, weight
        self.x = ColumnProducts(exog, np.ones(len(weight)))
        self._offset = offset if offset.any() else None
        self.event_weight = risk_sets.tie_means(weight[risk_sets.rows])
        self._observed = np.bincount(risk_sets.rows, weight[risk_sets.rows], len(weight))

    def _predictor(self, index: Array, params: Array) -> Array:
        eta = self.x.times(index, params)
        return eta if self._offset is None else np.add(eta, self._offset, out=eta)

    def with_events_times(self, factor: Array) -> PartialLikelihood:
        """Each event's term times a `factor` of 0 or more, which tied events share."""
        other = copy.copy(self)
        other.event_weight, other._observed = self.event_weight * factor, self._observed.copy()
        other._observed[self.risk_sets.rows] *= factor
        return other

    def fit(self, index: Array, start: Array | None = None) -> Maximum:
        if start is None and index.shape == (1, len(self.x.columns)):
            return Maximum(*map(np.copy, self._full_maximum))
        if index.size and (len(index) > 1 or start is not None) and self._full is not None:
            full, information = self._full
            among = information[index[:, :, None], index[:, None]]
            if start is None:
                start = np.linalg.solve(among, (information @ full)[index, None])[..., 0]
            start = PlainNewton(partial(self._slopes, index)).approach(start, -among)
        return self._maximize(index, start)

    @property
    def is_regular(self) -> bool:
        return self._full is not None

    def fit_together(self, present: Array, start: Array, with_cov: bool) -> PlainMaxima:
        """Masks of the columns, if the likelihood `is_regular`."""
        every = np.broadcast_to(np.arange(present.shape[1]), present.shape)
        slopes = partial(self._slopes, every)
        shortcut = Shortcut(slopes, slopes, partial(self._objective, every))
        newton = PlainNewton(lambda models, params: self._among(present[models], params))
        return (newton.maximize if with_cov else newton.locate)(start, present, shortcut)

    def _among(self, present: Array, params: Array) -> Derivatives:
        """In little more than the columns that are `present`, since each takes its own sums."""
        count, width = present.shape
        value, gradient = np.empty(count), np.zeros((count, width))
        hessian, order = np.zeros((width, width, count)).T, np.argsort(~present, kind="stable")
        for part in chunks(count, len(self.weight), _BLOCK):
            each, widest = np.arange(count)[part, None], present[part].sum(axis=1).max()
            index = order[part, :widest]
            pairs = each[..., None], index[..., None], index[:, None]
            at = self.derivatives(index, params[each, index])
            value[part], gradient[each, index], hessian[pairs] = at
        return Derivatives(value, gradient, hessian)

    @cached_property
    def _full_maximum(self) -> Maximum:
        return self._maximize(np.arange(len(self.x.columns))[None], None)

    def _maximize(self, index: Array, start: Array | None) -> Maximum:
        def judge(model: int, _: Array) -> Limit | None:
            return self._limits.limit(index[model])

        objective = partial(self._objective, index)
        return maximize(objective, np.zeros(index.shape), warm_start=start, judge=judge)

    @cached_property
    def _limits(self) -> MonotoneLimits:
        return MonotoneLimits(self.risk_sets, self.x.columns.T)

    @cached_property
    def _full(self) -> tuple[Array, Array] | None:
        """The estimates and information with every column, if those are cheap and well defined."""
        width = len(self.x.columns)
        if width > min(len(self.risk_sets.rows) / 3, _MOST_COLUMNS):
            return None
        maximum = self._full_maximum
        if maximum.outcome[0] != Outcome.CONVERGED or np.linalg.cond(maximum.cov[0]) > 1e8:
            return None
        return maximum.params[0], np.linalg.inv(maximum.cov[0])

    def _expected(self, at: Hazards) -> Array:
        """Each row's expected number of events."""
        hazards = at.sums.over_events(self.event_weight / at.total)
        return np.multiply(hazards, at.risk, out=hazards)

    def _value(self, at: Hazards) -> Array:
        rows = self.risk_sets.rows
        of_events = (at.eta.take(rows, axis=1) - at.log_scale) @ self._observed[rows]
        return of_events - np.log(at.total) @ self.event_weight

    def _objective(self, index: Array, models: Array, params: Array) -> Derivatives:
        return self.derivatives(index[models], params)

    def _slopes(self, index: Array, models: Array, params: Array) -> Derivatives:
        """With empty Hessians."""

        def compute(at: Hazards, _: slice) -> list[Array]:
            return [self._value(at), self._expected(at)]

        def slopes(index: Array, params: Array) -> Sequence[Array]:
            eta = self._predictor(index, params)
            value, expected = self.risk_sets.evaluate(eta, self.weight, compute)
            return value, self.x.cross(index, self._observed - expected)

        value, gradient = self._in_parts(slopes, index[models], params)
        return Derivatives(value, gradient, np.empty((len(params), 0, 0)))

    def derivatives(self, index: Array, params: Array) -> Derivatives:
        return Derivatives(*self._in_parts(self._derivatives, index, params))

    def _in_parts(
        self, function: Callable[[Array, Array], Sequence[Array]], index: Array, params: Array
    ) -> list[Array]:
        each = (
            function(index[at], params[at]) for at in chunks(len(index), len(self.weight), _BLOCK)
        )
        return list(map(np.concatenate, zip(*each)))

    def _derivatives(self, index: Array, params: Array) -> Sequence[Array]:
        def compute(at: Hazards, models: slice) -> Derivatives:
            columns, value, expected = index[models], self._value(at), self._expected(at)
            # Near a limit the two parts cancel. The ridge keeps their rounding from steering.
            second = self.x.gram(columns, expected) * (1 + 1e-14 * np.eye(columns.shape[1]))
            hessian = self._squared_means(columns, at) - second
            return Derivatives(value, self.x.cross(columns, self._observed - expected), hessian)

        return self.risk_sets.evaluate(self._predictor(index, params), self.weight, compute)

    def _squared_means(self, index: Array, at: Hazards) -> Array:
        """The sum over the events of m m', where m is the mean of x in the risk set."""
        squares = np.empty((*index.shape, index.shape[1]))
        weights = self.event_weight / at.total**2
        for part in chunks(len(index), index.shape[1] * len(self.weight), _BLOCK):
            weighted = self.x.columns[index[part]]
            weighted *= at.risk[part, None]
            squares[part] = at.sums.squares(weighted, weights[part])
        return squares

    def score_residuals(self, index: Array, params: Array) -> Array:
        """Each row's weighted part in the gradient, (B, p, n), after Lin and Wei (1989)."""
        sets = self.risk_sets

        def compute(at: Hazards, models: slice) -> list[Array]:
            x, risk, total = self.x.columns[index[models]], at.risk[:, None], at.total[:, None]
            hazard, means = self.event_weight / total, at.sums.over_rows(x * risk) / total
            scores = risk * (at.sums.over_events(hazard * means) - x * at.sums.over_events(hazard))
            at_event = x[..., sets.rows] - sets.tie_means(means)
            scores[..., sets.rows] += self._observed[sets.rows] * at_event
            return [scores]

        return sets.evaluate(self._predictor(index, params), self.weight, compute)[0]
