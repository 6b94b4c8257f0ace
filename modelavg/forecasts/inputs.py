"""Read outcomes and forecasts as checked floats on the same periods."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from modelavg.exceptions import listing


def aligned(
    actual: Any, forecasts: Any, names: pd.Index | None = None
) -> tuple[pd.Series, pd.DataFrame]:
    """Match outcomes to the forecasts' periods, by label if both have labels, else by position."""
    outcome = _read_actual(actual)
    frame = read_forecasts(forecasts) if names is None else read_new_forecasts(forecasts, names)
    if _has_index(actual) and _has_index(forecasts):
        return _on_periods(outcome, frame.index), frame
    if len(outcome) != len(frame):
        raise ValueError(
            f"actual has {len(outcome):,} periods and forecasts has {len(frame):,} rows. Give a "
            "row for each period and a column for each forecast, or give both a pandas index."
        )
    index = outcome.index if _has_index(actual) else frame.index
    return outcome.set_axis(index), frame.set_axis(index)


def read_forecasts(forecasts: Any) -> pd.DataFrame:
    """A column of floats for each forecast."""
    frame = _as_frame(forecasts)
    if frame.empty:
        raise ValueError(
            f"forecasts is empty (shape {frame.shape}). Give a column for each forecast."
        )
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()].unique()
        raise ValueError(f"forecasts has more than one column named {listing(twice)}. Rename them.")
    columns = [_floats(column, f"The forecast {name!r}") for name, column in frame.items()]
    return pd.DataFrame(np.column_stack(columns), frame.index, frame.columns)


def read_new_forecasts(forecasts: Any, names: pd.Index) -> pd.DataFrame:
    """The fitted forecasts' columns: by name where there are names, else by position."""
    if isinstance(forecasts, pd.Series) and set(names) <= set(forecasts.index):
        forecasts = forecasts.to_frame().T  # one row of a frame
    frame = _as_frame(forecasts)
    if not _has_names(forecasts):
        if frame.shape == (len(names), 1) and not _has_index(forecasts):
            frame = frame.T
        if frame.shape[1] != len(names):
            raise ValueError(
                f"forecasts has {frame.shape[1]} columns, but the fit had {len(names)}: "
                f"{listing(names)}. Give those, in that order."
            )
        frame = frame.set_axis(names, axis=1)
    absent = [name for name in names if name not in frame.columns]
    if absent:
        raise ValueError(
            f"forecasts lacks {listing(absent)}; it has {listing(frame.columns)}. "
            "Give every forecast that the fit had."
        )
    return read_forecasts(frame[names])


def _series_in(data: Any) -> list[pd.Series]:
    parts = (
        data.values() if isinstance(data, Mapping) else data if type(data) in (list, tuple) else ()
    )
    return [part for part in parts if isinstance(part, pd.Series)]


def _has_index(data: Any) -> bool:
    return isinstance(data, pd.Series | pd.DataFrame) or bool(_series_in(data))


def _has_names(data: Any) -> bool:
    named = [part.name is not None for part in _series_in(data)]
    return isinstance(data, Mapping) or hasattr(data, "columns") or (bool(named) and all(named))


def _as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series):
        return data.to_frame("f1" if data.name is None else data.name)
    if hasattr(data, "columns"):  # polars
        return pd.DataFrame({name: np.asarray(data[name]) for name in data.columns})
    try:
        if isinstance(data, Mapping):
            return pd.DataFrame(dict(data), index=None if any(map(np.ndim, data.values())) else [0])
        frame = pd.concat(data, axis=1) if _series_in(data) else pd.DataFrame(np.asarray(data))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Could not read a {type(data).__name__} as forecasts ({error}). "
            "Give a DataFrame with a row for each period and a column for each forecast."
        ) from None
    default = [f"f{j + 1}" for j in range(frame.shape[1])]
    return frame if _has_names(data) else frame.set_axis(default, axis=1)


def _read_actual(actual: Any) -> pd.Series:
    if isinstance(actual, pd.DataFrame) and actual.shape[1] == 1:
        actual = actual.iloc[:, 0]
    if not isinstance(actual, pd.Series):
        values = np.asarray(actual)
        if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
            raise ValueError(
                f"actual must be one series of outcomes, not a {type(actual).__name__} of shape "
                f"{values.shape}. The call is ForecastCombination(actual, forecasts)."
            )
        actual = pd.Series(values.ravel())
    return pd.Series(_floats(actual, "actual"), actual.index, name=actual.name)


def _floats(column: pd.Series, what: str) -> Any:
    remedy = "Convert it with pd.to_numeric, or move dates and labels to the index."
    if column.dtype.kind in "mMc" or isinstance(column.dtype, pd.PeriodDtype):
        raise TypeError(f"{what} has dtype {column.dtype}, not real numbers. {remedy}")
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan, copy=True)
    unread = column[np.isnan(numbers) & column.notna().to_numpy()]
    if len(unread):
        raise TypeError(f"{what} holds {listing(unread, 3)}, where numbers belong. {remedy}")
    if np.isinf(numbers).any():
        where = column.index[np.isinf(numbers)]
        raise ValueError(f"{what} is infinite at {listing(where, 3)}. Put NaN there if unknown.")
    return numbers


def _on_periods(actual: pd.Series, index: pd.Index) -> pd.Series:
    if actual.index.equals(index):
        return actual
    if actual.index.has_duplicates or index.has_duplicates:
        raise ValueError(
            "actual and forecasts have different indexes with repeated labels, so their rows "
            "cannot be matched. Give both the same index, or pass actual.to_numpy()."
        )
    if not index.isin(actual.index).any():
        raise ValueError(
            f"actual and forecasts share no period: actual has {listing(actual.index, 2)}, and "
            f"forecasts {listing(index, 2)}. Give both the same kind of index, or pass "
            "actual.to_numpy() to match them by position."
        )
    return actual.reindex(index)
