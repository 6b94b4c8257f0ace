"""The table of readers: from results of any kind to a `FittedModel`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from modelavg.design import SINGLE, is_single
from modelavg.design.frames import package_of
from modelavg.design.timeline import check_serial_order, index_places
from modelavg.engines.external import (
    equation_readers,
    other_programs,
    regression_readers,
    series_readers,
)
from modelavg.engines.external.new_rows import terms_that_read_the_response
from modelavg.engines.external.own_candidates import own_submodel
from modelavg.engines.external.record import FittedModel
from modelavg.engines.external.sandwich import judged
from modelavg.engines.external.statsmodels_parts import ignored_options
from modelavg.exceptions import listing

#: By the package and name of a model's class. The nearest base class that is here reads it.
_READERS: dict[tuple[str, str], Callable[[Any], FittedModel]] = {
    ("statsmodels", "RegressionModel"): regression_readers.least_squares,
    ("statsmodels", "QuantReg"): regression_readers.quantile,
    ("statsmodels", "RLM"): regression_readers.robust,
    ("statsmodels", "GLM"): regression_readers.glm,
    ("statsmodels", "GEE"): regression_readers.gee,
    ("statsmodels", "Logit"): regression_readers.binary,
    ("statsmodels", "Probit"): regression_readers.binary,
    ("statsmodels", "CountModel"): equation_readers.count,
    ("statsmodels", "GenericZeroInflated"): equation_readers.zero_inflated,
    ("statsmodels", "HurdleCountModel"): equation_readers.hurdle,
    ("statsmodels", "BetaModel"): equation_readers.beta,
    ("statsmodels", "OrderedModel"): equation_readers.ordinal,
    ("statsmodels", "MNLogit"): equation_readers.multinomial,
    ("statsmodels", "MixedLM"): regression_readers.mixed,
    ("statsmodels", "PHReg"): regression_readers.cox,
    ("statsmodels", "LikelihoodModel"): regression_readers.any_likelihood,
    ("statsmodels", "SARIMAX"): series_readers.arima,
    ("statsmodels", "MLEModel"): series_readers.state_space,
    ("statsmodels", "ETSModel"): series_readers.exponential_smoothing,
    ("statsmodels", "AutoReg"): series_readers.autoregression,
    ("statsmodels", "MarkovSwitching"): series_readers.markov_switching,
    ("linearmodels", "_IVModelBase"): other_programs.linearmodels,
    ("linearmodels", "_PanelModelBase"): other_programs.linearmodels,
    ("linearmodels", "AbsorbingLS"): other_programs.linearmodels,
}


def read(results: Any) -> FittedModel:
    """Any fit that has coefficients and a covariance. An error goes on from the model's name."""
    if isinstance(results, other_programs.Estimates):
        return other_programs.given(results)
    if type(results).__module__ == "modelavg.engines.submodel":  # which imports statsmodels
        return own_submodel(results)
    if package_of(results) == "pyfixest":
        if hasattr(results, "to_list"):
            raise TypeError("holds several of pyfixest's fits. Give each of its to_list().")
        return other_programs.pyfixest(results)
    if package_of(results) == "lifelines" and hasattr(results, "params_"):
        return other_programs.lifelines(results)
    bases = type(getattr(results, "model", None)).__mro__
    keys = ((base.__module__.partition(".")[0], base.__name__) for base in bases)
    reader = next((_READERS[key] for key in keys if key in _READERS), None)
    if reader is None or not (hasattr(results, "cov_params") or hasattr(results, "cov")):
        if hasattr(results, "fit"):
            raise TypeError(f"is a {type(results).__name__} that is not fitted. Call its fit().")
        raise TypeError(
            f"is a {type(results).__name__}. Give the results of a statsmodels or linearmodels fit "
            "of one response, with standard errors, or else Estimates(params, cov)."
        )
    if getattr(results.model, "endog", True) is None:
        raise ValueError("has had its data removed, so its sample is not known. Fit it again.")
    return reader(results)


