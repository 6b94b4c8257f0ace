"""Cross-products W'H⁻¹W where further factors, each with a random intercept, join the first.

`covariance`, (B, q, q), is that of the first factor's effects, and `variances`, (B, factors), are
those of the others, all relative to the errors'. `root` holds the roots of the rows' weights, by
which `z` and the `columns` W are already multiplied.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from modelavg._typing import Array
from modelavg.engines.gaussian.group_products import GroupProducts
from modelavg.numerics.groups import by_level, indicators, is_nested


def is_hierarchy(groups: Sequence[Array]) -> bool:
    """Whether the first factor is the finest, and each of the others lies within a coarser one."""
    chain = [groups[0], *sorted(groups[1:], key=lambda codes: -codes.max())]
    return all(is_nested(fine, coarse) for fine, coarse in pairwise(chain))


class NestedFactors:
    """A hierarchy, in time linear in its levels.

    With a = 1'H⁻¹1 and b = 1'H⁻¹W in one level, an intercept of variance τ takes τ/(1 + τa)·b'b
    from the products, and divides a and b by 1 + τa (Sherman and Morrison).
    """

    def __init__(self, groups: Sequence[Array], z: Array, root: Array, columns: Array) -> None:
        from scipy.sparse import csr_array

        self._first = GroupProducts(groups[0], z, csr_array((len(z), 0)), columns)
        # The first column of z is constant before its weights, so the ones lie in each Q_g.
        self._ones = self._first.factors[:, :, 0] * (root[0] / z[0, 0])
        self._order = np.argsort([-codes.max() for codes in groups[1:]], kind="stable")
        chain = [groups[0], *(groups[1 + factor] for factor in self._order)]
        self._sums = [
            indicators(by_level(fine, coarse), np.ones((fine.max() + 1, 1)), coarse.max() + 1).T
            for fine, coarse in pairwise(chain)
        ]
        #: About how many numbers `products` works with for each θ, and its multiplications.
        self.size = self._first.size + self._first.between.size * bool(self._sums)
        self.cost = 4.0 * self.size

    def products(self, covariance: Array, variances: Array) -> tuple[Array, Array]:
        """W'H⁻¹W and log det H."""
        products, log_det = self._first.products(covariance)
        for tau, a, b in self._upwards(covariance, variances):
            scaled = (b * np.sqrt(tau / (1 + tau * a))[..., None]).swapaxes(0, 1)
            products -= scaled.swapaxes(1, 2) @ scaled
            log_det += np.log1p(tau * a).sum(axis=0)
        return products, log_det

    def effects(self, covariance: Array, variances: Array, residual: Array) -> list[Array]:
        """Each factor's predicted effects, (B, levels, effects), for the residuals W·`residual`."""
        found, above = {}, np.zeros((1, len(residual)))
        steps = list(zip(self._order, self._sums, self._upwards(covariance, variances)))
        for factor, sums, (tau, a, b) in reversed(steps):
            own = tau * (np.sum(b * residual, axis=2) - a * above) / (1 + tau * a)
            found[factor], above = own.T[..., None], sums.T @ (own + above)
        reduced = np.tensordot(residual, self._first.between, (1, 2))
        first = self._first.effects(covariance, reduced - above.T[..., None] * self._ones)
        return [first, *(found[factor] for factor in sorted(found))]

    def _upwards(self, covariance: Array, variances: Array) -> Iterator[tuple[Array, Array, Array]]:
        """τ, (B,), a, (levels, B), and b, (levels, B, m), for each factor from the finest."""
        if not self._sums:
            return
        solved = self._first.solve(covariance, self._ones)
        a, b = (solved @ self._ones[..., None])[..., 0], solved @ self._first.between
        for factor, sums in zip(self._order, self._sums):
            a, b = sums @ a, (sums @ b.reshape(len(b), -1)).reshape(-1, *b.shape[1:])
            yield (tau := variances[:, factor]), a, b
            a, b = a / (1 + tau * a), b / (1 + tau * a)[..., None]


class CrossedFactors:
    """Any factors. The levels of the further ones are columns under a ridge penalty."""

    def __init__(self, groups: Sequence[Array], z: Array, root: Array, columns: Array) -> None:
        from scipy.sparse import hstack

        self._counts = [int(codes.max()) + 1 for codes in groups[1:]]
        dummies = [indicators(c, root[:, None], k) for c, k in zip(groups[1:], self._counts)]
        self._first = GroupProducts(groups[0], z, hstack(dummies, format="csr"), columns)
        self._levels, self.size = sum(self._counts), self._first.size
        self.cost = 3.0 * self.size + self._levels**3 / 200

    def products(self, covariance: Array, variances: Array) -> tuple[Array, Array]:
        """W'H⁻¹W and log det H."""
        gram, log_det = self._penalized(covariance, variances)
        factors, levels = np.linalg.cholesky(gram), self._levels
        log_det += 2 * np.log(factors.diagonal(axis1=1, axis2=2)[:, :levels]).sum(axis=1)
        rest = factors[:, levels:, levels:]
        return rest @ rest.swapaxes(1, 2), log_det

    def effects(self, covariance: Array, variances: Array, residual: Array) -> list[Array]:
        """Each factor's predicted effects, (B, levels, effects), for the residuals W·`residual`."""
        gram, levels = self._penalized(covariance, variances)[0], self._levels
        target = gram[:, :levels, levels:] @ residual[..., None]
        others = np.linalg.solve(gram[:, :levels, :levels], target) * self._deviations(variances)
        reduced = np.tensordot(np.hstack([-others[..., 0], residual]), self._first.between, (1, 2))
        first = self._first.effects(covariance, reduced)
        return [first, *np.split(others, np.cumsum(self._counts)[:-1], axis=1)]

    def _deviations(self, variances: Array) -> Array:
        return np.repeat(np.sqrt(variances), self._counts, axis=1)[..., None]

    def _penalized(self, covariance: Array, variances: Array) -> tuple[Array, Array]:
        """The products of the levels' standardised effects and W, given the first factor's."""
        (gram, log_det), levels = self._first.products(covariance), self._levels
        gram[:, :levels] *= (deviations := self._deviations(variances))
        gram[:, :, :levels] *= deviations.swapaxes(1, 2)
        gram[:, range(levels), range(levels)] += 1
        return gram, log_det
