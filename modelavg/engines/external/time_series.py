"""Time-series models that were fitted elsewhere: their fitted values and forecasts."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.term_groups import Models
from modelavg.design.frames import Variables, as_frame, floats, is_foreign_frame
from modelavg.engines.estimates import Estimator, PredictionRows, Predictions
from modelavg.engines.external.base import PrefittedEstimator, PrefittedModels
from modelavg.engines.external.record import FittedModel
from modelavg.engines.parts import Forecasts
from modelavg.exceptions import listing


class PrefittedTimeSeries(PrefittedModels):
    """`PredictionRows.exog` holds each model's own forecast and its variance: (periods, 2, models).

    As in statsmodels, a forecast's "mean" is the outcome itself, and its error the whole error.
    """

    mean_is_outcome = True

    def __init__(self, fits: Mapping[str, FittedModel], nobs: int | None) -> None:
        super().__init__(fits, nobs)
        samples = [fit.sample for fit in fits.values() if fit.sample is not None]
        # Lags and differences leave the first periods with no forecast.
        self._scored = np.isfinite(samples[0].endog)
        self._scored[: max(sample.skipped for sample in samples)] = False
        self.endog = samples[0].endog[self._scored]

    @property
    def forecasts(self) -> Forecasts:
        return Forecasts(self.forecast_rows)

    def estimator(self) -> Estimator:
        return ForecastEstimator(self)

    def prediction_rows(self, data: Any = None, models: Models | None = None) -> PredictionRows:
        if data is not None:
            raise TypeError(
                "Time-series models predict periods, not rows. Use forecast(steps), with exog= if "
                "they have regressors."
            )
        return self._within

    @cached_property
    def _within(self) -> PredictionRows:
        each = [fit.forecast(0, pd.DataFrame()) for fit in self.fits.values() if fit.forecast]
        return _forecast_rows(each, self.index)[self._scored]

    def forecast_rows(self, steps: int, exog: Any) -> PredictionRows:
        fits, count = self.fits.values(), len(self._scored)
        future = _future(exog, list(dict.fromkeys(n for fit in fits for n in fit.future)), steps)
        each = [fit.forecast(steps, future[list(fit.future)]) for fit in fits if fit.forecast]
        labelled = (mean.index for mean, _ in each if isinstance(mean, pd.Series))
        return _forecast_rows(each, next(labelled, pd.RangeIndex(count, count + steps)))


class ForecastEstimator(PrefittedEstimator):
    def predict(self, models: Models, rows: PredictionRows) -> Predictions:
        mean, var = rows.exog[:, :, models.positions].transpose(1, 2, 0)
        return Predictions(mean, var, mean, var, np.zeros_like(var), np.full(len(models), np.inf))


def _forecast_rows(forecasts: list[tuple[Any, Any]], index: pd.Index) -> PredictionRows:
    rows, count = np.array(forecasts, dtype=float).T, len(index)
    return PredictionRows(rows, np.zeros(count), np.ones(count), np.zeros(count, dtype=bool), index)


def _future(exog: Any, wanted: list[str], steps: int) -> pd.DataFrame:
    if exog is None and not wanted:
        return pd.DataFrame()
    if exog is None:
        raise ValueError(f"Give exog=, with the next {steps} values of {listing(wanted)}.")
    if not wanted:
        raise ValueError("exog was given, but no model has a regressor. Leave it out.")
    if isinstance(exog, pd.DataFrame | Mapping) or is_foreign_frame(exog):
        table = Variables(as_frame(exog).rename(columns=str), "exog")
        values: Array = np.column_stack([floats(table[name]) for name in wanted])
    else:
        values = np.asarray(exog, dtype=float)
        values = values.reshape(-1, 1) if len(wanted) == 1 and values.ndim < 2 else values
    if values.shape != (steps, len(wanted)) or not np.isfinite(values).all():
        raise ValueError(
            f"exog must hold {steps} finite values of {listing(wanted)}, but has shape "
            f"{values.shape} and {np.sum(~np.isfinite(values))} missing or infinite values."
        )
    return pd.DataFrame(values, columns=wanted)
