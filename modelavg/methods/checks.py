"""Refusals and warnings that several rules share."""

from __future__ import annotations

import math

from modelavg.candidates.base import Space
from modelavg.candidates.priors import Uniform
from modelavg.candidates.term_groups import Models
from modelavg.engines.base import Fitter, require
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.exceptions import InferenceWarning, warn

_FOR_CLUSTERS = "use WaldCriterion() with these errors, or CrossValidation(clusters=...)"
#: Beyond these quartiles of normal errors, the likelihood ratio is about twice too large, or more.
_CENTRAL = 0.25
_FEW_BEYOND = 10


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


def refuse_pseudo_likelihood(fitter: Fitter, method: object) -> None:
    """For a rule that needs a true likelihood, or equal variances."""
    if fitter.pseudo_likelihood:
        raise ValueError(
            f"{method!r} takes the model's variance to be right. {fitter.pseudo_likelihood} Use "
            "'bic', 'aic' or 'aicc', which here weigh by Wald statistics, or 'cv'."
        )


def independence_notes(fitter: Fitter, by_likelihood: bool) -> tuple[str, ...]:
    """Warn of weights that take no account of the dependence that the errors do."""
    if fitter.covariance.kind == "cluster" and fitter.random is None:
        message = (
            "The errors are clustered, but the weights treat rows as independent, so they can "
            "favour terms that vary only between clusters. For weights that respect them, "
            f"{_FOR_CLUSTERS}."
        )
    elif fitter.covariance.kind == "HAC" and by_likelihood:
        message = (
            "The errors allow for serial correlation, but the weights treat rows as independent, "
            "so they can favour persistent terms that do not matter. Use WaldCriterion()."
        )
    else:
        return ()
    return (warn(message, InferenceWarning),)


def quantile_notes(fitter: Fitter, by_likelihood: bool) -> tuple[str, ...]:
    """Warn of a tail that holds too few rows, and of a criterion that misleads there."""
    if (q := fitter.quantile) is None:
        return ()
    tail, messages = min(q, 1 - q), []
    if by_likelihood and tail < _CENTRAL:
        messages.append(
            f"At q={q:g} the asymmetric Laplace likelihood overstates the evidence, so its "
            "criteria favour terms that do not matter. Use WaldCriterion(), as fit() does."
        )
    if tail * fitter.nobs < (least := max(_FEW_BEYOND, 2 * len(fitter.names))) - 1e-9:
        messages.append(
            f"Only about {tail * fitter.nobs:.3g} of {fitter.nobs:,} rows lie beyond the quantile "
            f"q={q:g}, for {len(fitter.names):,} coefficients. With fewer than {least:,}, neither "
            "weights nor errors can be trusted. Use more rows, fewer terms, or a q nearer 0.5."
        )
    return tuple(warn(message, InferenceWarning) for message in messages)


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
            f"The candidate {space.term_groups.labels(best)[0]!r} is an exact fit of "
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
