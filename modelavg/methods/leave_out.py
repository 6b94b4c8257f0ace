"""Criteria of least-squares errors on rows that each model has not seen."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import Space, SubsetSpace
from modelavg.candidates.term_groups import Models, TermGroups
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.engines.least_squares.leave_out import RowBlocks
from modelavg.engines.least_squares.tree import suits_tree
from modelavg.engines.least_squares.tree_prices import InnerProducts
from modelavg.methods.splits import Split, lost_test_rows, unfit_in_fold
from modelavg.numerics.subset_regression import BatchFits, by_width
from modelavg.numerics.workers import Workers
from modelavg.search.quadratic_criterion import QuadraticCriterion, culprits, left_out_rows

#: The most elements in the windows' columns and hat matrices: 500 MB.
_ROOM = 2**26
#: Fewer folds are always fitted one by one.
_MANY = 64
#: In leaves of the tree: what a search spends on each fold that it fits, whatever its size.
_FOLD_OVERHEAD = 40_000


class BlockCriterion(QuadraticCriterion):
    """‖Σ w_k e_k‖², where e_k holds (I − H_g)⁻¹e_g for each block g of rows that is left out.

    If each block is a window about one of the sample's `rows`, only that row's error counts. It
    comes last, so its error needs no more than that it be estimable.
    """

    def __init__(
        self,
        fitter: LinearFitter,
        term_groups: TermGroups,
        blocks: RowBlocks,
        rows: Array | None = None,
    ) -> None:
        super().__init__(fitter, term_groups)
        self.blocks, self.rows = blocks, rows
        self._counted = slice(None) if rows is None else slice(-1, None)
        response = blocks.data[-1, self._counted]
        self.length, self.response_norm = response.size, float(np.linalg.norm(response))

    def _errors(self, models: Models) -> Array:
        """By model and row; NaN where the model cannot predict the row."""
        errors = np.empty((len(models), self.length))
        for positions, index in by_width(models.columns, self.blocks.data[-1].size):
            batch, pivots = self.blocks.errors(BatchFits(self.fitter.regression, index))
            batch = np.where(pivots[:, self._counted] > 0, batch[:, self._counted], np.nan)
            errors[positions] = batch.reshape(len(positions), -1)
        return errors

    def errors(self, models: Models) -> Iterator[Array]:
        errors = self._errors(models)
        if self.rows is not None and (unknown := np.isnan(errors)).any():
            row = int(unknown.any(axis=0).argmax())
            broken = models[unknown[:, row]]
            terms = culprits(
                self.term_groups, broken, lambda some: np.isnan(self._errors(some)[:, row])
            )
            label = self.fitter.design.sample.index[self.rows[[row]]].tolist()[0]
            raise ValueError(
                f"Without the rows around it, row {label!r} cannot be predicted by a candidate "
                f"that holds {terms}, as when a dummy marks only those rows. Put the term in "
                "`keep`, or lower h."
            )
        yield errors.T

    def relative_cost(self, space: SubsetSpace, pricing: bool = False) -> float:
        return self.blocks.relative_cost


def leave_h_out_criterion(fitter: LinearFitter, term_groups: TermGroups, h: int) -> BlockCriterion:
    """Each row is left out with its neighbours in time.

    In a resample the c copies of a row stand as one row of c times the weight.
    """
    _, rows, copies = np.unique(fitter.design.positions, return_index=True, return_counts=True)
    _check_size(h, len(rows), fitter.layout.n_optional)
    windows = np.c_[fitter.design.take(rows).neighbours(h - 1), np.arange(len(rows))].T
    blocks = _window_blocks(fitter, rows[windows], np.sqrt(copies)[windows] * (windows >= 0))
    kept_alone = BatchFits(fitter.regression, np.empty((0, 1), dtype=np.intp))
    usable = blocks.errors(kept_alone)[1][0, -1] > 0
    if not usable.any():
        raise ValueError(
            f"The kept terms cannot predict any row without the {2 * h - 1} rows around it, as "
            "when each unit has its own effect and few periods. Lower h."
        )
    blocks = RowBlocks(*(part.compress(usable, -1) for part in blocks))
    criterion = BlockCriterion(fitter, term_groups, blocks, rows[usable])
    criterion.notes = left_out_rows(fitter, rows[~usable])
    return criterion


def _window_blocks(fitter: LinearFitter, windows: Array, roots: Array) -> RowBlocks:
    """From each window's rows, a column a window, and the roots of their numbers of copies."""
    slack = np.empty((len(windows), *windows.shape))
    for i, j in combinations_with_replacement(range(len(windows)), 2):
        hat = fitter.kept_hat(windows[i], windows[j])
        slack[i, j] = slack[j, i] = (i == j) - roots[i] * roots[j] * hat
    return RowBlocks(fitter.given_kept(slice(None))[1].T[:, windows] * roots, slack)


