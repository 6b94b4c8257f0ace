"""Starts for a likelihood that has several maxima because of a few outlying rows.

Where a log density is not concave, the loss in a row far from its mean grows ever more slowly. A
model may then either follow an outlier or give it up, and each choice is a maximum. A fit with the
row's weight raised or lowered leads to each.
"""

from __future__ import annotations

from itertools import product

import numpy as np

from modelavg._typing import Array
from modelavg.engines.likelihood.predictors import RowModel

#: An outlier holds this share of the variation in the response or in a column. Only the worst few
#: are tried, since each doubles the fits.
_SHARE, _MOST = 0.2, 3
#: Where the density is tried: these shifts in the first index, in units, and in any scalars.
_SHIFTS = np.array(list(product([-8, -4, -2, -1, 0, 1, 2, 4, 8], [0, 3]))).T[..., None]


def trial_weights(rows: RowModel, outliers: Array) -> list[Array]:
    """The rows' weights, with each outlier's raised or lowered."""
    trials = []
    for factors in product([1e-6, len(rows)], repeat=len(outliers)):
        trials.append(rows.weight.copy())
        trials[-1][outliers] *= factors
    return trials


def find_outliers(rows: RowModel) -> Array:
    shares = dict[int, float]()
    for values in rows.y, *_skewed_columns(rows.predictors[0].exog):
        squares = np.square(values - values.mean())
        least = _SHARE * squares.sum()
        if squares.max() > least and len(np.unique(values)) > 2:  # a rare dummy has no outlier
            for row in np.flatnonzero(squares > least).tolist():
                shares[row] = max(shares.get(row, 0.0), squares[row] / least)
    return np.array(sorted(shares, key=lambda row: -shares[row])[:_MOST], dtype=np.intp)


def _skewed_columns(exog: Array | None) -> Array:
    """Those that may have an outlier, as rows. This test makes no copy of the others."""
    if exog is None:
        return np.empty((0, 0))
    mean = exog.mean(axis=0)
    farthest = np.maximum(exog.max(axis=0) - mean, mean - exog.min(axis=0))
    return exog.T[farthest**2 > _SHARE * (np.einsum("ij,ij->j", exog, exog) - len(exog) * mean**2)]


@np.errstate(all="ignore")
def is_concave(rows: RowModel, start: Array, index_unit: float) -> bool:
    """Whether the rows' log densities are, in the first index, about a whole parameter vector."""
    first, *others = rows.whole_indices(start.repeat(len(_SHIFTS[0]), axis=0))
    for index, predictor in zip(others, rows.predictors[1:]):
        index += _SHIFTS[1] * (predictor.exog is None)
    curvature = rows.density(first + index_unit * _SHIFTS[0], *others).second[0, 0]
    return not (curvature * index_unit**2 > 1e-5).any()
