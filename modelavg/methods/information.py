"""Smoothed information criteria."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import ByModel, Space
from modelavg.candidates.priors import ModelPrior, Uniform, check_prior, describe
from modelavg.exceptions import check_between, check_choice
from modelavg.families.base import Fitter
from modelavg.methods import checks
from modelavg.methods.base import Method, Weighting, log_prior
from modelavg.search.by_score import weigh_by_score
from modelavg.search.scores import Score, penalized_loglike
from modelavg.search.settings import FitSettings

CRITERIA = {"aic": "AIC", "aicc": "AICc", "bic": "BIC"}


def penalty(name: str, fitter: Fitter, n_params: Array) -> Array:
    """What the criterion adds to −2·llf."""
    nobs = fitter.criterion_nobs
    if name == "bic":
        return np.log(nobs) * n_params
    if name == "aic":
        return 2.0 * n_params
    m = n_params + fitter.n_scale_params
    spare = nobs - m - 1
    return 2.0 * n_params + np.where(spare < 1, np.inf, 2.0 * m * (m + 1) / np.maximum(spare, 1))


def information_score(fitter: Fitter, name: str, dispersion: float | None = None) -> Score:
    """Minus half the criterion. A dispersion divides the likelihood and counts as a parameter."""
    checks.check_criterion(fitter, CRITERIA[name])
    more = dispersion is not None
    return penalized_loglike(fitter, lambda p: penalty(name, fitter, p + more) / 2, dispersion or 1)


@dataclass(frozen=True, repr=False)
class InformationCriterion(Method):
    """Weights in proportion to prior · exp(−IC/2) (Buckland, Burnham and Augustin 1997).

    Parameters
    ----------
    name : {"aic", "aicc", "bic"}
    model_prior : Uniform, Bernoulli, BetaBinomial, Dilution, or a probability a candidate
    dispersion : float, optional
        Gives QAIC and its kin for overdispersed counts. The criterion uses llf/c and counts one
        more parameter, and each model's covariance is multiplied by c.
    """

    name: Literal["aic", "aicc", "bic"]
    _: KW_ONLY
    model_prior: ModelPrior | ByModel = Uniform()
    dispersion: float | None = None

    def __post_init__(self) -> None:
        check_choice("name", self.name, CRITERIA)
        self._set("model_prior", check_prior(self.model_prior))
        if self.dispersion is not None:
            check_between("dispersion", self.dispersion)

    def _weigh(self, fitter: Fitter, space: Space, settings: FitSettings) -> Weighting:
        name, columns = CRITERIA[self.name], ("n_params", "llf", self.name, "delta")
        facts: tuple[tuple[str, str | float], ...] = (("Model prior", describe(self.model_prior)),)
        if self.dispersion is not None:
            if fitter.covariance.robust:
                raise ValueError(
                    f"dispersion and cov_type={fitter.covariance.kind!r} would each widen the "
                    "errors for the same overdispersion. Use one of them."
                )
            fitter = fitter.with_covariance(replace(fitter.covariance, dispersion=self.dispersion))
            name, facts = f"Q{name}", (*facts, ("Dispersion", float(self.dispersion)))
        if self.name != "aicc":
            checks.check_bounded(fitter, space, name)
        score = information_score(fitter, self.name, self.dispersion)
        prior = log_prior(self.model_prior, fitter, space)
        times_prior = "" if self.model_prior == Uniform() else "the prior times "
        return Weighting(
            f"smoothed {name}",
            f"Weights are in proportion to {times_prior}exp(-{name}/2).",
            fitter,
            weigh_by_score(fitter, space, score, prior, settings),
            columns=tuple(c for c in columns if c != self.name or self.dispersion is None),
            facts=facts,
            notes=checks.path_notes(fitter, space, self.model_prior),
        )
