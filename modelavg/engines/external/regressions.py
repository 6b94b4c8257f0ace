"""Regressions that were fitted elsewhere: their predictions, and the distribution of a new row."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.design import RawVariables, Rows, warn_of_other_rows
from modelavg.design.frames import Variables, as_frame, is_foreign_frame
from modelavg.distributions.normal import NormalDistribution
from modelavg.distributions.predictive import PredictiveMixture
from modelavg.distributions.student_mixture import RowDistributions
from modelavg.distributions.weighted_mixture import WeightedMixture
from modelavg.engines.estimates import (
    CandidateFits,
    Estimator,
    LinearEstimates,
    PredictionRows,
    Predictions,
    level_distributions,
    on_link_scale,
)
from modelavg.engines.external import new_rows
from modelavg.engines.external.base import PrefittedEstimator, PrefittedModels
from modelavg.engines.external.record import FittedModel, FittedSample
from modelavg.engines.external.responses import Response, scaled_root
from modelavg.engines.external.statsmodels_parts import INTERCEPTS
from modelavg.engines.mean_sum import MeanSum
from modelavg.engines.parts import Regressors
from modelavg.exceptions import listing


class PrefittedRegressions(PrefittedModels):
    """`PredictionRows.offset` has a column for each model."""

    def __init__(self, fits: Mapping[str, FittedModel], nobs: int | None) -> None:
        super().__init__(fits, nobs)
        every = list(fits.values())
        self.link, self.levels = every[0].link, every[0].levels
        self._row_checks: dict[tuple[str, ...], list[str]] = {}
        unable = [f"{label!r} ({fit.kind})" for label, fit in fits.items() if fit.response is None]
        self._no_predictions = f"{unable[0]} gives no predictions" if unable else ""
        self.no_residuals = self._no_predictions or max(fit.no_residuals for fit in every)
        if unable:
            self.endog = np.full(1, np.nan)
            return
        self.endog, self.weight = self.sample.endog, self.sample.weight
        if self.sample.is_weighted_sample:  # their units mean nothing
            self.weight = self.weight / self.sample.frequency.mean()
        if self.levels is not None:
            self.endog = np.eye(len(self.levels))[self.endog.astype(int)]
        distributions = [response.distribution for response in self.responses]
        lows, highs = zip(*(distribution.bounds for distribution in distributions))
        self.bounds = min(lows), max(highs)
        self.has_fixed_scale = all(each.support.discrete for each in distributions) and not any(
            fit.family_names for fit in every
        )

    @property
    def responses(self) -> list[Response]:
        return [cast(Response, fit.response) for fit in self.fits.values()]

    @cached_property
    def sample(self) -> FittedSample:
        """One of the models' samples; if it can be, one with the raw data."""
        samples = [fit.sample for fit in self.fits.values() if fit.sample is not None]
        return max(samples, key=lambda sample: sample.frame is not None)

    @property
    def tss(self) -> float:
        fits = self.fits.values()
        if any(fit.kind.startswith("QuantReg") for fit in fits):
            return np.nan
        if any(not fit.is_least_squares or fit.model.k_constant for fit in fits):
            return super().tss
        return float(self.sum_of_squares(self.endog))

    def estimator(self) -> Estimator:
        return RegressionEstimator(self)

    @property
    def regressors(self) -> Regressors:
        return Regressors(self._columns, self.variables, self.rows_with, not self._no_predictions)

    def _columns(self) -> Array:
        return self.prediction_rows().exog[:, self.positions]

    def link_scale(self, predictions: Predictions) -> tuple[Array, Array]:
        if all(response.is_plain for response in self.responses):
            return super().link_scale(predictions)
        return on_link_scale(self.link, predictions.mean, predictions.var, self.bounds)

    def inverse_link(self, linear: Array) -> Array:
        return self.link.bounded_inverse(linear, self.bounds)

    def prediction_rows(self, data: Any = None, models: Models | None = None) -> PredictionRows:
        if self._no_predictions:
            raise TypeError(f"There is nothing to average: {self._no_predictions}.")
        fits = list(self.fits.values()) if models is None or data is None else self.of(models)
        if data is None:
            exog = self._gather(
                fits, lambda fit: np.array([r.values for r in fit.regressors.values()]).T
            )
            offset = self._offsets(fits, len(exog), lambda role, values: values)
            return _rows(exog, offset, self.sample.precision, self.sample.trials, self.index)
        table = Variables(self._frame(data), "the new data")
        if terms := self._reading_other_rows(fits):
            warn_of_other_rows(listing(terms))
        exog = self._gather(fits, partial(new_rows.regressors_at, table=table))
        offset = self._offsets(
            fits, len(table), partial(new_rows.offset_at, table, frame=self.sample.frame)
        )
        if (infinite := np.asarray(np.isinf(np.hstack([exog, offset])).any(axis=1))).any():
            raise ValueError(f"The new data give an infinite value in {table.first_row(infinite)}.")
        weight, no_weight = self._weight_at(table, "weights", self.sample.precision)
        trials, no_trials = self._weight_at(table, "trials", self.sample.trials)
        return _rows(exog, offset, weight, trials, table.index, no_weight + no_trials)

    def variables(self) -> RawVariables:
        self.prediction_rows()  # models that predict nothing are refused here
        fits = self.fits.values()
        terms = self._reading_other_rows(fits)
        return replace(new_rows.raw_variables(fits), reading_other_rows=terms)

    def rows_with(self, positions: slice, frame: pd.DataFrame | None) -> PredictionRows:
        rows = self.prediction_rows()[positions]
        if frame is None:
            return rows
        regressors = partial(new_rows.regressors_at, table=Variables(frame, "the data"))
        exog = self._gather(list(self.fits.values()), regressors)
        return replace(rows, exog=exog, missing=np.asarray(np.isnan(exog).any(axis=1)))

    def mean_sum(self, estimator: Estimator, models: Models) -> MeanSum:
        return PrefittedMeanSum(cast(RegressionEstimator, estimator).each(models), self.n_levels)

    def _frame(self, data: Any) -> pd.DataFrame:
        if isinstance(data, pd.Series):
            # The one column that the models need, or else a row.
            wanted = {str(name) for fit in self.fits.values() for name in new_rows.variables(fit)}
            is_column = wanted - set(INTERCEPTS) == {str(data.name)}
            return data.to_frame() if is_column else data.to_frame().T
        labelled = isinstance(data, pd.DataFrame | Mapping) or is_foreign_frame(data)
        if labelled or self.sample.frame is not None:
            return as_frame(data)
        rows = np.atleast_2d(np.asarray(data, dtype=float))
        widest = next(_spanning(self.fits.values()))
        names = list(dict.fromkeys(regressor.name for regressor in widest.regressors.values()))
        if rows.shape[1:] != (len(names),) or len(widest.names) < len(self.names):
            raise ValueError(
                f"An array of shape {rows.shape} does not say which column is which. Give a data "
                f"frame with the columns {listing(self.names, 30)}."
            )
        return pd.DataFrame(rows, columns=names)

    def _gather(self, fits: list[FittedModel], regressors: Callable[[FittedModel], Array]) -> Array:
        """Each coefficient's column, in the order of the parameter vector; 0 if no fit has it."""
        columns: dict[str, Array] = {}
        for fit in _spanning(fits):
            columns = dict(zip(fit.names, regressors(fit).T)) | columns
        every = np.broadcast_arrays(*(columns.get(name, 0.0) for name in self.names))
        return self.coordinates(np.column_stack(every))

    def _reading_other_rows(self, fits: Collection[FittedModel]) -> tuple[str, ...]:
        terms = []
        for fit in _spanning(fits):
            if (names := tuple(fit.names)) not in self._row_checks:
                self._row_checks[names] = new_rows.terms_that_read_other_rows(fit)
            terms += self._row_checks[names]
        return tuple(dict.fromkeys(terms))

    def _offsets(
        self, fits: list[FittedModel], count: int, read: Callable[[str, Array], Array]
    ) -> Array:
        offsets, known, wanted = np.zeros((count, len(self.fits))), {}, set(map(id, fits))
        for column, fit in zip(offsets.T, self.fits.values()):
            for role, values in fit.offsets.items() if id(fit) in wanted else ():
                if (key := (role, values.tobytes())) not in known:
                    known[key] = read(role, values)
                column += known[key]
        return offsets

    def _weight_at(
        self, table: Variables, role: str, values: Array
    ) -> tuple[Array, tuple[str, ...]]:
        """New rows' weights or trials, which had these `values` in the sample; and any warning."""
        if not np.ptp(values):
            return np.full(len(table), values[0]), ()
        sources = new_rows.columns_holding(values, self.sample.frame)
        if names := [name for name in sources if name in table]:
            return new_rows.read_agreeing(table, names, "weight"), ()
        message = (
            f"The new rows have no column with the {role}, so a new observation's error and "
            f"interval take them to be 1. Keep the {role} in a column of the models' data and of "
            "the new rows."
        )
        return np.ones(len(table)), (message,)


