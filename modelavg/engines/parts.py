"""What a fitter may offer beyond `Fitter`, and the one place where a lack of it is refused.

A fitter has a capability by inheriting from it. A method names what it needs through `require`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design import Design, RawVariables, Rows
from modelavg.distributions.observation import ResponseDistribution
from modelavg.engines.base import Fitter
from modelavg.engines.estimates import (
    BatchEstimator,
    CandidateFits,
    Estimator,
    PredictionRows,
    Status,
)
from modelavg.engines.full_fit import FullFit, RefittedFullFit
from modelavg.engines.least_squares.folds import ReducedFold
from modelavg.exceptions import check_flag
from modelavg.numerics.qr import chunks
from modelavg.numerics.subset_regression import SubsetRegression

if TYPE_CHECKING:
    from modelavg.candidates.units import Models
    from modelavg.engines.least_squares.estimators import Shrinkage
    from modelavg.engines.least_squares.orthonormal import OrthonormalFit
    from modelavg.engines.least_squares.resampling import ResidualBootstrap
    from modelavg.engines.mean_sum import MeanSum


class Capability(Fitter, ABC):
    #: What it is, to end the sentence "... needs".
    description: ClassVar[str]
    error: ClassVar[type[Exception]] = ValueError


Needed = TypeVar("Needed", bound=Capability)


def require(fitter: Fitter, capability: type[Needed], what: str, instead: str) -> Needed:
    """The fitter, if it has the capability. Else refuse `what`, and advise `instead`."""
    if isinstance(fitter, capability):
        return fitter
    if issubclass(capability, HasDesign) and not isinstance(fitter, HasDesign):
        instead = "ModelAverage.from_formulas"
    raise capability.error(
        f"{what} needs {capability.description}, so it does not go with these models "
        f"({fitter.title}). Use {instead}."
    )


class HasRegressors(Capability):
    """Opens standardised coefficients."""

    description = "a column of the sample for each coefficient"
    #: False if some of the models were fitted elsewhere, and came without their data.
    knows_regressors = True

    @abstractmethod
    def regressors(self) -> Array:
        """The sample's column behind each coefficient."""


class HasDesign(HasRegressors):
    """Opens all subsets, the pairs bootstrap, folds and the dilution prior."""

    description = "one design on which the models can be fitted again"
    design: Design
    #: The optional columns with the kept ones partialled out. They decide each model's rank.
    regression: SubsetRegression
    #: Codes of the groups whose rows depend on each other. Random folds keep them whole.
    clusters: Array | None = None
    #: A warning for a bootstrap that draws them, if they are not quite independent.
    bootstrap_caveat: str | None = None

    @abstractmethod
    def estimable_exog(self) -> Array:
        """The design, less the columns that were dropped."""

    @abstractmethod
    def on_rows(self, positions: Array) -> HasDesign:
        """The same family on some rows of the sample, which may repeat."""

    def held_out(self, design: Design) -> Design:
        """Rows that `on_rows` left out, as they are to be predicted; NaN in any that cannot be."""
        return design

    @abstractmethod
    def rows_from(self, rows: Rows) -> PredictionRows:
        """Rows in the design's columns, ready to predict at."""

    @abstractmethod
    def unsupported(self, rows: Rows) -> Array:
        """By row and design column: whether the row needs that column, which was dropped."""

    @abstractmethod
    def confounded(self, original: HasDesign) -> Array:
        """Mask of the coefficients that mean something else than in `original`, whose sample
        had columns that this one lacks."""

    @abstractmethod
    def surrogate(self, around: Array | None) -> tuple[SubsetRegression, Callable[[Array], Array]]:
        """A regression, and a function of its RSS that is near the log-likelihood plus a constant.

        It should be accurate near the model whose mask of optional columns is `around`.
        """

    def full_fit(self) -> FullFit:
        """The full model's estimates, for Wald statistics. It must have been fitted."""
        return RefittedFullFit(self)

    def fit_cost(self, n_params: float) -> float:
        """About what one fit costs, in leaves of the tree of least-squares subsets."""
        return max(self.nobs, 200) * max(2, (n_params / 8) ** 2)


