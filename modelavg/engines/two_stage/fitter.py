"""The fitter of two-stage least squares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.engines.covariance import Covariance
from modelavg.engines.design_fitter import Binder, DesignFitter
from modelavg.engines.estimates import Estimator
from modelavg.engines.full_fit import FullFit
from modelavg.engines.predictor_scale import PredictorScale
from modelavg.engines.reduction import Reduction
from modelavg.engines.two_stage.diagnostics import diagnose
from modelavg.engines.two_stage.estimates import TwoStageEstimator, TwoStageFit
from modelavg.engines.two_stage.stages import TwoStages
from modelavg.numerics.subset_regression import SubsetRegression


class TwoStageFitter(DesignFitter):
    """Each candidate has its own first stage, so no one regression gives them all."""

    title, predictor_scale = "IV (2SLS)", PredictorScale.RESPONSE
    is_linear = has_linear_effects = True
    has_free_scale = True
    has_moment_conditions = True
    no_likelihood = (
        "Two-stage least squares has none. Use fit('aic') or fit('bic'), which here average by "
        "Wald statistics, and then restrict(top=1) to select."
    )

    def __init__(self, family: Binder, reduction: Reduction, endogenous: Sequence[int]) -> None:
        super().__init__(family, reduction)
        self.stages = TwoStages(reduction, endogenous)
        self.notes += self.stages.notes

    def with_covariance(self, covariance: Covariance) -> TwoStageFitter:
        other = super().with_covariance(covariance)
        if other.has_full:
            facts, notes = diagnose(other.stages, TwoStageFit(other.stages, other.covariance))
            other.facts, other.notes = other.facts + facts, other.notes + notes
        return other

    def loglike(self, models: Models) -> Array:
        return np.full(len(models), np.nan)

    def is_fitted(self, models: Models) -> Array:
        return self.regression.full_rank(models.columns)

    def fit_cost(self, n_params: float) -> float:
        """Only a sandwich goes back to the rows."""
        return super().fit_cost(n_params) if self.covariance.robust else 10 * n_params**2

    def _ssr(self, models: Models) -> Array:
        estimator = TwoStageEstimator(self.stages, Covariance())
        return estimator.gather(models, lambda fits: [fits.scale * fits.df])[0]

    def exact_fits(self, models: Models) -> Array:
        if not self.regression.may_be_exact:
            return super().exact_fits(models)
        return self.regression.rss(models.columns) <= self.reduction.floor

    @property
    def tss(self) -> float:
        y, ones = self.reduction.factor[:, -2:].T
        mean = self.reduction.has_constant * (ones @ y) / (ones @ ones)
        return float(np.sum((y - mean * ones) ** 2))

    def statistics(self, models: Models) -> dict[str, Array]:
        ssr = self._ssr(models)
        return {"ssr": ssr, "rsquared": 1 - ssr / self.tss}

    def estimator(self) -> Estimator:
        return TwoStageEstimator(self.stages, self.covariance)

    def full_fit(self) -> FullFit:
        return TwoStageFit(self.stages, self.covariance)

    def surrogate(self, around: Array | None) -> tuple[SubsetRegression, Callable[[Array], Array]]:
        """A rise in the RSS of the full model's second stage, over the error variance, is the Wald
        statistic."""
        scale = TwoStageFit(self.stages, Covariance()).scale
        return self.stages.second.regression, partial(np.multiply, -0.5 / scale)

    def submodel(self, model: Models | None) -> Any:
        from modelavg.engines.submodel import CandidateResults  # imports statsmodels

        return CandidateResults(self, *self.checked_candidate(model))
