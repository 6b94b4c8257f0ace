"""The fitter of a Poisson with absorbed effects, which each candidate estimates for itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.design import Design, Rows
from modelavg.distributions.base import Distribution
from modelavg.engines.absorbed_effects import AbsorbedInPredictor
from modelavg.engines.covariance import not_negative
from modelavg.engines.design_fitter import Binder, precision
from modelavg.engines.estimates import (
    BatchEstimator,
    CandidateFits,
    Estimator,
    LinearEstimates,
    PredictionRows,
    Predictions,
)
from modelavg.engines.likelihood.fitter import DistributionFitter
from modelavg.engines.likelihood.poisson_effects import PoissonEffects, separated_rows
from modelavg.engines.likelihood.row_likelihood import RowLikelihood
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.engines.mean_sum import MeanSum, Sample
from modelavg.engines.reduction import Reduction, reduce_design
from modelavg.numerics.fixed_effects import dummy_matrix
from modelavg.numerics.groups import along_last, is_nested, renumbered
from modelavg.numerics.qr import chunks
from modelavg.numerics.subset_regression import SubsetRegression

#: The roles in `Rows.extra` of held-out rows' responses and weights.
_RESPONSE, _WEIGHT = "held-out response", "held-out weight"
#: A column whose spread is so many times that within the levels is centred from the latter.
_RAW = 30


class AbsorbedPoissonFitter(DistributionFitter):
    """Each fit, error and criterion is that of the Poisson with the dummies."""

    absorption: AbsorbedInPredictor

    def __init__(
        self, family: Binder, design: Design, kept: frozenset[int], distribution: Distribution
    ) -> None:
        super().__init__(family, design, kept, distribution)
        self.absorbed_variance = 0.0  # `mean_sum` has each model's own
        # Where few events leave some effects open, centring cannot undo the demeaning. A dummy with
        # no events would then hide its separation, so most columns start as the user gave them.
        columns, raw = self.reduction.design.sample.exog, design.sample.exog
        self._is_raw = np.array([a.std() < _RAW * b.std() for a, b in zip(raw.T, columns.T)])
        np.copyto(columns, raw, where=self._is_raw)
        self.exog = self.scaled(columns)
        del columns
        self.reduction = replace(self.reduction, design=self.absorption.release_columns())
        self.effects = PoissonEffects(self._codes, design.endog, cast(Array, self.weight))
        self.effects.centre(self.exog, self.offset)

    def reduce(self, design: Design, kept: frozenset[int]) -> Reduction:
        return reduce_design(design, kept, AbsorbedInPredictor(design))

    @cached_property
    def likelihood(self) -> RowLikelihood:
        likelihood = super().likelihood
        rows, likelihood.effects = likelihood.rows, self.effects
        at_one = self.distribution.logpdf(rows.y, mu=np.ones(1), **rows.known) @ rows.weight
        self.effects.constant = at_one + precision(self.design.sample).sum()
        return likelihood

    @property
    def _codes(self) -> Array:
        return self.absorption.needed_codes(self.design.sample)

    @property
    def criterion_nobs(self) -> int:
        return self.nobs

    def n_params(self, models: Models) -> Array:
        return super().n_params(models) + self.absorption.df

    def fit_cost(self, n_params: float) -> float:
        return 3 * len(self.effects.dummies.levels) * super().fit_cost(n_params)

    def surrogate(self, around: Array | None) -> tuple[SubsetRegression, Callable[[Array], Array]]:
        return LikelihoodFitter.surrogate(self, around)

    def submodel(self, model: Models | None) -> Any:
        return LikelihoodFitter.submodel(self, model)

    # Predictions

    def rows_from(self, rows: Rows) -> PredictionRows:
        """The columns are centred as `exog` is."""
        if rows is self.design.sample:  # to spare a copy of the columns
            multiplier = 1 / precision(self.design.as_outcomes(rows))
            missing = np.zeros(self.nobs, dtype=bool)
            return PredictionRows(self.exog, self.offset, multiplier, missing, rows.index, rows)
        ready = super().rows_from(rows)
        exog = ready.exog + self.scaled(self.absorption.taken_from(rows) * self._is_raw)
        self.effects.take_from(exog, self.dummies_of(rows))
        exog[ready.missing] = 0.0
        return replace(ready, exog=exog)

    def dummies_of(self, rows: Rows | None) -> Any:
        """The rows' sparse dummies. A level that the sample did not have has none."""
        assert rows is not None
        if rows is self.design.sample:
            return self.effects.dummies.matrix
        return dummy_matrix(self.absorption.needed_codes(rows), self.effects.dummies.levels)

    @cached_property
    def level_shares(self) -> Array:
        """Each level's share of the sample's weight, in the places of the effects."""
        weight = cast(Array, self.weight)
        return self.effects.dummies.sums(weight / weight.sum())

    def held_out(self, design: Design) -> Design:
        """A factor whose levels are all new has its effects from the held-out rows themselves."""
        sample = super().held_out(design).sample
        without_events = self.dummies_of(sample) @ (self.effects.totals <= 0)
        usable = (without_events == 0) & ~np.isnan(sample.exog[:, 0])
        if (new := self._new_levels(sample, usable)).size:
            usable[usable] = ~separated_rows(new, design.endog[usable])
        exog = np.where(usable[:, None], sample.exog, np.nan)
        extra = {**sample.extra, _RESPONSE: design.endog, _WEIGHT: precision(design.sample)}
        return replace(design, sample=replace(sample, exog=exog, extra=extra))

    def _new_levels(self, rows: Rows, usable: Array) -> Array:
        """The codes in the `usable` rows of the factors that have none of the sample's levels."""
        is_new = (self.absorption.needed_codes(rows) < 0).all(axis=0)
        labels = self.absorption.needed_labels(rows)[usable][:, is_new]
        return np.column_stack([*map(renumbered, labels.T)]) if labels.size else labels

    def _linear(self, fits: CandidateFits, rows: PredictionRows) -> Iterator[tuple[slice, Array]]:
        """The linear predictor at the rows, for a few of the models at a time."""
        dummies, coded = self.dummies_of(rows.coded), cast(Rows, rows.coded)
        usable, in_rows = ~rows.missing, None
        if _RESPONSE in coded.extra and (new := self._new_levels(coded, usable)).size:
            in_rows = PoissonEffects(new, *(coded.extra[r][usable] for r in (_RESPONSE, _WEIGHT)))
        for part in self.effects.parts(len(fits)):
            effects = self.effects.effects_of(fits.index[part], fits.params[part])
            linear = fits[part].linear(rows.exog, rows.offset)
            if rows.at_mean:
                linear += effects @ self.level_shares[:, None]
            else:
                linear += along_last(dummies, effects)
            if in_rows is not None:
                linear[:, usable] += in_rows.dummies.at(in_rows.profile(linear[:, usable]).effects)
            yield part, linear

    def means(self, fits: CandidateFits, rows: PredictionRows) -> Array:
        with np.errstate(over="ignore"):
            return np.vstack([np.exp(linear) for _, linear in self._linear(fits, rows)])

    def weighted_mean(self, fits: CandidateFits, weights: Array, rows: PredictionRows) -> Array:
        total = np.zeros(len(rows))
        with np.errstate(over="ignore"):
            for part, linear in self._linear(fits, rows):
                total += weights[part] @ np.exp(linear)
        return total

    def predict(self, fits: CandidateFits, rows: PredictionRows) -> Predictions:
        """The variance is that of the coefficients, times the columns given the dummies, plus that
        of the effects given the coefficients."""
        codes = self.absorption.needed_codes(cast(Rows, rows.coded))
        if (codes[~rows.missing] < 0).any():
            raise ValueError(
                "The held-out rows have new levels of an absorbed factor, whose effects have no "
                "distribution. Use the default loss, or folds that cut across the levels."
            )
        linear, linear_var = np.empty((2, len(fits), len(rows)))
        dummies, variances = self.dummies_of(rows.coded), partial(self._effect_variances, codes)
        for part, linear[part] in self._linear(fits, rows):
            index, params = fits.index[part], fits.params[part]
            given = rows.exog.T[index] - along_last(dummies, self.effects.explained(index, params))
            linear_var[part] = np.maximum(np.sum(fits.cov[part] @ given * given, axis=1), 0.0)
            if rows.effect_variance is not None:
                of_effects = self.effects.remembered(codes.tobytes(), index, params, variances)
                linear_var[part] += fits.scale[part, None] * of_effects
        at_limit = fits.diverges(rows.exog)
        linear[at_limit], linear_var[at_limit] = np.copysign(np.inf, linear[at_limit]), np.inf
        with np.errstate(all="ignore"):
            mean = np.exp(linear)
            var = np.where(mean > 0, mean**2 * linear_var, 0.0)
        noise = self.response_model.glm_noise(fits, rows, mean)
        return Predictions(linear, linear_var, mean, var, noise, fits.df)

    def _effect_variances(self, codes: Array, index: Array, params: Array) -> Array:
        fitted = self.effects.at_fits(index, params).fitted
        weights = np.maximum(fitted, 1e-30 * fitted.mean(axis=1, keepdims=True))
        return self.effects.dummies.variances(weights, np.maximum(codes, 0))

    @property
    def has_robust_effects(self) -> bool:
        """Whether the sandwich covers the effects. A level within one cluster has no score."""
        ways = () if self.covariance.groups is None else self.covariance.groups
        nested = any(is_nested(codes, way) for codes in self._codes.T for way in ways)
        return self.covariance.robust and not nested

    def mean_sum(self, estimator: Estimator, models: Models) -> MeanSum:
        return AbsorbedMeanSum(self, cast(BatchEstimator, estimator), models)


