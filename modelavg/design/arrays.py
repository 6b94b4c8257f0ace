"""Designs from arrays, a column a term. They are treated as a formula of bare columns."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.constructors import assemble
from modelavg.design.design import Design, Encoder, Rows, Term
from modelavg.design.expression import bare
from modelavg.design.extras import read_extras
from modelavg.design.formula import Formula
from modelavg.design.frames import Variables, as_array, as_column, as_frame, is_foreign_frame
from modelavg.design.limits import check_terms
from modelavg.design.values import as_numbers, read
from modelavg.exceptions import listing


@dataclass(frozen=True)
class ArrayEncoder:
    """Codes arrays by position, and frames by name."""

    inner: Encoder
    #: The columns as `inner` knows them, and as the design names them.
    keys: tuple[Hashable, ...]
    names: tuple[str, ...]
    #: Whether the user named the columns.
    named: bool

    def term_name(self, typed: str) -> str:
        """A term's name is its column's."""
        return str(typed) if typed in self.keys and self.named else typed

    def encode(self, data: Any) -> Rows:
        """All the rows of `data`, in order. A vector is one row."""
        if isinstance(data, pd.Series):
            is_column = len(self.keys) == 1 and self.names[0] not in data.index
            data = data.to_frame(self.keys[0]) if is_column else data.to_frame().T
        if not _has_names(data):
            return self.inner.encode(self._by_position(as_array(data)))
        frame = as_frame(data)
        if self.named:
            return self.inner.encode(frame)
        if all(name in frame.columns for name in self.names):
            frame = frame[list(self.names)]
        return self.inner.encode(self._by_position(frame.to_numpy()).set_axis(frame.index))

    def _by_position(self, array: Array) -> pd.DataFrame:
        width = len(self.keys)
        if array.ndim < 2:
            array = array.reshape((-1, 1) if width == 1 else (1, -1))
        if array.shape[1:] != (width,):
            raise ValueError(
                f"The new rows have shape {array.shape}, but the model has {width} columns: "
                f"{listing(self.names)}. Give them all, the constant too, in that order."
            )
        return pd.DataFrame(array, columns=list(self.keys), copy=False)


def _has_names(data: Any) -> bool:
    records = isinstance(data, np.ndarray) and bool(data.dtype.names)
    return isinstance(data, pd.DataFrame | Mapping) or records or is_foreign_frame(data)


def from_arrays(endog: Any, exog: Any, *, missing: str = "drop", **given: Any) -> Design:
    """The design with the columns of `exog`, but for those named as weight, offset or trials."""
    if isinstance(endog, str):
        raise TypeError(f"endog must hold numbers, not {endog!r}. For a formula, use from_formula.")
    frame, named = _exog_frame(exog, endog)
    data = Variables(frame, "exog")
    extras = read_extras(data, **given)
    reserved = {extra.column for extra in extras}
    keys = [key for key in frame.columns.tolist() if key not in reserved]
    expressions = {str(key): bare(str(key), key) for key in keys}
    if not keys:
        raise ValueError("exog has no columns. Give at least a constant.")
    if len(expressions) < len(keys):
        raise ValueError(f"The columns of exog must differ as text: {listing(keys)}. Rename them.")
    check_terms(len(keys))
    for key in keys:
        if data[key].dtype.kind not in "iuf":
            remedy = "For a factor, use from_formula, which codes it."
            data.add(key, as_numbers(read(data[key], str(key)), str(key), remedy).data[:, 0])
    response = _response_name(endog)
    # The data holds the response beside the regressors, one of which may have its name.
    code = response if response not in expressions and response not in data else "endog"
    data.add(code, as_column(endog, data.index, "endog"))
    formula = Formula(code, tuple((name,) for name in expressions), intercept=False)
    design = assemble(data, [formula], {code: bare(code, code), **expressions}, extras, missing)
    return _name_columns(replace(design, response=response), tuple(keys), named)


def _exog_frame(exog: Any, endog: Any) -> tuple[pd.DataFrame, bool]:
    """`exog` as a frame with the rows' index, and whether its columns came with names."""
    named = _has_names(exog) or (isinstance(exog, pd.Series) and exog.name is not None)
    if isinstance(exog, pd.Series):
        return exog.to_frame(exog.name if named else "x1"), named
    frame = as_frame(exog) if named else _numbered(as_array(exog))
    indexed = isinstance(endog, pd.Series | pd.DataFrame) and len(endog) == len(frame)
    if indexed and not isinstance(exog, pd.DataFrame | Mapping):
        frame = frame.set_axis(endog.index)
    return frame, named


def _numbered(array: Array) -> pd.DataFrame:
    if array.ndim not in (1, 2):
        raise ValueError(
            f"exog must be a matrix with a row for each case, not shape {array.shape}."
        )
    array = array[:, None] if array.ndim == 1 else array
    check_terms(array.shape[1] - 1)
    return pd.DataFrame(array, columns=[f"x{i + 1}" for i in range(array.shape[1])], copy=False)


def _response_name(endog: Any) -> str:
    if isinstance(endog, pd.DataFrame) and endog.shape[1] == 1:
        return str(endog.columns[0])
    name = getattr(endog, "name", None)
    return "y" if name is None or name == "" else str(name)


def _find_constant(exog: Array) -> int | None:
    likely = np.flatnonzero((exog[0] != 0) & (exog[0] == exog[-1]))
    return next((int(j) for j in likely if (exog[:, j] == exog[0, j]).all()), None)


def _name_columns(design: Design, keys: tuple[Hashable, ...], named: bool) -> Design:
    """Set the intercept apart, and give unnamed columns statsmodels' names."""
    intercept = _find_constant(design.sample.exog)
    names = list(design.columns)
    if intercept is not None and not named:
        names = [*names[:intercept], "const", *names[intercept:-1]]
    return replace(
        design,
        columns=tuple(names),
        terms=tuple(Term(name, (j,)) for j, name in enumerate(names) if j != intercept),
        intercept=intercept,
        encoder=ArrayEncoder(design.encoder, keys, tuple(names), named),
    )
