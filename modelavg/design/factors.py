"""The factors and the response as the sample determines them: their levels, or their width."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd
from patsy import ContrastMatrix

from modelavg._typing import Array
from modelavg.design.expression import Expression
from modelavg.design.frames import Variables
from modelavg.design.labels import (
    check_label_types,
    check_labels,
    check_no_markers,
    check_not_numbers,
    warn_of_lookalikes,
)
from modelavg.design.lags import evaluate_new_rows
from modelavg.design.precision import EXACT, SINGLE, Precision, is_single
from modelavg.design.probes import find_row_dependence
from modelavg.design.values import Values, as_numbers, read, read_labels
from modelavg.exceptions import listing


@dataclass(frozen=True)
class Factor:
    """One variable of a term."""

    expression: Expression
    #: None if it is numeric.
    levels: tuple[Any, ...] | None
    #: Its columns if it is numeric, else its levels.
    width: int
    contrast: Any = None
    rounding: Precision = EXACT

    def code_rows(self, data: Variables, same: Array) -> Values:
        """Its values in new rows, coded as in the sample. `same` is from `GivenRows.find`."""
        values = evaluate_new_rows(self.expression, data, same)
        if values.missing().all():
            shape = (len(data),) if self.levels else (len(data), self.width)
            return Values(np.full(shape, -1 if self.levels else np.nan), self.levels)
        return self._numbers(values) if self.levels is None else self._labels(values, self.levels)

    def stand_in(self, count: int) -> Values:
        """Valid values for rows in which it does not matter."""
        if self.levels is None:
            return Values(np.zeros((count, self.width)))
        return Values(np.zeros(count, dtype=np.intp), self.levels)

    def _numbers(self, values: Values) -> Values:
        code = self.expression.code
        if values.levels is not None and values.origin == "category":
            values = read(values.decoded(), code)
        values = as_numbers(values, code, "It held numbers when the model was fitted.")
        if values.data.shape[1] != self.width:
            raise ValueError(
                f"{code!r} has {values.data.shape[1]} columns in the new rows but had "
                f"{self.width} in the fit. Use C() for a factor, which remembers its levels."
            )
        return values

    def _labels(self, values: Values, levels: tuple[Any, ...]) -> Values:
        if values.levels is None:
            values = read_labels(pd.Series(values.data[:, 0]), self.expression.code)
        if unseen := values.outside(levels):
            check_label_types(self.expression.code, values.seen(), levels)
            raise ValueError(
                f"{self.expression.code!r} has levels in the new rows that were not in the "
                f"sample: {listing(unseen)}. The sample had {listing(levels)}. Recode or "
                "remove those rows."
            )
        return values.relabel(levels)


def fit_factor(
    expression: Expression, values: Values, data: Variables, used: Array
) -> tuple[Factor, Values, list[str]]:
    """Settle a factor's levels on the sample. Also gives its values in them, and notes."""
    expression = find_row_dependence(expression, values, data, used)
    if values.levels is None:
        rounding = _rounding(expression, values.data, data)
        return Factor(expression, None, values.data.shape[1], None, rounding), values, []
    code, levels = expression.code, values.seen(used)
    if values.origin == "inferred":  # the cause may be in a row that was dropped
        check_not_numbers(code, values.levels)
    elif values.origin == "category":
        check_no_markers(code, levels, f"If it is a label, write C({code}).")
    notes = check_labels(code, levels, int(used.sum()), values.origin)
    if _has_fixed_size(values.contrast):
        levels = values.levels
    elif len(levels) < len(values.levels):
        absent = pd.Index(values.levels, object).difference(pd.Index(levels, object), sort=False)
        notes.append(f"{code!r} has no column for {listing(absent, 4)}: not in the sample.")
        values = values.relabel(levels)
    return Factor(expression, levels, len(levels), values.contrast), values, notes


