"""The full model's estimates and their covariance, from which Wald statistics follow."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from modelavg._typing import Array
from modelavg.exceptions import silenced

if TYPE_CHECKING:
    from modelavg.engines.parts import HasDesign

#: With more clusters than this, a family that has to fit again without each one does not.
MAX_REFITS = 500


class FullFit(ABC):
    """The estimates are `factor` times those of the parameter vector.

    The first `n_kept` of them, and the first `n_kept` columns of `factor`, belong to kept
    parameters. The others depend on the optional parameters alone.
    """

    n_kept: int
    factor: Array
    params: Array

    @abstractmethod
    def cov(self) -> Array:
        """The covariance of `params`, of the fitter's kind."""

    @abstractmethod
    def left_out(self, groups: Array) -> tuple[Array, tuple[str, ...]]:
        """How `params` change when each cluster is left out, a row a cluster; and any notes."""

    def exact_rows(self) -> Array:
        """The rows that optional columns fit exactly, so that a sandwich sees no error in them."""
        return np.empty(0, dtype=int)

    def jackknife_cov(self, ways: Array) -> tuple[Array, tuple[str, ...]]:
        """(G − 1)/G · Σ (b_(g) − b)(b_(g) − b)'. Two ways of clustering add, less their cells'."""
        if len(ways) == 1:
            changes, notes = self.left_out(ways[0])
            return (1 - 1 / len(changes)) * changes.T @ changes, notes
        cells = np.unique(ways[0] * (ways[1].max() + 1) + ways[1], return_inverse=True)[1]
        (first, second, both), said = zip(*(self.jackknife_cov(g[None]) for g in (*ways, cells)))
        return first + second - both, tuple(dict.fromkeys(sum(said, ())))


def rows_fitted_by(basis: Array, resid: Array) -> Array:
    """The rows with no residual, in which these orthonormal columns have much leverage."""
    leverage = np.einsum("ij,ij->i", basis, basis)
    return np.flatnonzero((leverage > 0.25) & (abs(resid) < 1e-9 * abs(resid).max()))


class RefittedFullFit(FullFit):
    """For any family: the optional parameters, and a new fit without each cluster."""

    def __init__(self, fitter: HasDesign) -> None:
        self._fitter, self.n_kept, basis = fitter, 0, fitter.regression.basis
        self._own = fitter.n_kept + np.flatnonzero(basis)
        self.factor = np.eye(len(basis))[basis]
        if not basis.all():
            self.factor[:, ~basis] = fitter.regression.aliases
        self._moments = fitter.estimator().moments(fitter.full_candidate, np.ones(1))
        rows = np.eye(len(self._moments.mean))[self._own]
        self.params = fitter.estimator().project(fitter.full_candidate, rows).loc[0]

    def cov(self) -> Array:
        return self._moments.within[np.ix_(self._own, self._own)]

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
        fitter, own = self._fitter, self._own
        coefficient = {position: j for j, position in enumerate(fitter.positions)}
        which = [coefficient[position] for position in own]
        # An optional coefficient is a multiple of its own parameter.
        multiples = fitter.coordinates(np.eye(len(fitter.names))[which])[:, own].diagonal()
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
            every = other.coordinates(np.eye(len(other.names)))
            found = dict(
                zip(other.names, other.estimator().project(other.full_candidate, every).loc[0])
            )
        return np.nan_to_num(
            [found.get(name, 0.0) for name in self._fitter.names], posinf=0.0, neginf=0.0
        )
