"""The covariance of a normal response's errors, apart from any random effects.

Each kind is known by how it whitens columns, which are shaped (points, columns, rows). Its
parameters are searched for as a θ under which a bound is an ordinary maximum: a share is sin²θ.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design import Design, Rows
from modelavg.engines.design_fitter import precision
from modelavg.engines.random_part import Clusters
from modelavg.exceptions import listing
from modelavg.numerics.groups import is_nested

#: Starts for a θ whose sinh is a relative standard deviation, or whose tanh is a correlation.
GRID = np.array([0.1, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 6.0, 9.0])
#: Each step of the search factorises a spatial matrix. Pagel's is decomposed once.
MAX_SPATIAL_ROWS, MAX_PAGEL_ROWS = 3_000, 5_000
#: The least share of a row's variance that is its own, so that twins are not singular.
_JITTER = 1e-9


class Errors:
    """Independent errors, whose variance is σ² over the row's weight."""

    title = ""
    names: tuple[str, ...] = ()
    #: Whether σ² is estimated. Otherwise it is 1.
    has_scale = True
    #: Whether the rows depend on each other, and the groups outside which they do not, if any.
    are_correlated = False
    clusters: Clusters | None = None
    #: About the multiplications in one whitening, beyond those for each column.
    cost = 0.0

    def __init__(self, design: Design) -> None:
        self.weight = precision(design.sample)
        #: For each parameter, the values of θ that the search may start from.
        self.starts: list[Array] = []

    def on(self, design: Design) -> Errors:
        """The same errors in other rows of the same data."""
        return type(self)(design)

    def natural(self, theta: Array) -> Array:
        """The parameters in `names`, (S, k)."""
        return theta

    def prepare(self, columns: Array) -> Array:
        """The part of the whitening that needs no parameter. It comes first, once."""
        return columns * np.sqrt(self.weight)

    def whiten(self, params: Array, columns: Array) -> tuple[Array, Array]:
        """The whitened columns, and each row's part in the log determinant, (S, n)."""
        return columns, np.zeros((len(params), columns.shape[-1]))

    def stay_within(self, groups: Array) -> bool:
        """Whether the errors of different groups are independent."""
        if self.clusters is None:
            return not self.are_correlated
        return is_nested(self.clusters.codes, groups)

    def variance_at(self, params: Array, rows: Rows) -> Array:
        """The variance of a new row's error over σ², by model or for all."""
        weight = precision(rows)
        return 1 / np.where(weight > 0, weight, np.nan)


class KnownVariances(Errors):
    """Independent errors of variance v + τ², where each row's v is known."""

    title, names, has_scale = "Meta-regression", ("tau2",), False

    def __init__(self, design: Design) -> None:
        self.weight, self.starts = 1 / design.sample.extra["variances"], [GRID]
        self._typical = np.quantile(1 / self.weight, 0.25)

    def natural(self, theta: Array) -> Array:
        return self._typical * np.sinh(theta) ** 2

    def whiten(self, params: Array, columns: Array) -> tuple[Array, Array]:
        return _divide(columns, 1 + params * self.weight)

    def variance_at(self, params: Array, rows: Rows) -> Array:
        """A row with no sampling variance stands for a study's true effect."""
        return params + rows.extra.get("variances", np.zeros(len(rows.index)))


