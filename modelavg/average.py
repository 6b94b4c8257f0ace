"""Averaging models that were fitted elsewhere."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from modelavg.candidates.listed import ListedFormulas, space_of_listing
from modelavg.engines.external import prefitted
from modelavg.engines.external.base import PrefittedModels
from modelavg.exceptions import check_count
from modelavg.methods import as_method
from modelavg.methods.base import Method
from modelavg.methods.dispersion import clear_overdispersion
from modelavg.methods.information import InformationCriterion
from modelavg.methods.procedure import Procedure
from modelavg.methods.wald import WaldCriterion
from modelavg.results.results import ModelAverageResults
from modelavg.search.settings import FitSettings


def average(
    fitted: Iterable[Any] | Mapping[str, Any], method: Any = None, *, nobs: int | None = None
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
    method : str or object, optional
        ``"aic"``, ``"aicc"`` or ``"bic"``, an `InformationCriterion`, or `Select` by one of those.
        ``"equal"``, `Fixed` and `WaldCriterion` need no likelihood, so they also take quantile,
        robust, GEE, REML and linearmodels fits. The default is BIC where the likelihood can be
        trusted, and otherwise Wald BIC, as in `ModelAverage.fit`.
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
    fitter, reason = prefitted(fitted, nobs), ""
    if method is None:
        fitter, method, reason = _default(fitter, nobs)
    space, covariance = space_of_listing(fitter.layout, "fitted elsewhere"), fitter.covariance
    settings = FitSettings(retain=space.count)
    procedure = Procedure(ListedFormulas(), as_method(method), settings, covariance, reason)
    return ModelAverageResults(procedure.weigh(fitter, space), space, procedure)


def _default(fitter: PrefittedModels, nobs: int | None) -> tuple[PrefittedModels, Method, str]:
    """The fitter with the errors that the data call for, the method, and why that is not BIC."""
    fits, wald = fitter.fits.values(), WaldCriterion(nobs=nobs)
    if fitter.pseudo_likelihood:
        return fitter, wald, ""
    if any(fit.cov_type in ("cluster", "HAC") for fit in fits):
        return fitter, wald, "the rows depend on each other"
    if fitter.quantile is not None:
        return fitter, wald, "a quantile has no likelihood"
    if fitter.no_likelihood or not (dispersion := clear_overdispersion(fitter, fitter.largest)):
        return fitter, InformationCriterion("bic"), ""
    reason = (
        f"{fitter.response!r} varies {dispersion:.3g} times as much as its family allows, by "
        "Pearson's statistic in the largest model"
    )
    if fitter.is_nested:
        return fitter.with_sandwiches(), wald, reason
    return fitter, InformationCriterion("bic", dispersion=dispersion), reason
