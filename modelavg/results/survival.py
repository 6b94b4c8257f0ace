"""Averaged survival curves."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from modelavg.engines.base import require
from modelavg.engines.parts import SurvivalCurves
from modelavg.exceptions import InferenceWarning, warn
from modelavg.numerics.qr import chunks
from modelavg.results.estimates import AveragedEstimates
from modelavg.results.prediction import MAX_BY_MODEL


def survival_curves(average: AveragedEstimates, exog: Any, times: Any) -> pd.DataFrame:
    """A row for each row, and a column for each time."""
    fitter = average.fitter
    survival = require(
        fitter, SurvivalCurves, "predict_survival()", "ModelAverage with family=Cox(...)"
    )
    labels = pd.Index(survival.event_times if times is None else _checked(times), name="time")
    rows = fitter.prediction_rows(exog, average.weights.support.models)
    times = labels.to_numpy(float)
    if len(rows) * len(times) > MAX_BY_MODEL:
        raise ValueError(
            f"predict_survival would give {len(rows):,} rows by {len(times):,} times, and the "
            f"limit is {MAX_BY_MODEL:,} values. Give fewer rows, or fewer `times`."
        )
    if times.max() > (last := fitter.endog.max()):
        warn(
            f"No row was followed past time {last:g}. Later, the curves keep their last value, "
            "which overstates survival.",
            InferenceWarning,
        )
    curves, support = np.empty((len(rows), len(times))), average.weights.support
    for part in chunks(len(rows), len(times), 2**20):
        curves[part] = survival.averaged(average.estimator, *support, rows[part], times)
    return pd.DataFrame(curves, rows.index, labels, copy=False)


def _checked(times: Any) -> Any:
    values = np.atleast_1d(times)
    if values.dtype.kind not in "iuf" or values.ndim > 1:
        raise TypeError(f"times must be a number or a list of numbers, not {times!r:.60}.")
    if not len(values) or np.isnan(values).any():
        raise ValueError(f"times must hold one or more numbers, none missing, not {times!r:.60}.")
    return values
