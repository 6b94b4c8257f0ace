"""ARIMA models that were fitted elsewhere: their fitted values and forecasts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.candidates.units import Models
from modelavg.design.frames import Variables, as_frame, floats, is_foreign_frame
from modelavg.exceptions import listing
from modelavg.families.capabilities import HasForecasts
from modelavg.families.estimates import Estimator, PredictionRows, Predictions
from modelavg.families.fitted.base import PrefittedModels
from modelavg.families.fitted.reading import FittedModel


class PrefittedTimeSeries(PrefittedModels, HasForecasts):
    """`PredictionRows.exog` holds each model's own forecast and its variance: (periods, 2, models).

    As in statsmodels, a forecast's "mean" is the outcome itself, and its error the whole error.
    """

    mean_is_outcome = True

    def __init__(self, fits: Mapping[str, FittedModel]) -> None:
        super().__init__(fits)
        first = next(iter(fits.values())).results
        # Differencing leaves the first periods with no forecast.
        self._scored = np.isfinite(self.sample.endog)
        self._scored[: max(first.loglikelihood_burn, first.nobs_diffuse)] = False
        self.endog = self.sample.endog[self._scored]
        predictions = [fit.results.get_prediction() for fit in fits.values()]
        self._within = _forecast_rows(predictions, self._index)[self._scored]

    def prediction_rows(self, data: Any = None) -> PredictionRows:
        if data is not None:
            raise TypeError(
                "Time-series models predict periods, not rows. Use forecast(steps), with exog= if "
                "they have regressors."
            )
        return self._within

    def forecast_rows(self, steps: int, exog: Any) -> PredictionRows:
        wanted = list(dict.fromkeys(name for f in self.fits.values() for name in _regressors(f)))
        future = _future(exog, wanted, steps)
        forecasts = [
            fit.results.get_forecast(steps, exog=future[own].to_numpy() if own else None)
            for fit in self.fits.values()
            for own in [_regressors(fit)]
        ]
        labelled = (f.predicted_mean.index for f in forecasts if hasattr(f.predicted_mean, "index"))
        count = len(self.sample.endog)
        return _forecast_rows(forecasts, next(labelled, pd.RangeIndex(count, count + steps)))

    def predict(self, models: Models, estimator: Estimator, rows: PredictionRows) -> Predictions:
        mean, var = rows.exog[:, :, models.positions].transpose(1, 2, 0)
        return Predictions(mean, var, mean, var, np.zeros_like(var), np.full(len(models), np.inf))


def _forecast_rows(predictions: list[Any], index: pd.Index) -> PredictionRows:
    rows = np.array([[p.predicted_mean, p.var_pred_mean] for p in predictions]).T
    count = len(index)
    return PredictionRows(rows, np.zeros(count), np.ones(count), np.zeros(count, dtype=bool), index)


def _regressors(fit: FittedModel) -> list[str]:
    """An ARIMA puts its trend among its columns, and extends that by itself."""
    return list(fit.columns)[fit.model.k_trend if fit.kind == "ARIMA" else 0 :]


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
