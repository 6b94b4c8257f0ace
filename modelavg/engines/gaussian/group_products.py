"""Cross-products W'H⁻¹W under the covariance H = I + ZDZ' of one grouping factor.

In group g let Z_g = Q_g R_g and C_g = Q_g'W_g. Then

    W'H⁻¹W = (what the Q_g leave of W)² + Σ C_g'(I + R_g D R_g')⁻¹C_g,

so the rows are read once, and nothing is subtracted however large D is. Groups with the same R_g,
as those of one size are under a random intercept, share their term of the sum.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.groups import indicators

_MAX_TABLE = 2**22  # numbers in the table of products by group: 32 MB


class GroupProducts:
    """The columns W = [`sparse`, `dense`], reduced by the `groups` with random effects on `z`."""

    def __init__(self, groups: Array, z: Array, sparse: Any, dense: Array) -> None:
        levels, q = int(groups.max()) + 1, z.shape[1]
        orthonormal, self.factors = _qr_by_group(groups, z, levels)
        basis = indicators(groups, orthonormal, levels)
        of_sparse, of_dense = basis.T @ sparse, basis.T @ dense
        left = dense - basis @ of_dense
        corner, edge = (sparse.T @ sparse - of_sparse.T @ of_sparse).toarray(), sparse.T @ left
        self.within = np.block([[corner, edge], [edge.T, left.T @ left]])
        self.between = np.hstack([of_sparse.toarray(), of_dense]).reshape(levels, q, -1)

        _, first, kinds, self._counts = np.unique(self.factors.round(12), True, True, True, axis=0)
        self._kind, distinct = kinds.ravel(), self.factors[first]
        self._kronecker = np.einsum("kac,kbd->abkcd", distinct, distinct).reshape(-1, q * q)
        self._table = self._products_by_kind()

    @property
    def size(self) -> int:
        """About how many numbers `products` works with for each D."""
        return self.within.size + (self.between.size if self._table is None else len(self._table))

    def products(self, covariance: Array) -> tuple[Array, Array]:
        """W'H⁻¹W and log det H for each D in `covariance`, (B, q, q)."""
        count, m = len(covariance), len(self.within)
        inner, log_det = self._inverses(covariance)
        if self._table is None:
            weighted = inner.transpose(3, 2, 0, 1)[:, self._kind] @ self.between
            between = self.between.reshape(-1, m).T @ weighted.reshape(count, -1, m)
        else:
            between = (inner.reshape(-1, count).T @ self._table).reshape(count, m, m)
        return np.add(between, self.within, out=between), log_det

    def solve(self, covariance: Array, reduced: Array) -> Array:
        """(I + R_g D R_g')⁻¹v_g, (G, B, q), for the vectors v_g in `reduced`, (G, q)."""
        return np.einsum("ijgb,gj->gbi", self._inverses(covariance)[0][:, :, self._kind], reduced)

    def effects(self, covariance: Array, reduced: Array) -> Array:
        """DZ'H⁻¹r, (B, G, q), for residuals r whose Q_g'r_g are `reduced`, (B, G, q)."""
        scaled = self.factors @ covariance[:, None]
        inner = np.eye(scaled.shape[-1]) + scaled @ self.factors.swapaxes(1, 2)
        return (scaled.swapaxes(2, 3) @ np.linalg.solve(inner, reduced[..., None]))[..., 0]

    def _inverses(self, covariance: Array) -> tuple[Array, Array]:
        """(I + RDR')⁻¹, (q, q, kinds of R, B), and log det H."""
        count, q, _ = covariance.shape
        inner = (self._kronecker @ covariance.reshape(count, -1).T).reshape(q, q, -1, count)
        inner[range(q), range(q)] += 1
        return inner, self._counts @ _invert_in_place(inner)

    def _products_by_kind(self) -> Array | None:
        _, q, m = self.between.shape
        if len(self._counts) * (q * m) ** 2 > _MAX_TABLE:
            return None
        ordered = self.between[np.argsort(self._kind)].reshape(-1, q * m)
        grams = np.array([c.T @ c for c in np.split(ordered, np.cumsum(self._counts)[:-1])])
        return grams.reshape(-1, q, m, q, m).transpose(1, 3, 0, 2, 4).reshape(-1, m * m)


def _qr_by_group(groups: Array, z: Array, levels: int) -> tuple[Array, Array]:
    """Q, (n, q), and each group's R, by Gram-Schmidt. A dependent column of Q is zero."""
    orthonormal, factors = z.copy(), np.zeros((levels, z.shape[1], z.shape[1]))
    for j, column in enumerate(orthonormal.T):
        before = np.bincount(groups, column**2, levels)
        for i in 2 * list(range(j)):
            overlap = np.bincount(groups, orthonormal[:, i] * column, levels)
            column -= overlap[groups] * orthonormal[:, i]
            factors[:, i, j] += overlap
        after = np.bincount(groups, column**2, levels)
        free = after > 1e-20 * before
        factors[:, j, j] = np.sqrt(after) * free
        column *= (free / np.where(free, factors[:, j, j], 1))[groups]
    return orthonormal, factors


def _invert_in_place(matrices: Array) -> Array:
    """Invert small positive definite matrices, (q, q, ...), and return their log determinants."""
    determinant = np.ones(matrices.shape[2:])
    for j in range(len(matrices)):
        pivot = matrices[j, j].copy()
        determinant *= pivot
        matrices[j, j] = 1
        matrices[j] /= pivot
        for i in [*range(j), *range(j + 1, len(matrices))]:
            multiple = matrices[i, j].copy()
            matrices[i, j] = 0
            matrices[i] -= multiple * matrices[j]
    return np.log(determinant)
