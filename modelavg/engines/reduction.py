"""One QR of the centred, scaled design, from which every least-squares candidate follows.

Columns that can never be estimated are dropped here. The others are put in the order of the
parameter vector: the kept columns, intercept first, and then the optional ones.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.terms import FormulaTerms, TermLayout
from modelavg.design import Design
from modelavg.engines.absorbed_effects import absorb
from modelavg.engines.absorption import Absorption
from modelavg.engines.covariance import Covariance
from modelavg.exceptions import DataWarning, listing, warn
from modelavg.numerics.qr import (
    ROUNDING,
    independent,
    r_factor,
    reduce_onto,
    row_chunks,
    span,
    stacked_factor,
)
from modelavg.numerics.subset_regression import SubsetRegression, by_width, with_kept

#: A scaled column is dependent if others leave less of it than this. NIST's Filip just passes.
RANK_TOLERANCE = 1e-11


class Scaling(NamedTuple):
    """By design column: a scaled column is (column − center) / scale."""

    center: Array
    scale: Array

    def columns(self, design: Design, rows: Array, which: Array) -> Array:
        """The columns `which` of some rows, scaled."""
        values = rows.T[which]
        if design.intercept is not None:
            ones = rows[:, design.intercept] / design.sample.exog[0, design.intercept]
            values -= self.center[which, None] * (1.0 if (ones == 1).all() else ones)
        values /= self.scale[which, None]
        return values.T

    def data(self, design: Design, rows: slice | Array, which: Array, mean: float = 0.0) -> Array:
        """Weighted rows of the sample: scaled columns, y less the offset and `mean`, and ones."""
        sample, endog = design.sample, design.endog[rows]
        values = np.ones((len(which) + 2, len(endog)))
        values[:-2] = self.columns(design, sample.exog[rows], which).T
        values[-2] = endog - mean if sample.offset is None else endog - sample.offset[rows] - mean
        if sample.weight is not None:
            values *= np.sqrt(sample.weight[rows])
        return values.T


@dataclass(frozen=True)
class Reduction:
    #: With absorbed effects, what they leave of the data.
    design: Design
    #: The terms in every candidate.
    kept: frozenset[int]
    #: The design's column behind each parameter, and how many of them are kept.
    estimable_columns: Array
    n_kept: int
    scaling: Scaling
    #: Triangular factor of the weighted, scaled columns, y less the offset, and a column of ones.
    factor: Array
    tolerance: float
    #: An RSS below this is rounding error.
    floor: float
    #: For `from_formulas`: each model's mask of design columns, less those that it cannot use.
    listed: Array | None
    #: Each dropped column as a combination of the scaled columns, by design column.
    aliases: dict[int, Array]
    notes: tuple[str, ...]
    absorption: Absorption = field(default_factory=Absorption)

    @property
    def source(self) -> Design:
        """The design as it was given."""
        return self.absorption.source(self.design)

    @property
    def effective_nobs(self) -> int:
        """The rows, less the degrees of freedom of the absorbed effects."""
        return len(self.design.endog) - self.absorption.df

    @cached_property
    def regression(self) -> SubsetRegression:
        """The optional columns and y, with the kept columns partialled out."""
        matrix = self.factor[self.n_kept :, self.n_kept : -1]
        max_width = self.effective_nobs - self.n_kept - 1
        return SubsetRegression(matrix, self.tolerance, self.floor, max_width)

    @cached_property
    def kept_root(self) -> Array:
        """R⁻¹ of the kept columns."""
        return np.linalg.inv(self.factor[: self.n_kept, : self.n_kept])

    def absorbed_leverage(self, covariance: Covariance) -> Array | float:
        """The absorbed effects' part in each row's leverage, if this covariance reads it."""
        return self.absorption.leverage(slice(None)) if covariance.kind in ("HC2", "HC3") else 0.0

    def condition(self, columns: Array) -> Array:
        """The condition number of each model's scaled columns, the kept ones included."""
        numbers, factor = np.ones(len(columns)), self.factor[:, :-2]
        for positions, index in by_width(columns, len(factor), self.n_kept):
            if self.n_kept + len(index):
                numbers[positions] = np.linalg.cond(factor.T[with_kept(index, self.n_kept)])
        return numbers

    def layout(self) -> TermLayout:
        design, optional = self.source, self.estimable_columns[self.n_kept :]
        position = np.full(len(design.columns), -1)
        position[optional] = np.arange(len(optional))
        by_term = (position[list(term.columns)] for term in design.terms)
        estimable = set(self.estimable_columns.tolist())
        return TermLayout(
            FormulaTerms.of(design),
            self.kept,
            np.array([not estimable.isdisjoint(term.columns) for term in design.terms], bool),
            [columns[columns >= 0] for columns in by_term],
            [design.columns[column] for column in optional],
            self.effective_nobs,
            self.regression.max_width,
            None if self.listed is None else self.listed[:, optional],
        )

    @property
    def _row_tolerance(self) -> float:
        """By what share of its size a row may miss a relation among the columns."""
        return max(1e-6, 10 * self.tolerance)

    def identified(self, rows: Array) -> Array:
        """Mask of the rows over the scaled columns whose value the full design determines."""
        basis = self.regression.basis
        if basis.all():
            return np.ones(len(rows), dtype=bool)
        rest = self.partial(rows)[1]
        misses = rest[:, ~basis] - rest[:, basis] @ self.regression.aliases
        return abs(misses).max(axis=1) <= self._row_tolerance * abs(rows).sum(axis=1)

    def unsupported(self, rows: Array) -> Array:
        """By row and design column: whether it breaks the relation that got the column dropped."""
        broken = np.zeros(rows.shape, dtype=bool)
        if self.aliases:
            dropped, known = np.array(list(self.aliases)), self.scaled(rows)
            values = self.scaling.columns(self.design, rows, dropped)
            misses = abs(values - known @ np.array(list(self.aliases.values())).T)
            sizes = abs(known).sum(axis=1, keepdims=True)
            broken[:, dropped] = misses > self._row_tolerance * sizes
        return broken

    @cached_property
    def has_constant(self) -> bool:
        """Whether the kept columns, or the absorbed effects, span a constant."""
        if self.absorption.df:
            return True
        ones = self.factor[:, -1]
        return bool(np.linalg.norm(ones[self.n_kept :]) <= 1e-9 * np.linalg.norm(ones))

    def scaled(self, rows: Array) -> Array:
        """Rows over the design's columns, as rows over the scaled columns."""
        return self.scaling.columns(self.design, rows, self.estimable_columns)

    def partial(self, rows: Array) -> tuple[Array, Array]:
        """Rows over the scaled columns (and y): orthonormal kept part, and the rest given it."""
        kept = self.kept_root.T @ rows.T[: self.n_kept]
        rest = self.factor[: self.n_kept, self.n_kept : rows.shape[1]].T @ kept
        return kept.T, np.subtract(rows.T[self.n_kept :], rest, out=rest).T

    def data(self, rows: slice | Array = slice(None)) -> Array:
        """The sample's weighted, scaled columns, and last y less the offset."""
        return self.scaling.data(self.design, rows, self.estimable_columns)[:, :-1]

    def rebased(self) -> tuple[Reduction, Array]:
        """The same reduction with its Q in hand, so that another y needs no new QR.

        The factor's rows are Q's columns, and last the direction of whatever they leave of y.
        """
        data = self.scaling.data(self.design, slice(None), self.estimable_columns)
        q, r = np.linalg.qr(np.delete(data, -2, axis=1))
        factor = np.insert(np.pad(r, ((0, 1), (0, 0))), -1, reduce_onto(q, data[:, -2]), axis=1)
        return replace(self, factor=factor), q

    def with_response(self, endog: Array, reduced: Array) -> Reduction:
        """The same columns with another y, whose column of the factor is `reduced`."""
        factor = self.factor.copy()
        factor[:, -2] = reduced
        return replace(self, design=replace(self.design, endog=endog), factor=factor)


