"""Averaging models that were fitted with statsmodels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.space import Listed
from modelavg.exceptions import listing
from modelavg.fits.base import PENALTIES
from modelavg.fits.distribution import Explicit, Ranked
from modelavg.fits.enumeration import log_prior_of, no_weight
from modelavg.fits.outside.base import Outside
from modelavg.fits.outside.matching import check_comparable, matched
from modelavg.fits.outside.reading import Fitted, read
from modelavg.fits.outside.regressions import Regressions
from modelavg.fits.outside.series import TimeSeries
from modelavg.fits.outside.space import listed
from modelavg.fits.search import weigh_listed
from modelavg.kernels.scoring import LogPrior
from modelavg.methods import as_method, priors
from modelavg.methods.base import Weighting
from modelavg.methods.fixed import Fixed
from modelavg.methods.information import NAMES, InformationCriterion
from modelavg.methods.select import Select
from modelavg.results.results import ModelAverageResults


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
    method, models = as_method(method), _labelled(fitted)
    check_comparable(models)
    kind = TimeSeries if next(iter(models.values())).family is None else Regressions
    fits = kind(matched(models))
    fits.dispersion = getattr(method, "dispersion", None) or 1.0
    space = listed(fits)
    return ModelAverageResults(fits, space, _weigh(method, fits, space))


def _labelled(fitted: Any) -> dict[str, Fitted]:
    if isinstance(fitted, str) or not isinstance(fitted, Iterable):
        raise TypeError(
            f"fitted must be a list or dict of statsmodels results, not {type(fitted).__name__}."
        )
    named = hasattr(fitted, "items")
    pairs = list(fitted.items() if named else enumerate(fitted))  # type: ignore[attr-defined]
    if not pairs:
        raise ValueError("fitted is empty. Give at least one fitted model.")
    models = []
    for key, results in pairs:
        try:
            models.append(read(results))
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"fitted[{key!r}] {error}") from None
    labels = [str(key) for key, _ in pairs] if named else _default_labels(models)
    if len(set(labels)) < len(labels):
        raise ValueError(f"Two of the names {listing(labels)} read the same. Rename one.")
    return dict(zip(labels, models))


def _default_labels(models: list[Fitted]) -> list[str]:
    """Each model's formula or order; where two agree, its kind too, and then its place."""
    labels = [_describe(fit) for fit in models]
    kinds = [fit.kind for fit in models]
    for more in [kinds] * (len(set(kinds)) > 1) + [[f"#{k}" for k in range(len(models))]]:
        counts = Counter(labels)
        labels = [f"{a} ({b})" if counts[a] > 1 else a for a, b in zip(labels, more)]
    return labels


def _describe(fit: Fitted) -> str:
    model = fit.model
    if fit.family is not None:
        return str(getattr(model, "formula", " + ".join(filter(None, fit.terms)) or "1"))
    orders = [model.order] + [model.seasonal_order] * any(model.seasonal_order[:3])
    others = [term for term in fit.terms if term and not term.startswith(("ar.", "ma."))]
    order = "".join(str(tuple(order)).replace(" ", "") for order in orders)
    return " + ".join([fit.kind + order, *others])


def _weigh(method: Any, fits: Outside, space: Listed) -> Weighting:
    if isinstance(method, InformationCriterion):
        return _smoothed(method, fits, space)
    if isinstance(method, Select) and method.criterion in NAMES and method.stepwise is None:
        return _selected(method, fits, space)
    if isinstance(method, Fixed):
        return _given(method, fits, space)
    raise ValueError(
        f"method={method!r} needs more than each model's likelihood. Choose 'aic', 'aicc', 'bic', "
        "'equal', InformationCriterion, Fixed, or Select by 'aic', 'aicc' or 'bic'; or build the "
        "models with ModelAverage.from_formulas."
    )


def _criterion(name: str, fits: Outside, space: Listed, dispersion: float | None = None) -> Array:
    n_params, llf = fits.likelihoods(space.models)
    penalty = PENALTIES[name](n_params + (dispersion is not None), fits.nobs, fits.extra_params)
    return penalty - 2 * llf / (dispersion or 1.0)


def _log_prior(prior: Any, space: Listed) -> Array:
    if isinstance(prior, priors.Dilution):
        raise ValueError("Dilution needs one design. Build it with ModelAverage.from_formulas.")
    if isinstance(prior, priors.Bernoulli) and isinstance(prior.p, Mapping):
        optional, known = space.units.names, space.units.by_term()
        if not set(optional) <= set(prior.p) <= set(known):
            raise ValueError(
                f"Bernoulli names {listing(prior.p)}. Give a probability for each of "
                f"{listing(optional, 30)}."
            )
        chances = np.array([prior.p[term] for term in optional])
        return log_prior_of(LogPrior(by_unit=np.log(chances / (1 - chances))), space.models)
    found = priors.log_prior(prior, space)
    return log_prior_of(found, space.models) if isinstance(found, LogPrior) else found


def _smoothed(method: InformationCriterion, fits: Outside, space: Listed) -> Weighting:
    prior, dispersion = method.model_prior, method.dispersion
    name = "Q" * (dispersion is not None) + NAMES[method.name]
    facts: list[tuple[str, str | float]] = [("Model prior", priors.describe(prior))]
    if dispersion is not None:
        if fits.cov_type != "nonrobust":
            raise ValueError(
                f"dispersion is for counts fitted with the usual errors, and these fits have "
                f"cov_type={fits.cov_type!r}. Leave it out."
            )
        facts.append(("Dispersion", float(dispersion)))
    marginal = -_criterion(method.name, fits, space, dispersion) / 2
    found = weigh_listed(space.models, marginal, _log_prior(prior, space), True, len(marginal))
    times = "" if isinstance(prior, priors.Uniform) else "the prior times "
    return Weighting(
        f"smoothed {name}",
        f"Weights are in proportion to {times}exp(-{name}/2).",
        found,
        fits.estimator(),
        measure="delta",
        scored=True,
        facts=tuple(facts),
    )


def _selected(method: Select, fits: Outside, space: Listed) -> Weighting:
    values = _criterion(method.criterion, fits, space)
    scores = values - 2 * _log_prior(method.model_prior, space)
    if not np.isfinite(scores).any():
        raise no_weight()
    best, count = int(np.argmin(scores)), len(values)
    return Weighting(
        "selection",
        method._explanation(),
        Explicit(Ranked(space.models, 1.0 * (np.arange(count) == best)), count, True, count),
        fits.estimator(),
        measure=method.criterion,
        criterion=float(values[best]),
        gap=0.0,
        facts=(
            ("Selected by", NAMES[method.criterion]),
            ("Model prior", priors.describe(method.model_prior)),
        ),
    )


def _given(method: Fixed, fits: Outside, space: Listed) -> Weighting:
    count = len(space.models)
    title, text, weights = "equal", "Every candidate has the same weight.", np.ones(count)
    if method.weights is not None:
        title, text = "given", "The weights were given."
        weights = priors.for_listed(method.weights, space, "weights", every=False)
    found = Explicit(Ranked(space.models, weights / weights.sum()), count, True, count)
    return Weighting(title, text, found, fits.estimator())
