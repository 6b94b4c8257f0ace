"""What a factor's code does with its rows, found by trying it.

Only results count, so two functions that compute the same thing are treated alike. Three questions
are put:

- Must it see missing values? By default their rows are taken out first, since `x > 1` would turn
  them into False. `x.fillna(0)` must see them, and so must `x.shift(1)`, which reads rows in order.
- Does it read other rows? If not, a row of the sample, computed alone, gets its fitted value.
- Does it read a column in its own row, as `y.shift(1)` does not?
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.evaluator import evaluate, learn
from modelavg.design.expression import Expression
from modelavg.design.frames import Variables, floats, plain
from modelavg.design.values import Values, agree
from modelavg.exceptions import DataWarning, warn

_TRIAL_ROWS = 200

_MOST_ALONE = 40


def _attempt(compute: Callable[[], Any]) -> Array | None:
    """The result as a matrix of numbers or labels, without warnings; None if the code fails."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = compute()
    except Exception:  # the user's code, or a formula engine's
        return None
    return result.decoded() if isinstance(result, Values) else np.asarray(result)


def find_missing_policy(expression: Expression, data: Variables) -> Expression:
    """The expression, with the columns that it fills and those that it reads in row order."""
    if not expression.calls:
        return expression
    filled: set[Hashable] = set()
    ordered: set[Hashable] = set()
    for source in expression.calls:
        columns = {key: name for key, name in expression.columns.items() if key in source}
        names = frozenset(columns.values())
        call = replace(expression, source=source, columns=columns, ordered=names)
        call = replace(call, operands=frozenset())
        filled.update(name for name in names - filled if _fills(call, name, data))
        if names - ordered and _depends_on_order(call, data):
            ordered |= names
    return replace(expression, filled=frozenset(filled), ordered=frozenset(ordered))


def _known_rows(data: Variables, name: Hashable, picks: Array) -> Any:
    """Some of a column's values that are not missing. `picks` count from 0 to `_TRIAL_ROWS`."""
    known = np.flatnonzero(~data.missing([name]))
    known = known if len(known) else np.zeros(1, dtype=int)
    column = data[name].take(known[picks * len(known) // _TRIAL_ROWS], axis=0)
    return column if isinstance(column, np.ndarray) else column.reset_index(drop=True)


def _trial(call: Expression, columns: dict[Hashable, Any], count: int) -> pd.DataFrame:
    """The call's result, as numbers or labels. If the call fails, the result has no columns."""
    data = Variables(pd.DataFrame(index=range(count)))
    for name, column in columns.items():
        data.add(name, column)
    if (matrix := _attempt(lambda: learn(call, data, np.ones(count, dtype=bool))[1])) is None:
        return data.frame
    result = pd.DataFrame(matrix, dtype=matrix.dtype)
    return result.where(result != "nan")  # `astype(str)` does not fill a value by calling it "nan"


def _depends_on_order(call: Expression, data: Variables) -> bool:
    """Whether copies of a row get different values, or none because they need earlier rows."""
    picks = np.r_[:_TRIAL_ROWS, _TRIAL_ROWS - 1 : -1 : -1]
    columns = {name: _known_rows(data, name, picks) for name in call.columns.values()}
    result = _trial(call, columns, len(picks))
    return result.size > 0 and (
        result.isna().all(axis=None) or not agree(result, result[::-1]).all()
    )


def _fills(call: Expression, name: Hashable, data: Variables) -> bool:
    """Whether the call gives a missing value a result that no comparison would give by accident.

    The column runs through its usual values, a missing one, and four far from the others. The
    result for the missing one must differ from all the rest. If the call tells the far values
    apart it is no step function, and may also fill in a usual value.
    """
    if data[name].ndim > 1:
        return False
    usual, middle = _known_rows(data, name, np.arange(_TRIAL_ROWS)), _TRIAL_ROWS // 2
    if usual.dtype.kind in "iuf":
        reach = 1 + np.nan_to_num(np.abs(floats(usual)).max(), posinf=1)
        column = np.append(floats(usual), np.array([-3, -2, 2, 3]) * reach)
    else:
        column = np.append(usual.to_numpy(dtype=object), ["!1", "!2", "~1", "~2"])
    if not isinstance(usual.dtype, pd.CategoricalDtype):
        call = replace(call, dtypes=call.dtypes | {name: column.dtype})
    column, control = np.insert(column, middle, np.nan), np.insert(column, middle, 2 * column[-1])
    others = set(call.columns.values()) - {name}
    for row in (0, middle, _TRIAL_ROWS - 1) if others else (0,):
        fixed = {other: _known_rows(data, other, np.full(len(column), row)) for other in others}
        result = _trial(call, fixed | {name: column}, len(column))
        if result.empty or result.iloc[middle].isna().any():
            continue
        is_step = agree(result[-1:], result[-2:-1]).all()
        rivals = result.drop(middle) if is_step else result[-4:]
        # A lag differs from its rivals too, but gives the same whatever the row itself holds.
        again = _trial(call, fixed | {name: control}, len(column))
        rivals = pd.concat([rivals, again.loc[[middle]]])
        if again.shape == result.shape and not agree(rivals, result.loc[[middle]]).any():
            return True
    return False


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
        again = _attempt(partial(compute, rows))
        if again is None or again.size != len(rows) * width:
            return np.ones(width, dtype=bool)
        again = again.reshape(len(rows), width)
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
            after = _attempt(partial(evaluate, expression, changed))
            if after is not None and not agree(before, after)[row]:
                return True
    return False
