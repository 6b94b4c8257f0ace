"""The covariance of a normal response's errors, apart from any random effects.

Each kind is known by how it whitens columns, which are shaped (points, columns, rows). Its
parameters are searched for as a θ under which a bound is an ordinary maximum: a share is sin²θ.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design import Design, Rows
from modelavg.engines.design_fitter import precision
from modelavg.engines.gaussian.spatial_table import SpatialTable
from modelavg.engines.random_part import Clusters
from modelavg.exceptions import listing
from modelavg.numerics.chebyshev import chebyshev_rule
from modelavg.numerics.groups import is_nested
from modelavg.numerics.qr import chunks

#: Starts for a θ whose sinh is a relative standard deviation, or whose tanh is a correlation.
GRID = np.array([0.1, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 6.0, 9.0])
#: A spatial matrix is factorised at many ranges. Pagel's is decomposed once.
MAX_SPATIAL_ROWS, MAX_PAGEL_ROWS = 3_000, 5_000
#: The least share of a row's variance that is its own, so that twins are not singular.
_JITTER = 1e-9
_MAX_TABULATED_GAPS, _MAX_SPATIAL_COLUMNS = 100, 64
_NODES = 15  # which interpolate the smooth functions here to 12 digits, over an interval of 1
_MAX_TABLE = 2**22  # numbers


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
    #: The fewest models in a batch that repay what `tabulate` gives.
    fewest_tabulated = 1

    def __init__(self, design: Design, weight: Array | None = None) -> None:
        self.weight = precision(design.sample) if weight is None else weight
        #: For each parameter, the values of θ that the search may start from.
        self.starts: list[Array] = []

    def on(self, design: Design) -> Errors:
        """The same errors in other rows of the same data."""
        return type(self)(design)

    def natural(self, theta: Array) -> Array:
        """The parameters as `whiten` takes them, (S, k)."""
        return theta

    def reported(self, params: Array) -> Array:
        """The same as they are in `names`."""
        return params

    def from_reported(self, reported: Array) -> Array:
        return reported

    def prepare(self, columns: Array) -> Array:
        """The part of the whitening that needs no parameter. It comes first, once."""
        return columns if (self.weight == 1).all() else columns * np.sqrt(self.weight)

    def whiten(self, params: Array, columns: Array) -> tuple[Array, Array]:
        """The whitened columns, and each row's part in the log determinant, (S, n)."""
        return columns, np.zeros((len(params), columns.shape[-1]))

    def tabulate(self, columns: Array) -> Callable[[Array], tuple[Array, Array]] | None:
        """The whitened columns' products and log det, as a function that reads no rows."""
        return None

    def tabulate_by_group(
        self, z: Array, columns: Array, groups: Array
    ) -> Callable[[Array], Array] | None:
        """The same for the products of `z` with `columns` in each of G groups, (S, q, m, G)."""
        return None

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

    def tabulate(self, columns: Array) -> Callable[[Array], tuple[Array, Array]] | None:
        """1 / (1 + τ²w) is smooth in log w for every τ²."""
        m = len(columns)
        pooled = _pooled(
            self.weight, lambda rows: _outer(columns[:, rows], columns[:, rows]), m * m
        )
        if pooled is None:
            return None
        nodes, table, counts = pooled

        def products(params: Array) -> tuple[Array, Array]:
            gram = 1 / (1 + params * nodes) @ table
            return gram.reshape(-1, m, m), np.log1p(params * nodes) @ counts

        return products

    def variance_at(self, params: Array, rows: Rows) -> Array:
        """A row with no sampling variance stands for a study's true effect."""
        return params + rows.extra.get("variances", np.zeros(len(rows.index)))


