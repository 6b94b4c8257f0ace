"""Fits that statsmodels did not make: those of other packages, and bare estimates."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.distributions.links import Identity
from modelavg.engines.covariance import cluster_facts
from modelavg.engines.external.record import FittedModel, FittedSample, Regressor
from modelavg.engines.external.responses import MeanOnly, Response
from modelavg.engines.external.statsmodels_parts import INTERCEPTS, codes_by_way, covariance_kind
from modelavg.engines.predictor_scale import PredictorScale
from modelavg.exceptions import check_between, check_count, listing


@dataclass(frozen=True, repr=False, eq=False)
class Estimates:
    """A fit from any other program, for `average` and `compare`.

    Parameters
    ----------
    params : Series, dict or array
        The coefficients by name. Those of an array are named x1, x2, and so on, and those under a
        MultiIndex ``"equation: name"``.
    cov : DataFrame or array
        Their covariance matrix. A frame is matched by its labels, and may hold other parameters.
    llf : float, optional
        The maximised log-likelihood, which the information criteria need.
    nobs : int, optional
        The n of BIC and AICc.
    n_params : int, optional
        How many parameters the criteria count, variances and the like included. By default, the
        coefficients.

    Examples
    --------
    >>> import modelavg as ma
    >>> small = ma.Estimates({"dose": 0.5}, [[0.04]], llf=-101.0)
    >>> large = ma.Estimates({"dose": 0.3, "age": 0.1}, [[0.05, 0], [0, 0.01]], llf=-100.0)
    >>> ma.average([small, large], "aic").params.to_dict()
    {'dose': 0.4, 'age': 0.05}
    """

    params: Any
    cov: Any
    llf: float | None = None
    nobs: int | None = None
    n_params: int | None = None

    def __post_init__(self) -> None:
        params = _coefficients(self.params)
        object.__setattr__(self, "params", params)
        object.__setattr__(self, "cov", _covariance(self.cov, params.index))
        if self.llf is not None:
            check_between("llf", self.llf, -np.inf)
            object.__setattr__(self, "llf", float(self.llf))
        for name, value, least in (("nobs", self.nobs, 1), ("n_params", self.n_params, 0)):
            if value is not None:  # other programs, and statsmodels, count in floats
                value = int(value) if isinstance(value, float) and value % 1 == 0 else value
                check_count(name, value, least)
                object.__setattr__(self, name, int(value))

    def __repr__(self) -> str:
        given = {"llf": self.llf, "nobs": self.nobs, "n_params": self.n_params}
        others = "".join(f", {name}={value}" for name, value in given.items() if value is not None)
        return f"Estimates({self.params.to_dict()}, {self.cov.to_numpy().tolist()}{others})"


def _numbers(values: Any, argument: str) -> Array:
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError):
        raise TypeError(f"{argument} must hold numbers, not {values!r:.60}.") from None
    if not np.isfinite(array).all():
        raise ValueError(
            f"{argument} has missing or infinite values. Leave out what was not estimated."
        )
    return array


def _flat(labels: Iterable[Any]) -> list[str]:
    return [": ".join(map(str, each)) if isinstance(each, tuple) else str(each) for each in labels]


def _coefficients(given: Any) -> pd.Series:
    given = pd.Series(given) if isinstance(given, Mapping) else given
    values = _numbers(given, "params")
    if values.ndim != 1:
        raise ValueError(f"params must be a vector, but has shape {values.shape}.")
    names = (
        given.index if isinstance(given, pd.Series) else [f"x{k + 1}" for k in range(len(given))]
    )
    params = pd.Series(values, _flat(names))
    if not params.index.is_unique:
        raise ValueError(f"params has two coefficients of one name among {listing(names)}.")
    return params


def _covariance(given: Any, names: pd.Index) -> pd.DataFrame:
    if isinstance(given, pd.DataFrame) and not isinstance(given.columns, pd.RangeIndex):
        given = given.set_axis(_flat(given.index)).set_axis(_flat(given.columns), axis=1)
        if absent := [name for name in names if name not in given.columns]:
            raise ValueError(f"cov has no column for {listing(absent)}. Label it as params is.")
        rows = given.index if names.isin(given.index).all() else given.columns
        given = given.set_axis(rows).loc[names, names] if len(rows) == len(given) else given
    cov = _numbers(given, "cov")
    if cov.shape != (len(names),) * 2:
        raise ValueError(
            f"cov must be a {len(names)} by {len(names)} matrix, but has shape {cov.shape}. If "
            "only standard errors are known, give np.diag(errors**2)."
        )
    # The slack is for figures that were copied from a printed table.
    bound = np.sqrt(abs(np.outer(cov.diagonal(), cov.diagonal())))
    negative, asymmetric = cov.diagonal() < 0, abs(cov - cov.T) > 1e-3 * bound
    if negative.any() or asymmetric.any() or (abs(cov) > 1.01 * bound).any():
        raise ValueError(
            "cov is not a covariance matrix: it must be symmetric, with no negative variance and "
            "no correlation beyond 1."
        )
    return pd.DataFrame((cov + cov.T) / 2, names, names)


def _terms(names: list[str]) -> list[str]:
    """A factor's columns are one term, where they are named as a formula names them."""
    intercepts = (*INTERCEPTS, "(Intercept)")
    return [
        "" if name.rpartition(": ")[2] in intercepts else re.sub(r"\[T\..*?\]", "", name)
        for name in names
    ]


