"""What the data allow to be assumed: the meaning of sample weights, the covariance, the method.

A criterion takes the likelihood at its word. Where that would claim evidence that the data do not
hold, the errors are the sandwich and the evidence is Wald statistics under it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from modelavg.candidates.base import Space
from modelavg.candidates.priors import BetaBinomial
from modelavg.engines.covariance import Covariance
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.external.base import PrefittedModels
from modelavg.exceptions import check_choice, silenced
from modelavg.methods.base import Method
from modelavg.methods.checks import saturated
from modelavg.methods.dispersion import (
    clear_overdispersion,
    estimated_dispersion,
    outcome_dispersion,
    overdispersion_reason,
)
from modelavg.methods.information import InformationCriterion
from modelavg.methods.wald import WaldCriterion

WEIGHT_TYPES = ("frequency", "sampling", "precision")
#: With fewer rows beyond a quantile, its sandwich is so noisy that it finds terms in pure noise.
_ROWS_FOR_POWELL = 50
# Reasons for Wald statistics.
_DEPENDENT = "the rows depend on each other"
_QUANTILE = "a quantile's likelihood is only a working one"
_DUMMIES = "the kept dummies use up many of the rows"


def check_weight_type(weight_type: Any, sample_weight: Any) -> None:
    if weight_type is None:
        return
    check_choice("weight_type", weight_type, WEIGHT_TYPES, also="None")
    if sample_weight is None:
        raise ValueError(f"weight_type={weight_type!r} describes sample_weight. Give that too.")


def are_sampling_weights(fitter: DesignFitter) -> bool:
    """What weights of no stated type are. Otherwise they are precisions."""
    weight = fitter.design.sample.weight
    if weight is None or (weight == 1).all():
        return False
    if fitter.has_free_scale or fitter.weighted_counts:
        return False
    if np.allclose(weight, weight.round(), rtol=1e-9, atol=0):
        raise ValueError(
            f"The sample weights are whole numbers, and under these models ({fitter.title}) the "
            "evidence depends on what they mean. Give weight_type='frequency' if each counts "
            "identical rows, 'sampling' if they are survey or inverse-probability weights, or "
            "'precision' to multiply each row's log-likelihood."
        )
    return True


def check_sampling_weights(fitter: DesignFitter) -> None:
    if fitter.design.weight_type == "sampling" and fitter.random is not None:
        raise ValueError(
            "Sampling weights bias a mixed model, which would need a weight for each stage of the "
            "sample. Leave out the random effects, and cluster the errors by their groups. If the "
            "weights are not sampling weights, give weight_type='frequency' or 'precision'."
        )


class Inference(NamedTuple):
    method: Method
    covariance: Covariance
    #: Why the method is not BIC, if the user left the choice to us.
    reason: str = ""


def choose_inference(
    fitter: DesignFitter, space: Space, method: Method | None, covariance: Covariance | None
) -> Inference:
    """Fill in what the user left out."""
    if covariance is not None and covariance.kind == "HAC":
        fitter.design.check_hac_order()
    if fitter.pseudo_likelihood:
        if covariance is not None and not covariance.robust:
            raise ValueError(
                f"cov_type='nonrobust' would give errors that mean nothing here. "
                f"{fitter.pseudo_likelihood} Leave cov_type out, for the sandwich."
            )
        dispersion = outcome_dispersion(_trial(fitter)) if fitter.has_fixed_scale else 1.0
        covariance = replace(covariance or fitter.sandwich, dispersion=dispersion)
        return Inference(method or WaldCriterion(), covariance)
    stated = covariance or Covariance()
    if fitter.has_dispersion:
        return _for_quasi_family(_trial(fitter), method or InformationCriterion("bic"), stated)
    if method is not None:
        return Inference(method, stated)
    if stated.kind in ("cluster", "HAC"):
        if fitter.has_fixed_scale:  # the sandwich needs no dispersion, but a new outcome does
            stated = replace(stated, dispersion=clear_overdispersion(_trial(fitter)) or 1.0)
        return Inference(WaldCriterion(), stated, _DEPENDENT)
    if (q := fitter.quantile) is not None:
        if covariance is None and min(q, 1 - q) * fitter.nobs > _ROWS_FOR_POWELL - 0.5:
            stated = fitter.sandwich
        return Inference(WaldCriterion(), stated, _QUANTILE)
    if space.penalized and saturated(fitter):
        sparse = InformationCriterion("bic", model_prior=BetaBinomial())
        return Inference(sparse, stated)
    if fitter.has_linear_estimates and fitter.n_many_dummies and fitter.has_full:
        return Inference(WaldCriterion(), stated, _DUMMIES)
    may_change = fitter.has_fixed_scale and (covariance is None or covariance.robust)
    if may_change and (excess := clear_overdispersion(trial := _trial(fitter))):
        return _for_overdispersion(trial, covariance, excess)
    return Inference(InformationCriterion("bic"), stated)


def _trial(fitter: DesignFitter) -> DesignFitter:
    """A copy to fit the full model on, so that the candidates' fits do not depend on that."""
    with silenced():
        return fitter.with_covariance(Covariance())


