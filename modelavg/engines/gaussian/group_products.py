"""Cross-products W'H⁻¹W under nested factors, without the rows.

In group g of the finest factor let Z_g = Q_g R_g and C_g = Q_g'W_g. Under independent errors,

    W'H⁻¹W = (what the Q_g leave of W)² + Σ C_g'(I + R_g D R_g')⁻¹C_g,

so the rows are read once, and nothing is subtracted however large D is. Groups with the same R_g,
as those of one size are under a random intercept, share their term of the sum.

With a = 1'H⁻¹1 and b = 1'H⁻¹W in a group of a coarser factor, its intercept of variance τ takes
τ/(1 + τa)·b'b from the products, and divides a and b by 1 + τa (Sherman and Morrison).

Errors of covariance V within the groups of one factor make C_g the generalised least-squares
coefficients of W_g on Q_g, and put their covariance (Q_g'V⁻¹Q_g)⁻¹ in the place of I.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.engines.gaussian.errors import Errors
from modelavg.numerics.groups import by_level, indicators
from modelavg.numerics.products import upper_triangle
from modelavg.numerics.qr import chunks

_MAX_TABLE = 2**22  # numbers in the table of products by group, or as many as are in the rows


class GroupProducts:
    """The columns W = [`sparse`, `dense`], reduced by the first of `groups`.

    That factor has effects on `z`. Any others have an intercept, and then `z` begins with ones.
    All columns are already multiplied by the roots of the rows' weights.
    """

    def __init__(self, groups: Sequence[Array], z: Array, sparse: Any, dense: Array) -> None:
        factors, self.within, self.between = _reduce(groups[0], z, sparse, dense)
        q = z.shape[1]
        rounded = (factors / abs(factors).max()).round(13)
        _, first, kinds, self._counts = np.unique(rounded, True, True, True, axis=0)
        self._kind, distinct = kinds.ravel(), factors[first]
        self._kronecker = np.einsum("kac,kbd->abkcd", distinct, distinct).reshape(-1, q * q)
        self._table, self._factors = self._products_by_kind(max(_MAX_TABLE, dense.size)), factors
        self._sums = [
            indicators(by_level(fine, coarse), np.ones((fine.max() + 1, 1)), coarse.max() + 1).T
            for fine, coarse in pairwise(groups)
        ]
        #: About how many numbers a call works with for each D.
        self.size = self.within.size + self.between.size * (bool(self._sums) or self._table is None)
        self.size += 0 if self._table is None else len(self._table)

    def __call__(self, covariance: Array, *coarser: Array) -> tuple[Array, Array]:
        """W'H⁻¹W and log det H, from each factor's D, (B, q, q)."""
        count, m = len(covariance), len(self.within)
        inner, log_det = self._inverses(covariance)
        if self._table is None:
            by_group = inner.transpose(3, 2, 0, 1)[:, self._kind]
            weighted = by_group * self.between if len(inner) == 1 else by_group @ self.between
            products = self.between.reshape(-1, m).T @ weighted.reshape(count, -1, m)
        else:
            upper = inner[upper_triangle(len(inner))[0]].reshape(-1, count).T @ self._table
            products = upper.take(upper_triangle(m)[1], axis=1)
        products += self.within
        if coarser:
            ones = self._factors[:, :, 0]
            solved = np.einsum("ijgb,gj->gbi", inner[:, :, self._kind], ones)
            a, b = (solved @ ones[..., None])[..., 0], solved @ self.between
        for tau, sums in zip(map(np.ravel, coarser), self._sums):
            a, b = sums @ a, (sums @ b.reshape(len(b), -1)).reshape(-1, count, m)
            growth = 1 + tau * a
            scaled = (b * np.sqrt(tau / growth)[..., None]).swapaxes(0, 1)
            products -= scaled.swapaxes(1, 2) @ scaled
            log_det += np.log(growth).sum(axis=0)
            a, b = a / growth, b / growth[..., None]
        return products, log_det

    def modes(self, covariance: Array, residual: Array) -> Array:
        """DZ'H⁻¹r, (B, G, q), for the residuals r = W·`residual`, if there is no coarser factor."""
        inner = self._inverses(covariance)[0][:, :, self._kind]
        solved = np.einsum("ijgb,gjb->gib", inner, self.between @ residual.T)
        return (self._factors.swapaxes(1, 2) @ solved).transpose(2, 0, 1) @ covariance

    def products_by_group(self, count: int) -> Array:
        """Z_g'W_g for the first `count` columns, (G, q, count)."""
        return self._factors.swapaxes(1, 2) @ self.between[..., :count]

    def _inverses(self, covariance: Array) -> tuple[Array, Array]:
        """(I + RDR')⁻¹, (q, q, kinds of R, B), and log det H."""
        count, q, _ = covariance.shape
        inner = (self._kronecker @ covariance.reshape(count, -1).T).reshape(q, q, -1, count)
        inner[range(q), range(q)] += 1
        return inner, self._counts @ _invert_in_place(inner)

    def _products_by_kind(self, room: int) -> Array | None:
        """What each entry of (I + RDR')⁻¹ multiplies. Both are symmetric, so half of each does."""
        (_, q, m), kinds = self.between.shape, len(self._counts)
        (first, second), (left, right) = upper_triangle(q)[0], upper_triangle(m)[0]
        if len(first) * kinds * len(left) > room:
            return None
        table = np.empty((len(first), kinds, len(left)))
        ordered = self.between[np.argsort(self._kind)].reshape(-1, q * m)
        by_kind = np.split(ordered, np.cumsum(self._counts)[:-1])
        for part in chunks(kinds, (q * m) ** 2):
            grams = np.array([c.T @ c for c in by_kind[part]]).reshape(-1, q, m, q, m)
            for out, a, b in zip(table, first, second):
                out[part] = grams[:, a, left, b, right] + (a != b) * grams[:, b, left, a, right]
        return table.reshape(-1, len(left))


