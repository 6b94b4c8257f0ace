"""Least squares again on new responses, from the same scaled columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from modelavg._typing import Array
from modelavg.engines.design_fitter import DesignFitter
from modelavg.numerics.qr import reduce_onto

#: Gives the averaged optional coefficients and their inclusion for many responses at once, a column
#: each. It takes the optional columns and the responses, reduced and given the kept columns.
BatchSolver = Callable[[Array, Array], tuple[Array, Array]]


class ResidualBootstrap:
    """Each draw is a row of errors, which stand in for the full model's `resid`."""

    def __init__(self, fitter: DesignFitter) -> None:
        self._fitter, (self._reduction, self._q) = fitter, fitter.reduction.rebased()
        in_full = fitter.parameter_mask(fitter.full_candidate)[0]
        span = self._q @ np.linalg.qr(self._reduction.factor[:-1, :-2][:, in_full])[0]
        y = fitter.reduction.data()[:, -1]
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

    def fitters(self, errors: Array) -> Iterator[DesignFitter]:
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
        return (fitter.coefficient_coordinates() @ params).T, inclusion.T
