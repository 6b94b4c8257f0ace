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
from modelavg.numerics.fixed_effects import FixedEffects
from modelavg.numerics.groups import is_nested, renumbered
from modelavg.numerics.qr import chunks, row_chunks
from modelavg.numerics.subset_regression import SubsetRegression

#: The roles in `Rows.extra` of held-out rows' responses and weights.
_RESPONSE, _WEIGHT = "held-out response", "held-out weight"


class AbsorbedPoissonFitter(DistributionFitter):
    """Each fit, error and criterion is that of the Poisson with the dummies."""

    absorption: AbsorbedInPredictor

    def __init__(
        self, family: Binder, design: Design, kept: frozenset[int], distribution: Distribution
    ) -> None:
        super().__init__(family, design, kept, distribution)
        self.absorbed_variance = 0.0  # `mean_sum` has each model's own
        self._codes = self.absorption.needed_codes(design.sample)
        self.effects = PoissonEffects(self._codes, design.endog, precision(design.sample))
        self.exog = np.empty((self.nobs, len(self.names)), order="F")
        for part in row_chunks(*self.exog.shape):
            within = self.absorption.within_rows(design.sample.take(part))
            self.exog[part] = self.scaled(within.exog)
        self._taken = self.effects.centre(self.exog, self.offset)

    def reduce(self, design: Design, kept: frozenset[int]) -> Reduction:
        reduction = reduce_design(design, kept, absorption := AbsorbedInPredictor(design))
        return replace(reduction, design=absorption.release_columns())

    @cached_property
    def likelihood(self) -> RowLikelihood:
        likelihood = super().likelihood
        rows, likelihood.effects = likelihood.rows, self.effects
        at_one = self.distribution.logpdf(rows.y, mu=np.ones(1), **rows.known) @ rows.weight
        self.effects.constant = at_one + precision(self.design.sample).sum()
        return likelihood

    @property
    def criterion_nobs(self) -> int:
        return self.nobs

    def n_params(self, models: Models) -> Array:
        return super().n_params(models) + self.absorption.df

    def fit_cost(self, n_params: float) -> float:
        return 3 * self._codes.shape[1] * super().fit_cost(n_params)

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
        places, known = self.places_of(ready)
        for column, taken in zip(ready.exog.T, self._taken.T):
            column -= np.sum(taken[places] * known, axis=0) * ~ready.missing
        return ready

    def places_of(self, rows: PredictionRows) -> tuple[Array, Array]:
        """By factor and row: the place of its effect, and whether the sample had its level."""
        codes = self.absorption.needed_codes(cast(Rows, rows.coded))
        return self.effects.dummies.places_of(np.maximum(codes, 0)), codes.T >= 0

    @cached_property
    def level_shares(self) -> Array:
        """Each level's share of the sample's weight, in the places of the effects."""
        weight, dummies = (
            np.ones(self.nobs) if self.weight is None else self.weight,
            self.effects.dummies,
        )
        return dummies.sums(weight / weight.sum(), dummies.places_of(self._codes))

    def held_out(self, design: Design) -> Design:
        """A factor whose levels are all new has its effects from the held-out rows themselves."""
        sample = super().held_out(design).sample
        codes, dummies = self.absorption.needed_codes(sample), self.effects.dummies
        has_events = self.effects.totals[dummies.places_of(np.maximum(codes, 0))] > 0
        usable = (has_events | (codes.T < 0)).all(axis=0) & ~np.isnan(sample.exog[:, 0])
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

    def _linear(self, fits: CandidateFits, rows: PredictionRows) -> Iterator[Array]:
        """Each model's linear predictor at the rows."""
        (places, known), coded = self.places_of(rows), cast(Rows, rows.coded)
        usable, in_rows = ~rows.missing, None
        if _RESPONSE in coded.extra and (new := self._new_levels(coded, usable)).size:
            in_rows = PoissonEffects(new, *(coded.extra[r][usable] for r in (_RESPONSE, _WEIGHT)))
        places = np.where(known, places, -1)  # a new level takes the 0 that is appended
        for index, params, whole in zip(fits.index, fits.params, fits.padded(rows.exog.shape[1])):
            effects = np.append(self.effects.effects_of(index, params), 0.0)
            linear = rows.exog @ whole + rows.offset
            if rows.at_mean:
                linear += self.level_shares @ effects[:-1]
            else:
                linear += self.effects.dummies.at(effects, places)
            if in_rows is not None:
                linear[usable] += in_rows.dummies.at(in_rows.profile(linear[usable]).effects)
            yield linear

    def means(self, fits: CandidateFits, rows: PredictionRows) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(list(self._linear(fits, rows)))

    def weighted_mean(self, fits: CandidateFits, weights: Array, rows: PredictionRows) -> Array:
        total, counted = np.zeros(len(rows)), weights > 1e-17
        with np.errstate(over="ignore"):
            for weight, linear in zip(weights[counted], self._linear(fits[counted], rows)):
                total += weight * np.exp(linear)
        return total

    def predict(self, fits: CandidateFits, rows: PredictionRows) -> Predictions:
        """The variance is that of the coefficients, times the columns given the dummies, plus that
        of the effects given the coefficients."""
        places, known = self.places_of(rows)
        if not known[:, ~rows.missing].all():
            raise ValueError(
                "The held-out rows have new levels of an absorbed factor, whose effects have no "
                "distribution. Use the default loss, or folds that cut across the levels."
            )
        linear, linear_var = np.empty((2, len(fits), len(rows)))
        codes = np.maximum(self.absorption.needed_codes(cast(Rows, rows.coded)), 0)
        for k, linear[k] in enumerate(self._linear(fits, rows)):
            index, params = fits.index[k], fits.params[k]
            given = rows.exog[:, index] - self.effects.explained(index, params)[places].sum(axis=0)
            linear_var[k] = np.maximum(np.sum(given @ fits.cov[k] * given, axis=1), 0.0)
            if rows.effect_variance is not None:
                variance = partial(self._effect_variance, index, params, codes)
                linear_var[k] += fits.scale[k] * self.effects.remembered(variance.args, variance)
        at_limit = fits.diverges(rows.exog)
        linear[at_limit], linear_var[at_limit] = np.copysign(np.inf, linear[at_limit]), np.inf
        with np.errstate(all="ignore"):
            mean = np.exp(linear)
            var = np.where(mean > 0, mean**2 * linear_var, 0.0)
        noise = mean * np.outer(fits.scale, rows.variance_multiplier)
        return Predictions(linear, linear_var, mean, var, noise, fits.df)

    def _effect_variance(self, index: Array, params: Array, codes: Array) -> Array:
        fitted = self.effects.fitted(index, params)
        return FixedEffects(self._codes, np.maximum(fitted, 1e-30 * fitted.mean())).variance(codes)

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
        places, dummies = self._fitter.places_of(rows)[0], self._fitter.effects.dummies
        for positions, fits in self._estimator.batches(self._models):
            wanted = np.flatnonzero(np.isin(positions, which))
            for part in chunks(len(wanted), len(rows)):
                models = positions[wanted[part]]
                weighted = weights * self._fitter.means(fits[wanted[part]], rows)
                self._value[models, 0] += weighted.sum(axis=1)
                self._slopes[models] += weighted @ rows.exog
                for model, each in zip(models.tolist(), weighted):
                    if rows.at_mean:
                        sums = each.sum() * self._fitter.level_shares
                    else:
                        sums = dummies.sums(each, places)
                    self._by_level[model] = self._by_level.get(model, 0) + sums

    def shifted(self, sample: Sample, points: PredictionRows) -> LinearEstimates | None:
        """Under the log link, a shift multiplies every row's mean by one number."""
        if self._estimator.separated(self._models).any():
            return None
        for rows, weights in sample:
            self.add(rows, weights, np.arange(len(self._models)))
        return self._estimate(points.exog - points.exog[0], points.offset - points.offset[0])

    def estimate(self) -> LinearEstimates:
        return self._estimate(np.zeros((1, self._estimator.length)), np.zeros(1))

    def _estimate(self, shifts: Array, offsets: Array) -> LinearEstimates:
        """The sums with the rows' columns and offsets moved by each of these."""
        effects, (scale, df) = self._fitter.effects, np.empty((2, len(self._models)))
        loc, var = np.zeros((2, len(scale), len(shifts)))
        covariance, is_robust = self._fitter.covariance, self._fitter.has_robust_effects
        covariance = replace(covariance, absorbed=covariance.absorbed - 1)  # the sum takes a column
        for positions, fits in self._estimator.batches(self._models):
            scale[positions], df[positions] = fits.scale, fits.df
            added = np.flatnonzero([model in self._by_level for model in positions.tolist()])
            profiles = effects.profiles(fits.index[added], fits.params[added])
            for k, (_, profile) in zip(added, profiles):
                model, index = positions[k], fits.index[k]
                by_level, value = np.nan_to_num(self._by_level[model]), self._value[model]
                slopes = self._slopes[model, index] + value * shifts[:, index]
                slopes -= by_level @ effects.explained(index, fits.params[k])
                of_coefficients = np.maximum(np.sum(slopes @ fits.cov[k] * slopes, axis=1), 0.0)
                if is_robust and not fits.n_divergent:  # then the two parts are correlated
                    influences = effects.influences(index, fits.params[k], by_level, profile.fitted)
                    with_sum = covariance.meat(influences[None], None)[0, -1]
                    of_effects = with_sum[-1] + 2 * slopes @ with_sum[:-1]
                else:
                    of_effects = fits.scale[k] * effects.variance(by_level, profile.fitted)
                total = not_negative(of_coefficients + of_effects, of_coefficients)
                ratio = np.exp(shifts[:, index] @ fits.params[k] + offsets)
                loc[model], var[model] = ratio * value, ratio**2 * total
        return LinearEstimates(loc, var, scale, df)