class AutoregressiveErrors(Errors):
    """Correlation ρ^gap. A row less its expectation given the one before is independent of all.

    Only odd gaps tell the sign of ρ. Without them the parameter is log ρ, which cannot underflow.
    """

    title, are_correlated = "AR(1) errors", True
    #: The gap for which ρ is reported; and the gaps' greatest common divisor if that is odd, or 0.
    _unit: float
    _odd_step: int

    def __init__(
        self, design: Design, groups: str | None, like: AutoregressiveErrors | None = None
    ) -> None:
        """`groups` names the series, if there are several. ρ means what it does in `like`."""
        super().__init__(design)
        self._groups, time = groups, _numbers(design.levels["time"])[design.sample.extra["time"]]
        self.clusters = None if groups is None else Clusters("series", groups, design)
        series = np.zeros(len(time)) if self.clusters is None else self.clusters.codes
        order = np.lexsort([time, series])
        follows = np.diff(series[order]) == 0
        self._previous = np.arange(len(time))
        self._previous[order[1:][follows]] = order[:-1][follows]
        self._is_later, gaps = self._previous != np.arange(len(time)), time - time[self._previous]
        if like is None:
            self._choose_search(design, gaps[self._is_later], time)
        else:
            self._unit, self._odd_step = like._unit, like._odd_step
        self.names = ("rho" if self._unit == 1 else f"rho (gap {self._unit:g})",)
        whole = np.where(abs(gaps - gaps.round()) < 1e-9 * gaps, gaps.round(), gaps)
        self._gaps, self._gap_of = np.unique(whole / self._unit, return_inverse=True)

    def _choose_search(self, design: Design, gaps: Array, time: Array) -> None:
        """Set the search's scale from the gaps, and a gap for which ρ keeps its digits."""
        within = "" if self._groups is None else f" within a group of {self._groups!r}"
        if not len(gaps):
            raise ValueError(f"AR1 needs at least two rows{within}. Check its groups.")
        if (tied := gaps <= 1e-14 * abs(time).max()).any():
            code = design.sample.extra["time"][self._is_later][tied][0]
            raise ValueError(
                f"AR1 needs each time once{within}, and {design.levels['time'][code]} comes "
                "twice. Give as groups the columns that tell the series apart."
            )
        typical, self._odd_step = float(np.median(gaps)), 0
        if (abs(gaps - gaps.round()) < 1e-9 * gaps).all():
            step = int(np.gcd.reduce(gaps.round().astype(np.int64)))
            self._odd_step = step if step % 2 and typical <= min(100 * step, 1e6) else 0
        self._unit = 1.0 if 0.02 <= typical <= 1e6 else 10.0 ** np.floor(np.log10(typical))
        # A longer range is as good as a random walk.
        self._longest = max(1e5 * typical, 100 * np.ptp(time))
        self._range = _LogRange(gaps.min() / 20, self._longest)
        signed = np.append(-GRID[-2::-1], GRID[:-1])
        lengths = np.geomspace(gaps.min() / 4, 1e3 * typical, 32)
        self.starts = [signed if self._odd_step else self._range.starts(lengths)]

    def on(self, design: Design) -> Errors:
        return AutoregressiveErrors(design, self._groups, self)

    def natural(self, theta: Array) -> Array:
        if self._odd_step:
            most = np.log(2 * self._longest / self._odd_step) / 2
            step = np.tanh(most * np.sin(theta / most))
            return np.sign(step) * abs(step) ** (1 / self._odd_step)
        return -self._unit / self._range(theta)

    def reported(self, params: Array) -> Array:
        return params if self._odd_step else np.exp(params)

    def from_reported(self, reported: Array) -> Array:
        return (
            reported
            if self._odd_step
            else np.log(reported, np.full_like(reported, -1e200), where=reported > 0)
        )

    def whiten(self, params: Array, columns: Array) -> tuple[Array, Array]:
        decay = self._decay(params, self._gaps)[:, self._gap_of]
        level = columns[..., self._previous]
        return _divide(columns - level + decay[:, None] * level, decay * (2 - decay))

    def tabulate(self, columns: Array) -> Callable[[Array], tuple[Array, Array]] | None:
        """By gap; or if there are many, at nodes, since ρ^gap is smooth in the log of the gap."""
        m, size, gaps = len(columns), 3 * len(columns) ** 2, self._gaps
        if len(gaps) <= _MAX_TABULATED_GAPS and len(gaps) * size <= 4 * _MAX_TABLE:
            table, counts = np.zeros((len(gaps), 3 * m, m)), np.bincount(self._gap_of)
            for gap, out in enumerate(table):
                rows = np.flatnonzero(self._gap_of == gap)
                for part in chunks(len(rows), m, least=m):
                    out += self._terms(columns, columns, rows[part], np.inner)
        else:
            terms = partial(self._terms, columns, columns, multiply=_outer)
            pooled = None if self._odd_step else _pooled(gaps[self._gap_of], terms, size)
            if pooled is None:
                return None
            gaps, table, counts = pooled

        def products(params: Array) -> tuple[Array, Array]:
            weights, variances = self._term_weights(params, gaps)
            gram = weights @ table.reshape(-1, m * m)
            return gram.reshape(-1, m, m), np.log(variances) @ counts

        return products

    def tabulate_by_group(
        self, z: Array, columns: Array, groups: Array
    ) -> Callable[[Array], Array] | None:
        gaps, levels = len(self._gaps), groups.max() + 1
        size = 3 * gaps * len(z) * len(columns) * levels
        if gaps > _MAX_TABULATED_GAPS or size > max(_MAX_TABLE, 2 * columns.size):
            return None
        table = np.empty((gaps, 3, len(z), len(columns), levels))
        cells = self._gap_of * levels + groups
        for i, j in np.ndindex(len(z), len(columns)):
            terms = self._terms(z[i, None], columns[j, None], slice(None), _outer)
            for k, term in enumerate(terms):
                table[:, k, i, j] = np.bincount(cells, term, gaps * levels).reshape(gaps, -1)
        flat = table.reshape(3 * gaps, *table.shape[2:])
        return lambda params: np.tensordot(self._term_weights(params, self._gaps)[0], flat, 1)

    def _terms(
        self, left: Array, right: Array, rows: Array | slice, multiply: Callable[..., Array]
    ) -> Array:
        """An innovation is the change plus 1 − ρ^gap of the level before, so nothing cancels. Here
        are the three terms of a product of two innovations, by the power of 1 − ρ^gap."""
        first, second = left[:, self._previous[rows]], right[:, self._previous[rows]]
        change, other = left[:, rows] - first, right[:, rows] - second
        both = multiply(change, second) + multiply(first, other)
        return np.vstack([multiply(change, other), both, multiply(first, second)])

    def _term_weights(self, params: Array, gaps: Array) -> tuple[Array, Array]:
        """What multiplies each gap's `_terms`, (S, 3 × gaps); and each gap's variance."""
        decay = self._decay(params, gaps)
        variances = decay * (2 - decay)
        weights = np.stack([1 / variances, decay / variances, decay**2 / variances], axis=2)
        return weights.reshape(len(params), -1), variances

    def _decay(self, params: Array, gaps: Array) -> Array:
        """1 − ρ^gap. A gap of 0 marks the first row of a series."""
        decay = 1 - params**gaps if self._odd_step else -np.expm1(params * gaps)
        return np.where(gaps > 0, decay, 1.0)


