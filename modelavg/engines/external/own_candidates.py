"""The candidates of our own fitters, as records to set beside other fits."""

from __future__ import annotations

from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.distributions.base import ZeroPart
from modelavg.distributions.links import Identity, as_link
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.external.record import FittedModel, FittedSample, Origin, Regressor

#: Many submodels of one fitter are often read one by one.
_COMMON_FIELDS: WeakKeyDictionary[DesignFitter, dict[str, Any]] = WeakKeyDictionary()


def own_candidates(fitter: DesignFitter, models: Models) -> list[FittedModel]:
    """A record's `cov` holds only the variances. All else is asked of its `origin`."""
    names, terms = np.array(fitter.names, dtype=object), np.array(fitter.coefficient_terms, object)
    coordinates = np.vstack([fitter.coefficient_coordinates(), fitter.family_coordinates()])
    loc, var, scale, df = fitter.estimator().project(models, coordinates)
    loc[np.isinf(loc)] = var[np.isinf(var)] = np.nan
    columns = {name: Regressor(name, x) for name, x in zip(names, fitter.estimable_exog().T)}
    masks = fitter.parameter_mask(models)[:, fitter.positions]
    estimated = np.pad(masks, ((0, 0), (0, len(fitter.family_names))), constant_values=True)
    llf = fitter.loglike(models)
    n_params = fitter.n_params(models)
    exact = fitter.exact_fits(models)
    interval_df, common = fitter.covariance.df(df), _COMMON_FIELDS.get(fitter)
    if common is None:
        common = _COMMON_FIELDS[fitter] = _common_fields(fitter, models[:1])
    return [
        FittedModel(
            names=names[mask].tolist(),
            terms=terms[mask].tolist(),
            params=loc[k, estimated[k]],
            cov=np.diag(var[k, estimated[k]]),
            regressors={name: columns[name] for name in names[mask]},
            interval_df=float(interval_df[k]),
            llf=float(llf[k]),
            n_params=int(n_params[k]) + fitter.n_scale_params,
            exact=bool(exact[k]),
            scale=float(scale[k]),
            origin=Origin(fitter, models[k : k + 1], np.flatnonzero(mask)),
            **common,
        )
        for k, mask in enumerate(masks)
    ]


def own_submodel(results: Any) -> FittedModel:
    (fit,) = own_candidates(results._fitter, results._model)
    if len(fit.names) < len(results.params):
        raise ValueError("has columns that are linearly dependent. Take another submodel.")
    count = len(fit.names)  # the very figures that the user sees
    fit.params[:count], fit.cov[:count, :count] = results.params, results.cov_params()
    return replace(fit, results=results)


def _common_fields(fitter: DesignFitter, model: Models) -> dict[str, Any]:
    form, conditions = _comparability(fitter, model)
    lacks_likelihood = bool(fitter.no_likelihood or fitter.has_dispersion)
    return {
        "results": None,
        "kind": fitter.title,
        "label": "",
        "sample": _sample(fitter),
        "nobs": fitter.nobs,
        "family_names": fitter.family_names,
        "cov_type": fitter.covariance.kind,
        "no_likelihood": f"({fitter.title}) has no likelihood." if lacks_likelihood else "",
        "pseudo_likelihood": fitter.pseudo_likelihood,
        "quantile": fitter.quantile,
        "uncounted": fitter.n_scale_params,
        "criterion_nobs": fitter.criterion_nobs,
        "form": form,
        "conditions": conditions,
        "notes": fitter.notes,
        "facts": fitter.covariance.facts + fitter.facts,
        "link": as_link(getattr(getattr(fitter, "distribution", fitter), "link", Identity())),
        "predictor_scale": fitter.predictor_scale,
        "levels": fitter.levels,
        "zero_part": fitter.zero_part,
        "no_residuals": fitter.no_residuals,
    }


def _sample(fitter: DesignFitter) -> FittedSample:
    design, ones = fitter.design, np.ones(len(fitter.design.endog))
    rows, is_sampled = design.sample, design.weight_type == "sampling"
    weight, trials = (ones if given is None else given for given in (rows.weight, rows.trials))
    groups = fitter.covariance.groups
    return FittedSample(
        design.response,
        design.endog / trials,
        rows.index,
        ones if is_sampled else weight,
        trials,
        weight if is_sampled else ones,
        offsets={} if rows.offset is None else {"offset": rows.offset},
        groups=groups,
        is_weighted_sample=is_sampled,
    )


def _comparability(fitter: DesignFitter, model: Models) -> tuple[dict[str, Any], dict[str, Any]]:
    """The `form` and the `conditions` of its records."""
    design, extra = fitter.design, fitter.design.sample.extra
    none = np.zeros(len(design.endog))
    if fitter.levels is not None:
        return {"kinds": fitter.title, "levels": list(fitter.levels)}, {}
    if (curves := fitter.survival_curves) is not None:
        form = {"kinds": "a model of log time" if curves.steps is None else "Cox"}
        times = {"events": extra.get("event", none + 1), "entry times": extra.get("entry", none)}
        ties = {"rules for ties": fitter.family.ties} if hasattr(fitter.family, "ties") else {}
        return form | times, {"strata": _partition(extra.get("strata", none)), **ties}
    absorbed = sorted(_partition(extra[role]).tolist() for role in design.absorbed)
    conditions = {"likelihoods": _measure(fitter, model), "absorbed effects": np.array(absorbed)}
    if fitter.weighted_counts:
        conditions["likelihoods"] = "that of the counts behind the weights"
    zeros = {"links for the extra zeros": "logit"} if fitter.zero_part is ZeroPart.INFLATION else {}
    return {"kinds": "a regression", **zeros}, conditions


def _partition(codes: Array) -> Array:
    return pd.factorize(codes)[0]


def _measure(fitter: DesignFitter, model: Models) -> str:
    """What a row's likelihood is. Only likelihoods in the same units can be compared."""
    estimator, rows = fitter.estimator(), fitter.prediction_rows()
    if fitter.quantile is not None:
        return f"a working one for the quantile {fitter.quantile:g}"
    if fitter.is_linear:
        return "a density"
    if not estimator.has_predictive:
        return f"that of {fitter.title}"
    predictive = estimator.predictive(model, np.ones(1), rows, estimator.predict(model, rows))
    if predictive.is_discrete:
        return "a probability"
    censored = np.count_nonzero(predictive.mass(fitter.endog[None]) > 0)
    return f"a density with {censored:,} censored rows" if censored else "a density"
