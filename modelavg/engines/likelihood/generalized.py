"""Binomial and count models with one random intercept."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.units import Models
from modelavg.design import Design
from modelavg.distributions.observation import ResponseDistribution
from modelavg.engines.design_fitter import Binder, precision
from modelavg.engines.estimates import CandidateFits, PredictionRows, Predictions
from modelavg.engines.likelihood.binomial import BinomialDensity
from modelavg.engines.likelihood.counts import NegativeBinomialDensity, PoissonDensity
from modelavg.engines.likelihood.glm_response import GLMResponse, is_whole
from modelavg.engines.likelihood.index_likelihood import fits_of_maximum
from modelavg.engines.likelihood.linear_indices import RowDerivatives
from modelavg.engines.likelihood.random_intercept import RandomIntercept
from modelavg.engines.likelihood.threshold_limit import ThresholdLimit
from modelavg.engines.mixed_fitter import ClusteredFitter
from modelavg.engines.predictor_scale import PredictorScale, glm_scale
from modelavg.engines.random_part import RandomPart
from modelavg.families.negative_binomial import dispersed_counts, poisson_boundary_notes

#: From eta, and alpha if there is one, to each row's log density and its derivatives.
Density = Callable[..., RowDerivatives]
#: The standard deviation that stands for an infinite one.
_FAR = 300.0
_LARGE_VARIANCE = 10.0


class InterceptFitter(ClusteredFitter):
    """A sample weight multiplies its row's log density, inside the integral, as in lme4."""

    @abstractmethod
    def density(self, design: Design) -> tuple[Density, Array]:
        """The density of some rows given their random effects, and a rough eta for each."""

    @cached_property
    def _units(self) -> Array:
        """Each of our parameters over the kernel's, whose columns must be of size 1."""
        is_coefficient = np.arange(self.exog.shape[1]) >= len(self.family_names)
        return np.where(is_coefficient, np.sqrt(self._weight_of(self.design).sum()), 1.0)

    def _weight_of(self, design: Design) -> Array:
        weight = design.sample.weight
        return np.ones(len(design.endog)) if weight is None else weight

    def _kernel_on(self, design: Design) -> RandomIntercept:
        rows, k, (density, rough) = (
            self.rows_from(design.sample),
            len(self.family_names),
            self.density(design),
        )
        exog, (groups,) = (rows.exog * self._units)[:, k:], self.random.groups_in(design)
        weight = self._weight_of(design)
        return RandomIntercept(density, exog, groups, weight, rows.offset, rough, k > 1)

    @cached_property
    def _kernel(self) -> RandomIntercept:
        return self._kernel_on(self.design)

    def _for_kernel(self, fits: CandidateFits) -> tuple[Array, Array]:
        """The positions of each model's columns, and its parameters on the kernel's scale."""
        k = len(self.family_names)
        return fits.index[:, k:] - k, fits.params / self._units[fits.index]

    def fit(self, index: Array, start: Array | None) -> CandidateFits:
        k, units = len(self.family_names), self._units[index]
        found = self._kernel.fit(index[:, k:] - k, None if start is None else start / units)
        return fits_of_maximum(found, index, units)

    def fit_cost(self, n_params: float) -> float:
        return 40 * len(self.family_names) * max(self.nobs, 200) * max(1, n_params / 16)

    def group_effects(self, fits: CandidateFits) -> list[Array]:
        return [self._kernel.random_effects(*self._for_kernel(fits))[..., None]]

    def cluster_loglike(self, fits: CandidateFits, design: Design) -> Array:
        return self._kernel_on(design).loglike_by_group(*self._for_kernel(fits))

    def cluster_scores(self, fits: CandidateFits) -> Array:
        return self._kernel.scores(*self._for_kernel(fits)) / self._units[fits.index][:, None]

    def linear_with_effects(self, fits: CandidateFits, rows: PredictionRows) -> tuple[Array, Array]:
        """The linear predictor of a new group: its mean, and its variance with the effect's."""
        found = fits.project(rows.exog)
        return found.loc + rows.offset, found.var + self.random_variance(fits, rows)


class CountMixedFitter(InterceptFitter):
    """Poisson, or negative binomial with alpha as its first parameter."""

    bounds, predictor_scale = (0.0, np.inf), PredictorScale.LOG_RATE

    def __init__(
        self,
        family: Binder,
        design: Design,
        kept: frozenset[int],
        random: RandomPart,
        *,
        overdispersed: bool,
    ) -> None:
        from statsmodels.genmod.families.links import Log

        super().__init__(family, design, kept, random, before=["alpha"] * overdispersed)
        self.link, self.overdispersed, self.has_fixed_scale = (
            Log(),
            overdispersed,
            not overdispersed,
        )
        self.title = f"{'Negative binomial' if overdispersed else 'Poisson'} mixed"

    def density(self, design: Design) -> tuple[Density, Array]:
        kind = NegativeBinomialDensity if self.overdispersed else PoissonDensity
        return kind(np.round(design.endog)), np.log(design.endog + 0.5)

    def _alpha(self, fits: CandidateFits) -> Array:
        return np.maximum(fits.params[:, :1], 0) * self.overdispersed

    def noise(self, fits: CandidateFits, rows: PredictionRows, mean: Array) -> Array:
        """The variance of a count whose mean is lognormal."""
        growth = np.exp(self.random_variance(fits, rows))
        marginal = mean * np.sqrt(growth)
        given = fits.scale[:, None] * (marginal + self._alpha(fits) * marginal**2 * growth)
        return given + marginal**2 * (growth - 1)

    def response_parameters(self, fits: CandidateFits, rows: PredictionRows) -> tuple[Array, ...]:
        return *self.linear_with_effects(fits, rows), self._alpha(fits), fits.scale[:, None]

    def response_distribution(self, linear: Array, *parameters: Array) -> ResponseDistribution:
        return dispersed_counts(linear, *parameters)

    def weight_notes(self, models: Models, weights: Array) -> tuple[str, ...]:
        alphas = self._by_model(models, lambda fits: fits.params[:, 0])
        own = poisson_boundary_notes(alphas, weights) if self.overdispersed else ()
        return own + super().weight_notes(models, weights)


