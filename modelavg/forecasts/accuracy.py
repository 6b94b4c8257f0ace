"""The table of forecast accuracy."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd

from modelavg.postestimation.diebold_mariano import against_benchmark, check_benchmark
from modelavg.postestimation.periods import check_time_order


def accuracy_table(
    actual: pd.Series,
    forecasts: pd.DataFrame,
    combined: pd.Series,
    benchmark: Hashable | None = None,
    horizon: int = 1,
) -> pd.DataFrame:
    """The errors of each forecast and of the combination, on the periods that all of them have."""
    label = "combined"
    while label in forecasts.columns:
        label += "_"
    names = pd.Index([*forecasts.columns, label], tupleize_cols=False)
    check_benchmark(benchmark, names, horizon)
    every = actual.to_numpy()[:, None] - np.column_stack([forecasts, combined])
    known = ~np.isnan(every).any(axis=1)
    if not known.any():
        raise ValueError(
            "No period has the outcome, every forecast and their combination, so there is no "
            "accuracy to report. Give periods whose outcome is known."
        )
    errors, level = every[known], abs(actual.to_numpy()[known, None])
    mse = np.mean(errors**2, axis=0)
    columns = {
        "me": errors.mean(axis=0),
        "mae": abs(errors).mean(axis=0),
        "mse": mse,
        "rmse": np.sqrt(mse),
        "mape": 100 * np.mean(abs(errors) / level, axis=0) if level.all() else np.nan,
        "nobs": len(errors),
    }
    table = pd.DataFrame(columns, names)
    if benchmark is None:
        return table
    if horizon > 1:
        check_time_order(forecasts.index, f"horizon={horizon}")
    losses = pd.DataFrame(errors**2, np.flatnonzero(known), names)
    return table.join(against_benchmark(losses, mse, benchmark, horizon))
