"""Least squares again, on folds of the rows or on new responses, from the same scaled columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from modelavg._typing import Array
from modelavg.engines.absorbed_effects import absorb
from modelavg.engines.least_squares.folds import ReducedFold, reduce_fold
from modelavg.engines.reduction import Reduction
from modelavg.exceptions import silenced
from modelavg.numerics.qr import reduce_onto

if TYPE_CHECKING:
    from modelavg.engines.least_squares.fitter import LinearFitter

#: Gives the averaged optional coefficients and their inclusion for many responses at once, a column
#: each. It takes the optional columns and the responses, reduced and given the kept columns.
BatchSolver = Callable[[Array, Array], tuple[Array, Array]]


def fold_reducer(reduction: Reduction) -> Callable[[Array, Array], ReducedFold]:
    """A function that reduces one fold, given the positions of its training and test rows."""
    if reduction.absorption.df:
        return partial(_reduce_within_fold, reduction)
    data, n_kept = reduction.data(), reduction.n_kept
    return partial(reduce_fold, data, n_kept=n_kept, tolerance=reduction.tolerance)


def _reduce_within_fold(reduction: Reduction, train: Array, test: Array) -> ReducedFold:
    """The effects are estimated again, so that the test rows have no part in the training data."""
    design, trained = reduction.source, reduction.source.take(train)
    with silenced():
        absorption = absorb(trained)
    held_out, scaling = absorption.held_out(design.take(test)), reduction.scaling
    sample = replace(held_out.sample, weight=design.sample.take(test).weight)
    known, columns = np.flatnonzero(~np.isnan(sample.exog[:, 0])), reduction.estimable_columns
    parts = (
        scaling.data(absorption.within(trained), slice(None), columns),
        scaling.data(replace(held_out, sample=sample, intercept=None), known, columns),
    )
    data, rows = np.vstack(parts)[:, :-1], np.arange(len(train) + len(known))
    first, last = rows[: len(train)], rows[len(train) :]
    fold = reduce_fold(data, first, last, reduction.n_kept, reduction.tolerance)
    return fold._replace(usable=np.isin(np.arange(len(test)), known[fold.usable]))


class ResidualBootstrap:
    """Each draw is a row of errors, which stand in for the full model's `resid`."""

    def __init__(self, fitter: LinearFitter) -> None:
        self._fitter, (self._reduction, self._q) = fitter, fitter.reduction.rebased()
        in_full = fitter.parameter_mask(fitter.full_candidate)[0]
        span = self._q @ np.linalg.qr(self._reduction.factor[:-1, :-2][:, in_full])[0]
        y = fitter.weighted_data()[:, -1]
        self.resid = y - span @ (span.T @ y)

    def _within(self, errors: Array) -> Array:
        """New errors, less the part that the absorbed effects would take up."""
        if not self._reduction.absorption.df:
            return errors
        root = 1.0 if self._fitter.weight is None else np.sqrt(self._fitter.weight)
        return self._reduction.absorption.residuals((errors / root).T).T * root

    def _reduced_responses(self, errors: Array) -> Array:
        # Only the new errors are projected, so a large mean costs the residuals no digits.
        reduced = reduce_onto(self._q, errors.T)
        reduced[:-1] += (self._reduction.factor[:-1, -2] - self._q.T @ self.resid)[:, None]
        return reduced

    def fitters(self, errors: Array) -> Iterator[LinearFitter]:
        """The family on each draw's response."""
        fitter, errors = self._fitter, self._within(errors)
        root = 1.0 if fitter.weight is None else np.sqrt(fitter.weight)
        endogs = self._reduction.design.endog + (errors - self.resid) / root
        for endog, reduced in zip(endogs, self._reduced_responses(errors).T):
            yield type(fitter)(fitter.family, self._reduction.with_response(endog, reduced))

    def coefficients(self, errors: Array, solver: BatchSolver) -> tuple[Array, Array]:
        """A row for each draw: its averaged coefficients, and its optional columns' inclusion."""
        fitter, factor, kept = self._fitter, self._reduction.factor, self._fitter.n_kept
        reduced = self._reduced_responses(self._within(errors))
        optional, inclusion = solver(factor[kept:, kept:-2], reduced[kept:])
        remainder = reduced[:kept] - factor[:kept, kept:-2] @ optional
        params = np.vstack([self._reduction.kept_root @ remainder, optional])
        return (fitter.coordinates(np.eye(len(fitter.names))) @ params).T, inclusion.T