def _spanning(fits: Collection[FittedModel]) -> Iterator[FittedModel]:
    """A few of the models that hold every coefficient between them, those with formulas first."""
    left = {name for fit in fits for name in fit.names}
    for fit in sorted(fits, key=lambda f: (f.frame is None, -len(f.names))):
        if left.intersection(fit.names):
            left.difference_update(fit.names)
            yield fit


def _rows(
    exog: Array, offset: Array, weight: Array, trials: Array, index: Any, assumptions: Any = ()
) -> PredictionRows:
    missing = np.asarray(np.isnan(np.hstack([exog, offset])).any(axis=1))
    exog[missing] = offset[missing] = 0.0
    multiplier = 1 / np.where(weight * trials > 0, weight * trials, np.nan)
    coded = Rows(exog, index, trials=trials, assumptions=assumptions)
    return PredictionRows(exog, offset, multiplier, missing, index, coded)


class SingleFit(NamedTuple):
    """One model, as a batch of one over its own parameters."""

    response: Response
    fits: CandidateFits
    #: Where its regressors and its offset are in the fitter's rows.
    columns: Array
    position: int

    def rows(self, rows: PredictionRows) -> PredictionRows:
        exog = np.zeros((len(rows), self.fits.index.size))
        exog[:, : len(self.columns)] = rows.exog[:, self.columns]
        return replace(rows, exog=exog, offset=rows.offset[:, self.position])


