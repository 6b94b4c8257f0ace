"""One QR of the centred, scaled design, from which every least-squares candidate follows.

Columns that can never be estimated are dropped here. The others are the *coordinates*: the kept
columns, intercept first, and then the optional ones.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from modelavg._typing import Array
from modelavg.design import Design
from modelavg.exceptions import DataWarning, listing, warn
from modelavg.kernels.listed import Block
from modelavg.kernels.qr import independent, r_factor, reduce_onto, row_chunks, span, stacked_factor

#: A scaled column is dependent if others leave less of it than this. NIST's Filip just passes.
RANK_TOLERANCE = 1e-11
_ROUNDING = 8 * np.finfo(float).eps


@dataclass(frozen=True)
class Reduction:
    design: Design
    #: The terms in every candidate.
    kept: frozenset[int]
    #: The design's column behind each coordinate, and how many of them are kept.
    live: Array
    n_kept: int
    #: By design column: a coordinate is (column − center) / scale.
    center: Array
    scale: Array
    #: Triangular factor of the weighted coordinates, y less the offset, and a column of ones.
    factor: Array
    tolerance: float
    #: An RSS below this is rounding error.
    floor: float
    #: For `from_formulas`: each model's mask of design columns, less those that it cannot use.
    listed: Array | None
    #: Each dropped column as a combination of the coordinates, by design column.
    aliases: dict[int, Array]
    notes: tuple[str, ...]

    @property
    def nobs(self) -> int:
        return len(self.design.endog)

    @property
    def n_optional(self) -> int:
        return len(self.live) - self.n_kept

    @property
    def max_width(self) -> int:
        """The most optional columns that leave a residual degree of freedom."""
        return self.nobs - self.n_kept - 1

    @cached_property
    def block(self) -> Block:
        """The optional columns and y, with the kept columns partialled out."""
        return Block(self.factor[self.n_kept :, self.n_kept : -1], self.tolerance, self.floor)

    @cached_property
    def kept_root(self) -> Array:
        return np.linalg.inv(self.factor[: self.n_kept, : self.n_kept])

    @cached_property
    def term_columns(self) -> list[Array]:
        """Each term's optional columns, as columns of `block`."""
        where = np.full(len(self.scale), -1)
        where[self.live[self.n_kept :]] = np.arange(self.n_optional)
        found = (where[list(term.columns)] for term in self.design.terms)
        return [columns[columns >= 0] for columns in found]

    @cached_property
    def alive(self) -> Array:
        """Mask of the terms that still have a column."""
        live = set(self.live.tolist())
        return np.array([not live.isdisjoint(term.columns) for term in self.design.terms], bool)

    @cached_property
    def basis(self) -> Array:
        """Mask of optional columns that span them all."""
        return independent(self.block.matrix[:, :-1], self.tolerance)

    @cached_property
    def _loads(self) -> Array:
        """The optional columns outside `basis`, as combinations of those in it."""
        matrix, rank = self.block.matrix[:, :-1], int(self.basis.sum())
        factor = r_factor(np.hstack([matrix[:, self.basis], matrix[:, ~self.basis]]))
        return np.linalg.solve(factor[:rank, :rank], factor[:rank, rank:])

    @property
    def _involved(self) -> Array:
        involved = ~self.basis
        involved[self.basis] = abs(self._loads).max(axis=1, initial=0) > 1e-6
        return involved

    def dependent_columns(self) -> list[str]:
        """The optional columns that take part in some exact linear dependence."""
        return [self.design.columns[c] for c in self.live[self.n_kept :][self._involved]]

    def full_rank(self, columns: Array) -> Array:
        """Which of many masks of optional columns hold no exact dependence."""
        involved = self._involved
        patterns, where = np.unique(columns[:, involved], axis=0, return_inverse=True)
        block = Block(self.block.matrix[:, np.append(involved, True)], self.tolerance)
        sound = np.empty(len(patterns), dtype=bool)
        for positions, fitted in block.solve(patterns):
            sound[positions] = ~fitted.singular
        return sound[where.ravel()]

    def identified(self, rows: Array) -> Array:
        """Mask of the rows over the coordinates whose value the full design determines."""
        if self.basis.all():
            return np.ones(len(rows), dtype=bool)
        rest = self.partial(rows)[1]
        misses = rest[:, ~self.basis] - rest[:, self.basis] @ self._loads
        return abs(misses).max(axis=1) <= 1e-6 * abs(rows).sum(axis=1)

    def unsupported(self, rows: Array) -> list[str]:
        """The dropped columns that, in new rows, break the relation that got them dropped."""
        if not self.aliases:
            return []
        dead, known = np.array(list(self.aliases)), self.coordinates(rows)
        values = _standardize(rows, self.design, self.center, self.scale, dead)
        misses = abs(values - known @ np.array(list(self.aliases.values())).T)
        broken = (misses > 1e-6 * abs(known).sum(axis=1, keepdims=True)).any(axis=0)
        return [self.design.columns[column] for column in dead[broken]]

    @cached_property
    def may_be_exact(self) -> bool:
        """Whether the full design leaves no more of y than rounding error."""
        last = len(self.live)
        return bool(np.sum(self.factor[last:, last] ** 2) <= self.floor)

    @cached_property
    def has_constant(self) -> bool:
        """Whether the kept columns span a constant."""
        ones = self.factor[:, -1]
        return bool(np.linalg.norm(ones[self.n_kept :]) <= 1e-9 * np.linalg.norm(ones))

    def coordinates(self, rows: Array) -> Array:
        """Rows over the design's columns, as rows over the coordinates."""
        return _standardize(rows, self.design, self.center, self.scale, self.live)

    def partial(self, rows: Array) -> tuple[Array, Array]:
        """Rows over the coordinates (and y): orthonormal kept part, and the rest given it."""
        kept = self.kept_root.T @ rows.T[: self.n_kept]
        rest = self.factor[: self.n_kept, self.n_kept : rows.shape[1]].T @ kept
        return kept.T, np.subtract(rows.T[self.n_kept :], rest, out=rest).T

    def data(self, rows: slice | Array = slice(None)) -> Array:
        """The sample's weighted coordinates, and last y less the offset."""
        return _data(self.design, self.center, self.scale, self.live, rows, 0.0)[:, :-1]

    def rebased(self) -> tuple[Reduction, Array]:
        """The same reduction with its Q in hand, so that another y needs no new QR.

        The factor's rows are Q's columns, and last the direction of whatever they leave of y.
        """
        data = _data(self.design, self.center, self.scale, self.live, slice(None), 0.0)
        q, r = np.linalg.qr(np.delete(data, -2, axis=1))
        factor = np.insert(np.pad(r, ((0, 1), (0, 0))), -1, reduce_onto(q, data[:, -2]), axis=1)
        return replace(self, factor=factor), q

    def with_response(self, endog: Array, reduced: Array) -> Reduction:
        """The same columns with another y, whose column of the factor is `reduced`."""
        factor = self.factor.copy()
        factor[:, -2] = reduced
        return replace(self, design=replace(self.design, endog=endog), factor=factor)


