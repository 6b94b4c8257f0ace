"""The full least-squares model on an orthonormal basis of its columns.

There its covariance is as well conditioned as the errors are, however collinear the columns.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from modelavg._typing import Array
from modelavg.engines.full_fit import FullFit, rows_fitted_by
from modelavg.engines.least_squares.cluster_jackknife import leave_cluster_out

if TYPE_CHECKING:
    from modelavg.engines.least_squares.fitter import LinearFitter


class OrthonormalFit(FullFit):
    """The columns are `basis` @ `factor`, and the fit is `basis` @ `params`.

    The first `n_kept` vectors of the basis span the kept columns.
    """

    def __init__(self, fitter: LinearFitter) -> None:
        self._fitter, self.n_kept = fitter, fitter.n_kept
        self._in_full = fitter.parameter_mask(fitter.full_candidate)[0]
        matrix = fitter.reduction.factor[:, :-1]
        rotation, self._triangle = np.linalg.qr(matrix[:, :-1][:, self._in_full])
        self.factor, self.params = rotation.T @ matrix[:, :-1], rotation.T @ matrix[:, -1]
        full = fitter.full_candidate
        #: s², the residual variance.
        self.scale = float(fitter.rss(full)[0] / (fitter.df_kept - full.widths[0]))

    def loadings(self, row: Array) -> Array:
        """The a for which a'`params` estimates this function of the parameter vector."""
        return np.linalg.solve(self._triangle.T, row[self._in_full])

    @cached_property
    def _rows(self) -> tuple[Array, Array]:
        """The basis and the residuals."""
        data = self._fitter.weighted_data()
        basis = data[:, :-1][:, self._in_full] @ np.linalg.inv(self._triangle)
        return basis, data[:, -1] - basis @ self.params

    def cov(self) -> Array:
        covariance = self._fitter.covariance
        if not covariance.robust:
            return self.scale * np.eye(len(self.params))
        basis, resid = self._rows
        leverage = np.einsum("ij,ij->i", basis, basis)
        leverage += self._fitter.reduction.absorbed_leverage(covariance)
        return covariance.meat((basis * resid[:, None])[None], leverage[None])[0]

    def exact_rows(self) -> Array:
        basis, resid = self._rows
        return rows_fitted_by(basis[:, self.n_kept :], resid)

    def left_out(self, groups: Array) -> tuple[Array, tuple[str, ...]]:
        (basis, resid), (effects, notes) = self._rows, self._fitter.absorption.crossing(groups)
        more = effects.shape[1]
        basis, params = np.hstack([effects, basis]), np.pad(self.params, (more, 0))
        return leave_cluster_out(basis, resid, params, groups, more + self.n_kept)[:, more:], notes
