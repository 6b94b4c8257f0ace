"""A reader for each kind of statsmodels regression: what sets it apart from `estimates_of`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.distributions.base import Distribution, is_whole
from modelavg.distributions.binomial import BinomialDistribution
from modelavg.distributions.exponential_family import ExponentialFamily
from modelavg.distributions.from_statsmodels import from_statsmodels
from modelavg.distributions.links import Identity, Log, as_link
from modelavg.distributions.normal import NormalDistribution
from modelavg.engines.covariance import cluster_facts
from modelavg.engines.estimates import PredictionRows
from modelavg.engines.external.record import FittedModel
from modelavg.engines.external.responses import MeanOnly, OwnPredictions, Response
from modelavg.engines.external.statsmodels_parts import (
    column_names,
    estimates_of,
    is_at_maximum,
)
from modelavg.engines.least_squares.fitter import GaussianLoglike
from modelavg.engines.predictor_scale import PredictorScale, scale_of
from modelavg.engines.reduction import rss_floor

DENSITY, PROBABILITY = {"likelihoods": "a density"}, {"likelihoods": "a probability"}


def regression(results: Any, weights: str = "var_weights") -> FittedModel:
    """A model whose first parameters are the coefficients of its columns."""
    fit = estimates_of(results, column_names(results.model), weights)
    return replace(fit, form={"kinds": "a regression"})


def responding(fit: FittedModel, distribution: Distribution, *places: Any) -> FittedModel:
    """The fit with this distribution. By default the first parameter has all the coefficients."""
    first, sample = distribution.equations[0], fit.sample
    is_count = sample is None or is_whole(sample.endog * sample.trials)
    return replace(
        fit,
        response=Response(
            distribution, places or [range(len(fit.names))], len(fit.params), is_count
        ),
        link=distribution.link,
        predictor_scale=scale_of(distribution.measure(first), distribution.ratio),
    )


def generalized_linear(
    results: Any, distribution: Distribution, weights: str = "var_weights"
) -> FittedModel:
    fit = responding(regression(results, weights), distribution)
    has_scale = not distribution.support.discrete
    return replace(
        fit,
        llf=float(results.llf),
        n_params=fit.n_params + has_scale,
        uncounted=int(has_scale),
        conditions=DENSITY if has_scale else PROBABILITY,
        is_glm=isinstance(distribution, ExponentialFamily),
        scale=float(results.scale),
    )


def _mean_only(family: Any) -> MeanOnly:
    """The link and the variance function of a statsmodels family."""
    bounds = None if (ours := from_statsmodels(family)) is None else ours.bounds
    return MeanOnly(as_link(family.link), family.variance, bounds)


def least_squares(results: Any) -> FittedModel:
    if results.df_resid < 1:
        raise ValueError("has no residual degrees of freedom. Leave it out.")
    model, fit = results.model, generalized_linear(results, NormalDistribution(), "weights")
    fit, sigma = replace(fit, df=float(results.df_resid)), getattr(model, "sigma", None)
    lost = len(model.endog) - int(results.nobs)  # to GLSAR's differences
    is_glm = not lost and (sigma is None or sigma.ndim < 2)
    fit = replace(fit, conditions={**DENSITY, "first periods": (lost, 0)}, is_glm=is_glm)
    if lost:
        return replace(fit, n_params=fit.n_params + lost, criterion_nobs=int(results.nobs))
    if sigma is not None and sigma.ndim == 2:
        note = "GLS takes its sigma as known, so the criteria count no parameter for it."
        return replace(fit, scale=fit.scale * sigma.diagonal().mean(), notes=(note,))
    assert fit.sample is not None
    sample = fit.sample if sigma is None else replace(fit.sample, precision=1 / sigma)
    y, weight = sample.endog, sample.precision
    if "scale" in results.cov_kwds:
        scale = results.cov_kwds["scale"]
        llf = -(results.ssr / scale + np.log(2 * np.pi * scale / weight).sum()) / 2
        return _with_known_scale(replace(fit, sample=sample, cov_type="nonrobust"), scale, llf)
    norms = np.sqrt([(y - np.average(y, weights=weight)) ** 2 @ weight, y**2 @ weight])
    # The `llf` of an OLS would take in an offset that its fit ignored.
    rss = max(results.ssr, floor := rss_floor(*norms))
    llf = GaussianLoglike(len(y), np.log(weight).sum())(np.array([rss]))[0]
    return replace(fit, sample=sample, llf=llf, exact=results.ssr <= floor)


def _with_known_scale(fit: FittedModel, scale: float, llf: float) -> FittedModel:
    n_params = fit.n_params - 1
    return replace(
        fit, llf=float(llf), scale=float(scale), n_params=n_params, uncounted=0, df=np.inf
    )


def _has_settled(results: Any, iterates: list[Array]) -> bool:
    """Whether the last step of iteratively reweighted least squares was small beside the errors."""
    return len(iterates) > 1 and not np.any(abs(iterates[-1] - iterates[-2]) > 0.01 * results.bse)


def robust(results: Any) -> FittedModel:
    fit = responding(regression(results), MeanOnly(Identity()))
    reason = "is a robust regression, which has no likelihood."
    converged = _has_settled(results, results.fit_history["params"])
    return replace(fit, no_likelihood=reason, converged=converged)


def quantile(results: Any) -> FittedModel:
    reason = "is a QuantReg, which gives no likelihood. ModelAverage has family=Quantile(q)."
    return replace(
        responding(regression(results), MeanOnly(Identity())),
        kind=f"QuantReg, q={results.q:g}",
        quantile=float(results.q),
        no_likelihood=reason,
        converged=_has_settled(results, results.history["params"]),
    )


def glm(results: Any) -> FittedModel:
    model, distribution = results.model, from_statsmodels(results.model.family)
    if distribution is None:
        fit = generalized_linear(results, _mean_only(model.family))
        name = type(model.family).__name__
        reason = f"has a {name} family, whose likelihood is not exact."
        return replace(fit, kind=f"{name}, {as_link(model.family.link).name}", no_likelihood=reason)
    fit = replace(generalized_linear(results, distribution), kind=distribution.title)
    if distribution.scale is None:
        reason = (
            "was fitted with a scale other than 1, so its llf is a quasi-likelihood. "
            "Fit it without `scale`, and use InformationCriterion('aic', dispersion=...)."
        )
        return fit if results.scale == 1 else replace(fit, no_likelihood=reason)
    # The model's `scaletype` is that of its latest fit, which need not be this one.
    estimates = np.array([results.pearson_chi2, results.deviance]) / results.df_resid
    if not np.isclose(estimates, fit.scale, 1e-6, 0).any():
        return _with_known_scale(fit, fit.scale, results.llf_scaled(fit.scale))
    # statsmodels' `llf` is at Pearson's scale, and not at the maximum.
    y, weight = model.endog, model.var_weights
    deviance = np.array([max(results.deviance, distribution.least_deviance(y, weight))])
    return replace(
        fit, llf=distribution.profile_loglike(y, weight, deviance, model.freq_weights)[0]
    )


def gee(results: Any) -> FittedModel:
    fit = generalized_linear(results, _mean_only(results.model.family), "weights")
    if fit.kind in ("OrdinalGEE", "NominalGEE"):  # these have a row for each level of each row
        fit = replace(fit, response=None, link=None, form={"kinds": fit.kind})
    if fit.cov_type != "naive":
        fit = replace(fit, cov_type="cluster", facts=cluster_facts(results.model.groups))
    return replace(fit, no_likelihood="is a GEE, which has no likelihood.", conditions={})


def binary(results: Any) -> FittedModel:
    return generalized_linear(results, BinomialDistribution(as_link(results.model.link)))


def mixed(results: Any) -> FittedModel:
    model, fit = results.model, generalized_linear(results, NormalDistribution())
    width, random = len(fit.names), 0.0
    if model.k_re:
        random += np.sum(model.exog_re @ np.asarray(results.cov_re) * model.exog_re)
    for variance, blocks in zip(results.vcomp, model.exog_vc.mats):
        random += variance * sum((block.T @ block).diagonal().sum() for block in blocks)
    if (free := getattr(results, "freepat", None)) is not None:
        fit = replace(fit, n_params=int(free.get_packed(use_sqrt=False, has_fe=True).sum()) + 1)
    reason = (
        "was fitted by REML, whose likelihood depends on the fixed effects' columns. Use "
        "fit(reml=False)."
    )
    note = (
        "A mixed model predicts from its fixed effects, as for a new group. Its error variance "
        "includes the random effects', averaged over the sample."
    )
    fit = replace(fit, params=fit.params[:width], cov=fit.cov[:width, :width], family_names=())
    return replace(
        responding(fit, NormalDistribution()),
        no_likelihood=reason if results.method == "REML" else "",
        uncounted=0,
        is_glm=False,
        scale=float(fit.scale + random / len(model.endog)),
        notes=(note,),
    )


def cox(results: Any) -> FittedModel:
    model, fit = results.model, responding(regression(results), MeanOnly(Log()))
    none = np.zeros(len(model.endog))
    entry = none if model.entry is None else np.asarray(model.entry, float)
    strata = none if model.strata is None else pd.factorize(model.strata)[0]
    return replace(
        fit,
        cov_type="nonrobust" if model.groups is None else "cluster",
        facts=() if model.groups is None else cluster_facts(model.groups),
        llf=float(results.llf),
        criterion_nobs=int(np.sum(model.status)),
        converged=is_at_maximum(results),
        form={"kinds": "Cox", "events": np.asarray(model.status, float), "entry times": entry},
        conditions={"strata": strata, "rules for ties": model.ties},
        predictor_scale=PredictorScale.LOG_HAZARD,
        no_residuals="a Cox model predicts the relative hazard, not the time",
        notes=("Predictions are hazards relative to a row of zeros, and n is the events.",),
    )


def any_likelihood(results: Any) -> FittedModel:
    """A model that we know nothing of. Only its own kind can be its rival."""
    model = results.model
    if not hasattr(results, "llf") or np.ndim(results.params) != 1:
        raise TypeError(
            f"is a {type(model).__name__}, with no likelihood or with several equations. Give its "
            "figures as Estimates(params, cov)."
        )
    labels, columns = list(map(str, model.data.param_names)), column_names(model)
    names = columns if columns and labels[: len(columns)] == columns else labels
    fit = estimates_of(results, names)
    conditions = {"groups": pd.factorize(model.groups)[0]} if hasattr(model, "groups") else {}
    fit = replace(
        fit,
        llf=float(results.llf),
        criterion_nobs=int(getattr(results, "nobs", len(model.endog))),
        form={"kinds": fit.kind},
        conditions=conditions,
        converged=is_at_maximum(results),
    )
    try:
        shape = np.shape(model.predict(fit.params, exog=model.exog))
    except (NotImplementedError, TypeError):
        return fit
    if names is not columns or shape != (len(model.endog),) or fit.offsets:
        return fit
    response = OwnPredictions(Identity(), partial(_own_mean, model, len(names)))
    return replace(fit, response=response, link=Identity())


def _own_mean(model: Any, width: int, which: str, params: Array, rows: PredictionRows) -> Array:
    if which == "mean":
        return model.predict(params, exog=rows.exog[:, :width])
    return rows.exog @ params if which == "linear" else np.full(len(rows), np.nan)
