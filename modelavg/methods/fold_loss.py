"""The out-of-fold deviance of any family that has one, with every model fitted in every fold."""

from __future__ import annotations

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.units import Models, Units
from modelavg.exceptions import listing, silenced
from modelavg.families.capabilities import HasDesign, HasDeviance
from modelavg.families.estimates import PredictionRows
from modelavg.kernels.qr import chunks
from modelavg.kernels.workers import Workers
from modelavg.methods.splits import Split, lost_test_rows, unfit_in_fold
from modelavg.search.quadratic_criterion import culprits, left_out_rows
from modelavg.search.scores import Score

#: Out-of-fold predictions, rows times candidates, that are held at once.
MAX_PREDICTIONS = 2**25
_EDGE = 1e-12


class FoldDeviance(Score):
    """As a score it is minus half of each model's own deviance out of fold."""

    def __init__(
        self, fitter: HasDeviance, units: Units, splits: list[Split], workers: Workers
    ) -> None:
        self.fitter, self.units, self.workers, sample = fitter, units, workers, fitter.design.sample
        with silenced():
            self._trained = [fitter.on_rows(train) for train, _ in splits]
        tests = [(fold, test) for fold, (_, test) in zip(self._trained, splits)]
        for number, fold in enumerate(self._trained):
            if lost := set(fitter.layout.optional_names) - set(fold.layout.optional_names):
                pairs = zip(fitter.names, fitter.coefficient_terms)
                raise unfit_in_fold(
                    number, listing(dict.fromkeys(t for n, t in pairs if n in lost))
                )
        usable = [~fold.unsupported(sample.take(test)).any(axis=1) for fold, test in tests]
        self.notes = left_out_rows(fitter, lost_test_rows(splits, usable))
        self._tests = [test[mask] for (_, test), mask in zip(splits, usable)]
        rows = np.concatenate(self._tests)
        self.endog = fitter.endog[rows]
        self.weight = np.ones(len(rows)) if fitter.weight is None else fitter.weight[rows]

    def means(self, models: Models) -> Array:
        """Out-of-fold means, a column a model; NaN where a fold's fit leaves the mean's range."""
        for number, fold in enumerate(self._trained):

            def is_singular(some: Models, fold: HasDesign = fold) -> Array:
                return ~fold.regression.full_rank(some.columns)

            if (singular := is_singular(models)).any():
                raise unfit_in_fold(number, culprits(self.units, models[singular], is_singular))
        sample = self.fitter.design.sample
        jobs = (
            (fold, models, fold.rows_from(sample.take(test)))
            for fold, test in zip(self._trained, self._tests)
        )
        means = np.vstack(list(self.workers.map(_predict, jobs, len(self._tests), "Folds")))
        low, high = self.fitter.bounds
        means[(means < low) | (means > high) | np.isinf(means)] = np.nan
        # A fit that separates its training rows may predict a sure outcome, and be wrong.
        return np.clip(means, low + _EDGE * min(1, abs(self.endog).mean()), high - _EDGE)

    def deviance(self, mean: Array) -> float:
        return float(self.weight @ self.fitter.unit_deviance(self.endog, mean))

    def derivatives(self, mean: Array) -> tuple[Array, Array]:
        """Each row's slope of the deviance in its mean, and a positive curvature."""
        variance, resid = self.fitter.variance(mean), self.endog - mean
        step = 1e-6 * mean + 1e-300
        variance_slope = (variance - self.fitter.variance(mean - step)) / step
        curvature = np.maximum(1 + resid * variance_slope / variance, 0.02)
        return -2 * self.weight * resid / variance, 2 * self.weight * curvature / variance

    def __call__(self, models: Models) -> Array:
        parts = chunks(len(models), len(self.endog), MAX_PREDICTIONS // 4)
        return np.array(
            [-self.deviance(m) / 2 for part in parts for m in self.means(models[part]).T]
        )


def _predict(fold: HasDesign, models: Models, rows: PredictionRows) -> Array:
    # A copy, so that the fold does not keep its fits.
    return fold.with_covariance(fold.covariance).estimator().predict(models, rows).mean.T
