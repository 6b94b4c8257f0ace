"""Generalised linear models, with statsmodels' families."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.units import Models
from modelavg.design import Design
from modelavg.distributions.observation import ResponseDistribution
from modelavg.engines.design_fitter import precision
from modelavg.engines.estimates import CandidateFits, PredictionRows, Status
from modelavg.engines.information import Information
from modelavg.engines.least_squares.fitter import GaussianLoglike
from modelavg.engines.likelihood.glm_response import GLMResponse, is_whole
from modelavg.engines.likelihood.irls import SubsetFitter
from modelavg.engines.likelihood.likelihoods import inverse_link, profile_loglike
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.engines.mean_sum import index_blocks
from modelavg.engines.parts import Deviance, RowScores
from modelavg.engines.predictor_scale import glm_scale
from modelavg.engines.quadratic import with_rank_of
from modelavg.families.base import Family
from modelavg.numerics.qr import chunks, r_factor
from modelavg.numerics.separation import generalized_inverse
from modelavg.numerics.subset_regression import SubsetRegression


class GLMTraits(NamedTuple):
    estimates_scale: bool
    #: The range of the mean.
    bounds: tuple[float, float]


GLM_FAMILIES = {
    "Binomial": GLMTraits(False, (0.0, 1.0)),
    "Poisson": GLMTraits(False, (0.0, np.inf)),
    "NegativeBinomial": GLMTraits(False, (0.0, np.inf)),
    "Gamma": GLMTraits(True, (0.0, np.inf)),
    "InverseGaussian": GLMTraits(True, (0.0, np.inf)),
    "Gaussian": GLMTraits(True, (-np.inf, np.inf)),
}


_CANONICAL = {("Binomial", "logit"), ("Poisson", "log"), ("Gaussian", "identity")}


def glm_name(family: Any) -> str | None:
    """Which of `GLM_FAMILIES` a statsmodels family is, or derives from."""
    return next(
        (cls.__name__ for cls in type(family).__mro__ if cls.__name__ in GLM_FAMILIES), None
    )


def maximized_loglike(results: Any) -> float:
    """A statsmodels GLM's log-likelihood at the best scale. Its own `llf` is at Pearson's."""
    model = results.model
    if not GLM_FAMILIES[str(glm_name(model.family))].estimates_scale:
        return float(results.llf)
    data = model.endog, model.var_weights, np.array([results.deviance]), model.freq_weights
    return float(profile_loglike(model.family, *data)[0])


@dataclass(frozen=True)
class GeneralizedLinear(Family):
    """Our own copy of one of statsmodels' families."""

    distribution: Any
    name: str

    @classmethod
    def of(cls, family: Any) -> GeneralizedLinear:
        distribution, name = copy.deepcopy(family), str(glm_name(family))
        if name == "Binomial":
            distribution.n = 1  # statsmodels leaves the trials of its last fit here
        return cls(distribution, name)

    @property
    def _takes_trials(self) -> bool:  # type: ignore[override]
        return self.name == "Binomial"

    @property
    def _takes_exposure(self) -> bool:
        return type(self.distribution.link).__name__.lower() == "log"

    def _bind(self, design: Design, kept: frozenset[int]) -> GLMFitter:
        self._check_response(design)
        return GLMFitter(self, design, kept)

    def _check_response(self, design: Design) -> None:
        (scaled, (low, high)), trials = GLM_FAMILIES[self.name], design.sample.trials
        y = design.endog if trials is None else design.endog / trials
        outside = (y <= low if scaled else y < low) | (y > high)
        if outside.any():
            wanted = "positive" if scaled else "zero or more"
            if self.name == "Binomial":
                wanted = "0 or 1, or a count of successes no greater than `trials`"
            row = design.sample.index[outside][:1].tolist()[0]
            raise ValueError(
                f"Under a {self.name} family {design.response!r} must be {wanted}, but row "
                f"{row!r} has {design.endog[outside][0]:g}."
            )
        if trials is not None and design.endog.max() <= 1 and not is_whole(design.endog):
            raise ValueError(
                f"With `trials`, {design.response!r} must count the successes, but it holds "
                "proportions. Give the number of trials as sample_weight instead."
            )


