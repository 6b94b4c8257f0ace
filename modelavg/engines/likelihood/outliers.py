"""Starts for a likelihood that has several maxima because of a few outlying rows.

Where a log density is not concave, the loss in a row far from its mean grows ever more slowly. A
model may then either follow an outlier or give it up, and each choice is a maximum. A fit with the
row's weight raised or lowered leads to each.

Let the other rows predict the row's index as m, with variance v. Along that index η, the likelihood
is about l(η) − (η − m)² / 2v. A second maximum is born where v = 1 / l'' and m = η − l' / l''.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np

from modelavg._typing import Array
from modelavg.engines.likelihood.predictors import RowModel

#: A suspect holds this share of the variation in the response or in a column. Only the worst few
#: are tried, since each doubles the fits.
_SHARE, _MOST = 0.2, 3
#: A candidate's v is taken to be under so many times the full model's.
_WIDEST = 4.0
#: What a row's weight is multiplied by, to leave it out.
_LEFT_OUT = 1e-6
#: The shifts in the first index, in its units, at which a row's density is read.
_SHIFTS = np.linspace(-8, 8, 33)[:, None]


def reweighted(
    rows: RowModel,
    start: Callable[[], Array],
    full_fit: Callable[[RowModel], tuple[Array, Array]],
    index_unit: float,
) -> list[RowModel]:
    """The rows with each outlier's weight raised or lowered; none if there can be no rival maximum.

    `start` gives a whole parameter vector, (1, P), and `full_fit` the maximum and its covariance.
    """
    # Past the pole of a power link, a higher maximum would be no better model.
    if rows.distribution.link.is_positive or not len(suspects := _suspects(rows)):
        return []
    some, near = rows.take(suspects), _near_responses(rows, suspects, index_unit)
    if _is_concave(some, near, start(), index_unit):
        return []
    params, cov = full_fit(_times(rows, suspects, _LEFT_OUT))
    outliers = suspects[_may_have_rivals(some, near, params, cov)]
    factors = product([_LEFT_OUT, len(rows)], repeat=len(outliers))
    return [_times(rows, outliers, np.array(each)) for each in factors if each]


def _times(rows: RowModel, positions: Array, factors: Array | float) -> RowModel:
    weight = rows.weight.copy()
    weight[positions] *= factors
    return replace(rows, weight=weight)


def _suspects(rows: RowModel) -> Array:
    shares = dict[int, float]()
    for values in rows.y, *_skewed_columns(rows.predictors[0].exog):
        squares = np.square(values - values.mean())
        least = _SHARE * squares.sum()
        if squares.max() > least and len(np.unique(values)) > 2:  # a rare dummy has no outlier
            for row in np.flatnonzero(squares > least).tolist():
                shares[row] = max(shares.get(row, 0.0), squares[row] / least)
    return np.array(sorted(shares, key=lambda row: -shares[row])[:_MOST], dtype=np.intp)


def _skewed_columns(exog: Array | None) -> Array:
    """Those that may have a suspect, as rows. This test makes no copy of the others."""
    if exog is None:
        return np.empty((0, 0))
    mean = exog.mean(axis=0)
    farthest = np.maximum(exog.max(axis=0) - mean, mean - exog.min(axis=0))
    return exog.T[farthest**2 > _SHARE * (np.einsum("ij,ij->j", exog, exog) - len(exog) * mean**2)]


def _near_responses(rows: RowModel, positions: Array, index_unit: float) -> Array:
    """Values of some rows' first index, about the distribution's rough guess of it."""
    guess = np.broadcast_to(rows.start.values[rows.distribution.equations[0]], len(rows))
    return guess[positions] + index_unit * _SHIFTS


@np.errstate(all="ignore")
def _shape(rows: RowModel, first: Array, params: Array) -> tuple[Array, Array]:
    """l' and l'' of each row, at these values of its `first` index."""
    at = rows.density(first, *rows.whole_indices(params.repeat(len(first), axis=0))[1:])
    return at.first[0], at.second[0, 0]


def _is_concave(rows: RowModel, near: Array, start: Array, index_unit: float) -> bool:
    """Also at higher scalars: a beta's is concave at the low precision that it starts from."""
    higher = start.copy()
    higher[:, [positions[0] for exog, positions, _ in rows.predictors if exog is None]] += 3
    curvatures = (_shape(rows, near, params)[1] for params in (start, higher))
    return not any((curvature * index_unit**2 > 1e-5).any() for curvature in curvatures)


@np.errstate(all="ignore")
def _may_have_rivals(rows: RowModel, near: Array, params: Array, cov: Array) -> Array:
    """From the full fit without these rows. A candidate's m may lack any part of that fit's."""
    exog, (slope, curvature) = rows.matrix(0, len(cov)), _shape(rows, near, params)
    variance, parts = np.sum(exog @ cov * exog, axis=1), exog * params
    centre, reach = rows.offset + parts.sum(axis=1) / 2, abs(parts).sum(axis=1) / 2
    is_too_far = abs(near - slope / curvature - centre) > reach + 2 * np.sqrt(variance)
    is_too_flat = _WIDEST * variance * rows.weight * curvature < 1
    return ~(is_too_far | is_too_flat | np.isnan(curvature)).all(axis=0)
