"""The parts that a fitter may hold. `require`, beside `Fitter`, refuses what needs one it lacks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.design import Design, RawVariables
from modelavg.distributions.student_mixture import RowDistributions
from modelavg.engines.estimates import (
    BatchEstimator,
    CandidateFits,
    Estimator,
    PredictionRows,
    Status,
)
from modelavg.engines.spells import Spells
from modelavg.numerics.newton import Derivatives
from modelavg.numerics.qr import chunks


class Part:
    """Something that only some kinds of model have."""

    #: The attribute of `Fitter` that holds it, and what it is, to end the sentence "... needs".
    attribute: ClassVar[str]
    description: ClassVar[str]
    error: ClassVar[type[Exception]] = ValueError
    #: Whether only models that can be fitted again have it.
    needs_design: ClassVar[bool] = False


@dataclass(frozen=True)
class Regressors(Part):
    """Opens standardised coefficients, `get_margeff`, `effect` and `plot_effect`."""

    attribute, description = "regressors", "the sample's variables, and a mean that depends on them"

    #: The sample's column behind each coefficient, and the raw variables behind those.
    columns: Callable[[], Array]
    variables: Callable[[], RawVariables]
    #: Some rows of the sample: as they are, or with the `variables` in a frame.
    rows_with: Callable[[Any, pd.DataFrame | None], PredictionRows]
    #: False if some of the models were fitted elsewhere, and came without their data.
    known: bool = True


@dataclass(frozen=True)
class RowLoss(Part):
    """Opens cross-validation and `evaluate`. It is one of the next two."""

    attribute, description, needs_design = "row_loss", "a loss for each row, on one design", True

    name: str


@dataclass(frozen=True)
class Deviance(RowLoss):
    """A loss by row that depends on the mean alone."""

    #: Of the response and the mean, before the row's weight. Its slope is −2(y − mean)/variance.
    unit_deviance: Callable[[Array, Array], Array]
    variance: Callable[[Array], Array]


def _whole_shares(held_out: Design) -> Array:
    return np.ones(len(held_out.endog))


#: The log density of some rows under each of some fits, (B, n), before the rows' weights.
DensityOfFits = Callable[[CandidateFits], Array]


@dataclass(frozen=True)
class LogLoss(RowLoss):
    """The density that a fitted model gives to rows that it has not seen."""

    #: At a design with the fitter's columns.
    log_density: Callable[[Design], DensityOfFits]
    #: The rows that were fitted, which `log_density` may go through too.
    nobs: int
    #: Each row's share of its `log_density`. Where only groups have a density, each row is given
    #: its group's, and a share of one over the group's size.
    shares: Callable[[Design], Array] = _whole_shares

    def log_densities(self, estimator: Estimator, models: Models, held_out: Design) -> Array:
        """`log_density` at an estimator's estimates; NaN for a model that cannot be fitted."""
        density, rows = self.log_density(held_out), self.nobs + len(held_out.endog)

        def of_batch(fits: CandidateFits) -> list[Array]:
            with np.errstate(all="ignore"):
                parts = [density(fits[at]) for at in chunks(len(fits), rows)]
            return [np.where(fits.status[:, None] == Status.CONVERGED, np.vstack(parts), np.nan)]

        return cast(BatchEstimator, estimator).gather(models, of_batch)[0]


LOG_LOSS = "log loss (-2 log-likelihood)"


@dataclass(frozen=True)
class RowScores(Part):
    """Opens robust and clustered errors for a likelihood."""

    attribute, description = "row_scores", "a likelihood that is a sum over rows"

    #: The inverse observed information, (B, p, p), and each row's score, (B, n, p).
    sandwich_parts: Callable[[CandidateFits], tuple[Array, Array]]


@dataclass(frozen=True)
class Expansion:
    """A log-likelihood at any parameters, so that models can be approximated without a fit.

    Its parameters are on the scale on which they are fitted. The coefficients are the same there.
    """

    #: At whole parameter vectors, (B, P).
    derivatives: Callable[[Array], Derivatives]
    #: From reported parameters, (B, p), to that scale; and from fits on it to reported ones.
    fitted: Callable[[Array], Array] = np.copy
    reported: Callable[[CandidateFits], CandidateFits] = copy


#: Of some fits, rows and times: a value by model, row and time.
OverTime = Callable[[CandidateFits, PredictionRows, Array], Array]


@dataclass(frozen=True)
class SurvivalCurves(Part):
    """Opens `predict_survival`, `survival_curves` and `plot_survival`."""

    attribute, description, error = "survival_curves", "a model of the time to an event", TypeError

    #: The sample's times, in its order.
    spells: Spells
    #: `LogHazards` in batches, from an estimator, models, their weights, rows and times. The last
    #: argument says whether the variances are wanted.
    log_hazards: Callable[
        [Estimator, Models, Array, PredictionRows, Array, bool], Iterator[LogHazards]
    ]
    #: Where the curves are steps at the events: the distribution of the time that they give.
    steps: Callable[[Estimator, Models, Array, PredictionRows], RowDistributions] | None = None


class LogHazards(NamedTuple):
    """log(−log S) and its variance, by model, row and time. It is NaN beyond what the data say."""

    weights: Array
    loc: Array
    variance: Array
    df: Array


def log_hazards_of(loc: OverTime, variance: OverTime, nobs: int) -> Callable[..., Any]:
    """`SurvivalCurves.log_hazards`, from functions of fits that may go through `nobs` rows."""

    def log_hazards(
        estimator: Estimator,
        models: Models,
        weights: Array,
        rows: PredictionRows,
        times: Array,
        with_variance: bool,
    ) -> Iterator[LogHazards]:
        each = (len(rows) * len(times) + nobs) * (rows.exog.shape[1] if with_variance else 1)
        for part, fits in heavy_fits(estimator, models, weights, each):
            variances = variance(fits, rows, times) if with_variance else np.empty(0)
            yield LogHazards(part, loc(fits, rows, times), variances, fits.df)

    return log_hazards


def survival_of(log_cumulative_hazard: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.exp(-np.exp(log_cumulative_hazard))


def heavy_fits(
    estimator: Estimator, models: Models, weights: Array, each: int
) -> Iterator[tuple[Array, CandidateFits]]:
    """Weights and fits, in batches small enough to hold `each` values for every model.

    The models that are left out weigh less than 1e-13 together.
    """
    for positions, fits in cast(BatchEstimator, estimator).batches(models):
        heavy = np.flatnonzero(weights[positions] > 1e-13 / len(weights))
        for part in chunks(len(heavy), each):
            yield weights[positions[heavy[part]]], fits[heavy[part]]


@dataclass(frozen=True)
class ProportionalHazards(Part):
    """Opens the test of Cox's assumption, in `check`."""

    attribute, description = "proportional_hazards", "a Cox model"

    #: The full model's `chi2`, `df` and `pvalue`, for each term and then for all, as "GLOBAL".
    test: Callable[[], pd.DataFrame]


@dataclass(frozen=True)
class Forecasts(Part):
    """Opens `forecast`."""

    attribute, description = "forecasts", "time-series models, averaged by ma.average"
    error = TypeError

    #: So many periods after the sample, given the regressors' future values.
    rows: Callable[[int, Any], PredictionRows]
