"""The base of every family whose candidates are fitted one by one, by maximum likelihood."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.design import Design
from modelavg.distributions.links import as_link
from modelavg.distributions.predictive import PredictiveMixture
from modelavg.distributions.student_mixture import RowDistributions
from modelavg.engines.base import require
from modelavg.engines.batches import Batch, JobLimits, Task, in_jobs
from modelavg.engines.covariance import Covariance, without_negative_variances
from modelavg.engines.design_fitter import Binder, DesignFitter
from modelavg.engines.estimates import (
    BatchEstimator,
    CandidateFits,
    Estimator,
    LinearIndices,
    PredictionRows,
    Predictions,
    Status,
    delta_method,
    level_distributions,
    linear_predictions,
    weighted_in_pieces,
)
from modelavg.engines.fit_cache import FitCache
from modelavg.engines.full_fit import FullFit
from modelavg.engines.mean_sum import IndexMeanSum, MeanSum
from modelavg.engines.parts import Expansion, RowScores
from modelavg.engines.quadratic import quadratic_approximation
from modelavg.engines.reduction import Reduction, reduce_design
from modelavg.engines.refitted_full_fit import RefittedFullFit
from modelavg.engines.separation_notes import separation_notes
from modelavg.engines.taylor import TaylorPolynomial
from modelavg.numerics.newton import Derivatives
from modelavg.numerics.subset_regression import SubsetRegression

#: A last Newton step of so many standard errors leaves about 1e-7 of one in the estimates. Only
#: the covariance needs the further step.
_LAST_STEP = 3e-3
#: A covariance squares the columns' condition number. Here its errors are out by a few percent.
_MOST_CONDITION = 5e6
NEARLY_DEPENDENT = (
    "columns too nearly dependent for their errors to be computed (centre a variable before taking "
    "its powers, and drop near-copies)"
)


class LikelihoodFitter(DesignFitter):
    """A subclass gives `title` and `fit`. To predict, it gives `link` and `variance`, or else
    its own `predict`."""

    #: One of our links, or of statsmodels'.
    link: Any
    #: Why a fit fails, to end "Left out 3 candidates for".
    failure = "failure to converge"
    #: Whether `fit` may stop at a lower maximum than another `start` leads to.
    has_local_maxima = False
    #: Whether `fit` reads its `start`. If not, no model need wait for its submodels.
    takes_starts = True
    job_limits = JobLimits()
    #: One observation's distribution, given its linear predictor and `response_parameters`.
    response_distribution: Any = None
    #: The cached attributes that are large and quick to make again. Copies and pickles lack them.
    _rebuilt: tuple[str, ...] = ()
    #: Newton's method may stop at a step of so many standard errors, however exact it is otherwise.
    _least_tolerance = 0.0

    def __init__(
        self, family: Binder, design: Design, kept: frozenset[int], family_names: Sequence[str] = ()
    ) -> None:
        super().__init__(family, self.reduce(design, kept), family_names)
        self.offset = np.zeros(self.nobs) if design.sample.offset is None else design.sample.offset
        self._cache = FitCache()
        self._taylor: TaylorPolynomial | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._rebuilt}

    @cached_property
    def exog(self) -> Array:
        """The sample's rows over the parameter vector. The family's own parameters have zeros."""
        return self.scaled(self.design.sample.exog)

    def reduce(self, design: Design, kept: frozenset[int]) -> Reduction:
        """The columns that the parameters belong to. A family with several equations has more."""
        return reduce_design(design, kept)

    @abstractmethod
    def fit(self, index: Array, start: Array | None) -> CandidateFits:
        """Fit B models of full rank, whose parameters stand at the positions `index`, (B, p).

        `start`, (B, p), is a guess from smaller models, if those have been fitted.
        """

    def fits_together(self, count: int) -> bool:
        """Whether `fit_together` is quicker for so many models."""
        return False

    def fit_together(self, present: Array, start: Array | None) -> list[Batch]:
        """As `fit`, from masks of the parameter vector. Only the full model has no `start`.

        It may leave out models, which are then given to `fit`.
        """
        raise NotImplementedError

    def variance(self, mean: Array) -> Array:
        """The variance of an observation with this mean, before the scale and its weight."""
        return np.ones_like(mean)

    def noise(self, fits: CandidateFits, rows: PredictionRows, mean: Array) -> Array:
        """The variance of a new observation about each model's `mean`."""
        return (self.variance(mean).T * np.outer(rows.variance_multiplier, fits.scale)).T

    def linear_indices(self, rows: PredictionRows) -> LinearIndices:
        return LinearIndices(rows.exog[None], rows.offset[None])

    def mean_function(self, indices: Array) -> tuple[Array, Array]:
        """From the indices, (K, B, m): the mean, (B, m[, L]), and its slope in each index."""
        mean, slope = as_link(self.link).inverse_and_deriv(indices[0])
        return mean, slope[None]

    def predict(self, fits: CandidateFits, rows: PredictionRows) -> Predictions:
        """Each model's mean at `rows`, with its variance by the delta method."""
        linear = linear_predictions(fits.project(rows.exog), rows)
        predictions = delta_method(linear, self.link)
        with np.errstate(all="ignore"):
            return predictions._replace(noise=self.noise(fits, rows, predictions.mean))

    def means(self, fits: CandidateFits, rows: PredictionRows) -> Array:
        """The `mean` of `predict` alone."""
        return self.predict(fits, rows).mean

    def weighted_mean(self, fits: CandidateFits, weights: Array, rows: PredictionRows) -> Array:
        return weighted_in_pieces(partial(self.means, fits), weights, rows)

    def response_parameters(self, fits: CandidateFits, rows: PredictionRows) -> tuple[Array, ...]:
        """The linear predictor, its variance, and any further arguments of `response_distribution`.

        Each broadcasts to (models, rows).
        """
        return self.predict(fits, rows)[:2]

    def response_divisor(self, rows: PredictionRows) -> Array | float:
        """What a count is divided by to give the response, as successes are by their trials."""
        return 1.0

    def inverse_link(self, linear: Array) -> Array:
        return as_link(self.link).bounded_inverse(linear, self.bounds)

    @property
    def expansion(self) -> Expansion | None:
        return None

    @property
    def has_nested_maxima(self) -> bool:
        """Whether no model's maximum can be above that of a model that holds it."""
        return self.expansion is not None

    # All else follows from the methods above.

    def with_covariance(self, covariance: Covariance) -> LikelihoodFitter:
        if covariance.robust:
            require(self, RowScores, f"cov_type={covariance.kind!r}", "the bootstrap")
        other = super().with_covariance(covariance)
        other._cache = self._cache.copy()  # so that no fit's results depend on another's
        used = "HC1" if self.has_effects else "HC0"
        if covariance.kind in ("HC1", "HC2", "HC3") and covariance.kind != used:
            why = "which counts the fixed effects" if self.has_effects else "as in statsmodels"
            other.notes += (f"Outside least squares, {covariance.kind} is {used}, {why}.",)
        return other

    def for_estimates(self, whole: DesignFitter | None = None) -> DesignFitter:
        self._least_tolerance = _LAST_STEP
        if whole and (self.names, self.family_names) == (whole.names, whole.family_names):
            self._cache = cast(LikelihoodFitter, whole)._cache.for_fold()
        return self

    @property
    def _needs_cov(self) -> bool:
        """If not, a fit's covariance may be NaN. The polynomial's errors are measured on it."""
        return not self._least_tolerance or self.has_polynomial

    def fits_of(self, models: Models, rows: int = 0) -> Iterator[tuple[Array, CandidateFits]]:
        """Models of full rank in batches, with their positions. Each is fitted only once.

        A batch is small enough to hold `rows` values for each parameter of each model.
        """
        return self._cache.batches(self, models.columns, rows)

    def fit_of(self, model: Models) -> CandidateFits:
        """One model of full rank."""
        return next(self.fits_of(model))[1]

    def expand(self) -> TaylorPolynomial | None:
        """The polynomial about the full fit, if it has one. From now on it starts the fits."""
        if self._taylor is None and (expansion := self.expansion) is not None:
            full = self.fit_of(self.full_candidate)
            centre = expansion.fitted(full.params)[0]
            self._taylor = TaylorPolynomial.about(full, self.n_kept, centre, self._hessians)
        return self._taylor

    def _hessians(self, params: Array) -> Array:
        tasks = [Task(np.arange(len(params)), params, None)]
        return np.vstack([at.hessian for _, at in in_jobs(self, _derivatives, tasks, 4)])

    @property
    def has_polynomial(self) -> bool:
        return self._taylor is not None

    @np.errstate(all="ignore")  # far from the full fit, a scale's logarithm may be of any size
    def expanded_fits(self, index: Array) -> CandidateFits:
        """As `fit`, from the polynomial. They have no `statistics`."""
        fits = cast(TaylorPolynomial, self._taylor).fits(index)
        return cast(Expansion, self.expansion).reported(fits) if self.family_names else fits

    def approximate(self, models: Models | None) -> None:
        """Let the polynomial stand in for these models, and no others, until they are fitted."""
        self._cache.approximate((self.full_candidate[:0] if models is None else models).columns)

    def fit_exactly(self, models: Models) -> None:
        self._cache.fit(self, models.columns)

    def forget_fits(self) -> None:
        self._cache, self._taylor = FitCache(), None

    def shares_fits(self, in_threads: bool) -> bool:
        """Whether its models are to be shared out, among threads or else copies in processes."""
        return True

    def without_fits(self) -> LikelihoodFitter:
        other = copy.copy(self)
        other._cache = FitCache()
        return other

    def is_exact(self, models: Models) -> Array:
        return self._cache.has(models.columns)

    def _exact_for(self, models: Models) -> LikelihoodFitter:
        """This fitter; or if it approximates some of the models, a copy that does not."""
        if not self._cache.approximates(models.columns).any():
            return self
        other = copy.copy(self)
        other._cache = self._cache.copy()
        other.approximate(None)
        return other

    def _by_model(self, models: Models, read: Callable[[CandidateFits], Array]) -> Array:
        """A number from each model's fit; NaN for a model with (nearly) dependent columns."""
        if self._fits_every_subset:
            return self._cache.values(self, models.columns, read)
        values = np.full(len(models), np.nan)
        sound = self.regression.full_rank(models.columns) & ~self._nearly_dependent(models)
        values[sound] = self._cache.values(self, models.columns[sound], read)
        return values

    def _nearly_dependent(self, models: Models) -> Array:
        """Mask of the models of full rank whose covariance would be lost to rounding."""
        if self.is_well_conditioned:
            return np.zeros(len(models), dtype=bool)
        mask = self.regression.full_rank(models.columns)
        mask[mask] = self.reduction.condition(models.columns[mask]) > _MOST_CONDITION
        return mask

    @cached_property
    def is_well_conditioned(self) -> bool:
        return bool(self.reduction.condition(self.regression.basis[None])[0] <= _MOST_CONDITION)

    @cached_property
    def _fits_every_subset(self) -> bool:
        full = np.ones((1, self.layout.n_optional), dtype=bool)
        return bool(self.regression.full_rank(full)[0]) and self.is_well_conditioned

    def loglike(self, models: Models) -> Array:
        return self._by_model(
            models, lambda fits: np.where(fits.status == Status.CONVERGED, fits.llf, np.nan)
        )

    def failures(self, models: Models) -> dict[str, Array]:
        status = self._by_model(models, lambda fits: fits.status)
        return {
            self.failure: status == Status.NOT_CONVERGED,
            NEARLY_DEPENDENT: self._nearly_dependent(models),
        }

    def separated(self, models: Models) -> Array:
        return self._by_model(models, lambda fits: fits.separated) == 1

    def rows_at_limit(self, fits: CandidateFits) -> Array:
        """By model, the mask of the sample's rows whose prediction is a limit."""
        indices = self.linear_indices(self.prediction_rows()).exog
        return np.any([fits.diverges(exog) for exog in indices], axis=0)

    def weight_notes(self, models: Models, weights: Array) -> tuple[str, ...]:
        def rows_at_limit(model: Models) -> Array:
            return self.rows_at_limit(self.fit_of(model))[0]

        return separation_notes(self, rows_at_limit, models, weights)

    def statistics(self, models: Models) -> dict[str, Array]:
        if (exact := self._exact_for(models)) is not self:
            return exact.statistics(models)
        batches = self._cache.batches(self, models.columns, cov=False)
        columns = _by_name(len(models), ((at, fits.statistics) for at, fits in batches))
        if "ssr" not in columns:
            return {**super().statistics(models), **columns}
        return {"ssr": columns["ssr"], "rsquared": 1 - columns["ssr"] / self.tss, **columns}

    def shares_of_variance(self, models: Models) -> dict[str, Array]:
        shares = ((at, self._shares_of_variance(fits)) for at, fits in self.fits_of(models))
        return _by_name(len(models), shares)

    def _shares_of_variance(self, fits: CandidateFits) -> dict[str, Array]:
        return {}

    def mean_sum(self, estimator: Estimator, models: Models) -> MeanSum:
        estimator, n_levels = cast(BatchEstimator, estimator), self.n_levels
        has_slopes = self.random is not None and any(f.is_slope.any() for f in self.random.factors)

        def indices(rows: PredictionRows) -> LinearIndices:
            """An effect moves `exog` alone, and the variance from a random slope must follow."""
            return self.linear_indices(self.recoded(rows) if has_slopes else rows)

        return IndexMeanSum(estimator, models, indices, self.mean_function, n_levels)

    def full_fit(self) -> FullFit:
        return RefittedFullFit(self)

    def estimator(self) -> Estimator:
        return LikelihoodEstimator(self)

    def surrogate(self, around: Array | None) -> tuple[SubsetRegression, Callable[[Array], Array]]:
        return quadratic_approximation(self, self.fits_of, around), partial(np.multiply, -0.5)

    @property
    def n_fitted(self) -> int:
        return len(self._cache)

    def restarted(self, models: Models) -> Array:
        """Mask of the models that reached a higher maximum from a submodel's estimates."""
        return self._cache.restarted(models.columns)

    def keep_fits(self) -> None:
        self._cache.keep_all()

    def submodel(self, model: Models | None) -> Any:
        from modelavg.engines.submodel import CandidateResults  # imports statsmodels

        candidate, mask = self.checked_candidate(model)
        return CandidateResults(self._exact_for(candidate), candidate, mask)


