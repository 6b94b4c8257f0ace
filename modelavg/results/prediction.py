"""Averaged predictions, with their errors and intervals."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.families.estimates import PredictionRows, Predictions
from modelavg.results import intervals
from modelavg.results.estimates import AveragedEstimates, Components, VarianceSplit, split
from modelavg.results.intervals import Interval
from modelavg.results.mixture import Mixture


def blanked(values: Array, rows: PredictionRows) -> Array:
    """NaN in the rows that have a missing value."""
    values[rows.missing] = np.nan
    return values


def averaged(average: AveragedEstimates, rows: PredictionRows, linear: bool = False) -> Array:
    """The averaged mean, or linear predictor."""
    if average.fitter.is_linear:
        return blanked(rows.exog @ average.moments.mean + rows.offset, rows)
    models, weights = average.weights.support
    values = np.empty(len(rows.index))
    for piece in average.pieces(len(values)):
        found = average.estimator.predict(models, rows[piece])
        values[piece] = weights @ (found.linear if linear else found.mean)
    return blanked(values, rows)


class Prediction:
    """Predictions at some rows, from `ModelAverageResults.get_prediction`."""

    def __init__(self, average: AveragedEstimates, rows: PredictionRows) -> None:
        self._average, self._rows = average, rows

    def _by_model(self, piece: slice) -> Predictions:
        average = self._average
        models = average.weights.support.models
        return average.estimator.predict(models, self._rows[piece])

    @cached_property
    def _figures(self) -> tuple[VarianceSplit, Array]:
        """The mean with its variances, and the error variance."""
        average, rows = self._average, self._rows
        if average.fitter.is_linear:
            mean, within, between = average.of(rows.exog)
            noise = average.moments.noise * rows.variance_multiplier
            table = np.column_stack([mean + rows.offset, within, between, noise])
        else:
            weights, table = average.weights.support.weights, np.empty((len(rows.index), 4))
            for piece in average.pieces(len(table)):
                found = self._by_model(piece)
                table.T[:, piece] = *split(weights, found.mean, found.var), weights @ found.noise
        *figures, noise = blanked(table, rows).T
        return VarianceSplit(*figures), noise

    def _series(self, values: Array) -> pd.Series:
        return pd.Series(values, self._rows.index, copy=True)

    @property
    def predicted_mean(self) -> pd.Series:
        """The averaged prediction."""
        return self._series(self._figures[0].mean)

    @property
    def se_mean(self) -> pd.Series:
        """The standard error of the mean, within and between models."""
        return self._series(self._figures[0].se)

    @property
    def se_obs(self) -> pd.Series:
        """The standard error of a new observation."""
        estimate, noise = self._figures
        return self._series(np.sqrt(estimate.within + estimate.between + noise))

    @property
    def dist(self) -> Mixture:
        """The predictive distribution of a new observation at each row.

        For a GLM each model's part is normal, with that model's mean and variance.
        """
        return Mixture(self._average, self._observation_components, self._rows.index)

    def _observation_components(self, piece: slice) -> Components:
        found = self._by_model(piece)
        loc = np.where(self._rows.missing[piece], np.nan, found.mean)
        return self._average.components(loc, found.var + found.noise, found.df)

    def _linear_components(self, piece: slice) -> Components:
        found = self._by_model(piece)
        return self._average.components(found.linear, found.linear_var, found.df)

    def variance_decomposition(self) -> pd.DataFrame:
        """A new observation's variance: `within_mean`, `within_noise`, `between` and `total`."""
        estimate, noise = self._figures
        columns = {
            "within_mean": estimate.within,
            "within_noise": noise,
            "between": estimate.between,
            "total": estimate.within + noise + estimate.between,
        }
        return pd.DataFrame(columns, self._rows.index)

    def _mean_interval(self, alpha: float, method: Interval) -> Array:
        average, fitter = self._average, self._average.fitter
        if method == "wald":
            return np.clip(intervals.wald(self._figures[0], alpha), *fitter.bounds)
        if method == "mixture":
            ends = intervals.quantiles(average, len(self._rows), self._linear_components, alpha)
        else:
            full = fitter.full_predictions(self._rows)
            se = np.sqrt(full.linear_var[0])
            ends = intervals.symmetric(full.linear[0], se, full.df[0], alpha)
        return blanked(np.sort(fitter.inverse_link(ends), axis=1), self._rows)

    def summary_frame(self, alpha: float = 0.05, method: Interval | None = None) -> pd.DataFrame:
        """statsmodels' table of predictions, with `obs_se` too.

        The interval for the mean is chosen by `method`, as in `ModelAverageResults.conf_int`. So
        by default it is the mixture's under BMA, and otherwise the full model's, which is centred
        on that model's prediction. The interval for a new observation is always the mixture's.
        """
        average, index = self._average, self._rows.index
        if method is None and average.fitter.mean_is_outcome:
            method = "mixture"  # a forecast's interval is for a new observation
        mean = self._mean_interval(alpha, intervals.choose(average, alpha, method))
        new = intervals.quantiles(average, len(index), self._observation_components, alpha)
        new = np.clip(new, *average.fitter.bounds)
        columns = {
            "mean": self._figures[0].mean,
            "mean_se": self._figures[0].se,
            "mean_ci_lower": mean[:, 0],
            "mean_ci_upper": mean[:, 1],
            "obs_ci_lower": new[:, 0],
            "obs_ci_upper": new[:, 1],
            "obs_se": self.se_obs.to_numpy(),
        }
        return pd.DataFrame(columns, index)

    def __repr__(self) -> str:
        return f"<Prediction at {len(self._rows.index):,} rows: see summary_frame()>"
