"""Averaged predictions, with their errors and intervals.

A categorical response has a prediction for each row and level. Here those are flattened into one
axis, with the levels of a row side by side.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.distributions.student_mixture import RowDistributions, StudentMixture
from modelavg.engines.base import with_random_effects
from modelavg.engines.estimates import (
    BatchEstimator,
    PredictionRows,
    Predictions,
    RandomEffectsChoice,
    weighted_in_pieces,
)
from modelavg.exceptions import InferenceWarning, silenced, warn
from modelavg.numerics.qr import chunks
from modelavg.results import intervals, tables
from modelavg.results.estimates import AveragedEstimates, VarianceSplit, split
from modelavg.results.intervals import Interval
from modelavg.results.mixture import Mixture

#: The most values that `by_model=True` returns: 2 GB.
MAX_BY_MODEL = 2**28


def predicting_models(average: AveragedEstimates, listed: bool = False) -> Models | None:
    """The models whose columns new rows must have; None for all the candidates."""
    if listed:
        return tables.listed(average).models
    return average.weights.support.models if average.weights.complete else None


def prediction_at(
    average: AveragedEstimates, data: Any, random_effects: RandomEffectsChoice = False
) -> Prediction:
    """At the user's rows. They may lack a column that only the full model reads."""
    fitter, models = average.fitter, predicting_models(average)
    rows = with_random_effects(fitter, fitter.prediction_rows(data, models), random_effects)
    if rows.coded is not None and average.estimator.has_predictive:
        rows.coded.warn_of_assumptions()
    if data is None or models is None:
        return Prediction(average, rows)
    try:
        with silenced():
            full_rows = with_random_effects(fitter, fitter.prediction_rows(data), random_effects)
            return Prediction(average, rows, full_rows)
    except ValueError as error:
        return Prediction(average, rows, str(error))


def _by_model(
    average: AveragedEstimates, models: Models, rows: PredictionRows, linear: bool
) -> Array:
    estimator = average.estimator
    return estimator.predict(models, rows).linear if linear else estimator.means(models, rows)


def averaged(average: AveragedEstimates, rows: PredictionRows, linear: bool = False) -> Array:
    """The averaged mean, or linear predictor."""
    if average.fitter.is_linear:
        return rows.exog @ average.moments.mean + rows.offset
    models, weights = average.weights.support
    if linear:
        return weighted_in_pieces(partial(_by_model, average, models, linear=True), weights, rows)
    return average.estimator.weighted_mean(models, weights, rows)


def predict_by_model(
    average: AveragedEstimates, rows: PredictionRows, linear: bool, labels: pd.Index
) -> pd.DataFrame:
    """A column for each listed model, or for each model and level."""
    models, levels = tables.listed(average).models, average.fitter.levels
    each = len(models) * average.fitter.n_levels
    if len(rows) * each > MAX_BY_MODEL:
        raise ValueError(
            f"by_model=True would give {len(rows):,} rows by {each:,} columns, and the limit is "
            f"{MAX_BY_MODEL:,} values. Predict at most {MAX_BY_MODEL // each:,} rows at a time, or "
            "keep the best models with restrict(top=...)."
        )
    values = np.empty((0, len(models)))
    for piece in chunks(max(len(rows), 1), each, 2**21):
        some = _by_model(average, models, rows[piece], linear).swapaxes(0, 1)
        values = values if piece.start else np.empty((len(rows), *some.shape[1:]))
        values[piece] = some
    values[rows.missing] = np.nan
    if values.ndim == 3:
        labels = pd.MultiIndex.from_product([labels, levels])
    return pd.DataFrame(values.reshape(len(rows), len(labels)), rows.index, labels, copy=False)


def by_row(average: AveragedEstimates, rows: PredictionRows, method: str, values: Array) -> Array:
    """A method of the predictive distribution, such as "cdf", at one value for each row."""
    parts = (
        getattr(average.predictive(rows[piece]), method)(values[None, piece])[0]
        for piece in average.pieces(len(rows))
    )
    return np.concatenate(list(parts))


def averaged_modes(average: AveragedEstimates) -> pd.DataFrame:
    """The table of the random effects: each model's modes, averaged."""
    fitter, (models, weights) = average.fitter, average.weights.support
    if fitter.random is None:
        raise AttributeError(
            "Only a mixed model has random_effects. Add a term such as (1 | g); or after "
            "average(), read those of each result."
        )
    sums = [
        [np.tensordot(weights[positions], modes, 1) for modes in fitter.group_effects(fits)]
        for positions, fits in cast(BatchEstimator, average.estimator).batches(models)
    ]
    return fitter.random.table([np.sum(parts, axis=0) for parts in zip(*sums)])


