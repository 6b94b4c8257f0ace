"""The notes under the report of a fit: in plain words, what its figures are."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from modelavg.candidates.base import Space
from modelavg.report.columns import meanings
from modelavg.results import intervals
from modelavg.results.coefficient_tables import FULL, CoefficientTables
from modelavg.results.estimates import AveragedEstimates
from modelavg.search.weights import ExpansionError

SPREAD = (
    "The spread is the root of the variance within models plus that between them. Under these "
    "weights it can be several times the estimate's sampling deviation, which bootstrap() gives."
)
_RSQUARED = {
    "R-squared": "R-squared is 1 - SSR/TSS, on the scale of the response.",
    "McFadden R-squared": "McFadden's is the models' mean of 1 - log-lik / that with no term.",
    "Marginal R-squared": "The marginal R-squared is the share of the variance that the terms "
    "explain, and the conditional one adds the random effects. Each is a mean over the models.",
    "tau-squared": "tau-squared is the variance of the true effects that the terms leave, and "
    "I-squared its share of a typical estimate's variance. Each is a mean over the models.",
}

_SEARCHES = {
    "branch-and-bound": "Branch and bound proved that no other candidate is better.",
    "local": "The weights come from a local search, and are not proven optimal.",
}


def on_estimates(
    average: AveragedEstimates, conditional: bool, rsquared: Mapping[str, float]
) -> str:
    """Which weights and errors the table of coefficients shows."""
    weighting, cov_type = average.weighting, average.fitter.covariance.kind
    variance = (
        "The squared standard error is the variance within models"
        + (f" ({cov_type})" if cov_type != "nonrobust" else "")
        + " plus that between them"
        + (", which is the posterior variance." if weighting.posterior else ".")
    )
    sentences = [
        weighting.explanation,
        "Each coefficient is averaged over the models that hold it."
        if conditional
        else "A coefficient is 0 in a model without it.",
        variance if weighting.has_standard_errors else SPREAD,
        "Inclusion is the weight of the models that hold the term.",
    ]
    if not weighting.has_models:
        del sentences[1:]
    if not average.fitter.is_linear:
        sentences += [_RSQUARED[heading] for heading in rsquared if heading in _RSQUARED]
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
    elif mixture:
        sentences.append(intervals.mixture_note(average))
    if "prob_positive" in printed:
        sentences.append(
            f"{coefficients.headings()['prob_positive']} is the probability of a positive "
            "coefficient, given that the term is in."
        )
    if set(FULL).intersection(printed):
        sentences.append(
            "The full model holds every term."
            if mixture or "full_lower" not in printed
            else "The intervals are those of the full model, which holds every term, since one "
            "centred on the average can cover too seldom (Hjort and Claeskens 2003)."
        )
        if method := average.fitter.interval_method:
            sentences.append(f"Its figures are by {method}.")
        if np.isnan(coefficients.column("full_coef")).any():
            sentences.append("That model cannot identify the coefficients shown as nan.")
    return " ".join(sentences)


def on_models(average: AveragedEstimates, table: pd.DataFrame, kept: Sequence[str]) -> str:
    """What every model holds, and how to read the table of models."""
    by_column = meanings(table.columns)
    has_family_params = average.fitter.family_names or "family" in average.weighting.statistics
    if "n_params" in by_column and has_family_params:
        by_column["n_params"] += " and the family's parameters"
    clauses = list(by_column.values())
    if "aicc" in table and average.fitter.n_scale_params:
        clauses.insert(1, "AICc's small-sample term counts the error variance too")
    if (dispersion := average.weighting.criteria.dispersion) is not None and "llf" in table:
        clauses.append(f"the criterion divides log-lik by {dispersion:.4g}, and counts that too")
    if "1" in table.index:
        clauses.append("the model labelled 1 has no optional term")
    sentences = [f"In every model: {', '.join(kept)}."] if kept else []
    if clauses:
        sentences.append(f"In the table of models, {'; '.join(clauses)}.")
    return " ".join(sentences)


def on_search(average: AveragedEstimates) -> str:
    """Which figures are approximate, if any are."""
    fitter, weights = average.fitter, average.weights.proven
    sentences = []
    if not weights.complete:
        count = weights.n_listed or len(weights.retained.weights)
        sentences.append(
            f"The results list the best {count:,} models, which hold "
            f"{100 * weights.retained.weights.sum():.4g}% of the weight."
        )
    if weights.n_proven is not None:
        sentences.append(
            f"The first {weights.n_proven:,} are proven to be the best of all."
            if weights.n_proven
            else "The listed models are not proven to be the best of all."
        )
    sentences += [_SEARCHES[weights.search]] if weights.search in _SEARCHES else []
    if weights.monte_carlo is not None:
        sentences.append(
            f"{weights.monte_carlo.description}, so all averages are approximate. The Monte Carlo "
            f"error of inclusion is at most {weights.monte_carlo.inclusion_se.max():.2g}."
        )
    elif (error := weights.expansion) is not None:
        if error.n_approximated or error.n_skipped:
            sentences.append(_on_expansion(error))
        if weights.approximate:
            sentences.append("Predictions take a sample of the lighter models.")
    elif weights.approximate:
        errors = "robust errors" if fitter.covariance.robust else "errors"
        approximate = [errors] if average.estimator.errors_by_model else []
        if intervals.default(average) == "mixture":
            approximate.append("intervals")
        sentences.append("Coefficients and inclusion are exact over all the models.")
        if approximate:
            sentences.append(
                f"The {' and '.join(approximate)} are approximate: a sample stands for the rest."
            )
    return " ".join(sentences)


def _on_expansion(error: ExpansionError) -> str:
    return (
        f"An expansion about the full fit stands for {error.n_approximated:,} candidates, and "
        f"{error.n_skipped:,} of no weight are skipped. By its errors on those fitted exactly, "
        f"inclusion is right to {error.inclusion_error:.1g}, coefficients to "
        f"{error.params_error:.1g} standard errors, and those to {100 * error.bse_error:.1g}%."
    )


def from_the_fit(
    average: AveragedEstimates, space: Space, label: Callable[[str], str]
) -> list[str]:
    """What the data, the candidates and the method had to say."""
    terms = space.term_groups.names
    order = f": {', '.join(terms)}.", f": {', '.join(map(label, terms))}."
    return [
        *average.fitter.notes,
        *(note.replace(*order) for note in space.notes),
        *average.weights.proven.notes,
        *average.weighting.notes,
    ]