class RegressionEstimator(PrefittedEstimator):
    fitter: PrefittedRegressions

    def __init__(self, fitter: PrefittedRegressions) -> None:
        super().__init__(fitter)
        fits = fitter.fits.values()
        #: Densities can be mixed, or probabilities, but not both.
        sorts = {fit.conditions.get("likelihoods") for fit in fits}
        self.has_predictive = len(sorts) == 1 and all(
            fit.response and fit.response.has_density for fit in fits
        )

    def each(self, models: Models) -> list[SingleFit]:
        def single(fit: FittedModel, position: int) -> SingleFit:
            fits = self._batch(fit, np.arange(len(fit.params)))
            columns = self.fitter.positions_of(fit)
            return SingleFit(cast(Response, fit.response), fits, columns, position)

        return list(map(single, self.fitter.of(models), cast(Array, models.positions)))

    def predict(self, models: Models, rows: PredictionRows) -> Predictions:
        each = (fit.response.predict(fit.fits, fit.rows(rows)) for fit in self.each(models))
        return Predictions(*map(np.concatenate, zip(*each)))

    def means(self, models: Models, rows: PredictionRows) -> Array:
        return np.concatenate(
            [fit.response.means(fit.fits, fit.rows(rows)) for fit in self.each(models)]
        )

    def predictive(
        self, models: Models, weights: Array, rows: PredictionRows, predictions: Predictions
    ) -> RowDistributions:
        fitter = self.fitter
        if not self.has_predictive:
            raise ValueError(
                "dist needs one distribution for the response, so it does not go with these models "
                f"({fitter.title}). Use predict(), se_mean or se_obs."
            )
        if fitter.levels is not None:
            return level_distributions(weights, rows, predictions.mean)
        each = self.each(models)
        if all(fit.response.distribution == NormalDistribution() for fit in each):
            return super().predictive(models, weights, rows, predictions)
        alike: dict[str, list[int]] = {}
        for k in np.flatnonzero(weights).tolist():
            alike.setdefault(repr(each[k].response.distribution), []).append(k)

        def parameters(fit: SingleFit) -> Sequence[Array]:
            model = fit.response.model
            values = model.observation_parameters(fit.fits, fit.rows(rows), model.predict)
            return np.broadcast_arrays(*values)

        def mixture(members: list[int]) -> PredictiveMixture:
            by_model = (parameters(each[k]) for k in members)
            linear, linear_var, *others = map(np.concatenate, zip(*by_model))
            linear[:, rows.missing] = np.nan
            model, shares = each[members[0]].response.model, weights[members]
            sizes = model.sizes(rows)
            return PredictiveMixture(
                shares / shares.sum(), linear, linear_var, model.observation, tuple(others), sizes
            )

        masses = np.array([weights[members].sum() for members in alike.values()])
        return WeightedMixture(masses, list(map(mixture, alike.values())))


class PrefittedMeanSum(MeanSum):
    def __init__(self, each: list[SingleFit], n_levels: int) -> None:
        self.each, self.roots = each, [scaled_root(fit.fits.cov[0]) for fit in each]
        self.value = np.zeros((len(each), n_levels))
        self.slopes = [np.zeros((len(root), n_levels)) for root in self.roots]

    def add(self, rows: PredictionRows, weights: Array, which: Array) -> None:
        for k in which:
            fit, root = self.each[k], self.roots[k]
            value, slopes = fit.response.total(fit.fits, fit.rows(rows), weights, root)
            self.value[k] += value
            self.slopes[k] += slopes.reshape(len(root), -1)

    def estimate(self) -> LinearEstimates:
        var = np.array([np.sum(slopes**2, axis=0) for slopes in self.slopes])
        scale, df = np.hstack([(fit.fits.scale, fit.fits.df) for fit in self.each])
        return LinearEstimates(self.value, var, scale, df)