class HasLinearEstimates(HasDesign):
    """Each model's coefficients are those of `regression`, so the tree can average them."""

    description = "least squares in one stage or two, on one design"


class HasMomentConditions(HasLinearEstimates):
    """Its estimates solve moment conditions, so AIC and BIC are those of Wald statistics."""

    description = "instruments"


class HasTriangularFactor(HasLinearEstimates):
    """`regression` is the model itself. Opens Mallows, the jackknife and exact BMA."""

    description = "least squares on one design"
    #: The residual degrees of freedom of the kept columns alone.
    df_kept: int
    #: The log-likelihood as a function of the RSS.
    loglike_of_rss: Callable[[Array], Array]

    def rss(self, models: Models) -> Array:
        """Each model's residual sum of squares; NaN if it cannot be fitted."""
        return self.regression.rss(models.columns, models.nesting)

    @abstractmethod
    def weighted_data(self) -> Array:
        """The sample's kept columns, optional columns and y, times the roots of the weights."""

    @abstractmethod
    def given_kept(self, rows: slice) -> tuple[Array, Array]:
        """For some rows of the sample: the kept columns' leverage, and what those columns leave
        of the optional ones and y."""

    @abstractmethod
    def kept_hat(self, first: Array, second: Array) -> Array:
        """The kept columns' hat matrix between pairs of rows, whose diagonal is that leverage."""

    @abstractmethod
    def fold_reducer(self) -> Callable[[Array, Array], ReducedFold]:
        """A function that reduces one fold, given the positions of its training and test rows."""

    @abstractmethod
    def null_model(self, intercept_only: bool) -> tuple[float, int]:
        """The RSS and the number of columns of the kept terms, or of the intercept alone."""

    @abstractmethod
    def shrunk_estimator(self, shrinkage: Shrinkage) -> Estimator: ...

    @abstractmethod
    def full_fit(self) -> OrthonormalFit: ...

    @abstractmethod
    def residual_bootstrap(self) -> ResidualBootstrap: ...


class HasRowLoss(HasDesign):
    """Opens cross-validation and `evaluate`. A fitter inherits one of the next two."""

    description = "a loss for each row, on one design"
    loss_name: str


class HasDeviance(HasRowLoss):
    """A loss by row that depends on the mean alone."""

    loss_name = "deviance"

    @abstractmethod
    def unit_deviance(self, endog: Array, mean: Array) -> Array:
        """Each row's deviance before its weight. Its slope is −2(y − mean)/`variance`."""

    @abstractmethod
    def variance(self, mean: Array) -> Array:
        """The variance function."""


class HasLogDensity(HasRowLoss):
    """A `LikelihoodFitter` whose models give a density to rows that they have not seen."""

    loss_name = "log loss (-2 log-likelihood)"

    @abstractmethod
    def log_density(self, fits: CandidateFits, held_out: Design) -> Array:
        """By model and row, (B, n), before the row's weight. `held_out` has this one's columns."""

    def density_shares(self, held_out: Design) -> Array:
        """Each row's share of its `log_density`. Where only groups have a density, each row is
        given its group's, and a share of one over the group's size."""
        return np.ones(len(held_out.endog))

    def log_densities(self, estimator: Estimator, models: Models, held_out: Design) -> Array:
        """`log_density` at an estimator's estimates; NaN for a model that cannot be fitted."""
        rows = self.nobs + len(held_out.endog)

        def of_batch(fits: CandidateFits) -> list[Array]:
            with np.errstate(all="ignore"):
                parts = [self.log_density(fits[at], held_out) for at in chunks(len(fits), rows)]
            return [np.where(fits.status[:, None] == Status.CONVERGED, np.vstack(parts), np.nan)]

        return cast(BatchEstimator, estimator).gather(models, of_batch)[0]


