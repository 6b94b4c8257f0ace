"""Cox's proportional hazards model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from modelavg._options import Option
from modelavg._typing import Array
from modelavg.candidates.units import Models
from modelavg.design import Design, ExtraInputs, Rows
from modelavg.design.equations import with_intercept
from modelavg.engines.cox.partial_likelihood import PartialLikelihood
from modelavg.engines.cox.risk_sets import RiskSets
from modelavg.engines.design_fitter import precision
from modelavg.engines.estimates import (
    BatchEstimator,
    CandidateFits,
    Estimator,
    PredictionRows,
    Predictions,
)
from modelavg.engines.information import Information
from modelavg.engines.likelihood.index_likelihood import fits_of_maximum
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.engines.mean_sum import CentredMeanSum, MeanSum, by_origin
from modelavg.engines.parts import LogLoss, RowScores, SurvivalCurves
from modelavg.engines.predictor_scale import PredictorScale
from modelavg.engines.reduction import Reduction, reduce_design
from modelavg.exceptions import DataWarning, listing, silenced, warn
from modelavg.families.base import Family


@dataclass(frozen=True, repr=False)
class Cox(Option, Family):
    r"""Times to an event, by Cox's partial likelihood with Efron's rule for ties.

    .. math:: h(t \mid x) = h_{0s}(t) \exp(x'\beta + \text{offset})

    The response is the time. The baseline hazard :math:`h_{0s}` of each stratum takes the
    intercept's place, and the n of BIC and AICc is the number of events. ``predict`` gives the
    hazard relative to the sample's mean row, and ``predict_survival`` the survival curves.

    Parameters
    ----------
    event : str or array
        1 or True where the event was seen, and 0 where the time is censored. This and `entry` may
        be a column's name, an expression such as ``"status == 2"``, or a value for each row.
    strata : str, list of str or array, optional
        Groups that each have a baseline hazard of their own. Several columns are crossed.
    entry : str or array, optional
        When each row came under observation. It is at risk after that, up to its time.

    References
    ----------
    Cox (1972), Regression models and life-tables, *Journal of the Royal Statistical Society B* 34.
    Efron (1977), *Journal of the American Statistical Association* 72. Volinsky and Raftery (2000),
    Bayesian information criterion for censored survival models, *Biometrics* 56.

    Examples
    --------
    >>> import modelavg as ma
    >>> from statsmodels.datasets import heart
    >>> data = heart.load_pandas().data
    >>> res = ma.ModelAverage.from_formula("survival ~ age", data, family=ma.Cox("censors")).fit()
    >>> res.predict_survival({"age": [40, 60]}, times=[30, 365, 1000]).shape
    (2, 3)
    """

    event: Any
    strata: Any = None
    entry: Any = None

    def __post_init__(self) -> None:
        if self.event is None:
            raise TypeError(
                "event must say which times are events. If none is censored, give a column of ones."
            )
        if isinstance(self.strata, list):
            self._set("strata", tuple(self.strata))

    @property
    def _inputs(self) -> ExtraInputs:
        return ExtraInputs({"event": self.event, "entry": self.entry}, {"strata": self.strata})

    def _bind(self, design: Design, kept: frozenset[int]) -> CoxFitter:
        self._check_sample(design)
        return CoxFitter(self, with_intercept(design), kept)

    def _check_sample(self, design: Design) -> None:
        time, extra, name = design.endog, design.sample.extra, design.response
        event = f"event={self.event!r}" if isinstance(self.event, str) else "event"

        def first_row(mask: Array) -> str:
            return f"row {design.sample.index[mask][:1].tolist()[0]!r}"

        if (odd := ~np.isin(extra["event"], (0, 1))).any():
            example = f"{self.event if isinstance(self.event, str) else 'status'} == "
            raise ValueError(
                f"{event} must be 1 for an event and 0 for a censored time, but {first_row(odd)} "
                f"has {extra['event'][odd][0]:g}. Say which value is the event, as in "
                f"event={example + format(extra['event'].max(), 'g')!r}."
            )
        if not extra["event"].any():
            raise ValueError(f"There are no events: {event} is 0 in all {len(time):,} rows.")
        if "entry" not in extra and (time < 0).any():
            raise ValueError(
                f"Under Cox {name!r} must be a time of 0 or more, but {first_row(time < 0)} has "
                f"{time[time < 0][0]:g}."
            )
        if (late := extra.get("entry", -np.inf) >= time).any():
            raise ValueError(
                f"entry must come before {name!r}, but {first_row(late)} enters at "
                f"{extra['entry'][late][0]:g} and leaves at {time[late][0]:g}. Remove such rows."
            )


def risk_sets_of(*designs: Design) -> RiskSets:
    """The risk sets of the rows of some designs, one after another."""

    def joined(role: str, default: float) -> Array:
        return np.concatenate(
            [d.sample.extra.get(role, np.full(len(d.endog), default)) for d in designs]
        )

    time = np.concatenate([design.endog for design in designs])
    return RiskSets(time, joined("event", 1) == 1, joined("strata", 0), joined("entry", -np.inf))


class CoxFitter(LikelihoodFitter):
    """A sample weight counts its row that many times."""

    title, bounds, has_intercept = "Cox", (0.0, np.inf), False
    predictor_scale = PredictorScale.LOG_HAZARD
    no_residuals = "a Cox model predicts the relative hazard, not the time"

    def __init__(self, family: Cox, design: Design, kept: frozenset[int]) -> None:
        from statsmodels.genmod.families.links import Log

        self._risk_sets = risk_sets_of(design)
        super().__init__(family, design, kept)
        self.link, self._weight = Log(), precision(design.sample)
        if not self.names:
            raise ValueError("A Cox model has no intercept, so it needs at least one regressor.")
        # Newton's method wants columns and weights of size 1.
        self._mean_weight, self._unit = self._weight.mean(), np.sqrt(self._weight.sum())
        self.facts = (("No. Events", self.criterion_nobs),)
        if "strata" in design.sample.extra:
            self.facts += (("No. Strata", len(np.unique(design.sample.extra["strata"]))),)
        self.notes += (
            "Ties are by Efron's rule. The n of BIC and AICc is the number of events. Predictions "
            "are hazards relative to the sample's mean row.",
        )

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
        return SurvivalCurves(np.unique(self.endog[self._risk_sets.rows]), self.survival, self.nobs)

    def reduce(self, design: Design, kept: frozenset[int]) -> Reduction:
        """Only what varies within risk sets can be estimated, so the rank is judged on that."""
        exog = self._risk_sets.within(design.sample.exog)
        exog[:, design.intercept] = design.sample.exog[:, design.intercept]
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

    def unsupported(self, rows: Rows) -> Array:
        """A column that the baseline hazards take up is no loss to any row."""
        return super().unsupported(rows) & ~super().unsupported(self.design.sample).any(axis=0)

    @property
    def criterion_nobs(self) -> int:
        return len(self._risk_sets.rows)

    @cached_property
    def _likelihood(self) -> PartialLikelihood:
        exog = self._risk_sets.within(self.exog) * self._unit
        weight = self._weight / self._mean_weight
        return PartialLikelihood(exog, self._risk_sets, weight, self.offset)

    def __getstate__(self) -> dict[str, Any]:
        """The likelihood's tables are large, and quick to make again."""
        return {name: value for name, value in vars(self).items() if name != "_likelihood"}

    def fit(self, index: Array, start: Array | None) -> CandidateFits:
        found = self._likelihood.fit(index, None if start is None else start / self._unit)
        # The events' weights, and the totals of the risk sets, were in units of the mean weight.
        mean, events = self._mean_weight, self._weight[self._risk_sets.rows].sum()
        found = found._replace(
            value=mean * found.value - np.log(mean) * events, cov=found.cov / mean
        )
        return replace(
            fits_of_maximum(found, index, np.full(index.shape, self._unit)), scale=np.nan
        )

    def fit_cost(self, n_params: float) -> float:
        return 2 * super().fit_cost(n_params)

    def sandwich_parts(self, fits: CandidateFits) -> tuple[Array, Array]:
        scores = self._likelihood.score_residuals(fits.index, fits.params / self._unit)
        return fits.cov, scores.swapaxes(1, 2) * (self._mean_weight / self._unit)

    def log_density(self, fits: CandidateFits, held_out: Design) -> Array:
        """An event's term in the partial likelihood of all the rows; 0 for a censored time."""
        rows, sets = self.rows_from(held_out.sample), risk_sets_of(self.design, held_out)
        weight = np.append(self._weight, precision(held_out.sample))
        linear = (
            self._linear(fits, self.exog, self.offset),
            self._linear(fits, rows.exog, rows.offset),
        )
        return sets.log_chances(np.hstack(linear), weight)[:, self.nobs :]

    def _linear(self, fits: CandidateFits, exog: Array, offset: Array) -> Array:
        return fits.padded(exog.shape[1]) @ exog.T + offset

    def rows_at_limit(self, fits: CandidateFits) -> Array:
        events = self._risk_sets.rows
        return fits.diverges(self.exog - self.exog[events].mean(axis=0))

    def _mean_rows(self, fits: CandidateFits) -> Array:
        """Each model's mean row. Rows whose hazard tends to 0 are left out, or it would follow."""
        means = np.zeros((len(fits), self.exog.shape[1]))
        if len(separated := np.flatnonzero(fits.separated)):
            at_limit = self.rows_at_limit(fits[separated])
            masks, which = np.unique(at_limit, axis=0, return_inverse=True)
            for number in np.flatnonzero(~masks.all(axis=1)):
                mean = np.average(self.exog, 0, self._weight * ~masks[number])
                means[separated[which.ravel() == number]] = mean
        return means

    def predict(self, fits: CandidateFits, rows: PredictionRows) -> Predictions:
        found = super().predict(fits, rows)
        for some, centred in by_origin(self._mean_rows(fits), rows) if fits.n_divergent else ():
            for whole, part in zip(found[:4], super().predict(fits[some], centred)):
                whole[some] = part
        return found

    def mean_sum(self, estimator: Estimator, models: Models) -> MeanSum:
        batched = cast(BatchEstimator, estimator)
        origins = batched.gather(models, lambda fits: [self._mean_rows(fits)])[0]
        return CentredMeanSum(super().mean_sum(estimator, models), origins)

    def mean_name(self, response: str) -> str:
        return "relative hazard"

    def survival(self, fits: CandidateFits, rows: PredictionRows, times: Array) -> Array:
        strata, which = np.unique(self._strata(rows), return_inverse=True)
        linear = self._linear(fits, self.exog, self.offset)
        baseline = self._risk_sets.log_cumulative_hazard(linear, self._weight, strata, times)
        curves = baseline[:, which]
        curves += self._linear(fits, rows.exog, rows.offset)[..., None]
        with np.errstate(over="ignore"):
            np.exp(-np.exp(curves, out=curves), out=curves)
        curves[:, strata[which] < 0] = np.nan
        return curves

    def _strata(self, rows: PredictionRows) -> Array:
        """Each row's code, or −1 where it is missing."""
        assert rows.coded is not None
        if "strata" not in self.design.sample.extra:
            return np.zeros(len(rows), dtype=int)
        if "strata" not in rows.coded.extra:
            given = self.family.strata  # type: ignore[attr-defined]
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
