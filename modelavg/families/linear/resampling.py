"""New responses about the full model's fit, on the same columns and the same QR."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from modelavg._typing import Array
from modelavg.kernels.qr import reduce_onto

if TYPE_CHECKING:
    from modelavg.families.linear.fitter import LinearFitter

#: Gives the averaged optional coefficients for many responses at once, a column each. It takes the
#: optional columns and the responses, reduced and with the kept columns partialled out.
BatchSolver = Callable[[Array, Array], Array]


class ResidualBootstrap:
    """Each draw is a row of errors, which stand in for the full model's `resid`."""

    def __init__(self, fitter: LinearFitter) -> None:
        self._fitter, (self._reduction, self._q) = fitter, fitter.reduction.rebased()
        in_full = fitter.parameter_mask(fitter.full_candidate)[0]
        span = self._q @ np.linalg.qr(self._reduction.factor[:-1, :-2][:, in_full])[0]
        y = fitter.weighted_data()[:, -1]
        self.resid = y - span @ (span.T @ y)

    def _reduced_responses(self, errors: Array) -> Array:
        # Only the new errors are projected, so a large mean costs the residuals no digits.
        reduced = reduce_onto(self._q, errors.T)
        reduced[:-1] += (self._reduction.factor[:-1, -2] - self._q.T @ self.resid)[:, None]
        return reduced

    def fitters(self, errors: Array) -> Iterator[LinearFitter]:
        """The family on each draw's response."""
        fitter, changes = self._fitter, errors - self.resid
        endogs = fitter.endog + changes / (1 if fitter.weight is None else np.sqrt(fitter.weight))
        for endog, reduced in zip(endogs, self._reduced_responses(errors).T):
            yield type(fitter)(fitter.family, self._reduction.with_response(endog, reduced))

    def coefficients(self, errors: Array, solver: BatchSolver) -> Array:
        """The averaged coefficients of all the draws at once, a row each."""
        fitter, factor, kept = self._fitter, self._reduction.factor, self._fitter.n_kept
        reduced = self._reduced_responses(errors)
        optional = solver(factor[kept:, kept:-2], reduced[kept:])
        remainder = reduced[:kept] - factor[:kept, kept:-2] @ optional
        params = np.vstack([self._reduction.kept_root @ remainder, optional])
        return (fitter.coordinates(np.eye(len(fitter.names))) @ params).T