class BinomialMixedFitter(InterceptFitter):
    """With trials, the response is a proportion.

    Where the terms order the outcomes within every group, the variance and all the coefficients may
    diverge together. The fit is then that limit, with parameters far along the way.
    """

    bounds, has_fixed_scale = (0.0, 1.0), True

    def __init__(
        self, family: Binder, design: Design, kept: frozenset[int], random: RandomPart, given: Any
    ) -> None:
        """`given` is statsmodels' family, with its link."""
        trials, whole = design.sample.trials, is_whole(design.endog)
        if whole and (trials is None or trials.max() <= 1):
            random.check_replicated("a variance cannot be estimated from outcomes of 0 or 1")
        super().__init__(family, design, kept, random)
        self.link, self._link_name = given.link, type(given.link).__name__.lower()
        self.title = f"Binomial mixed, {self._link_name}"
        self.predictor_scale = glm_scale("Binomial", self.link)
        self._response = GLMResponse("Binomial", 0.0, whole)
        if trials is not None:
            self.endog, self.weight = self.endog / trials, precision(design.sample)

    def density(self, design: Design) -> tuple[Density, Array]:
        y, trials = design.endog, design.sample.trials
        trials = np.ones(len(y)) if trials is None else trials
        return BinomialDensity(y, trials, self._link_name), self.link((y + 0.5) / (trials + 1))

    def fit(self, index: Array, start: Array | None) -> CandidateFits:
        fits = super().fit(index, start)
        # Newton's method stops on the way there: its steps gain nothing, or the nodes run out.
        doubtful = np.isnan(fits.llf) | (fits.params[:, 0] > _LARGE_VARIANCE)
        if not doubtful.any():
            return fits
        each = (fits[k : k + 1] for k in range(len(fits)))
        return CandidateFits.concatenate(
            [self._or_limit(fit) if doubt else fit for fit, doubt in zip(each, doubtful)]
        )

    def _or_limit(self, fit: CandidateFits) -> CandidateFits:
        """One fit, or the limit of an infinite variance if that is as high."""
        columns, (groups,) = fit.index[0, 1:], self.random.groups_in(self.design)
        units, last = self._units[columns], fit.params[0]
        limit = ThresholdLimit(
            self.exog[:, columns] * units, self.endog > 0, self.endog < 1, groups
        )
        gamma, llf = limit.fit(last[1:] / units / np.sqrt(max(last[0], 1.0)))
        if np.isnan(llf) or llf < fit.llf[0] - 1e-4:
            return fit
        params, every = np.append(_FAR**2, _FAR * gamma * units), np.eye(len(last))[None]
        return CandidateFits(fit.index, params[None], 0 * every, llf, divergent=every)

    def cluster_scores(self, fits: CandidateFits) -> Array:
        scores = super().cluster_scores(fits)
        return np.where(_variance_diverges(fits)[:, None, None], 0.0, scores)

    def predict(self, fits: CandidateFits, rows: PredictionRows) -> Predictions:
        return super().predict(_far_along(fits) if rows.random_effects else fits, rows)

    def noise(self, fits: CandidateFits, rows: PredictionRows, mean: Array) -> Array:
        """The mean of the binomial variance over the effect, plus the variance of its mean."""
        from scipy.special import ndtr

        linear = _far_along(fits).project(rows.exog).loc + rows.offset
        deviation = np.sqrt(self.random_variance(fits, rows))
        first, second = np.zeros((2, *linear.shape))
        points, weights = np.polynomial.hermite_e.hermegauss(32)
        for point, weight in zip(points, weights / weights.sum()):
            chance = self.link.inverse(linear + deviation * point)
            first, second = first + weight * chance, second + weight * chance**2
        if not rows.random_effects:  # at the limit the chance is a step, which nodes do not resolve
            step = _variance_diverges(fits)
            first[step] = second[step] = ndtr(linear[step] / _FAR)
        binomial = fits.scale[:, None] / self.response_divisor(rows) * (first - second)
        return binomial + second - first**2

    def response_parameters(self, fits: CandidateFits, rows: PredictionRows) -> tuple[Array, ...]:
        linear = self.linear_with_effects(_far_along(fits), rows)
        return *linear, *self._response.parameters(fits.scale, rows)

    def response_distribution(self, linear: Array, *parameters: Array) -> ResponseDistribution:
        return self._response.distribution(self.inverse_link(linear), *parameters)

    def response_divisor(self, rows: PredictionRows) -> Array | float:
        return self._response.divisor(rows)


def _variance_diverges(fits: CandidateFits) -> Array:
    return fits.params[:, 0] == _FAR**2


def _far_along(fits: CandidateFits) -> CandidateFits:
    """The fits with any infinite variance taken as large, for sums in which infinities cancel."""
    return replace(fits, divergent=fits.divergent * ~_variance_diverges(fits)[:, None, None])
