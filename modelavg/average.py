"""Averaging models that were fitted with statsmodels."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from modelavg.candidates.listed import ListedFormulas, space_of_listing
from modelavg.families.fitted import prefitted
from modelavg.methods import as_method
from modelavg.methods.procedure import Procedure
from modelavg.results.results import ModelAverageResults
from modelavg.search.settings import FitSettings


def average(fitted: Iterable[Any] | Mapping[str, Any], method: Any = "bic") -> ModelAverageResults:
    """Average models that are already fitted.

    Coefficients are matched by name, and each model keeps its own covariance. The criteria are
    computed from ``llf``, with parameters counted alike in every model. Fits whose likelihoods or
    coefficients cannot be compared are refused, with the reason.

    Parameters
    ----------
    fitted : list or dict of statsmodels results
        OLS, WLS, GLM, Logit, Probit, Poisson, NegativeBinomial, MixedLM (``reml=False``), ARIMA or
        SARIMAX, all of one response on one sample. A dict's keys label the models.
    method : str or object
        ``"aic"``, ``"aicc"``, ``"bic"`` or ``"equal"``; or an `InformationCriterion`, `Fixed`, or
        `Select` by one of those criteria.

    Returns
    -------
    ModelAverageResults
        With ``forecast(steps)`` for time-series models, and without ``bootstrap``. The full model
        is the one that contains all the others, if there is one.

    Examples
    --------
    >>> import modelavg as ma
    >>> import statsmodels.formula.api as smf
    >>> from statsmodels.datasets import statecrime
    >>> data = statecrime.load_pandas().data
    >>> fits = [smf.ols(f"murder ~ {terms}", data).fit() for terms in ("single", "single + urban")]
    >>> list(ma.average(fits, "aic").inclusion.index)
    ['single', 'urban']
    """
    method, fitter = as_method(method), prefitted(fitted)
    space = space_of_listing(fitter.layout, "fitted elsewhere")
    procedure = Procedure(ListedFormulas(), method, FitSettings(retain=space.count))
    return ModelAverageResults(procedure.weigh(fitter, space), space, procedure)
