"""What goes into the report of a fit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.base import Space
from modelavg.exceptions import big_number, check_choice, check_count
from modelavg.report import Summary, Table
from modelavg.results import intervals, naming, notes, tables
from modelavg.results.estimates import AveragedEstimates

Label = Callable[[str], str]

_HEADINGS = {
    **{"aic": "AIC", "aicc": "AICc", "bic": "BIC", "llf": "log-lik", "n_params": "params"},
    **{"cp": "Cp", "loo": "LOO error", "cv": "CV error", "log_marginal": "log BF"},
    **{"fic": "FIC", "focus_mse": "focus MSE", "wald": "Wald", "rsquared": "R-squared"},
}
_SHARES = ("inclusion", "P(>0 if in)")
_VARIANCES = ("within var", "between var")
_SPELT_OUT = 6  # a nested model with more terms is named by its first and last


@dataclass(frozen=True)
class CoefficientRows:
    """The rows of the coefficient tables: a coefficient's position, or −1 for a folded term."""

    positions: Array
    labels: list[str]

    @property
    def shown(self) -> Array:
        return self.positions[self.positions >= 0]

    def table(self, title: str, columns: dict[str, Array]) -> Table:
        """Columns by shown coefficient, with a blank line for each folded term."""
        labels, shown = np.array(self.labels, dtype=object), self.positions >= 0
        frame = pd.DataFrame(columns, labels[shown])
        if "inclusion" in columns and not shown.all():
            cells = np.full((len(labels), len(columns)), None, dtype=object)
            cells[shown] = frame.to_numpy()
            cells[~shown, list(columns).index("inclusion")] = 1.0
            frame = pd.DataFrame(cells, labels, list(columns))
        return Table(frame, title, shares=_SHARES, variances=[v for v in _VARIANCES if v in frame])


def _ordered(
    average: AveragedEstimates, order: Any, folds: list[str]
) -> tuple[list[int], list[int]]:
    """The coefficients that `order` names, and then the rest."""
    fitter, every = average.fitter, list(range(len(average.fitter.names)))
    if order is None:
        return [], every
    if isinstance(order, str):
        check_choice("order", order, ("inclusion",), also="a list of coefficients or terms")
        return [], sorted(
            every,
            key=lambda j: (fitter.coefficient_terms[j] != "", -average.inclusion[j].round(12)),
        )
    if isinstance(order, set | Mapping) or not hasattr(order, "__iter__"):
        raise TypeError(f"order must be 'inclusion' or a list of names, not {order!r}.")
    names = naming.resolve_names("order", list(order), average)
    first = [
        j
        for name in names
        for j in every
        if name in (fitter.names[j], fitter.coefficient_terms[j], folds[j])
    ]
    return list(dict.fromkeys(first)), every


def _layout(average: AveragedEstimates, labels: Mapping[str, str], order: Any) -> CoefficientRows:
    folds = tables.folds(average)
    first, rest = _ordered(average, order, folds)
    for j in first:  # what is asked for by name is shown
        folds[j] = ""
    counts = Counter(folds)
    rows: dict[Any, tuple[int, str]] = {}
    for j in first + rest:
        if fold := folds[j]:
            rows[fold] = -1, f"{labels.get(fold, fold)} ({counts[fold]:,} columns)"
        else:
            rows[j] = j, naming.coefficient_label(average, j, labels)
    return CoefficientRows(
        np.array([j for j, _ in rows.values()], int), [text for _, text in rows.values()]
    )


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
    return [
        ("Dep. Variable", response),
        ("Model", fitter.title),
        ("Weights", weighting.title),
        *weighting.facts,
        ("Covariance", "posterior" if weighting.posterior else fitter.covariance.kind),
        ("No. Observations", fitter.nobs),
        ("Candidates", space.title),
        ("No. Models", big_number(found.n_models)),
        ("Mean model size", f"{found.mean_size:.2f}"),
        *((name, value) for name, value in numbers if value == value),
    ]


def _averaged(average: AveragedEstimates, layout: CoefficientRows, conditional: bool) -> Table:
    estimate, shown = average.conditional if conditional else average.coefficients, layout.shown
    columns = {
        "coef": estimate.mean[shown],
        "std err": estimate.se[shown],
        "within var": estimate.within[shown],
        "between var": estimate.between[shown],
        "inclusion": average.inclusion[shown],
    }
    return layout.table(
        "Averaged coefficients" + ", given that the term is in" * conditional, columns
    )


def _family_params(average: AveragedEstimates, label: Label) -> Table:
    own, names = average.family_params, list(map(label, average.fitter.family_names))
    frame = pd.DataFrame({"coef": own.mean, "std err": own.se}, names)
    return Table(frame, "Averaged parameters of the family")


def _interval(
    average: AveragedEstimates, layout: CoefficientRows, alpha: float, conditional: bool
) -> tuple[Table, str]:
    """The table of intervals, and a note on whose they are."""
    method, shown, level = intervals.choose(average, alpha, None), layout.shown, 100 * (1 - alpha)
    headings = f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"
    if method == "full-model":
        ends = intervals.of_coefficients(average, shown, alpha, method)
        full = average.fitter.full_estimates(average.rows[shown])
        se = np.where(np.isnan(full.loc[0]), np.nan, np.sqrt(full.var[0]))
        note = (
            "The intervals are those of the full model, which holds every term, since one centred "
            "on the average can cover too seldom (Hjort and Claeskens 2003)."
        )
        if np.isnan(se).any():
            note += " That model cannot identify the coefficients shown as nan."
        columns = {"coef": full.loc[0], "std err": se, **dict(zip(headings, ends.T))}
        return layout.table(f"Full model, with {level:g}% confidence intervals", columns), note
    ends = intervals.coefficient_quantiles(average, shown, alpha, conditional)
    kind, note = "mixture", intervals.NO_FULL_MODEL
    if average.weighting.posterior:
        over = "the models that hold the term" if conditional else "all models, with its mass at 0"
        kind, note = "credible", f"The intervals are quantiles of the posterior over {over}."
    note += " P(>0 if in) is the probability of a positive coefficient, given that the term is in."
    title = f"{level:g}% {kind} intervals" + ", given that the term is in" * conditional
    columns = {**dict(zip(headings, ends.T)), "P(>0 if in)": average.positive(shown)}
    return layout.table(title, columns), note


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
    shown = table.filter([*weighting.columns, "weight"]).set_axis(names).rename(columns=_HEADINGS)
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
) -> Summary:
    check_count("top", top, 0)
    if not isinstance(conditional, bool | np.bool_):
        raise TypeError(f"conditional must be True or False, not {conditional!r:.60}.")
    names, conditional = naming.checked_labels(labels, average), bool(conditional)

    def label(name: str) -> str:
        return names.get(name, name)

    layout = _layout(average, names, order)
    interval, whose = _interval(average, layout, alpha, conditional)
    blocks = [_averaged(average, layout, conditional), interval]
    blocks += [_family_params(average, label)] if average.fitter.family_names else []
    blocks += [_heaviest(average, space, top, label)] if top else []
    models = blocks[-1].frame if top else pd.DataFrame()
    under = [
        notes.on_estimates(average, conditional, rsquared),
        whose,
        notes.on_models(average, models, list(map(label, _kept(average, space)))),
        notes.on_search(average),
        *notes.from_the_fit(average, space, label),
    ]
    facts = _facts(average, space, rsquared, label(average.fitter.response))
    return Summary("Model Averaging Results", facts, blocks, list(filter(None, under)), digits)
