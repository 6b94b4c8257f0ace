"""The linear programmes of many quantile regressions, by a batched simplex method.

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

from modelavg._typing import Array

ROUNDING = 1e-12  # a number this far below the terms that it is the sum of is 0


class Programmes(NamedTuple):
    """B check losses of p columns on m rows, each plus a linear term."""

    #: (B, p, m); the response and its jitter, (B, 2, m); and each row's quantile, (B, m).
    x: Array
    responses: Array
    q: Array
    #: (B, p): minus the gradient of the linear term, and the largest size of each column.
    pooled: Array
    extent: Array


class Vertices(NamedTuple):
    """Where the method stopped. A loss that falls without end is not `optimal`."""

    params: Array
    resid: Array
    slopes: Array
    optimal: Array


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


def simplex(programmes: Programmes, resid: Array, present: Array) -> Vertices:
    """The minima, from the vertices nearest to fits with these residuals.

    A column that is not `present` gets a row of its own, which holds its coefficient at 0.
    """
    if present.all():
        return _minima(programmes, resid)
    (x, responses, q, pooled, extent), (count, p) = programmes, present.shape
    pinned = Programmes(
        np.dstack([x * present[..., None], np.eye(p) * ~present[:, None]]),
        np.dstack([responses, np.zeros((count, 2, p))]),
        np.hstack([q, np.full((count, p), 0.5)]),
        pooled * present,
        extent,
    )
    params, resid, slopes, optimal = _minima(pinned, np.hstack([resid, np.zeros((count, p))]))
    return Vertices(params, resid[:, :-p], slopes[:, :-p], optimal)


def _minima(programmes: Programmes, resid: Array) -> Vertices:
    x, responses, q, pooled, extent = programmes
    (count, p, m), basis = x.shape, _nearest_basis(x, resid)
    resid, slopes = np.empty((2, count, m))
    vertices = Vertices(np.empty((count, p)), resid, slopes, np.zeros(count, bool))
    active, gram = np.arange(count), x @ x.swapaxes(1, 2)
    for remaining in reversed(range(100 * (p + 5))):
        each = np.arange(len(active))
        models = each[:, None]
        # Row j of `edges` raises the fit by 1 at basis row j, and leaves it at the others.
        edges = np.linalg.inv(x[models, :, basis]).swapaxes(1, 2)
        params = responses[models, :, basis].swapaxes(1, 2) @ edges
        resid, jitter = (responses - params @ x).swapaxes(0, 1)
        on_fit = abs(resid) <= ROUNDING * (abs(params[:, 0]) * extent).sum(axis=1)[:, None]
        distance = np.where(on_fit, 1e-100 * jitter, resid)
        slopes = q - (distance < 0)
        distance[models, basis] = slopes[models, basis] = 0
        dual = -(edges @ (x @ slopes[..., None] + pooled[..., None]))[..., 0]
        # The rate at which the loss falls along each edge, in the better direction.
        excess = dual - q[models, basis]
        descent = np.maximum(excess, -1 - excess)
        length = np.sqrt(abs((edges @ gram * edges).sum(axis=2)))
        done = optimal = (descent <= ROUNDING * length).all(axis=1)
        slopes[models, basis] = dual
        if not optimal.all():
            leaving = each, (descent / length).argmax(axis=1)
            change = (-np.sign(dual[leaving])[:, None, None] * edges[leaving][:, None] @ x)[:, 0]
            basis[leaving], is_bounded = _line_search(distance, change, descent[leaving])
            done = optimal | ~is_bounded | (remaining == 0)
        if done.any():
            for whole, part in zip(vertices, (params[:, 0], resid * ~on_fit, slopes, optimal)):
                whole[active[done]] = part[done]
            if done.all():
                break
            active, basis, gram, x, responses, q, pooled, extent = (
                part[~done] for part in (active, basis, gram, x, responses, q, pooled, extent)
            )
    return vertices


def _line_search(resid: Array, change: Array, descent: Array) -> tuple[Array, Array]:
    """The row at which the loss stops falling as the fit moves along ``change``, if it does.

    The loss falls at the rate ``descent``, less the ``abs(change)`` of each row that it has passed.
    """
    models, size = np.arange(len(resid)), abs(change)
    ahead = (resid * change > 0) & (size > 1e-10 * size.max(axis=1, keepdims=True))
    order = np.divide(resid, change, out=np.full(resid.shape, np.inf), where=ahead).argsort(axis=1)
    stops = (size * ahead)[models[:, None], order].cumsum(axis=1) >= descent[:, None]
    return order[models, stops.argmax(axis=1)], stops[:, -1]
