"""Whether fits can be compared, and which of their coefficients are the same."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import ZeroPart
from modelavg.engines.external.record import FittedModel, same
from modelavg.engines.external.series_readers import SARIMAX_TREND, with_regimes_of

_ONE_SAMPLE = (
    "Likelihoods compare only on one sample: drop the rows with a missing value in any model's "
    "variables before fitting, and keep the rows in one order."
)
_REMEDIES = {
    "kinds": "Their coefficients mean different things. Average one kind, or combine their "
    "forecasts with ForecastCombination.",
    "orders of differencing": "Their likelihoods are of different series. Choose the differencing "
    "first, or combine their forecasts with ForecastCombination.",
    "likelihoods": "Likelihoods in different units cannot be compared. Use families of one sort.",
    "absorbed effects": "The likelihoods are of what the effects leave. Absorb the same in all.",
    "first periods": "Those are the periods skipped, and those that are diffuse. Fit both with one "
    "hold_back or loglikelihood_burn, or with enforce_stationarity=True and the same "
    "use_exact_diffuse.",
}


def check_comparable(fits: Mapping[str, FittedModel]) -> None:
    """Refuse fits whose coefficients cannot be averaged, with any weights."""
    fault = _differing(fits, lambda fit: fit.form) or _pairs(fits, _samples) or _pairs(fits, _links)
    if fault:
        raise ValueError(f"{fault[0]} cannot be averaged: {fault[1]}")


def likelihood_objection(fits: Mapping[str, FittedModel]) -> str:
    """Why no criterion can weigh these fits, if none can."""
    for label, fit in fits.items():
        if fit.no_likelihood:
            return f"{label!r} {fit.no_likelihood}"
    fault = _differing(fits, lambda fit: fit.conditions) or _pairs(fits, _counts)
    return f"{fault[0]} have none: {fault[1]}" if fault else ""


def _differing(
    fits: Mapping[str, FittedModel], settings: Callable[[FittedModel], Mapping[str, Any]]
) -> tuple[str, str] | None:
    """The first two fits that have one setting and differ in it, and a sentence on that."""
    seen: dict[str, tuple[str, Any]] = {}
    for label, fit in fits.items():
        for what, value in settings(fit).items():
            other, first = seen.setdefault(what, (label, value))
            if first is not value and not np.array_equal(first, value):
                shown = "" if isinstance(value, np.ndarray) else f" ({first} and {value})"
                remedy = _REMEDIES.get(what, "Give every model the same.")
                return f"{other!r} and {label!r}", f"their {what} differ{shown}. {remedy}"
    return None


def _pairs(
    fits: Mapping[str, FittedModel], fault: Callable[[FittedModel, FittedModel], str | None]
) -> tuple[str, str] | None:
    """The first fit that is at fault beside the one of which most is known."""
    label = max(fits, key=lambda label: (fits[label].sample is not None, bool(fits[label].nobs)))
    faults = ((f"{label!r} and {other!r}", fault(fits[label], fit)) for other, fit in fits.items())
    return next(((pair, reason) for pair, reason in faults if reason), None)


def criterion_nobs(fit: FittedModel) -> int | None:
    return fit.criterion_nobs or fit.nobs


def _counts(a: FittedModel, b: FittedModel) -> str | None:
    counts = criterion_nobs(a), criterion_nobs(b)
    if None in counts or counts[0] == counts[1]:
        return None
    return f"they have {counts[0]:,} and {counts[1]:,} observations. {_ONE_SAMPLE}"


def _samples(first: FittedModel, second: FittedModel) -> str | None:
    a, b = first.sample, second.sample
    if a is None or b is None:
        return _counts(first, second)
    if a is b:
        return None
    if len(a.endog) != len(b.endog):
        return f"their samples have {len(a.endog):,} and {len(b.endog):,} rows. {_ONE_SAMPLE}"
    if a.index is not None and b.index is not None and not a.index.equals(b.index):
        return f"their samples have different row labels. {_ONE_SAMPLE}"
    if not (same(a.endog, b.endog) and same(a.trials, b.trials)):
        return (
            f"their responses, {a.response!r} and {b.response!r}, have different values. Give "
            "every model the same response, on the same scale."
        )
    # linearmodels scales its weights to a mean of 1. That changes only a likelihood.
    rescaled = first.no_likelihood or second.no_likelihood
    factor = a.precision.mean() / b.precision.mean() if rescaled else 1
    if not (same(a.precision, factor * b.precision) and same(a.frequency, b.frequency)):
        return "they weight the rows differently. Give every model the same weights."
    return None


def _links(a: FittedModel, b: FittedModel) -> str | None:
    probe = np.array([0.1, 0.4, 0.8])
    if a.link is None or b.link is None or np.allclose(a.link(probe), b.link(probe)):
        return None
    links = f"{a.link.name} and {b.link.name}"
    return f"their links differ ({links}), so their coefficients are on different scales."


def matched(fits: Mapping[str, FittedModel]) -> dict[str, FittedModel]:
    """The same fits, with one name for each coefficient and term."""
    if {"ARIMA", "SARIMAX"} <= {fit.kind for fit in fits.values()}:
        fits = {label: _trend_set_apart(fit) for label, fit in fits.items()}
    if any(fit.zero_part is ZeroPart.INFLATION for fit in fits.values()):
        fits = {label: _hurdle_set_apart(fit) for label, fit in fits.items()}
    if (regimes := next(iter(fits.values())).regimes) is not None:
        fits = {label: with_regimes_of(regimes, fit) for label, fit in fits.items()}
    spelt: dict[object, str] = {}
    terms: dict[object, str] = {}
    seen: dict[str, tuple[str, Array]] = {}
    renamed = {}
    for label, fit in fits.items():
        names = [spelt.setdefault(_key(name), name) for name in fit.names]
        if len(set(names)) < len(names):
            names = fit.names
        regressors = {n: fit.regressors[o] for n, o in zip(names, fit.names) if o in fit.regressors}
        for name, regressor in regressors.items():
            other, values = seen.setdefault(name, (label, regressor.values))
            if not same(values, regressor.values):
                raise ValueError(
                    f"{name!r} is a different column in {other!r} and {label!r}, so its "
                    "coefficients cannot be averaged. Fit the models from formulas or data "
                    "frames in which each variable has a name of its own."
                )
        owners = [terms.setdefault(_key(term), term) for term in fit.terms]
        renamed[label] = replace(fit, names=names, terms=owners, regressors=regressors)
    _check_codings(renamed)
    _check_distinct(renamed)
    return renamed


def _trend_set_apart(fit: FittedModel) -> FittedModel:
    def apart(name: str) -> str:
        is_trend = SARIMAX_TREND.fullmatch(name) and name not in fit.regressors
        return f"{name} (SARIMAX)" if is_trend and name != "intercept" else name

    if fit.kind != "SARIMAX":
        return fit
    return replace(fit, names=list(map(apart, fit.names)), terms=list(map(apart, fit.terms)))


def as_hurdle(label: str) -> str:
    """A hurdle's logit is of any zero, so beside a logit of the extra zeros it has other names."""
    return re.sub(r"(^| )inflate_", r"\1hurdle_", label)


