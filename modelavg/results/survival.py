"""Averaged survival curves, and their bands."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.distributions.student_mixture import StudentMixture
from modelavg.engines.base import require
from modelavg.engines.estimates import PredictionRows
from modelavg.engines.parts import LogHazards, SurvivalCurves, survival_of
from modelavg.exceptions import InferenceWarning, check_between, silenced, warn
from modelavg.numerics.qr import chunks
from modelavg.report import plots
from modelavg.results import naming
from modelavg.results.estimates import AveragedEstimates
from modelavg.results.intervals import equal_tailed, mixture_name
from modelavg.results.prediction import MAX_BY_MODEL, by_level

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: Rows times times: the most that get a band. Each is a quantile of a mixture over the models.
_MOST_BANDS = 2**22
_MOST_CURVES, _MOST_TIMES_DRAWN = 12, 1000


class AveragedSurvival:
    """The averaged curves of the user's rows. `caller` is the method, for messages."""

    def __init__(self, average: AveragedEstimates, caller: str, exog: Any) -> None:
        self._average, self._caller, self._exog = average, caller, exog
        instead = "ModelAverage with family=Cox(...) or AFT(...)"
        self._curves = require(average.fitter, SurvivalCurves, f"{caller}()", instead)
        self._band_name = mixture_name(average)
        self.rows = average.fitter.prediction_rows(exog, average.weights.support.models)

    def _labels(self, times: Any, limit: int) -> pd.Index:
        values = self._curves.spells.event_times if times is None else _checked(times)
        if len(self.rows) * len(values) > limit:
            raise ValueError(
                f"{self._caller} would give {len(self.rows):,} rows by {len(values):,} times, and "
                f"the limit is {limit:,} values. Give fewer rows, or fewer `times`."
            )
        return pd.Index(values, name="time")

    def _log_hazards(
        self, rows: PredictionRows, times: Array, with_variance: bool
    ) -> Iterator[LogHazards]:
        estimator, (models, weights) = self._average.estimator, self._average.weights.support
        return self._curves.log_hazards(estimator, models, weights, rows, times, with_variance)

    def wide(self, times: Any) -> pd.DataFrame:
        """A row for each row, and a column for each time."""
        labels, rows = self._labels(times, MAX_BY_MODEL), self.rows
        curves = np.zeros((len(rows), len(labels)))
        for part in chunks(len(rows), len(labels), 2**20):
            for batch in self._log_hazards(rows[part], labels.to_numpy(float), False):
                curves[part] += np.tensordot(batch.weights, survival_of(batch.loc), 1)
        np.minimum(curves, 1.0, out=curves)
        curves[rows.missing] = np.nan
        unknown = np.isnan(curves)[~rows.missing & ~self._lacks_stratum()].any(axis=0)
        if times is not None and unknown.any():
            warn(
                f"No row was followed past time {labels[unknown].min():g}, or none in the stratum, "
                "so survival from then on is NaN. AFT(...) can extend a curve beyond the data.",
                InferenceWarning,
            )
        return pd.DataFrame(curves, rows.index, labels, copy=False)

    def _lacks_stratum(self) -> Array:
        extra = {} if self.rows.coded is None else self.rows.coded.extra
        return extra.get("strata", np.zeros(len(self.rows))) < 0

    def mixtures(self, rows: PredictionRows, times: Array) -> StudentMixture:
        """The distribution of log(−log S) at each row and time, the times running fastest."""
        batches, size = self._log_hazards(rows, times, True), len(rows) * len(times)
        weights, loc, variance, df = map(np.concatenate, zip(*batches))
        # Before the first event the log is infinite, and a mixture needs a number.
        scale = np.sqrt(np.maximum(variance, 0.0))
        loc, scale = (values.reshape(-1, size).T for values in (np.clip(loc, -1e4, 1e4), scale))
        df = self._average.fitter.covariance.df(df)
        return StudentMixture(weights / weights.sum(), loc, scale, df)

    def _interval(self, part: slice, times: Array, alpha: float) -> Array:
        """For log(−log S), at some of the rows."""
        mixtures = self.mixtures(self.rows[part], times)
        return equal_tailed(mixtures, len(mixtures.loc), alpha)

    def long(self, times: Any, alpha: float) -> pd.DataFrame:
        """A row for each row and time."""
        check_between("alpha", alpha, 0, 1)
        labels = self._labels(times, _MOST_BANDS)
        curves, n_models = self.wide(times).to_numpy(), len(self._average.weights.support.weights)
        ends = np.empty((*curves.shape, 2))
        for period in chunks(len(labels), n_models, 2**22):
            some_times = labels[period].to_numpy(float)
            for part in chunks(len(curves), n_models * len(some_times), 2**22):
                interval = self._interval(part, some_times, alpha)
                ends[part, period] = survival_of(interval).reshape(-1, len(some_times), 2)
        ends[np.isnan(curves)] = np.nan
        columns = {"survival": curves, "lower": ends[..., 1], "upper": ends[..., 0]}
        index = by_level(self.rows.index, labels)
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)

    def plot(
        self, times: Any, alpha: float, ax: Axes | None, labels: naming.Labels | None
    ) -> Figure:
        if not 0 < len(self.rows) <= _MOST_CURVES:
            raise ValueError(
                f"That would be {len(self.rows):,} curves, and 1 to {_MOST_CURVES} can be told "
                "apart. Give a row for each case that you want to compare."
            )
        as_steps = self._curves.steps is not None
        times = self._drawn_times(as_steps) if times is None else np.unique(_checked(times))
        with silenced():  # a curve that ends is plain to see
            table = self.long(times, alpha)
        curves = [
            table.iloc[start : start + len(times)].set_axis(times)
            for start in range(0, len(table), len(times))
        ]
        note = f"Bands: pointwise {100 * (1 - alpha):g}% {self._band_name} intervals."
        response = self._average.fitter.response
        columns = map(str, self._exog) if isinstance(self._exog, pd.DataFrame | Mapping) else ()
        known = naming.read_labels(labels, [response, *columns, *naming.known_names(self._average)])
        names = _curve_names(self._exog, self.rows.index, known)
        return plots.plot_survival(curves, names, known.get(response, response), as_steps, note, ax)

    def _drawn_times(self, as_steps: bool) -> Array:
        times = self._curves.spells.event_times
        if not as_steps:
            return np.linspace(0, times[-1], 200)
        ranks = np.linspace(0, len(times) - 1, min(len(times), _MOST_TIMES_DRAWN))
        # On a clock such as age, the events begin far from 0.
        start = max(min(times[0], 0), times[0] - np.ptp(times) / 10)
        return np.union1d(start, times[ranks.round().astype(int)])


def _curve_names(exog: Any, index: pd.Index, labels: naming.Labels) -> list[str]:
    if pd.api.types.is_numeric_dtype(index) and isinstance(exog, pd.DataFrame | Mapping):
        frame = pd.DataFrame(dict(exog.items()), index)
        varying = frame.loc[:, frame.astype(str).nunique() > 1]
        if 0 < varying.shape[1] <= 3:
            return [
                ", ".join(
                    f"{labels.get(str(name), name)} = {_short(value)}"
                    for name, value in row.items()
                )
                for row in varying.to_dict("records")
            ]
    return [label if isinstance(label, str) else f"row {label}" for label in index]


def _short(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _checked(times: Any) -> Any:
    values = np.atleast_1d(times)
    if values.dtype.kind not in "iuf" or values.ndim > 1:
        raise TypeError(f"times must be a number or a list of numbers, not {times!r:.60}.")
    if not len(values) or np.isnan(values).any():
        raise ValueError(f"times must hold one or more numbers, none missing, not {times!r:.60}.")
    return values
