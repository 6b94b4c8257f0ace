"""W'H⁻¹W and log det H under spatial errors, interpolated in the range and the nugget ν.

With H = (1 − ν)C + νI, one reduction of C to tridiagonal form serves every ν at that range. If C's
eigenvalues lie between c and n, let κ = ((1 − ν)n + ν) / ((1 − ν)c + ν), which bounds the condition
number of H. Both results are analytic within π of the real line in log κ, and within π/2 in the log
of the range. So on a cell of a fixed size in those two, a Chebyshev series has them to rounding.
A cell is made when a point first falls in it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from modelavg._typing import Array
from modelavg.numerics.chebyshev import chebyshev_rule
from modelavg.numerics.products import upper_triangle
from modelavg.numerics.qr import chunks

#: A cell's size in the log of the range and in log κ, and its nodes along each.
_WIDTH, _HEIGHT, _NODES = 2.0, 4.0, 20


class _Tridiagonal(NamedTuple):
    """Q'CQ and Q'W."""

    diagonal: Array
    off_diagonal: Array
    columns: Array

    @classmethod
    def of(cls, matrix: Array, columns: Array) -> _Tridiagonal:
        from scipy.linalg.lapack import dormqr, dsytrd

        room, rotated = 32 * len(matrix), columns.T.copy()
        reflectors, diagonal, off_diagonal, scales, _ = dsytrd(matrix.T, 1, room, overwrite_a=True)
        rotated[1:] = dormqr("L", "T", reflectors[1:, :-1], scales, rotated[1:], room)[0]
        return cls(diagonal, off_diagonal, rotated)

    def least_eigenvalue(self) -> float:
        from scipy.linalg import eigvalsh_tridiagonal

        return eigvalsh_tridiagonal(self.diagonal, self.off_diagonal, "i", (0, 0))[0]

    def products(self, shares: Array) -> Array:
        """For each 1 − ν, the upper triangle of W'H⁻¹W and then log det H. All are solved as the
        blocks of one system."""
        from scipy.linalg.lapack import dptsv

        (n, m), count = self.columns.shape, len(shares)
        diagonal = np.outer(shares, self.diagonal) + (1 - shares)[:, None]
        off_diagonal = np.outer(shares, np.append(self.off_diagonal, 0.0)).ravel()[:-1]
        pivots, _, solved, _ = dptsv(
            diagonal.ravel(), off_diagonal, np.tile(self.columns.T, count).T
        )
        gram = (solved.T.reshape(-1, n) @ self.columns).reshape(m, count, m)
        rows, columns = upper_triangle(m)[0]
        log_det = np.log(pivots).reshape(count, n).sum(axis=1)
        return np.column_stack([gram[rows, :, columns].T, log_det])


class SpatialTable:
    """`correlation` gives C for a range, and `columns` is W', (m, n)."""

    def __init__(self, correlation: Callable[[float], Array], columns: Array) -> None:
        self._correlation, self._columns, self._rule = correlation, columns, chebyshev_rule(_NODES)
        self._strips: dict[float, tuple[list[_Tridiagonal], float]] = {}
        self._cells: dict[tuple[float, float], Array] = {}

    def __call__(self, params: Array) -> tuple[Array, Array]:
        """At each range and nugget, (S, 2)."""
        (m, n), nugget = self._columns.shape, params[:, 1]
        values = np.empty((len(params), m * (m + 1) // 2 + 1))
        strips, x = np.divmod(np.log(params[:, 0]) / _WIDTH, 1)
        distinct, which = np.unique(strips, return_inverse=True)
        least = np.array([self._strip(strip)[1] for strip in distinct])[which]
        condition = ((1 - nugget) * n + nugget) / ((1 - nugget) * least + nugget)
        levels, y = np.divmod(np.log(condition) / _HEIGHT, 1)
        across, up = chebvander(2 * np.array([x, y]) - 1, _NODES - 1)
        for strip, level in set(zip(strips.tolist(), levels.tolist())):
            inside = np.flatnonzero((strips == strip) & (levels == level))
            for at in (inside[part] for part in chunks(len(inside), _NODES**2)):
                terms = (across[at, :, None] * up[at, None]).reshape(len(at), -1)
                values[at] = terms @ self._cell(strip, level)
        return values[:, upper_triangle(m)[1]], values[:, -1]

    def _strip(self, strip: float) -> tuple[list[_Tridiagonal], float]:
        """The reductions at the nodes of one interval of ranges, and their c."""
        if strip not in self._strips:
            ranges = np.exp(_WIDTH * (strip + (self._rule.nodes + 1) / 2))
            forms = [_Tridiagonal.of(self._correlation(each), self._columns) for each in ranges]
            self._strips[strip] = forms, forms[-1].least_eigenvalue() / 2
        return self._strips[strip]

    def _cell(self, strip: float, level: float) -> Array:
        """The coefficients of the series, (nodes², values)."""
        if (strip, level) not in self._cells:
            (forms, least), n = self._strip(strip), self._columns.shape[1]
            condition = np.exp(_HEIGHT * (level + (self._rule.nodes + 1) / 2))
            shares = (condition - 1) / (condition * (1 - least) + n - 1)
            values = self._rule.transform @ np.array([form.products(shares) for form in forms])
            series = np.tensordot(self._rule.transform, values, 1)
            self._cells[strip, level] = series.reshape(_NODES**2, -1)
        return self._cells[strip, level]
