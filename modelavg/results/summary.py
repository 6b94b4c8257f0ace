"""What goes into the report of a fit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from modelavg.candidates.base import Space
from modelavg.exceptions import big_number, check_between, check_count, check_flag, read_choices
from modelavg.methods.criteria import CRITERIA
from modelavg.report import Summary, Table
from modelavg.results import intervals, naming, notes, tables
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

BLOCKS = ("header", "coefficients", "intervals", "family_params", "models", "notes")

_HEADINGS = {
    **{"llf": "log-lik", "n_params": "params"},
    **{"cp": "Cp", "loo": "LOO error", "cv": "CV error", "log_marginal": "log BF"},
    **{"fic": "FIC", "focus_mse": "focus MSE", "wald": "Wald", "rsquared": "R-squared"},
}
_GIVEN = ", given that the term is in"
_SPELT_OUT = 6  # a nested model with more terms is named by its first and last


def _gap(gap: float, criterion: float) -> str | float:
    """A gap in the last digits differs between machines, and looks large when y is."""
    if gap <= 1e-10 * abs(criterion):
        return "0 to rounding"
    return f"{gap:.1g}" if np.isfinite(gap) else np.nan


def _facts(
    average: AveragedEstimates, space: Space, rsquared: float, response: str
) -> list[tuple[str, Any]]:
    fitter, weighting, found = average.fitter, average.weighting, average.weights
    numbers = (
        ("R-squared", round(rsquared, 12)),  # the intercept alone leaves 1e-16
        ("Criterion", found.criterion),
        ("Optimality gap", _gap(found.gap, found.criterion)),
        ("Error variance", np.nan if weighting.sigma2 is None else weighting.sigma2),
    )
    models: list[tuple[str, Any]] = []
    if weighting.has_models:
        models = [
            ("Candidates", space.title),
            ("No. Models", big_number(found.n_models)),
            ("Mean model size", f"{found.mean_size:.2f}"),
        ]
    return [
        ("Dep. Variable", response),
        ("Model", fitter.title),
        ("Weights", weighting.title),
        *weighting.facts,
        ("Covariance", weighting.covariance_name),
        *[("No. Observations", fitter.nobs)] * (not np.isnan(fitter.nobs)),
        *fitter.covariance.facts,
        *fitter.facts,
        *models,
        *((name, value) for name, value in numbers if value == value),
    ]


def _interval_columns(average: AveragedEstimates, alpha: float) -> tuple[str, ...]:
    return FULL if intervals.choose(average, alpha, None) == "full-model" else MIXTURE


def _intervals(coefficients: CoefficientTables, columns: tuple[str, ...]) -> Table:
    level = f"{100 * (1 - coefficients.alpha):g}%"
    if columns == FULL:
        return coefficients.table(f"Full model, with {level} confidence intervals", FULL, full="")
    kind = "credible" if coefficients.average.weighting.posterior else "mixture"
    return coefficients.table(
        f"{level} {kind} intervals" + _GIVEN * coefficients.conditional, MIXTURE
    )


def _family_params(average: AveragedEstimates, label: Label) -> Table:
    own, names = average.family_params, list(map(label, average.fitter.family_names))
    frame = pd.DataFrame({"coef": own.mean, "std err": own.se}, names)
    scales: dict[Any, Any] = {("coef", "std err"): own.se[own.se > 1e-4 * own.se.max()]}
    return Table(frame, "Averaged parameters of the family", scales=scales)


def _heaviest(average: AveragedEstimates, space: Space, top: int, label: Label) -> Table:
    best, weighting = tables.heaviest(average, top), average.weighting
    table = tables.model_table(average, space.units, best)
    if best.models.labels is not None:
        names = list(map(label, table.index))
    else:
        names = [" + ".join(map(label, terms)) or "1" for terms in table["terms"]]
        if best.models.nesting is not None:  # a note gives the whole order
            units = list(map(label, space.units.names))
            names = [
                f"{units[0]} + ... + {units[size - 1]}" if size > _SPELT_OUT else name
                for name, size in zip(names, table["size"])
            ]
    headings = _HEADINGS | {name: weighting.criteria.title(name) for name in CRITERIA}
    shown = table.filter([*weighting.columns, "weight"]).set_axis(names).rename(columns=headings)
    shares = ["R-squared", "delta", "log BF"] + ["weight"] * bool(shown["weight"].max() >= 0.005)
    return Table(shown, "Heaviest models", shares=shares)


def _kept(average: AveragedEstimates, space: Space) -> list[str]:
    """The terms in every model, folded as in the table."""
    folds = dict(zip(average.fitter.coefficient_terms, tables.folds(average)))
    kept = [name for name, unit in space.units.by_term().items() if unit < 0]
    return list(dict.fromkeys(folds.get(name) or name for name in kept))


def summarise(
    average: AveragedEstimates,
    space: Space,
    rsquared: float,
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
    if "coefficients" in blocks:
        body.append(coefficients.table("Averaged coefficients" + _GIVEN * conditional, columns))
        printed += columns
    if "intervals" in blocks:
        ends = _interval_columns(average, alpha)
        body.append(_intervals(coefficients, ends))
        printed += ends
    if "family_params" in blocks and average.fitter.family_names:
        body.append(_family_params(average, label))
    if "models" in blocks and top and has_models:
        body.append(_heaviest(average, space, top, label))
        models = body[-1].frame
    under = [
        notes.on_estimates(average, conditional, rsquared if "header" in blocks else np.nan),
        scale.note,
        notes.on_intervals(coefficients, printed),
        notes.on_models(average, models, list(map(label, _kept(average, space)))),
        notes.on_search(average),
        *notes.from_the_fit(average, space, label),
    ]
    under = list(filter(None, under)) if "notes" in blocks else []
    if "header" not in blocks:
        return Summary("", [], body, under, digits)
    facts = _facts(average, space, rsquared, label(average.fitter.response))
    return Summary("Model Averaging Results", facts, body, under, digits)
