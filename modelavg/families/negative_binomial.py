"""The negative binomial with its alpha estimated, and what it shares with other count models."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from modelavg._options import Option
from modelavg._typing import Array
from modelavg.candidates.units import Models
from modelavg.design import Design
from modelavg.distributions.observation import CountDistribution, ResponseDistribution
from modelavg.engines.estimates import CandidateFits, PredictionRows
from modelavg.engines.likelihood.counts import count_likelihood
from modelavg.engines.likelihood.index_likelihood import IndexLikelihoodFitter
from modelavg.engines.likelihood.linear_indices import IndexLikelihood
from modelavg.engines.predictor_scale import PredictorScale
from modelavg.engines.separation_notes import NEGLIGIBLE, share_of_candidates
from modelavg.families.base import Family


@dataclass(frozen=True, repr=False)
class NegativeBinomial(Option, Family):
    r"""Overdispersed counts (NB2), with alpha estimated in each candidate.

    .. math:: \log \mu = x'\beta + \text{offset}, \qquad \operatorname{Var}(y) = \mu + \alpha\mu^2

    The criteria count alpha, and the errors allow for its estimation. Its average is in
    ``family_params``. A candidate whose alpha reaches 0 is a Poisson regression. To fix alpha, use
    statsmodels' ``NegativeBinomial(alpha=...)`` family.

    References
    ----------
    Lawless (1987), Negative binomial and mixed Poisson regression, *Canadian Journal of
    Statistics* 15.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import randhie
    >>> data = randhie.load_pandas().data.iloc[::10]
    >>> formula = "mdvis ~ lncoins + physlm + disea"
    >>> res = ma.ModelAverage.from_formula(formula, data, family=ma.NegativeBinomial()).fit("aic")
    >>> list(res.family_params.index)
    ['alpha']
    """

    @property
    def _takes_exposure(self) -> bool:
        return True

    def _bind(self, design: Design, kept: frozenset[int]) -> CountFitter:
        return CountFitter(self, design, kept, overdispersed=True)


class CountFitter(IndexLikelihoodFitter):
    """A log-linear model of counts. Alpha, if it has one, is the first parameter."""

    title, bounds = "Negative binomial", (0.0, np.inf)
    predictor_scale = PredictorScale.LOG_RATE

    def __init__(
        self, family: Family, design: Design, kept: frozenset[int], *, overdispersed: bool
    ) -> None:
        from statsmodels.genmod.families.links import Log

        check_counts(design, type(family).__name__)
        super().__init__(family, design, kept, ["alpha"] * overdispersed)
        self.link, self.overdispersed = Log(), overdispersed
        self.variance_params = (0,) * overdispersed

    def likelihood(
        self, exog: Array, endog: Array, weight: Array, offset: Array
    ) -> IndexLikelihood:
        return count_likelihood(exog, endog, weight, offset, overdispersed=True)

    def alpha(self, fits: CandidateFits) -> Array:
        """By model, as a column."""
        return np.maximum(fits.params[:, :1], 0) if self.overdispersed else np.zeros((len(fits), 1))

    def noise(self, fits: CandidateFits, rows: PredictionRows, mean: Array) -> Array:
        return fits.scale[:, None] * CountDistribution(mean, self.alpha(fits)).variance

    def response_parameters(self, fits: CandidateFits, rows: PredictionRows) -> tuple[Array, ...]:
        return *super().response_parameters(fits, rows), self.alpha(fits), fits.scale[:, None]

    def response_distribution(self, linear: Array, *parameters: Array) -> ResponseDistribution:
        return dispersed_counts(linear, *parameters)

    def weight_notes(self, models: Models, weights: Array) -> tuple[str, ...]:
        return self.alpha_notes(models, weights) + super().weight_notes(models, weights)

    def alpha_notes(self, models: Models, weights: Array) -> tuple[str, ...]:
        if not self.overdispersed:
            return ()
        return poisson_boundary_notes(
            self._by_model(models, lambda fits: fits.params[:, 0]), weights
        )


def poisson_boundary_notes(alphas: Array, weights: Array) -> tuple[str, ...]:
    """Say so if the models whose alpha is 0 have weight."""
    if weights[alphas == 0].sum() <= NEGLIGIBLE:
        return ()
    return (
        f"Alpha is 0, the Poisson boundary, in {share_of_candidates(weights[alphas == 0])}. Those "
        "are valid fits; their errors take alpha as known.",
    )


def dispersed_counts(log_mean: Array, alpha: Array, dispersion: Array) -> CountDistribution:
    """The negative binomial whose variance is dispersion × (mean + alpha × mean²)."""
    mean = np.exp(np.clip(log_mean, -690, 690))
    return CountDistribution(mean, np.maximum((dispersion - 1) / mean + dispersion * alpha, 0))


def check_counts(design: Design, family: str) -> None:
    """Refuse a response that is not whole numbers from 0, some of them positive."""
    y = design.endog
    if (wrong := (y < 0) | (abs(y - np.round(y)) > 1e-9 * np.maximum(y, 1))).any():
        row = design.sample.index[wrong][:1].tolist()[0]
        raise ValueError(
            f"Under {family} {design.response!r} must be a count (0, 1, 2, ...), but row {row!r} "
            f"has {y[wrong][0]:g}. For a rate, give the count and pass its base as exposure=."
        )
    if not y.any():
        raise ValueError(f"There are no events: {design.response!r} is 0 in all {len(y):,} rows.")
