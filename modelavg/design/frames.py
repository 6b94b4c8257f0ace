"""Whatever holds the user's data, as pandas objects of a few plain types."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.hints import absent_column
from modelavg.exceptions import listing

_OBJECTS_AS = {
    "floating": "f",
    "mixed-integer-float": "f",
    "integer-na": "f",
    "decimal": "f",
    "empty": "f",
    "integer": "i",
    "boolean": "b",
}


def as_frame(data: Any) -> pd.DataFrame:
    """`data` as a frame of our own that shares its values where it can."""
    frame = _convert(data)
    if isinstance(frame.columns, pd.MultiIndex):
        raise ValueError(
            f"The data have {frame.columns.nlevels} rows of column names, such as "
            f"{listing(frame.columns[:1])}. Give each column one name."
        )
    if not frame.columns.is_unique:
        twice = frame.columns[frame.columns.duplicated()].unique()
        raise ValueError(f"The data have duplicate column names: {listing(twice)}. Rename them.")
    return frame


def _convert(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data.copy(deep=False)
    if isinstance(data, Mapping):
        return _from_mapping(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _from_mapping({name: np.atleast_1d(data)[name] for name in data.dtype.names})
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return _from_mapping({name: [row.get(name) for row in data] for name in names})
    if is_foreign_frame(data):
        return _from_foreign(data)
    raise TypeError(
        f"data must be a data frame or a dict of columns, not {type(data).__name__}. "
        "Build one with pandas.DataFrame or pandas.read_csv."
    )


def is_foreign_frame(data: Any) -> bool:
    """Whether this is a polars frame, an Arrow table or the like."""
    return hasattr(type(data), "to_pandas") and hasattr(type(data), "columns")


def package_of(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _from_foreign(data: Any) -> pd.DataFrame:
    """By default both libraries turn integers into floats if one of them is null."""
    if package_of(data) == "polars":
        return pd.DataFrame({name: _exact(data[name]) for name in data.columns}, copy=False)
    if package_of(data) == "pyarrow":
        return data.to_pandas(integer_object_nulls=True)
    return data.to_pandas()


def _exact(column: Any) -> Any:
    """One column of polars or Arrow, a masked array or a list, with its integers and its order."""
    if isinstance(column, np.ma.MaskedArray):
        return as_array(column)
    if isinstance(column, list) and any(value is None for value in column):
        return as_array(column) if pd.api.types.infer_dtype(column) == "integer" else column
    if package_of(column) == "pyarrow":
        return column.to_pandas(integer_object_nulls=True).array
    if package_of(column) != "polars":
        return column
    if "Int128" in str(column.dtype):  # Arrow has no such type
        return pd.Series(column.to_list(), dtype=object).array
    nullable = column.dtype.is_integer() and column.null_count() > 0
    values = column.to_pandas(use_pyarrow_extension_array=nullable).array
    if str(column.dtype).startswith("Categorical"):  # unlike an Enum's, these have no order
        return values.reorder_categories(sorted(values.categories))
    return values


def _from_mapping(data: Mapping[Any, Any]) -> pd.DataFrame:
    if data and all(pd.api.types.is_scalar(value) for value in data.values()):
        return pd.DataFrame([dict(data)])
    try:
        return pd.DataFrame({name: _exact(column) for name, column in data.items()}, copy=False)
    except (ValueError, TypeError):
        shapes = [f"{name}: {np.asarray(v, dtype=object).shape}" for name, v in data.items()]
        raise ValueError(
            "The columns of data must be one-dimensional and of one length, with one index. "
            f"Their shapes are {listing(shapes)}."
        ) from None


def plain(column: pd.Series) -> pd.Series:
    """Numbers and truth values in NumPy's types. Incomplete integers and bools stay nullable."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return column
    if isinstance(dtype, pd.CategoricalDtype | pd.StringDtype):
        return column
    if isinstance(dtype, pd.SparseDtype):
        return plain(column.sparse.to_dense())
    if isinstance(dtype, pd.ArrowDtype) and getattr(dtype.pyarrow_dtype, "ordered", False):
        return pd.Series(_exact(column.array.__arrow_array__()), column.index)
    kind = dtype.kind
    if kind == "O":
        column = column.astype(object)
        kind = _OBJECTS_AS.get(pd.api.types.infer_dtype(column, skipna=True), "O")
    if kind == "f":
        return pd.Series(floats(column), column.index)
    if kind == "b":
        return column.astype("boolean" if column.hasnans else bool)
    return _integers(column) if kind in "iu" else column


def _integers(column: pd.Series) -> pd.Series:
    """In 64 bits if they fit. Beyond that floats serve, unless they would merge identifiers."""
    known = column.dropna()
    low, high = (int(known.min()), int(known.max())) if len(known) else (0, 0)
    for limits in (np.iinfo(np.int64), np.iinfo(np.uint64)):
        if limits.min <= low and high <= limits.max:
            values, missing = np.zeros(len(column), limits.dtype), column.isna().to_numpy()
            values[~missing] = known.to_numpy(limits.dtype)
            nullable = pd.arrays.IntegerArray(values, missing)
            return pd.Series(nullable if missing.any() else values, column.index)
    rounded = pd.Series(floats(column), column.index)
    return rounded if rounded.nunique() == known.nunique() else column


