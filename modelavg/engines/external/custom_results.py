"""What the function of a `Custom` family returns, checked and put in one order."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.engines.external.reading import read
from modelavg.engines.external.record import FittedModel, same
from modelavg.exceptions import listing

_LINKS = ("Identity", "Log", "Logit", "Probit", "CLogLog")


class CustomFit(NamedTuple):
    results: Any
    #: What more is known of it, if it is statsmodels' own.
    known: FittedModel | None
    #: The coefficients and then the other parameters, with their estimates.
    names: list[str]
    family_names: tuple[str, ...]
    params: Array
    cov: Array
    llf: float

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.llf + self.params.sum() + self.cov.sum()))

    @property
    def link(self) -> Any:
        """The link, if the mean is known to follow from it and the coefficients alone."""
        known = self.known
        if known is None or known.predict or known.offsets or set(known.names) != set(self.names):
            return None
        return known.link


def read_custom(results: Any, exog: pd.DataFrame, constant: str | None) -> CustomFit:
    """Of the columns that the function was given, only the `constant` may lack a coefficient."""
    try:
        given, cov, llf = results.params, np.array(results.cov_params(), float), float(results.llf)
    except (AttributeError, NotImplementedError) as error:
        raise TypeError(
            f"The function of Custom returned a {type(results).__name__}, which must have "
            f"`params`, `cov_params()` and `llf`. {error}"
        ) from None
    params = np.array(given, float)
    if params.ndim != 1 or cov.shape != params.shape * 2:
        raise ValueError(
            f"The function of Custom must give a vector of `params` and their covariance matrix, "
            f"but gave the shapes {params.shape} and {cov.shape}."
        )
    known, columns = _known(results), list(exog)
    labels = _labels(given, known, exog)
    if absent := [name for name in columns if name not in labels and name != constant]:
        raise ValueError(
            f"The function of Custom gave no coefficient for {listing(absent)}. Return `params` "
            "as a Series, labelled by the columns of exog."
        )
    names, others = [n for n in columns if n in labels], [n for n in labels if n not in columns]
    order = np.array([labels.index(name) for name in names + others], dtype=np.intp)
    if known is not None and np.isfinite(known.llf):
        llf = known.llf  # at the maximum over a GLM's scale
    return CustomFit(results, known, names, tuple(others), params[order], cov[order][:, order], llf)


def _known(results: Any) -> FittedModel | None:
    if not type(results).__module__.startswith("statsmodels."):
        return None
    try:
        return read(results)
    except (TypeError, ValueError):
        return None


def _labels(params: Any, known: FittedModel | None, exog: pd.DataFrame) -> list[str]:
    """The parameters' own labels if those name a column. Else the coefficients come first."""
    columns = list(exog)
    labels = list(map(str, params.index)) if isinstance(params, pd.Series) else []
    if known is not None:
        labels = labels or [*known.names, *known.family_names]
        if not isinstance(known.model.data.orig_exog, pd.DataFrame):
            labels = [_column_behind(label, known, exog) for label in labels]
    if len(labels) == len(params) and (not columns or set(labels) & set(columns)):
        return labels
    others = [f"param {k + 1}" for k in range(len(params) - len(columns))]
    return (columns + others)[: len(params)]


def _column_behind(label: str, known: FittedModel, exog: pd.DataFrame) -> str:
    """statsmodels numbers the columns of an array, and its x1 need not be the user's."""
    if label not in known.regressors:
        return label
    values = known.regressors[label].values
    return next((name for name in exog if same(values, exog[name].to_numpy())), f"own {label}")


def mean_at(results: Any, exog: pd.DataFrame) -> Array:
    return np.asarray(results.predict(exog), float).reshape(len(exog))


def link_of(fit: CustomFit, exog: pd.DataFrame) -> tuple[Any, str]:
    """The link that the predictions follow, as far as they follow one, and why there are none."""
    from statsmodels.genmod.families import links

    candidates = [vars(links)[name]() for name in _LINKS]
    if fit.link is not None:
        return fit.link, ""
    if fit.known is not None and fit.known.offsets:
        return candidates[0], "their `predict` does not know the offset of a row"
    if not hasattr(fit.results, "predict"):
        return candidates[0], "the results of the function have no `predict`"
    try:
        mean = mean_at(fit.results, exog)
    except Exception as error:  # the user's code
        return candidates[0], f"their `predict(exog)` gives no number for each row ({error})"
    linear = exog[fit.names].to_numpy() @ fit.params[: len(fit.names)]
    with np.errstate(all="ignore"):
        return max(candidates, key=lambda link: follows(mean, link.inverse(linear)).sum()), ""


def follows(mean: Array, by_link: Array) -> Array:
    return np.isclose(mean, by_link, rtol=1e-7, atol=1e-12 * abs(mean).max(initial=0))
