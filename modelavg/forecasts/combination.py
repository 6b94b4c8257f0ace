"""Combine forecasts of one series, wherever they came from."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from modelavg._typing import Array
from modelavg.design import check_time_order
from modelavg.exceptions import (
    DataWarning,
    InferenceWarning,
    check_choice,
    check_count,
    listing,
    warn,
)
from modelavg.forecasts.inputs import aligned
from modelavg.forecasts.methods import Combination, CombinationRule, make_rule
from modelavg.forecasts.results import ForecastCombinationResults, RollingCombinationResults

Method = Literal[
    "equal",
    "median",
    "trimmed",
    "inverse-mse",
    "bates-granger",
    "min-variance",
    "granger-ramanathan",
    "simplex",
]


class ForecastCombination:
    r"""Several forecasts of one series, to be combined.

    Parameters
    ----------
    actual : Series or array
        The outcomes. A period without one, such as a future one, is still combined.
    forecasts : DataFrame, dict or array
        A row for each period and a column for each forecast. If both arguments have a pandas
        index they are matched by it, and otherwise by position.
    missing : {"drop", "raise"}
        What to do about a period that has an outcome but lacks a forecast: leave it out of the
        weights and the accuracy, with a warning, or refuse it.

    Notes
    -----
    The combined forecast is :math:`c + \sum_j w_j f_{tj}`. With errors
    :math:`E_{tj} = y_t - f_{tj}` of :math:`k` forecasts, the methods are:

    ``"equal"``, ``"median"``, ``"trimmed"``
        Each period's mean, median or trimmed mean. With the forecasts in rising order and
        :math:`m = \lfloor k \cdot \text{trim} \rfloor`, the last is

        .. math:: \frac{1}{k - 2m} \sum_{j=m+1}^{k-m} f_{t(j)}.

    ``"inverse-mse"`` or ``"bates-granger"`` (Bates and Granger 1969)
        .. math:: w_j \propto 1 \Big/ \sum_t E_{tj}^2.

    ``"min-variance"`` (Newbold and Granger 1974), whose weights may be negative
        .. math:: w = \frac{(E'E)^{-1} \mathbf 1}{\mathbf 1' (E'E)^{-1} \mathbf 1}.

    ``"granger-ramanathan"`` (Granger and Ramanathan 1984), the only one with :math:`c \ne 0`
        .. math:: \min_{c,\,w} \sum_t \Big(y_t - c - \sum_j w_j f_{tj}\Big)^2.

    ``"simplex"``
        .. math:: \min_w \|Ew\|^2 \quad\text{subject to}\quad w \ge 0,\ \sum_j w_j = 1.

    With ``discount`` :math:`\delta`, period t's term in each sum of squared errors is multiplied by
    :math:`\delta^{T-t}`. For ``"inverse-mse"`` that is the rule of Stock and Watson (2004).

    References
    ----------
    Bates, J. M. and Granger, C. W. J. (1969). The combination of forecasts. *Operational Research
    Quarterly* 20, 451-468.

    Newbold, P. and Granger, C. W. J. (1974). Experience with forecasting univariate time series
    and the combination of forecasts. *Journal of the Royal Statistical Society A* 137, 131-165.

    Granger, C. W. J. and Ramanathan, R. (1984). Improved methods of combining forecasts. *Journal
    of Forecasting* 3, 197-204.

    Stock, J. H. and Watson, M. W. (2004). Combination forecasts of output growth in a seven-country
    data set. *Journal of Forecasting* 23, 405-430.

    Examples
    --------
    >>> import modelavg as ma
    >>> forecasts = {"a": [11, 19, 31, 39], "b": [12, 22, 28, 38]}
    >>> res = ma.ForecastCombination([10, 20, 30, 40], forecasts).fit("inverse-mse")
    >>> res.weights.round(2).to_dict()
    {'a': 0.8, 'b': 0.2}
    """

    def __init__(
        self, actual: Any, forecasts: Any, *, missing: Literal["drop", "raise"] = "drop"
    ) -> None:
        check_choice("missing", missing, ("drop", "raise"))
        self._actual, self._forecasts = aligned(actual, forecasts)
        self._y, self._x = self._actual.to_numpy(), self._forecasts.to_numpy()
        self._complete = np.flatnonzero(~np.isnan(self._y) & ~np.isnan(self._x).any(axis=1))
        self._notes = self._check_gaps(missing)

    def __repr__(self) -> str:
        return f"<ForecastCombination: {self._x.shape[1]} forecasts, {len(self._x)} periods>"

    def fit(
        self, method: Method = "equal", *, trim: float | None = None, discount: float = 1.0
    ) -> ForecastCombinationResults:
        """Weigh the forecasts once, from all the periods.

        Parameters
        ----------
        method : str
            ``"equal"``, ``"median"``, ``"trimmed"``, ``"inverse-mse"`` (or ``"bates-granger"``),
            ``"min-variance"``, ``"granger-ramanathan"`` or ``"simplex"``. The notes of
            `ForecastCombination` give their formulas.
        trim : float, optional
            For ``"trimmed"``, the share of the forecasts cut from each end, rounded down to whole
            forecasts. The default is 0.2.
        discount : float
            A squared error counts this many times as much as the one a row later. Below 1, the
            weights follow recent accuracy, and the rows must be in order of time.

        Returns
        -------
        ForecastCombinationResults
        """
        rule = make_rule(method, trim, discount, self._x.shape[1])
        if discount != 1:
            check_time_order(self._forecasts.index, "discount")
        self._check_enough(rule, len(self._complete), f"only {len(self._complete)} are complete")
        combination = self._weigh(rule, self._complete)
        notes = [*self._notes, *_check_unique([combination])]
        return ForecastCombinationResults(rule, self._actual, self._forecasts, combination, notes)

    def rolling(
        self,
        method: Method = "equal",
        window: int | None = None,
        *,
        min_periods: int | None = None,
        horizon: int = 1,
        trim: float | None = None,
        discount: float = 1.0,
    ) -> RollingCombinationResults:
        """Weigh each period's forecasts from earlier periods only.

        Parameters
        ----------
        method, trim, discount
            As in :meth:`fit`.
        window : int, optional
            Use only this many of the latest complete periods. By default, all.
        min_periods : int, optional
            Start once this many are known. The default is `window`, or without one twice the
            fewest that determine the rule's weights. Set it to compare rules on the same periods.
        horizon : int
            How many rows ahead the forecasts were made. Row t's weights use outcomes up to row
            t - horizon.

        Returns
        -------
        RollingCombinationResults
        """
        rule = make_rule(method, trim, discount, self._x.shape[1])
        check_count("horizon", horizon)
        check_time_order(self._forecasts.index, "rolling()")
        least = self._required_history(rule, window, min_periods)
        known = np.searchsorted(self._complete, np.arange(len(self._x)) - horizon, side="right")
        if known[-1] < least:
            raise ValueError(
                f"rolling({method!r}) would start after {least} complete periods, but even the "
                f"last has only {known[-1]} before it. Lower window or min_periods."
            )
        span = (window or len(self._x)) if rule.min_periods else 0  # some rules need no history
        combinations = {
            t: self._weigh(rule, self._complete[max(stop - span, 0) : stop])
            for t, stop in enumerate(known)
            if stop >= least
        }
        notes = [*self._notes, *_check_unique(list(combinations.values()))]
        return RollingCombinationResults(
            rule, self._actual, self._forecasts, combinations, window, horizon, notes
        )

    def _weigh(self, rule: CombinationRule, rows: Array) -> Combination:
        age = rows.max(initial=0) - rows
        return rule.weigh(self._y[rows], self._x[rows], float(rule.discount) ** age)

    def _required_history(
        self, rule: CombinationRule, window: int | None, min_periods: int | None
    ) -> int:
        for name, value, least in (("window", window, 1), ("min_periods", min_periods, 0)):
            if value is not None:
                check_count(name, value, least)
                self._check_enough(rule, value, f"{name}={value}")
        if min_periods is None:
            return window or 2 * rule.min_periods
        if window is not None and min_periods > window:
            raise ValueError(f"min_periods={min_periods} exceeds window={window}. Lower it.")
        return min_periods

    def _check_enough(self, rule: CombinationRule, periods: int, seen: str) -> None:
        if periods < rule.min_periods:
            raise ValueError(
                f"{rule.name!r} needs at least {rule.min_periods} periods for {self._x.shape[1]} "
                f"forecasts, but {seen}. Use more periods or fewer forecasts; 'simplex' and "
                "'inverse-mse' need only one period, and 'equal' none."
            )

    def _check_gaps(self, missing: str) -> list[str]:
        gaps = np.isnan(self._x[~np.isnan(self._y)])
        if not len(gaps):
            raise ValueError("actual is missing in every period of the forecasts. Give outcomes.")
        if not gaps.any():
            return []
        worst = np.argsort(-gaps.sum(axis=0), kind="stable")[: gaps.any(axis=0).sum()]
        problem = (
            f"{gaps.any(axis=1).sum():,} of {len(gaps):,} periods with an outcome lack a forecast "
            f"from {listing(self._forecasts.columns[worst])}"
        )
        if missing == "raise" or not len(self._complete):
            raise ValueError(f"{problem}. Fill the gaps, or leave those forecasts out.")
        return [warn(f"{problem}, and are left out of the weights and the accuracy.", DataWarning)]


def _check_unique(combinations: list[Combination]) -> list[str]:
    if all(combination.unique for combination in combinations):
        return []
    message = (
        "Some forecasts are constant, or copies or exact combinations of others, so many weights "
        "fit equally well. The most even are used; leave the redundant forecasts out to choose."
    )
    return [warn(message, InferenceWarning)]
