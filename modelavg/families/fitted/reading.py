"""What averaging needs of one statsmodels fit, in the same terms for every kind of model."""

from __future__ import annotations

import pickle
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.exceptions import listing
from modelavg.families.glm import GLM_FAMILIES, glm_name, maximized_loglike
from modelavg.families.linear.fitter import GaussianLoglike
from modelavg.families.linear.reduction import rss_floor


@dataclass(frozen=True)
class FittedSample:
    """The rows behind a likelihood."""

    response: str
    endog: Array
    #: None where the data had no labels.
    index: pd.Index | None
    nobs: int
    precision: Array
    trials: Array
    frequency: Array
    offset: Array


@dataclass(frozen=True)
class FittedModel:
    results: Any
    kind: str
    sample: FittedSample
    #: The coefficients, without variances and the like, and the term of each.
    names: list[str]
    terms: list[str]
    params: Array
    cov: Array
    llf: float
    #: Every estimated parameter but the error variance or scale.
    n_params: int
    #: The error variance or scale, and whether it was estimated.
    scale: float
    scaled: bool
    #: None for a time-series model.
    family: Any
    df: float = np.inf
    #: Whether statsmodels' criteria count the error variance among the parameters.
    counts_scale: bool = False
    #: Whether the residuals are rounding error.
    exact: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (pickle.dumps(vars(self)),)

    @property
    def model(self) -> Any:
        return self.results.model

    @property
    def columns(self) -> dict[str, Array]:
        """The regressors by name."""
        model = self.model
        return {} if model.exog is None else dict(zip(model.data.xnames, model.exog.T))

    @property
    def converged(self) -> bool:
        reported = getattr(self.results, "mle_retvals", None) or {}
        return bool(reported.get("converged", getattr(self.results, "converged", True)))


def _unpickled(fields: bytes) -> FittedModel:
    """statsmodels 0.15 looks for a formula's names one frame above the caller of `loads`, and fails
    at the top of a script, where there is none. This function is that caller."""
    return FittedModel(**pickle.loads(fields))


def terms_of(model: Any, names: list[str]) -> list[str]:
    """The formula's term behind each coefficient, or its own name; "" for the intercept."""
    data = getattr(model, "data", None)
    spec = getattr(data, "model_spec", None) or getattr(data, "design_info", None)
    slices = getattr(spec, "term_name_slices", None) or getattr(spec, "term_slices", {})
    term = {name: str(key) for key, part in slices.items() for name in spec.column_names[part]}  # type: ignore[union-attr]
    return ["" if n in ("Intercept", "const", "intercept") else term.get(n, n) for n in names]


def read(results: Any) -> FittedModel:
    """An error's message goes on from the model's name."""
    model = getattr(results, "model", None)
    kind = type(model).__name__
    if kind not in _READERS or not type(model).__module__.startswith("statsmodels."):
        if hasattr(results, "fit"):
            raise TypeError(f"is a {type(results).__name__} that is not fitted. Call its fit().")
        raise TypeError(
            f"is a {type(results).__name__}. Give the results of statsmodels' "
            f"{listing(_READERS, 20)}."
        )
    inner = getattr(results, "_results", results)
    if type(inner).__name__.startswith(("L1", "Regularized")) or hasattr(inner, "constraints"):
        raise ValueError(
            "is a penalised or constrained fit, whose parameters a criterion cannot count. Use "
            "fit(), or ModelAverage with candidates=PenalizedPath()."
        )
    if getattr(model, "endog", None) is None:
        raise ValueError("has had its data removed, so its sample is not known. Fit it again.")
    if model.exog is not None:  # type: ignore[union-attr]
        _check_columns(model)
    fitted = _READERS[kind](results)
    if not (np.isfinite(fitted.llf) and np.isfinite(fitted.cov).all()):
        what = "standard errors" if np.isfinite(fitted.llf) else f"likelihood (llf is {fitted.llf})"
        raise ValueError(
            f"has no finite {what}. Look for missing values, zero weights or a fit that failed."
        )
    return fitted


def _check_columns(model: Any) -> None:
    names = model.data.xnames
    if len(set(names)) < len(names):
        raise ValueError(f"has two columns of one name among {listing(names)}. Rename them.")
    if np.isfinite(model.exog).all() and np.linalg.matrix_rank(model.exog) < model.exog.shape[1]:
        raise ValueError(
            "has columns that are linearly dependent, or on scales too far apart for statsmodels, "
            "so its coefficients are arbitrary. Drop or rescale a column."
        )


def _sample(model: Any) -> FittedSample:
    count = len(model.endog)

    def vector(name: str, default: float) -> Array:
        values = getattr(model, name, None)
        return np.full(count, default if values is None else np.asarray(values), dtype=float)

    response, frequency = model.endog_names, vector("freq_weights", 1)
    return FittedSample(
        str(response[0] if isinstance(response, list) else response),
        np.array(model.endog, dtype=float).reshape(count),
        model.data.row_labels,
        round(frequency.sum()),
        # A GLM's `weights` are those of its last IRLS step.
        vector("weights" if type(model).__name__ == "WLS" else "var_weights", 1),
        vector("n_trials", 1),
        frequency,
        vector("offset", 0) + vector("exposure", 0),  # statsmodels has taken the exposure's log
    )