class AbsorbedMeanSum(MeanSum):
    """Holds each sum's gradient in the coefficients and in the effects."""

    def __init__(
        self, fitter: AbsorbedPoissonFitter, estimator: BatchEstimator, models: Models
    ) -> None:
        self._fitter, self._estimator, self._models = fitter, estimator, models
        self._value = np.zeros((len(models), 1))
        self._slopes = np.zeros((len(models), estimator.length))
        self._by_level: dict[int, Array] = {}

    def add(self, rows: PredictionRows, weights: Array, which: Array) -> None:
        transposed = self._fitter.dummies_of(rows.coded).T
        for positions, fits in self._estimator.batches(self._models):
            wanted = np.flatnonzero(np.isin(positions, which))
            for part in chunks(len(wanted), len(rows)):
                models = positions[wanted[part]]
                weighted = weights * self._fitter.means(fits[wanted[part]], rows)
                self._value[models, 0] += weighted.sum(axis=1)
                self._slopes[models] += weighted @ rows.exog
                if rows.at_mean:
                    sums = np.outer(weighted.sum(axis=1), self._fitter.level_shares)
                else:
                    sums = along_last(transposed, weighted)
                for model, each in zip(models.tolist(), sums):
                    self._by_level[model] = self._by_level.get(model, 0) + each

    def shifted(
        self, sample: Sample, points: PredictionRows, which: Array
    ) -> LinearEstimates | None:
        """Under the log link, a shift multiplies every row's mean by one number."""
        if self._estimator.separated(self._models).any():
            return None
        for rows, weights in sample:
            self.add(rows, weights, which)
        return self._estimate(points.exog - points.exog[0], points.offset - points.offset[0])

    def estimate(self) -> LinearEstimates:
        return self._estimate(np.zeros((1, self._estimator.length)), np.zeros(1))

    def _estimate(self, shifts: Array, offsets: Array) -> LinearEstimates:
        """The sums with the rows' columns and offsets moved by each of these."""
        scale, df = np.empty((2, len(self._models)))
        loc, var = np.zeros((2, len(scale), len(shifts)))
        is_robust = self._fitter.has_robust_effects
        for positions, fits in self._estimator.batches(self._models):
            scale[positions], df[positions] = fits.scale, fits.df
            added = np.flatnonzero([model in self._by_level for model in positions.tolist()])
            for some in (added[part] for part in self._fitter.effects.parts(len(added))):
                models, is_sandwich = positions[some], is_robust and not fits.n_divergent
                ratio = np.exp(fits[some].linear(shifts, offsets))
                loc[models] = ratio * self._value[models]
                var[models] = ratio**2 * self._variances(models, fits[some], shifts, is_sandwich)
        return LinearEstimates(loc, var, scale, df)

    def _variances(
        self, models: Array, fits: CandidateFits, shifts: Array, is_sandwich: bool
    ) -> Array:
        """By model and shift, before the shift's ratio. A sandwich correlates the coefficients'
        part with the effects'."""
        effects, index, params = self._fitter.effects, fits.index, fits.params
        by_level = np.nan_to_num([self._by_level[model] for model in models.tolist()])
        slopes = self._slopes[models, :, None] + self._value[models, None] * shifts.T
        slopes = np.take_along_axis(slopes, index[..., None], axis=1)
        slopes -= effects.explained(index, params) @ by_level[..., None]
        of_coefficients = np.maximum(np.sum(fits.cov @ slopes * slopes, axis=1), 0.0)
        fitted = effects.at_fits(index, params).fitted
        solved = effects.solved(by_level, fitted)
        if is_sandwich:
            covariance = self._fitter.covariance
            covariance = replace(covariance, absorbed=covariance.absorbed - 1)  # the sum's column
            influences = effects.influences(index, params, solved, fitted)
            with_sum = covariance.meat(influences, None)[:, -1]
            of_effects = with_sum[:, -1:] + 2 * np.sum(slopes * with_sum[:, :-1, None], axis=1)
        else:
            of_effects = (fits.scale * np.sum(by_level * solved, axis=1))[:, None]
        return not_negative(of_coefficients + of_effects, of_coefficients)
