"""A factor as the sample determined it: its levels or its width, for coding new rows alike."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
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
)
from modelavg.design.lags import evaluate_new_rows
from modelavg.design.precision import Rounding
from modelavg.design.row_dependence import find_row_dependence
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
    rounding: Rounding = Rounding()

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
        rounding = Rounding.of(values.data, stored_columns(expression, data))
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


def stored_columns(expression: Expression, data: Variables) -> dict[Hashable, Any]:
    """The columns that a factor's numbers come from, through any lags."""
    lags = {lag.name: lag for lag in expression.lags}
    columns = {name: data[name] for name in expression.columns.values() if name not in lags}
    for lag in lags.values():
        columns |= stored_columns(lag.argument, data)
    return columns


def _has_fixed_size(contrast: Any) -> bool:
    """A matrix, or scores, written for all the levels."""
    matrices = ContrastMatrix | np.ndarray | pd.DataFrame | list | tuple
    return isinstance(contrast, matrices) or getattr(contrast, "scores", None) is not None
