"""Pearson's estimate of overdispersion, and the warning that is drawn from it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.distributions.base import is_whole
from modelavg.engines.base import Fitter, with_random_effects
from modelavg.engines.parts import Deviance
from modelavg.exceptions import InferenceWarning, warn

#: Overdispersion is clear where the estimate is above this, and 1 is this many errors away.
_CLEAR_DISPERSION, _CLEAR_Z = 1.5, 3.5
#: Counts of less variance than this make the statistic too skewed to be tested.
_LEAST_VARIANCE = 0.1


class Pearson(NamedTuple):
    """χ² over the residual degrees of freedom, and its distance from 1 in standard errors."""

    dispersion: float
    z: float

    @property
    def is_clear(self) -> bool:
        return self.dispersion > _CLEAR_DISPERSION and self.z > _CLEAR_Z


def pearson(fitter: Fitter, model: Models) -> Pearson:
    rows, weight = fitter.prediction_rows(), 1.0 if fitter.weight is None else fitter.weight
    rows = with_random_effects(fitter, rows, fitter.has_random_effects)
    if isinstance(loss := fitter.row_loss, Deviance):  # a GLM, whose mean is all that is needed
        mean = fitter.estimator().means(model, rows)[0]
        variance = loss.variance(mean)
    else:
        predicted = fitter.estimator().predict(model, rows)
        mean, noise = predicted.mean[0], predicted.noise[0]
        variance = noise / rows.variance_multiplier / fitter.covariance.dispersion
    squares = weight * (fitter.endog - mean) ** 2 / np.where(variance > 0, variance, np.inf)
    # A count of variance v has a squared residual of variance 2 + 1/v, or less if it is binomial.
    tested = weight * variance > _LEAST_VARIANCE
    spread = np.sqrt(np.sum(2 + 1 / (weight * variance)[tested]))
    # Many parameters, as absorbed effects are, leave the residuals less than their share.
    share = max(fitter.nobs - fitter.n_params(model)[0], 1) / fitter.nobs
    z = np.sum(squares[tested] - share) / (spread * np.sqrt(share)) if spread else 0.0
    return Pearson(float(squares.sum() / (share * fitter.nobs)), float(z))


def estimated_dispersion(fitter: Fitter) -> float:
    """What ``dispersion="auto"`` stands for."""
    if not fitter.has_fixed_scale:
        raise ValueError(
            "dispersion='auto' is for a family whose mean fixes its variance, such as the Poisson "
            f"or the binomial, and not for these models ({fitter.title}). Leave it out."
        )
    if not fitter.has_full:
        raise ValueError(
            "dispersion='auto' is estimated from the model with every term, and there is no such "
            "fit. Give a number, such as the Pearson chi2/df of the largest candidate."
        )
    return max(pearson(fitter, fitter.full_candidate).dispersion, 1.0)


def _can_be_overdispersed(fitter: Fitter) -> bool:
    """A 0/1 outcome cannot be, and a pseudo-likelihood assumes no variance."""
    return fitter.has_fixed_scale and not (fitter.is_at_bounds or fitter.pseudo_likelihood)


def clear_overdispersion(fitter: Fitter, model: Models | None = None) -> float | None:
    """The dispersion of `model`, by default the full one, if it is clearly above 1."""
    if not (_can_be_overdispersed(fitter) and (model is not None or fitter.has_full)):
        return None
    estimate = pearson(fitter, fitter.full_candidate if model is None else model)
    return estimate.dispersion if estimate.is_clear else None


def overdispersion_reason(fitter: Fitter, dispersion: float, model: str) -> str:
    """Why the default is not BIC. `model` says which one was tested."""
    return (
        f"{fitter.response!r} varies {dispersion:.3g} times as much as its family allows, by "
        f"Pearson's statistic in the {model} model"
    )


def outcome_dispersion(fitter: Fitter) -> float:
    """The factor on a new outcome's variance, under a pseudo-likelihood."""
    if fitter.is_at_bounds or not (fitter.has_fixed_scale and fitter.has_full):
        return 1.0
    estimate = pearson(fitter, fitter.full_candidate).dispersion
    return estimate if fitter.quasi and not is_whole(fitter.endog) else max(estimate, 1.0)


def overdispersion_notes(fitter: Fitter, models: Models, weights: Array) -> tuple[str, ...]:
    """Warn of counts that vary far more than their family allows, even about the full model."""
    if not _can_be_overdispersed(fitter) or fitter.has_dispersion:
        return ()
    # The heaviest model is fitted already, and the full one may be slow.
    if not (estimate := pearson(fitter, models[np.argmax(weights, keepdims=True)])).is_clear:
        return ()
    if fitter.has_full and not (estimate := pearson(fitter, fitter.full_candidate)).is_clear:
        return ()
    model = "full" if fitter.has_full else "heaviest"
    message = (
        f"{fitter.response!r} is overdispersed: in the {model} model, Pearson's statistic is "
        f"{estimate.dispersion:.3g} times its degrees of freedom. A criterion then favours terms "
        "that do not matter, and the usual errors are too small. Use fit() with no method, "
        "InformationCriterion('aicc', dispersion='auto')"
        + (", or family='negative-binomial'" if fitter.bounds[1] > 1 else "")
    )
    return (warn(message + ".", InferenceWarning),)