def floats(column: pd.Series) -> Array:
    """A column of numbers as float64, with NaN for every kind of missing value."""
    return column.to_numpy(dtype=float, na_value=np.nan)


def as_column(values: Any, index: pd.Index, what: str) -> pd.Series:
    """An array given beside the data, as one of their columns."""
    column = as_series(values, what)
    if len(column) != len(index):
        raise ValueError(
            f"{what} has {len(column):,} values, but the data have {len(index):,} rows. "
            "Give one value for each row."
        )
    if isinstance(values, pd.Series | pd.DataFrame):
        check_aligned(values.index, index, what)
    return column.set_axis(index)


def as_series(values: Any, what: str) -> pd.Series:
    """A vector, or a matrix of one column, as a plain Series."""
    if isinstance(values, pd.Series):
        return plain(values)
    if package_of(values) in ("polars", "pyarrow"):
        values = as_frame(values) if is_foreign_frame(values) else _exact(values)
    if not isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        array = as_array(values)
        if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
            seen = f"shape {array.shape}" if array.ndim else f"{values!r:.60}"
            raise ValueError(f"{what} must be one column, with a value for each row, not {seen}.")
        values = array.reshape(-1)
    return plain(pd.Series(values, copy=False))


def as_array(values: Any) -> Array:
    """Like `np.asarray`, but masked values become None and mixed lists stay mixed."""
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    if isinstance(values, list | tuple):
        return np.array(values, dtype=object)
    return np.asarray(values.toarray() if hasattr(type(values), "toarray") else values)


def check_aligned(labels: pd.Index, index: pd.Index, what: str) -> None:
    """Refuse labels which say that matching by position would pair the wrong rows."""
    if labels.equals(index):
        return
    unlabelled = labels.equals(pd.RangeIndex(len(labels)))
    if unlabelled and not labels.isin(index).all():
        return
    raise ValueError(
        f"The index of {what} ({listing(labels[:3])}, ...) differs from that of the data "
        f"({listing(index[:3])}, ...). Align it with .loc[data.index], or use .to_numpy() "
        "to match rows by position."
    )


class Variables:
    """A frame's columns and index levels, each converted once, and any vectors given beside it."""

    def __init__(self, frame: pd.DataFrame, place: str = "the data") -> None:
        self.frame, self.index = frame, frame.index
        self._levels = [n for n in frame.index.names if isinstance(n, str) and n not in frame]
        self.names = frame.columns.append(pd.Index(self._levels)) if self._levels else frame.columns
        #: What to call the frame in a message.
        self.place = place
        self._columns: dict[Hashable, Any] = {}
        self._defined: set[Hashable] = set()

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: Hashable) -> bool:
        return name in self.names or name in self._defined

    def __getitem__(self, name: Hashable) -> Any:
        if name not in self._columns:
            if name not in self:
                raise ValueError(absent_column(name, self.names, self.place))
            is_level = name in self._levels
            self._columns[name] = plain(
                self.index.get_level_values(name).to_series(self.index)
                if is_level
                else self.frame[name]
            )
        return self._columns[name]

    def add(self, name: Hashable, values: Any) -> None:
        """Add a vector or matrix that has a row for each of the frame's."""
        if isinstance(values, pd.DataFrame):
            check_aligned(values.index, self.index, repr(name))
            values = values.set_axis(self.index)
        elif np.ndim(values) == 1:
            values = as_column(values, self.index, repr(name))
        self._columns[name] = values

    def define(self, name: str, values: Any) -> None:
        """Add a computed column, which formulas then find by name."""
        self.add(name, values)
        self._defined.add(name)

    def take(self, names: Iterable[Hashable], positions: Array) -> Variables:
        """The named columns on some of the rows."""
        part = Variables(pd.DataFrame(index=self.index[positions]), self.place)
        part._columns = {name: self[name].take(positions, axis=0) for name in names}
        return part

    def repeat(self, names: set[Hashable], counts: Array) -> None:
        """Keep only the named columns, and hold each row so many times."""
        positions = np.repeat(np.arange(len(self)), counts)
        self._columns = {name: self[name].take(positions, axis=0) for name in names}
        self.frame = self.frame.loc[:, self.frame.columns.isin(names)].take(positions)
        self.index = self.frame.index

    def select(self, names: set[Hashable]) -> pd.DataFrame:
        """The named columns as they were given. pandas 3 copies them only if either side writes."""
        unused = [name for name in self.frame.columns.tolist() if name not in names]
        frame = self.frame.drop(columns=unused) if unused else self.frame.copy(deep=False)
        for name, values in self._columns.items():
            if name in names and name not in self and values.ndim == 1:
                frame[name] = values.array
        return frame

    def missing(self, names: Iterable[Hashable]) -> Array:
        """Mask of the rows where one of the named columns has a missing value."""
        mask = np.zeros(len(self), dtype=bool)
        for name in names:
            column = self[name]
            is_missing = np.asarray(pd.isna(column.values if column.ndim == 1 else column))
            mask |= is_missing if is_missing.ndim == 1 else is_missing.any(axis=1)
        return mask

    def first_row(self, mask: Array) -> str:
        """The first of the marked rows, for a message."""
        return f"row {self.index[mask][:1].tolist()[0]!r}"