def _for_quasi_family(fitter: DesignFitter, method: Method, covariance: Covariance) -> Inference:
    """As in R, Pearson's dispersion multiplies the covariance and divides the log-likelihood."""
    if isinstance(method, InformationCriterion) and not covariance.robust:
        return Inference(replace(method, dispersion=method.dispersion or "auto"), covariance)
    if isinstance(method, InformationCriterion) and method.dispersion is None:
        method = WaldCriterion(method.name, model_prior=method.model_prior, nobs=method.nobs)
    elif method._uses_likelihood and not method._uses_covariance(fitter):
        raise ValueError(
            f"{method!r} needs a true likelihood, which these models ({fitter.title}) lack. Use "
            "'aic', 'aicc' or 'bic', and restrict(top=1) to select; or family='negative-binomial'."
        )
    return Inference(method, replace(covariance, dispersion=estimated_dispersion(fitter)))


def _for_overdispersion(
    fitter: DesignFitter, covariance: Covariance | None, dispersion: float
) -> Inference:
    reason = overdispersion_reason(fitter, dispersion, "full")
    if covariance is None and not fitter.has_sandwich_tests:
        return Inference(InformationCriterion("bic", dispersion="auto"), Covariance(), reason)
    covariance = replace(covariance or fitter.sandwich, dispersion=dispersion)
    return Inference(WaldCriterion(), covariance, reason)


def choose_for_fitted(
    fitter: PrefittedModels, nobs: int | None
) -> tuple[PrefittedModels, Method, str]:
    """The same choice for models that are already fitted, and the fitter with its errors."""
    fits, wald = fitter.fits.values(), WaldCriterion(nobs=nobs)
    if fitter.pseudo_likelihood:
        return _dispersed(fitter, outcome_dispersion(_dispersed(fitter, 1.0))), wald, ""
    dispersion = None
    if not fitter.no_likelihood:
        dispersion = clear_overdispersion(_dispersed(fitter, 1.0), fitter.largest)
    if any(fit.cov_type in ("cluster", "HAC") for fit in fits):
        return _dispersed(fitter, dispersion or 1.0), wald, _DEPENDENT
    if fitter.quantile is not None:
        return fitter, wald, _QUANTILE
    if all(fit.is_least_squares for fit in fits) and fitter.n_many_dummies and fitter.is_nested:
        return fitter, wald, _DUMMIES
    if not dispersion:
        return fitter, InformationCriterion("bic"), ""
    reason = overdispersion_reason(fitter, dispersion, "largest")
    if fitter.has_sandwich_tests:
        return _dispersed(fitter.with_sandwiches(), dispersion), wald, reason
    return fitter, InformationCriterion("bic", dispersion=dispersion), reason


def _dispersed(fitter: PrefittedModels, dispersion: float) -> PrefittedModels:
    """A sandwich needs no dispersion, but a new outcome does."""
    return fitter.with_covariance(replace(fitter.covariance, dispersion=dispersion))