def reduce_design(
    design: Design, kept: frozenset[int], absorption: Absorption | None = None
) -> Reduction:
    """Factor the design, and drop the columns that no candidate could estimate."""
    absorption, intercept = absorption or absorb(design), design.intercept
    design, errors = absorption.within(design), design.rounding_errors()
    if design.listing is not None:
        always = np.asarray(design.listing.columns.all(axis=0))
    else:
        always = np.zeros(len(design.columns), dtype=bool)
        always[[column for term in kept for column in design.terms[term].columns]] = True
    if intercept is not None and (design.listing is None or absorption.df):
        always[intercept] = True
    centred = design.intercept is not None and bool(always[design.intercept])
    order = np.lexsort((np.arange(len(always)) != design.intercept, ~always))
    center, mean = _means(design) if centred else (np.zeros(len(always)), 0.0)
    centring = Scaling(center, np.ones(len(order)))
    blocks = row_chunks(len(design.endog), len(order) + 2)
    factor = stacked_factor(centring.data(design, rows, order, mean) for rows in blocks)
    lengths = np.linalg.norm(factor, axis=0)
    if not np.isfinite(lengths).all():
        raise ValueError("The data hold values too large to square. Rescale them.")
    # Rounding in the data is relative to the values, not to their spread.
    sizes = np.hypot(lengths[:-1], np.append(center[order], mean) * lengths[-1])
    sizes = np.maximum(sizes, absorption.sizes(design)[np.append(order, -1)])
    constant = lengths[:-2] <= 16 * ROUNDING * sizes[:-1] + errors[order]
    scale = np.ones(len(order))
    scale[order] = np.where(constant, 1.0, lengths[:-2])
    factor[:, :-2] *= ~constant / scale[order]
    noise = min(ROUNDING * (sizes[:-1] / scale[order])[~constant].max(initial=1), 1e-7)
    tolerance = max(RANK_TOLERANCE, noise)
    if design.rounding:
        errors = (errors / scale)[order]
        tolerance = _single_tolerance(design, factor[:, :-2], order, errors, tolerance)
    floor = rss_floor(lengths[-2], sizes[-1], noise)
    usable, listed = _usable(design, factor[:, np.argsort(order)], order, always, tolerance)
    columns, dropped = order[usable[order]], factor[:, :-2][:, ~usable[order]]
    aliases = {}
    if dropped.size:
        factor = factor[:, np.append(usable[order], [True, True])]
        solved = np.linalg.lstsq(factor[:, :-2], dropped, rcond=None)[0]
        aliases = dict(zip(order[~usable[order]].tolist(), solved.T))
        factor = r_factor(factor)
    if centred:
        factor[0, -2] += mean * factor[0, -1]
    n_kept = int(always[columns].sum())
    if len(design.endog) <= n_kept + absorption.df:
        raise ValueError(
            f"The kept terms have {n_kept + absorption.df} columns with the "
            f"{'absorbed effects' if absorption.df else 'intercept'}, and the sample has only "
            f"{len(design.endog)} rows. Keep fewer terms or supply more rows."
        )
    # Absorbed effects explain the constant columns, and have said so.
    flat = order[constant & (absorption.df == 0)]
    notes = (*absorption.notes, *_report(design, flat, order[~usable[order] & ~constant]))
    parts = Scaling(center, scale), factor, tolerance, floor, listed, aliases, notes, absorption
    return Reduction(design, kept, columns, n_kept, *parts)


