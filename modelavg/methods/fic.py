"""The focused information criterion, which `Select` minimises."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.subsets import SubsetSpace
from modelavg.candidates.units import Models
from modelavg.engines.base import Fitter
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.methods.focus import Focus
from modelavg.numerics.scoring import LogPrior
from modelavg.numerics.workers import Workers
from modelavg.search.scores import Score
from modelavg.search.weights import no_weight


def fic(estimate: Array, variance: Array, full_estimate: float, nobs: int) -> Array:
    """n(θ_k − θ)² + 2n·se_k²."""
    return nobs * ((estimate - full_estimate) ** 2 + 2 * variance)


@dataclass(frozen=True)
class FocusedScore(Score):
    """Minus half the FIC. A model with no finite estimate of the focus cannot be chosen."""

    fitter: Fitter
    focus: Focus

    def __call__(self, models: Models) -> Array:
        found = self.fitter.estimator().project(models, self.focus.row)
        nobs = self.fitter.criterion_nobs
        values = fic(found.loc[:, 0], found.var[:, 0], self.focus.full_estimate, nobs)
        return np.where(np.isnan(values), -np.inf, -values / 2)

    def effort(self, space: SubsetSpace) -> float:
        if not isinstance(self.fitter, LinearFitter):
            return 1.0
        return 40.0 + self.fitter.nobs * self.fitter.covariance.robust

    def highest(self, space: SubsetSpace, prior: LogPrior, workers: Workers) -> Models:
        best, level = None, -np.inf
        with workers.bar(space.count, "Scoring") as bar:
            for models in space.batches():
                bar.update(len(models))
                models = models[np.isfinite(self.fitter.loglike(models))]
                if len(models) and (scores := self(models)).max() > level:
                    best, level = models[np.argmax(scores, keepdims=True)], scores.max()
        if best is None:
            raise no_weight()
        return best
