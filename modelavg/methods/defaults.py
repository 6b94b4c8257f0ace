"""What the data allow to be assumed: the meaning of sample weights, the covariance, the method.

A criterion takes the likelihood at its word. Where that would claim evidence that the data do not
hold, the errors are the sandwich and the evidence is Wald statistics under it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from modelavg.engines.absorption import many_dummies
from modelavg.engines.covariance import Covariance
from modelavg.engines.design_fitter import DesignFitter
from modelavg.exceptions import check_choice, silenced
from modelavg.methods.base import Method
from modelavg.methods.dispersion import clear_overdispersion
from modelavg.methods.information import InformationCriterion
from modelavg.methods.wald import WaldCriterion

WEIGHT_TYPES = ("frequency", "sampling", "precision")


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
    fitter: DesignFitter, method: Method | None, covariance: Covariance | None
) -> Inference:
    """Fill in what the user left out."""
    if fitter.pseudo_likelihood:
        if covariance is not None and not covariance.robust:
            raise ValueError(
                f"cov_type='nonrobust' would give errors that mean nothing here. "
                f"{fitter.pseudo_likelihood} Leave cov_type out, for the sandwich."
            )
        return Inference(method or WaldCriterion(), covariance or _sandwich(fitter))
    stated = covariance or Covariance()
    if method is not None:
        return Inference(method, stated)
    if stated.kind in ("cluster", "HAC"):
        return Inference(WaldCriterion(), stated, "the rows depend on each other")
    if fitter.quantile is not None:
        return Inference(WaldCriterion(), stated, "a quantile's likelihood is only a working one")
    kept = fitter.reduction.estimable_columns[: fitter.reduction.n_kept]
    if fitter.has_linear_estimates and many_dummies(fitter.design, kept) and fitter.has_full:
        return Inference(WaldCriterion(), stated, "the kept dummies use up many of the rows")
    if fitter.has_fixed_scale and (covariance is None or covariance.robust):
        # On a copy, so that the candidates' fits do not depend on this one.
        with silenced():
            trial = fitter.with_covariance(Covariance())
            if dispersion := clear_overdispersion(trial):
                return _for_overdispersion(trial, covariance, dispersion)
    return Inference(InformationCriterion("bic"), stated)


def _sandwich(fitter: DesignFitter) -> Covariance:
    """A likelihood that ties the rows of a group together has a score only for the group."""
    if fitter.random is None or fitter.clusters is None:
        return Covariance("HC0")
    return Covariance("cluster", {"groups": fitter.clusters[None]})


def _for_overdispersion(
    fitter: DesignFitter, covariance: Covariance | None, dispersion: float
) -> Inference:
    reason = (
        f"{fitter.response!r} varies {dispersion:.3g} times as much as its family allows, by "
        "Pearson's statistic in the full model"
    )
    sandwich = _sandwich(fitter)
    has_wald = fitter.row_scores is not None and np.isfinite(fitter.full_fit().params).all()
    if sandwich.groups is not None:
        has_wald = has_wald and sandwich.groups.max() + 1 >= 2 * fitter.layout.n_optional
    if covariance is None and not has_wald:
        return Inference(InformationCriterion("bic", dispersion="auto"), Covariance(), reason)
    return Inference(WaldCriterion(), covariance or sandwich, reason)
