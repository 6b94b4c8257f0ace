"""Times as whole numbers of periods, so that a lag can tell the previous period from a gap."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.frames import floats, plain

Resolution = Literal["number", "month", "working day", "day", "second"]
#: How far a time may be from its period, as 2000.083 is from February 2000.
_TOLERANCE = 0.05
#: A year and a quarter, a month or a day, run together into one number.
_PACKED = r"(1[89]|20)\d\d(\.?[1-4]|\.?(0[1-9]|1[0-2])|(0[1-9]|1[0-2])[0-3]\d)"


@dataclass(frozen=True)
class Calendar:
    """Period p is at `origin + p * step`, in units of `resolution`."""

    name: str
    resolution: Resolution
    origin: float
    step: float

    @classmethod
    def of(cls, column: pd.Series, name: str) -> Calendar:
        """The coarsest evenly spaced calendar that holds all the times."""
        times = _as_times(column, name).dropna().drop_duplicates().sort_values()
        if len(times) < 2:
            raise ValueError(f"time={name} has fewer than two different values, so no lag exists.")
        resolution = "number" if times.dtype.kind == "f" else _resolution(times)
        if resolution == "number":
            _check_not_packed(times, name)
        counts = _count(times, resolution)
        gaps = np.diff(counts)
        if (gaps % 1 == 0).all():
            return cls(name, resolution, counts[0], float(np.gcd.reduce(gaps.astype(np.int64))))
        return cls(name, resolution, counts[0], gaps.sum() / np.rint(gaps / gaps.min()).sum())

    @property
    def notes(self) -> list[str]:
        """What a period is, unless that is plain."""
        if self.resolution == "number" and self.step == 1:
            return []
        plural = "" if self.step == 1 else "s"
        resolution = "" if self.resolution == "number" else f" {self.resolution}{plural}"
        return [f"Lags count in periods of {self.step:g}{resolution} in {self.name!r}."]

    def periods(self, column: pd.Series) -> Array:
        """Each row's period, as a float; NaN where the time is missing."""
        periods, known = np.full(len(column), np.nan), column.notna().to_numpy()
        if not known.any():
            return periods
        times = _as_times(column[known], self.name)
        if (times.dtype.kind == "f") != (self.resolution == "number"):
            kind = "numbers" if self.resolution == "number" else "dates"
            raise ValueError(
                f"time={self.name} held {kind} when the model was fitted, and must now."
            )
        exact = (_count(times, self.resolution) - self.origin) / self.step
        if (between := ~(abs(exact - np.rint(exact)) <= _TOLERANCE)).any():
            raise ValueError(
                f"time={self.name} is not evenly spaced: {column[known].iloc[between.argmax()]} "
                "falls between two periods. Number the periods, or write time=None to use the "
                "order of the rows."
            )
        periods[known] = np.rint(exact)
        return periods


def _as_times(column: pd.Series, name: str) -> pd.Series:
    """Floats, or timestamps without a zone."""
    if column.dtype.kind == "O":
        column = plain(column.astype(object)).infer_objects()
    if column.dtype.kind in "iuf":
        return pd.Series(floats(column))
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    try:
        times = pd.Series(pd.DatetimeIndex(pd.to_datetime(column, format="ISO8601")))
    except (ValueError, TypeError):
        raise ValueError(
            f"time={name} must hold numbers or dates, not {column.dropna().iloc[0]!r}. Convert it "
            "with pandas.to_datetime and its format=."
        ) from None
    if times.dt.tz is None:
        return times
    # Summer time makes local days uneven in UTC, and hours uneven on the clock.
    is_daily = times.dropna().dt.time.nunique() == 1 and (times.dropna().dt.hour == 0).all()
    return times.dt.tz_localize(None) if is_daily else times.dt.tz_convert(None)


def _check_not_packed(times: pd.Series, name: str) -> None:
    """Refuse numbers such as 200012 and 200101, between which there would seem to be a gap."""
    texts = times.map("{:.10g}".format).str.replace(r"\.1$", ".10", regex=True)
    if np.ptp(np.diff(times)) > 1e-6 and texts.str.fullmatch(_PACKED).all():
        raise ValueError(
            f"time={name} has values such as {texts.iloc[-1]}, which look like dates written as "
            "one number. Convert them with pandas.to_datetime and its format=, or number the "
            "periods."
        )


def _resolution(times: pd.Series) -> Resolution:
    """The unit in which sorted, distinct timestamps are evenly spaced."""
    if times.dt.time.nunique() > 1:
        return "second"
    days = np.diff(_count(times, "day")).round().astype(np.int64)
    step, months = np.gcd.reduce(days), np.diff(_count(times, "month"))
    same_day = times.dt.day.nunique() == 1 or times.dt.is_month_end.all()
    if (months > 0).all() and (same_day or (step < 7 and days.min() > 20)):
        return "month"
    crosses_weekend = (np.diff(_count(times, "working day")) < days).any()
    is_working = step == 1 and crosses_weekend and (times.dt.day_of_week < 5).all()
    return "working day" if is_working else "day"


def _count(times: pd.Series, resolution: Resolution) -> Array:
    """Each time as a number of units."""
    if resolution == "number":
        return floats(times)
    if resolution == "month":
        return floats(12 * times.dt.year + times.dt.month)
    if resolution == "second":
        return floats((times - pd.Timestamp(0)) / pd.Timedelta(seconds=1))
    days = times.to_numpy().astype("datetime64[D]")
    if resolution == "day":
        return days.astype(float)
    return np.where(np.is_busday(days), np.busday_count("1970-01-01", days), np.nan)
