"""Least-squares errors on rows that a fit has not seen.

Small blocks of rows need no new fit. With H_g the block's part of the hat matrix and e_g its
residuals, they are (I − H_g)⁻¹e_g, which for one row is the jackknife's e/(1 − h). A large fold is
reduced to one factor of its training rows and one of its test rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.engines.absorbed_effects import absorb
from modelavg.engines.reduction import Reduction
from modelavg.exceptions import silenced
from modelavg.numerics.qr import (
    FULL_LEVERAGE,
    chunks,
    independent,
    r_factor,
    row_chunks,
    stacked_factor,
)
from modelavg.numerics.subset_regression import BatchFits, SubsetRegression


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
    def relative_cost(self) -> float:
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


class ReducedFold(NamedTuple):
    """Training and test rows, less the training fit of the kept columns."""

    train: SubsetRegression
    test: Array
    #: Mask of the test rows that the training rows can predict.
    usable: Array


def reduce_fold(
    data: Array, train: Array, test_rows: Array, n_kept: int, tolerance: float
) -> ReducedFold:
    """Reduce the rows `train` and `test_rows` of `data`: kept columns, optional columns and y."""
    test = data[test_rows]
    factor = stacked_factor(data[train[rows]] for rows in row_chunks(len(train), data.shape[1]))
    kept = independent(factor[:, :n_kept], tolerance)
    rank, lost = int(kept.sum()), int((~kept).sum())
    if lost:
        order = np.argsort(~np.pad(kept, (0, data.shape[1] - n_kept)), kind="stable")
        factor, test = r_factor(factor[:, order]), test[:, order]
    slopes = np.linalg.solve(factor[:rank, :rank], factor[:rank, rank:])
    rest = test[:, rank:] - test[:, :rank] @ slopes
    usable = abs(rest[:, :lost]).max(axis=1, initial=0) <= 1e-7 * abs(test[:, :n_kept]).sum(axis=1)
    rest = rest[usable, lost:]
    if len(rest) > rest.shape[1]:
        rest = r_factor(rest)
    trained = np.vstack([factor[rank:, n_kept:], np.zeros(rest.shape[1])])
    return ReducedFold(SubsetRegression(trained, tolerance), rest, usable)


def fold_reducer(reduction: Reduction) -> Callable[[Array, Array], ReducedFold]:
    """A function that reduces one fold, given the positions of its training and test rows."""
    if reduction.absorption.df:
        return partial(_reduce_within_fold, reduction)
    data, n_kept = reduction.data(), reduction.n_kept
    return partial(reduce_fold, data, n_kept=n_kept, tolerance=reduction.tolerance)


def _reduce_within_fold(reduction: Reduction, train: Array, test: Array) -> ReducedFold:
    """The effects are estimated again, so that the test rows have no part in the training data."""
    design, trained = reduction.source, reduction.source.take(train)
    with silenced():
        absorption = absorb(trained)
    held_out, scaling = absorption.held_out(design.take(test)), reduction.scaling
    sample = replace(held_out.sample, weight=design.sample.take(test).weight)
    known, columns = np.flatnonzero(~np.isnan(sample.exog[:, 0])), reduction.estimable_columns
    parts = (
        scaling.data(absorption.within(trained), slice(None), columns),
        scaling.data(replace(held_out, sample=sample, intercept=None), known, columns),
    )
    data, rows = np.vstack(parts)[:, :-1], np.arange(len(train) + len(known))
    first, last = rows[: len(train)], rows[len(train) :]
    fold = reduce_fold(data, first, last, reduction.n_kept, reduction.tolerance)
    return fold._replace(usable=np.isin(np.arange(len(test)), known[fold.usable]))
