"""A normal response with a covariance: random effects, correlated errors or known variances."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.design import Design
from modelavg.distributions.student_mixture import RowDistributions
from modelavg.engines.covariance import Covariance
from modelavg.engines.design_fitter import Binder, DesignFitter, precision
from modelavg.engines.estimates import (
    MAX_STORED,
    CandidateFits,
    Estimator,
    LinearEstimates,
    PredictionRows,
    Predictions,
    Status,
)
from modelavg.engines.gaussian.errors import Errors
from modelavg.engines.gaussian.marginal import MarginalCovariance
from modelavg.engines.gaussian.profile import ProfileLikelihood, SmallSampleFit
from modelavg.engines.information import Information
from modelavg.engines.likelihood_fitter import (
    NEARLY_DEPENDENT,
    LikelihoodEstimator,
    LikelihoodFitter,
)
from modelavg.engines.parts import LOG_LOSS, DensityOfFits, LogLoss, RowScores
from modelavg.engines.predictor_scale import PredictorScale
from modelavg.engines.random_part import Clusters, RandomPart
from modelavg.engines.separation_notes import NEGLIGIBLE, share_of_candidates
from modelavg.exceptions import InferenceWarning, warn
from modelavg.numerics.groups import indicators, is_nested
from modelavg.numerics.qr import chunks

#: A variance under this share of the terms that it is the sum of has lost its digits.
_LEAST_SHARE = 1e-14


class GaussianFitter(LikelihoodFitter):
    """The family's parameters are those of `random`, those of `errors`, and σ² unless it is known.

    A sample weight divides its row's error variance, as in WLS. A new observation is taken to be
    from a new group, and independent of the sample's.
    """

    predictor_scale, has_linear_effects = PredictorScale.RESPONSE, True
    failure = "a likelihood with no maximum, as when nothing is left to explain within groups"
    takes_starts, _rebuilt = False, ("_likelihood",)

    def __init__(
        self,
        family: Binder,
        design: Design,
        kept: frozenset[int],
        errors: Errors,
        random: RandomPart | None,
    ) -> None:
        from statsmodels.genmod.families.links import Identity

        variances = [] if random is None else random.names
        names = [*variances, *errors.names, *(["Residual Var"] if errors.has_scale else [])]
        super().__init__(family, design, kept, names)
        self.errors, self.random, self.link = errors, random, Identity()
        self._k, self._n_variances = len(names), len(variances)
        self._mean_variance = np.mean(1 / errors.weight)
        self._length = self.n_kept + self.layout.n_optional
        self.title, self._clusters = errors.title, errors.clusters
        self.has_free_scale, self.has_correlated_errors = errors.has_scale, errors.are_correlated
        if random is not None:
            random.check_replicated("the variance between groups cannot be told from that within")
            kind = "mixed" if random.is_nested else "mixed, crossed groups"
            self.title = f"{errors.title}, {kind}" if errors.title else f"Linear {kind}"
            self.facts, self.notes = self.facts + random.facts, self.notes + random.notes
            self._clusters, self.bootstrap_caveat = _clusters(errors, random)
        self.clusters = None if self._clusters is None else self._clusters.codes
        self._small_sample_fits: dict[bytes, SmallSampleFit | None] = {}
        self._modes: dict[bytes, list[Array]] = {}
        self._likelihood  # noqa: B018  # a size past its limit is refused now

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_modes": {}}

    @cached_property
    def _likelihood(self) -> ProfileLikelihood:
        data = np.empty((self._length - self._k + 1, self.nobs))
        for rows in chunks(self.nobs, len(data)):
            data[:-1, rows] = self.reduction.scaled(self.design.sample.exog[rows]).T
        data[-1] = self.endog - self.offset
        floor = self.regression.floor * np.mean(self.errors.weight / precision(self.design.sample))
        return ProfileLikelihood(data, self.errors, self.random, self.design, floor)

    def fit(self, index: Array, start: Array | None) -> CandidateFits:
        params, cov, llf = self._likelihood.fit(index[:, self._k :] - self._k)
        status = np.where(np.isnan(llf), Status.NOT_CONVERGED, Status.CONVERGED)
        fits = CandidateFits(index, params, cov, llf, status, self._scale(params)[:, 0])
        factor, coefs = self.reduction.factor, fits.padded(self._length)[:, self._k :]
        ssr = np.sum((coefs @ factor[:, :-2].T - factor[:, -2]) ** 2, axis=1)
        return replace(fits, statistics={"ssr": ssr, **self._shares_of_variance(fits)})

    def shares_fits(self, in_threads: bool) -> bool:
        return not (in_threads or self.has_correlated_errors)  # tables are made as they are needed

    def _nearly_dependent(self, models: Models) -> Array:
        """None fails, in orthonormal columns. Only the errors of some sums lose their digits."""
        return np.zeros(len(models), dtype=bool)

    def with_effect_variance(self, rows: PredictionRows) -> PredictionRows:
        if not self.is_well_conditioned:
            raise ValueError(f"These predictions rest on {NEARLY_DEPENDENT}. Use predict() alone.")
        return super().with_effect_variance(rows)

    def fit_cost(self, n_params: float) -> float:
        return self._likelihood.cost

    @property
    def has_nested_maxima(self) -> bool:
        return True

    def exact_fits(self, models: Models) -> Array:
        exact = self.regression.rss(models.columns, models.nesting) <= self.regression.floor
        return exact & self.errors.has_scale

    def on_rows(self, positions: Array) -> DesignFitter:
        if self.errors.are_correlated and self._clusters is None:
            raise ValueError(
                f"These models ({self.title}) have no independent groups of rows to resample or "
                "leave out. Use conf_int(), and an information criterion for the weights."
            )
        return super().on_rows(positions)

    # The variance parameters

    @property
    def information(self) -> Information:
        return Information(self.n_kept, tuple(range(self._k)))

    def family_coordinates(self) -> Array:
        coordinates = super().family_coordinates()
        if self.random is not None:
            coordinates[: self._n_variances, : self._n_variances] = self.random.coordinates()
        return coordinates

    def _scale(self, params: Array) -> Array:
        """σ², (B, 1)."""
        return params[:, self._k - 1, None] if self.errors.has_scale else np.ones((len(params), 1))

    def _relative(self, params: Array) -> Array:
        """The entries of each D over σ², and the errors' parameters."""
        variances, of_errors = np.hsplit(
            params[:, : self._k - self.errors.has_scale], [self._n_variances]
        )
        variances = variances / np.maximum(self._scale(params), 1e-300)
        return np.hstack([variances, self.errors.from_reported(of_errors)])

    def _shares_of_variance(self, fits: CandidateFits) -> dict[str, Array]:
        """A meta-regression's τ² and I² over all its levels, or else a mixed model's two R²."""
        variances, of_errors = np.hsplit(fits.params[:, : self._k], [self._n_variances])
        if not self.errors.has_scale:
            tau2 = of_errors[:, 0]
            if self.random is not None:
                tau2 = tau2 + variances @ self.random.mean_variance_columns
            typical = self._likelihood.typical_variance(fits.index[:, self._k :] - self._k)
            return {"tau2": tau2, "i2": tau2 / (tau2 + typical)}
        if self.random is None:
            return {}
        coefs = fits.padded(self._length)
        fixed = np.sum(coefs @ self._exog_cov * coefs, axis=1)
        return self.random.rsquared(fixed, variances, fits.scale * self._mean_variance)

    @cached_property
    def _exog_cov(self) -> Array:
        exog, mean = self.design.sample.exog, self.design.sample.exog.mean(axis=0)
        pieces = (self.scaled(exog[rows] - mean) for rows in chunks(*exog.shape))
        return reduce(np.add, (piece.T @ piece for piece in pieces)) / (self.nobs - 1)

    def weight_notes(self, models: Models, weights: Array) -> tuple[str, ...]:
        notes = super().weight_notes(models, weights)
        if (random := self.random) is None:
            return notes
        singular = self._by_model(models, lambda fits: random.at_boundary(fits.params)) == 1
        if not (singular := singular & (weights > NEGLIGIBLE)).any():
            return notes
        return random.boundary_note(share_of_candidates(weights[singular])), *notes

    # Predictions

    def group_effects(self, fits: CandidateFits) -> list[Array]:
        """They are kept, since rows are predicted a piece at a time."""
        params = fits.padded(self._length)
        if (key := params.tobytes()) not in self._modes:
            if sum(part.size for modes in self._modes.values() for part in modes) > MAX_STORED:
                self._modes.clear()
            self._modes[key] = self._likelihood.modes(self._relative(params), params[:, self._k :])
        return self._modes[key]

    def means(self, fits: CandidateFits, rows: PredictionRows) -> Array:
        means = fits.linear(rows.exog, rows.offset)
        if rows.random_effects is True and self.random is not None and rows.coded is not None:
            means += self.random.effects_at(self.group_effects(fits), rows.coded)
        return means

    def weighted_mean(self, fits: CandidateFits, weights: Array, rows: PredictionRows) -> Array:
        mean = rows.exog @ (weights @ fits.padded(self._length)) + weights.sum() * rows.offset
        if rows.random_effects is True and self.random is not None and rows.coded is not None:
            modes = [
                np.tensordot(weights, effects, 1)[None] for effects in self.group_effects(fits)
            ]
            mean += self.random.effects_at(modes, rows.coded)[0]
        return mean

    def predict(self, fits: CandidateFits, rows: PredictionRows) -> Predictions:
        """With the groups' effects, the variance is that of Henderson's prediction error."""
        predicted, k = super().predict(fits, rows), self._k
        if rows.random_effects is not True or rows.coded is None:
            return predicted
        mean = self.means(fits, rows)
        if not rows.are_outcomes:
            return predicted._replace(linear=mean, mean=mean)
        var, slopes = self._likelihood.prediction_errors(self._relative(fits.params), rows.coded)
        exog = np.take_along_axis(rows.exog[:, k:] - slopes, fits.index[:, None, k:] - k, axis=2)
        var = fits.scale[:, None] * var + np.sum(exog @ fits.cov[:, k:, k:] * exog, axis=2)
        return predicted._replace(linear=mean, linear_var=var, mean=mean, var=var)

    def noise(self, fits: CandidateFits, rows: PredictionRows, mean: Array) -> Array:
        assert rows.coded is not None
        of_errors = self._relative(fits.params)[:, self._n_variances :]
        noise = fits.scale[:, None] * self.errors.variance_at(of_errors, rows.coded)
        if self.random is None or rows.random_effects is True:
            return noise
        return noise + self.random.variance_at(fits.params[:, : self._n_variances], rows.coded)

    def estimator(self) -> Estimator:
        return GaussianEstimator(self)

    # Intervals

    @property
    def interval_method(self) -> str:
        if self.covariance.robust:
            return ""
        if not self._is_restricted:
            return "the method of Knapp and Hartung"
        return "REML, with Satterthwaite's degrees of freedom"

    @property
    def _is_restricted(self) -> bool:
        return self.errors.has_scale or self.random is not None

    def _small_sample_fit(self, columns: Array) -> SmallSampleFit | None:
        if (key := columns.tobytes()) not in self._small_sample_fits:
            fit = self._likelihood.small_sample_fit(np.flatnonzero(columns), self._is_restricted)
            self._small_sample_fits[key] = fit
        if self._small_sample_fits[key] is None:
            message = (
                "The restricted likelihood has no maximum, so the intervals are those of maximum "
                "likelihood, and may be too short."
            )
            warn(message, InferenceWarning)
        return self._small_sample_fits[key]

    def interval_estimates(self, model: Models, rows: Array) -> LinearEstimates:
        usual = super().interval_estimates(model, rows)
        columns = self.parameter_mask(model)[0, self._k :]
        if self.covariance.robust or (fit := self._small_sample_fit(columns)) is None:
            return usual
        exog, of_family = rows[:, self._k :][:, columns], rows[:, : self._k].any(axis=1)
        var, df = fit.variances(exog)
        return usual._replace(
            loc=np.where(of_family, usual.loc, exog @ fit.params),
            var=np.where(of_family, usual.var, var),
            df=np.where(of_family, np.inf, df)[None],
        )

    def full_predictions(self, rows: PredictionRows) -> Predictions:
        full = super().full_predictions(rows)
        loc, var, _, df = self.full_estimates(rows.exog)
        if rows.random_effects is True:
            return full._replace(df=df)
        return Predictions(loc + rows.offset, var, loc + rows.offset, var, full.noise, df)

    # Independent clusters, or rows, open folds and robust errors.

    @property
    def _is_product(self) -> bool:
        """Whether the likelihood is a product over clusters, each of which can be whitened."""
        if self.random is None:
            return self._clusters is not None or not self.errors.are_correlated
        return self.random.is_nested and self.errors.stay_within(self.random.factors[0].codes)

    @property
    def row_loss(self) -> LogLoss | None:
        if not self._is_product:
            return None
        loss = LogLoss(LOG_LOSS, self._log_density, self.nobs)
        return replace(loss, shares=self._clusters.density_shares) if self._clusters else loss

    @property
    def row_scores(self) -> RowScores | None:
        return RowScores(self._sandwich_parts) if self._is_product else None

    def with_covariance(self, covariance: Covariance) -> Any:
        if covariance.robust and self.errors.are_correlated and self._clusters is None:
            raise ValueError(
                "Robust errors and sampling weights need independent groups of rows, so that does "
                f"not go with these models ({self.title}). Leave out either that or `correlation`."
            )
        if covariance.robust and self._is_product and self._clusters is not None:
            self._clusters.check_robust(covariance.groups)
        other = super().with_covariance(covariance)
        vars(other)["_likelihood"] = self._likelihood  # a copy drops it, as a pickle does
        return other

    def _whitened(self, params: Array, design: Design, columns: Array) -> tuple[Array, Array]:
        """Columns, (B, c, n), whitened of σ²H; and each row's part in log det 2πσ²H."""
        errors = self.errors if design is self.design else self.errors.on(design)
        marginal, scale = MarginalCovariance(errors, self.random, design), self._scale(params)
        columns, log_det = marginal.whiten(self._relative(params), errors.prepare(columns))
        log_det += np.log(2 * np.pi * scale / errors.weight)
        return columns / np.sqrt(scale[..., None]), log_det

    def _by_cluster(self, values: Array, design: Design) -> Array:
        """Give each row the sum over its cluster, along the last axis."""
        if self._clusters is None:
            return values
        codes = self._clusters.codes_in(design)
        sums = values.reshape(-1, len(codes)) @ indicators(
            codes, np.ones((len(codes), 1)), codes.max() + 1
        )
        return sums[:, codes].reshape(values.shape)

    def _resid(self, fits: CandidateFits, design: Design) -> Array:
        rows = self.rows_from(design.sample)
        return (design.endog - rows.offset - fits.padded(rows.exog.shape[1]) @ rows.exog.T)[:, None]

    def _log_density(self, held_out: Design) -> DensityOfFits:
        def density(fits: CandidateFits) -> Array:
            resid, log_det = self._whitened(fits.params, held_out, self._resid(fits, held_out))
            return self._by_cluster(-(log_det + resid[:, 0] ** 2) / 2, held_out)

        return density

    def _sandwich_parts(self, fits: CandidateFits) -> tuple[Array, Array]:
        """A row's score means something only in the sum over its cluster.

        Those of the variance parameters are central differences along the axes of their covariance,
        which do not lead across a boundary.
        """
        k, resid = self._k, self._resid(fits, self.design)
        columns = np.concatenate([self.exog.T[fits.index[:, k:]], resid], axis=1)
        whitened = self._whitened(fits.params, self.design, columns)[0]
        scores = np.zeros((len(fits), self.nobs, fits.index.shape[1]))
        scores[..., k:] = (whitened[:, :-1] * whitened[:, -1:]).swapaxes(1, 2)
        deviations = np.sqrt(fits.cov.diagonal(axis1=1, axis2=2)[:, :k])
        deviations = np.where(deviations > 0, deviations, 1.0)
        correlation = fits.cov[:, :k, :k] / deviations[:, None] / deviations[..., None]
        values, vectors = np.linalg.eigh(correlation)
        for value, vector in zip(values.T, vectors.transpose(2, 0, 1)):
            length = 1e-4 * np.sqrt(np.where(value > 1e-8, value, 0.0))[:, None]
            change = np.zeros((len(fits), self.nobs))
            for sign in (1, -1):
                moved = fits.params[:, :k] + sign * length * vector * deviations
                white, log_det = self._whitened(moved, self.design, resid)
                change -= sign * (log_det + white[:, 0] ** 2) / 2
            slope = np.nan_to_num(change) / np.where(length > 0, 2 * length, np.inf)
            scores[..., :k] += slope[..., None] * (vector / deviations)[:, None]
        return fits.cov, scores


