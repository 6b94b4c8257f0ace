"""The likelihood of a linear mixed model, cluster by cluster, where its factors are nested.

Let M = [Z r]'H⁻¹[Z X r] in one group, with r the residuals. Adding random effects of relative
covariance D turns it into M − M_·z D(I + M_zz D)⁻¹M_z·, by Woodbury's identity. So the effects are
integrated out from the finest factor to the coarsest, with the M of each group summed on the way.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.groups import by_level, indicators


def symmetric(lower: Array, size: int) -> Array:
    """Symmetric matrices from their lower triangles, which lie by rows along the last axis."""
    (rows, columns), matrices = np.tril_indices(size), np.empty((*lower.shape[:-1], size, size))
    matrices[..., rows, columns] = matrices[..., columns, rows] = lower[..., : len(rows)]
    return matrices


class NestedGroups:
    """`groups`, `z`, `weight` and the variance parameters are as for `LinearMixed`."""

    def __init__(self, groups: Sequence[Array], z: Array, weight: Array) -> None:
        self._z, self._weight = z, weight
        self._order = np.argsort([-codes.max() for codes in groups], kind="stable")
        #: Each row's level of the coarsest factor.
        self.clusters = groups[self._order[-1]]
        self._sums, finer = [], np.arange(len(z))
        for factor in self._order:
            parents, finer = by_level(finer, groups[factor]), groups[factor]
            self._sums.append(indicators(parents, np.ones((len(parents), 1)), finer.max() + 1).T)

    def loglike(self, variances: Array, resid: Array) -> Array:
        """Each cluster's log-likelihood, (B, G), at the residuals `resid`, (B, n)."""
        products, log_det = self._integrate(variances, resid, np.empty((*resid.shape, 0)))
        scale, sizes = variances[:, -1:], np.bincount(self.clusters)
        log_det += sizes * np.log(2 * np.pi * scale)
        log_det -= np.bincount(self.clusters, np.log(self._weight))
        return -(log_det + products[..., -1, -1] / scale) / 2

    def coefficient_scores(self, variances: Array, resid: Array, exog: Array) -> Array:
        """Each cluster's X'V⁻¹r, (B, G, p), where `exog` is (B, n, p)."""
        products = self._integrate(variances, resid, exog)[0]
        return products[..., -1, self._z.shape[1] : -1] / variances[:, -1:, None]

    def variance_scores(self, variances: Array, resid: Array, errors: Array) -> Array:
        """Each cluster's gradient in the variance parameters, (B, G, k), by central differences.

        It is 0 for one without a standard error in `errors`, which is held at its boundary.
        """
        scores = []
        for j, step in enumerate(1e-4 * errors.T[:, :, None]):
            shift = step * (np.arange(variances.shape[1]) == j)
            change = self.loglike(variances + shift, resid) - self.loglike(variances - shift, resid)
            scores.append(change / np.where(step > 0, 2 * step, np.inf))
        return np.stack(scores, axis=2)

    def _integrate(self, variances: Array, resid: Array, exog: Array) -> tuple[Array, Array]:
        """M and log det H, by model and cluster."""
        q, r = self._z.shape[1], resid.T[..., None]
        z = np.broadcast_to(self._z[:, None], (*r.shape[:2], q))
        left = np.concatenate([z, r], axis=2) * self._weight[:, None, None]
        products = left[..., None] * np.concatenate([z, exog.swapaxes(0, 1), r], axis=2)[:, :, None]
        relative, log_det = variances[:, :-1] / variances[:, -1:], np.zeros(r.shape[:2])
        for factor, sums in zip(self._order, self._sums):
            products = (sums @ products.reshape(len(products), -1)).reshape(-1, *products.shape[1:])
            own = relative if factor == 0 else relative[:, [q * (q + 1) // 2 + factor - 1]]
            covariance = symmetric(own, size := q if factor == 0 else 1)
            inner = np.eye(size) + products[..., :size, :size] @ covariance
            log_det = sums @ log_det + np.linalg.slogdet(inner)[1]
            solved = np.linalg.solve(inner, products[..., :size, :])
            products = products - products[..., :size] @ covariance @ solved
        return products.swapaxes(0, 1), log_det.T
