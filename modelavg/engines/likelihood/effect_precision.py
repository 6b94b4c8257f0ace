"""The precision H = I + Λ'Z'WZΛ of many random effects, of which each row has a few.

The first factor's block is block-diagonal, and the other factors leave a dense Schur complement
(Bates, Mächler, Bolker and Walker 2015, Journal of Statistical Software 67). Independent clusters
each have their own, and lie side by side, padded to one size with effects that no row has.

A symmetric matrix among the effects is held as its *entries* between groups that share a row. An
inverse's entries also stand for their mirror images, so that a dot product of the two is a trace.
Arrays may have any leading axes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.groups import along_last, by_level, crossed, indicators, place_in_group
from modelavg.numerics.qr import consecutive_slices

#: The most numbers in one model's blocks.
MAX_CELLS = 2 * 10**7


class EffectLayout:
    """Where the effects lie in their vector, and the entries in H's blocks.

    `groups` has each factor's codes, and `z` its columns, (n, q). A row has Q effects in all.
    """

    def __init__(self, groups: Sequence[Array], z: Sequence[Array], clusters: Array) -> None:
        from scipy.sparse import csr_array, hstack

        sizes, owners = [each.shape[1] for each in z], [by_level(g, clusters) for g in groups]
        places = [place_in_group(owner) for owner in owners]
        counts = [int(place.max()) + 1 for place in places]
        firsts = np.cumsum([0, *np.multiply(counts, sizes)])
        q, lead, rest = sizes[0], firsts[1], firsts[-1] - firsts[1]
        self.shape = (int(clusters.max()) + 1, counts[0], q, rest)
        self.length = self.shape[0] * (lead + rest)
        #: A cluster's cells: the first factor's small blocks, the cross block, and the rest.
        self._ends = np.cumsum([lead * q, lead * rest, rest * rest])
        self.n_cells = int(self._ends[-1]) * self.shape[0]
        if self.n_cells > MAX_CELLS:
            raise ValueError(
                f"The random effects need {self.n_cells:,} numbers a model, and the limit is "
                f"{MAX_CELLS:,}. Use fewer factors or slopes, or fixed effects by absorb=."
            )
        # By factor: its part of a cluster's effects and of a row's, and each group's positions.
        self._in_cluster = consecutive_slices(np.diff(firsts))
        self._in_row = consecutive_slices(sizes)
        local = [f + p[:, None] * k + np.arange(k) for f, p, k in zip(firsts, places, sizes)]
        self.positions = [each + (lead + rest) * of[:, None] for each, of in zip(local, owners)]
        columns = np.hstack([at.astype(np.int32)[g] for at, g in zip(self.positions, groups)])
        starts = np.arange(0, columns.size + 1, sum(sizes), dtype=np.int32)
        #: Z.
        self.z = csr_array(
            (np.hstack(z).ravel(), columns.ravel(), starts), (len(z[0]), self.length)
        )

        self._pairs = [(f, g) for f, g in product(range(len(z)), repeat=2) if g or not f]
        products, cells = [], []
        for f, g in self._pairs:
            codes = groups[f] if f == g else crossed(groups[f], groups[g])
            values = (z[f][:, :, None] * z[g][:, None]).reshape(len(codes), -1)
            products.append(indicators(codes, values, codes.max() + 1))
            first, second = by_level(codes, groups[f]), by_level(codes, groups[g])
            row, column = local[f][first, :, None], local[g][second, None]
            if f:
                cell = self._ends[1] + (row - lead) * rest + column - lead
            else:
                cell = self._ends[0] + row * rest + column - lead if g else row * q + column % q
            cells.append((cell + self._ends[-1] * owners[f][first, None, None]).ravel())
        #: Each row's zz', as entries.
        self.products = hstack(products, format="csr")
        self._cells, self._entries = np.concatenate(cells), consecutive_slices(map(len, cells))
        self._transposed = self.z.T, self.products.T

    def sums(self, values: Array) -> Array:
        """Z' times a value for each row."""
        return along_last(self._transposed[0], values)

    def gram(self, weights: Array) -> Array:
        """The entries of Z'WZ."""
        return along_last(self._transposed[1], weights)

    def scaled(self, factor: Array, effects: Array) -> Array:
        """The vector, with each group's effects multiplied by their block of `factor`, (Q, Q)."""
        clusters, parts = self.shape[0], []
        effects = effects.reshape(*effects.shape[:-1], clusters, -1)
        for at, block in zip(self._in_cluster, self._in_row):
            by_group = effects[..., at].reshape(*effects.shape[:-2], -1, block.stop - block.start)
            part = _times(by_group, factor[..., block, block].swapaxes(-1, -2))
            parts.append(part.reshape(*part.shape[:-2], clusters, -1))
        return _flat(np.concatenate(parts, axis=-1), 2)

    def transformed(self, kronecker: Array, entries: Array) -> Array:
        """The entries of A'PB from those of P, given A ⊗ B, (Q, Q, Q, Q), or a sum of such."""
        parts = (_times(by_pair, block) for by_pair, block in self._by_pair(entries, kronecker))
        return np.concatenate([_flat(part, 2) for part in parts], axis=-1)

    def trace(self, kronecker: Array, entries: Array, inverse: Array) -> Array:
        """The dot product of `transformed` with `inverse`, which is quick for many products."""
        pairs = zip(self._by_pair(entries, kronecker), self._by_pair(inverse, kronecker))
        parts = [np.sum(p.swapaxes(-1, -2) @ v * block, (-1, -2)) for (p, block), (v, _) in pairs]
        return np.sum(parts, axis=0)

    def _by_pair(self, entries: Array, kronecker: Array) -> Iterator[tuple[Array, Array]]:
        """For each pair of factors: the entries by pair of groups, and the block that they meet."""
        for (f, g), at in zip(self._pairs, self._entries):
            left, right = self._in_row[f], self._in_row[g]
            block = _flat(kronecker[..., left, right, left, right], 2)
            size = block.shape[-1]
            by_pair = entries[..., at].reshape(*entries.shape[:-1], -1, size)
            yield by_pair, block.reshape(*block.shape[:-3], size, size)

    def blocks(self, entries: Array) -> tuple[Array, Array, Array]:
        """By cluster: the first factor's, (G, q, q); the cross block, (G, q, r); and the rest."""
        (clusters, groups, q, rest), axes = self.shape, entries.shape[:-1]
        cells = np.zeros((*axes, self.n_cells))
        cells[..., self._cells] = entries
        cells, (first, second, _) = cells.reshape(*axes, clusters, -1), self._ends
        return (
            cells[..., :first].reshape(*axes, clusters, groups, q, q),
            cells[..., first:second].reshape(*axes, clusters, groups, q, rest),
            cells[..., second:].reshape(*axes, clusters, rest, rest),
        )

    def entries(self, lead: Array, cross: Array, rest: Array) -> Array:
        """The reverse of `blocks`."""
        cells = np.concatenate([_flat(lead, 3), _flat(cross, 3), _flat(rest, 2)], axis=-1)
        return _flat(cells, 2).take(self._cells, axis=-1)


