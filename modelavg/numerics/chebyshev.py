"""Sums of a smooth function over many points, from its values at a few.

On [−1, 1] a smooth f is, to rounding, the polynomial through K Chebyshev nodes. Then
Σ_i w_i f(x_i) = Σ_k a_k f(node_k), with weights a that depend on the points but not on f.
"""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebpts2, chebvander

from modelavg._typing import Array
from modelavg.numerics.qr import chunks

_TOLERANCE = 1e-12
_BLOCK = 2**12  # points whose polynomials fit in the cache


class ChebyshevRule:
    """The nodes, and what turns values there into the coefficients of T_0, T_1, ...

    A rule that is to judge its own error needs nodes `at_ends`. Without them, a probability that
    rises only near one end is 1 at every node, and passes for a constant.
    """

    def __init__(self, count: int, at_ends: bool = False) -> None:
        self.nodes = chebpts2(count) if at_ends else chebpts1(count)
        # On either kind of nodes the polynomials are orthogonal, if an end counts as a half.
        polynomials = chebvander(self.nodes, count - 1).T
        weighted = polynomials * np.where(abs(self.nodes) == 1, 0.5, 1.0)
        self.transform = weighted / np.sum(weighted * polynomials, axis=1, keepdims=True)

    def resolves(self, values: Array) -> bool:
        """Whether the series of some functions, whose last axis is the nodes, have died out."""
        tail = abs(values @ self.transform[-3:].T).max(axis=-1)
        return bool((tail <= _TOLERANCE * abs(values).max(axis=-1)).all())

    def weights(self, points: Array, weights: Array) -> Array:
        """The nodes' weights, (B, K, c), for B sets of m `points` with c sets of `weights`."""
        count = len(self.nodes)
        moments = np.zeros((len(points), count, weights.shape[1]))
        for rows in chunks(points.shape[1], 1, _BLOCK):
            for sets in chunks(len(points), len(weights[rows]), _BLOCK):
                moments[sets] += chebyshev_polynomials(points[sets, rows], count) @ weights[rows]
        return self.transform.T @ moments


def chebyshev_polynomials(x: Array, count: int) -> Array:
    """`chebvander` as (B, K, m), in half its time."""
    table, twice = np.empty((count, *x.shape)), 2 * x
    table[0], table[1] = 1.0, x
    for k in range(2, count):
        np.multiply(twice, table[k - 1], out=table[k])
        table[k] -= table[k - 2]
    return table.swapaxes(0, 1)


chebyshev_rule = cache(ChebyshevRule)
