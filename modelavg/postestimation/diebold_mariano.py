"""The Diebold-Mariano test that two forecasts are equally accurate."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.exceptions import InferenceWarning, check_count, listing, warn

_ROUNDING = 1e-9  # losses that differ by less than this share are the same


def diebold_mariano(differences: Array, horizon: int) -> tuple[Array, Array]:
    r"""The statistic and its two-sided p-value for each column of differences in loss.

    With :math:`\gamma_j` the autocovariances of the n differences d, the statistic with the
    correction of Harvey, Leybourne and Newbold (1997) is

    .. math:: \bar d \sqrt{\frac{n + 1 - 2h + h(h - 1)/n}{\gamma_0 + 2\sum_{0<j<h} \gamma_j}},

    and is referred to Student's t with n - 1 degrees of freedom. It is NaN where the denominator
    is not positive. A row of NaN is a gap: it adds nothing, and the lags count it.
    """
    from scipy.special import stdtr

    n = np.sum(~np.isnan(differences[:, 0]))
    mean = np.nanmean(differences, axis=0)
    centred = np.nan_to_num(differences - mean)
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


def against_benchmark(losses: pd.DataFrame, benchmark: Hashable, horizon: int) -> pd.DataFrame:
    """The columns ``relative_mse``, ``dm`` and ``dm_pvalue``, with a row for each of `losses`'.

    `losses` has a row for each period, oldest first. Periods that are not scored are NaN.
    """
    values = losses.to_numpy(float)
    base = values[:, [list(losses.columns).index(benchmark)]]
    if (count := np.sum(~np.isnan(base))) <= horizon:
        raise ValueError(
            f"The test against a benchmark needs more than horizon={horizon} periods, but there "
            f"are {count}."
        )
    statistic, pvalue = diebold_mariano(values - base, horizon)
    same = np.nanmean(abs(values - base), axis=0) <= _ROUNDING * np.nanmean(abs(base))
    if len(undefined := losses.columns[np.isnan(statistic) & ~same]):
        warn(
            f"The Diebold-Mariano test of {listing(undefined)} is NaN: with horizon={horizon} the "
            "estimated variance of the difference is not positive. It needs more periods.",
            InferenceWarning,
        )
    with np.errstate(divide="ignore", invalid="ignore"):  # the benchmark may be perfect
        relative = np.nanmean(values, axis=0) / np.nanmean(base)
    columns = {"dm": statistic, "dm_pvalue": pvalue}
    columns = {name: np.where(same, np.nan, column) for name, column in columns.items()}
    return pd.DataFrame({"relative_mse": relative, **columns}, losses.columns)