def _derivatives(fitter: LikelihoodFitter, params: Array, _: None) -> Derivatives:
    return cast(Expansion, fitter.expansion).derivatives(params)


class LikelihoodEstimator(BatchEstimator):
    """Maximum-likelihood estimates, with the fitter's kind of covariance."""

    def __init__(self, fitter: LikelihoodFitter) -> None:
        super().__init__(fitter.n_kept + fitter.layout.n_optional)
        self.fitter = fitter
        has_distribution = fitter.response_distribution is not None and not fitter.quasi
        self.has_predictive = fitter.levels is not None or has_distribution

    def estimates(self, models: Models) -> Iterator[tuple[Array, CandidateFits]]:
        fitter, covariance = self.fitter, self.fitter.covariance
        for positions, fits in fitter.fits_of(models, fitter.nobs if covariance.robust else 0):
            if (dispersion := covariance.dispersion) != 1:
                scaled = replace(fits, cov=dispersion * fits.cov, scale=dispersion * fits.scale)
            else:
                scaled = fits
            if covariance.robust and fitter.row_scores is not None:
                bread, scores = fitter.row_scores.sandwich_parts(fits)
                # With nearly dependent columns, rounding would swamp bread·meat·bread.
                meat = covariance.meat(scores @ bread.swapaxes(1, 2), None)
                scaled = replace(scaled, cov=without_negative_variances(meat))
            yield positions, scaled

    def predict(self, models: Models, rows: PredictionRows) -> Predictions:
        return Predictions(*self.gather(models, lambda fits: self.fitter.predict(fits, rows)))

    def means(self, models: Models, rows: PredictionRows) -> Array:
        return self.gather(models, lambda fits: [self.fitter.means(fits, rows)])[0]

    def weighted_mean(self, models: Models, weights: Array, rows: PredictionRows) -> Array:
        total: Any = 0.0
        for at, fits in self.batches(models):
            # A model whose weight is lost in rounding counts only if it may have an infinite mean.
            if (counted := (weights[at] > 1e-17 * weights.max()) | fits.separated).any():
                total = total + self.fitter.weighted_mean(fits[counted], weights[at][counted], rows)
        return total

    def predictive(
        self, models: Models, weights: Array, rows: PredictionRows, predictions: Predictions
    ) -> RowDistributions:
        fitter = self.fitter
        if fitter.levels is not None:
            return level_distributions(weights, rows, predictions.mean)
        if not self.has_predictive:
            raise ValueError(
                "dist needs a distribution for the response, so it does not go with these models "
                f"({fitter.title}). Use predict() or se_mean."
            )

        def parameters(fits: CandidateFits) -> Sequence[Array]:
            return np.broadcast_arrays(*fitter.response_parameters(fits, rows))

        linear, linear_var, *others = self.gather(models, parameters)
        linear[:, rows.missing] = np.nan
        distribution, divisor = fitter.response_distribution, fitter.response_divisor(rows)
        return PredictiveMixture(weights, linear, linear_var, distribution, tuple(others), divisor)

    def separated(self, models: Models) -> Array:
        return self.fitter.separated(models)


def _by_name(count: int, batches: Iterable[tuple[Array, Mapping[str, Array]]]) -> dict[str, Array]:
    """Whole columns for `count` models, from each batch's positions and figures."""
    columns: dict[str, Array] = {}
    for positions, figures in batches:
        for name, values in figures.items():
            columns.setdefault(name, np.empty(count))[positions] = values
    return columns