def read_candidate(results: Any) -> FittedModel:
    """`read`, for a fit that is to be averaged."""
    if (package := package_of(results)) in ("pyfixest", "lifelines"):
        raise TypeError(
            f"is from {package}, whose samples cannot be checked against each other. Give its "
            "figures as Estimates(params, cov, llf), or fit the models with ModelAverage."
        )
    if _is_penalized(results):
        raise ValueError(
            "is a penalised or constrained fit, so it neither counts its parameters nor says which "
            "terms it holds. Use fit() on the terms that are left, or ModelAverage with "
            "candidates=PenalizedPath()."
        )
    if (fit := read(results)).origin is not None:
        return fit
    is_statsmodels = any(c.__module__.startswith("statsmodels.") for c in type(results).__mro__)
    if is_statsmodels and (ignored := ignored_options(fit.model)):
        raise ValueError(
            f"was given {listing(ignored)}, which statsmodels' {type(fit.model).__name__} stores "
            "but does not use. Use a class that does, such as GLM or WLS, or leave it out."
        )
    index = fit.sample.index if fit.sample and fit.has_lagged_rows else None
    if index is not None and index.is_unique and (places := index_places(index)):
        check_serial_order(places.find(places, 1), "has a HAC covariance, which")
    if len(set(fit.names)) < len(fit.names):
        raise ValueError(f"has two columns of one name among {listing(fit.names)}. Rename them.")
    if fit.sample and _is_rank_deficient(fit.model.exog):
        raise ValueError(
            "has columns that are linearly dependent, or on scales too far apart for statsmodels, "
            "so its coefficients are arbitrary. Drop or rescale a column."
        )
    if is_statsmodels and (terms := terms_that_read_the_response(fit)):
        raise ValueError(
            f"has the term {terms[0]!r}, which reads the response that it is to explain. Leave it "
            "out. For an effect that changes with survival time, split the rows into spells."
        )
    fit = judged(fit) if is_statsmodels else fit
    if not (np.isfinite(fit.cov).all() and (fit.cov.diagonal() >= 0).all()):
        # A smoothing weight often ends on a boundary, and forecasts need no standard errors.
        fit = replace(fit, cov=np.full(fit.cov.shape, np.nan))
    if not np.isfinite(fit.params).all() or np.isnan(fit.cov).any() and not fit.forecast:
        what = "standard errors"
    elif not (fit.no_likelihood or np.isfinite(fit.llf)):
        what = f"likelihood (llf is {fit.llf})"
    else:
        return fit
    raise ValueError(
        f"has no finite {what}. Look for missing values, zero weights or a fit that failed."
    )


def _is_rank_deficient(exog: Any) -> bool:
    """As statsmodels judges it, or at the precision of columns that were stored as float32."""
    if not (isinstance(exog, np.ndarray) and np.isfinite(exog).all()):
        return False
    if np.linalg.matrix_rank(exog) < exog.shape[1]:
        return True
    if not any(single := [is_single(column) for column in exog.T]):
        return False
    root = np.linalg.qr(exog.astype(float), "r")
    _, sizes, combinations = np.linalg.svd(root / np.linalg.norm(root, axis=0))
    return bool((sizes < SINGLE * abs(combinations) @ single).any())


def _is_penalized(results: Any) -> bool:
    """statsmodels marks each kind of penalty and constraint in a way of its own."""
    inner, model = getattr(results, "_results", results), getattr(results, "model", None)
    marks = [getattr(inner, name, None) for name in ("regularized", "k_constr", "cov_pen")]
    marks += [getattr(model, name, None) for name in ("fe_pen", "penal", "constraint")]
    # A mixed model from fit_regularized() lacks what fit() sets last.
    unfinished = hasattr(inner, "fe_params") and not hasattr(inner, "reml")
    return any(marks) or unfinished or type(inner).__name__.startswith(("L1", "Regularized"))
