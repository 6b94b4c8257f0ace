"""The full model of a likelihood, which is fitted again to leave a cluster out."""

from __future__ import annotations

import numpy as np

from modelavg._typing import Array
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.full_fit import FullFit
from modelavg.exceptions import silenced

#: With more clusters than this, a family that has to fit again without each one does not.
MAX_REFITS = 500


class RefittedFullFit(FullFit):
    """For any family: the optional parameters, and a new fit without each cluster."""

    def __init__(self, fitter: DesignFitter) -> None:
        self._fitter, self.n_kept, basis = fitter, 0, fitter.regression.basis
        self._optional = fitter.n_kept + np.flatnonzero(basis)
        self.factor = np.eye(len(basis))[basis]
        if not basis.all():
            self.factor[:, ~basis] = fitter.regression.aliases
        self._moments = fitter.estimator().moments(fitter.full_candidate, np.ones(1))
        rows = np.eye(len(self._moments.mean))[self._optional]
        self.params = fitter.estimator().project(fitter.full_candidate, rows).loc[0]

    def cov(self) -> Array:
        return self._moments.within[np.ix_(self._optional, self._optional)]

    def jackknife_cov(self, ways: Array) -> tuple[Array, tuple[str, ...]]:
        if len(ways) == 1 and ways.max() < MAX_REFITS:
            return super().jackknife_cov(ways)
        note = (
            f"With over {MAX_REFITS} clusters, or two ways of them, the usual clustered covariance "
            "stands in for the leave-one-cluster-out one in the weights. They differ little unless "
            "a few clusters are large."
        )
        return self.cov(), (note,)

    def left_out(self, groups: Array) -> tuple[Array, tuple[str, ...]]:
        fitter, optional = self._fitter, self._optional
        coefficient = {position: j for j, position in enumerate(fitter.positions)}
        which = [coefficient[position] for position in optional]
        # An optional coefficient is a multiple of its own parameter.
        multiples = fitter.coefficient_coordinates()[which, optional]
        rest = (np.flatnonzero(groups != cluster) for cluster in range(groups.max() + 1))
        coefficients = np.array([self._coefficients(rows)[which] for rows in rest])
        return coefficients / multiples - self.params, ()

    def _coefficients(self, rows: Array) -> Array:
        """On some of the rows. One that has no estimate there counts as 0."""
        with silenced():
            other = self._fitter.on_rows(rows)
            if not other.has_full:
                raise ValueError(
                    "The model with every term cannot be fitted without one of the clusters, so it "
                    "has no leave-one-cluster-out covariance. Use fewer terms."
                )
            full = other.estimator().project(other.full_candidate, other.coefficient_coordinates())
        by_name = dict(zip(other.names, full.loc[0]))
        return np.nan_to_num(
            [by_name.get(name, 0.0) for name in self._fitter.names], posinf=0.0, neginf=0.0
        )
