"""Quantile regressions on many column subsets of one design, by a batched simplex method.

The check loss is piecewise linear, and is least at a vertex: a fit through p of the rows, which
are called the basis. A step lets go of the basis row along whose edge the loss falls fastest, and
follows that edge, past other vertices, until the loss rises again (Barrodale and Roberts 1973).
Models of equal size advance together and leave as they reach their minimum.

Two kinds of tie need care. Discrete data put more than p rows on a vertex, where the method can
cycle, so those rows are ordered as if the response had an infinitesimal jitter. And the minimum
may be a whole face, as the median of an even number of values is. Then its lowest vertex is taken,
whatever the start and the order of the rows.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from modelavg._typing import Array

_BLOCK = 2**15  # models times rows worked at once
_ROUNDING = 1e-12  # a number this far below the terms that it is the sum of is 0
_TILT = 1e-9  # by how much q is lowered, to choose among equal minima


class QuantileFits(NamedTuple):
    """B models of p columns on n rows.

    ``slopes`` is the derivative of each row's check loss: q above the fit, q - 1 below it, and
    between them on it, so that it is orthogonal to the columns.
    """

    params: Array
    resid: Array
    slopes: Array
    converged: Array


def check_loss(resid: Array, q: float) -> Array:
    return resid * (q - (resid < 0))


def fit_quantiles(
    exog: Array, endog: Array, q: float, index: Array, start: Array | None = None
) -> QuantileFits:
    """Fit the models whose column positions in ``exog``, (n, P), are the rows of ``index``, (B, p).

    Each model's columns must be linearly independent. ``start``, (B, p), only saves time.
    """
    n, size = len(endog), max(1, _BLOCK // len(endog))
    unit = 2.0 ** np.frexp(abs(endog).max())[1]  # the jitter is sized for a response near 1
    endog, start = endog / unit, None if start is None else start / unit
    rank = np.unique(endog, return_inverse=True)[1]
    tilted = q - _TILT * (1 + np.sqrt(rank / n))
    responses = np.stack([endog, np.random.default_rng(0).random(n)])
    parts = []
    for first in range(0, len(index), size):
        x = exog.T[index[first : first + size]]
        if start is None:
            resid = endog - _times(_least_squares(x, endog), x)
            resid -= np.quantile(resid, q, axis=1, keepdims=True)
        else:
            resid = endog - _times(start[first : first + size], x)
        parts.append(_simplex(x, responses, tilted, _nearest_basis(x, resid)))
    params, resid, *others = map(np.concatenate, zip(*parts))
    return QuantileFits(unit * params, unit * resid, *others)


def _times(params: Array, x: Array) -> Array:
    """Fitted values, (B, n), from columns held as (B, p, n)."""
    return (params[:, None] @ x)[:, 0]


def _least_squares(x: Array, endog: Array) -> Array:
    return _times(x @ endog, np.linalg.pinv(x @ x.swapaxes(1, 2), hermitian=True))


def _nearest_basis(x: Array, resid: Array) -> Array:
    """p independent rows with small residuals, by Gaussian elimination with a pivot on those."""
    models, left = np.arange(len(x)), x.copy()
    distance = np.nan_to_num(abs(resid))
    distance += 1e-3 * distance.mean(axis=1, keepdims=True) + 1e-100
    basis = np.empty(x.shape[:2], dtype=np.intp)
    for j in range(x.shape[1]):
        column, later = left[:, j], left[:, j + 1 :]
        size = abs(column)
        sound = size >= 1e-3 * size.max(axis=1, keepdims=True)
        row = basis[:, j] = np.argmax(sound * size / distance, axis=1)
        later -= (later[models, :, row] / column[models, row, None])[..., None] * column[:, None]
    return basis


def _simplex(x: Array, responses: Array, q: Array, basis: Array) -> QuantileFits:
    """``responses`` holds the response and its jitter, and ``q`` has a value for each row."""
    count, p, n = x.shape
    by_row = np.empty((2, count, n))
    fits = QuantileFits(np.empty((count, p)), by_row[0], by_row[1], np.zeros(count, dtype=bool))
    active, extent, gram = np.arange(count), abs(x).max(axis=2), x @ x.swapaxes(1, 2)
    for remaining in reversed(range(100 * (p + 5))):
        models = np.arange(len(active))[:, None]
        # Row j of `edges` raises the fit by 1 at basis row j, and leaves it at the others.
        edges = np.linalg.inv(x[models, :, basis]).swapaxes(1, 2)
        params = responses[:, basis].swapaxes(0, 1) @ edges
        resid, jitter = (responses - params @ x).swapaxes(0, 1)
        on_fit = abs(resid) <= _ROUNDING * np.sum(abs(params[:, 0]) * extent, axis=1)[:, None]
        distance = np.where(on_fit, 1e-100 * jitter, resid)
        slopes = q - (distance < 0)
        distance[models, basis] = slopes[models, basis] = 0
        dual = -(edges @ (x @ slopes[..., None]))[..., 0]
        # The rate at which the loss falls along each edge, in the better direction.
        descent = np.maximum(dual - q[basis], q[basis] - 1 - dual)
        length = np.sqrt(abs(np.sum(edges @ gram * edges, axis=2)))
        optimal = np.all(descent <= _ROUNDING * length, axis=1)
        if (done := optimal | (remaining == 0)).any():
            slopes[models, basis] = dual
            for whole, part in zip(fits, (params[:, 0], resid * ~on_fit, slopes, optimal)):
                whole[active[done]] = part[done]
            if done.all():
                break
        leaving = np.argmax(descent / length, axis=1) if p else active
        chosen = models[:, 0], leaving
        change = _times(-np.sign(dual[chosen])[:, None] * edges[chosen], x)
        basis[chosen] = _line_search(distance, change, descent[chosen])
        if done.any():
            active, x, basis, extent, gram = (a[~done] for a in (active, x, basis, extent, gram))
    return fits


def _line_search(resid: Array, change: Array, descent: Array) -> Array:
    """The row at which the loss stops falling, as the fit moves by multiples of ``change``.

    The loss falls at the rate ``descent``, less the ``abs(change)`` of each row that it has passed.
    """
    models, size = np.arange(len(resid))[:, None], abs(change)
    ahead = (resid * change > 0) & (size > 1e-10 * size.max(axis=1, keepdims=True))
    with np.errstate(all="ignore"):
        order = np.argsort(np.where(ahead, resid / change, np.inf), axis=1)
    passed = np.cumsum((size * ahead)[models, order], axis=1)
    return order[models[:, 0], np.argmax(passed >= descent[:, None], axis=1)]


def hall_sheather(n: int, q: float) -> float:
    """Hall and Sheather's (1988) bandwidth, halved until q less and plus it are probabilities."""
    z = ndtri(q)
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    width = (ndtri(0.975) ** 2 * 1.5 * density**2 / (2 * z**2 + 1) / n) ** (1 / 3)
    while width >= min(q, 1 - q):
        width /= 2
    return float(width)


def kernel_weights(resid: Array, q: float, endog_std: float) -> Array:
    """Epanechnikov's kernel at each residual, as in QuantReg. Their mean is the density at 0."""
    width = hall_sheather(resid.shape[1], q)
    lower, upper = np.quantile(resid, [0.25, 0.75], axis=1, keepdims=True)
    # With half of the rows on the fit, QuantReg's bandwidth would be 0, or their round-off.
    is_spread = upper - lower > 1e-5 * abs(resid).mean(axis=1, keepdims=True)
    scale = np.where(is_spread, np.minimum(endog_std, (upper - lower) / 1.34), endog_std)
    bandwidth = scale * (ndtri(q + width) - ndtri(q - width))
    return 0.75 * np.maximum(1 - (resid / bandwidth) ** 2, 0) / bandwidth
