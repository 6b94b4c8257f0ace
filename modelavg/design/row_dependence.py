"""Whether a term's value in one row depends on the other rows, found by trying it.

The property is that a row of the sample, computed alone, gets the value that it had in the fit.
It is tried on the rows most likely to break it, each alone, and on all the rows with other company:
the odd and the even ones apart, backwards.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.expression import Expression
from modelavg.design.frames import Variables, floats, plain
from modelavg.design.values import Values, agree, evaluate
from modelavg.exceptions import DataWarning, warn

_MOST_ALONE = 40


def reads_other_rows(
    compute: Callable[[pd.DataFrame], Any], frame: pd.DataFrame, fitted: Array
) -> Array:
    """Mask of the columns of `fitted` that `compute` does not give again for parts of `frame`.

    `frame` holds the sample's raw columns, and `fitted` has a row for each of its rows. If
    `compute` fails on some part, every column is marked.
    """
    columns = [plain(column) for _, column in frame.items()]
    return _differing(lambda rows: compute(frame.iloc[rows]), np.asarray(fitted), columns)


def warn_of_other_rows(terms: str) -> None:
    """The warning for new rows. `terms` is the quoted name of one term or several."""
    warn(
        f"{terms} depends on the other rows, and is computed from the new rows alone. Make it a "
        "column of the data, or use center(), standardize() or lag().",
        DataWarning,
    )


def find_row_dependence(
    expression: Expression, values: Values, data: Variables, used: Array
) -> Expression:
    """The expression, marked if it reads other rows."""
    if expression.elementwise:
        return expression
    sample, names = np.flatnonzero(used), list(expression.columns.values())
    columns = [data[name].iloc[sample] for name in names if data[name].ndim == 1]
    # A count of rows is a summary in `x / len(x)`, but must follow the rows in `np.ones(len(x))`.
    without_counts = {k: v for k, v in expression.memory.items() if not isinstance(v, int)}
    trials = [expression, replace(expression, memory=without_counts)]
    for trial in trials[: 1 + (len(without_counts) < len(expression.memory))]:

        def compute(rows: Array, trial: Expression = trial) -> Array:
            return evaluate(trial, data.take(names, sample[rows])).decoded()

        if not _differing(compute, values.take(sample).decoded(), columns).any():
            return trial
    return replace(trial, reads_other_rows=True)


def _differing(compute: Callable[[Array], Any], fitted: Array, columns: list[pd.Series]) -> Array:
    count, width = fitted.shape
    alone = [0, count - 1, *range(count // 5, count, count // 4 + 1)]
    for column in [*(plain(pd.Series(column)) for column in fitted.T[:20]), *columns[:20]]:
        alone += _unusual_rows(column)
    parts = [np.array([row]) for row in list(dict.fromkeys(alone))[:_MOST_ALONE]]
    parts += [np.arange(last, -1, -2) for last in range(count)[-2:]]
    differs = np.zeros(width, dtype=bool)
    for rows in parts:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                again = np.asarray(compute(rows)).reshape(len(rows), width)
        except Exception:  # the user's code, or a formula engine's
            return np.ones(width, dtype=bool)
        differs |= [not agree(fitted[rows, j, None], again[:, [j]]).all() for j in range(width)]
        if differs.all():
            break
    return differs


def _unusual_rows(column: pd.Series) -> Iterable[int]:
    """A row with a missing value, and those with the extremes or the rarest and commonest label."""
    missing = column.isna().to_numpy()
    if missing.all():
        return []
    if column.dtype.kind in "iuf":
        order = floats(column)
    else:
        codes = pd.factorize(column.astype(str) if column.dtype == object else column)[0]
        order = np.where(missing, np.nan, np.bincount(codes + 1)[codes + 1])
    return map(int, (missing.argmax(), np.nanargmin(order), np.nanargmax(order)))


#: A column of the data, and how many periods back it is read.
Reading = tuple[Hashable, int]


def readings(expression: Expression, data: Variables, among: set[Hashable]) -> set[Reading]:
    """Which of the columns `among` a factor reads in its own row, or through `lag` and `diff`."""
    read: set[Reading] = set()
    for name in among.intersection(expression.columns.values()):
        if expression.elementwise or _reads_own_row(expression, name, data):
            read.add((name, 0))
    for lag in expression.lags:
        steps = (lag.periods, 0) if lag.is_difference else (lag.periods,)
        inner = readings(lag.argument, data, among)
        read |= {(name, back + step) for name, back in inner for step in steps}
    return read


def _reads_own_row(expression: Expression, name: Hashable, data: Variables) -> bool:
    """Whether a row's value changes with its own entry in a column, as `y.shift(1)` does not."""
    names, everywhere = list(expression.columns.values()), np.arange(len(data))
    before = evaluate(expression, data).decoded()
    if data[name].ndim > 1:
        return False
    donors = [row for row in _unusual_rows(data[name]) if pd.notna(data[name].iloc[row])]
    for row in dict.fromkeys([len(data) // 2, *_unusual_rows(plain(pd.Series(before[:, 0])))]):
        for donor in donors:
            changed = data.take(names, everywhere)
            changed.add(name, data[name].array[np.where(everywhere == row, donor, everywhere)])
            with suppress(ValueError):
                if not agree(before, evaluate(expression, changed).decoded())[row]:
                    return True
    return False