def reduce_design(design: Design, kept: frozenset[int]) -> Reduction:
    """Factor the design, and drop the columns that no candidate could estimate."""
    if design.listing is not None:
        always = np.asarray(design.listing.columns.all(axis=0))
    else:
        always = np.zeros(len(design.columns), dtype=bool)
        always[[column for term in kept for column in design.terms[term].columns]] = True
        if design.intercept is not None:
            always[design.intercept] = True
    centred = design.intercept is not None and bool(always[design.intercept])
    order = np.lexsort((np.arange(len(always)) != design.intercept, ~always))
    center, mean = _means(design) if centred else (np.zeros(len(always)), 0.0)
    blocks = (
        _data(design, center, np.ones(len(always)), order, rows, mean)
        for rows in row_chunks(len(design.endog), len(order) + 2)
    )
    factor = stacked_factor(blocks)
    lengths = np.linalg.norm(factor, axis=0)
    if not np.isfinite(lengths).all():
        raise ValueError("The data hold values too large to square. Rescale them.")
    # Rounding in the data is relative to the values, not to their spread.
    sizes = np.hypot(lengths[:-1], np.append(center[order], mean) * lengths[-1])
    constant = lengths[:-2] <= 16 * _ROUNDING * sizes[:-1]
    scale = np.ones(len(order))
    scale[order] = np.where(constant, 1.0, lengths[:-2])
    factor[:, :-2] *= ~constant / scale[order]
    noise = min(_ROUNDING * (sizes[:-1] / scale[order])[~constant].max(initial=1), 1e-7)
    tolerance = max(RANK_TOLERANCE, noise)
    floor = (max(1e-13, noise) * lengths[-2]) ** 2 + (_ROUNDING * sizes[-1]) ** 2
    usable, listed = _usable(design, factor[:, np.argsort(order)], order, always, tolerance)
    live, dead = order[usable[order]], factor[:, :-2][:, ~usable[order]]
    aliases = {}
    if dead.size:
        factor = factor[:, np.append(usable[order], [True, True])]
        solved = np.linalg.lstsq(factor[:, :-2], dead, rcond=None)[0]
        aliases = dict(zip(order[~usable[order]].tolist(), solved.T))
        factor = r_factor(factor)
    if centred:
        factor[0, -2] += mean * factor[0, -1]
    n_kept = int(always[live].sum())
    if len(design.endog) <= n_kept:
        raise ValueError(
            f"The kept terms have {n_kept} columns with the intercept, and the sample has only "
            f"{len(design.endog)} rows. Keep fewer terms or supply more rows."
        )
    notes = tuple(_report(design, order[constant], order[~usable[order] & ~constant]))
    return Reduction(
        design, kept, live, n_kept, center, scale, factor, tolerance, floor, listed, aliases, notes
    )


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


def _standardize(rows: Array, design: Design, center: Array, scale: Array, live: Array) -> Array:
    values = rows.T[live]
    if design.intercept is not None:
        ones = rows[:, design.intercept] / design.sample.exog[0, design.intercept]
        values -= center[live, None] * (1.0 if (ones == 1).all() else ones)
    values /= scale[live, None]
    return values.T


def _data(
    design: Design, center: Array, scale: Array, live: Array, rows: slice | Array, mean: float
) -> Array:
    sample, endog = design.sample, design.endog[rows]
    values = np.empty((len(live) + 2, len(endog)))
    values[:-2] = _standardize(sample.exog[rows], design, center, scale, live).T
    values[-2] = endog - mean if sample.offset is None else endog - sample.offset[rows] - mean
    values[-1] = 1.0
    if sample.weight is not None:
        values *= np.sqrt(sample.weight[rows])
    return values.T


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
    def free(own: tuple[int, ...], parents: tuple[int, ...]) -> Array:
        columns = left[:, own]
        if parents:
            earlier = span(left[:, parents], tolerance)
            columns = columns - earlier @ (earlier.T @ columns)
        return independent(columns, tolerance)

    for mask in [usable] if listed is None else listed:
        present = mask & ~always
        for term in design.terms:
            # Among listed formulas, a column can be an interaction's in one, a parent's in another.
            parents = [c for parent in term.parents for c in design.terms[parent].columns]
            if own := tuple(c for c in term.columns if present[c] and c not in parents):
                mask[list(own)] = free(own, tuple(c for c in parents if present[c]))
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