def _hurdle_set_apart(fit: FittedModel) -> FittedModel:
    if fit.zero_part is not ZeroPart.HURDLE:
        return fit
    names, terms = (list(map(as_hurdle, each)) for each in (fit.names, fit.terms))
    regressors = {new: fit.regressors[old] for new, old in zip(names, fit.names)}
    return replace(fit, names=names, terms=terms, regressors=regressors)


def _key(name: str) -> tuple[str, ...]:
    """One spelling. SARIMAX's `intercept` is not a mean, as `const` is, so it stays apart."""
    name = re.sub(r"(^|: |inflate_|zm_|precision-)(const|\(Intercept\))$", r"\1Intercept", name)
    equation, _, column = name.removesuffix(".L0").rpartition(": ")
    return equation, *sorted(column.split(":"))


def _check_codings(fits: Mapping[str, FittedModel]) -> None:
    """A level's column is the same under two reference levels, but its coefficient is not."""
    seen: dict[tuple[str, str], tuple[str, set[str]]] = {}
    for label, fit in fits.items():
        by_term: dict[str, set[str]] = {}
        for name, term in zip(fit.names, fit.terms):
            by_term.setdefault(term, set()).add(name)
        for name, term in zip(fit.names, fit.terms):
            other, columns = seen.setdefault((term, name), (label, by_term[term]))
            if term and columns != by_term[term]:
                raise ValueError(
                    f"{term!r} is coded differently in {other!r} and {label!r}, so {name!r} has "
                    "two meanings. Give it the same levels, in the same order, in every model."
                )


def _check_distinct(fits: Mapping[str, FittedModel]) -> None:
    seen: dict[object, list[str]] = {}
    for label, fit in fits.items():
        alike = seen.setdefault((frozenset(fit.names), fit.n_params), [])
        for other in alike:
            if _are_one(fits[other], fit):
                raise ValueError(f"{other!r} and {label!r} are the same model. List it once.")
        alike.append(label)


def _are_one(a: FittedModel, b: FittedModel) -> bool:
    """Two optimisers agree on a maximum to many more digits than on where it is."""
    differ = (a.kind, a.family_names) != (b.kind, b.family_names)
    if (a.origin or b.origin) and differ and a.family_names:
        return False  # two families can end at one boundary, as at a Poisson
    first, second = (fit.params[np.argsort(fit.names)] for fit in (a, b))
    if a.no_likelihood or b.no_likelihood:
        return a.kind == b.kind and same(first, second)
    return abs(a.llf - b.llf) <= 1e-11 * abs(a.llf) and np.allclose(first, second, 1e-2, 1e-6)
