"""Bayes factors and shrinkage under a prior on Zellner's g.

Let u = 1/(1 + g). At a fixed g, the evidence for j columns is their maximised likelihood times

    u^(j/2) * (1 + u (e^x - 1))^(-nu/2)    in least squares, where x = -log(1 - R^2),
    u^(j/2) * exp(-u x / 2)                otherwise, where x is their Wald statistic,

forms in which nothing large cancels. Against a smooth prior on log g the integrand is analytic
and dies off at both ends, so the trapezoid rule converges geometrically.

That is still too slow to do for each model, so three smooth functions of v = log(1 + chi-square)
are tabulated for each j: the log of the integral, log E[u] and log Var(u). A *panel* is one j and
one unit of v. It is built when first needed, from nothing but its own position, so the order of
calls changes no bit of any answer.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from modelavg._typing import Array
from modelavg.numerics.chebyshev import chebyshev_rule

LogDensity = Callable[[Array], Array]

MAX_X = 100.0  # 1 - R^2 = 4e-44; much further and Var(u) would underflow
MAX_WALD = 1e40
_DEPTH = 28.0  # the integrand is cut where its log is this far under its peak
TERMS = 6  # of a cell's polynomial
_TOLERANCE = 2e-10


def hyper_g(log_g: Array, a: float) -> Array:
    """Log density of log g when g has density (a - 2)/2 * (1 + g)^(-a/2), for a > 2."""
    return np.log((a - 2) / 2) + log_g - a / 2 * np.logaddexp(0, log_g)


def hyper_g_n(log_g: Array, a: float, n: float) -> Array:
    """Log density of log g when g/n has the hyper-g prior."""
    return hyper_g(log_g - np.log(n), a)


def zellner_siow(log_g: Array, n: float) -> Array:
    """Log density of log g when g is inverse-gamma(1/2, n/2)."""
    log_ratio = np.log(n / 2) - log_g
    return (log_ratio - np.log(np.pi)) / 2 - np.exp(np.minimum(log_ratio, 700))


def robust_scale(n: int, flat: int, max_columns: int) -> Array:
    """f = (1 + n)/(j + p0) for each j, where p0 coefficients have a flat prior.

    The robust prior has density sqrt(f)/2 * (1 + g)^(-3/2) on g > f - 1. That is to say that
    1 + g = f (1 + h), where h has the hyper-g prior with a = 3, which is smooth in log h.
    """
    return np.maximum((1 + n) / np.maximum(np.arange(max_columns + 1) + flat, 1), 1.0)


class _Cells(NamedTuple):
    """The panels built so far. Replaced whole, never changed, so threads may share a table."""

    sizes: Array  # by panel: its number of cells, 0 until it is built
    first: Array  # by panel: where its cells start
    coefficients: Array  # (function, power, cell)


class GTable(ABC):
    """Integrals over g for models of 0 to ``max_columns`` columns.

    ``log_prior(log_g)`` is the log of the normalised, smooth prior density of log g. Given
    ``scale``, it is that of log h instead, where 1 + g = scale[j] * (1 + h). Look-ups take x and
    the number of columns j as arrays of one shape. For j = 0 the log integral is 0 and the
    moments are the prior's.
    """

    #: What x is, its largest value, and the factor that makes it a chi-square statistic.
    statistic: str
    largest: float
    to_chi_square: float

    def __init__(self, log_prior: LogDensity, max_columns: int, scale: Array | None = None) -> None:
        self.log_prior, self.max_columns = log_prior, max_columns
        self._log_scale = np.zeros(max_columns + 1) if scale is None else np.log(scale)
        self._panels = int(np.log1p(self.to_chi_square * self.largest)) + 2
        unbuilt = np.zeros((max_columns + 1) * self._panels)
        self._cells = _Cells(unbuilt, unbuilt.astype(np.intp), np.empty((3, TERMS, 0)))

    @abstractmethod
    def _lost_fit(self, x: Array, u: Array) -> Array:
        """What shrinkage takes off the log-likelihood: a row for each x, a column for each u."""

    @abstractmethod
    def _log_peak(self, x: float) -> float:
        """About the largest log g at which the evidence can peak."""

    def _trend(self, x: Array, j: int) -> Array | float:
        """What is added to the log integral so that it grows no faster than v."""
        return 0.0

    def __call__(self, x: Array, j: Array) -> tuple[Array, Array, Array]:
        """The log of the evidence, the posterior mean of u = 1 - t, and the variance of t."""
        logs, log_mean, log_variance = self._look_up(x, j, functions=3)
        return logs, np.exp(log_mean, out=log_mean), np.exp(log_variance, out=log_variance)

    def log_bf(self, x: Array, j: Array) -> Array:
        """The log of the evidence alone."""
        return self._look_up(x, j, functions=1)[0]

    def _look_up(self, x: Array, j: Array, functions: int) -> list[Array]:
        x, j = np.broadcast_arrays(np.asarray(x, dtype=float), np.asarray(j, dtype=np.intp))
        shape, x, j = x.shape, x.ravel(), j.ravel()
        self._check(x, j)
        position = np.log(1 + self.to_chi_square * x)
        panel = position.astype(np.intp)
        position -= panel
        panel += j * self._panels
        cells = self._cells
        count = cells.sizes.take(panel)
        if count.min(initial=1) == 0:
            cells = self._cells = self._extended(cells, np.unique(panel[count == 0]))
            count = cells.sizes.take(panel)
        position *= count
        cell = position.astype(np.intp)
        position -= cell
        cell += cells.first.take(panel)
        return [horner(c, cell, position).reshape(shape) for c in cells.coefficients[:functions]]

    def _check(self, x: Array, j: Array) -> None:
        if not x.size:
            return
        # Rounding may leave x just under 0, which the first cell covers.
        if not (x.min() * self.to_chi_square >= -1e-4 and x.max() <= self.largest):
            raise ValueError(
                f"{self.statistic} must be from 0 to {self.largest:g}; "
                f"got {x.min():g} to {x.max():g}."
            )
        if j.min() < 0 or j.max() > self.max_columns:
            raise ValueError(
                f"A model must have 0 to {self.max_columns} columns under the g-prior; "
                f"got {j.min()} to {j.max()}."
            )

    def _extended(self, cells: _Cells, panels: Array) -> _Cells:
        count, first, parts = cells.sizes.copy(), cells.first.copy(), [cells.coefficients]
        end = cells.coefficients.shape[2]
        for panel in panels:
            with np.errstate(under="ignore"):
                parts.append(self._panel(*divmod(int(panel), self._panels)))
            first[panel], count[panel] = end, parts[-1].shape[2]
            end += parts[-1].shape[2]
        return _Cells(count, first, np.concatenate(parts, axis=2))

    def _panel(self, j: int, unit: int) -> Array:
        """The cells for v from unit to unit + 1."""
        if j == 0:
            return self._prior_cell()
        rounding = 2e-15 * self._trend(np.expm1(unit + 1) / self.to_chi_square, j)
        return polynomial_cells(partial(self._integrals, j, unit), float(rounding))

    def _prior_cell(self) -> Array:
        """An integral of 1 and the prior's moments of u, which converge however heavy its tail."""
        step = 1 / 8
        log_g = np.arange(-60, 100, step)
        mass, u = step * np.exp(self.log_prior(log_g)), np.exp(self._log_u(0, log_g))
        cell = np.zeros((3, TERMS, 1))
        cell[1:, 0, 0] = np.log([mass @ u, mass @ u**2 - (mass @ u) ** 2])
        return cell

    def _log_u(self, j: int, log_g: Array) -> Array:
        return -np.logaddexp(0, log_g) - self._log_scale[j]

    def _log_integrand(self, j: int, x: Array, log_g: Array) -> Array:
        """A row for each x."""
        log_u = self._log_u(j, log_g)
        return (self.log_prior(log_g) + j / 2 * log_u) - self._lost_fit(x, np.exp(log_u))

    def _limits(self, j: int, x: Array) -> tuple[float, float]:
        """The range of log g that matters. The posterior rises with x, so the ends of x decide."""
        log_g = np.arange(-70, self._log_peak(x[-1]) + 110)
        least, most = self._log_integrand(j, x[[0, -1]], log_g)
        # The variance gives more weight than the mass does to either tail.
        left, right = least - 2 * np.logaddexp(0, log_g), most - 2 * np.logaddexp(0, -log_g)
        low = np.flatnonzero(left > left.max() - _DEPTH)[0] - 1
        high = np.flatnonzero(right > right.max() - _DEPTH)[-1] + 1
        if low < 0 or high == len(log_g):
            raise ValueError("The prior on g has too much mass at extreme values to be integrated.")
        return log_g[low], log_g[high]

    def _integrals(self, j: int, unit: int, nodes: Array) -> Array:
        """The three functions at v = unit + nodes, by the trapezoid rule: (len(nodes), 3)."""
        x = np.expm1(unit + nodes) / self.to_chi_square
        low, high = self._limits(j, x)
        # The posterior of u is roughly gamma of shape j/2, which sets the width of its peak.
        for step in 0.6 / np.sqrt(j / 2 + 6) / 2.0 ** np.arange(8):
            log_g = low + step * np.arange((high - low) // step + 2)
            log_density = self._log_integrand(j, x, log_g)
            peak = log_density.max(axis=1)
            density = np.exp(log_density - peak[:, None])
            mass = density.sum(axis=1)
            # Twice the step has about the square root of the error.
            if np.abs(2 * density[:, ::2].sum(axis=1) / mass - 1).max() < 2e-6:
                u = np.exp(self._log_u(j, log_g))
                mean = (density * u).sum(axis=1) / mass
                variance = (density * (u - mean[:, None]) ** 2).sum(axis=1) / mass
                log_integral = peak + self._trend(x, j) + np.log(step * mass)
                return np.array([log_integral, np.log(mean), np.log(variance)]).T
        raise ValueError("The prior on g is too narrow or too rough to be integrated.")


class ShrinkageTable(GTable):
    """For least squares, where the evidence is the Bayes factor against the kept columns alone.

    ``nu`` is the residual degrees of freedom of those, x is -log(1 - R^2), and j < nu.
    """

    statistic, largest = "-log(1 - R^2)", MAX_X

    def __init__(
        self, log_prior: LogDensity, nu: int, max_columns: int, scale: Array | None = None
    ) -> None:
        self.nu = self.to_chi_square = nu
        super().__init__(log_prior, max(min(max_columns, nu - 1), 0), scale)
        columns = np.arange(self.max_columns + 1)
        # The likelihood ratio's nu x / 2, less the trend that was added for the table.
        self._slope = np.where(columns > 0, (nu - columns - 1) / 2, 0.0)

    def _lost_fit(self, x: Array, u: Array) -> Array:
        return self.nu / 2 * np.log1p(np.expm1(x)[:, None] * u)

    def _log_peak(self, x: float) -> float:
        return x + np.log(self.nu)

    def _trend(self, x: Array, j: int) -> Array:
        return (j + 1) / 2 * x

    def _look_up(self, x: Array, j: Array, functions: int) -> list[Array]:
        values = super()._look_up(x, j, functions)
        values[0] += self._slope.take(j) * x
        return values


class WaldTable(GTable):
    """For any likelihood, where the evidence is relative to its maximum (Li and Clyde 2018)."""

    statistic, largest, to_chi_square = "A Wald statistic", MAX_WALD, 1.0

    def _lost_fit(self, x: Array, u: Array) -> Array:
        return x[:, None] / 2 * u

    def _log_peak(self, x: float) -> float:
        return np.log1p(x)


def polynomial_cells(functions: Callable[[Array], Array], rounding: float) -> Array:
    """Coefficients, (function, power, cell), of polynomials in the position within a cell.

    `functions` maps ascending points to a row each, with errors of up to `rounding`. Their values
    give a Chebyshev series on [0, 1], whose degree doubles until its last terms vanish. That is cut
    into equal cells, halved until a quintic fits each, because a function may turn sharply.
    """
    for terms in 14 * 2 ** np.arange(8):
        rule = chebyshev_rule(terms)
        series = rule.transform @ functions((rule.nodes + 1) / 2)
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
def _cell_transform(terms: int, count: int) -> tuple[Array, Array]:
    """The Chebyshev basis at each cell's ends and nodes, and the matrix from nodes to powers."""
    nodes = (chebpts1(TERMS) + 1) / 2
    points = (np.arange(count)[:, None] + np.r_[0, nodes, 1]).ravel() / count
    return chebvander(2 * points - 1, terms - 1), np.linalg.inv(np.vander(nodes, increasing=True))
