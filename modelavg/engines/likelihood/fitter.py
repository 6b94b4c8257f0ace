"""The fitter of every family that a `Distribution` defines."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.units import Models
from modelavg.design import Design
from modelavg.distributions.base import Distribution, Frozen, is_whole
from modelavg.distributions.binomial import BinomialDistribution
from modelavg.distributions.categorical import LevelsDistribution
from modelavg.distributions.exponential_family import ExponentialFamily
from modelavg.distributions.from_statsmodels import to_statsmodels
from modelavg.distributions.links import Identity, Log, Logit
from modelavg.engines.covariance import Covariance
from modelavg.engines.design_fitter import Binder, DesignFitter, precision
from modelavg.engines.estimates import (
    CandidateFits,
    LinearEstimates,
    LinearIndices,
    PredictionRows,
    Predictions,
    on_link_scale,
)
from modelavg.engines.information import Information
from modelavg.engines.likelihood.extra_zeros import NEGLIGIBLE_DEFLATED, ExtraZeros
from modelavg.engines.likelihood.glm import GLMLikelihood, working_regression
from modelavg.engines.likelihood.group_effects import GroupEffects, NoEffects
from modelavg.engines.likelihood.joint_reduction import JointReduction, reduce_equations
from modelavg.engines.likelihood.laplace import Laplace
from modelavg.engines.likelihood.mixed_inference import MixedInference
from modelavg.engines.likelihood.parameters import ParameterScale
from modelavg.engines.likelihood.predictors import Predictor, RowModel
from modelavg.engines.likelihood.quadrature import Quadrature
from modelavg.engines.likelihood.response import ResponseModel, count_sizes
from modelavg.engines.likelihood.row_likelihood import RowLikelihood
from modelavg.engines.likelihood.sample import has_weighted_counts, observations
from modelavg.engines.likelihood.threshold_limit import far_along, with_threshold_limits
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.engines.mean_sum import index_blocks
from modelavg.engines.parts import LOG_LOSS, Deviance, Expansion, LogLoss, RowLoss, RowScores
from modelavg.engines.predictor_scale import PredictorScale, scale_of
from modelavg.engines.random_part import RandomPart
from modelavg.engines.reduction import Reduction
from modelavg.engines.separation_notes import NEGLIGIBLE, separation_notes, share_of_candidates
from modelavg.numerics.subset_regression import SubsetRegression


class DistributionFitter(LikelihoodFitter):
    """The parameters are the distribution's scalars, the variances of any `random` effects, and the
    coefficients of each equation. `likelihood` fits them, and `response_model` predicts from them.

    A sample weight multiplies its row's log density, inside any integral. With trials, the response
    is a proportion. A new observation is from a new group.
    """

    def __init__(
        self,
        family: Binder,
        design: Design,
        kept: frozenset[int],
        distribution: Distribution,
        random: RandomPart | None = None,
    ) -> None:
        self.distribution, self.random, self._source = distribution, random, design
        #: The distribution again, if the model is a GLM and so follows statsmodels' conventions.
        self.glm = (
            distribution if isinstance(distribution, ExponentialFamily) and not random else None
        )
        self.has_intercept, scalars = (
            distribution.has_intercept,
            () if self.glm else distribution.scalars,
        )
        super().__init__(family, design, kept, [*scalars, *(random.names if random else ())])
        self._variances = slice(len(scalars), len(self.family_names))
        self.response_model = ResponseModel(
            distribution, self._masks(scalars), random, self._variances
        )
        self.title, self.bounds, self.link = (
            distribution.title,
            distribution.bounds,
            _interval_link(distribution),
        )
        self.has_local_maxima = distribution.has_local_maxima
        self.predictor_scale = self._equation_scales[0]
        if self._extra_zeros:
            self.negligible_weight = NEGLIGIBLE_DEFLATED
        self._read_response(design)
        if random is not None:
            self._read_groups(random)

    def reduce(self, design: Design, kept: frozenset[int]) -> Reduction:
        return reduce_equations(design, kept, self.distribution)

    def _masks(self, scalars: tuple[str, ...]) -> dict[str, Array]:
        count, reduction = len(self.family_names), self.reduction
        # For each parameter, the place of its name among the equations and then the scalars.
        names, owners = (*self.distribution.equations, *scalars), np.zeros(self.exog.shape[1], int)
        owners[:count] = len(self.distribution.equations) + np.arange(count)
        if isinstance(reduction, JointReduction):
            owners[count:] = reduction.equations
        return {n: owners == names.index(n) for n in self.distribution.parameters if n in names}

    def _read_response(self, design: Design) -> None:
        distribution, trials = self.distribution, design.sample.trials
        self.has_free_scale = bool(self.glm and self.glm.scale)
        self.n_scale_params, self._is_count = int(self.has_free_scale), is_whole(design.endog)
        self.has_fixed_scale = distribution.support.discrete and not distribution.scalars
        self.weighted_counts = has_weighted_counts(design, distribution)
        if distribution.support.discrete and not (self._is_count or self.weighted_counts):
            self.quasi = f"{design.response!r} is not whole counts."
        if self.glm or trials is not None:
            self.weight = precision(design.sample)
        if trials is not None:
            self.endog = self.endog / trials
            self.notes += (
                f"Unless nobs= is given, the n of BIC and AICc is the {self.nobs:,} rows, and not "
                f"the {trials.sum():,.0f} trials.",
            )
        if isinstance(distribution, LevelsDistribution):
            self.levels = pd.Index(distribution.levels, name=design.response)
            self.endog = np.eye(len(self.levels))[design.endog.astype(int)]
        self.notes += distribution.notes

    def _read_groups(self, random: RandomPart) -> None:
        if (
            len(random) == 1
            and self.bounds == (0, 1)
            and self._is_count
            and not self.weighted_counts
        ):
            if (trials := self.design.sample.trials) is None or trials.max() <= 1:
                random.check_replicated("a variance cannot be estimated from outcomes of 0 or 1")
        elif self.distribution.scalars and not self.distribution.support.discrete:
            random.check_replicated(
                "the variance between groups cannot be told from that within them"
            )
        name, comma, link = self.title.partition(",")
        self.title = f"{name} mixed{comma}{link}".removesuffix(", log")
        self.title += "" if random.is_nested else ", crossed groups"
        self.clusters, self.bootstrap_caveat = random.clusters.codes, random.bootstrap_caveat
        self.facts += random.facts
        self.notes += random.notes + Laplace.notes * (len(random) > 1)

    def __getstate__(self) -> dict[str, Any]:
        """The likelihood's tables are large, and quick to make again."""
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("likelihood", "_mixed")
        }

    def on_rows(self, positions: Array) -> DesignFitter:
        other = self.family._bind(self._source.take(positions), self.layout.kept)
        other.quasi = self.quasi  # even if these rows happen to be whole
        return other

    # The likelihood

    @cached_property
    def likelihood(self) -> RowLikelihood:
        return self._likelihood_on(self.design, self.exog, self.offset)

    def _likelihood_on(self, design: Design, exog: Array, offset: Array) -> RowLikelihood:
        distribution, masks = self.distribution, self.response_model.masks
        y, known, weight = observations(design, distribution, self.weighted_counts)
        predictors: list[Predictor] = []
        for name, mask in masks.items():
            positions, is_first = np.flatnonzero(mask), not predictors
            if name not in distribution.equations:
                predictors.append(Predictor(None, positions))
            elif self.levels is not None and not is_first:  # the same columns for every level
                predictors.append(Predictor(predictors[0].exog, positions))
            else:
                columns = exog if mask.all() else exog[:, mask]
                predictors.append(
                    Predictor(columns, positions, offset if is_first and offset.any() else None)
                )
        if (picks := distribution.scalar_columns(y)) is not None:
            predictors[1:] = [Predictor(pick, np.arange(pick.shape[1])) for pick in picks]
        rows = RowModel(distribution, y, known, weight, predictors)
        if self.glm:
            return GLMLikelihood(rows, self._scale, bool(self.quasi))
        return RowLikelihood(rows, self._effects_on(design, rows), self._scale)

    def _effects_on(self, design: Design, rows: RowModel) -> GroupEffects:
        if self.random is None:
            return NoEffects(rows)
        if len(self.random) > 1:
            return Laplace(rows, self.random, design, self._scale)
        (factor,) = self.random.factors
        z = factor.columns_at(design.sample)[:, 0]
        return Quadrature(rows, factor.groups_in(design), z, self._variances.start)

    @cached_property
    def _scale(self) -> ParameterScale:
        distribution, unit = self.distribution, 1.0
        if distribution.link.has_units:
            y, known, weight = observations(self.design, distribution, self.weighted_counts)
            with np.errstate(all="ignore"):
                start = distribution.start(y, weight, self.offset, **known).values
                rough = distribution.link(start[distribution.equations[0]])
            unit = float(np.nanstd(rough)) or 1.0
        # A column has a weighted length of 1.
        total = self.nobs if self.design.sample.weight is None else self.design.sample.weight.sum()
        masks, units = self.response_model.masks, np.full(self.exog.shape[1], np.sqrt(total))
        units[next(iter(masks.values()))] *= unit
        units[: self._variances.start], units[self._variances] = 1.0, unit
        links = [
            distribution.parameters[name] for name in self.family_names[: self._variances.start]
        ]
        return ParameterScale(links, self.random, units, unit)

    def fit(self, index: Array, start: Array | None) -> CandidateFits:
        fits = self.likelihood.fit(index, start)
        if self._has_threshold_limit:
            fits = with_threshold_limits(
                fits, self.exog, self._scale.units, self.endog, cast(Array, self.clusters)
            )
        return fits

    @property
    def _has_threshold_limit(self) -> bool:
        if self.random is None or not isinstance(self.distribution, BinomialDistribution):
            return False
        return len(self.random) == 1 and not self.random.factors[0].is_slope[0]

    def fit_cost(self, n_params: float) -> float:
        if self.random is not None:
            return 40 * len(self.family_names) * max(self.nobs, 200) * max(1, n_params / 16)
        return (1 if self.glm else 2) * super().fit_cost(n_params)

    def rows_at_limit(self, fits: CandidateFits) -> Array:
        return self.likelihood.limits.rows_at_limit(fits)

    def group_effects(self, fits: CandidateFits) -> list[Array]:
        return self.likelihood.modes(fits)

    def family_coordinates(self) -> Array:
        coordinates = super().family_coordinates()
        if self.random is not None:
            coordinates[self._variances, self._variances] = self.random.coordinates()
        coordinates[: self._variances.start] += self._centre
        return coordinates

    @cached_property
    def _centre(self) -> Array:
        """What centring took from x'β, where no intercept makes up for it."""
        if self.has_intercept:
            return np.zeros(self.exog.shape[1])
        is_constant = np.arange(len(self.design.columns)) == self.design.intercept
        return -self.scaled(self.design.sample.exog[:1] * is_constant)[0]

    @property
    def _equation_scales(self) -> list[PredictorScale]:
        distribution = self.distribution
        return [
            scale_of(distribution.measure(name), distribution.ratio)
            for name in distribution.equations
        ]

    @property
    def coefficient_scales(self) -> list[PredictorScale]:
        masks = [self.response_model.masks[name] for name in self.distribution.equations]
        scales = self._equation_scales
        return [scales[k] for k in np.argmax(masks, axis=0)[self.positions]]

    # Its parts

    @property
    def _has_units(self) -> bool:
        """Whether the likelihood is a product over rows or clusters."""
        return self.random is None or self.random.is_nested

    @property
    def row_loss(self) -> RowLoss | None:
        if self.glm:
            return Deviance("deviance", self.glm.unit_deviance, self.glm.variance_function)
        if self.random is None:
            return LogLoss(LOG_LOSS, self._log_density, self.nobs)
        shares = self.random.clusters.density_shares
        return LogLoss(LOG_LOSS, self._log_density, self.nobs, shares) if self._has_units else None

    def _log_density(self, fits: CandidateFits, held_out: Design) -> Array:
        rows = self.rows_from(held_out.sample)
        loglikes = self._likelihood_on(held_out, rows.exog, rows.offset).loglikes(fits)
        return loglikes[:, self.random.clusters.codes_in(held_out)] if self.random else loglikes

    @property
    def row_scores(self) -> RowScores | None:
        return RowScores(self._sandwich_parts) if self._has_units else None

    def _sandwich_parts(self, fits: CandidateFits) -> tuple[Array, Array]:
        bread, scores = self.likelihood.sandwich_parts(fits)
        if self.random is None:
            return bread, scores
        scores[~bread.any(axis=(1, 2))] = 0.0  # at a limit in which every parameter diverges
        return bread, self.random.clusters.row_scores(scores)

    def with_covariance(self, covariance: Covariance) -> Any:
        if covariance.robust and self.random is not None and self._has_units:
            self.random.clusters.check_robust(covariance.groups)
        return super().with_covariance(covariance)

    @property
    def information(self) -> Information:
        held = range(0 if self.has_intercept else self._variances.start, len(self.family_names))
        information = Information(self.n_kept, tuple(held), self._inverse_information)
        if zeros := self._extra_zeros:
            return replace(information, boundary_distance=zeros.boundary_distance)
        return information

    def _inverse_information(self, fits: CandidateFits) -> Array:
        return self.likelihood.inverse_information(fits)

    @property
    def expansion(self) -> Expansion:
        return Expansion(self.likelihood.derivatives, self._scale.fitted, self.likelihood.reported)

    @property
    def _extra_zeros(self) -> ExtraZeros | None:
        logit = self.response_model.masks.get("pi")
        return ExtraZeros(self, logit) if self.has_local_maxima and logit is not None else None

    def surrogate(self, around: Array | None) -> tuple[SubsetRegression, Callable[[Array], Array]]:
        return working_regression(self, self.glm, around) if self.glm else super().surrogate(around)

    def submodel(self, model: Models | None) -> Any:
        from modelavg.engines.submodel import fit_glm  # imports statsmodels

        candidate, mask = self.checked_candidate(model)
        # Under separation statsmodels would report where its iterations stopped.
        if self.glm is None or self.separated(candidate)[0]:
            return super().submodel(model)
        return fit_glm(self, candidate, mask, to_statsmodels(self.glm))

    def weight_notes(self, models: Models, weights: Array) -> tuple[str, ...]:
        notes, deflated = [], np.zeros(len(models), dtype=bool)
        for j, link in enumerate(self._scale.links):
            if link.lower > -np.inf:
                on_bound = self._by_model(models, partial(_parameter, j)) == link.lower
                if weights[on_bound].sum() > NEGLIGIBLE:
                    notes.append(
                        f"{self.family_names[j].capitalize()} is {link.lower:g}, its least value, "
                        f"in {share_of_candidates(weights[on_bound])}. Those are valid fits; their "
                        "errors take it as known."
                    )
        if (random := self.random) is not None:
            is_singular = self._by_model(
                models, lambda fits: random.at_boundary(fits.params[:, self._variances])
            )
            if (singular := (is_singular == 1) & (weights > NEGLIGIBLE)).any():
                notes.append(random.boundary_note(share_of_candidates(weights[singular])))
        if zeros := self._extra_zeros:
            deflated = zeros.deflated(models)
            notes += zeros.notes(models, weights, deflated)
        return *notes, *separation_notes(self, models[~deflated], weights[~deflated])

    # What is reported of a mixed model

    @cached_property
    def _mixed(self) -> MixedInference | None:
        if self.random is None:
            return None
        sample = self.design.sample
        missing, ones = np.zeros(self.nobs, dtype=bool), np.ones(self.nobs)
        rows = PredictionRows(self.exog, self.offset, ones, missing, sample.index, sample)
        return MixedInference(self.random, self.response_model, self.design, rows)

    def statistics(self, models: Models) -> dict[str, Array]:
        columns = super().statistics(models)
        if self._mixed is not None:
            for positions, fits in self.fits_of(models):
                for name, values in self._mixed.rsquared(fits).items():
                    columns.setdefault(name, np.empty(len(models)))[positions] = values
        return columns

    @property
    def interval_method(self) -> str:
        counts_groups = self.random is not None and not self.covariance.robust
        return "maximum likelihood, with degrees of freedom that count groups" * counts_groups

    def interval_estimates(self, model: Models, rows: Array) -> LinearEstimates:
        estimates = super().interval_estimates(model, rows)
        if self._mixed is None or self.covariance.robust:
            return estimates
        return estimates._replace(df=self._mixed.df(self.parameter_mask(model)[0], rows)[None])

    def full_predictions(self, rows: PredictionRows) -> Predictions:
        full = super().full_predictions(rows)
        if self._mixed is None:
            return full
        every = np.ones((1, rows.exog.shape[1]))
        return full._replace(df=self.interval_estimates(self.full_candidate, every).df.ravel())

    # Predictions

    def linear_indices(self, rows: PredictionRows) -> LinearIndices:
        return self.response_model.linear_indices(rows)

    def mean_function(self, indices: Array) -> tuple[Array, Array]:
        return self.response_model.mean_function(indices)

    def _is_plain(self, rows: PredictionRows) -> bool:
        """Whether the mean is the inverse link of one linear predictor."""
        return self.distribution.has_plain_mean and rows.random_effects != "average"

    def _group_part(self, fits: CandidateFits, rows: PredictionRows) -> Array | None:
        """What the rows' own groups add to the linear predictor, if that is asked for."""
        if self.random is None or rows.random_effects is not True:
            return None
        assert rows.coded is not None
        return self.random.effects_at(self.group_effects(fits), rows.coded)

    def predict(self, fits: CandidateFits, rows: PredictionRows) -> Predictions:
        shift, finite = self._group_part(fits, rows), far_along(fits) if self.random else fits
        fits = finite if rows.random_effects else fits
        if self._is_plain(rows):
            moved = rows if shift is None else replace(rows, offset=rows.offset + shift)
            linear, linear_var, mean, var = super().predict(fits, moved)[:4]
        else:
            linear, linear_var, mean, var = self.response_model.estimates(fits, rows, shift)
            linear, linear_var = self._reported_index(fits, rows, shift, linear, linear_var)
        with np.errstate(all="ignore"):
            noise = self._noise(finite, rows, shift, mean)
            if shift is not None and rows.has_effect_errors and self._mixed is not None:
                with_effects = self._mixed.prediction_variances(
                    self.likelihood.rows, fits, self.group_effects(fits), rows
                )
                linear_var, var = (
                    np.where(np.isfinite(old), new, old)
                    for old, new in zip((linear_var, var), with_effects)
                )
        return Predictions(linear, linear_var, mean, var, noise, fits.df)

    def _reported_index(
        self, fits: CandidateFits, rows: PredictionRows, shift: Array | None, *indices: Array
    ) -> list[Array]:
        """What ``which="linear"`` shows, and its variance: the first index, or each level's."""
        if not self.has_intercept:
            latent = fits.project(rows.exog + self._centre)
            return [latent.loc + rows.offset + (0.0 if shift is None else shift), latent.var]
        if self.levels is not None:
            return [np.pad(values, ((0, 0), (0, 0), (1, 0))) for values in indices]
        return [values[..., 0] for values in indices]

    def _noise(
        self, fits: CandidateFits, rows: PredictionRows, shift: Array | None, mean: Array
    ) -> Array:
        if self.levels is not None:
            return mean * (1 - mean)
        if self.glm:
            return self.glm.variance_function(mean) * np.outer(fits.scale, rows.variance_multiplier)
        given, between = self.response_model.noise(fits, rows, self._first_index(fits, rows, shift))
        return given * fits.scale[:, None] / self.response_divisor(rows) + between

    def _first_index(self, fits: CandidateFits, rows: PredictionRows, shift: Array | None) -> Array:
        mask = next(iter(self.response_model.masks.values()))
        linear = fits.padded(len(mask)) * mask @ rows.exog.T + rows.offset
        return linear if shift is None else linear + shift

    def means(self, fits: CandidateFits, rows: PredictionRows) -> Array:
        if fits.n_divergent and self._is_plain(rows):
            return super().means(fits, rows)
        return self.response_model.means(fits, rows, self._group_part(fits, rows))

    def weighted_mean(self, fits: CandidateFits, weights: Array, rows: PredictionRows) -> Array:
        if fits.n_divergent or rows.random_effects or not self._is_plain(rows):
            return super().weighted_mean(fits, weights, rows)
        total, params = np.zeros(len(rows)), fits.padded(rows.exog.shape[1])
        with np.errstate(all="ignore"):
            for models, some, linear in index_blocks(params, self.linear_indices(rows)):
                total[some] += weights[models] @ self.link.inverse(linear[0])
        return total

    def link_scale(self, found: Predictions) -> tuple[Array, Array]:
        if self.distribution.has_plain_mean and self.random is None:
            return super().link_scale(found)
        return on_link_scale(self.link, found.mean, found.var, self.bounds)

    def response_parameters(self, fits: CandidateFits, rows: PredictionRows) -> tuple[Array, ...]:
        model, fits = self.response_model, far_along(fits) if self.random else fits
        rows = rows if rows.random_effects is True else replace(rows, random_effects=False)
        linear, linear_var, _, var = self.predict(fits, rows)[:4]
        with np.errstate(all="ignore"):
            if len(self.distribution.equations) > 1:
                # The mean's whole error is put on the first index. The others are far from normal.
                indices = model.linear_indices(rows)
                values = fits.padded(rows.exog.shape[1]) @ indices.exog.swapaxes(1, 2)
                values[0] = linear
                slope = model.mean_function(values)[1][0]
                linear_var = np.where(slope**2 > 0, var / slope**2, 0.0)
            others = model.values(fits, rows).values()
        multiplier = rows.variance_multiplier if self.has_free_scale else 1.0
        dispersion, sizes = fits.scale[:, None] * multiplier, self.response_divisor(rows)
        return linear, linear_var + model.effect_variance(fits, rows), dispersion, sizes, *others

    def response_distribution(self, linear: Array, *parameters: Array) -> Frozen:
        return self.response_model.observation(linear, *parameters)

    def response_divisor(self, rows: PredictionRows) -> Array:
        return count_sizes(self.distribution, rows, self._is_count)


def _parameter(position: int, fits: CandidateFits) -> Array:
    return fits.params[:, position]


def _interval_link(distribution: Distribution) -> Any:
    """The scale on which the mean's intervals are symmetric."""
    if distribution.has_plain_mean:
        return distribution.link
    return {(0.0, 1.0): Logit(), (0.0, np.inf): Log()}.get(distribution.bounds, Identity())
