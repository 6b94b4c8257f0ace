"""What goes into the report of a fit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from modelavg.candidates.base import Space
from modelavg.exceptions import big_number, check_between, check_count, check_flag, read_choices
from modelavg.methods.criteria import CRITERIA
from modelavg.report import Summary, Table, build_table
from modelavg.results import intervals, naming, notes, tables, treatment
from modelavg.results.coefficient_scale import CoefficientScale
from modelavg.results.coefficient_tables import (
    AVERAGE,
    FULL,
    MIXTURE,
    ON_MODELS,
    CoefficientTables,
    ordered_rows,
)
from modelavg.results.estimates import AveragedEstimates

Label = Callable[[str], str]

BLOCKS = ("header", "treatment", "coefficients", "intervals", "family_params", "models", "notes")

_GIVEN = ", given that the term is in"
_SPELT_OUT = 6  # a nested model with more terms is named by its first and last


def _gap(gap: float, criterion: float) -> str | float:
    """A gap in the last digits differs between machines, and looks large when y is."""
    if gap <= 1e-10 * abs(criterion):
        return "0 to rounding"
    return f"{gap:.1g}" if np.isfinite(gap) else np.nan


def _facts(
    average: AveragedEstimates, space: Space, rsquared: Mapping[str, float], response: str
) -> list[tuple[str, Any]]:
    fitter, weighting, weights = average.fitter, average.weighting, average.weights
    numbers = (
        # The intercept alone leaves 1e-16.
        *((heading, round(value, 12)) for heading, value in rsquared.items()),
        ("Criterion", weights.criterion),
        ("Optimality gap", _gap(weights.gap, weights.criterion)),
        ("Error variance", np.nan if weighting.sigma2 is None else weighting.sigma2),
    )
    models: list[tuple[str, Any]] = []
    if weighting.has_models:
        models = [
            ("Candidates", space.title),
            ("No. Models", big_number(weights.n_models)),
            ("Mean model size", f"{weights.mean_size:.2f}"),
        ]
    return [
        ("Dep. Variable", response),
        ("Model", fitter.title),
        ("Weights", weighting.title),
        *weighting.facts,
        ("Covariance", weighting.covariance_name),
        *([] if np.isnan(fitter.nobs) else [("No. Observations", fitter.nobs)]),
        *fitter.covariance.facts,
        *fitter.facts,
        *models,
        *((name, value) for name, value in numbers if not pd.isna(value)),
    ]


def _interval_columns(average: AveragedEstimates, alpha: float) -> tuple[str, ...]:
    return FULL if intervals.choose(average, alpha, None) == "full-model" else MIXTURE


def _intervals(coefficients: CoefficientTables, columns: tuple[str, ...]) -> Table:
    level = f"{100 * (1 - coefficients.alpha):g}%"
    if columns == FULL:
        return coefficients.table(f"Full model, with {level} confidence intervals", FULL, full="")
    kind = intervals.mixture_name(coefficients.average)
    given = _GIVEN if coefficients.conditional else ""
    return coefficients.table(f"{level} {kind} intervals{given}", MIXTURE)


def _family_params(average: AveragedEstimates, label: Label) -> Table:
    estimate, names = average.family_params, list(map(label, average.fitter.family_names))
    return build_table(
        pd.DataFrame({"coef": estimate.mean, "std_err": estimate.se}, names),
        "Averaged parameters of the family",
        legible=estimate.se[estimate.se > 1e-4 * estimate.se.max()],
        headings={"std_err": average.error_heading},
    )


def _heaviest(average: AveragedEstimates, space: Space, top: int, label: Label) -> pd.DataFrame:
    best, weighting = tables.heaviest(average, top), average.weighting
    table = tables.model_table(average, space.term_groups, best)
    if best.models.labels is not None:
        names = list(map(label, table.index))
    else:
        names = [" + ".join(map(label, terms)) or "1" for terms in table["terms"]]
        if best.models.nesting is not None:  # a note gives the whole order
            term_groups = list(map(label, space.term_groups.names))
            names = [
                f"{term_groups[0]} + ... + {term_groups[size - 1]}" if size > _SPELT_OUT else name
                for name, size in zip(names, table["size"])
            ]
    swap = {"rsquared": "rsquared_marginal"} if "rsquared_marginal" in table else {}
    shown = [swap.get(name, name) for name in weighting.columns]
    return table.filter([*shown, "weight"]).set_axis(names)


def _models(average: AveragedEstimates, heaviest: pd.DataFrame) -> Table:
    return build_table(
        heaviest,
        "Heaviest models",
        headings={name: average.weighting.criteria.title(name) for name in CRITERIA},
        shares=["weight"] if heaviest["weight"].max() >= 0.005 else [],
    )


def _families(average: AveragedEstimates) -> Table:
    ranked = tables.listed(average)
    weights = pd.Series(ranked.weights).groupby(
        average.weighting.statistics["family"](ranked.models), sort=False
    )
    totals = pd.DataFrame({"models": weights.size(), "weight": weights.sum()})
    return build_table(totals, "Weight of each family", shares=["weight"])


def _kept(average: AveragedEstimates, space: Space) -> list[str]:
    """The terms in every model, folded as in the table."""
    folds = dict(zip(average.fitter.coefficient_terms, tables.folds(average)))
    kept = [name for name, term_group in space.term_groups.by_term().items() if term_group < 0]
    return list(dict.fromkeys(folds.get(name) or name for name in kept))


def summarise(
    average: AveragedEstimates,
    space: Space,
    rsquared: Mapping[str, float],
    *,
    alpha: float,
    digits: int,
    labels: Mapping[str, str] | None,
    order: Any,
    top: int,
    conditional: bool,
    scale: CoefficientScale,
    columns: Any,
    blocks: Any,
) -> Summary:
    check_between("alpha", alpha, 0, 1)
    check_count("top", top, 0)
    check_flag("conditional", conditional)
    blocks = read_choices("blocks", BLOCKS if blocks is None else blocks, BLOCKS)
    if columns is not None and "coefficients" not in blocks:
        raise ValueError("columns is for the block 'coefficients', which blocks leaves out.")
    has_models = average.weighting.has_models
    usual = AVERAGE if has_models else tuple(c for c in AVERAGE if c not in ON_MODELS)
    columns = read_choices(
        "columns", usual if columns is None else columns, AVERAGE + MIXTURE + FULL
    )
    if conditional or set(columns) & set(ON_MODELS):
        average.weights.require_models()
    names, conditional = naming.checked_labels(labels, average), bool(conditional)

    def label(name: str) -> str:
        return names.get(name, name)

    rows = ordered_rows(average, names, order, scale)
    coefficients = CoefficientTables(average, rows, scale, alpha, conditional)
    body, printed, models = [], [], pd.DataFrame()
    has_treatment = "treatment" in blocks and average.weighting.confounding is not None
    if has_treatment:
        body.append(treatment.summary_table(average, alpha, scale, names))
    if "coefficients" in blocks:
        given = _GIVEN if conditional else ""
        body.append(coefficients.table(f"Averaged coefficients{given}", columns))
        printed += columns
    if "intervals" in blocks:
        ends = _interval_columns(average, alpha)
        body.append(_intervals(coefficients, ends))
        printed += ends
    if "family_params" in blocks and average.fitter.family_names:
        body.append(_family_params(average, label))
    if "models" in blocks and top and has_models:
        models = _heaviest(average, space, top, label)
        body.append(_models(average, models))
        if "family" in average.weighting.statistics:
            body.append(_families(average))
    under = [
        treatment.interval_note(average) if has_treatment else "",
        notes.on_estimates(average, conditional, rsquared if "header" in blocks else {}),
        scale.note,
        notes.on_intervals(coefficients, printed),
        notes.on_models(average, models, list(map(label, _kept(average, space)))),
        notes.on_search(average),
        *notes.from_the_fit(average, space, label),
    ]
    under = under if "notes" in blocks else []
    if "header" not in blocks:
        return Summary("", [], body, under, digits)
    facts = _facts(average, space, rsquared, label(average.fitter.response))
    return Summary("Model Averaging Results", facts, body, under, digits)
