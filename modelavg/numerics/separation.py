"""The limit of a likelihood that has no maximum.

The data are *separated* if some direction in the parameters moves rows towards responses that the
link reaches only at infinity, and moves no other row. Along it the likelihood rises to a limit, in
which the separated rows are fitted perfectly and the others have an ordinary maximum. Those others
determine a linear function of the parameters only if it is orthogonal to the *divergent*
directions, which are the ones that leave them unmoved (Geyer 2009, Electronic Journal of
Statistics 3, 259-289).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from modelavg._typing import Array

#: Rows that differ by less than this many standard deviations are taken as tied.
_TIE = 1e-7


class Limit(NamedTuple):
    """How a model of p columns separates n rows."""

    #: (n,): the mask of all the rows that any direction can separate.
    separated: Array
    #: (p, q): an orthonormal basis of the divergent directions.
    divergent: Array
    #: (p,): one of them, which moves every separated row by at least 1 towards its response.
    direction: Array


def find_limit(x: Array, signs: Array) -> Limit | None:
    """The limit for the columns `x`, (n, p), or None if the likelihood has a maximum.

    `signs` is +1 or -1 for a row whose fit improves without end as its predictor goes that way,
    and 0 for the others. Of the directions that reach the limit, this gives the one that moves the
    predictors least, in their sum of squares, so it does not depend on how the columns are coded.

    Either a direction moves all the rows that are still in question, or a positive combination of
    some of them is zero (Gordan's theorem). Those cannot move, and the search goes on without them.
    """
    left, values, right = np.linalg.svd(x, full_matrices=False)
    rank = np.count_nonzero(values > 1e-12 * values.max(initial=0))
    rows = left[:, :rank] * (np.sqrt(len(x)) * np.where(signs < 0, -1, 1))[:, None]
    null, separated = _null_space(rows[signs == 0]), signs != 0
    while null.shape[1]:
        gains = rows @ null
        separated &= np.linalg.norm(gains, axis=1) > _TIE
        if not separated.any():
            return None
        shares = _least_distance(gains[separated])
        direction = shares @ gains[separated]
        least = np.min(gains[separated] @ direction)
        if least > 0 and np.linalg.norm(direction) > _TIE:
            to_params = right[:rank].T / values[:rank] * np.sqrt(len(x)) @ null
            # Dependent columns leave the rows unmoved too.
            divergent = np.linalg.qr(np.hstack([to_params, _null_space(right[:rank])]))[0]
            return Limit(separated, divergent, to_params @ direction / least)
        fixed = np.flatnonzero(separated)[shares > 1e-6]
        separated[fixed] = False
        null = null @ _null_space(gains[fixed])
    return None


def _null_space(rows: Array) -> Array:
    """An orthonormal basis of the directions that move no row."""
    _, values, vectors = np.linalg.svd(np.linalg.qr(rows, mode="r"))
    return vectors[np.count_nonzero(values > 10 * _TIE) :].T


def _least_distance(gains: Array) -> Array:
    """Non-negative u such that u'G points along the shortest d with Gd >= 1, or is 0 if none is.

    This is least-distance programming (Lawson and Hanson 1974, chapter 23).
    """
    from scipy.optimize import nnls

    target = np.append(np.zeros(gains.shape[1]), 1.0)
    return nnls(np.vstack([gains.T, np.ones(len(gains))]), target)[0]


def diverges(rows: Array, divergent: Array) -> Array:
    """Which linear functions of the parameters have no finite estimate.

    Parameters
    ----------
    rows : (..., m, p)
        The functions' coefficients.
    divergent : (..., p, q)
        Columns of length 1 or 0 that span the divergent directions.

    Returns
    -------
    (..., m) mask
    """
    size = np.abs(divergent)
    # A solver leaves noise in place of zeros, which counts for nothing however large the row is.
    tolerance = np.abs(rows) @ np.where(size > 1e-6, 1e-6, 2 * size)
    return (np.abs(rows @ divergent) > tolerance).any(axis=-1)


def generalized_inverse(information: Array, divergent: Array) -> Array:
    """Inverts information matrices, (B, p, p), that vanish along `divergent`, (B, p, q).

    It is right for the linear functions that do not diverge.
    """
    size = np.abs(information).max(axis=(1, 2), keepdims=True, initial=0)
    filling = divergent @ divergent.transpose(0, 2, 1) * np.where(size > 0, size, 1.0)
    return np.linalg.inv(information + filling)