def _single_tolerance(
    design: Design, factor: Array, order: Array, errors: Array, tolerance: float
) -> float:
    """The tolerance under which relations that hold but for single precision count as exact.

    A relation v among the scaled columns is one if ‖Xv‖ is no more than the columns' `errors`
    would leave. Powers of one variable share its error, so they are not held against each other.
    """
    by_column = dict(enumerate(rounding.variables for rounding in design.rounding))
    variables = [by_column.get(column, frozenset()) for column in order]
    free = independent(factor, tolerance)
    pivots = abs(r_factor(factor[:, free]).diagonal())
    for column in np.flatnonzero(free)[pivots < 0.01]:
        others = [j for j in range(column) if free[j] and not variables[j] & variables[column]]
        relation = np.append(np.linalg.lstsq(factor[:, others], factor[:, column], None)[0], -1)
        residual = np.linalg.norm(factor[:, [*others, column]] @ relation)
        if residual <= np.linalg.norm(relation * errors[[*others, column]]):
            free[column] = False
            # Whichever of its columns comes last must be seen to be dependent.
            tolerance = max(tolerance, 4 * residual / abs(relation[abs(relation) > 1e-3]).min())
    return tolerance


def rss_floor(centred_norm: float, norm: float, noise: float = 0.0) -> float:
    """The RSS that rounding alone would leave of a response with these norms."""
    return (max(1e-13, noise) * centred_norm) ** 2 + (ROUNDING * norm) ** 2


def _means(design: Design) -> tuple[Array, float]:
    sample = design.sample
    weight = np.ones(len(design.endog)) if sample.weight is None else sample.weight
    weight = weight / weight.sum()
    center = weight @ sample.exog
    center[design.intercept] = 0.0
    # A constant column is centred exactly, however long the sum.
    first, last = sample.exog[0], sample.exog[-1]
    flat = np.flatnonzero((first == last) & (abs(center - first) <= 1e-9 * abs(first)))
    center[flat] = first[flat]
    return center, weight @ (design.endog - (0 if sample.offset is None else sample.offset))


def _usable(
    design: Design, factor: Array, order: Array, always: Array, tolerance: float
) -> tuple[Array, Array | None]:
    """Mask of the columns that the kept terms, their parents and their own term leave free."""
    usable = np.ones(len(order), dtype=bool)
    listed = None if design.listing is None else design.listing.columns.copy()
    if len(factor) >= len(order) and (abs(factor[:, order].diagonal()) > tolerance).all():
        return usable, listed
    kept = order[always[order]]
    usable[kept] = independent(factor[:, kept], tolerance)
    basis = np.linalg.qr(factor[:, kept[usable[kept]]])[0]
    left = factor - basis @ (basis.T @ factor)

    @cache
    def free(added: tuple[int, ...], parents: tuple[int, ...]) -> Array:
        columns = left[:, added]
        if parents:
            earlier = span(left[:, parents], tolerance)
            columns = columns - earlier @ (earlier.T @ columns)
        return independent(columns, tolerance)

    for mask in [usable] if listed is None else listed:
        present = mask & ~always
        for term in design.terms:
            # Among listed formulas, a column can be an interaction's in one, a parent's in another.
            parents = [c for parent in term.parents for c in design.terms[parent].columns]
            if added := tuple(c for c in term.columns if present[c] and c not in parents):
                mask[list(added)] = free(added, tuple(c for c in parents if present[c]))
    if listed is not None:
        listed &= usable
        usable = np.asarray(listed.any(axis=0))
    return usable, listed


def _report(design: Design, constant: Array, explained: Array) -> Iterator[str]:
    reasons = (
        (constant, "constant in the sample (for an interaction, an empty cell)"),
        (explained, "explained by the kept terms, lower-order terms or the term's other columns"),
    )
    for columns, reason in reasons:
        if len(columns):
            names = listing(design.columns[column] for column in sorted(columns))
            yield warn(f"Dropped {names}: {reason}.", DataWarning)