def _check_size(h: int, rows: int, columns: int) -> None:
    if 2 * h - 1 >= rows:
        raise ValueError(f"h={h} leaves out {2 * h - 1:,} rows, and there are {rows:,}. Lower h.")
    if rows * (2 * h - 1) * (2 * h + columns) > _ROOM:
        raise ValueError(
            f"h={h} is too large for {rows:,} rows by {columns:,} columns. Lower h, or use "
            "CrossValidation(clusters=...) with long blocks of periods."
        )


def fold_criterion(
    fitter: LinearFitter, space: Space, splits: list[Split], workers: Workers
) -> QuadraticCriterion:
    """The squared errors out of fold: as blocks of rows if that is quicker than a fit a fold."""
    blocks = _fold_blocks(fitter, splits)
    if blocks is not None and (
        space.subsets is None or space.count < _FOLD_OVERHEAD * len(splits) / blocks.relative_cost
    ):
        return BlockCriterion(fitter, space.term_groups, blocks)
    return FoldCriterion(fitter, space.term_groups, splits, workers)


def _fold_blocks(fitter: LinearFitter, splits: list[Split]) -> RowBlocks | None:
    """The folds as blocks, if they are many and give the same errors so."""
    # A fold must train on all the other rows, and absorbed effects would change with it.
    complements = all(len(train) + len(test) == fitter.nobs for train, test in splits)
    if len(splits) < _MANY or not complements or fitter.design.absorbed:
        return None
    rows = np.full((len(splits), max(len(test) for _, test in splits)), -1)
    if not fitter.has_full or rows.size > 4 * fitter.nobs:
        return None
    for row, (_, test) in zip(rows, splits):
        row[: len(test)] = test
    blocks = RowBlocks.of(fitter.weighted_data(), fitter.n_kept, rows)
    full = BatchFits(fitter.regression, np.flatnonzero(fitter.regression.basis)[:, None])
    # Where a fold loses a direction, a fit for each fold can say what is lost, and where.
    return blocks if blocks.errors(full)[1].min() >= 1e-6 else None


class FoldCriterion(QuadraticCriterion):
    """‖Σ w_k e_k‖², where e_k holds model k's errors on each fold, fitted to the other rows."""

    def __init__(
        self, fitter: LinearFitter, term_groups: TermGroups, splits: list[Split], workers: Workers
    ) -> None:
        super().__init__(fitter, term_groups)
        self.folds = list(workers.map(fitter.fold_reducer(), splits, len(splits), "Folds"))
        self.notes = left_out_rows(fitter, lost_test_rows(splits, [f.usable for f in self.folds]))
        self.climb_cost = 16.0 * len(self.folds)
        self._y = np.concatenate([fold.test[:, -1] for fold in self.folds])
        self.length, self.response_norm = len(self._y), float(np.linalg.norm(self._y))

    def _residuals(self, number: int, models: Models, rows: Array) -> Array:
        train = self.folds[number].train
        residuals = train.residuals(models.columns, models.nesting, rows)
        if len(singular := np.flatnonzero(np.isnan(residuals).any(axis=0))):
            terms = culprits(
                self.term_groups, models[singular], lambda m: np.isnan(train.rss(m.columns))
            )
            raise unfit_in_fold(number, terms)
        return residuals

    def errors(self, models: Models) -> Iterator[Array]:
        return (self._residuals(k, models, fold.test) for k, fold in enumerate(self.folds))

    def _against(self, residual: Array) -> list[Array]:
        """r'X and r'y on each fold's test rows."""
        parts = np.split(residual, np.cumsum([len(fold.test) for fold in self.folds]))
        return [part @ fold.test for fold, part in zip(self.folds, parts)]

    def products(self, models: Models, residual: Array) -> Array:
        rows = enumerate(self._against(residual))
        return np.sum([self._residuals(k, models, row[None])[0] for k, row in rows], axis=0)

    @cached_property
    def _keeps_rank(self) -> bool:
        """Whether every fold can fit the models that the whole sample can."""
        return all((fold.train.basis >= self.fitter.regression.basis).all() for fold in self.folds)

    def relative_cost(self, space: SubsetSpace, pricing: bool = False) -> float:
        if pricing and suits_tree(space) and self._keeps_rank:
            return len(self.folds) / 4
        return len(self.folds) * (10 + space.constraints.max_size**2 if suits_tree(space) else 8)

    def inner_products(self, residual: Array) -> InnerProducts | None:
        if not self._keeps_rank:
            return None
        basis, pairs = self.fitter.regression.basis, []
        for fold, row in zip(self.folds, self._against(residual)):
            # A vector v on the training rows whose X'v equals X'r on the test rows.
            q, r = np.linalg.qr(fold.train.matrix[:, :-1][:, basis])
            pairs.append((fold.train.matrix, q @ np.linalg.solve(r.T, row[:-1][basis])))
        return InnerProducts(pairs, 0.0, -residual @ self._y)