def given(estimates: Estimates) -> FittedModel:
    names = list(estimates.params.index)
    return FittedModel(
        estimates,
        "Estimates",
        "",
        names,
        _terms(names),
        estimates.params.to_numpy(copy=True),
        estimates.cov.to_numpy(copy=True),
        None,
        estimates.nobs,
        cov_type="given",
        llf=np.nan if estimates.llf is None else estimates.llf,
        no_likelihood="was given no llf." if estimates.llf is None else "",
        n_params=len(names) if estimates.n_params is None else estimates.n_params,
        uncounted=None,
    )


def _absorbed(results: Any, index: pd.Index) -> str:
    """The fixed effects of a linearmodels fit, with their numbers of levels where it tells them."""
    model = results.model
    if type(model).__name__ != "PanelOLS":
        return "yes" if type(model).__name__ == "AbsorbingLS" else ""
    levels = [
        f"{index.names[level]} ({len(index.unique(level)):,})"
        for level, is_absorbed in enumerate((model.entity_effects, model.time_effects))
        if is_absorbed
    ]
    return ", ".join(levels + (["other effects"] if model.other_effects else []))


def _clusters(results: Any) -> Array:
    """A panel fit keeps its covariance estimator only as the owner of a bound method."""
    if hasattr(results, "cov_config"):
        return codes_by_way(results.cov_config["clusters"])
    return codes_by_way(results._deferred_cov.__self__._clusters)


def linearmodels(results: Any) -> FittedModel:
    model, names = results.model, list(map(str, results.params.index))
    kind, is_panel = type(model).__name__, hasattr(model.dependent, "dataframe")
    parts = [model.dependent, model.weights, model.exog, getattr(model, "endog", model.exog)]
    y, weights, *blocks = (part.dataframe if is_panel else part.pandas for part in parts)
    columns = {
        str(name): column.to_numpy(float) for block in blocks for name, column in block.items()
    }
    ones = np.ones(len(y))
    has_effects = kind == "AbsorbingLS" or is_panel and kind != "PooledOLS"
    cov_type, absorbed = covariance_kind(results._cov_type.lower()), _absorbed(results, y.index)
    groups = _clusters(results) if cov_type == "cluster" else None
    return FittedModel(
        results,
        kind,
        str(getattr(model, "formula", None) or ""),
        names,
        _terms(names),
        results.params.to_numpy(float),
        results.cov.to_numpy(float),
        FittedSample(
            str(y.columns[0]),
            y.to_numpy(float)[:, 0],
            y.index,
            weights.to_numpy()[:, 0],
            ones,
            ones,
            groups=groups,
        ),
        int(results.nobs),
        cov_type=cov_type,
        has_lagged_rows=cov_type == "HAC" and not is_panel,
        facts=(() if groups is None else cluster_facts(groups.T))
        + ((("Absorbed", absorbed),) if absorbed else ()),
        interval_df=float(results.df_resid) if results._debiased else np.inf,
        no_likelihood="is a linearmodels fit, whose parameters and likelihood are not counted.",
        n_params=len(names),
        form={"kinds": "a regression"},
        regressors={name: Regressor(name, columns[name]) for name in names},
        response=Response(MeanOnly(Identity()), [range(len(names))], len(names)),
        link=Identity(),
        predictor_scale=PredictorScale.RESPONSE,
        no_residuals="their predictions leave out the panel's effects" if has_effects else "",
    )


