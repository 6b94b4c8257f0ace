"""Smooth functions on [0, 1] as piecewise quintics, which are quick to evaluate.

The functions' values give a Chebyshev series, whose degree doubles until its last terms vanish.
The series is then cut into equal *cells*, halved until a quintic fits each. Both steps adapt,
because a function may turn sharply.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from modelavg._typing import Array

TERMS = 6  # of a cell's polynomial
_TOLERANCE = 2e-10


def polynomial_cells(functions: Callable[[Array], Array], rounding: float) -> Array:
    """Coefficients, (function, power, cell), of polynomials in the position within a cell.

    `functions` maps ascending points to a row each, with errors of up to `rounding`.
    """
    for terms in 14 * 2 ** np.arange(8):
        nodes, transform = _chebyshev_transform(terms)
        series = transform @ functions(nodes)
        if np.abs(series[-2:]).max() < _TOLERANCE + rounding:
            return _cut_into_cells(series)
    raise ValueError("The function is too rough to be tabulated.")


def horner(coefficients: Array, cell: Array, position: Array) -> Array:
    """One function's value at a position, from 0 to 1, within each given cell."""
    # The cells are known to be in range, and "clip" is the mode that checks them most cheaply.
    value = coefficients[-1].take(cell, mode="clip")
    for coefficient in coefficients[-2::-1]:
        value *= position
        value += coefficient.take(cell, mode="clip")
    return value


def _cut_into_cells(series: Array) -> Array:
    """Coefficients, (functions, powers, cells), of polynomials on [0, 1] that follow the series."""
    count = 8
    while True:
        basis, to_powers = _cell_transform(len(series), count)
        values = (basis @ series).reshape(count, TERMS + 2, -1)
        inner, start, end = values[:, 1:-1], values[:, 0], values[:, -1]
        # Fitting the change within a cell keeps the rounding of a large level out of the powers.
        powers = to_powers @ (inner - start[:, None])
        # An interpolant at Chebyshev's nodes errs most at the ends.
        error = max(np.abs(powers[:, 0]).max(), np.abs(powers.sum(axis=1) + start - end).max())
        if error < _TOLERANCE + 1e-14 * np.abs(series[0]).max():
            powers[:, 0] += start
            return np.ascontiguousarray(powers.T)
        count *= 2


@cache
def _chebyshev_transform(terms: int) -> tuple[Array, Array]:
    """Nodes in [0, 1], and the matrix from values there to Chebyshev coefficients."""
    nodes = chebpts1(terms)
    transform = chebvander(nodes, terms - 1).T * (2 / terms)
    transform[0] /= 2
    return (nodes + 1) / 2, transform


@cache
def _cell_transform(terms: int, count: int) -> tuple[Array, Array]:
    """The Chebyshev basis at each cell's ends and nodes, and the matrix from nodes to powers."""
    nodes = (chebpts1(TERMS) + 1) / 2
    points = (np.arange(count)[:, None] + np.r_[0, nodes, 1]).ravel() / count
    return chebvander(2 * points - 1, terms - 1), np.linalg.inv(np.vander(nodes, increasing=True))