class AutoregressiveErrors(Errors):
    """Correlation ρ^gap. A row less its expectation given the one before is independent of all."""

    title, are_correlated = "AR(1) errors", True

    def __init__(self, design: Design, groups: str | None, unit: float | None = None) -> None:
        """`groups` names the series, if there are several. ρ is for a gap of `unit`."""
        super().__init__(design)
        self._groups, time = groups, _numbers(design.levels["time"])[design.sample.extra["time"]]
        self.clusters = None if groups is None else Clusters("series", groups, design)
        series = np.zeros(len(time)) if self.clusters is None else self.clusters.codes
        order = np.lexsort([time, series])
        follows = np.diff(series[order]) == 0
        self._previous = np.arange(len(time))
        self._previous[order[1:][follows]] = order[:-1][follows]
        self._is_later, gaps = self._previous != np.arange(len(time)), time - time[self._previous]
        if unit is None:
            unit = self._choose_search(design, gaps[self._is_later], abs(time).max())
        self._unit, self.names = unit, ("rho" if unit == 1 else f"rho (gap {unit:g})",)
        whole = np.where(abs(gaps - gaps.round()) < 1e-9 * gaps, gaps.round(), gaps)
        self._gaps, self._gap_of = np.unique(whole / unit, return_inverse=True)

    def _choose_search(self, design: Design, gaps: Array, largest: float) -> float:
        """Set the search's scale from the gaps, and return a unit at which ρ keeps its digits."""
        within = "" if self._groups is None else f" within a group of {self._groups!r}"
        if not len(gaps):
            raise ValueError(f"AR1 needs at least two rows{within}. Check its groups.")
        if (tied := gaps <= 1e-14 * largest).any():
            code = design.sample.extra["time"][self._is_later][tied][0]
            raise ValueError(
                f"AR1 needs each time once{within}, and {design.levels['time'][code]} comes "
                "twice. Give as groups the columns that tell the series apart."
            )
        typical, self._odd_step = float(np.median(gaps)), 0
        if (abs(gaps - gaps.round()) < 1e-9 * gaps).all():
            step = int(np.gcd.reduce(gaps.round().astype(np.int64)))
            self._odd_step = step if step % 2 and typical <= min(100 * step, 1e6) else 0
        unit = 1.0 if 0.02 <= typical <= 1e6 else 10.0 ** np.floor(np.log10(typical))
        self._range = _LogRange(max(gaps.min() / 20, unit / 700), 1e7 * typical)
        signed = np.append(-GRID[::-1], GRID)
        self.starts = [signed if self._odd_step else self._range.starts(20)]
        return unit

    def on(self, design: Design) -> Errors:
        return AutoregressiveErrors(design, self._groups, self._unit)

    def natural(self, theta: Array) -> Array:
        if self._odd_step:  # only odd gaps tell the sign of ρ
            return np.sign(theta) * abs(np.tanh(theta)) ** (1 / self._odd_step)
        return np.exp(-self._unit / self._range(theta))

    def whiten(self, params: Array, columns: Array) -> tuple[Array, Array]:
        slope = np.where(self._gaps > 0, params**self._gaps, 0.0)[:, self._gap_of]
        return _divide(columns - slope[:, None] * columns[..., self._previous], 1 - slope**2)


class SpatialErrors(Errors):
    """Correlation (1 − nugget)·exp(−distance / range) between two rows."""

    title, names, are_correlated = "Spatial errors", ("range", "nugget"), True

    def __init__(self, design: Design, coordinates: Array) -> None:
        from scipy.spatial.distance import cdist

        super().__init__(design)
        _check_rows("Spatial", len(coordinates), MAX_SPATIAL_ROWS)
        self._distance, self.cost = cdist(coordinates, coordinates), len(coordinates) ** 3 / 10
        if not (apart := self._distance[self._distance > 0]).size:
            raise ValueError("Spatial needs rows in different places, and all are in one.")
        self._range = _LogRange(apart.min() / 20, 100 * apart.max())
        self.starts = [self._range.starts(12), np.array([0.15, 0.5, 0.85, 1.2])]

    def natural(self, theta: Array) -> Array:
        return np.column_stack([self._range(theta[:, 0]), np.sin(theta[:, 1]) ** 2])

    def whiten(self, params: Array, columns: Array) -> tuple[Array, Array]:
        from scipy.linalg import cholesky, solve_triangular

        whitened = np.empty((len(params), *columns.shape[1:]))
        log_det, columns = np.empty(whitened[:, 0].shape), np.broadcast_to(columns, whitened.shape)
        for length in np.unique(params[:, 0]):
            # What is smaller changes nothing, and subnormal numbers are slow.
            decay = np.exp(np.maximum(self._distance / -length, -60.0))
            for point in np.flatnonzero(params[:, 0] == length):
                matrix = decay * (1 - max(params[point, 1], _JITTER))
                np.fill_diagonal(matrix, 1.0)
                root = cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
                solved = solve_triangular(root, columns[point].T, lower=True, check_finite=False)
                whitened[point], log_det[point] = solved.T, 2 * np.log(root.diagonal())
        return whitened, log_det


