"""A reader for each kind of statsmodels time-series model, and its forecasts."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.engines.external.record import FittedModel, Regressor
from modelavg.engines.external.regression_readers import any_likelihood
from modelavg.engines.external.statsmodels_parts import column_names, estimates_of, is_at_maximum
from modelavg.engines.predictor_scale import PredictorScale

#: SARIMAX's trend is in the equation of the AR and MA terms, and ARIMA's is in the mean.
SARIMAX_TREND = re.compile(r"intercept|drift|trend\.\d+")


def _series(results: Any, names: list[str], skipped: int, diffuse: int = 0) -> FittedModel:
    """`names` has all the parameters. The error variance, and any that are fixed at 0, go."""
    fit, fixed = estimates_of(results, names), getattr(results, "fixed_params", ())
    assert fit.sample is not None
    free = ~np.isin(results.model.param_names, fixed) if fixed else np.ones(len(names), bool)
    shown = ~np.isin(names, ["sigma2", "var.measurement_error"]) & (free | (fit.params != 0))
    return replace(
        fit,
        names=[name for name, mark in zip(names, shown) if mark],
        terms=[term for term, mark in zip(fit.terms, shown) if mark],
        params=fit.params[shown],
        cov=np.where(np.outer(free, free), fit.cov, 0.0)[np.ix_(shown, shown)],
        sample=replace(fit.sample, skipped=max(skipped, diffuse)),
        nobs=int(np.isfinite(fit.sample.endog[skipped:]).sum()),
        llf=float(results.llf),
        n_params=int(results.df_model),
        form={"kinds": fit.kind},
        predictor_scale=PredictorScale.RESPONSE,
        conditions={"first periods": (skipped, diffuse)},
        scale=float(dict(zip(names, fit.params)).get("sigma2", results.scale)),
    )


def state_space(results: Any, names: list[str] | None = None) -> FittedModel:
    model, skipped = results.model, (results.loglikelihood_burn, results.nobs_diffuse)
    fit = _series(results, names or list(map(str, model.param_names)), *skipped)
    if fit.kind == "RecursiveLS" or model.exog is not None and not model.mle_regression:
        reason = (
            "holds its regression coefficients in the state, so its likelihood depends on the "
            "regressors as REML's does. Fit it with mle_regression=True."
        )
        fit = replace(fit, no_likelihood=reason)
    elif not is_at_maximum(results):
        fit = replace(fit, converged=False)
    if names is None:  # no one variance is the error's
        fit = replace(fit, scale=np.nan)
    return replace(fit, forecast=partial(_filter, results), future=tuple(column_names(model)))


def _filter(results: Any, steps: int, future: pd.DataFrame) -> tuple[Any, Any]:
    if results.filter_results.memory_no_forecast_cov:  # low_memory=True kept no variances
        results = results.model.filter(results.params, includes_fixed=True, cov_type="none")
    exog = future.to_numpy() if future.shape[1] else None
    prediction = results.get_forecast(steps, exog=exog) if steps else results.get_prediction()
    return prediction.predicted_mean, prediction.var_pred_mean


def arima(results: Any) -> FittedModel:
    from statsmodels.tsa.statespace.tools import prepare_trend_spec

    model, kind = results.model, type(results.model).__name__
    names, columns, trend = list(map(str, model.param_names)), column_names(model), []
    if kind == "ARIMA" and columns:
        # Its trend leads its columns, as x1 or drift, and moves the numbers of unnamed regressors.
        powers = np.flatnonzero(prepare_trend_spec(model.trend)[0]).tolist()
        trend = [("const", "drift", f"trend.{power}")[min(power, 2)] for power in powers]
        others = columns[len(trend) :]
        if not isinstance(model.data.orig_exog, pd.DataFrame):
            others = [f"x{k + 1}" for k in range(len(others))]
        names[: len(columns)] = columns = trend + others
    fit = state_space(results, names)
    orders = [model.order, model.seasonal_order] if any(model.seasonal_order[:3]) else [model.order]
    order = "".join(str(tuple(order)).replace(" ", "") for order in orders)
    terms = [term for term in fit.terms if term and not term.startswith(("ar.", "ma."))]
    _, seasonal, _, period = model.seasonal_order
    differencing = f"d={model.order[1]}" + (f", D={seasonal} at lag {period}" if seasonal else "")
    values = () if model.exog is None else model.exog.T
    return replace(
        fit,
        label=" + ".join([kind + order, *terms]),
        form={"kinds": "ARIMA", "orders of differencing": differencing},
        regressors={n: Regressor(n, x) for n, x in zip(columns, values) if n in fit.names},
        future=tuple(columns[len(trend) :]),
    )


def autoregression(results: Any) -> FittedModel:
    """AutoReg, ARDL and UECM. `x` in the first is `x.L0` in the second."""
    model = results.model
    fit = _series(results, list(map(str, model.exog_names)), model.hold_back)
    fit = replace(fit, n_params=fit.n_params + 1, scale=float(results.sigma2), regressors={})
    if fit.kind == "UECM":  # it predicts changes, and has no forecasts
        return fit
    given = {"exog_oos": model.data.orig_exog, "fixed_oos": getattr(model, "fixed", None)}
    frames = {role: pd.DataFrame(block) for role, block in given.items() if block is not None}
    unnamed = {"exog_oos": "x{}" if fit.kind == "ARDL" else "x{1}", "fixed_oos": "z.{}"}
    blocks = {
        role: {
            str(label) if hasattr(given[role], "iloc") else unnamed[role].format(k, k + 1): label
            for k, label in enumerate(frame)
        }
        for role, frame in frames.items()
    }
    columns = {n: frames[role][label] for role in blocks for n, label in blocks[role].items()}
    sources = {name: re.sub(r"\.L\d+$", "", name) for name in fit.names}
    return replace(
        fit,
        terms=["seasonal" if re.fullmatch(r"s\(\d+,\d+\)", term) else term for term in fit.terms],
        form={"kinds": "an autoregression"},
        regressors={
            name: Regressor(source, columns[source].to_numpy(float))
            for name, source in sources.items()
            if source in columns
        },
        forecast=partial(_recursion, results, blocks),
        future=tuple(columns),
    )


def _recursion(
    results: Any, blocks: dict[str, dict[str, Any]], steps: int, future: pd.DataFrame
) -> tuple[Any, Any]:
    """`blocks` has, for each argument, our name and statsmodels' label of each column."""
    count, arguments = len(results.model.endog), {}
    if steps:
        arguments = {
            role: future[list(labels)].rename(columns=labels) for role, labels in blocks.items()
        }
        arguments |= {"start": count, "end": count + steps - 1}
    prediction = results.get_prediction(**arguments)
    return prediction.predicted_mean, prediction.var_pred_mean


