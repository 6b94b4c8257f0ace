"""Averaging models that were fitted elsewhere."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from modelavg.candidates.listed import ListedFormulas, space_of_listing
from modelavg.engines.external import prefitted
from modelavg.exceptions import check_count
from modelavg.methods import as_method
from modelavg.methods.procedure import Procedure
from modelavg.results.results import ModelAverageResults
from modelavg.search.settings import FitSettings


def average(
    fitted: Iterable[Any] | Mapping[str, Any], method: Any = "bic", *, nobs: int | None = None
) -> ModelAverageResults:
    """Average models that are already fitted.

    Coefficients are matched by name, and each model keeps its own covariance. The criteria are
    computed from ``llf``, with parameters counted alike in every model. Fits whose likelihoods or
    coefficients cannot be compared are refused, with the reason.

    Parameters
    ----------
    fitted : list or dict
        Results of statsmodels or linearmodels, or `Estimates`, all of one response on one sample.
        A dict's keys label the models.
    method : str or object
        ``"aic"``, ``"aicc"`` or ``"bic"``, an `InformationCriterion`, or `Select` by one of those.
        ``"equal"`` and `Fixed` need no likelihood, so they also take quantile, robust, GEE, REML
        and linearmodels fits.
    nobs : int, optional
        The n of BIC and AICc, such as the number of groups. By default it is the rows, or a Cox
        model's events.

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
    if nobs is not None:
        check_count("nobs", nobs)
    method, fitter = as_method(method), prefitted(fitted, nobs)
    space = space_of_listing(fitter.layout, "fitted elsewhere")
    procedure = Procedure(ListedFormulas(), method, FitSettings(retain=space.count))
    return ModelAverageResults(procedure.weigh(fitter, space), space, procedure)
