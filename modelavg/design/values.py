"""A factor evaluated on the data: numbers, or codes and their labels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.frames import as_array, as_series, floats
from modelavg.design.labels import check_no_markers, check_not_numbers, composed
from modelavg.design.patsy_internals import DeclaredFactor, SortAnythingKey
from modelavg.exceptions import listing


@dataclass(frozen=True)
class Values:
    """A factor on every row of the data."""

    #: A matrix of numbers, or a vector of positions in `levels` with -1 for a missing value.
    data: Array
    levels: tuple[Any, ...] | None = None
    #: How the levels were chosen: by "C" itself, from a "category" column, or "inferred".
    origin: str = "inferred"
    contrast: Any = None
    #: Whether the user gave the levels their order.
    ordered: bool = False

    def missing(self) -> Array:
        """Mask of the rows without a value."""
        return self.data < 0 if self.levels is not None else _any_column(np.isnan(self.data))

    def infinite(self) -> Array:
        """Mask of the rows with an infinite value."""
        return _any_column(np.isinf(self.data))

    def take(self, positions: Array) -> Values:
        """The rows at `positions`, where -1 stands for a missing value."""
        fill = np.nan if self.levels is None else -1
        return replace(self, data=pd.api.extensions.take(self.data, positions, 0, True, fill))

    def relabel(self, levels: tuple[Any, ...]) -> Values:
        """The same values coded by `levels`. Those not among them become missing."""
        if levels == self.levels:
            return replace(self, levels=levels)
        position = {composed(level): i for i, level in enumerate(levels)}
        codes = np.array([position.get(composed(level), -1) for level in self.levels or ()] + [-1])
        return replace(self, data=codes[self.data], levels=levels)

    def seen(self, rows: Array | slice = slice(None)) -> tuple[Any, ...]:
        """The levels that occur in `rows`, in order."""
        counts = np.bincount(self.data[rows] + 1)[1:]
        return tuple(level for level, count in zip(self.levels or (), counts) if count)

    def decoded(self) -> Array:
        """The matrix of numbers, or one column of labels with None for a missing value."""
        if self.levels is None:
            return self.data
        return np.fromiter([*self.levels, None], dtype=object)[self.data, None]

    def outside(self, levels: tuple[Any, ...]) -> list[Any]:
        """The values that occur but are not among `levels`."""
        known = set(map(composed, levels))
        return [level for level in self.seen() if composed(level) not in known]

    def merged(self) -> Values:
        """The same values, with one level for a text that occurs in several Unicode forms."""
        levels = self.levels or ()
        if all(label.isascii() for label in levels if isinstance(label, str)):
            return self
        distinct = tuple(dict.fromkeys(map(composed, levels)))
        return self if len(distinct) == len(levels) else self.relabel(distinct)


def agree(first: Any, second: Any) -> Array:
    """Mask of the rows in which two matrices of numbers or labels are the same, up to rounding."""
    first, second = np.asarray(first), np.asarray(second)
    if first.shape[1] != second.shape[1]:
        return np.zeros(len(first), dtype=bool)
    if first.dtype == object or second.dtype == object:
        return np.asarray(((first == second) | pd.isna(first) & pd.isna(second)).all(axis=1))
    rounding = 1e-13 * np.abs(first).max(axis=0, where=np.isfinite(first), initial=0)
    return np.asarray(np.isclose(first, second, 1e-9, rounding, equal_nan=True).all(axis=1))


def _any_column(mask: Array) -> Array:
    return mask.reshape(-1) if mask.size == len(mask) else np.asarray(mask.any(axis=1))


def read(result: Any, code: str) -> Values:
    """Sort a vector or matrix into numbers or labels, as patsy does."""
    if isinstance(result, DeclaredFactor):
        return _declared(result, code)
    if not isinstance(result, list) and result.shape[1:] not in ((), (1,)):
        try:
            return Values(np.asarray(as_array(result), dtype=float))
        except (TypeError, ValueError):
            raise ValueError(f"{code!r} has several columns, which must all be numbers.") from None
    vector = as_series(result, repr(code))
    if vector.dtype.kind == "c":
        raise ValueError(f"{code!r} holds complex numbers. Use np.real() or np.abs() of them.")
    if vector.dtype.kind not in "iuf":
        return read_labels(vector, code)
    numbers = vector.to_numpy() if isinstance(vector.dtype, np.dtype) else floats(vector)
    return Values(numbers[:, None])


def read_labels(vector: pd.Series, code: str) -> Values:
    """A column as a factor, whose levels are its categories or else its sorted values."""
    if isinstance(vector.dtype, pd.CategoricalDtype):
        codes = vector.cat.codes.to_numpy(dtype=np.intp)
        levels = tuple(vector.cat.categories.tolist())
        return Values(codes, levels, "category", None, vector.cat.ordered).merged()
    try:
        codes, uniques = pd.factorize(vector)
    except (TypeError, NotImplementedError):
        raise ValueError(
            f"{code!r} holds values such as {vector.dropna().iloc[0]!r:.60}, which are neither "
            "numbers nor labels. Give each row one number or one label."
        ) from None
    values = Values(codes, tuple(uniques.tolist())).merged()
    levels = values.levels or ()
    try:
        return values.relabel(tuple(sorted(levels)))
    except TypeError:
        return values.relabel(tuple(sorted(levels, key=SortAnythingKey)))


def read_groups(vector: pd.Series, code: str) -> Values:
    """A column that says which group, stratum, cluster or unit each row is in."""
    values = read_labels(vector, code)
    check_no_markers(code, values.seen(), "If it is a group, rename it.")
    return values


def _declared(factor: Any, code: str) -> Values:
    vector = as_series(factor.data, f"The first argument of {code}")
    values = replace(read_labels(vector, code), origin="C", contrast=factor.contrast)
    if factor.levels is None:
        return values
    scalars = np.number | np.str_ | np.bool_
    levels = tuple(level.item() if isinstance(level, scalars) else level for level in factor.levels)
    if unknown := values.outside(levels):
        raise ValueError(f"{code!r} meets {listing(unknown)}, not among its levels=. Add them.")
    return replace(values.relabel(levels), ordered=True)


def as_numbers(values: Values, code: str, remedy: str) -> Values:
    """Where only numbers make sense: truth values become 0 and 1, and other labels are refused."""
    if values.levels is None:
        return values
    if all(isinstance(level, bool | np.bool_) for level in values.levels):
        return Values(np.array([*values.levels, np.nan], dtype=float)[values.data][:, None])
    check_not_numbers(code, values.levels, hint_factor=False)
    raise ValueError(f"{code!r} must hold numbers, not {listing(values.levels, 3)}. {remedy}")
