"""What goes into the plots of a fit that show more than one of its tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.term_groups import TermGroups
from modelavg.report import plots
from modelavg.results import intervals, naming, tables
from modelavg.results.coefficient_scale import axis_label, coefficient_scale
from modelavg.results.estimates import AveragedEstimates
from modelavg.results.mixture import Mixture
from modelavg.results.naming import Labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plotted(average: AveragedEstimates, labels: Labels | None) -> tuple[Array, list[str]]:
    """Positions and labels of the coefficients, less the intercept and wide kept factors."""
    fitter, folds = average.fitter, tables.folds(average)
    shown = [j for j, term in enumerate(fitter.coefficient_terms) if term and not folds[j]]
    shown = shown or list(range(len(fitter.names)))
    known = naming.checked_labels(labels, average)
    return np.array(shown, dtype=int), [naming.coefficient_label(average, j, known) for j in shown]


def inclusion(
    average: AveragedEstimates, term_groups: TermGroups, labels: Labels | None, ax: Axes | None
) -> Figure:
    weights, known = average.weights, naming.checked_labels(labels, average)
    prior = weights.prior_inclusion if average.weighting.has_prior else None
    marks = None if prior is None else tables.by_term(term_groups, prior, 1.0).rename(known)
    return plots.plot_inclusion(
        tables.by_term(term_groups, weights.inclusion, 1.0).rename(known), marks, ax
    )


def model_map(
    average: AveragedEstimates, top: int, labels: Labels | None, ax: Axes | None
) -> Figure:
    best, (shown, names) = tables.heaviest(average, top), plotted(average, labels)
    order = np.argsort(-average.inclusion[shown].round(12), kind="stable")
    coefs = average.estimator.project(best.models, average.rows[shown[order]]).loc
    signs = pd.DataFrame(np.sign(coefs.T), [names[j] for j in order])
    return plots.plot_models(signs, pd.Series(best.weights), ax)


def coefficients(
    average: AveragedEstimates,
    alpha: float,
    method: intervals.Interval | None,
    labels: Labels | None,
    eform: bool,
    standardize: bool,
    ax: Axes | None,
) -> Figure:
    (shown, names), method = plotted(average, labels), intervals.choose(average, alpha, method)
    scale = coefficient_scale(average.fitter, eform, standardize)
    of_average: intervals.Interval = "wald" if method == "wald" else "mixture"
    lower, upper = intervals.of_coefficients(average, shown, alpha, of_average).T
    columns = {"coef": average.coefficients.mean[shown], "lower": lower, "upper": upper}
    if method == "full-model":
        lower, upper = intervals.of_coefficients(average, shown, alpha, method).T
        full = average.fitter.full_estimates(average.rows[shown]).loc[0]
        columns |= {"full_coef": full, "full_lower": lower, "full_upper": upper}
    kind = "Wald" if of_average == "wald" else intervals.mixture_name(average)
    note = f"Points: averaged coefficients. Lines: {100 * (1 - alpha):g}% {kind} intervals."
    if method == "full-model":
        note = intervals.both_note(alpha, "Lines")
    table = pd.DataFrame(columns, names).mul(scale.multiplier[shown], axis=0)
    return plots.plot_coefficients(table, note, ax, axis_label([scale.noun], standardize), eform)


def variance(
    average: AveragedEstimates,
    decomposition: pd.DataFrame,
    labels: Labels | None,
    standardize: bool,
    ax: Axes | None,
) -> Figure:
    shown, names = plotted(average, labels)
    multiplier = coefficient_scale(average.fitter, standardize=standardize).multiplier
    table = decomposition.assign(total=decomposition["total"] * multiplier**2)
    return plots.plot_variance(table.iloc[shown].set_axis(names), ax, average.error_heading)


def posterior(
    average: AveragedEstimates,
    position: int,
    given: Mixture,
    labels: Labels | None,
    standardize: bool,
    ax: Axes | None,
) -> Figure:
    """`given` is the coefficient's distribution where it is in."""
    name, inclusion = average.fitter.names[position], average.inclusion[position]
    multiplier = coefficient_scale(average.fitter, standardize=standardize).multiplier[position]
    if not multiplier:
        raise ValueError(f"{name!r} is a constant, so it has no standardised coefficient.")
    low, high = np.nan_to_num(given.ppf([0.001, 0.999]))
    grid = np.linspace(low, high, 201) if low < high else np.linspace(low - 1, high + 1, 3)
    if low < high:  # more points where the mass is, in case it lies in narrow peaks
        grid = np.union1d(grid, given.ppf(np.linspace(0.02, 0.98, 49)))
    density = np.nan_to_num(inclusion * given.pdf(grid)) / multiplier
    label = naming.coefficient_label(average, position, naming.checked_labels(labels, average))
    if standardize:
        label += ", standardised"
    return plots.plot_posterior(label, multiplier * grid, density, 1 - inclusion, ax)


def convergence(average: AveragedEstimates, term_groups: TermGroups, ax: Axes | None) -> Figure:
    weights = average.weights
    if weights.monte_carlo is None:
        raise ValueError(
            "These weights are exact, so there is no convergence to plot. It is for fits that were "
            "sampled, as with search='mcmc' or Guided()."
        )
    chains = pd.DataFrame(weights.monte_carlo.group_inclusion.T, term_groups.names)
    return plots.plot_convergence(pd.Series(weights.inclusion, term_groups.names), chains, ax)
