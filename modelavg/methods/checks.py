"""Refusals and warnings that several rules share."""

from __future__ import annotations

import math

from modelavg.candidates.base import Space
from modelavg.candidates.priors import Uniform
from modelavg.candidates.units import Models
from modelavg.engines.base import Fitter, require
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.exceptions import InferenceWarning, warn

_FOR_CLUSTERS = "use WaldCriterion() with these errors, or CrossValidation(clusters=...)"


def require_least_squares(fitter: Fitter, what: str) -> LinearFitter:
    instead = "'cv' or 'aic'" if fitter.row_loss else "'aic'"
    return require(fitter, LinearFitter, what, instead)


def refuse_robust(fitter: Fitter, what: str) -> None:
    covariance = fitter.covariance
    if covariance.robust:
        instead = "For robust errors, use 'bic', or WaldCriterion(), whose weights use them too."
        if covariance.groups is not None:
            instead = f"It treats rows as independent. To respect the clusters, {_FOR_CLUSTERS}."
        raise ValueError(
            f"{what}'s errors are posterior standard deviations, so cov_type={covariance.kind!r} "
            f"does not apply. {instead}"
        )


def independence_notes(fitter: Fitter) -> tuple[str, ...]:
    """For weights that take no account of the clusters that the errors do."""
    if fitter.covariance.kind != "cluster":
        return ()
    return (
        "The errors are clustered, but the weights treat rows as independent, so they can favour "
        f"terms that vary only between clusters. For weights that respect them, {_FOR_CLUSTERS}.",
    )


def saturated(fitter: Fitter) -> bool:
    """Whether the full design leaves no residual degrees of freedom."""
    layout = fitter.layout
    if layout.n_optional <= layout.max_width or not isinstance(fitter, DesignFitter):
        return False
    return bool(fitter.regression.basis.sum() > layout.max_width)


def check_criterion(fitter: Fitter, name: str, nobs: float | None = None) -> None:
    if fitter.no_likelihood:
        raise ValueError(
            f"{name} needs likelihoods that can be compared. {fitter.no_likelihood} Equal and "
            "given weights need none: method='equal' or Fixed(...)."
        )
    if name != "AIC" and math.isnan(nobs or fitter.criterion_nobs):
        raise ValueError(f"{name} needs the number of observations. Give nobs=, or use 'aic'.")


def check_bounded(fitter: Fitter, space: Space, what: str) -> None:
    if not space.bounded and saturated(fitter):
        raise ValueError(
            f"There are {len(fitter.names):,} columns for {fitter.nobs:,} rows, so nearly exact "
            f"fits would take all the weight under {what}. Bound the models with "
            "candidates=AllSubsets(max_size=...), or use BMA(model_prior=BetaBinomial())."
        )


def path_notes(fitter: Fitter, space: Space, prior: object) -> tuple[str, ...]:
    if not (space.penalized and prior == Uniform() and saturated(fitter)):
        return ()
    message = (
        "With more columns than rows, a criterion under a uniform prior favours too many terms. "
        "Give it model_prior=BetaBinomial()."
    )
    return (warn(message, InferenceWarning),)


def overfit_notes(fitter: Fitter, space: Space, best: Models) -> tuple[str, ...]:
    """Warn where the heaviest model fits too well to be believed."""
    if fitter.exact_fits(best)[0]:
        message = (
            f"The candidate {space.units.labels(best)[0]!r} is an exact fit of "
            f"{fitter.response!r}. Its residuals are rounding error, so the smallest exact model "
            "wins and the errors mean nothing. Check whether a regressor is made from the response."
        )
    elif space.adaptive and saturated(fitter) and best.widths[0] > fitter.nobs / 4:
        message = (
            f"The heaviest model has {best.widths[0]} columns for {fitter.nobs} rows, picked from "
            f"{fitter.layout.n_optional:,} by looking at the response. So many can fit noise, and "
            "the criterion cannot tell. Bound the models with PenalizedPath(max_size=...)."
        )
    else:
        return ()
    return (warn(message, InferenceWarning),)
