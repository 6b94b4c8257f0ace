"""Averaging models that were fitted elsewhere."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from modelavg.candidates.listed import ListedFormulas, space_of_listing
from modelavg.engines.external import FittedCandidates, prefitted
from modelavg.exceptions import big_number, check_count
from modelavg.methods import as_method
from modelavg.methods.defaults import choose_for_fitted
from modelavg.methods.procedure import Procedure
from modelavg.results.results import ModelAverageResults
from modelavg.search.settings import FitSettings

#: The most candidates that are taken from one of our results.
MAX_CANDIDATES = 2**14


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
        Results of statsmodels or linearmodels, `Estimates`, or our own submodels, all of one
        response on one sample. A `ModelAverageResults` stands for all its candidates, so that
        several families can be weighed in one table. A dict's keys label the models.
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
    if isinstance(fitted, str) or not isinstance(fitted, Iterable):
        raise TypeError(
            f"fitted must be a list or dict of fitted models, not {type(fitted).__name__}."
        )
    is_named = hasattr(fitted, "items")
    given = dict(fitted.items() if hasattr(fitted, "items") else enumerate(fitted))
    if not given:
        raise ValueError("fitted is empty. Give at least one fitted model.")
    given |= {
        key: _candidates(key, results)
        for key, results in given.items()
        if isinstance(results, ModelAverageResults)
    }
    fitter, reason = prefitted(given, is_named, nobs), ""
    if method is None:
        fitter, method, reason = choose_for_fitted(fitter, nobs)
    space, covariance = space_of_listing(fitter.layout, "already fitted"), fitter.covariance
    settings = FitSettings(retain=space.count)
    procedure = Procedure(ListedFormulas(), as_method(method), settings, covariance, reason)
    weighting = procedure.weigh(fitter, space)
    if len(set(fitter.families(space.all_models()))) > 1:
        statistics = {**weighting.statistics, "family": fitter.families}
        weighting = replace(weighting, statistics=statistics)
    return ModelAverageResults(weighting, space, procedure)


def _candidates(key: object, results: ModelAverageResults) -> FittedCandidates:
    """All that could be fitted, or after `restrict` those that are left."""
    fitter, space = results._fitter, results._space
    if (confounding := results._average.weighting.confounding) and confounding.has_own_interval:
        raise ValueError(
            f"fitted[{key!r}] has a treatment, and weighing its candidates anew would drop the "
            "confounders. Fit it with treatment=[], and name the treatment and its `confounders` "
            "in keep=."
        )
    if results._restrictions:
        models = results._model_weights.retained.models
    elif space.count <= MAX_CANDIDATES:
        models = space.all_models()
        models = models[fitter.is_fitted(models)]
    else:
        raise ValueError(
            f"fitted[{key!r}] has {big_number(space.count)} candidates, and the limit is "
            f"{MAX_CANDIDATES:,}. Give its best ones, as restrict(top=1000)."
        )
    return FittedCandidates(fitter, models, list(map(str, space.term_groups.labels(models))))
