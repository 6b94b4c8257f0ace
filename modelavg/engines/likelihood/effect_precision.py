"""The precision H = I + Σ w_i a_i a_i' of many random effects, of which each row has a few.

The first factor's block is block-diagonal, and the other factors leave a dense Schur complement
(Bates, Mächler, Bolker and Walker 2015, Journal of Statistical Software 67). Independent clusters
each have their own, and lie side by side, padded to one size with effects that no row has.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.groups import by_level, place_in_group

#: The most numbers in one model's blocks.
MAX_CELLS = 2 * 10**7


class EffectLayout:
    """Where each row's Q effects lie in the vector of all effects, and their pairs in H's blocks.

    `groups` has each factor's codes, and `sizes` its number of effects a group.
    """

    def __init__(self, groups: Sequence[Array], sizes: Sequence[int], clusters: Array) -> None:
        # For each row, its group's number among the groups of its cluster.
        places = [place_in_group(by_level(codes, clusters))[codes] for codes in groups]
        counts = [int(place.max()) + 1 for place in places]
        firsts = np.cumsum([0, *np.multiply(counts, sizes)])
        q, lead, rest = sizes[0], firsts[1], firsts[-1] - firsts[1]
        self.clusters, self.shape = clusters, (int(clusters.max()) + 1, counts[0], q, rest)
        local = np.array(
            [
                first + place * size + j
                for first, place, size in zip(firsts, places, sizes)
                for j in range(size)
            ]
        )
        #: (Q, n): where each row's effects lie in the vector.
        self.positions = clusters * (lead + rest) + local
        self.length = self.shape[0] * (lead + rest)
        #: A cluster's cells: the first factor's small blocks, the cross block, and the rest.
        self.ends = np.cumsum([lead * q, lead * rest, rest * rest])
        self.n_cells = int(self.ends[-1]) * self.shape[0]
        if self.n_cells > MAX_CELLS:
            raise ValueError(
                f"The random effects need {self.n_cells:,} numbers a model, and the limit is "
                f"{MAX_CELLS:,}. Use fewer factors or slopes, or fixed effects by absorb=."
            )
        row, column = local[:, None], local[None]
        low, high = np.minimum(row, column), np.maximum(row, column)
        cells = np.select(
            [high < lead, low < lead],
            [row * q + column % q, self.ends[0] + low * rest + high - lead],
            self.ends[1] + (row - lead) * rest + column - lead,
        )
        #: (Q, Q, n). The cross block holds each of its pairs twice.
        self.cells = clusters * self.ends[-1] + cells

    def sums(self, values: Array) -> Array:
        """From a value for each row's effects, (B, Q, n), to their sums by effect."""
        return _sums(self.positions, values, self.length)


def _sums(positions: Array, values: Array, length: int) -> Array:
    flat = positions.ravel()
    return np.array([np.bincount(flat, model.ravel(), length) for model in values])


class EffectPrecision:
    """H for B models, from `loadings` a, (B, Q, n), and `weights` w, (B, n)."""

    def __init__(self, layout: EffectLayout, loadings: Array, weights: Array) -> None:
        self._layout, count, (clusters, groups, q, rest) = layout, len(weights), layout.shape
        products = (loadings * weights[:, None])[:, :, None] * loadings[:, None]
        cells = _sums(layout.cells, products, layout.n_cells).reshape(count, clusters, -1)
        lead, cross, others = np.split(cells, layout.ends[:2], axis=2)
        lead = lead.reshape(count, clusters, groups, q, q) + np.eye(q)
        self._lead_inverse, log_det = _inverse_and_log_det(lead)
        cross = cross.reshape(count, clusters, groups, q, rest) / 2
        self._solved = _times(self._lead_inverse, cross).reshape(count, clusters, groups * q, rest)
        schur = others.reshape(count, clusters, rest, rest) + np.eye(rest)
        schur -= cross.reshape(self._solved.shape).swapaxes(2, 3) @ self._solved
        self._schur_inverse, schur_log_det = _inverse_and_log_det(schur)
        #: By model and cluster. NaN where H is not positive definite.
        self.log_det = log_det.sum(axis=2) + schur_log_det

    def solve(self, vector: Array) -> Array:
        """H⁻¹ times (B, effects)."""
        count, (clusters, groups, q, _) = len(vector), self._layout.shape
        lead, rest = np.split(vector.reshape(count, clusters, -1, 1), [groups * q], axis=2)
        rest = _times(self._schur_inverse, rest - self._solved.swapaxes(2, 3) @ lead)
        lead = _times(self._lead_inverse, lead.reshape(count, clusters, groups, q, 1))
        lead = lead.reshape(count, clusters, -1, 1) - _times(self._solved, rest)
        return np.concatenate([lead, rest], axis=2).reshape(count, -1)

    def inverse_by_row(self) -> Array:
        """H⁻¹ among each row's effects, (B, Q, Q, n)."""
        count, (clusters, groups, q, rest) = len(self.log_det), self._layout.shape
        cross = -_times(self._solved, self._schur_inverse)
        by_group = (x.reshape(count, clusters, groups, q, rest) for x in (cross, self._solved))
        lead = self._lead_inverse - np.einsum("...ir,...jr->...ij", *by_group)
        blocks = [x.reshape(count, clusters, -1) for x in (lead, cross, self._schur_inverse)]
        return np.concatenate(blocks, axis=2).reshape(count, -1)[:, self._layout.cells]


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
