"""Runs a factor's code on the data: the sample, from which it may learn, or new rows."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from patsy import PatsyError

from modelavg._typing import Array
from modelavg.design.expression import Expression
from modelavg.design.frames import Variables, as_array, check_aligned, floats, plain
from modelavg.design.labels import check_not_numbers, composed
from modelavg.design.limits import check_size
from modelavg.design.patsy_internals import DeclaredFactor, domain
from modelavg.design.values import Values, read
from modelavg.exceptions import listing


def learn(expression: Expression, data: Variables, sample: Array) -> tuple[Expression, Values]:
    """Fit the expression's transforms to the rows in `sample`, and evaluate it on every row."""
    if expression.source is None:
        return expression, evaluate(expression, data)
    expression = replace(expression, memory={})
    has_integers = any(_kind(data[name]) in "iu" for name in expression.columns.values())
    if has_integers and not expression.integers:
        with suppress(ValueError):
            values = evaluate(expression, data, sample)
            if set(values.levels or ()) <= {False, True}:
                return expression, values
        expression = replace(expression, integers=True)  # they serve as labels or positions
    return expression, evaluate(expression, data, sample)


def evaluate(expression: Expression, data: Variables, sample: Array | None = None) -> Values:
    """The value in every row. Only `learn` passes `sample`."""
    if expression.source is None:
        return read(data[expression.required[0]], expression.code)
    _text_columns(expression.operands, data)
    # The code never sees missing values that it does not deal with, so it cannot hide them.
    known = ~data.missing(expression.required)
    if not known.any():
        return Values(np.full((len(data), 1), np.nan))
    rows = slice(None) if known.all() else known
    index = data.index[rows]
    operations = Operations(expression.memory, index, None if sample is None else sample[rows])
    names = {key: _input(expression, n, data[n][rows]) for key, n in expression.columns.items()}
    try:
        with np.errstate(all="ignore"):
            result = eval(
                expression.source, {**expression.constants, **names, "_operations": operations}
            )
    except Exception as error:
        raise _failure(expression, data, error) from None
    _check_rows(result.data if isinstance(result, DeclaredFactor) else result, index, expression)
    values, positions = read(result, expression.code), known.cumsum() - 1
    if not expression.filled:
        known[np.flatnonzero(known)[operations.compared_missing]] = False
    return values if known.all() else values.take(np.where(known, positions, -1))


def _kind(column: Any) -> str:
    return column.dtype.kind if hasattr(column, "dtype") else "f"


def _input(expression: Expression, name: Hashable, column: Any) -> Any:
    """A column as the code sees it: a copy, in a type that does not overflow."""
    if column.ndim == 2:
        return column.astype(float) if _kind(column) in "iu" else column.copy()
    column, fitted = plain(column), expression.dtypes[name]
    if isinstance(fitted, pd.CategoricalDtype):
        # New rows get the order of categories that the fit had, with any others last.
        others = [v for v in column.dropna().unique() if v not in fitted.categories]
        categories = fitted.categories.append(pd.Index(others)) if others else fitted.categories
        return column.astype("category").cat.set_categories(categories, ordered=fitted.ordered)
    if name in expression.filled and fitted.kind in "Ob" and column.isna().all():
        # A column of nothing but missing values has no type of its own.
        return column.astype("boolean" if fitted.kind == "b" else object)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = plain(column.astype(object))
    kind = column.dtype.kind
    if kind in "iu" and expression.integers and not column.hasnans:
        return column.copy() if column.dtype == np.uint64 else column.astype(np.int64)
    if kind in "iuf":
        return pd.Series(floats(column), column.index, name=name, copy=True)
    return column.copy()


def _text_columns(names: Iterable[Hashable], data: Variables) -> list[Hashable]:
    """Those that hold labels. Any that holds misread numbers is refused."""
    text = [name for name in names if _kind(data[name]) in "OU"]
    for name in text:
        check_not_numbers(str(name), read(data[name], str(name)).levels or ())
    return text


def _failure(expression: Expression, data: Variables, error: Exception) -> ValueError:
    columns = list(expression.columns.values())
    text = _text_columns(columns, data)
    reason = error.message if isinstance(error, PatsyError) else str(error)
    return ValueError(
        f"The term {expression.code!r} cannot be computed from {listing(columns) or 'no columns'} "
        f"in {data.place}: {reason.rstrip('.') or type(error).__name__}."
        + (f" Note that {text[0]!r} holds labels, not numbers." if text else "")
    )