class SpatialErrors(Errors):
    """Correlation (1 − nugget)·exp(−distance / range) between two rows."""

    title, names, are_correlated = "Spatial errors", ("range", "nugget"), True
    fewest_tabulated = 3

    def __init__(self, design: Design, coordinates: Array) -> None:
        from scipy.spatial.distance import cdist

        super().__init__(design)
        _check_rows("Spatial", len(coordinates), MAX_SPATIAL_ROWS)
        _check_copies(design, coordinates, "a place")
        self._distance, self.cost = cdist(coordinates, coordinates), len(coordinates) ** 3 / 10
        if not (farthest := self._distance.max()):
            raise ValueError("Spatial needs rows in different places, and all are in one.")
        nearest = self._distance.min(axis=1, where=self._distance > 0, initial=farthest)
        self._range = _LogRange(nearest.min() / 20, 100 * farthest)
        self._spacing = np.median(nearest)
        # Where rows share a place the nugget cannot be 0, and is sought on a log scale.
        self._least = 1e-6 if np.count_nonzero(self._distance == 0) > len(nearest) else 1.0
        ranges = self._range.starts(np.geomspace(self._spacing / 4, 4 * farthest, 12))
        self.starts = [ranges, np.arcsinh(np.sqrt(np.array([0.05, 0.4, 2, 10, 80]) / self._least))]

    def natural(self, theta: Array) -> Array:
        """The nugget is measured by the variogram between neighbours, which the data pin down."""
        length = self._range(theta[:, 0])
        odds = -np.expm1(-self._spacing / length) * self._least * np.sinh(theta[:, 1]) ** 2
        return np.column_stack([length, odds / (1 + odds)])

    def whiten(self, params: Array, columns: Array) -> tuple[Array, Array]:
        from scipy.linalg import cholesky, solve_triangular

        whitened = np.empty((len(params), *columns.shape[1:]))
        log_det, columns = np.empty(whitened[:, 0].shape), np.broadcast_to(columns, whitened.shape)
        for length in np.unique(params[:, 0]):
            correlation = self._correlation(length)
            for point in np.flatnonzero(params[:, 0] == length):
                matrix = correlation * (1 - params[point, 1])
                np.fill_diagonal(matrix, 1.0)
                root = cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
                solved = solve_triangular(root, columns[point].T, lower=True, check_finite=False)
                whitened[point], log_det[point] = solved.T, 2 * np.log(root.diagonal())
        return whitened, log_det

    def tabulate(self, columns: Array) -> Callable[[Array], tuple[Array, Array]] | None:
        is_narrow = len(columns) <= _MAX_SPATIAL_COLUMNS
        return SpatialTable(self._correlation, columns) if is_narrow else None

    def _correlation(self, length: float) -> Array:
        """With no nugget. Values under e⁻⁶⁰ change nothing, and subnormal numbers are slow."""
        matrix = np.exp(np.maximum(self._distance / -length, -60.0)) * (1 - _JITTER)
        np.fill_diagonal(matrix, 1.0)
        return matrix


