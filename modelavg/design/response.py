"""The response, as numbers or as categories."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.labels import check_not_numbers, warn_of_lookalikes
from modelavg.design.values import Values, as_numbers, read_labels
from modelavg.exceptions import listing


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
