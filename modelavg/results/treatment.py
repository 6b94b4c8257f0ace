"""The tables of a treatment's effect and of its confounders."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models, TermGroups
from modelavg.engines.covariance import Covariance
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.predictor_scale import PredictorScale
from modelavg.exceptions import check_between, silenced
from modelavg.methods.base import Confounding, Weighting
from modelavg.report import Table, build_table
from modelavg.report.columns import estimate_headings
from modelavg.results import intervals, naming, tables
from modelavg.results.coefficient_scale import CoefficientScale
from modelavg.results.estimates import AveragedEstimates
from modelavg.results.marginal_effects import MarginalEffects
from modelavg.search.weights import RankedModels, explicit_weights

_ENDS = ["lower", "upper"]
_COLUMNS = ["coef", "std_err", *_ENDS]
#: How many of the heaviest models each control is put into and taken out of.
_PAIRED = 16
NO_TREATMENT = "This model has no treatment. Name one: from_formula(..., treatment='d')."


def confounding_of(average: AveragedEstimates) -> Confounding:
    if (confounding := average.weighting.confounding) is None:
        raise ValueError(NO_TREATMENT)
    return confounding


def effect_table(
    average: AveragedEstimates, alpha: float, on_response: bool = True
) -> pd.DataFrame:
    """The effect in the average, in the full model and without the controls."""
    check_between("alpha", alpha, 0, 1)
    confounding, fits = confounding_of(average), _fits(average)
    parts = [{model: _coefficients(fit, confounding, alpha) for model, fit in fits.items()}]
    if on_response and _differs_on_response(confounding.fitter, confounding):
        parts.append({model: _on_response(fit, confounding, alpha) for model, fit in fits.items()})
    rows = {
        (effect, model): frame.loc[effect]
        for part in parts
        for effect in part["average"].index
        for model, frame in part.items()
    }
    table = pd.DataFrame(rows).T.rename_axis(["effect", "model"])

    def ends(method: intervals.Interval) -> Array:
        model = "average" if method == "mixture" else "full model"
        return table.xs(model, level="model")[_ENDS].to_numpy()

    averaged = table.index.get_level_values("model") == "average"
    table.loc[averaged, _ENDS] = intervals.of_treatment([average], ends)
    if not average.weighting.has_standard_errors:
        table.loc[averaged, "std_err"] = np.nan
    return table


def _fitter(average: AveragedEstimates) -> DesignFitter:
    """The fitter that keeps no more than the user did, with the covariance of the average."""
    fitter, used = confounding_of(average).fitter, average.fitter
    return used if isinstance(used, DesignFitter) and used.layout is fitter.layout else fitter


def _fits(average: AveragedEstimates) -> dict[str, AveragedEstimates]:
    confounding, fitter = confounding_of(average), _fitter(average)
    term_groups = confounding.space.term_groups
    keeps_controls = bool(fitter.layout.kept - confounding.derived)
    smallest = "kept controls only" if keeps_controls else "no controls"
    empty = term_groups.models(np.zeros((1, len(term_groups)), dtype=bool))
    models = {"full model": fitter.full_candidate, smallest: empty}
    fits = {"average": average}
    for name, model in models.items():
        if fitter.is_fitted(model)[0]:
            weights = explicit_weights(RankedModels(model, np.ones(1)), 1, False, 1)
            weighting = Weighting(name, "", fitter, weights, confounding=confounding)
            fits[name] = AveragedEstimates(weighting, confounding.space)
    return fits


def _coefficients(fit: AveragedEstimates, confounding: Confounding, alpha: float) -> pd.DataFrame:
    which = confounding.positions(fit.fitter)
    rows = fit.rows[which]
    estimate = fit.of(rows)
    if fit.weighting.title == "full model":  # it may not identify them all
        full = fit.fitter.full_estimates(rows)
        figures = [full.loc[0], np.where(np.isnan(full.loc[0]), np.nan, np.sqrt(full.var[0]))]
        ends = intervals.of_rows(fit, rows, alpha, "full-model")
    else:
        figures = [estimate.mean, estimate.se]
        ends = intervals.of_rows(fit, rows, alpha, "mixture")
    return pd.DataFrame(np.column_stack([*figures, ends]), list(confounding.names), _COLUMNS)


def _differs_on_response(fitter: DesignFitter, confounding: Confounding) -> bool:
    """Whether the coefficient is not the effect on the mean, and the model has a mean."""
    made = [fitter.layout.terms[term].variables for term in confounding.derived]
    interacts = sum(map(len, made)) > len(frozenset().union(*made))
    # A Tobit's coefficients are in the response's units, but its mean bends at the limit.
    bends = fitter.predictor_scale is not PredictorScale.RESPONSE or any(np.isfinite(fitter.bounds))
    return (interacts or bends) and not fitter.no_residuals and bool(_variables(confounding))


def _variables(confounding: Confounding) -> frozenset[Hashable]:
    """The treatment's variables that can change while the controls stay as they are."""
    terms = confounding.fitter.layout.terms
    sources = [terms[term].variables for term in confounding.terms]
    # Of d and d:x, only d is the treatment's variable.
    variables = frozenset().union(*(s for s in sources if not any(o < s for o in sources)))
    controls = (term for j, term in enumerate(terms) if j not in confounding.derived)
    return variables.difference(*(term.variables for term in controls))


