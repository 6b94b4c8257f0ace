"""The notes under the report of a fit: in plain words, what its figures are."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from modelavg.candidates.base import Space
from modelavg.results import intervals
from modelavg.results.coefficient_tables import FULL, CoefficientTables
from modelavg.results.estimates import AveragedEstimates

#: What each column of the table of models means, where its heading does not say.
_COLUMNS = {
    "size": "size counts the optional terms",
    "params": "params counts the coefficients",
    "delta": "delta is -2 log(weight / largest weight)",
    "log BF": "log BF is the log Bayes factor against the model with no term under the g-prior",
    "Cp": "Cp is the model's residual sum of squares plus twice the error variance for each "
    "coefficient",
    "LOO error": "LOO error is the model's sum of squared leave-one-out errors",
    "CV error": "CV error is the model's own loss out of fold",
    "FIC": "FIC is n times the squared distance of the focus from the full model's estimate, plus "
    "2n times its variance",
    "focus MSE": "focus MSE is the criterion with all the weight on that model",
    "Wald": "Wald is the full model's statistic for the columns that the model leaves out",
}
_SEARCHES = {
    "branch-and-bound": "Branch and bound proved that no other candidate is better.",
    "local": "The weights come from a local search, and are not proven optimal.",
}


def on_estimates(average: AveragedEstimates, conditional: bool, rsquared: float) -> str:
    """Which weights and errors the table of coefficients shows."""
    weighting, cov_type = average.weighting, average.fitter.covariance.kind
    sentences = [
        weighting.explanation,
        "Each coefficient is averaged over the models that hold it."
        if conditional
        else "A coefficient is 0 in a model without it.",
        "The squared standard error is the variance within models"
        + f" ({cov_type})" * (cov_type != "nonrobust")
        + " plus that between them"
        + (", which is the posterior variance." if weighting.posterior else "."),
        "Inclusion is the weight of the models that hold the term.",
    ]
    if not weighting.has_models:
        del sentences[1:]
    if not (average.fitter.is_linear or pd.isna(rsquared)):
        sentences.append("R-squared is 1 - SSR/TSS, on the scale of the response.")
    if conditional and (average.inclusion == 0).any():
        sentences.append("Where those have no weight, the figures are nan.")
    return " ".join(sentences)


def on_intervals(coefficients: CoefficientTables, printed: Sequence[str]) -> str:
    """Whose intervals the `printed` columns hold, and how far they can be trusted."""
    average, sentences = coefficients.average, []
    mixture = "lower" in printed or "upper" in printed
    if mixture and average.weighting.posterior:
        over = "the models that hold the term"
        if not coefficients.conditional:
            over = f"all models, with its mass at {coefficients.scale.no_effect}"
        sentences.append(f"The intervals are quantiles of the posterior over {over}.")
    elif mixture and average.fitter.has_full:
        sentences.append(
            "The average's intervals are the mixture's quantiles. They may cover less often than "
            "stated, and only the full model's are sure to keep their level."
        )
    elif mixture:
        sentences.append(intervals.NO_FULL_MODEL)
    if "prob_positive" in printed:
        sentences.append(
            f"{coefficients.heading('prob_positive')} is the probability of a positive "
            "coefficient, given that the term is in."
        )
    if set(FULL).intersection(printed):
        sentences.append(
            "The full model holds every term."
            if mixture or "full_lower" not in printed
            else "The intervals are those of the full model, which holds every term, since one "
            "centred on the average can cover too seldom (Hjort and Claeskens 2003)."
        )
        if np.isnan(coefficients.column("full_coef")).any():
            sentences.append("That model cannot identify the coefficients shown as nan.")
    return " ".join(sentences)


def on_models(average: AveragedEstimates, table: pd.DataFrame, kept: Sequence[str]) -> str:
    """What every model holds, and how to read the table of models."""
    own = {"params": " and the family's parameters" * bool(average.fitter.family_names)}
    meanings = [_COLUMNS[name] + own.get(name, "") for name in table if name in _COLUMNS]
    if {"AICc", "QAICc"} & set(table) and average.fitter.n_scale_params:
        meanings.insert(1, "AICc's small-sample term counts the error variance too")
    if (dispersion := average.weighting.criteria.dispersion) is not None and "log-lik" in table:
        meanings.append(f"the criterion divides log-lik by {dispersion:.4g}, and counts that too")
    if "1" in table.index:
        meanings.append("the model labelled 1 has no optional term")
    sentences = [f"In every model: {', '.join(kept)}."] * bool(kept)
    sentences += [f"In the table of models, {'; '.join(meanings)}."] * bool(meanings)
    return " ".join(sentences)


def on_search(average: AveragedEstimates) -> str:
    """Which figures are approximate, if any are."""
    fitter, found = average.fitter, average.weights.proven
    sentences = []
    if not found.complete:
        sentences.append(
            f"The results list the best {len(found.retained.weights):,} models, which hold "
            f"{100 * found.retained.weights.sum():.4g}% of the weight."
        )
    if found.n_proven is not None:
        sentences.append(
            f"The first {found.n_proven:,} are proven to be the best of all."
            if found.n_proven
            else "The listed models are not proven to be the best of all."
        )
    sentences += [_SEARCHES[found.search]] if found.search in _SEARCHES else []
    if found.monte_carlo is not None:
        sentences.append(
            f"{found.monte_carlo.description}, so all averages are approximate. The Monte Carlo "
            f"error of inclusion is at most {found.monte_carlo.inclusion_se.max():.2g}."
        )
    elif found.approximate:
        errors = "robust errors" if fitter.covariance.robust else "errors"
        rough = [errors] * average.estimator.errors_by_model
        rough += ["intervals"] * (average.weighting.posterior or not fitter.has_full)
        sentences.append("Coefficients and inclusion are exact over all the models.")
        if rough:
            sentences.append(
                f"The {' and '.join(rough)} are approximate: a sample stands for the rest."
            )
    return " ".join(sentences)


def from_the_fit(
    average: AveragedEstimates, space: Space, label: Callable[[str], str]
) -> list[str]:
    """What the data, the candidates and the method had to say."""
    terms = space.units.names
    order = f": {', '.join(terms)}.", f": {', '.join(map(label, terms))}."
    return [
        *average.fitter.notes,
        *(note.replace(*order) for note in space.notes),
        *average.weights.proven.notes,
        *average.weighting.notes,
    ]
