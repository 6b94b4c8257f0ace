"""The Diebold-Mariano test that two forecasts are equally accurate."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.exceptions import InferenceWarning, check_count, listing, warn

_ROUNDING = 1e-9  # losses that differ by less than this share are the same


def diebold_mariano(differences: Array, periods: Array, horizon: int) -> tuple[Array, Array]:
    r"""The statistic and its two-sided p-value for each column of differences in loss.

    With :math:`\gamma_j` the autocovariances of the n differences d, the statistic with the
    correction of Harvey, Leybourne and Newbold (1997) is

    .. math:: \bar d \sqrt{\frac{n + 1 - 2h + h(h - 1)/n}{\gamma_0 + 2\sum_{0<j<h} \gamma_j}},

    and is referred to Student's t with n - 1 degrees of freedom. It is NaN where the denominator
    is not positive. `periods` numbers the rows, so that the lags count any gaps.
    """
    from scipy.special import stdtr

    n, mean = len(differences), differences.mean(axis=0)
    centred = np.zeros((periods.max() + 1, len(mean)))
    centred[periods] = differences - mean
    variance = np.sum(centred**2, axis=0) / n
    for lag in range(1, horizon):
        variance += 2 * np.sum(centred[lag:] * centred[:-lag], axis=0) / n
    corrected_n = n + 1 - 2 * horizon + horizon * (horizon - 1) / n
    statistic = mean * np.sqrt(corrected_n / np.where(variance > 0, variance, np.nan))
    return statistic, 2 * stdtr(n - 1, -abs(statistic))


def check_benchmark(benchmark: Hashable | None, names: pd.Index, horizon: int) -> None:
    """Refuse a benchmark that is not among `names`, and a horizon without a benchmark."""
    check_count("horizon", horizon)
    if benchmark is None and horizon != 1:
        raise ValueError(f"horizon={horizon} is for the test against a benchmark. Give benchmark.")
    if benchmark is not None and not (isinstance(benchmark, Hashable) and benchmark in list(names)):
        raise ValueError(f"benchmark={benchmark!r:.60} is not one of the names {listing(names)}.")


def against_benchmark(
    losses: pd.DataFrame, mse: Array, benchmark: Hashable, horizon: int
) -> pd.DataFrame:
    """The columns ``relative_mse``, ``dm`` and ``dm_pvalue``, with a row for each of `losses`'.

    `losses` has a row for each period that is scored, under that period's number.
    """
    if len(losses) <= horizon:
        raise ValueError(
            f"The test against a benchmark needs more than horizon={horizon} periods, but there "
            f"are {len(losses)}."
        )
    values, base = losses.to_numpy(float), list(losses.columns).index(benchmark)
    with np.errstate(divide="ignore", invalid="ignore"):  # a loss may be 0, or infinite
        differences, relative = values - values[:, [base]], mse / mse[base]
        statistic, pvalue = diebold_mariano(differences, losses.index.to_numpy(), horizon)
    gap = abs(differences).mean(axis=0)
    differ = np.isfinite(gap) & (gap > _ROUNDING * abs(values[:, base]).mean())
    if len(undefined := losses.columns[np.isnan(statistic) & differ]):
        warn(
            f"The Diebold-Mariano test of {listing(undefined)} is NaN: with horizon={horizon} the "
            "estimated variance of the difference is not positive. It needs more periods.",
            InferenceWarning,
        )
    statistic, pvalue = np.where(differ, [statistic, pvalue], np.nan)
    columns = {"relative_mse": relative, "dm": statistic, "dm_pvalue": pvalue}
    return pd.DataFrame(columns, losses.columns)
