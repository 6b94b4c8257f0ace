"""The parameter vector as it is reported, and as it is fitted.

A fit has each scalar on its link's scale, and the Cholesky factor of each random factor's
covariance, so that no step leaves their range. The coefficients are the same in both.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.links import Link
from modelavg.engines.random_part import RandomPart

#: An entry of a Cholesky factor below this, in its units, is 0.
_ZERO = 1e-5


@dataclass(frozen=True)
class ParameterScale:
    """Every model begins with the scalars, whose `links` these are, and then any variances."""

    links: Sequence[Link]
    random: RandomPart | None
    #: The size of a large change in each parameter of the whole vector, as it is fitted.
    units: Array
    #: The same for the first index. It is 1 unless that has the response's units.
    index_unit: float

    @property
    def variances(self) -> slice:
        return slice(len(self.links), len(self.links) + len(self.random or ()))

    @property
    def lower(self) -> Array:
        bounds = np.full(len(self.units), -np.inf)
        bounds[: len(self.links)] = [link.lower for link in self.links]
        return bounds

    def fitted(self, params: Array, least: float = 0.0) -> Array:
        """From reported parameters, (B, p). A standard deviation is at least `least` units."""
        params = params.copy()
        with np.errstate(all="ignore"):
            for j, link in enumerate(self.links):
                params[:, j] = np.maximum(link(params[:, j]), link.lower)
        if self.random is not None:
            floor = (least * self.index_unit) ** 2
            pairs = zip(self.random.factors, self.random.covariances(params[:, self.variances]))
            roots = [_cholesky(cov, floor)[:, f.lower[0], f.lower[1]] for f, cov in pairs]
            params[:, self.variances] = np.hstack(roots)
        return params

    def reported(self, params: Array) -> tuple[Array, Array]:
        """From fitted parameters. Also the Jacobian among those that change, (B, k, k)."""
        params, count = params.copy(), self.variances.stop
        jacobian = np.zeros((len(params), count, count))
        for j, link in enumerate(self.links):
            params[:, j], jacobian[:, j, j] = link.inverse_and_deriv(params[:, j].copy())
        for factor, at in zip(self.random.factors, self.random.slices) if self.random else ():
            at = slice(len(self.links) + at.start, len(self.links) + at.stop)
            entries = params[:, at] * (abs(params[:, at]) >= _ZERO * self.index_unit)
            (rows, columns), root = factor.lower, np.tril(factor.covariance(entries))
            params[:, at] = (root @ root.swapaxes(1, 2))[:, rows, columns]
            # d(LL')_ij / dL_kl = [i = k] L_jl + [j = k] L_il
            jacobian[:, at, at] = (rows[:, None] == rows) * root[:, columns[:, None], columns]
            jacobian[:, at, at] += (columns[:, None] == rows) * root[:, rows[:, None], columns]
        return params, jacobian


def _cholesky(cov: Array, floor: float) -> Array:
    """Of matrices that may be singular. No pivot is less than `floor`."""
    root, left = np.zeros(cov.shape), cov.copy()
    for j in range(cov.shape[1]):
        pivot = np.sqrt(np.maximum(left[:, j, j], floor))
        root[:, j:, j] = left[:, j:, j] / np.where(pivot > 0, pivot, np.inf)[:, None]
        root[:, j, j] = pivot
        left -= root[:, :, j, None] * root[:, None, :, j]
    return root