class GLMFitter(LikelihoodFitter):
    """Fits by iteratively reweighted least squares. With trials, the response is a proportion."""

    weight: Array

    def __init__(self, family: GeneralizedLinear, design: Design, kept: frozenset[int]) -> None:
        super().__init__(family, design, kept)
        self.distribution, self.link = family.distribution, family.distribution.link
        self.name, self.weight = family.name, precision(design.sample)
        self.title = f"{family.name}, {type(self.link).__name__.lower()}"
        estimates_scale, self.bounds = GLM_FAMILIES[family.name]
        self.n_scale_params, self.has_fixed_scale = int(estimates_scale), not estimates_scale
        self.predictor_scale = glm_scale(family.name, self.link)
        if design.sample.trials is not None:
            self.endog = self.endog / design.sample.trials
            self.notes += (
                f"Unless nobs= is given, the n of BIC and AICc is the {self.nobs:,} rows, and not "
                f"the {design.sample.trials.sum():,.0f} trials.",
            )
        self.has_free_scale, sample = estimates_scale, design.sample
        if not (estimates_scale or is_whole(design.endog)):
            is_precision = getattr(design, "weight_type", None) in (None, "precision")
            weighted = is_precision and sample.weight is not None and sample.trials is None
            self.weighted_counts = weighted and is_whole(design.endog * self.weight)
            self.quasi = "" if self.weighted_counts else f"{design.response!r} is not whole counts."
        if family.name == "NegativeBinomial":
            alpha = self.distribution.alpha
            self.notes += (f"The negative binomial's alpha is {alpha:g}, not estimated.",)

    @property
    def row_loss(self) -> Deviance:
        return Deviance("deviance", self.unit_deviance, self.variance)

    @property
    def row_scores(self) -> RowScores:
        return RowScores(self.sandwich_parts)

    @property
    def information(self) -> Information:
        return Information(self.n_kept, inverse=self.inverse_information)

    @cached_property
    def _irls(self) -> SubsetFitter:
        return SubsetFitter(self.exog, self.endog, self.distribution, self.weight, self.offset)

    def fit(self, index: Array, start: Array | None) -> CandidateFits:
        fitted = self._irls.fit(index, start)
        valid, scale = np.isfinite(fitted.deviance), np.ones(len(index))
        if self.n_scale_params:
            scale = fitted.pearson / (self.nobs - index.shape[1])
        ssr = self.sum_of_squares(self.endog - np.where(valid[:, None], fitted.mu, 0.0))
        return CandidateFits(
            index,
            fitted.params,
            fitted.inverse_information * np.where(valid, scale, 1.0)[:, None, None],
            self._loglike(np.where(valid, fitted.deviance, np.nan)),
            np.where(fitted.converged & valid, Status.CONVERGED, Status.NOT_CONVERGED),
            scale,
            statistics={"ssr": ssr, "deviance": fitted.deviance},
            divergent=fitted.divergent,
        )

    def failures(self, models: Models) -> dict[str, Array]:
        found = super().failures(models)
        return {f"{reason} inside the range of the mean": mask for reason, mask in found.items()}

    def _loglike(self, deviance: Array) -> Array:
        if self.n_scale_params:
            return profile_loglike(self.distribution, self.endog, self.weight, deviance)
        return self._saturated_loglike - deviance / 2

    @cached_property
    def _saturated_loglike(self) -> float:
        """With a fixed scale, the log-likelihood is this less half the deviance."""
        sample, distribution = self.design.sample, copy.copy(self.distribution)
        if sample.trials is not None:
            distribution.n = sample.trials
        mu = np.full(self.nobs, 0.5 if self.name == "Binomial" else self.endog.mean() + 1)
        weight = 1.0 if sample.weight is None else sample.weight
        deviance = self.distribution.deviance(self.endog, mu, self.weight)
        return distribution.loglike(self.endog, mu, weight) + deviance / 2

    def variance(self, mean: Array) -> Array:
        return self.distribution.variance(mean.ravel()).reshape(mean.shape)

    def unit_deviance(self, endog: Array, mean: Array) -> Array:
        return self.distribution.resid_dev(endog, mean) ** 2

    def weighted_mean(self, fits: CandidateFits, weights: Array, rows: PredictionRows) -> Array:
        if fits.n_divergent:
            return super().weighted_mean(fits, weights, rows)
        total, params = np.zeros(len(rows)), fits.padded(rows.exog.shape[1])
        with np.errstate(all="ignore"):
            for models, some, linear in index_blocks(params, self.linear_indices(rows)):
                total[some] += weights[models] @ inverse_link(self.link, linear[0])
        return total

    def response_parameters(self, fits: CandidateFits, rows: PredictionRows) -> tuple[Array, ...]:
        linear, linear_var = super().response_parameters(fits, rows)
        return linear, linear_var, *self._response.parameters(fits.scale, rows)

    def response_distribution(self, linear: Array, *parameters: Array) -> ResponseDistribution:
        return self._response.distribution(self.inverse_link(linear), *parameters)

    def response_divisor(self, rows: PredictionRows) -> Array | float:
        return self._response.divisor(rows)

    @cached_property
    def _response(self) -> GLMResponse:
        return GLMResponse.of(self.name, self.distribution, self.design.endog)

    def sandwich_parts(self, fits: CandidateFits) -> tuple[Array, Array]:
        link, exog = self.link, self.exog.T[fits.index].transpose(0, 2, 1)
        linear = (exog @ fits.params[..., None])[..., 0] + self.offset
        # A separated row has neither score nor information. Any valid mean stands in for its own.
        counted = ~fits.diverges(self.exog)
        mu = link.inverse(np.where(counted, linear, link(np.array([0.5]))))
        slope, variance, resid = link.deriv(mu), self.variance(mu), self.endog - mu
        variance_slope = self.distribution.variance.deriv(mu.ravel()).reshape(mu.shape)
        curvature = variance_slope / variance + link.deriv2(mu) / slope
        weight = self.weight * counted
        by_row = weight / (variance * slope**2) * (1 + resid * curvature)
        information = exog.transpose(0, 2, 1) @ (exog * by_row[..., None])
        bread = generalized_inverse(information, fits.divergent)
        return bread, exog * (weight * resid / (variance * slope))[..., None]

    def inverse_information(self, fits: CandidateFits) -> Array:
        """`fits.cov` is of the expected information, which differs unless the link is canonical."""
        if (self.name, type(self.link).__name__.lower()) in _CANONICAL:
            return fits.cov
        parts = chunks(len(fits), self.nobs * fits.index.shape[1], 2**20)
        unscaled = np.concatenate([self.sandwich_parts(fits[part])[0] for part in parts])
        return fits.scale[:, None, None] * unscaled

    def surrogate(self, around: Array | None) -> tuple[SubsetRegression, Callable[[Array], Array]]:
        """The weighted regression of one IRLS step from the model `around`. Unlike the Wald
        statistic it needs no fit of the full model."""
        kept, link = self.n_kept, self.link
        mu = np.full(self.nobs, np.mean(self.distribution.starting_mu(self.endog)))
        none = np.zeros(self.layout.n_optional, dtype=bool)
        for columns in (none,) if around is None else (none, around):
            model = Models(np.ones((1, 0), dtype=bool), columns[None])
            if np.isfinite(self.loglike(model)[0]):
                fit = next(self.fits_of(model))[1]
                mu = self._inside_range(self.predict(fit, self.prediction_rows()).mean[0], mu)
        working = link(mu) - self.offset + (self.endog - mu) * link.deriv(mu)
        root = np.sqrt(self.weight * self.distribution.weights(mu))
        factor = r_factor(np.column_stack([self.exog, working]) * root[:, None])
        loglike = GaussianLoglike(self.nobs) if self.n_scale_params else partial(np.multiply, -0.5)
        return with_rank_of(self.regression, factor[kept:, kept:]), loglike

    def _inside_range(self, mu: Array, fallback: Array) -> Array:
        """The means, with those at a limit moved back about as far as half an event would."""
        at_limit = np.isin(mu, self.bounds) | (mu == 0)
        return np.where(at_limit, mu + (fallback - mu) / (at_limit.sum() + 1), mu)

    def submodel(self, model: Models | None) -> Any:
        from modelavg.engines.submodel import CandidateResults, fit_glm  # imports statsmodels

        model, mask = self.checked_candidate(model)
        if self.separated(model)[0]:  # statsmodels would report where its iterations stopped
            return CandidateResults(self, model, mask)
        # From its own start, statsmodels may not converge.
        start = self.estimator().project(model, self.coordinates(np.diag(mask)[mask])).loc[0]
        return fit_glm(self, mask, self.n_params(model)[0], self.distribution, start)
