"""The out-of-fold squared errors of least squares, from one small factor for each fold."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.subsets import SubsetSpace
from modelavg.candidates.units import Models, Units
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.engines.least_squares.tree_prices import InnerProducts
from modelavg.methods.splits import Split, lost_test_rows, unfit_in_fold
from modelavg.numerics.workers import Workers
from modelavg.search.quadratic_criterion import QuadraticCriterion, culprits, left_out_rows
from modelavg.search.tree_plan import suits_tree


class FoldCriterion(QuadraticCriterion):
    """‖Σ w_k e_k‖², where e_k holds model k's errors on each fold, fitted to the other rows."""

    def __init__(
        self, fitter: LinearFitter, units: Units, splits: list[Split], workers: Workers
    ) -> None:
        super().__init__(fitter, units)
        self.folds = list(workers.map(fitter.fold_reducer(), splits, len(splits), "Folds"))
        self.notes = left_out_rows(fitter, lost_test_rows(splits, [f.usable for f in self.folds]))
        self.climb_effort = 16.0 * len(self.folds)
        self._y = np.concatenate([fold.test[:, -1] for fold in self.folds])
        self.length, self.response_norm = len(self._y), float(np.linalg.norm(self._y))

    def _residuals(self, number: int, models: Models, rows: Array) -> Array:
        train = self.folds[number].train
        residuals = train.residuals(models.columns, models.nesting, rows)
        if len(singular := np.flatnonzero(np.isnan(residuals).any(axis=0))):
            terms = culprits(self.units, models[singular], lambda m: np.isnan(train.rss(m.columns)))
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

    def effort(self, space: SubsetSpace, pricing: bool = False) -> float:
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
