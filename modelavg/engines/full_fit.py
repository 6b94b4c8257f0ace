"""The full model's estimates and their covariance, from which Wald statistics follow."""

from __future__ import annotations

from abc import ABC, abstractmethod

from modelavg._typing import Array
from modelavg.numerics.groups import crossed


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

    def jackknife_cov(self, ways: Array) -> tuple[Array, tuple[str, ...]]:
        """(G − 1)/G · Σ (b_(g) − b)(b_(g) − b)'. Two ways of clustering add, less their cells'."""
        if len(ways) == 1:
            changes, notes = self.left_out(ways[0])
            return (1 - 1 / len(changes)) * changes.T @ changes, notes
        cells = crossed(*ways)
        (first, second, both), said = zip(*(self.jackknife_cov(g[None]) for g in (*ways, cells)))
        return first + second - both, tuple(dict.fromkeys(sum(said, ())))
