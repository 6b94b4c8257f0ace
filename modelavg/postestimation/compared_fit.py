"""What a comparison keeps of one fit, whoever made it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from modelavg.distributions.base import ZeroPart
from modelavg.engines.external.matching import as_hurdle
from modelavg.engines.external.reading import read
from modelavg.engines.external.record import FittedModel
from modelavg.exceptions import big_number, check_flag, listing
from modelavg.postestimation.pooling import PooledResults
from modelavg.results import tables
from modelavg.results.coefficient_scale import CoefficientScale, coefficient_scale
from modelavg.results.results import ModelAverageResults

_CRITERIA = ("aic", "bic")


@dataclass(frozen=True)
class ComparedFit:
    #: A row a coefficient: `coef`, `std_err`, its `term`, the error that must stay legible as
    #: `size`, whether it is `present` and whether `kept`, and any `inclusion` or `pvalue`.
    rows: pd.DataFrame
    facts: dict[str, Any]
    scale: CoefficientScale
    #: None if the regressors are not known.
    standardized: CoefficientScale | None
    #: By term and by model, for an average over models.
    inclusion: pd.Series | None = None
    weights: pd.Series | None = None
    #: Whether its models were sampled, and whether its weights come from a local search.
    sampled: bool = False
    local: bool = False
    #: What its `std_err` is called.
    error_heading: str = "std err"
    #: By heading: the log-likelihood and the criteria, of an average's heaviest model.
    criteria: Callable[[], dict[str, float]] = dict
    zero_part: ZeroPart | None = None

    def rescaled(self, eform: bool, standardize: bool) -> ComparedFit:
        """The same fit on the scale that the user's options ask for."""
        check_flag("eform", eform)
        check_flag("standardize", standardize)
        scale = self.standardized if standardize else self.scale
        if scale is None:
            raise ValueError(
                "standardize=True needs a column of the sample for each coefficient, which one of "
                f"the fits ({self.scale.title}) lacks. Leave it out."
            )
        scale, rows = scale.exponentiated() if eform else scale, self.rows.copy()
        coef = rows["coef"].to_numpy()
        rows["coef"] = scale.estimate(coef)
        rows[["std_err", "size"]] *= scale.slope(coef)[:, None]
        return replace(self, rows=rows[scale.multiplier != 0], scale=scale)


def compared_fit(name: object, results: Any) -> ComparedFit:
    if isinstance(results, ModelAverageResults):
        return _average(results)
    if isinstance(results, PooledResults):
        return _pooled(results)
    try:
        return _single(results)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"results[{name!r}] {error}") from None


def _average(results: ModelAverageResults) -> ComparedFit:
    average = results._average
    fitter, weighting = average.fitter, average.weighting
    columns = {"coef": results.params, "std_err": results.bse, "term": fitter.coefficient_terms}
    columns |= {"size": average.conditional.se, "present": average.inclusion > 0}
    rows = pd.DataFrame(columns | {"kept": fitter.kept_mask})
    chosen = dict(weighting.facts).get("Selected by")
    facts = {
        "Dep. Variable": fitter.response,
        "Model": fitter.title,
        "Weights": weighting.title if chosen is None else f"best {chosen}",
        "Covariance": weighting.covariance_name,
        "No. Observations": results.nobs,
        **results._fit_facts,
        **dict(fitter.covariance.facts + fitter.facts),
    }
    can_standardize = fitter.regressors is not None and fitter.regressors.known
    standardized = coefficient_scale(fitter, standardize=True) if can_standardize else None
    fit = ComparedFit(rows, facts, coefficient_scale(fitter), standardized)
    fit = replace(fit, error_heading=average.error_heading, zero_part=fitter.zero_part)
    if not weighting.has_models:
        return fit
    rows = rows.assign(inclusion=average.inclusion)
    facts |= {"No. Models": big_number(results.n_models)}
    facts |= {"Mean model size": float(average.weights.mean_size)}
    fit = replace(fit, rows=rows, sampled=average.weights.monte_carlo is not None)
    fit = replace(fit, local=average.weights.search == "local")
    fit = replace(fit, criteria=partial(_heaviest_criteria, results))
    return replace(fit, inclusion=results.inclusion, weights=results.weights)


def _heaviest_criteria(results: ModelAverageResults) -> dict[str, float]:
    average = results._average
    fitter, criteria = average.fitter, average.weighting.criteria
    model = tables.heaviest(average, 1).models
    n_params, llf = fitter.n_params(model), fitter.loglike(model)
    if fitter.no_likelihood:
        return {}
    values = {
        criteria.title(name): criteria.value(name, fitter, n_params, llf) for name in _CRITERIA
    }
    return {name: float(value[0]) for name, value in {"Log-Likelihood": llf, **values}.items()}