def _on_response(fit: AveragedEstimates, confounding: Confounding, alpha: float) -> pd.DataFrame:
    frame = MarginalEffects(fit, "overall", _variables(confounding)).summary_frame(alpha)[_COLUMNS]
    if fit.fitter.levels is None:
        return frame.set_axis([f"{name} on the response" for name in frame.index])
    return frame.set_axis([f"{name} on P({level})" for name, level in frame.index])


def summary_table(
    average: AveragedEstimates, alpha: float, scale: CoefficientScale, labels: naming.Labels
) -> Table:
    """`effect_table` for the coefficients, as a summary prints it."""
    frame = effect_table(average, alpha, on_response=False)
    which = np.array([average.fitter.names.index(name) for name, _ in frame.index])
    frame["std_err"] *= scale.slope(frame["coef"].to_numpy(), which)
    for column in ("coef", "lower", "upper"):
        frame[column] = scale.estimate(frame[column].to_numpy(), which)
    names = [naming.coefficient_label(average, position, labels) for position in which]
    frame.index = pd.Index([f"{name}: {model}" for name, (_, model) in zip(names, frame.index)])
    headings = estimate_headings(alpha, scale.heading, "std err")
    return build_table(
        frame, "Effect of the treatment", legible=frame["std_err"], headings=headings
    )


def interval_note(average: AveragedEstimates) -> str:
    if not confounding_of(average).has_own_interval and intervals.default(average) != "mixture":
        return "Under these weights the treatment's averaged effect has the full model's interval."
    if intervals.departs_from_full(average):
        return intervals.DEPARTS
    return "The treatment's averaged effect has the interval of the models' mixture."


def confounder_table(average: AveragedEstimates, term_groups: TermGroups) -> pd.DataFrame:
    """Each optional control's inclusion in both equations, and what it does to the effect."""
    confounding, fitter = confounding_of(average), _fitter(average)
    optional = confounding.space.term_groups
    in_outcome = average.weights.inclusion if average.weighting.has_models else np.nan
    outcome = tables.by_term(term_groups, np.broadcast_to(in_outcome, len(term_groups)), 1.0)
    table = pd.DataFrame({"treatment": tables.by_term(optional, confounding.inclusion, np.nan)})
    table["outcome"] = outcome
    for name, shift in zip(confounding.names, _shifts(average, term_groups).T):
        heading = "shift" if len(confounding.names) == 1 else f"shift of {name}"
        table[heading] = tables.by_term(optional, shift, np.nan)
    controls = [
        term.name
        for position, term in enumerate(fitter.layout.terms)
        if optional.of_term[position] >= 0 and position not in confounding.derived
    ]
    return table.loc[controls]


def _shifts(average: AveragedEstimates, term_groups: TermGroups) -> Array:
    """By group and coefficient: the effect with the group less that without it, in the heaviest
    models. Pairs are compared, since a confounder leaves no weight on the models without it."""
    confounding, (models, weights) = confounding_of(average), average.weights.support
    optional, heaviest = (
        confounding.space.term_groups,
        np.argsort(-weights, kind="stable")[:_PAIRED],
    )
    # The last column stands for a term that the method kept.
    held = (
        models.members
        if average.weighting.has_models
        else np.ones((1, len(term_groups)), dtype=bool)
    )
    held = np.pad(held[heaviest], ((0, 0), (0, 1)), constant_values=True)
    members = held[:, [term_groups.of_term[terms[0]] for terms in optional.terms]]
    needs = np.eye(len(optional), len(optional) + 1, dtype=bool)
    for term_group, terms in enumerate(optional.terms):
        parents = [parent for term in terms for parent in optional.layout.terms[term].parents]
        needs[term_group, optional.of_term[parents]] = True
    needs = needs[:, :-1]
    effect = _effects_in(_fitter(average), confounding)
    shifts = np.full((len(optional), len(confounding.names)), np.nan)
    for term_group in range(len(optional)):
        with_group = members | needs[term_group]
        pairs = optional.models(np.vstack([with_group, with_group & ~needs[:, term_group]]))
        changes = np.subtract(*np.split(effect(pairs), 2))
        if (known := np.isfinite(changes).all(axis=1)).any():
            shifts[term_group] = np.average(changes[known], 0, weights[heaviest][known])
    return shifts


def _effects_in(fitter: DesignFitter, confounding: Confounding) -> Callable[[Models], Array]:
    """A function that gives the treatment's coefficients in models; NaN where there is no fit."""
    with silenced():
        plain = fitter.with_covariance(Covariance())
    rows = plain.coefficient_coordinates()[confounding.positions(plain)]

    def effect(models: Models) -> Array:
        values, fitted = np.full((len(models), len(rows)), np.nan), plain.is_fitted(models)
        if fitted.any():
            values[fitted] = plain.estimator().project(models[fitted], rows).loc
        return np.where(np.isfinite(values), values, np.nan)

    return effect