class HasRowScores(Capability):
    """Opens robust and clustered errors for a `LikelihoodFitter`."""

    description = "a likelihood that is a sum over rows"

    @abstractmethod
    def sandwich_parts(self, fits: CandidateFits) -> tuple[Array, Array]:
        """The inverse observed information, (B, p, p), and each row's score, (B, n, p)."""


class HasResponseDistribution(Capability):
    """Opens `dist` and the intervals of a new observation, for a `LikelihoodFitter`."""

    description = "a distribution for the response"

    @abstractmethod
    def response_distribution(self, linear: Array, *parameters: Array) -> ResponseDistribution:
        """One observation's distribution, given its linear predictor and `response_parameters`."""

    def response_divisor(self, rows: PredictionRows) -> Array | float:
        """What a count is divided by to give the response, as successes are by their trials."""
        return 1.0


class HasRandomEffects(Capability):
    """Opens `predict(random_effects=True)`. Its `predict` heeds `PredictionRows.random_effects`."""

    description = "a mixed model"


def with_random_effects(fitter: Fitter, rows: PredictionRows, wanted: bool) -> PredictionRows:
    """The rows, marked if the user's `random_effects` asks for those of their groups."""
    check_flag("random_effects", wanted)
    if not wanted:
        return rows
    require(fitter, HasRandomEffects, "random_effects=True", "family=Mixed(...), or leave it out")
    return replace(rows, random_effects=True)


class HasSurvivalCurves(Capability):
    """Opens `predict_survival`, and a `dist` of the time, for a `LikelihoodFitter`."""

    description = "a model of the time to an event"
    error = TypeError

    @abstractmethod
    def event_times(self) -> Array:
        """The distinct times at which a curve can step down, rising."""

    @abstractmethod
    def survival(self, fits: CandidateFits, rows: PredictionRows, times: Array) -> Array:
        """The probability of no event up to each time, by model, row and time."""

    def averaged_survival(
        self,
        estimator: Estimator,
        models: Models,
        weights: Array,
        rows: PredictionRows,
        times: Array,
    ) -> Array:
        """Σ w_k S_k(t | x), by row and time."""
        total = np.zeros((len(rows), len(times)))
        for positions, fits in cast(BatchEstimator, estimator).batches(models):
            # All the models that are left out here move no curve by 1e-13.
            felt = np.flatnonzero(weights[positions] > 1e-13 / len(weights))
            for part in chunks(len(felt), total.size + self.nobs):
                curves = self.survival(fits[felt[part]], rows, times)
                total += np.tensordot(weights[positions[felt[part]]], curves, 1)
        return np.where(rows.missing[:, None], np.nan, np.minimum(total, 1.0))


class HasVariables(Capability):
    """Opens `get_margeff`, `effect` and `plot_effect`."""

    description = "the sample's variables, and a mean that depends on them"
    #: Unless the mean is linear: a statsmodels link, on whose scale its intervals are symmetric.
    link: Any
    #: The variance that absorbed effects add to a mean over the sample, over the error variance.
    absorbed_variance = 0.0

    def mean_name(self, response: str) -> str:
        """What a prediction is, given what to call the response."""
        if self.levels is not None:
            return f"probability of each level of {response}"
        return f"{'probability' if self.bounds == (0, 1) else 'mean'} of {response}"

    @abstractmethod
    def variables(self) -> RawVariables: ...

    @abstractmethod
    def rows_with(self, positions: slice, frame: pd.DataFrame | None) -> PredictionRows:
        """Some rows of the sample: as they are, or with the `variables` in `frame`."""

    def mean_sum(self, estimator: Estimator, models: Models) -> MeanSum:
        """An empty sum of the models' means. A fitter that `is_linear` needs none."""
        raise NotImplementedError

    def unidentified(self, rows: Array) -> Array:
        """NaN for each function of the parameters that the full model leaves open, else 0."""
        return np.zeros(len(rows))


class HasForecasts(Capability):
    """Opens `forecast`."""

    description = "time-series models, averaged by ma.average"
    error = TypeError

    @abstractmethod
    def forecast_rows(self, steps: int, exog: Any) -> PredictionRows:
        """The periods after the sample."""
