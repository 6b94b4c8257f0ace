"""Each model's own coefficients: side by side, as a specification curve, and at their extremes."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models, TermGroups
from modelavg.exceptions import InferenceWarning, check_between, check_count, warn
from modelavg.numerics.qr import chunks
from modelavg.report import plots
from modelavg.results import naming, tables
from modelavg.results.coverage import Coverage, covered, with_coverage
from modelavg.results.estimates import AveragedEstimates
from modelavg.search.weights import RankedModels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: The columns of a method's table of models that are not its criterion.
_NOT_CRITERIA = ("size", "rsquared", "n_params", "llf", "delta", "weight")


class ModelCoefficients(NamedTuple):
    """Coefficients by model (first axis). One that diverges is ±inf, and one that is absent NaN."""

    coef: Array
    std_err: Array
    #: Each one's t distribution: its scale, and by model the degrees of freedom.
    scale: Array
    df: Array

    @classmethod
    def of(cls, average: AveragedEstimates, models: Models, which: Array) -> ModelCoefficients:
        fitter, estimator = average.fitter, average.estimator
        projected = estimator.project(models, average.rows[which])
        present = fitter.parameter_mask(models)[:, fitter.positions[which]]
        coef, std_err = np.where(present, [projected.loc, np.sqrt(projected.var)], np.nan)
        scale = std_err * np.sqrt(estimator.t_scale_factor)
        return cls(coef, std_err, scale, fitter.covariance.df(projected.df))

    @property
    def _centre(self) -> Array:
        """A divergent estimate says nothing, since its error grows faster than it does."""
        return np.where(np.isinf(self.coef), 0.0, self.coef)

    def interval(self, alpha: float) -> tuple[Array, Array]:
        from scipy.stats import t

        df, where = np.unique(self.df, return_inverse=True)
        margin = t.isf(alpha / 2, df)[where, None] * self.scale
        return self._centre - margin, self._centre + margin

    def below_zero(self, weighty: Array) -> Array:
        """The distribution function at 0, in the marked models."""
        from scipy.special import stdtr

        with np.errstate(divide="ignore", invalid="ignore"):  # an exact fit
            return stdtr(self.df[weighty, None], -self._centre[weighty] / self.scale[weighty])


def model_table(average: AveragedEstimates, models: pd.DataFrame, top: int | None) -> pd.DataFrame:
    """The listed models' coefficients, beside some columns of their table `models`."""
    if top is not None:
        check_count("top", top)
    ranked = tables.listed(average)
    criteria = [name for name in average.weighting.columns if name not in _NOT_CRITERIA]
    delta = ranked.delta
    if criteria and "delta" not in ranked.columns:  # the weights are no function of the criterion
        delta = np.asarray(models[criteria[0]] - models[criteria[0]].min())
    best = np.lexsort((delta, -ranked.weights))[:top]
    columns = [name for name in ("n_params", "llf", *criteria) if name in models]
    figures = models[columns].assign(delta=delta, weight=ranked.weights).iloc[best]
    names = average.fitter.names
    coefs = ModelCoefficients.of(average, ranked.models[best], np.arange(len(names))).coef
    names = [f'Q("{name}")' if name in figures else name for name in names]
    table = pd.concat([pd.DataFrame(coefs, figures.index, names), figures], axis=1)
    return with_coverage(table, len(table), average.weights.n_models)


def _specifications(
    average: AveragedEstimates, coverage: Coverage, position: int, alpha: float
) -> tuple[RankedModels, pd.DataFrame]:
    """The covered models that have a coefficient, and its figures in each."""
    check_between("alpha", alpha, 0, 1)
    fitter, ranked = average.fitter, coverage.candidates
    ranked = ranked[fitter.parameter_mask(ranked.models)[:, fitter.positions[position]]]
    figures = np.empty((4, len(ranked.weights)))
    if figures.size:
        estimates = ModelCoefficients.of(average, ranked.models, np.array([position]))
        figures[:] = np.hstack([estimates.coef, estimates.std_err, *estimates.interval(alpha)]).T
    table = pd.DataFrame(figures.T, columns=["coef", "std_err", "lower", "upper"])
    return ranked, table.assign(weight=ranked.weights)


def specifications(
    average: AveragedEstimates, coverage: Coverage, position: int, alpha: float
) -> pd.DataFrame:
    ranked, table = _specifications(average, coverage, position, alpha)
    table.index = tables.model_index(coverage.space.term_groups, ranked)
    return with_coverage(table, len(coverage.candidates.weights), coverage.total)


def plot_specifications(
    average: AveragedEstimates,
    coverage: Coverage,
    position: int,
    alpha: float,
    labels: naming.Labels | None,
    ax: Axes | None,
) -> Figure:
    ranked, table = _specifications(average, coverage, position, alpha)
    known, term_groups = naming.checked_labels(labels, average), coverage.space.term_groups
    grid = pd.DataFrame(ranked.models.members, columns=_group_labels(term_groups, known))
    among = covered(len(coverage.candidates.weights), coverage.total)
    return plots.plot_specifications(
        naming.coefficient_label(average, position, known),
        table,
        grid.loc[:, grid.any() & ~grid.all()],
        float(average.conditional.mean[position]),
        f"{100 * (1 - alpha):g}% interval",
        f"Covers {among}, of which {len(table):,} {'has' if len(table) == 1 else 'have'} it.",
        ax,
    )


def _group_labels(term_groups: TermGroups, labels: naming.Labels) -> list[str]:
    names = [labels.get(term.name, term.name) for term in term_groups.layout.terms]
    return [" + ".join(names[term] for term in term_group) for term_group in term_groups.terms]


def extreme_bounds(average: AveragedEstimates, coverage: Coverage, alpha: float) -> pd.DataFrame:
    check_between("alpha", alpha, 0, 1)
    ranked, names = coverage.candidates, average.fitter.names
    extremes, sums = np.full((2, len(names)), np.nan), np.zeros((5, len(names)))
    for part in chunks(len(ranked.weights), len(names), 2**20):
        estimates = ModelCoefficients.of(average, ranked.models[part], np.arange(len(names)))
        lower, upper = estimates.interval(alpha)
        present = ~np.isnan(estimates.coef)
        weights = ranked.weights[part]
        extremes = np.fmin(extremes, np.fmin.reduce([lower, -upper], axis=1))
        sums[:3] += np.sum([present, estimates.coef > 0, (lower > 0) | (upper < 0)], axis=1)
        weighty = weights > 0
        sums[3:] += weights[weighty] @ np.nan_to_num(
            [present[weighty], estimates.below_zero(weighty)]
        )
    (count, positive, significant, weight, below), lower, upper = sums, extremes[0], -extremes[1]
    with np.errstate(invalid="ignore"):  # no model, or none with weight
        below = np.where(average.diverges(average.rows), np.nan, below / weight)
        columns = {
            "lower": lower,
            "upper": upper,
            "robust": (lower > 0) | (upper < 0),
            "share_positive": positive / count,
            "share_significant": significant / count,
            "cdf0": np.maximum(below, 1 - below),
            "n_models": count.astype(int),
        }
    if len(ranked.weights) < coverage.total:
        warn(
            f"The bounds cover only {covered(len(ranked.weights), coverage.total)}, which hold "
            f"{100 * ranked.weights.sum():.3g}% of the weight. Over all they would be wider. For "
            "fewer candidates, use AllSubsets(max_size=...) or `keep`.",
            InferenceWarning,
        )
    return with_coverage(pd.DataFrame(columns, names), len(ranked.weights), coverage.total)
