"""Least-squares errors on blocks of rows, each from the fit without that block.

They need no new fit. With H_g the block's part of the hat matrix and e_g its residuals, they are
(I − H_g)⁻¹e_g. For one row that is the jackknife's e/(1 − h).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.engines.least_squares.tree_prices import FULL_LEVERAGE
from modelavg.numerics.qr import chunks, r_factor
from modelavg.numerics.subset_regression import BatchFits


class RowBlocks(NamedTuple):
    """Blocks of rows, given the kept columns. The block is the last axis."""

    #: The optional columns and y, shaped (columns, rows, blocks).
    data: Array
    #: I − H_g of the kept columns alone, shaped (rows, rows, blocks).
    slack: Array

    @classmethod
    def of(cls, data: Array, n_kept: int, blocks: Array) -> RowBlocks:
        """From the kept columns, optional columns and y, and each block's rows padded with −1.

        A block with more rows than columns is rotated to as many, which keeps its sum of squares.
        """
        basis = np.linalg.qr(data[:, :n_kept])[0]
        rest = data[:, n_kept:] - basis @ (basis.T @ data[:, n_kept:])
        rows = np.pad(np.hstack([basis, rest]), ((0, 1), (0, 0)))[blocks]
        if rows.shape[1] > rows.shape[2]:
            rows = r_factor(rows)
        kept = rows[..., :n_kept]
        slack = np.eye(rows.shape[1])[..., None] - np.einsum("fik,fjk->ijf", kept, kept)
        return cls(np.ascontiguousarray(rows[..., n_kept:].T), slack)

    @property
    def effort(self) -> float:
        """About what one model's errors cost, in leaves of the tree of subsets."""
        columns, rows, blocks = self.data.shape
        return rows * blocks * (columns / 2 + rows) * (2 + rows) / 200

    def errors(self, fits: BatchFits) -> tuple[Array, Array]:
        """Each model's errors, shaped (models, rows, blocks), and the pivots of its I − H_g.

        A pivot of 0 means that the model cannot be fitted without that block. If it is not the
        last, the last row's error still holds.
        """
        (width, count), shape = fits.index.shape, self.data.shape[1:]
        errors, pivots = np.empty((2, count, *shape))
        maps = np.concatenate([fits.coefs.T[:, None], fits.root.T], axis=1)
        columns = self.data.reshape(len(self.data), -1)
        for part in chunks(count, (width + shape[0]) * columns.shape[1]):
            images = (maps[part] @ columns[fits.index.T[part]]).reshape(-1, width + 1, *shape)
            slack = self.slack - np.einsum("bwif,bwjf->bijf", images[:, 1:], images[:, 1:])
            errors[part], pivots[part] = _solve(slack, self.data[-1] - images[:, 0])
        return errors, pivots


def _solve(matrix: Array, vector: Array) -> tuple[Array, Array]:
    """Gaussian elimination in place, on axes 1 and 2 of positive semidefinite matrices."""
    pivots = np.empty(vector.shape)
    for i in range(vector.shape[1]):
        # Such a matrix has only zeros beside a pivot of 0, so that equation is passed over.
        pivots[:, i] = np.where(matrix[:, i, i] > FULL_LEVERAGE, matrix[:, i, i], np.inf)
        ratios = matrix[:, i + 1 :, i] / pivots[:, i, None]
        matrix[:, i + 1 :, i + 1 :] -= ratios[:, :, None] * matrix[:, i, None, i + 1 :]
        vector[:, i + 1 :] -= ratios * vector[:, i, None]
    for i in reversed(range(vector.shape[1])):
        vector[:, i] -= np.einsum("bjf,bjf->bf", matrix[:, i, i + 1 :], vector[:, i + 1 :])
        vector[:, i] /= pivots[:, i]
    return vector, np.where(np.isinf(pivots), 0.0, pivots)