class PagelErrors(Errors):
    """A given covariance with its off-diagonal times λ. One rotation makes that diagonal."""

    title, names, are_correlated = "Pagel's lambda", ("lambda",), True

    def __init__(self, design: Design, matrix: pd.DataFrame) -> None:
        super().__init__(design)
        _check_rows("Pagel", len(design.endog), MAX_PAGEL_ROWS)
        levels, codes = design.levels["labels"], design.sample.extra["labels"]
        positions = matrix.index.get_indexer(pd.Index(levels))
        if absent := [level for level, at in zip(levels, positions) if at < 0]:
            raise ValueError(
                f"Pagel's matrix has no row for {listing(absent)}. Its labels are such as "
                f"{matrix.index[:1].tolist()[0]!r}. Spell them alike, or drop those rows."
            )
        covariance = matrix.to_numpy()[np.ix_(positions, positions)]
        self._variances = covariance.diagonal().copy()
        covariance /= np.sqrt(np.outer(self._variances, self._variances))
        self._values, self._vectors = np.linalg.eigh(covariance[np.ix_(codes, codes)])
        if self._values[0] < -1e-6 * self._values[-1]:
            raise ValueError(
                "Pagel's matrix is not a covariance, since it has a negative eigenvalue. For a "
                "tree, give the branch length that each pair shares, not their distance."
            )
        if np.ptp(self._values) < 1e-9:
            raise ValueError("Pagel's matrix is diagonal, so there is no λ. Leave it out.")
        self.weight, self.starts = self.weight / self._variances[codes], [np.arange(0.1, 1.6, 0.1)]

    def natural(self, theta: Array) -> Array:
        return np.sin(theta) ** 2

    def prepare(self, columns: Array) -> Array:
        return super().prepare(columns) @ self._vectors

    def whiten(self, params: Array, columns: Array) -> tuple[Array, Array]:
        return _divide(columns, 1 + params * (np.maximum(self._values, _JITTER) - 1))

    def variance_at(self, params: Array, rows: Rows) -> Array:
        """A label that the sample did not have gets the mean of the diagonal."""
        known = np.append(self._variances, self._variances.mean())
        return super().variance_at(params, rows) * known[rows.extra.get("labels", -1)]


class _LogRange:
    """A length between two bounds, whose logarithm is θ about their middle."""

    def __init__(self, shortest: float, longest: float) -> None:
        self._middle, self._half = np.log(shortest * longest) / 2, np.log(longest / shortest) / 2

    def __call__(self, theta: Array) -> Array:
        return np.exp(self._middle + self._half * np.sin(theta / self._half))

    def starts(self, count: int) -> Array:
        return self._half * np.arcsin(np.linspace(-0.8, 0.8, count))


def _divide(columns: Array, variances: Array) -> tuple[Array, Array]:
    return columns * (variances**-0.5)[:, None], np.log(variances)


def _numbers(times: tuple[Any, ...]) -> Array:
    """Times as numbers. Dates count days, and periods count periods."""
    index = pd.Index(times)
    if isinstance(index, pd.PeriodIndex):
        return index.asi8.astype(float)
    if index.inferred_type in ("datetime64", "datetime", "date"):
        dates = pd.DatetimeIndex(index)
        return np.asarray((dates - dates.min()) / pd.Timedelta(days=1))
    if not pd.api.types.is_numeric_dtype(index):
        raise TypeError(f"AR1's time must be numbers, dates or periods, not {times[0]!r}.")
    return index.to_numpy(float)


def _check_rows(name: str, count: int, limit: int) -> None:
    if count > limit:
        raise ValueError(
            f"{name} factorises a matrix with a row for each observation. There are {count:,}, "
            f"and the limit is {limit:,}. Use a sample of the rows, or clustered errors."
        )
