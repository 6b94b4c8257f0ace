"""The results of combining forecasts, once for the whole sample or anew in each period."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from modelavg.design import check_time_order
from modelavg.exceptions import InferenceWarning, warn
from modelavg.forecasts.inputs import aligned, read_new_forecasts
from modelavg.forecasts.methods import Combination, CombinationRule
from modelavg.postestimation.diebold_mariano import against_benchmark, check_benchmark
from modelavg.report import Summary, build_table, plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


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


class _CombinationResults(ABC):
    """What both kinds of result share."""

    def __init__(
        self,
        rule: CombinationRule,
        actual: pd.Series,
        forecasts: pd.DataFrame,
        combined: Any,
        notes: Sequence[str],
    ) -> None:
        self._rule, self._actual, self._forecasts, self._notes = rule, actual, forecasts, notes
        self._combined = pd.Series(combined, forecasts.index, name="combined")

    @property
    def method(self) -> str:
        """The rule's name."""
        return self._rule.name

    @property
    def fittedvalues(self) -> pd.Series:
        """The combined forecast in each period; NaN where it cannot be formed."""
        return self._combined.copy()

    @property
    def resid(self) -> pd.Series:
        """The outcome less the combined forecast."""
        return (self._actual - self._combined.to_numpy()).rename("resid")

    @property
    def nobs(self) -> int:
        """The number of periods with the outcome, every forecast and their combination."""
        return int((self.resid.notna().to_numpy() & self._forecasts.notna().all(axis=1)).sum())

    def __repr__(self) -> str:
        count = self._forecasts.shape[1]
        return f"<{type(self).__name__}: {self.method}, {count} forecasts, {self.nobs} periods>"

    @abstractmethod
    def summary(self, digits: int = 4) -> Summary: ...

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def _summary(
        self,
        title: str,
        facts: list[tuple[str, Any]],
        weights: pd.Series,
        notes: list[str],
        digits: int,
    ) -> Summary:
        table = accuracy_table(self._actual, self._forecasts, self._combined)
        table = table[["me", "mae", "rmse", "mape"]]
        table.insert(0, str(weights.name), [*weights, weights.sum()])
        header: list[tuple[str, Any]] = [
            ("Dep. Variable", "y" if self._actual.name is None else str(self._actual.name)),
            ("Method", self.method),
            ("No. Forecasts", len(weights)),
            ("No. Periods", self.nobs),
            *([("Discount", f"{self._rule.discount:g}")] if self._rule.discount != 1 else []),
            *facts,
        ]
        key = (
            "me is the mean of outcome less forecast, mae the mean absolute error, rmse the root "
            "mean squared error, and mape the mean absolute error in percent of the outcome."
        )
        shown = build_table(table, legible=table["mae"], shares=[str(weights.name)])
        return Summary(title, header, [shown], [self._rule.note, *notes, key, *self._notes], digits)


class ForecastCombinationResults(_CombinationResults):
    """One rule fitted to the whole sample. Returned by :meth:`ForecastCombination.fit`."""

    def __init__(
        self,
        rule: CombinationRule,
        actual: pd.Series,
        forecasts: pd.DataFrame,
        combination: Combination,
        notes: Sequence[str],
    ) -> None:
        super().__init__(rule, actual, forecasts, combination.combine(forecasts.to_numpy()), notes)
        self._combination = combination

    @property
    def weights(self) -> pd.Series:
        """The weight of each forecast.

        The median and the trimmed mean weigh by rank, anew in each period. For them this is the
        mean weight over the sample, and `predict` does not use it.
        """
        return pd.Series(self._combination.weights.copy(), self._forecasts.columns, name="weight")

    @property
    def intercept(self) -> float:
        """The constant added to the combination: 0 except under ``"granger-ramanathan"``."""
        return float(self._combination.intercept)

    def predict(self, forecasts: Any = None) -> pd.Series:
        """Combine new forecasts.

        Parameters
        ----------
        forecasts : DataFrame, dict or array, optional
            The same forecasts for other periods, matched by name (an array: by position).
            By default, those of the fit.

        Returns
        -------
        Series
            NaN where a forecast is missing, unless its weight is zero.
        """
        if forecasts is None:
            return self.fittedvalues
        new = read_new_forecasts(forecasts, self._forecasts.columns)
        return pd.Series(self._combination.combine(new.to_numpy()), new.index, name="combined")

    def accuracy(
        self,
        actual: Any = None,
        forecasts: Any = None,
        *,
        benchmark: Hashable | None = None,
        horizon: int = 1,
    ) -> pd.DataFrame:
        r"""Measure the errors of each forecast and of the combination, on the same periods.

        Parameters
        ----------
        actual, forecasts : optional
            Held-out periods. Without them the figures are in sample, which flatters any rule
            that estimates its weights.
        benchmark : str, optional
            The name of a forecast, or ``"combined"``, to test every other against.
        horizon : int
            How many rows ahead the forecasts were made. The test allows for errors that are
            correlated up to ``horizon - 1`` rows apart.

        Returns
        -------
        DataFrame
            A row for each forecast, then ``combined``. The columns are ``me`` (mean of outcome
            less forecast), ``mae``, ``mse``, ``rmse``, ``mape`` (percent; NaN if an outcome is 0)
            and ``nobs``. A benchmark adds ``relative_mse``, the Diebold-Mariano statistic ``dm``,
            which is negative where the row is the more accurate, and its two-sided ``dm_pvalue``.

        Notes
        -----
        Let d be the n differences between a row's squared errors and the benchmark's, with
        autocovariances :math:`\gamma_j`, and h the horizon. The statistic

        .. math:: \bar d \sqrt{\frac{n + 1 - 2h + h(h - 1)/n}{\gamma_0 + 2\sum_{0<j<h} \gamma_j}}

        is referred to Student's t with n - 1 degrees of freedom.

        References
        ----------
        Diebold, F. X. and Mariano, R. S. (1995). Comparing predictive accuracy. *Journal of
        Business and Economic Statistics* 13, 253-263.

        Harvey, D., Leybourne, S. and Newbold, P. (1997). Testing the equality of prediction mean
        squared errors. *International Journal of Forecasting* 13, 281-291.

        Examples
        --------
        >>> import modelavg as ma
        >>> forecasts = {"a": [11, 19, 31, 39], "b": [12, 22, 27, 38]}
        >>> res = ma.ForecastCombination([10, 20, 30, 40], forecasts).fit("equal")
        >>> res.accuracy(benchmark="a").loc["b", ["relative_mse", "dm"]].round(2).tolist()
        [5.25, 3.4]
        """
        if (actual is None) != (forecasts is None):
            absent = "actual" if actual is None else "forecasts"
            raise ValueError(f"{absent} is missing. Give both actual and forecasts, or neither.")
        if actual is not None:
            outcome, new = aligned(actual, forecasts, self._forecasts.columns)
            return accuracy_table(outcome, new, self.predict(new), benchmark, horizon)
        table = accuracy_table(self._actual, self._forecasts, self._combined, benchmark, horizon)
        if benchmark is not None and self._rule.min_periods:
            warn(
                "The weights were fitted to these periods, so the Diebold-Mariano test favours "
                "the combination. Use rolling(), or give accuracy() held-out periods.",
                InferenceWarning,
            )
        return table

    def summary(self, digits: int = 4) -> Summary:
        """Report the weights and the accuracy in sample.

        Parameters
        ----------
        digits : int
            Decimals.

        Returns
        -------
        Summary
        """
        notes = []
        if self._combination.n_trimmed is not None:
            notes.append("Weights change with each period's ranks; those shown are their means.")
        if self._rule.min_periods:
            notes.append(
                "Errors are in sample, which flatters the combination. For a fair test use "
                "rolling(), or accuracy() on held-out periods."
            )
        facts: list[tuple[str, Any]] = [("Intercept", self.intercept)] if self.intercept else []
        return self._summary("Forecast Combination Results", facts, self.weights, notes, digits)

    def plot_weights(self, ax: Axes | None = None) -> Figure:
        """Draw a bar for each forecast's weight.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        Figure
        """
        return plots.plot_weights(self.weights, True, ax)


