"""Effects on the response scale: computed in every model, and then averaged."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.engines.base import Fitter
from modelavg.engines.estimates import Estimator, LinearEstimates, PredictionRows, on_link_scale
from modelavg.engines.mean_sum import MeanSum, Piece
from modelavg.engines.parts import Regressors
from modelavg.exceptions import check_between
from modelavg.results import intervals
from modelavg.results.estimates import AveragedEstimates, VarianceSplit, split
from modelavg.results.prediction import by_level
from modelavg.results.scenarios import Contrast, CurvePiece

#: The lightest models are passed over while they hold less than this share of an effect's weight.
_ROUNDING = 1e-16
#: With fewer rows than this, or fewer rows times models, every model is evaluated at every row.
_MANY_ROWS, _MANY_MEANS = 20_000, 2**21
#: Past this many models an expansion at every point is quicker than one exact pass.
_MANY_MODELS = 128

Summand = Contrast | CurvePiece
_Computed = tuple[VarianceSplit, LinearEstimates, LinearEstimates | None]


@dataclass(frozen=True)
class Effects:
    """Some effects, with the levels of a categorical response side by side."""

    average: AveragedEstimates
    estimate: VarianceSplit
    #: In each model that is averaged over, and in the full model if its interval is wanted.
    by_model: LinearEstimates
    full: LinearEstimates | None
    #: Whether they are means, whose intervals are found on the link's scale to keep them in range.
    are_means: bool
    is_approximate: bool
    #: The same contrasts of the linear predictor, where the intervals must allow for few groups.
    rows: Array | None

    def frame(self, alpha: float, index: pd.Index) -> pd.DataFrame:
        """The table of effects. `index` labels them, apart from the response's levels."""
        check_between("alpha", alpha, 0, 1)
        average, (coef, within, between) = self.average, self.estimate
        loc, var = self._on_link_scale(self.by_model)

        def mixtures(piece: slice) -> Any:
            return average.components(loc[:, piece], var[:, piece], self.by_model.df)

        if self.rows is not None:
            factors = intervals.small_sample_factors(average, np.nan_to_num(self.rows), alpha)
            var = var * np.repeat(factors, len(coef) // len(factors)) ** 2
        lower, upper = self._ends(intervals.quantiles(average, len(coef), mixtures, alpha))
        columns = {"coef": coef, "std_err": self.estimate.se, "within": within, "between": between}
        columns |= {"lower": lower, "upper": upper}
        if self.full is not None:
            centre, variance = self._on_link_scale(self.full)
            ends = intervals.symmetric(centre[0], np.sqrt(variance[0]), self.full.df[0], alpha)
            columns["full_coef"] = self.full.loc[0]
            columns["full_lower"], columns["full_upper"] = self._ends(ends)
        table = pd.DataFrame(columns, by_level(index, average.fitter.levels))
        table[np.isnan(coef)] = np.nan
        table.attrs["note"] = self.note
        return table

    @property
    def note(self) -> str:
        """Whose intervals they are, and whether the figures are approximate."""
        whose = "The intervals are quantiles of the posterior over all models."
        if self.full is not None:
            whose = intervals.mixture_note(self.average)
        approximate = (
            " The figures are approximate, to about 0.001 standard errors: what the models differ "
            "by, beyond the first order, is from two samples of the rows, where those agree."
        )
        return whose + approximate if self.is_approximate else whose

    def _on_link_scale(self, estimates: LinearEstimates) -> tuple[Array, Array]:
        fitter = self.average.fitter
        if not self.are_means or fitter.is_linear:
            return estimates.loc, estimates.var
        return on_link_scale(fitter.link, estimates.loc, estimates.var, fitter.bounds)

    def _ends(self, ends: Array) -> Array:
        return (np.sort(self.average.fitter.inverse_link(ends)) if self.are_means else ends).T


def average_effects(
    average: AveragedEstimates,
    effects: Iterable[Iterable[Summand]],
    are_means: bool = False,
    shares: Array | None = None,
) -> Effects:
    """Each effect is the sum of its contrasts, which are visited once, in order. With `shares`
    each is a curve, for an average that `has_curves`."""
    if average.fitter.has_linear_effects:
        table = np.vstack([sum(contrast.total for contrast in effect) for effect in effects])
        return _effects(average, _linear(average, table), table, are_means)
    totals: list[Array] = []

    def totalled(effect: Iterable[Summand]) -> Iterator[Summand]:
        totals.append(np.zeros(1))
        for contrast in effect:
            totals[-1] = totals[-1] + contrast.total
            yield contrast

    if intervals.has_small_sample_factors(average):
        effects = map(totalled, effects)
    computed = _nonlinear(average, effects, shares)
    return _effects(
        average, computed, np.vstack(totals or [np.empty(0)]), are_means, _expands(average)
    )


def has_curves(average: AveragedEstimates) -> bool:
    """Whether a curve's points can be summed together, from the rows at a few of them."""
    fitter, random = average.fitter, average.fitter.random
    if fitter.has_linear_effects:
        return True
    if random is not None and any(factor.is_slope.any() for factor in random.factors):
        return False  # their variance is not linear in the columns
    sums = [fitter.mean_sum(average.estimator, average.weights.support.models)]
    if _shows_full(average):
        if np.isnan(fitter.unidentified(np.eye(average.rows.shape[1]))).any():
            return False  # the full model's mean may be known at only some points
        sums.append(fitter.mean_sum(fitter.estimator(), fitter.full_candidate))
    return all(total.along(np.ones((1, 1))) is not None for total in sums)


def shifted_means(
    average: AveragedEstimates, sample: Sequence[Contrast], points: PredictionRows
) -> Effects | None:
    """The means of a `sample` that stands at the first of the `points`, as all its rows move to
    each of them, from one pass over it. None if that is not the quickest way."""
    fitter, (models, weights) = average.fitter, average.weights.support
    table = np.column_stack([points.exog, points.offset])
    table += sum(contrast.total for contrast in sample) - table[0]
    if fitter.has_linear_effects:
        return _effects(average, _linear(average, table), table, True)
    if len(heavy := not_negligible(weights)) > _MANY_MODELS and _expands(average):
        return None
    _check_mean_function(fitter, average.estimator, models)
    pieces, full = [(contrast.high, contrast.weights) for contrast in sample], None
    if _shows_full(average):
        if any(fitter.unidentified(rows.exog).any() for rows, _ in [*pieces, (points, None)]):
            return None
        total = fitter.mean_sum(fitter.estimator(), fitter.full_candidate)
        if (full := total.shifted(pieces, points, np.zeros(1, int))) is None:
            return None
    by_model = fitter.mean_sum(average.estimator, models).shifted(pieces, points, heavy)
    if by_model is None:
        return None
    return _effects(average, _averaged(average, by_model, full), table, True)


def _shows_full(average: AveragedEstimates) -> bool:
    return intervals.default(average) == "full-model"


def _effects(
    average: AveragedEstimates,
    computed: _Computed,
    totals: Array,
    are_means: bool,
    is_approximate: bool = False,
) -> Effects:
    estimate, by_model, full = computed
    if are_means and (absorbed := average.fitter.absorbed_variance):
        estimate = estimate._replace(within=estimate.within + absorbed * average.moments.noise)
        for estimates in filter(None, (by_model, full)):
            estimates.var[:] += absorbed * estimates.scale[:, None]
    if full is None and not average.weighting.posterior:
        blank = np.full((1, len(estimate.mean)), np.nan)
        full = LinearEstimates(blank, blank, np.ones(1), np.full(1, np.inf))
    width = average.rows.shape[1]  # the offsets follow, and fitted models have one each
    rows = totals[:, :width] if intervals.has_small_sample_factors(average) else None
    return Effects(average, estimate, by_model, full, are_means, is_approximate, rows)


def _linear(average: AveragedEstimates, table: Array) -> _Computed:
    """For effects that are linear in the parameters, as in `Contrast.total`."""
    blank = np.where(np.isnan(table).any(axis=1), np.nan, 0.0)
    rows, shift = np.nan_to_num(table[:, :-1]), table[:, -1] + blank
    estimate, by_model = average.of(rows), average.by_model(rows)
    full = average.fitter.full_estimates(rows) if _shows_full(average) else None
    return (
        estimate._replace(mean=estimate.mean + shift),
        by_model._replace(loc=by_model.loc + shift),
        None if full is None else full._replace(loc=full.loc + shift),
    )


def _nonlinear(
    average: AveragedEstimates, effects: Iterable[Iterable[Summand]], shares: Array | None
) -> _Computed:
    fitter, (models, weights) = average.fitter, average.weights.support
    _check_mean_function(fitter, average.estimator, models)
    # Last, as in `Contrast.changed`, comes the offset, which every model has.
    holds = np.pad(fitter.parameter_mask(models), ((0, 0), (0, 1)), constant_values=True)
    by_model, full, usual = [], [], fitter.estimator()

    def new_sum(estimator: Estimator, models: Models) -> MeanSum:
        total = fitter.mean_sum(estimator, models)
        return total if shares is None else cast(MeanSum, total.along(shares))

    def pieces_of(effect: Iterable[Summand], full_total: MeanSum | None) -> Iterator[Piece]:
        """The full model takes each piece on its way to the others."""
        for contrast in effect:
            terms = contrast.terms
            if full_total is not None:
                for rows, signed in terms:
                    gaps = fitter.unidentified(rows.exog) if shares is None else 0.0
                    full_total.add(rows, signed + gaps, np.zeros(1, int))
            yield terms, not_negligible(weights * holds[:, contrast.changed].any(axis=1))

    for effect in effects:
        full_total = new_sum(usual, fitter.full_candidate) if _shows_full(average) else None
        total = new_sum(average.estimator, models)
        by_model.append(_summed(average, total, pieces_of(effect, full_total)))
        full += [] if full_total is None else [full_total.estimate()]
    return _averaged(average, _side_by_side(by_model), _side_by_side(full) if full else None)


def _averaged(
    average: AveragedEstimates, by_model: LinearEstimates, full: LinearEstimates | None
) -> _Computed:
    with np.errstate(invalid="ignore"):  # a mean whose limit is infinite
        estimate = split(average.weights.support.weights, by_model.loc, by_model.var)
    if full is not None:  # an effect needs all the coefficients
        full = full._replace(df=np.full(1, average.fitter.full_estimates(average.rows).df.min()))
    return estimate, by_model, full


def _summed(average: AveragedEstimates, total: MeanSum, pieces: Iterable[Piece]) -> LinearEstimates:
    """One effect in every model."""
    if _expands(average):
        pieces = list(pieces)
        if (estimate := total.by_expansion(pieces, average.weights.support.weights)) is not None:
            return estimate
    for sides, which in pieces:
        for rows, signed in sides:
            total.add(rows, signed, which)
    return total.estimate()


def _expands(average: AveragedEstimates) -> bool:
    """Whether to try an expansion: where they are large, and the indices have no units."""
    fitter, scale = average.fitter, average.fitter.predictor_scale
    is_unitless = fitter.bounds == (0, 1) or (scale.has_ratio and scale is not scale.UNKNOWN)
    rows, models = len(fitter.endog), len(average.weights.support.weights)
    is_large = rows >= _MANY_ROWS and rows * models >= _MANY_MEANS
    return average.may_approximate and is_unitless and is_large


def _check_mean_function(fitter: Fitter, estimator: Estimator, models: Models) -> None:
    """A family's own `predict` may be more than its link says, and has then no known gradient."""
    rows = cast(Regressors, fitter.regressors).rows_with(slice(5), None)
    total = fitter.mean_sum(estimator, models)
    predicted = estimator.means(models, rows).sum(axis=1).reshape(len(models), -1)
    total.add(rows, np.ones(len(rows)), np.arange(len(models)))
    size = np.nan_to_num(abs(predicted), posinf=0.0).mean()
    if not np.allclose(total.estimate().loc, predicted, 1e-6, 1e-6 * size):
        raise ValueError(
            "An effect needs a mean that is a known function of the coefficients, and these "
            f"models ({fitter.title}) predict otherwise. Compare predict() at rows of your own."
        )


def not_negligible(weights: Array) -> Array:
    """The positions of the models whose effects are computed."""
    order = np.argsort(weights)
    return np.sort(order[np.cumsum(weights[order]) > _ROUNDING * weights.sum()])


def _side_by_side(parts: Sequence[LinearEstimates]) -> LinearEstimates:
    loc, var, *_ = zip(*parts)
    return parts[0]._replace(loc=np.hstack(loc), var=np.hstack(var))
