"""The fitter of every family that a `Distribution` defines."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.design import Design
from modelavg.distributions.base import Distribution, Frozen, is_whole
from modelavg.distributions.categorical import LevelsDistribution
from modelavg.distributions.exponential_family import ExponentialFamily
from modelavg.distributions.from_statsmodels import to_statsmodels
from modelavg.engines.batches import SMALL_BATCH, Batch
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
from modelavg.engines.likelihood.assembly import likelihood_of, parameter_scale, row_model
from modelavg.engines.likelihood.extra_zeros import NEGLIGIBLE_DEFLATED, ExtraZeros
from modelavg.engines.likelihood.glm import working_regression
from modelavg.engines.likelihood.joint_reduction import JointReduction, reduce_equations
from modelavg.engines.likelihood.laplace import Laplace
from modelavg.engines.likelihood.mixed_inference import MixedInference
from modelavg.engines.likelihood.predictors import RowModel
from modelavg.engines.likelihood.response import ResponseModel, glm_of
from modelavg.engines.likelihood.row_likelihood import RowLikelihood
from modelavg.engines.likelihood.sample import has_weighted_counts, observations
from modelavg.engines.likelihood.threshold_limit import far_along
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.engines.mean_sum import index_blocks
from modelavg.engines.parts import (
    LOG_LOSS,
    DensityOfFits,
    Deviance,
    Expansion,
    LogLoss,
    RowLoss,
    RowScores,
)
from modelavg.engines.predictor_scale import PredictorScale, scale_of
from modelavg.engines.random_part import RandomPart
from modelavg.engines.reduction import Reduction
from modelavg.engines.separation_notes import NEGLIGIBLE, share_of_candidates
from modelavg.numerics.subset_regression import SubsetRegression


class DistributionFitter(LikelihoodFitter):
    """The parameters are the distribution's scalars, the variances of any `random` effects, and the
    coefficients of each equation. `likelihood` fits them, and `response_model` predicts from them.

    A sample weight multiplies its row's log density, inside any integral. With trials, the response
    is a proportion. A new observation is from a new group.
    """

    _rebuilt = ("likelihood", "_mixed")

    def __init__(
        self,
        family: Binder,
        design: Design,
        kept: frozenset[int],
        distribution: Distribution,
        random: RandomPart | None = None,
    ) -> None:
        self.distribution, self.random, self._source = distribution, random, design
        glm = glm_of(distribution, random)
        scalars = () if glm else distribution.scalars
        self.has_intercept = distribution.has_intercept
        super().__init__(family, design, kept, [*scalars, *(random.names if random else ())])
        self._variances = slice(len(scalars), len(self.family_names))
        self.response_model = ResponseModel(
            distribution,
            self._masks(scalars),
            random,
            self._variances,
            self._centre(),
            is_whole(design.endog),
        )
        self.title, self.bounds = distribution.title, distribution.bounds
        self.link, self.predictor_scale = self.response_model.link, self._equation_scales[0]
        self.has_local_maxima = distribution.has_local_maxima
        self.zero_part = distribution.zero_part
        if self._extra_zeros:
            self.negligible_weight = NEGLIGIBLE_DEFLATED
        self._read_response(design, glm)
        if random is not None:
            self._read_groups(random)

    def reduce(self, design: Design, kept: frozenset[int]) -> Reduction:
        return reduce_equations(design, kept, self.distribution)

    def _masks(self, scalars: tuple[str, ...]) -> dict[str, Array]:
        """For each of the distribution's parameters, its places in the parameter vector."""
        count, reduction = len(self.family_names), self.reduction
        # For each parameter, the place of its name among the equations and then the scalars.
        names = (*self.distribution.equations, *scalars)
        owners = np.zeros(self.n_kept + self.layout.n_optional, int)
        owners[:count] = len(self.distribution.equations) + np.arange(count)
        if isinstance(reduction, JointReduction):
            owners[count:] = reduction.equations
        return {n: owners == names.index(n) for n in self.distribution.parameters if n in names}

    def _centre(self) -> Array | float:
        if self.has_intercept:
            return 0.0
        is_constant = np.arange(len(self.design.columns)) == self.design.intercept
        return -self.scaled(self.design.sample.exog[:1] * is_constant)[0]

    def _read_response(self, design: Design, glm: ExponentialFamily | None) -> None:
        distribution, trials = self.distribution, design.sample.trials
        self.has_free_scale = bool(glm and glm.scale)
        self.n_scale_params = int(self.has_free_scale)
        self.has_fixed_scale = distribution.support.discrete and not distribution.scalars
        self.weighted_counts = has_weighted_counts(design, distribution)
        is_counted = self.response_model.is_count or self.weighted_counts
        if distribution.support.discrete and not is_counted:
            self.quasi = f"{design.response!r} is not whole counts."
        if glm or trials is not None:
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
        trials, distribution = self.design.sample.trials, self.distribution
        has_outcomes = self.bounds == (0, 1) and self.response_model.is_count
        if has_outcomes and (trials is None or trials.max() <= 1):
            random.check_replicated("a variance cannot be estimated from outcomes of 0 or 1")
        elif distribution.scalars and not distribution.support.discrete:
            random.check_replicated("the variance between groups cannot be told from that within")
        name, comma, link = self.title.partition(",")
        self.title = f"{name} mixed{comma}{link}".removesuffix(", log")
        self.title += "" if random.is_nested else ", crossed groups"
        self.clusters, self.bootstrap_caveat = random.clusters.codes, random.bootstrap_caveat
        self.facts += random.facts
        self.notes += random.notes
        if len(random) > 1:
            self.notes += Laplace.notes

    def on_rows(self, positions: Array) -> DesignFitter:
        other = self.family._bind(self._source.take(positions), self.layout.kept)
        other.quasi = self.quasi  # even if these rows happen to be whole
        return other

    # The likelihood

    @cached_property
    def likelihood(self) -> RowLikelihood:
        rows, weight = self._rows_of(self.design, self.exog, self.offset), self.design.sample.weight
        model, total = self.response_model, self.nobs if weight is None else weight.sum()
        scale = parameter_scale(model, rows, total)
        likelihood = likelihood_of(model, rows, self.design, scale, bool(self.quasi))
        likelihood.tolerance = max(likelihood.tolerance, self._least_tolerance)
        return likelihood

    def _rows_of(self, design: Design, exog: Array, offset: Array) -> RowModel:
        observed = observations(design, self.distribution, self.weighted_counts)
        return row_model(self.response_model, observed, exog, offset)

    def fit(self, index: Array, start: Array | None) -> CandidateFits:
        return self.likelihood.fit(index, start)

    def fits_together(self, count: int) -> bool:
        """Where a density is slow, and most submodels are fitted, their starts save more."""
        has_one_maximum = not (self.has_local_maxima or self.likelihood.reweightings)
        if not has_one_maximum or self.likelihood.effects.whole_objective is None:
            return False
        is_few = count <= max(SMALL_BATCH // self.nobs, 128)
        return is_few or bool(self.response_model.glm)

    def fit_together(self, present: Array, start: Array | None) -> list[Batch]:
        return self.likelihood.fit_together(present, start, self._needs_cov)

    def shares_fits(self, in_threads: bool) -> bool:
        return not (in_threads and self.likelihood.effects.uses_threads)

    def fit_cost(self, n_params: float) -> float:
        if self.random is not None:
            return 40 * len(self.family_names) * max(self.nobs, 200) * max(1, n_params / 16)
        return (1 if self.response_model.glm else 2) * super().fit_cost(n_params)

    def rows_at_limit(self, fits: CandidateFits) -> Array:
        return self.likelihood.limits.rows_at_limit(fits)

    def group_effects(self, fits: CandidateFits) -> list[Array]:
        return self.likelihood.modes(fits)

    def family_coordinates(self) -> Array:
        coordinates = super().family_coordinates()
        if self.random is not None:
            coordinates[self._variances, self._variances] = self.random.coordinates()
        coordinates[: self._variances.start] += self.response_model.centre
        return coordinates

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
    def _is_product(self) -> bool:
        """Whether the likelihood is a product over rows or clusters."""
        return self.random is None or self.random.is_nested

    @property
    def row_loss(self) -> RowLoss | None:
        if glm := self.response_model.glm:
            return Deviance("deviance", glm.unit_deviance, glm.variance_function)
        if self.random is None:
            return LogLoss(LOG_LOSS, self._log_density, self.nobs)
        shares = self.random.clusters.density_shares
        return LogLoss(LOG_LOSS, self._log_density, self.nobs, shares) if self._is_product else None

    def _log_density(self, held_out: Design) -> DensityOfFits:
        new, scale = self.rows_from(held_out.sample), self.likelihood.scale
        rows = self._rows_of(held_out, new.exog, new.offset)
        likelihood = likelihood_of(self.response_model, rows, held_out, scale, False)
        units = self.random.clusters.codes_in(held_out) if self.random else slice(None)
        return lambda fits: likelihood.loglikes(fits)[:, units]

    @property
    def row_scores(self) -> RowScores | None:
        return RowScores(self._sandwich_parts) if self._is_product else None

    def _sandwich_parts(self, fits: CandidateFits) -> tuple[Array, Array]:
        bread, scores = self.likelihood.sandwich_parts(fits)
        if self.random is None:
            return bread, scores
        scores[~bread.any(axis=(1, 2))] = 0.0  # at a limit in which every parameter diverges
        return bread, self.random.clusters.row_scores(scores)

    def with_covariance(self, covariance: Covariance) -> Any:
        if covariance.robust and self.random is not None and self._is_product:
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
        return Expansion(
            self.likelihood.derivatives, self.likelihood.scale.fitted, self.likelihood.reported
        )

    @property
    def _extra_zeros(self) -> ExtraZeros | None:
        logit = self.response_model.masks.get("pi")
        return ExtraZeros(self, logit) if self.has_local_maxima and logit is not None else None

    def surrogate(self, around: Array | None) -> tuple[SubsetRegression, Callable[[Array], Array]]:
        if glm := self.response_model.glm:
            return working_regression(self, glm, around)
        return super().surrogate(around)

    def submodel(self, model: Models | None) -> Any:
        from modelavg.engines.submodel import fit_glm  # imports statsmodels

        candidate, mask = self.checked_candidate(model)
        # Under separation statsmodels would report where its iterations stopped.
        if self.response_model.glm is None or self.separated(candidate)[0]:
            return super().submodel(model)
        return fit_glm(self, candidate, mask, to_statsmodels(self.response_model.glm))

    def weight_notes(self, models: Models, weights: Array) -> tuple[str, ...]:
        notes, deflated = [], np.zeros(len(models), dtype=bool)
        for j, link in enumerate(self.likelihood.scale.links):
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
        return *notes, *super().weight_notes(models[~deflated], weights[~deflated])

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
        return super().statistics(models) | self.shares_of_variance(models)

    def _shares_of_variance(self, fits: CandidateFits) -> dict[str, Array]:
        return {} if self._mixed is None else self._mixed.rsquared(fits)

    @property
    def interval_method(self) -> str:
        if self.random is None or self.covariance.robust:
            return ""
        return "maximum likelihood, with degrees of freedom that count groups"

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

    def _group_part(self, fits: CandidateFits, rows: PredictionRows) -> Array | None:
        """What the rows' own groups add to the linear predictor, if that is asked for."""
        if self.random is None or rows.random_effects is not True:
            return None
        assert rows.coded is not None
        return self.random.effects_at(self.group_effects(fits), rows.coded)

    def predict(self, fits: CandidateFits, rows: PredictionRows) -> Predictions:
        shift = self._group_part(fits, rows)
        predictions = self.response_model.predict(fits, rows, shift)
        if shift is None or not rows.are_outcomes or self._mixed is None:
            return predictions
        fitted, modes = self.likelihood.rows, self.group_effects(fits)
        wider = self._mixed.prediction_variances(fitted, far_along(fits), modes, rows)
        linear_var, var = (
            np.where(np.isfinite(given_effects), values, given_effects)
            for given_effects, values in zip((predictions.linear_var, predictions.var), wider)
        )
        return predictions._replace(linear_var=linear_var, var=var)

    def means(self, fits: CandidateFits, rows: PredictionRows) -> Array:
        return self.response_model.means(fits, rows, self._group_part(fits, rows))

    def weighted_mean(self, fits: CandidateFits, weights: Array, rows: PredictionRows) -> Array:
        if fits.n_divergent or rows.random_effects or not self.distribution.has_plain_mean:
            return super().weighted_mean(fits, weights, rows)
        total, params = np.zeros(len(rows)), fits.padded(rows.exog.shape[1])
        with np.errstate(all="ignore"):
            for models, some, linear in index_blocks(params, self.linear_indices(rows)):
                total[some] += weights[models] @ self.link.inverse(linear[0])
        return total

    def link_scale(self, predictions: Predictions) -> tuple[Array, Array]:
        if self.distribution.has_plain_mean and self.random is None:
            return super().link_scale(predictions)
        return on_link_scale(self.link, predictions.mean, predictions.var, self.bounds)

    def response_parameters(self, fits: CandidateFits, rows: PredictionRows) -> tuple[Array, ...]:
        return self.response_model.observation_parameters(fits, rows, self.predict)

    def response_distribution(self, linear: Array, *parameters: Array) -> Frozen:
        return self.response_model.observation(linear, *parameters)

    def response_divisor(self, rows: PredictionRows) -> Array:
        return self.response_model.sizes(rows)


def _parameter(position: int, fits: CandidateFits) -> Array:
    return fits.params[:, position]