def _single_criteria(fit: FittedModel) -> dict[str, float]:
    """With the parameters counted as for our own candidates, so that the columns compare."""
    if fit.no_likelihood or fit.pseudo_likelihood:
        return {}
    count, nobs = fit.n_params - (fit.uncounted or 0), fit.criterion_nobs or fit.nobs or np.nan
    penalties = {"AIC": 2 * count, "BIC": np.log(nobs) * count}
    return {"Log-Likelihood": fit.llf} | {name: p - 2 * fit.llf for name, p in penalties.items()}


def _pooled(results: PooledResults) -> ComparedFit:
    each = list(map(_average, results._each))
    fit, names = each[0], results.params.index
    means = (
        pd.concat(imputed.rows for imputed in each)
        .filter(["size", "inclusion"])
        .groupby(level=0)
        .mean()
    )
    rows = fit.rows.assign(coef=results.params, std_err=results.bse, **means.loc[names])
    facts = fit.facts | dict.fromkeys([*results._each[0]._fit_facts, "Mean model size"])
    facts |= {"Imputations": len(each)}
    # Each data set has standard deviations of its own.
    rows = rows.assign(present=rows["std_err"] != 0)
    fit = replace(fit, rows=rows, facts=facts, standardized=None, criteria=dict)
    fit = replace(fit, sampled=any(f.sampled for f in each), local=any(f.local for f in each))
    if each[0].weights is None:
        return fit
    return replace(fit, inclusion=results.inclusion, weights=results.weights)


def _single(results: Any) -> ComparedFit:
    from scipy.stats import t

    fit = read(results)
    if len(set(fit.names)) < len(fit.names):
        raise ValueError(f"has two coefficients of one name among {listing(fit.names)}.")
    count, sample = len(fit.names), fit.sample
    with np.errstate(invalid="ignore", divide="ignore"):
        coef, error = fit.params[:count], np.sqrt(fit.cov.diagonal()[:count])
        pvalue = 2 * t.sf(abs(coef / error), fit.interval_df)
    columns = {"coef": coef, "std_err": error, "term": fit.terms, "size": error, "pvalue": pvalue}
    rows = pd.DataFrame(columns | {"present": True, "kept": True}, fit.names)
    facts = {
        "Dep. Variable": None if sample is None else sample.response,
        "Model": fit.kind,
        "Covariance": fit.cov_type,
        "No. Observations": fit.nobs,
        "R-squared": float(results.rsquared) if fit.kind in ("OLS", "WLS") else None,
        **dict(fit.facts),
    }
    compared = partial(
        ComparedFit, rows, facts, criteria=_single_criteria(fit).copy, zero_part=fit.zero_part
    )
    if fit.origin is not None:
        fitter = fit.origin.fitter
        # Its own columns may be what absorbed effects leave, or there may be none.
        plain, scaled = (coefficient_scale(fitter, standardize=flag) for flag in (False, True))
        return compared(plain.of(fit.names), scaled.of(fit.names))
    scale = CoefficientScale.as_fitted(
        fit.kind, fit.names, fit.terms, [fit.predictor_scale] * count
    )
    if sample is None or not 0 < count == len(fit.regressors.keys() & set(fit.names)):
        return compared(scale, None)
    exog = np.column_stack([fit.regressors[name].values for name in fit.names])
    return compared(scale, scale.standardized(exog, sample.endog, sample.weight))


def one_intercept(fits: dict[str, ComparedFit]) -> dict[str, ComparedFit]:
    """A formula calls it `Intercept`, `add_constant` calls it `const`, and R `(Intercept)`."""
    if not any("Intercept" in fit.rows.index for fit in fits.values()):
        return fits

    def renamed(rows: pd.DataFrame) -> pd.DataFrame:
        names = rows.index[rows["term"] == ""].intersection(["const", "(Intercept)", "intercept"])
        return rows if "Intercept" in rows.index else rows.rename(dict.fromkeys(names, "Intercept"))

    return {name: replace(fit, rows=renamed(fit.rows)) for name, fit in fits.items()}


def hurdles_set_apart(fits: dict[str, ComparedFit]) -> dict[str, ComparedFit]:
    if not any(fit.zero_part is ZeroPart.INFLATION for fit in fits.values()):
        return fits

    def renamed(fit: ComparedFit) -> ComparedFit:
        if fit.zero_part is not ZeroPart.HURDLE:
            return fit
        return replace(
            fit,
            rows=fit.rows.rename(as_hurdle).assign(term=list(map(as_hurdle, fit.rows["term"]))),
            scale=fit.scale.renamed(as_hurdle),
            standardized=None if fit.standardized is None else fit.standardized.renamed(as_hurdle),
            inclusion=None if fit.inclusion is None else fit.inclusion.rename(as_hurdle),
            weights=None if fit.weights is None else fit.weights.rename(as_hurdle),
        )

    return {name: renamed(fit) for name, fit in fits.items()}
