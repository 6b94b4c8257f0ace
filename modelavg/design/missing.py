"""How a factor treats missing values, found by running its code on made-up rows.

By default a row with a missing value is taken out before the code runs, since `x > 1` would turn
it into False. Two kinds of call must see such rows: one that fills them, such as `x.fillna(0)`,
and one that reads the rows in order, such as `x.shift(1)`. Only the results of a call count, so
two functions that compute the same thing give the same sample.
"""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.expression import Expression
from modelavg.design.frames import Variables, floats
from modelavg.design.values import agree, learn

_TRIAL_ROWS = 200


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
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            values = learn(call, data, np.ones(count, dtype=bool))[1]
    except ValueError:
        return data.frame
    result = pd.DataFrame(values.decoded(), dtype=None if values.levels is None else object)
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