def correlated_products(
    errors: Errors, groups: Array, z: Array, columns: Array
) -> Callable[[Array, Array], tuple[Array, Array]] | None:
    """From the `errors`' parameters and one factor's D, W'H⁻¹W and log det H; or None if the errors
    cannot be tabulated. `z` and `columns` have their rows last."""
    (q, n), levels = z.shape, int(groups.max()) + 1
    orthonormal, factors = _qr_by_group(groups, z.T, levels)
    basis, both = indicators(groups, orthonormal, levels), np.empty((q + len(columns), n))
    both[:q], between = orthonormal.T, np.array([x @ basis for x in columns])
    for out, column, coefficients in zip(both[q:], columns, between):
        np.subtract(column, basis @ coefficients, out=out)
    by_group = errors.tabulate_by_group(both[:q], both, groups)
    if by_group is None or (within := errors.tabulate(both[q:])) is None:
        return None
    between = np.ascontiguousarray(between.reshape(-1, levels, q).transpose(2, 0, 1))
    kronecker = np.einsum("gia,gjb->ijabg", factors, factors).reshape(q, q, q * q, levels)
    is_dependent = factors.diagonal(axis1=1, axis2=2).T[:, None] == 0

    def products(params: Array, covariance: Array) -> tuple[Array, Array]:
        (gram, log_det), sums = within(params), by_group(params)
        inner, cross = sums[:, :, :q].transpose(1, 2, 0, 3).copy(), sums[:, :, q:]
        inner[range(q), range(q)] += is_dependent
        log_det += _invert_in_place(inner).sum(axis=1)
        change = np.einsum("ijsg,sjmg->simg", inner, cross)
        inner += covariance.reshape(len(params), -1) @ kronecker
        log_det += _invert_in_place(inner).sum(axis=1)
        coefficients = between + change
        weighted = np.einsum("ijsg,sjmg->simg", inner, coefficients)
        sums = weighted @ coefficients.swapaxes(2, 3) - cross @ change.swapaxes(2, 3)
        return gram + sums.sum(axis=1), log_det

    return products


def _reduce(groups: Array, z: Array, sparse: Any, dense: Array) -> tuple[Array, Array, Array]:
    """Each group's R; the products of what the Q leave of W; and each group's C."""
    levels = int(groups.max()) + 1
    orthonormal, factors = _qr_by_group(groups, z, levels)
    basis = indicators(groups, orthonormal, levels)
    of_sparse, of_dense = basis.T @ sparse, np.column_stack([x @ basis for x in dense.T])
    corner = (sparse.T @ sparse - of_sparse.T @ of_sparse).toarray()
    edge, square = np.zeros((len(corner), dense.shape[1])), np.zeros(2 * dense.shape[1:])
    for rows in chunks(len(dense), dense.shape[1], 2**18):
        left = dense[rows] - basis[rows] @ of_dense
        edge, square = edge + sparse[rows].T @ left, square + left.T @ left
    between = np.hstack([of_sparse.toarray(), of_dense]).reshape(levels, z.shape[1], -1)
    return factors, np.block([[corner, edge], [edge.T, square]]), between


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