def _regression(results: Any, kind: str, family: Any) -> FittedModel:
    """A model whose first parameters are the coefficients of its columns."""
    model = results.model
    if model.endog.ndim > 1 and model.endog.shape[1] > 1:
        raise ValueError(f"has the responses {listing(model.endog_names)}. Give it one.")
    width, scaled = model.exog.shape[1], GLM_FAMILIES[str(glm_name(family))].estimates_scale
    names = [str(name) for name in model.data.xnames[:width]]
    return FittedModel(
        results,
        kind,
        _sample(model),
        names,
        terms_of(model, names),
        np.array(results.params)[:width],
        np.array(results.cov_params())[:width, :width],
        float(results.llf),
        len(results.params),
        float(results.scale) if scaled else 1.0,
        scaled,
        family,
    )


def _families() -> Any:
    from statsmodels.genmod import families

    return families


def _least_squares(results: Any) -> FittedModel:
    if results.df_resid < 1:
        raise ValueError("has no residual degrees of freedom. Leave it out.")
    fitted = _regression(results, type(results.model).__name__, _families().Gaussian())
    y, weight = fitted.sample.endog, fitted.sample.precision
    norms = np.sqrt([(y - np.average(y, weights=weight)) ** 2 @ weight, y**2 @ weight])
    fitted, floor = replace(fitted, df=float(results.df_resid)), rss_floor(*norms)
    if results.ssr > floor:
        return fitted
    llf = GaussianLoglike(len(y), np.log(weight).sum())(np.array([floor]))[0]
    return replace(fitted, llf=llf, exact=True)


def _glm(results: Any) -> FittedModel:
    family = results.model.family
    if (name := glm_name(family)) is None:
        raise TypeError(
            f"has a {type(family).__name__} family, whose likelihood is not exact. Use one of "
            f"{listing(GLM_FAMILIES)}."
        )
    if not GLM_FAMILIES[name].estimates_scale and results.scale != 1:
        raise ValueError(
            f"was fitted with a scale of {results.scale:.4g}, so its llf is a quasi-likelihood. "
            "Fit it without `scale`, and use InformationCriterion('aic', dispersion=...)."
        )
    fitted = _regression(results, f"{name}, {type(family.link).__name__.lower()}", family)
    return replace(fitted, llf=maximized_loglike(results))


def _discrete(results: Any) -> FittedModel:
    families, kind = _families(), type(results.model).__name__
    if kind == "NegativeBinomial":
        if (form := results.model.loglike_method) != "nb2":
            raise ValueError(f"has loglike_method={form!r}. Fit it with the default, 'nb2'.")
        family = families.NegativeBinomial(alpha=float(np.asarray(results.params)[-1]))
    elif kind == "Poisson":
        family = families.Poisson()
    else:
        family = families.Binomial(getattr(families.links, kind)())
    return _regression(results, kind, family)


def _mixed(results: Any) -> FittedModel:
    model = results.model
    if results.reml:
        raise ValueError(
            "was fitted by REML, whose likelihood depends on the fixed effects' columns. Use "
            "fit(reml=False)."
        )
    fitted, random = _regression(results, "MixedLM", _families().Gaussian()), 0.0
    if model.k_re:
        random += np.sum(model.exog_re @ np.asarray(results.cov_re) * model.exog_re)
    for variance, blocks in zip(results.vcomp, model.exog_vc.mats):
        random += variance * sum((block.T @ block).diagonal().sum() for block in blocks)
    count = fitted.n_params
    if results.freepat is not None:
        count = int(results.freepat.get_packed(use_sqrt=False, has_fe=True).sum())
    noise = fitted.scale + random / len(model.endog)
    return replace(fitted, n_params=count, scale=float(noise), counts_scale=True)


def _arima(results: Any) -> FittedModel:
    model = results.model
    if model.state_regression:
        raise ValueError(
            "holds its regression coefficients in the state, so its likelihood depends on the "
            "regressors as REML's does. Fit it with mle_regression=True."
        )
    values = dict(zip(model.param_names, np.asarray(results.params)))
    names = [name for name in values if name not in ("sigma2", "var.measurement_error")]
    where = [model.param_names.index(name) for name in names]
    free = np.array([name not in results.fixed_params for name in names], dtype=bool)
    cov = np.where(np.outer(free, free), np.array(results.cov_params())[np.ix_(where, where)], 0.0)
    sample = _sample(model)
    counted = int(np.isfinite(sample.endog[results.loglikelihood_burn :]).sum())
    return FittedModel(
        results,
        type(model).__name__,
        replace(sample, nobs=counted),
        names,
        terms_of(None, names),
        np.array([values[name] for name in names]),
        cov,
        float(results.llf),
        int(results.df_model) - 1,
        float(values.get("sigma2", results.scale)),
        scaled=True,
        family=None,
        counts_scale=True,
    )


_READERS = {
    "OLS": _least_squares,
    "WLS": _least_squares,
    "GLM": _glm,
    "Logit": _discrete,
    "Probit": _discrete,
    "Poisson": _discrete,
    "NegativeBinomial": _discrete,
    "MixedLM": _mixed,
    "ARIMA": _arima,
    "SARIMAX": _arima,
}