def by_level(index: pd.Index, levels: pd.Index | None) -> pd.Index:
    """Each label once for every level of a categorical response."""
    if levels is None:
        return index
    repeated = index.repeat(len(levels))
    parts = [*map(repeated.get_level_values, range(index.nlevels)), np.tile(levels, len(index))]
    return pd.MultiIndex.from_arrays(parts, names=[*index.names, levels.name])


def mean_mixtures(
    average: AveragedEstimates, rows: PredictionRows, predictions: Predictions, alpha: float
) -> StudentMixture:
    """The models' distributions of each row's mean, on the link's scale, for an interval."""
    loc, var = map(_flat, average.fitter.link_scale(predictions))
    mixtures = average.components(loc, var, predictions.df)
    return intervals.widened(average, mixtures, rows.exog, alpha)


def _flat(values: Array) -> Array:
    """By model, the values of every row and level."""
    return values.reshape(len(values), values[:1].size)


def _moments(weights: Array, predictions: Predictions) -> Array:
    estimate = split(weights, _flat(predictions.mean), _flat(predictions.var))
    return np.column_stack([*estimate, weights @ _flat(predictions.noise)])


class Prediction:
    """Predictions at some rows, from `ModelAverageResults.get_prediction`.

    For a categorical response the prediction is each level's probability. Then a Series becomes a
    frame with a column a level, and a frame has a row for each row and level.
    """

    def __init__(
        self,
        average: AveragedEstimates,
        rows: PredictionRows,
        full_rows: PredictionRows | str | None = None,
        of_residuals: bool = False,
    ) -> None:
        average.fitter.check_mean()
        self._average, self._levels = average, average.fitter.levels
        #: The same rows with every column of the full model, or why they cannot have them.
        self._full_rows = rows if full_rows is None else full_rows
        self._rows = rows if of_residuals else average.fitter.with_effect_variance(rows)
        self._each = average.fitter.n_levels
        self._missing = rows.missing.repeat(self._each)
        #: By row, from the first pass over the models: the mean, and its three parts of a variance.
        self._moments: Array | None = None

    def _over_models(self, compute: Callable[[PredictionRows, Predictions], Any]) -> Array:
        """The four figures that `compute` draws from the models' predictions, by row."""
        average, (table, moments) = self._average, np.empty((2, len(self._missing), 4))
        wants_moments = self._moments is None and not average.fitter.is_linear
        for piece in average.pieces(len(self._rows)):
            rows, at = self._rows[piece], slice(piece.start * self._each, piece.stop * self._each)
            predictions = average.estimator.predict(average.weights.support.models, rows)
            with np.errstate(invalid="ignore"):  # a mean whose limit is infinite
                table[at] = compute(rows, predictions)
                if wants_moments:
                    moments[at] = _moments(average.weights.support.weights, predictions)
        if wants_moments:
            self._moments = moments
        return table

    @cached_property
    def _figures(self) -> tuple[VarianceSplit, Array]:
        """The mean with its variances, and the error variance."""
        average, rows = self._average, self._rows
        if average.fitter.is_linear:
            mean, within, between = average.of(rows.exog)
            if rows.effect_variance is not None:
                within = within + average.moments.noise * rows.effect_variance
            noise = average.moments.noise * rows.variance_multiplier
            self._moments = np.column_stack([mean + rows.offset, within, between, noise])
        elif self._moments is None:
            self._over_models(lambda *_: np.nan)
        *figures, noise = np.where(self._missing, np.nan, cast(Array, self._moments).T)
        return VarianceSplit(*figures), noise

    def _by_row(self, values: Array) -> Any:
        shape = len(self._rows), *self._average.fitter.endog.shape[1:]
        return self._rows.labelled(values.reshape(shape), self._levels)

    def _frame(self, names: Sequence[str], columns: Sequence[Array]) -> pd.DataFrame:
        table = np.column_stack(columns)
        table[self._missing] = np.nan
        return pd.DataFrame(table, by_level(self._rows.index, self._levels), list(names))

    @property
    def predicted_mean(self) -> pd.Series:
        """The averaged prediction."""
        return self._by_row(self._figures[0].mean)

    @property
    def se_mean(self) -> pd.Series:
        """The standard error of the mean, within and between models."""
        return self._by_row(self._figures[0].se)

    @property
    def se_obs(self) -> pd.Series:
        """The standard error of a new observation."""
        estimate, noise = self._figures
        return self._by_row(np.sqrt(estimate.within + estimate.between + noise))

    @property
    def dist(self) -> Mixture:
        """The predictive distribution of a new observation at each row.

        It is the family's own, mixed over the models and over the uncertainty of each one's mean.
        With `trials` the observation is a proportion.
        """
        self._predictive(slice(0))  # a family that has none refuses here
        return Mixture(self._average, self._predictive, self._rows.index)

    def _predictive(self, piece: slice) -> RowDistributions:
        return self._average.predictive(self._rows[piece])

    def variance_decomposition(self) -> pd.DataFrame:
        """The parts of a new observation's variance.

        Returns
        -------
        DataFrame
            With the columns `within_mean`, `within_noise`, `between` and `total`.
        """
        (_, within, between), noise = self._figures
        names = "within_mean", "within_noise", "between", "total"
        return self._frame(names, [within, noise, between, within + noise + between])

    def _full_predictions(self) -> Predictions | None:
        fitter, rows = self._average.fitter, self._full_rows
        if isinstance(rows, str) or not fitter.has_full:
            return None
        full = fitter.full_predictions(fitter.with_effect_variance(rows))
        gaps = np.where(rows.missing, np.nan, 0.0)[:, None]
        return full._replace(linear=(full.linear.T + gaps).T, mean=(full.mean.T + gaps).T)

    def _intervals(self, alpha: float, method: Interval, full: Predictions | None) -> Array:
        """The ends for the mean, and then those for a new observation."""
        average, fitter, estimator = self._average, self._average.fitter, self._average.estimator
        has_quantiles = self._levels is None and estimator.has_predictive

        def quantiles(rows: PredictionRows, predictions: Predictions) -> Array:
            ends = np.full((len(rows) * self._each, 4), np.nan)
            if method == "mixture":
                mixtures = mean_mixtures(average, rows, predictions, alpha)
                ends[:, :2] = intervals.equal_tailed(mixtures, len(ends), alpha)
            if has_quantiles:
                new = estimator.predictive(*average.weights.support, rows, predictions)
                ends[:, 2:] = intervals.equal_tailed(new, len(ends), alpha)
            return ends

        ends = np.full((len(self._missing), 4), np.nan)
        if method == "mixture" or has_quantiles:
            ends = self._over_models(quantiles)
        if method == "full-model" and full is None:
            message = (
                f"The interval for the mean is the full model's, and is NaN. {self._full_rows} "
                "Use method='mixture' for the average's own quantiles."
            )
            warn(message, InferenceWarning)
        elif method == "full-model" and full is not None:
            loc, var = fitter.link_scale(full)
            ends[:, :2] = intervals.symmetric(loc.ravel(), np.sqrt(var.ravel()), full.df[0], alpha)
        ends[:, :2] = np.sort(fitter.inverse_link(ends[:, :2]))
        if method == "wald":
            ends[:, :2] = intervals.wald(self._figures[0], alpha)
        if self._levels is not None:  # the quantiles of each level's indicator
            ends[:, 2:] = self._figures[0].mean[:, None] > [1 - alpha / 2, alpha / 2]
        return np.clip(ends, *fitter.bounds)

    def summary_frame(self, alpha: float = 0.05, method: Interval | None = None) -> pd.DataFrame:
        """statsmodels' table of predictions, with `obs_se` and `full_mean` too.

        The interval for the mean has the default of `ModelAverageResults.conf_int`. The full
        model's lies about `full_mean`, that model's prediction, so the averaged `mean` can be
        outside it. The interval for a new observation is always from `dist`.

        Parameters
        ----------
        alpha : float
            One less the level.
        method : {"full-model", "mixture", "wald"}, optional
            The interval for the mean, as in `ModelAverageResults.conf_int`.

        Returns
        -------
        DataFrame
            With the columns `mean`, `mean_se`, `mean_ci_lower`, `mean_ci_upper`, `obs_ci_lower`,
            `obs_ci_upper`, `obs_se` and `full_mean`.
        """
        if method is None and self._average.fitter.mean_is_outcome:
            method = "mixture"  # a forecast's interval is for a new observation
        method = intervals.choose(self._average, alpha, method)
        full = self._full_predictions()
        mean, new = np.hsplit(self._intervals(alpha, method, full), 2)
        estimate = self._figures[0]
        columns = {
            "mean": estimate.mean,
            "mean_se": estimate.se,
            "mean_ci_lower": mean[:, 0],
            "mean_ci_upper": mean[:, 1],
            "obs_ci_lower": new[:, 0],
            "obs_ci_upper": new[:, 1],
            "obs_se": self.se_obs.to_numpy().ravel(),
            "full_mean": np.full(len(mean), np.nan) if full is None else full.mean.ravel(),
        }
        return self._frame(list(columns), list(columns.values()))

    def __repr__(self) -> str:
        return f"<Prediction at {len(self._rows):,} rows: see summary_frame()>"
