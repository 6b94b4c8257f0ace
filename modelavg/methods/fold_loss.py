"""The out-of-fold loss of any family that has one, with every model fitted in every fold."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, cast

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models, TermGroups
from modelavg.design import Design
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.parts import Deviance, LogLoss
from modelavg.exceptions import listing, silenced
from modelavg.methods.splits import Split, lost_test_rows, unfit_in_fold
from modelavg.numerics.qr import chunks
from modelavg.numerics.simplex import Solution, solve_convex_simplex
from modelavg.numerics.workers import Workers
from modelavg.search.quadratic_criterion import culprits, left_out_rows
from modelavg.search.scores import Score

#: Out-of-fold predictions, rows times candidates, that are held at once.
MAX_PREDICTIONS = 2**25
_EDGE = 1e-12


def fold_loss(
    fitter: DesignFitter, term_groups: TermGroups, splits: list[Split], workers: Workers
) -> FoldLoss:
    """The family's deviance if it has one, and otherwise its likelihood."""
    kind = FoldDeviance if isinstance(fitter.row_loss, Deviance) else FoldLikelihood
    return kind(fitter, term_groups, splits, workers)


class FoldLoss(Score):
    """As a score it is minus half of each model's own loss out of fold."""

    #: Why a model has no loss, to end the sentence "In some fold they ...".
    failure: str

    def __init__(
        self, fitter: DesignFitter, term_groups: TermGroups, splits: list[Split], workers: Workers
    ) -> None:
        self.fitter, self.term_groups, self.workers = fitter, term_groups, workers
        self.row_loss: Any = fitter.row_loss
        self._trained = [
            trained_on(fitter, train, k).for_estimates(fitter)
            for k, (train, _) in enumerate(splits, 1)
        ]
        tests = [(fold, test) for fold, (_, test) in zip(self._trained, splits)]
        for number, fold in enumerate(self._trained):
            if lost := set(fitter.layout.optional_names) - set(fold.layout.optional_names):
                pairs = zip(fitter.names, fitter.coefficient_terms)
                raise unfit_in_fold(
                    number, listing(dict.fromkeys(t for n, t in pairs if n in lost))
                )
        held_out = [fold.held_out(fitter.design.take(test)) for fold, test in tests]
        usable = [
            ~(fold.unsupported(rows.sample) | np.isnan(rows.sample.exog)).any(axis=1)
            for fold, rows in zip(self._trained, held_out)
        ]
        self._held_out = [rows.take(np.flatnonzero(mask)) for rows, mask in zip(held_out, usable)]
        self.notes = left_out_rows(fitter, lost_test_rows(splits, usable))
        self._tests = [test[mask] for (_, test), mask in zip(splits, usable)]
        rows = np.concatenate(self._tests)
        self.endog = fitter.endog[rows]
        self.weight = np.ones(len(rows)) if fitter.weight is None else fitter.weight[rows]

    @staticmethod
    @abstractmethod
    def _predict(trained: Any, models: Models, held_out: Design) -> Array:
        """What the loss needs to know of each model (first axis) at each held-out row."""

    @abstractmethod
    def loss(self, prediction: Array) -> Any:
        """The weighted sum over the rows, which are the last axis."""

    @abstractmethod
    def minimize(self, predictions: Array, best: int) -> Solution:
        """The weights of the models whose average has the least loss, from the `best` model."""

    def losses(self, predictions: Array) -> Array:
        """Of each column."""
        parts = chunks(predictions.shape[1], len(predictions), 2**15)
        return np.concatenate([self.loss(predictions.T[part]) for part in parts])

    def predictions(self, models: Models) -> Array:
        """A row for each test row and a column for each model; NaN where a model has none."""
        for number, fold in enumerate(self._trained):

            def is_singular(some: Models, fold: DesignFitter = fold) -> Array:
                return ~fold.regression.full_rank(some.columns)

            if (singular := is_singular(models)).any():
                raise unfit_in_fold(
                    number, culprits(self.term_groups, models[singular], is_singular)
                )
        # Each job has a copy, so that the folds do not keep their fits.
        jobs = (
            (fold.with_covariance(fold.covariance), models, rows)
            for fold, rows in zip(self._trained, self._held_out)
        )
        return np.hstack(list(self.workers.map(self._predict, jobs, len(self._tests), "Folds"))).T

    def __call__(self, models: Models) -> Array:
        parts = chunks(len(models), len(self.weight), MAX_PREDICTIONS // 4)
        return -np.concatenate([self.losses(self.predictions(models[at])) for at in parts]) / 2


class FoldDeviance(FoldLoss):
    """The deviance of the averaged mean."""

    row_loss: Deviance
    failure = "predict outside the range of the mean"

    @staticmethod
    def _predict(trained: DesignFitter, models: Models, held_out: Design) -> Array:
        return trained.estimator().means(models, trained.rows_from(held_out.sample))

    def predictions(self, models: Models) -> Array:
        means, (low, high) = super().predictions(models), self.fitter.bounds
        means[(means < low) | (means > high) | np.isinf(means)] = np.nan
        # A fit that separates its training rows may predict a sure outcome, and be wrong.
        return np.clip(means, low + _EDGE * min(1, abs(self.endog).mean()), high - _EDGE)

    def loss(self, prediction: Array) -> Any:
        return self.row_loss.unit_deviance(self.endog, prediction) @ self.weight

    def minimize(self, predictions: Array, best: int) -> Solution:
        return solve_convex_simplex(predictions, self.loss, self._derivatives, best)

    def _derivatives(self, mean: Array) -> tuple[Array, Array]:
        """Each row's slope of the deviance in its mean, and a positive curvature."""
        variance, resid = self.row_loss.variance(mean), self.endog - mean
        step = 1e-6 * mean + 1e-300
        variance_slope = (variance - self.row_loss.variance(mean - step)) / step
        curvature = np.maximum(1 + resid * variance_slope / variance, 0.02)
        return -2 * self.weight * resid / variance, 2 * self.weight * curvature / variance


class FoldLikelihood(FoldLoss):
    """−2 Σ_i log Σ_k w_k p_k(y_i), the log score of the mixture of the models' densities."""

    failure = "cannot be fitted, or rule out an outcome that occurs"

    def __init__(
        self, fitter: Any, term_groups: TermGroups, splits: list[Split], workers: Workers
    ) -> None:
        super().__init__(fitter, term_groups, splits, workers)
        shares = [self.row_loss.shares(fitter.design.take(test)) for test in self._tests]
        self.weight = self.weight * np.concatenate(shares)

    @staticmethod
    def _predict(trained: DesignFitter, models: Models, held_out: Design) -> Array:
        logs = cast(LogLoss, trained.row_loss).log_densities(trained.estimator(), models, held_out)
        return np.where(np.isfinite(logs), logs, np.nan)

    def loss(self, prediction: Array) -> Any:
        return -2 * (prediction @ self.weight)

    def minimize(self, predictions: Array, best: int) -> Solution:
        # At the minimum a row's density is at least 1/n of its best, so the floor has no effect.
        highest = predictions.max(axis=1)
        solution = solve_convex_simplex(
            np.maximum(np.exp(predictions - highest[:, None]), _EDGE),
            lambda density: self.loss(np.log(density)),
            lambda density: (-2 * self.weight / density, 2 * self.weight / density**2),
            best,
        )
        return solution._replace(criterion=solution.criterion + self.loss(highest))


def trained_on(fitter: DesignFitter, train: Array, number: int) -> DesignFitter:
    """The family on the training rows of a fold."""
    try:
        with silenced():
            return fitter.on_rows(train)
    except ValueError as error:
        raise ValueError(f"Fold {number} cannot be fitted. {error}") from None