class EffectPrecision:
    """H = I + the matrix with these `entries`.

    With A, B and C its blocks, M = A⁻¹B and S = C − B'M, it is T⁻ᵀ diag(A, S) T⁻¹ for the
    triangular T = [[I, −M], [0, I]].
    """

    def __init__(self, layout: EffectLayout, entries: Array) -> None:
        self._layout, (*_, q, size) = layout, layout.shape
        lead, cross, rest = layout.blocks(entries)
        self._lead_inverse, log_det = _inverse_and_log_det(lead + np.eye(q))
        self._solved = _times(self._lead_inverse, cross)
        schur = rest + np.eye(size) - _stacked(cross).swapaxes(-1, -2) @ _stacked(self._solved)
        self._schur_inverse, schur_log_det = _inverse_and_log_det(schur)
        #: By cluster. NaN where H is not positive definite.
        self.log_det = log_det.sum(axis=-1) + schur_log_det

    def solve(self, vector: Array) -> Array:
        """H⁻¹ times a vector of the effects."""
        (clusters, groups, q, _), solved = self._layout.shape, _stacked(self._solved)
        vector = vector.reshape(*vector.shape[:-1], clusters, -1, 1)
        lead, rest = vector[..., : groups * q, :], vector[..., groups * q :, :]
        rest = _times(self._schur_inverse, rest - solved.swapaxes(-1, -2) @ lead)
        lead = _times(self._lead_inverse, lead.reshape(*lead.shape[:-2], groups, q, 1))
        return _flat(np.concatenate([_stacked(lead) - _times(solved, rest), rest], axis=-2), 3)

    def inverse(self) -> Array:
        """The entries of H⁻¹."""
        cross = -_right(self._solved, self._schur_inverse)
        lead = self._lead_inverse - _inner(cross, self._solved)
        return self._layout.entries(lead, 2 * cross, self._schur_inverse)

    def sandwich(self, entries: Array) -> Array:
        """The entries of H⁻¹PH⁻¹, from those of P. It is T·N·T', for N = diag⁻¹·T'PT·diag⁻¹."""
        (lead, cross, rest), solved = self._layout.blocks(entries), self._solved
        moved = cross - _times(lead, solved)
        half = _stacked(solved).swapaxes(-1, -2) @ _stacked(cross + moved) / 2
        rest = self._schur_inverse @ (rest - half - half.swapaxes(-1, -2)) @ self._schur_inverse
        moved = _right(_times(self._lead_inverse, moved), self._schur_inverse)
        cross = moved - _right(solved, rest)
        lead = _times(_times(self._lead_inverse, lead), self._lead_inverse)
        lead -= _inner(moved, solved) + _inner(solved, cross)
        return self._layout.entries(lead, 2 * cross, rest)


def _flat(array: Array, axes: int) -> Array:
    """The last axes as one."""
    return array.reshape(*array.shape[:-axes], -1)


def _stacked(cross: Array) -> Array:
    """A cross block as one matrix, (G·q, r)."""
    *axes, groups, q, rest = cross.shape
    return cross.reshape(*axes, groups * q, rest)


def _right(cross: Array, matrix: Array) -> Array:
    """A cross block times a matrix among the rest."""
    result = _times(_stacked(cross), matrix)
    return result.reshape(*result.shape[:-2], *cross.shape[-3:])


def _inner(cross: Array, other: Array) -> Array:
    """The first factor's small blocks of one cross block times the transpose of another."""
    return np.einsum("...ir,...jr->...ij", cross, other)


def _times(left: Array, right: Array) -> Array:
    """Matrix products. Most blocks are 1 by 1, for which `matmul` is many times slower."""
    return left * right if left.shape[-1] == 1 else left @ right


def _inverse_and_log_det(matrices: Array) -> tuple[Array, Array]:
    if matrices.shape[-1] == 1:
        return 1 / matrices, np.log(matrices[..., 0, 0])
    try:
        diagonal = np.einsum("...ii->...i", np.linalg.cholesky(matrices))
        return np.linalg.inv(matrices), 2 * np.log(diagonal).sum(axis=-1)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(np.nan_to_num(matrices, posinf=0.0, neginf=0.0))
        inverse = vectors / values[..., None, :] @ vectors.swapaxes(-1, -2)
        return inverse, np.log(values).sum(axis=-1)
