"""The labelled tables of models and terms."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.term_groups import TermGroups
from modelavg.exceptions import listing
from modelavg.methods.criteria import CRITERIA
from modelavg.results.estimates import AveragedEstimates
from modelavg.search.weights import RankedModels

#: A kept term with more columns than this is one line in a summary, and none in a plot.
FOLDED = 20
#: What stands in for R-squared outside least squares, as a report's header calls it.
FIT_MEASURES = {
    "prsquared": "McFadden R-squared",
    "rsquared_marginal": "Marginal R-squared",
    "rsquared_conditional": "Conditional R-squared",
    "tau2": "tau-squared",
    "i2": "I-squared",
}


def listed(average: AveragedEstimates) -> RankedModels:
    """The models that `weights` shows."""
    ranked = average.weights.listed.retained
    if average.weights.ordered:
        return ranked
    return ranked[
        np.isfinite(ranked.delta) if average.weighting.lists_underflow else ranked.weights > 0
    ]


def heaviest(average: AveragedEstimates, count: int) -> RankedModels:
    ranked = average.weights.proven.retained
    best = ranked[np.argsort(-ranked.weights, kind="stable")[:count]]
    return best[best.weights > 0]


def model_index(term_groups: TermGroups, ranked: RankedModels) -> pd.Index:
    return pd.Index(term_groups.labels(ranked.models), name="model")


def label_of_terms(term_groups: TermGroups, terms: Iterable[str]) -> str:
    """The label of the model with these terms. Kept ones may be among them."""
    formula, where = term_groups.layout.formula, term_groups.by_term()
    names = {formula.terms[j].name for j in formula.find(list(map(str, terms)), "submodel")}
    members = np.isin(np.arange(len(term_groups)), [where.get(name, -1) for name in names])
    entering = (name for name, group in where.items() if group >= 0 and members[group])
    if absent := [name for name in entering if name not in names]:
        raise ValueError(f"Those terms enter only together with {listing(absent)}. Add that too.")
    return term_groups.labels(term_groups.models(members[None]))[0]


def model_table(
    average: AveragedEstimates, term_groups: TermGroups, ranked: RankedModels
) -> pd.DataFrame:
    fitter, models, criteria = average.fitter, ranked.models, average.weighting.criteria
    n_params, llf = fitter.n_params(models), fitter.loglike(models)
    columns = {"terms": term_groups.term_names(models), "size": models.sizes, "n_params": n_params}
    figures = {**fitter.statistics(models), "prsquared": mcfadden(average, llf), "llf": llf}
    figures |= {name: criteria.value(name, fitter, n_params, llf) for name in CRITERIA}
    columns |= {name: values for name, values in figures.items() if not np.isnan(values).all()}
    columns |= {"weight": ranked.weights, "cum_weight": _cumulative(ranked.weights)}
    by_method = ranked.columns
    if "log_prior" not in by_method:
        columns |= by_method
    elif average.weighting.has_prior:
        prior = np.exp(by_method["log_prior"])
        columns |= {
            "delta": by_method["delta"],
            "prior": prior,
            "log_marginal": by_method["log_marginal"],
        }
    columns |= {name: compute(models) for name, compute in average.weighting.statistics.items()}
    return pd.DataFrame(columns, model_index(term_groups, ranked))


def mcfadden(average: AveragedEstimates, llf: Array) -> Array:
    return 1 - llf / average.null_llf


def fit_measures(average: AveragedEstimates) -> dict[str, float]:
    """Those of `FIT_MEASURES` that the models have, each as its weighted mean over them."""
    if not average.weighting.has_models:
        return {}
    fitter, (models, weights) = average.fitter, average.weights.support
    models, weights = models[weights > 1e-14], weights[weights > 1e-14]
    figures = fitter.shares_of_variance(models)
    if not np.isnan(average.null_llf):
        figures = {"prsquared": mcfadden(average, fitter.loglike(models))}
    return {name: float(weights @ figures[name]) for name in FIT_MEASURES if name in figures}


def _cumulative(weights: Array) -> Array:
    """Each model's weight with that of all the heavier ones, in whatever order they are listed."""
    order = np.argsort(-weights, kind="stable")
    return np.cumsum(weights[order])[np.argsort(order)]


def by_term(term_groups: TermGroups, values: Array, kept: float) -> pd.Series:
    """Values by term group as values by term."""
    where = term_groups.by_term()
    index = pd.Index(list(where), name="term", dtype=None if where else object)
    return pd.Series(np.append(values, kept)[list(where.values())], index)


def folds(average: AveragedEstimates) -> list[str]:
    """For each coefficient, the line that it is folded into, or "".

    Kept columns named as by ``get_dummies`` (firm_1, firm_2, ...) count as one term, ``firm_*``.
    """
    fitter = average.fitter
    groups = [
        re.sub(r"(?<=.)_[^_]+$", "_*", name) if name == term else term
        for name, term in zip(fitter.names, fitter.coefficient_terms)
    ]
    counts = Counter(group for group, kept in zip(groups, fitter.kept_mask) if kept)
    return [g if kept and counts[g] > FOLDED else "" for g, kept in zip(groups, fitter.kept_mask)]