class RollingCombinationResults(_CombinationResults):
    """One rule refitted before each period. Returned by :meth:`ForecastCombination.rolling`."""

    def __init__(
        self,
        rule: CombinationRule,
        actual: pd.Series,
        forecasts: pd.DataFrame,
        combinations: dict[int, Combination],
        window: int | None,
        horizon: int,
        notes: Sequence[str],
    ) -> None:
        values = forecasts.to_numpy()
        self._weights = np.full(values.shape, np.nan)
        self._intercept, combined = np.full((2, len(values)), np.nan)
        for t, combination in combinations.items():
            self._weights[t] = combination.weights_at(values[[t]])[0]
            self._intercept[t] = combination.intercept
            combined[t] = combination.combine(values[[t]])[0]
        super().__init__(rule, actual, forecasts, combined, notes)
        self._window, self._horizon = window, horizon

    @property
    def weights(self) -> pd.DataFrame:
        """The weights used in each period, a column a forecast; NaN until there is a history."""
        return pd.DataFrame(self._weights.copy(), self._forecasts.index, self._forecasts.columns)

    @property
    def intercept(self) -> pd.Series:
        """The constant added in each period: 0 except under ``"granger-ramanathan"``."""
        return pd.Series(self._intercept.copy(), self._forecasts.index, name="intercept")

    def predict(self) -> pd.Series:
        """Combine the forecasts of every period, also of those that have no outcome yet.

        Returns
        -------
        Series
            NaN until there is a history.
        """
        return self.fittedvalues

    def accuracy(
        self, *, benchmark: Hashable | None = None, horizon: int | None = None
    ) -> pd.DataFrame:
        """Measure the errors out of sample, all on the periods that have a combination.

        Parameters
        ----------
        benchmark : str, optional
            The name of a forecast, or ``"combined"``, to test every other against.
        horizon : int, optional
            The test allows for errors that are correlated up to ``horizon - 1`` rows apart. The
            default is the horizon given to ``rolling``.

        Returns
        -------
        DataFrame
            The table of :meth:`ForecastCombinationResults.accuracy`.
        """
        if horizon is None:
            horizon = 1 if benchmark is None else self._horizon
        return accuracy_table(self._actual, self._forecasts, self._combined, benchmark, horizon)

    def summary(self, digits: int = 4) -> Summary:
        """Report the mean weights and the accuracy out of sample.

        Parameters
        ----------
        digits : int
            Decimals.

        Returns
        -------
        Summary
        """
        note = "Errors are out of sample: each period's weights use earlier outcomes only."
        weights = self.weights.mean().rename("mean weight")
        title = "Rolling Forecast Combination Results"
        intercept = float(self.intercept.mean())
        facts: list[tuple[str, Any]] = [("Window", self._window or "expanding")]
        facts.append(("Horizon", self._horizon))
        if intercept:
            facts.append(("Mean Intercept", intercept))
        return self._summary(title, facts, weights, [note], digits)

    def plot_weights(self, ax: Axes | None = None) -> Figure:
        """Draw each forecast's weight over time.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        Figure
        """
        return plots.plot_weight_paths(self.weights, ax)
