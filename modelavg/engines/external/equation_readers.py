"""Readers for statsmodels' models of counts, and those of several equations."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.frames import floats
from modelavg.distributions.base import Distribution, ZeroPart
from modelavg.distributions.beta import BetaDistribution
from modelavg.distributions.categorical import (
    CumulativeLinkDistribution,
    LevelsDistribution,
    MultinomialLogit,
)
from modelavg.distributions.links import Link, Log, Logit, as_link
from modelavg.distributions.negative_binomial import (
    FixedAlphaDistribution,
    NegativeBinomialDistribution,
)
from modelavg.distributions.poisson import PoissonDistribution
from modelavg.distributions.wrappers import Inflated, Truncated
from modelavg.engines.estimates import PredictionRows
from modelavg.engines.external.record import FittedModel, Regressor, same
from modelavg.engines.external.regression_readers import (
    DENSITY,
    PROBABILITY,
    generalized_linear,
    regression,
    responding,
)
from modelavg.engines.external.responses import OwnPredictions
from modelavg.engines.external.statsmodels_parts import estimates_of
from modelavg.engines.predictor_scale import PredictorScale


def count(results: Any) -> FittedModel:
    model, kind = results.model, type(results.model).__name__
    variant = getattr(model, "loglike_method", "")
    if kind == "NegativeBinomialP":
        variant = f"p={model.parameterization:g}"
    elif kind == "GeneralizedPoisson":  # which keeps one less than it was given
        variant = f"p={model.parameterization + 1:g}"
    if kind == "Poisson":
        fit = generalized_linear(results, PoissonDistribution())
    elif variant == "geometric":
        fit = generalized_linear(results, FixedAlphaDistribution())
    elif kind.startswith("NegativeBinomial") and variant in ("nb1", "p=1"):
        scale = 1 + float(np.asarray(results.params)[-1])
        fit = replace(generalized_linear(results, PoissonDistribution()), scale=scale, is_glm=False)
    else:
        fit = _counts(regression(results), {"exog": slice(None)})
    if hasattr(model, "truncation"):
        fit = replace(fit, form={**fit.form, "truncations": model.truncation})
    return fit if variant in ("", "nb2") else replace(fit, kind=f"{kind}, {variant}")


def _count_distribution(model: Any) -> Distribution | None:
    """Ours for a statsmodels model of counts, if we have it."""
    kind = type(model).__name__
    if (inner := getattr(model, "model_main", None)) is None:
        is_p2 = kind == "NegativeBinomialP" and model.parameterization == 2
        if is_p2 or getattr(model, "loglike_method", "") == "nb2":
            return NegativeBinomialDistribution()
        return PoissonDistribution() if kind == "Poisson" else None
    if (distribution := _count_distribution(inner)) is None:
        return None
    if kind.startswith("TruncatedLF"):
        return Truncated(distribution, model.truncation)
    return Inflated(distribution) if getattr(model, "inflation", "") == "logit" else None


def _counts(fit: FittedModel, blocks: dict[str, slice], order: Any = slice(None)) -> FittedModel:
    """`blocks` cuts the regressors into statsmodels' arguments, and `order` puts the parameters
    in its order. It predicts for us only where we lack the distribution."""
    fit = replace(fit, llf=float(fit.results.llf), conditions=PROBABILITY, scale=1.0)
    if (distribution := _count_distribution(fit.model)) is None:
        response = OwnPredictions(
            Log(), partial(_own_counts, fit.model, len(fit.names), blocks, order)
        )
        return replace(fit, response=response, link=Log(), predictor_scale=PredictorScale.LOG_RATE)
    coefficients, alpha = np.split(np.arange(len(fit.params)), [len(fit.names)])
    places = {"mu": coefficients[blocks["exog"]], "alpha": alpha}
    places["pi"] = coefficients[blocks.get("exog_infl", slice(0))]
    return responding(fit, distribution, *(places[name] for name in distribution.parameters))


def _own_counts(
    model: Any,
    width: int,
    blocks: dict[str, slice],
    order: Any,
    which: str,
    params: Array,
    rows: PredictionRows,
) -> Array:
    arguments = {name: rows.exog[:, :width][:, part] for name, part in blocks.items()}
    arguments |= {"offset": rows.offset} if rows.offset.any() else {}
    return model.predict(params[order], which=which, **arguments)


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
        sources = [name for name in (label, *known) if name in known and same(values, known[name])]
        if not np.ptp(values):
            sources = [label if is_named else "const"]
        source = sources[0] if sources else label if is_named and label not in known else None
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
        params=np.array(first.results.params, float),
        cov=np.array(first.results.cov_params(), float),
    )


def zero_inflated(results: Any) -> FittedModel:
    model, main = results.model, regression(results)
    width, labels = model.k_inflate, list(map(str, model.exog_names))
    given = [label.removeprefix("inflate_") for label in labels[:width]]
    zeros = _equation(main, "inflate_", model.exog_infl, given)
    fit = _joined(zeros, main, labels[width + len(main.names) :])
    fit = replace(fit, form={**fit.form, "links for the extra zeros": model.inflation})
    fit = _counts(fit, {"exog_infl": slice(width), "exog": slice(width, None)})
    # Each equation has a scale of its own.
    return replace(fit, predictor_scale=PredictorScale.UNKNOWN, zero_part=ZeroPart.INFLATION)


def hurdle(results: Any) -> FittedModel:
    model, main = results.model, regression(results)
    width, positions = len(main.names), np.arange(len(results.params))
    is_alpha = np.array([str(name).endswith("alpha") for name in model.exog_names])
    alphas = [name for name, mark in zip(model.exog_names, is_alpha) if mark]
    fit = _joined(_equation(main, "zm_", model.exog, main.names), main, alphas)
    order = np.append(positions[~is_alpha], positions[is_alpha])
    fit = replace(fit, params=fit.params[order], cov=fit.cov[np.ix_(order, order)])
    fit = _counts(fit, {"exog": slice(width, None)}, np.argsort(order))
    return replace(fit, predictor_scale=PredictorScale.UNKNOWN, zero_part=ZeroPart.HURDLE)


@dataclass(frozen=True)
class BetaWithPrecision(BetaDistribution):
    """The precision has a regression too."""

    precision_link: Link = Log()
    equations = "mu", "phi"

    @property
    def parameters(self) -> Mapping[str, Link]:  # type: ignore[override]
        return {"mu": self.mean_link, "phi": self.precision_link}


def beta(results: Any) -> FittedModel:
    model, main = results.model, regression(results)
    given = [str(label).removeprefix("precision").removeprefix("-") for label in main.family_names]
    fit = _joined(main, _equation(main, "precision-", model.exog_precision, given), [])
    distribution = BetaWithPrecision(as_link(model.link), as_link(model.link_precision))
    return replace(
        responding(fit, distribution, *np.split(np.arange(len(fit.names)), [len(main.names)])),
        llf=float(results.llf),
        form={**fit.form, "links for the precision": distribution.precision_link.name},
        conditions=DENSITY,
        scale=1.0,
        predictor_scale=PredictorScale.UNKNOWN,
    )


def _categorical(fit: FittedModel, distribution: LevelsDistribution, places: Any) -> FittedModel:
    return replace(
        responding(fit, distribution, *places),
        llf=float(fit.results.llf),
        form={"kinds": distribution.title, "levels": list(distribution.levels)},
        link=Logit(),
        levels=pd.Index(distribution.levels),
    )


class LatentError(NamedTuple):
    """A SciPy distribution, with as much of a `CDFLink` as prediction needs."""

    distr: Any

    @property
    def name(self) -> str:
        name = getattr(self.distr, "name", "link")
        return {"logistic": "logit", "norm": "probit"}.get(name, name)

    def latent(self, x: Array) -> tuple[Array, Array, Array, None]:
        return self.distr.cdf(x), self.distr.sf(x), self.distr.pdf(x), None


def ordinal(results: Any) -> FittedModel:
    """statsmodels estimates the first cut point and the logs of the steps. These are the points."""
    model, fit = results.model, regression(results)
    width, jacobian = len(fit.names), np.eye(len(fit.params))
    steps = np.append(1.0, np.exp(fit.params[width + 1 :]))
    jacobian[width:, width:] = np.tril(np.tile(steps, (len(steps), 1)))
    params = np.append(fit.params[:width], model.transform_threshold_params(fit.params)[1:-1])
    fit = replace(fit, params=params, cov=jacobian @ fit.cov @ jacobian.T)
    error: Any = LatentError(model.distr)
    distribution = CumulativeLinkDistribution(tuple(model.labels), error)
    return _categorical(fit, distribution, [range(width), *range(width, len(params))])


def multinomial(results: Any) -> FittedModel:
    one, levels = regression(results), tuple(results.model._ynames_map.values())
    regressors = {f"{level}: {n}": one.regressors[n] for level in levels[1:] for n in one.names}
    fit = estimates_of(results, list(regressors))
    fit = replace(fit, terms=one.terms * len(levels[1:]), regressors=regressors)
    places = np.arange(len(regressors)).reshape(len(levels) - 1, -1)
    return _categorical(fit, MultinomialLogit(levels), places)