def _check_rows(result: Any, index: pd.Index, expression: Expression) -> None:
    shape = as_array(result).shape if isinstance(result, list) else getattr(result, "shape", ())
    if not isinstance(shape, tuple) or shape[:1] != (len(index),) or len(shape) > 2:
        seen = f"shape {shape}" if shape else f"one {type(result).__name__}"
        raise ValueError(
            f"The term {expression.code!r} must give a value for each of the {len(index):,} "
            f"rows, but gives {seen}. Compute it from columns of the data."
        )
    if isinstance(result, pd.Series | pd.DataFrame):
        check_aligned(result.index, index, f"the term {expression.code!r}")


class Operations:
    """What a factor's rewritten code calls while it is evaluated once.

    Given the mask `sample`, they learn from those rows and write to `memory`, by their place in
    the code. Without it they use what is in `memory`.
    """

    def __init__(self, memory: dict[int, Any], index: pd.Index, sample: Array | None) -> None:
        self._memory, self._index, self._sample = memory, index, sample
        #: Rows in which a comparison turned a missing value into False.
        self.compared_missing = np.zeros(len(index), dtype=bool)

    def _has_rows(self, value: Any) -> bool:
        return getattr(value, "shape", ())[:1] == (len(self._index),)

    def remember(self, place: int, compute: Callable[[], Any]) -> Any:
        """A single value, such as `x.mean()`, stays what it was at the fit."""
        if self._sample is None and place in self._memory:
            return self._memory[place]
        if pd.api.types.is_scalar(value := compute()) and self._sample is not None:
            self._memory[place] = value
        return value

    def compare(self, value: Any) -> Any:
        """One side of a comparison, whose missing values are noted."""
        if self._has_rows(value) and value.ndim == 1:
            self.compared_missing |= np.asarray(pd.isna(value))
        texts = value.unique() if isinstance(value, pd.Series) and value.dtype.kind == "O" else ()
        if any(isinstance(text, str) and text != composed(text) for text in texts):
            return value.map(composed, na_action="ignore")
        return composed(value)

    @staticmethod
    def as_bits(value: Any) -> Any:
        """An operand of & or |, which floats do not support."""
        is_float = getattr(getattr(value, "dtype", None), "kind", "") == "f"
        return value.astype(np.int64) if is_float and np.all(value % 1 == 0) else value

    def transform(self, place: int, kind: type, /, *args: Any, **kwargs: Any) -> Any:
        """A stateful transform, such as `center` or `bs`, of the rows that have values."""
        if not args and "x" in kwargs:
            args = (kwargs.pop("x"),)
        if isinstance(kwargs.get("df"), int):
            check_size(len(self._index), kwargs["df"], f"a spline with df={kwargs['df']}")
        arrays = {i: np.asarray(arg) for i, arg in enumerate(args) if self._has_rows(arg)}
        known = np.ones(len(self._index), dtype=bool)
        for array in arrays.values():
            known &= ~pd.isna(array).reshape(len(known), -1).any(axis=1)

        def on(rows: Array) -> list[Any]:
            return [_finite(arrays[i][rows]) if i in arrays else a for i, a in enumerate(args)]

        if self._sample is not None:
            self._memory[place] = kind()
            self._memory[place].memorize_chunk(*on(known & self._sample), **kwargs)
            self._memory[place].memorize_finish()
        if 0 in arrays and arrays[0].dtype.kind in "iuf":
            known = self._within_domain(self._memory[place], arrays[0], known)
        if not known.any():
            return np.full(len(known), np.nan)
        result = np.asarray(self._memory[place].transform(*on(known), **kwargs))
        if not known.all():
            result = pd.api.extensions.take(
                result, np.where(known, known.cumsum() - 1, -1), 0, True
            )
        return pd.Series(result, self._index) if result.ndim == 1 else result

    def _within_domain(self, transform: Any, values: Array, known: Array) -> Array:
        """Rows that are not in the sample may be infinite or beyond the knots; others may not."""
        low, high = domain(transform)
        needed = known if self._sample is None else known & self._sample
        values = values.reshape(len(known), -1)
        if (outside := ((values < low) | (values > high)) & needed[:, None]).any():
            raise ValueError(
                f"the value {values[outside][0].item()!r} is outside the spline's knots, {low!r} "
                f"to {high!r}. Widen them with lower_bound= and upper_bound=, or use cr()"
            )
        return needed | known & (np.isfinite(values) & (low <= values) & (values <= high)).all(1)


def _finite(values: Array) -> Array:
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise ValueError("its argument has infinite values")
    return values.astype(float) if values.dtype.kind == "b" else values