def pyfixest(results: Any) -> FittedModel:
    """For `compare`. pyfixest has no public accessor for much of this."""
    method, fit = results._method, given(Estimates(results.coef(), results._vcov, nobs=results._N))
    facts: dict[str, Any] = {"Dep. Variable": results._depvar}
    facts["R-squared"] = float(results._r2_within if results._fixef else results._r2)
    if results._fixef:
        levels = {
            str(name).removeprefix("__fixed_effect__"): n for name, n in results._k_fe.items()
        }
        factors = (name.strip() for name in results._fixef.split("+"))
        counted = ((name, levels.get(f"({name})")) for name in factors)
        facts["Absorbed"] = ", ".join(f"{name} ({n:,})" if n else name for name, n in counted)
    if results._vcov_type == "CRV":
        clusters = results._cluster_df[results._clustervar]
        facts |= dict(cluster_facts(clusters))
    scales = {"fepois": PredictorScale.LOG_RATE, "feglm-logit": PredictorScale.LOG_ODDS}
    is_normal = method.startswith(("feglm", "fepois"))
    cov_types = {"iid": "nonrobust", "hetero": "HC1", "CRV1": "cluster"}
    return replace(
        fit,
        results=results,
        kind=f"{method}, IV" if results._is_iv else method,
        cov_type=cov_types.get(results._vcov_type_detail, results._vcov_type_detail),
        facts=tuple(facts.items()),
        interval_df=np.inf if is_normal else float(results._df_t),
        predictor_scale=scales.get(method, PredictorScale.UNKNOWN),
    )


def lifelines(results: Any) -> FittedModel:
    """For `compare`. Only `standard_errors_` follows `robust=`, so `cov` holds only variances."""
    kind, params = type(results).__name__.removesuffix("Fitter"), results.params_
    names, is_cox = _flat(params.index), kind.startswith("Cox")
    main = "beta_" if is_cox else getattr(results, "_primary_parameter_name", "")
    names = [name.removeprefix(f"{main}: ") for name in names]
    errors = results.summary["se(coef)"].to_numpy()
    estimates = Estimates(params.set_axis(names), np.diag(errors**2), results.log_likelihood_)
    time = getattr(results, "duration_col", None) or getattr(results, "stop_col", "time")
    is_clustered, events = getattr(results, "cluster_col", None), int(sum(results.event_observed))
    facts = ("Dep. Variable", time), ("No. Events", events)
    is_robust = getattr(results, "robust", False)
    is_partial = is_cox and params.index.nlevels == 1  # a parametric baseline adds a level
    return replace(
        given(estimates),
        results=results,
        kind=kind,
        nobs=len(results.event_observed),
        criterion_nobs=events,
        cov_type="cluster" if is_clustered else "robust" if is_robust else "nonrobust",
        facts=facts + (cluster_facts(results._clusters) if is_clustered else ()),
        no_likelihood="is penalised." if np.any(getattr(results, "penalizer", 0)) else "",
        predictor_scale=PredictorScale.LOG_HAZARD if is_partial else PredictorScale.UNKNOWN,
    )