def _rounding(expression: Expression, numbers: Array, data: Variables) -> Precision:
    if expression.source is None and not expression.lags:
        return Precision(SINGLE, frozenset(expression.required)) if is_single(numbers) else EXACT
    return Precision.of(numbers, _stored_columns(expression, data))


def _stored_columns(expression: Expression, data: Variables) -> dict[Hashable, Any]:
    """The columns that a factor's numbers come from, through any lags."""
    lags = {lag.name: lag for lag in expression.lags}
    columns = {name: data[name] for name in expression.columns.values() if name not in lags}
    for lag in lags.values():
        columns |= _stored_columns(lag.argument, data)
    return columns


def _has_fixed_size(contrast: Any) -> bool:
    """A matrix, or scores, written for all the levels."""
    matrices = ContrastMatrix | np.ndarray | pd.DataFrame | list | tuple
    return isinstance(contrast, matrices) or getattr(contrast, "scores", None) is not None


def numeric_response(code: str, values: Values, used: Array, trials: Array | None) -> Array:
    """The response in the sample's rows, as floats."""
    remedy = ""
    if values.levels is not None:
        check_not_numbers(code, values.levels, hint_factor=False)
        values = values.relabel(seen := values.seen(used))
        column = code[2:-1] if values.origin == "C" else code
        remedy = _as_numbers_hint(column, seen[-1])
    endog = _only_column(code, as_numbers(values, code, remedy))[used].astype(float, copy=False)
    name, shares = (code, endog) if trials is None else (f"{code} / trials", endog / trials)
    if shares.min() == shares.max():
        raise _constant(name, f"{shares[0]:g}", len(endog))
    return endog


def _as_numbers_hint(column: str, level: Any) -> str:
    if isinstance(level, timedelta):
        return f"For a length of time, write {column}.dt.days, or {column}.dt.total_seconds()."
    if isinstance(level, date):
        return "For a length of time, subtract the start and take the days."
    return f"For a yes-or-no response, write I({column} == {level!r})."


def categorical_response(
    code: str, values: Values, used: Array, levels: Sequence[Any] | None
) -> tuple[Values, list[str]]:
    """The response in the sample's rows, as codes, and notes.

    Levels that were declared, by `levels` or a `Categorical`, stay even if no row has them.
    """
    if values.levels is None:
        column = _only_column(code, values)[used]
        is_whole = (column % 1 == 0).all() and (abs(column) < 2**53).all()
        values = read_labels(pd.Series(column.astype(np.int64) if is_whole else column), code)
    else:
        values = values.take(np.flatnonzero(used))
    seen = values.seen()
    if len(seen) == 1:
        raise _constant(code, repr(seen[0]), len(values.data))
    if levels is not None:
        if len(set(levels := tuple(levels))) < len(levels):
            raise ValueError(f"levels must differ from each other, unlike {listing(levels)}.")
        if unknown := values.outside(levels):
            raise ValueError(
                f"The response {code!r} has the values {listing(unknown)}, which are not among "
                f"the levels, {listing(levels)}. Add them, or remove those rows."
            )
        return replace(values.relabel(levels), ordered=True), []
    if values.origin == "inferred":
        check_not_numbers(code, seen)
    if values.origin != "category" and not values.ordered:
        values = values.relabel(seen)
    is_numeric = all(isinstance(level, numbers.Real) for level in seen)
    ordered = values.ordered or (is_numeric and list(seen) == sorted(seen))
    return replace(values, ordered=ordered), warn_of_lookalikes(code, seen)


def _only_column(code: str, values: Values) -> Array:
    if values.data.shape[1] != 1:
        raise ValueError(
            f"The response {code!r} has {values.data.shape[1]} columns, and must have one. "
            "For a binomial, give the successes and pass trials=."
        )
    return values.data[:, 0]


def _constant(code: str, value: str, rows: int) -> ValueError:
    where = "the only row" if rows == 1 else f"all {rows:,} rows"
    return ValueError(
        f"The response {code!r} is constant: it is {value} in {where} of the sample, so there is "
        "nothing to explain. Check the column, and the rows that were dropped."
    )