def _clusters(errors: Errors, random: RandomPart) -> tuple[Clusters | None, str | None]:
    """The groups that folds and draws keep whole, and why they are not quite independent."""
    if errors.stay_within(random.outermost.codes):
        return random.clusters, random.bootstrap_caveat
    if errors.clusters is not None and is_nested(random.outermost.codes, errors.clusters.codes):
        return errors.clusters, random.bootstrap_caveat
    return None, None


class GaussianEstimator(LikelihoodEstimator):
    """A new observation is a sum of normals, which needs no quadrature."""

    def __init__(self, fitter: GaussianFitter) -> None:
        super().__init__(fitter)
        self.has_predictive = True

    def project(self, models: Models, rows: Array) -> LinearEstimates:
        """With nearly dependent columns, a variance may be a difference of far larger numbers."""
        estimates = super().project(models, rows)
        if not self.fitter.is_well_conditioned:
            errors = np.sqrt(super().project(models, np.eye(self.length)).var)
            if (estimates.var < _LEAST_SHARE * (errors @ abs(rows.T)) ** 2).any():
                raise ValueError(f"These estimates rest on {NEARLY_DEPENDENT}.")
        return estimates

    def predictive(
        self, models: Models, weights: Array, rows: PredictionRows, predictions: Predictions
    ) -> RowDistributions:
        normal = predictions._replace(df=np.full(len(weights), np.inf))
        return Estimator.predictive(self, models, weights, rows, normal)
