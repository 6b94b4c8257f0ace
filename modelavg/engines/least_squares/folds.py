"""The rows of one fold of a cross-validation, reduced to small factors."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.qr import independent, r_factor, row_chunks, stacked_factor
from modelavg.numerics.subset_regression import SubsetRegression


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
