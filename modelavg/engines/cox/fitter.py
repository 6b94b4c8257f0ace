"""The fitter of Cox models."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.design import Design, Rows
from modelavg.distributions.links import Log
from modelavg.engines.batches import Batch, narrowed
from modelavg.engines.cox.curves import Baseline, EventTimes
from modelavg.engines.cox.partial_likelihood import PartialLikelihood
from modelavg.engines.cox.proportionality import score_tests
from modelavg.engines.cox.risk_sets import RiskSets, latest_first
from modelavg.engines.design_fitter import Binder, precision
from modelavg.engines.estimates import (
    BatchEstimator,
    CandidateFits,
    Estimator,
    PredictionRows,
    Predictions,
)
from modelavg.engines.information import Information
from modelavg.engines.likelihood.row_likelihood import fits_of_maximum
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.engines.mean_sum import CentredMeanSum, MeanSum, by_origin
from modelavg.engines.parts import (
    DensityOfFits,
    Expansion,
    LogLoss,
    ProportionalHazards,
    RowScores,
    SurvivalCurves,
    heavy_fits,
    log_hazards_of,
)
from modelavg.engines.predictor_scale import PredictorScale
from modelavg.engines.reduction import Reduction, reduce_design
from modelavg.engines.spells import Spells, variance_by_row_and_time
from modelavg.exceptions import DataWarning, listing, silenced, warn
from modelavg.numerics.newton import Derivatives


class CoxFitter(LikelihoodFitter):
    """A sample weight counts its row that many times."""

    title, bounds, has_intercept = "Cox", (0.0, np.inf), False
    predictor_scale = PredictorScale.LOG_HAZARD
    no_residuals = "a Cox model predicts the relative hazard, not the time"
    _rebuilt = ("_likelihood", "_baseline")

    def __init__(
        self, family: Binder, design: Design, kept: frozenset[int], spells: Spells, strata: Any
    ) -> None:
        #: `_spells`, the risk sets and the likelihood hold the sample's rows in this order.
        self._order = latest_first(spells.time, spells.event, spells.strata)
        self._sample_spells, self._strata_argument = spells, strata
        self._risk_sets = RiskSets(*self._spells[:4])
        super().__init__(family, design, kept)
        self.link, self._weight = Log(), precision(design.sample)
        if not self.names:
            raise ValueError("A Cox model has no intercept, so it needs at least one regressor.")
        # Newton's method wants columns and weights of size 1.
        self._mean_weight, self._column_scale = self._weight.mean(), np.sqrt(self._weight.sum())
        self.facts = (("No. Events", self.criterion_nobs),)
        if "strata" in design.sample.extra:
            self.facts += (("No. Strata", len(np.unique(design.sample.extra["strata"]))),)
        self.notes += (
            "Ties are by Efron's rule. The n of BIC and AICc is the number of events. Predictions "
            "are hazards relative to the sample's mean row.",
        )

    @property
    def _spells(self) -> Spells:
        return self._sample_spells.take(self._order)

    @property
    def row_loss(self) -> LogLoss:
        return LogLoss("log loss (-2 log partial likelihood)", self.log_density, self.nobs)

    @property
    def row_scores(self) -> RowScores:
        return RowScores(self.sandwich_parts)

    @property
    def information(self) -> Information:
        return Information(self.n_kept)

    @property
    def survival_curves(self) -> SurvivalCurves:
        parts = self._log_cumulative_hazard, self._log_cumulative_hazard_variance
        return SurvivalCurves(
            self._sample_spells, log_hazards_of(*parts, self.nobs), self._event_times
        )

    @property
    def proportional_hazards(self) -> ProportionalHazards:
        return ProportionalHazards(self._proportionality_tests)

    def reduce(self, design: Design, kept: frozenset[int]) -> Reduction:
        """Only what varies within risk sets can be estimated, so the rank is judged on that."""
        exog = self._in_sample_order(self._risk_sets.within(design.sample.exog[self._order]))
        # Rounding in the data is relative to the values, so they get their size back.
        exog += design.sample.exog[0]
        with silenced():
            within = reduce_design(replace(design, sample=replace(design.sample, exog=exog)), kept)
        dropped = np.setdiff1d(np.arange(len(design.columns)), within.estimable_columns)
        message = (
            f"Dropped {listing(design.columns[column] for column in dropped)}: constant within "
            "every stratum or risk set, or explained there by the kept or lower-order terms."
        )
        center = np.average(design.sample.exog, 0, design.sample.weight)
        center[design.intercept] = 0.0
        return replace(
            within,
            design=design,
            scaling=within.scaling._replace(center=center),
            notes=(warn(message, DataWarning),) if len(dropped) else (),
        )

    def _in_sample_order(self, values: Array, axis: int = 0) -> Array:
        places = np.empty_like(self._order)
        places[self._order] = np.arange(len(places))
        return values.take(places, axis)

    def unsupported(self, rows: Rows) -> Array:
        """A column that the baseline hazards take up is no loss to any row."""
        return super().unsupported(rows) & ~super().unsupported(self.design.sample).any(axis=0)

    @property
    def criterion_nobs(self) -> int:
        return len(self._risk_sets.rows)

    @cached_property
    def _likelihood(self) -> PartialLikelihood:
        exog = self._risk_sets.within(self.exog[self._order]) * self._column_scale
        weight = self._weight[self._order] / self._mean_weight
        return PartialLikelihood(exog, self._risk_sets, weight, self.offset[self._order])

    @cached_property
    def _baseline(self) -> Baseline:
        return Baseline(self._likelihood, self._spells)

    def fit(self, index: Array, start: Array | None) -> CandidateFits:
        scale = self._column_scale
        maximum = self._likelihood.fit(index, None if start is None else start / scale)
        fits = fits_of_maximum(maximum, index, np.full(index.shape, scale), self._mean_weight)
        return replace(fits, llf=fits.llf - self._weight_constant, scale=np.nan)

    def fits_together(self, count: int) -> bool:
        return count > 1 and self._likelihood.is_regular

    def fit_together(self, present: Array, start: Array | None) -> list[Batch]:
        scale, weight = self._column_scale, self._mean_weight
        assert start is not None  # the full model is not fitted here
        maxima = self._likelihood.fit_together(present, start / scale, self._needs_cov)

        def batch(models: Array, index: Array) -> CandidateFits:
            params, cov, value = maxima.among(models, index)
            llf = value * weight - self._weight_constant
            return CandidateFits(
                index, params * scale, cov * (scale**2 / weight), llf, scale=np.nan
            )

        return narrowed(present, ~np.isnan(maxima.value), batch)

    @cached_property
    def _weight_constant(self) -> float:
        """What the likelihood gains where the risk sets' totals are in units of the mean weight."""
        return np.log(self._mean_weight) * self._mean_weight * self._likelihood.event_weight.sum()

    @property
    def expansion(self) -> Expansion:
        return Expansion(self._derivatives)

    def _derivatives(self, params: Array) -> Derivatives:
        scale, weight = self._column_scale, self._mean_weight
        index = np.tile(np.arange(params.shape[1]), (len(params), 1))
        value, gradient, hessian = self._likelihood.derivatives(index, params / scale)
        value = weight * value - self._weight_constant
        return Derivatives(value, gradient * (weight / scale), hessian * (weight / scale**2))

    def fit_cost(self, n_params: float) -> float:
        return 2 * super().fit_cost(n_params)

    def sandwich_parts(self, fits: CandidateFits) -> tuple[Array, Array]:
        scores = self._likelihood.score_residuals(fits.index, fits.params / self._column_scale)
        scores = self._in_sample_order(scores, axis=2)
        return fits.cov, scores.swapaxes(1, 2) * (self._mean_weight / self._column_scale)

    def log_density(self, held_out: Design) -> DensityOfFits:
        """An event's term in the partial likelihood of all the rows; 0 for a censored time."""
        rows = self.rows_from(held_out.sample)
        spells = Spells.of(self.design, held_out)
        order = latest_first(spells.time, spells.event, spells.strata)
        sets = RiskSets(*spells.take(order)[:4])
        weight = np.append(self._weight, precision(held_out.sample))[order]
        exog = np.vstack([self.exog, rows.exog])[order]
        offset = np.append(self.offset, rows.offset)[order]
        places = np.argsort(order)[self.nobs :]
        return lambda fits: sets.log_chances(fits.linear(exog, offset), weight)[:, places]

    def rows_at_limit(self, fits: CandidateFits) -> Array:
        return fits.diverges(self.exog - self._mean_event)

    @cached_property
    def _mean_event(self) -> Array:
        return _mean_row(self.exog[self._order[self._risk_sets.rows]])

    def _mean_rows(self, fits: CandidateFits) -> Array:
        """Each model's mean row. Rows whose hazard tends to 0 are left out, or it would follow."""
        means = np.zeros((len(fits), self.exog.shape[1]))
        if len(separated := np.flatnonzero(fits.separated)):
            at_limit = self.rows_at_limit(fits[separated])
            masks, which = np.unique(at_limit, axis=0, return_inverse=True)
            for number in np.flatnonzero(~masks.all(axis=1)):
                mean = _mean_row(self.exog[~masks[number]], self._weight[~masks[number]])
                means[separated[which.ravel() == number]] = mean
        return means

    def predict(self, fits: CandidateFits, rows: PredictionRows) -> Predictions:
        predictions = super().predict(fits, rows)
        for some, centred in by_origin(self._mean_rows(fits), rows) if fits.n_divergent else ():
            for whole, part in zip(predictions[:4], super().predict(fits[some], centred)):
                whole[some] = part
        return predictions

    def mean_sum(self, estimator: Estimator, models: Models) -> MeanSum:
        batched = cast(BatchEstimator, estimator)
        origins = batched.gather(models, lambda fits: [self._mean_rows(fits)])[0]
        return CentredMeanSum(super().mean_sum(estimator, models), origins)

    def mean_name(self, response: str) -> str:
        return "relative hazard"

    def _proportionality_tests(self) -> pd.DataFrame:
        fit = self.fit_of(self.full_candidate)
        term_of = np.array(self.coefficient_terms)[np.argsort(self.positions)][fit.index[0]]
        terms = {t.name: term_of == t.name for t in self.design.terms if t.name in term_of}
        terms["GLOBAL"] = np.ones(len(term_of), dtype=bool)
        params = fit.params / self._column_scale

        def meat(scores: Array) -> Array:
            return self.covariance.meat(self._in_sample_order(scores, axis=2).swapaxes(1, 2), None)

        robust = meat if self.covariance.robust else None
        return score_tests(self._likelihood, self._spells, fit.index, params, terms, robust)

    # Survival curves

    def _sample_linear(self, fits: CandidateFits) -> Array:
        return fits.linear(self.exog, self.offset).take(self._order, axis=1)

    def _log_table(self, fits: CandidateFits) -> Array:
        return self._baseline.log_table(self._sample_linear(fits))

    def _log_cumulative_hazard(
        self, fits: CandidateFits, rows: PredictionRows, times: Array
    ) -> Array:
        positions = self._baseline.positions(self._strata(rows)[:, None], times)
        linear = fits.linear(rows.exog, rows.offset)
        return self._log_table(fits)[:, positions] + linear[..., None]

    def _log_cumulative_hazard_variance(
        self, fits: CandidateFits, rows: PredictionRows, times: Array
    ) -> Array:
        positions = self._baseline.positions(self._strata(rows)[:, None], times)
        columns = self.exog.T[fits.index].take(self._order, axis=2)
        counts = self._likelihood.event_weight * self._mean_weight
        if self.design.weight_type == "sampling":  # an event is one, whatever it weighs
            counts = np.ones_like(counts)
        variance, slopes = self._baseline.error_tables(self._sample_linear(fits), columns, counts)
        gradient = rows.exog.T[fits.index][..., None] - slopes[..., positions]
        variance = variance[:, positions] + variance_by_row_and_time(fits, gradient)
        # A level with no events has a hazard of 0, which the data bound from one side only.
        variance[fits.diverges(rows.exog - self._mean_event)] = np.inf
        return np.where(positions < self.criterion_nobs, variance, 0.0)

    def _event_times(
        self, estimator: Estimator, models: Models, weights: Array, rows: PredictionRows
    ) -> EventTimes:
        batches = list(heavy_fits(estimator, models, weights, self.nobs))
        weights = np.concatenate([part for part, _ in batches])
        log_table = np.empty((len(weights), self.criterion_nobs + 2))
        linear, stop = np.empty((len(weights), len(rows))), 0
        for _, fits in batches if len(rows) else ():
            start, stop = stop, stop + len(fits)
            log_table[start:stop] = self._log_table(fits)
            linear[start:stop] = fits.linear(rows.exog, rows.offset)
        strata = np.where(rows.missing, -1, self._strata(rows))
        return EventTimes(self._baseline, weights / weights.sum(), log_table, linear, strata)

    def _strata(self, rows: PredictionRows) -> Array:
        """Each row's code, or −1 where it is missing."""
        assert rows.coded is not None
        if "strata" not in self.design.sample.extra:
            return np.zeros(len(rows), dtype=int)
        if "strata" not in rows.coded.extra:
            given = self._strata_argument
            raise ValueError(
                "Each stratum has its own curve, but the new rows do not say which they are in. "
                + (
                    f"Add {given!r} to them."
                    if np.size(given) < self.nobs
                    else "Put the strata in the data, and name that column: Cox(strata='name')."
                )
            )
        if unseen := rows.coded.unseen.get("strata"):
            raise ValueError(
                f"The new rows have strata that were not in the sample: {listing(unseen)}. The "
                f"sample had {listing(self.design.levels['strata'])}."
            )
        return rows.coded.extra["strata"]


def _mean_row(exog: Array, weight: Array | None = None) -> Array:
    """Exact in a constant column, where rounding would set these rows apart from their mean."""
    return exog[0] + np.average(exog - exog[0], 0, weight)