def markov_switching(results: Any) -> FittedModel:
    """statsmodels drops the regressors' names and numbers them, so `x1` must be one column."""
    model, fit = results.model, any_likelihood(results)
    columns = zip(column_names(model), () if model.exog is None else model.exog.T)
    return replace(
        fit,
        terms=[re.sub(r"\[.*\]$", "", name) for name in fit.names],
        form={
            **fit.form,
            "numbers of regimes": model.k_regimes,
            **{f"regressors in the place of {name}": values for name, values in columns},
        },
        regimes=np.asarray(results.smoothed_marginal_probabilities),
    )


def with_regimes_of(reference: Array, fit: FittedModel) -> FittedModel:
    """The fit with its regimes numbered so that they hold the same periods as in `reference`.

    statsmodels numbers them in no fixed order, and leaves out the chance of moving to the last.
    """
    from scipy.optimize import linear_sum_assignment

    assert fit.regimes is not None
    periods, last = min(len(reference), len(fit.regimes)), reference.shape[1] - 1
    overlap = reference[-periods:].T @ fit.regimes[-periods:]
    old = linear_sum_assignment(overlap, maximize=True)[1]
    if (old == np.arange(last + 1)).all():
        return fit
    if fit.model.tvtp:
        raise ValueError(
            "The fits number their regimes differently, and have time-varying transitions. Fit "
            "them from start_params that put the regimes in one order."
        )
    rows = dict(zip(fit.names, np.eye(len(fit.names), len(fit.names) + 1)))
    one = np.eye(len(fit.names) + 1)[-1]
    for start in range(last + 1):
        rows[f"p[{start}->{last}]"] = one - sum(rows[f"p[{start}->{end}]"] for end in range(last))

    def old_name(name: str) -> str:
        return re.sub(r"(?<=[\[>])\d+(?=\]$|->)", lambda number: str(old[int(number[0])]), name)

    # A parameter that does not switch has the last regime's number, and no other.
    change = np.array([rows.get(old_name(name), rows[name]) for name in fit.names])
    slopes, constant = change[:, :-1], change[:, -1]
    params, cov = slopes @ fit.params + constant, slopes @ fit.cov @ slopes.T
    return replace(fit, params=params, cov=cov, regimes=fit.regimes[:, old])


def exponential_smoothing(results: Any) -> FittedModel:
    model = results.model
    fit = _series(results, list(model.param_names), 0)
    note = "A multiplicative model's forecast variance is approximate: it is to first order."
    return replace(
        fit,
        label=f"ETS({model.short_name})",
        terms=[re.sub(r"\.\d+$", "", term) for term in fit.terms],
        converged=is_at_maximum(results),
        scale=np.nan if model.error == "mul" else fit.scale,
        notes=(note,) if "M" in model.short_name else (),
        forecast=partial(_innovations, results),
    )


def _innovations(results: Any, steps: int, future: pd.DataFrame) -> tuple[Any, Any]:
    """The variance is the sum of the squared responses to one typical error in each step."""
    if not steps:
        mean = np.asarray(results.fittedvalues)
        return mean, results.mse * (mean**2 if results.model.error == "mul" else np.ones(len(mean)))
    mean, shocks = results.forecast(steps), np.sqrt(results.mse) * np.eye(steps)
    paths = np.reshape(results.simulate(steps, "end", steps, shocks), (steps, steps))
    return mean, np.sum((np.asarray(paths) - np.asarray(mean)[:, None]) ** 2, axis=1)
