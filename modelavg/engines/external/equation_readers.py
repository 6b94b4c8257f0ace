"""Readers for statsmodels' regressions of two equations, or of one for each level."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.frames import floats
from modelavg.engines.external.record import FittedModel, Regressor, same
from modelavg.engines.external.regression_readers import DENSITY, families, predicting, regression
from modelavg.engines.external.statsmodels_parts import estimates_of
from modelavg.engines.predictor_scale import PredictorScale


def _equation(fit: FittedModel, prefix: str, matrix: Array, given: list[str]) -> FittedModel:
    """The names, terms and regressors of a second equation, whose columns statsmodels knows only
    as a matrix, and by the names `given`. Each is sought among the regressors and in the data."""
    known = {name: regressor.values for name, regressor in fit.regressors.items()}
    if (frame := fit.frame) is not None:
        numbers = frame.select_dtypes(["number", "bool"]).items()
        known = {str(name): floats(column) for name, column in numbers} | known
    regressors = {}
    for label, values in zip(given, np.asarray(matrix, float).T):
        is_named = not re.fullmatch(r"x\d+|-?\d*", label)
        found = [name for name in (label, *known) if name in known and same(values, known[name])]
        if not np.ptp(values):
            found = [label if is_named else "const"]
        source = found[0] if found else label if is_named and label not in known else None
        regressors[prefix + (label if is_named else source or label)] = Regressor(source, values)
    terms = [
        re.sub(r"\[[^\]]*\]", "", name) if np.ptp(regressor.values) else ""
        for name, regressor in regressors.items()
    ]
    return replace(fit, names=list(regressors), terms=terms, regressors=regressors)


def _joined(first: FittedModel, second: FittedModel, family_names: list[str]) -> FittedModel:
    """Two equations of one fit, in the order of its parameters."""
    return replace(
        first,
        names=first.names + second.names,
        terms=first.terms + second.terms,
        regressors={**first.regressors, **second.regressors},
        family_names=tuple(family_names),
        predictor_scale=PredictorScale.UNKNOWN,  # each equation has its own
        params=np.array(first.results.params, float),
        cov=np.array(first.results.cov_params(), float),
    )


def zero_inflated(results: Any) -> FittedModel:
    model, main = results.model, regression(results, families().links.Log())
    width, labels = model.k_inflate, list(map(str, model.exog_names))
    given = [label.removeprefix("inflate_") for label in labels[:width]]
    zeros = _equation(main, "inflate_", model.exog_infl, given)
    fit = _joined(zeros, main, labels[width + len(main.names) :])
    fit = replace(fit, form={**fit.form, "links for the extra zeros": model.inflation})
    return predicting(fit, {"exog_infl": slice(width), "exog": slice(width, None)})


def hurdle(results: Any) -> FittedModel:
    model, main = results.model, regression(results, families().links.Log())
    width, positions = len(main.names), np.arange(len(results.params))
    is_alpha = np.array([str(name).endswith("alpha") for name in model.exog_names])
    alphas = [name for name, mark in zip(model.exog_names, is_alpha) if mark]
    fit = _joined(_equation(main, "zm_", model.exog, main.names), main, alphas)
    order = np.append(positions[~is_alpha], positions[is_alpha])
    fit = replace(fit, params=fit.params[order], cov=fit.cov[np.ix_(order, order)])
    return predicting(fit, {"exog": slice(width, None)}, np.argsort(order))


def beta(results: Any) -> FittedModel:
    model, main = results.model, regression(results, results.model.link)
    width = len(main.names)
    given = [str(label).removeprefix("precision").removeprefix("-") for label in main.family_names]
    fit = _joined(main, _equation(main, "precision-", model.exog_precision, given), [])
    fit = predicting(fit, {"exog": slice(width), "exog_precision": slice(width, None)})
    form = {**fit.form, "links for the precision": type(model.link_precision).__name__}
    return replace(fit, form=form, conditions=DENSITY)


def _categorical(fit: FittedModel, kind: str, levels: Any, predict: Any) -> FittedModel:
    is_logit = kind in ("multinomial", "cumulative logistic")
    return replace(
        fit,
        llf=float(fit.results.llf),
        form={"kinds": kind, "levels": list(levels)},
        link=families().links.Logit(),
        predictor_scale=PredictorScale.LOG_ODDS if is_logit else PredictorScale.OTHER,
        predict=predict,
        levels=pd.Index(levels),
    )


def ordinal(results: Any) -> FittedModel:
    """statsmodels estimates the first cut point and the logs of the steps. These are the points."""
    model, fit = results.model, regression(results, None)
    width, jacobian = len(fit.names), np.eye(len(fit.params))
    steps = np.append(1.0, np.exp(fit.params[width + 1 :]))
    jacobian[width:, width:] = np.tril(np.tile(steps, (len(steps), 1)))
    params = np.append(fit.params[:width], model.transform_threshold_params(fit.params)[1:-1])
    fit = replace(fit, params=params, cov=jacobian @ fit.cov @ jacobian.T)
    kind = f"cumulative {getattr(model.distr, 'name', 'link')}"
    return _categorical(fit, kind, model.labels, partial(_cumulative_link, model.distr))


def _cumulative_link(distr: Any, which: str, params: Array, exog: Array, offset: Array) -> Array:
    linear = exog @ params[: exog.shape[1]] + offset
    below = distr.cdf(params[exog.shape[1] :] - linear[:, None])
    return linear if which == "linear" else np.diff(below, axis=1, prepend=0, append=1)


def multinomial(results: Any) -> FittedModel:
    one, levels = regression(results, None), list(results.model._ynames_map.values())
    regressors = {f"{level}: {n}": one.regressors[n] for level in levels[1:] for n in one.names}
    fit = estimates_of(results, list(regressors))
    fit = replace(fit, terms=one.terms * len(levels[1:]), regressors=regressors)
    return _categorical(fit, "multinomial", levels, partial(_softmax, len(levels) - 1))


def _softmax(equations: int, which: str, params: Array, exog: Array, offset: Array) -> Array:
    from scipy.special import softmax

    linear = np.pad((exog * params).reshape(len(exog), equations, -1).sum(axis=2), ((0, 0), (1, 0)))
    return linear if which == "linear" else softmax(linear, axis=1)