class PagelErrors(Errors):
    """A given covariance with its off-diagonal times λ. One rotation makes that diagonal."""

    title, names, are_correlated = "Pagel's lambda", ("lambda",), True

    def __init__(self, design: Design, matrix: pd.DataFrame) -> None:
        super().__init__(design)
        _check_rows("Pagel", len(design.endog), MAX_PAGEL_ROWS)
        levels, codes = design.levels["labels"], design.sample.extra["labels"]
        _check_copies(design, codes[:, None], "a label")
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

    def starts(self, lengths: Array) -> Array:
        sines = np.clip((np.log(lengths) - self._middle) / self._half, -0.99, 0.99)
        return self._half * np.arcsin(np.unique(sines))


def _outer(left: Array, right: Array) -> Array:
    """Each row's products of two sets of columns, (m × k, n)."""
    return (left[:, None] * right).reshape(-1, left.shape[1])


def _pooled(
    values: Array, of_rows: Callable[[Array], Array], size: int
) -> tuple[Array, Array, Array] | None:
    """For sums of f(value) times `size` numbers by row, where f is smooth in the log of the value.

    A few nodes stand in for all the rows whose log rounds to one whole number, and one for those
    whose value is 0. Returns the nodes, their numbers and their counts, unless they are too many.
    """
    rule, positive = chebyshev_rule(_NODES), np.flatnonzero(values)
    logs = np.log(values[positive])
    centres = np.unique(nearest := logs.round())
    nodes = np.append(np.exp(centres[:, None] + rule.nodes / 2), 0.0)
    if len(nodes) > 2 * len(logs) or len(nodes) * size > _MAX_TABLE:
        return None
    table, zeros = np.zeros((len(nodes), size + 1)), np.flatnonzero(values == 0)
    for out, centre in zip(table[:-1].reshape(len(centres), _NODES, -1), centres):
        near = np.flatnonzero(nearest == centre)
        for some in (near[part] for part in chunks(len(near), size)):
            numbers = np.vstack([of_rows(positive[some]), np.ones(len(some))])
            out += rule.weights(2 * (logs[None, some] - centre), numbers.T)[0]
    for some in (zeros[part] for part in chunks(len(zeros), size)):
        table[-1] += np.append(of_rows(some).sum(axis=1), len(some))
    return nodes, table[:, :-1], table[:, -1]


def _divide(columns: Array, variances: Array) -> tuple[Array, Array]:
    return columns * (variances**-0.5)[:, None], np.log(variances)


def _numbers(times: tuple[Any, ...]) -> Array:
    """Times as numbers. Periods count periods, and so do monthly, quarterly or yearly dates.

    Other dates count days.
    """
    index = pd.Index(times)
    if isinstance(index, pd.PeriodIndex):
        return index.asi8.astype(float)
    if index.inferred_type in ("datetime64", "datetime", "date"):
        dates = pd.DatetimeIndex(index)
        if len(dates) > 1 and (dates.day.nunique() == 1 or dates.is_month_end.all()):
            months = np.asarray(12 * dates.year + dates.month)
            if len(np.unique(months)) == len(months):
                return (months - months.min()) / np.gcd.reduce(months - months.min())
        return np.asarray((dates - dates.min()) / pd.Timedelta(days=1))
    if not pd.api.types.is_numeric_dtype(index):
        raise TypeError(f"AR1's time must be numbers, dates or periods, not {times[0]!r}.")
    return index.to_numpy(float)


def _check_copies(design: Design, places: Array, what: str) -> None:
    """If all twins are exact copies, the likelihood grows without end as they correlate fully."""
    whole = np.column_stack([places, design.endog, design.sample.exog])
    if len(np.unique(whole, axis=0)) == len(np.unique(places, axis=0)) < len(places):
        raise ValueError(
            f"The rows that share {what} are exact copies, so the likelihood has no maximum. Keep "
            "one of each, and give no frequency weights."
        )


def _check_rows(name: str, count: int, limit: int) -> None:
    if count > limit:
        raise ValueError(
            f"{name} factorises a matrix with a row for each observation. There are {count:,}, "
            f"and the limit is {limit:,}. Use a sample of the rows, or clustered errors."
        )
