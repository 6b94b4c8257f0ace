"""Whether fits can be compared, and which of their coefficients are the same."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from modelavg._typing import Array
from modelavg.families.fitted.reading import FittedModel

_ONE_SAMPLE = (
    "Likelihoods compare only on one sample: drop the rows with a missing value in any model's "
    "variables before fitting, and keep the rows in one order."
)


def same(first: Array, second: Array) -> bool:
    """Equal but for rounding, in any units."""
    slack = 1e-12 * np.max(abs(first), initial=0, where=np.isfinite(first))
    return first.shape == second.shape and np.allclose(first, second, 0, slack, equal_nan=True)


def check_comparable(fits: Mapping[str, FittedModel]) -> None:
    (label, first), *others = fits.items()
    for other, fit in others:
        if reason := _kinds(first, fit) or _samples(first, fit) or _likelihoods(first, fit):
            raise ValueError(f"{label!r} and {other!r} cannot be averaged: {reason}")


def _kinds(a: FittedModel, b: FittedModel) -> str | None:
    if (a.family is None) != (b.family is None):
        return (
            f"one is a time-series model and one is not ({a.kind} and {b.kind}). Fit the "
            "regression as an ARIMA of order (0, 0, 0) with `exog`."
        )
    if a.family is None and _differencing(a) != _differencing(b):
        return (
            f"they are differenced differently ({_differencing(a)} and {_differencing(b)}), so "
            "their likelihoods are of different series. Choose the differencing first, or combine "
            "their forecasts with ForecastCombination."
        )
    return None


def _differencing(fit: FittedModel) -> str:
    _, seasonal, _, period = fit.model.seasonal_order
    return f"d={fit.model.order[1]}" + (f", D={seasonal} at lag {period}" if seasonal else "")


def _samples(first: FittedModel, second: FittedModel) -> str | None:
    a, b = first.sample, second.sample
    if len(a.endog) != len(b.endog):
        return f"their samples have {len(a.endog):,} and {len(b.endog):,} rows. {_ONE_SAMPLE}"
    if a.index is not None and b.index is not None and not a.index.equals(b.index):
        return f"their samples have different row labels. {_ONE_SAMPLE}"
    if not (same(a.endog, b.endog) and same(a.trials, b.trials)):
        return (
            f"their responses, {a.response!r} and {b.response!r}, have different values. Give "
            "every model the same response, on the same scale."
        )
    if not (same(a.precision, b.precision) and same(a.frequency, b.frequency)):
        return "they weight the rows differently. Give every model the same weights."
    if not same(a.offset, b.offset):
        return "their offsets or exposures differ. Give every model the same one."
    return None


def _likelihoods(a: FittedModel, b: FittedModel) -> str | None:
    if a.family is None:
        starts = [(f.results.loglikelihood_burn, f.results.nobs_diffuse) for f in (a, b)]
        if starts[0] == starts[1]:
            return None
        return (
            "their likelihoods treat the first periods differently (skipped and diffuse: "
            f"{starts[0]} and {starts[1]}). Fit both with enforce_stationarity=True and the same "
            "use_exact_diffuse, or with one loglikelihood_burn."
        )
    probe = np.array([0.1, 0.4, 0.8])
    if not np.allclose(a.family.link(probe), b.family.link(probe)):
        links = " and ".join(type(fit.family.link).__name__.lower() for fit in (a, b))
        return f"their links differ ({links}), so their coefficients are on different scales."
    if a.scaled != b.scaled:
        return (
            f"one's likelihood is a density and the other's a probability ({a.kind}; {b.kind}). "
            "Use families of one sort."
        )
    return None


def matched(fits: Mapping[str, FittedModel]) -> dict[str, FittedModel]:
    """The same fits, with one name for each coefficient and term."""
    spelt: dict[object, str] = {}
    terms: dict[object, str] = {}
    seen: dict[str, tuple[str, Array]] = {}
    renamed = {}
    for label, fit in fits.items():
        # An ARIMA's `const` is a mean, and a SARIMAX's `intercept` is not.
        keys = ["Intercept" if name == "const" else name for name in fit.names]
        names = [spelt.setdefault(_key(key), name) for key, name in zip(keys, fit.names)]
        if len(set(names)) < len(names):
            names = fit.names
        columns = fit.columns
        for name, own in zip(names, fit.names):
            if own in columns:
                other, values = seen.setdefault(name, (label, columns[own]))
                if not same(values, columns[own]):
                    raise ValueError(
                        f"{name!r} is a different column in {other!r} and {label!r}, so its "
                        "coefficients cannot be averaged. Fit the models from formulas or data "
                        "frames in which each variable has a name of its own."
                    )
        owners = [terms.setdefault(_key(term), term) for term in fit.terms]
        renamed[label] = replace(fit, names=names, terms=owners)
    _check_codings(renamed)
    _check_distinct(renamed)
    return renamed


def _key(name: str) -> tuple[str, ...]:
    return tuple(sorted(name.split(":")))


def _check_codings(fits: Mapping[str, FittedModel]) -> None:
    """A level's column is the same under two reference levels, but its coefficient is not."""
    seen: dict[tuple[str, str], tuple[str, set[str]]] = {}
    for label, fit in fits.items():
        by_term: dict[str, set[str]] = {}
        for name, term in zip(fit.names, fit.terms):
            by_term.setdefault(term, set()).add(name)
        for name, term in zip(fit.names, fit.terms):
            other, columns = seen.setdefault((term, name), (label, by_term[term]))
            if columns != by_term[term]:
                raise ValueError(
                    f"{term!r} is coded differently in {other!r} and {label!r}, so {name!r} has "
                    "two meanings. Give it the same levels, in the same order, in every model."
                )


def _check_distinct(fits: Mapping[str, FittedModel]) -> None:
    seen: dict[object, list[str]] = {}
    for label, fit in fits.items():
        alike = seen.setdefault((frozenset(fit.names), fit.n_params), [])
        for other in alike:
            if abs(fits[other].llf - fit.llf) <= 1e-11 * abs(fit.llf):
                raise ValueError(f"{other!r} and {label!r} are the same model. List it once.")
        alike.append(label)
