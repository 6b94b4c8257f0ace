"""Designs from arrays, a column a term. They are treated as a formula of bare columns."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.assembly import assemble
from modelavg.design.design import Design
from modelavg.design.expression import bare
from modelavg.design.formula import Formula
from modelavg.design.frames import Variables, as_array, as_column, as_frame, is_foreign_frame
from modelavg.design.inputs import BoundInputs
from modelavg.design.limits import check_terms
from modelavg.design.values import as_numbers, read
from modelavg.exceptions import listing


@dataclass(frozen=True)
class ArrayReader:
    """Reads new rows: arrays by position, and frames by name."""

    #: The columns as the factors know them, and as the design names them.
    keys: tuple[Hashable, ...]
    names: tuple[str, ...]
    #: Whether the user named the columns.
    named: bool

    def __call__(self, data: Any) -> pd.DataFrame:
        """The rows as a frame. A vector is one row."""
        if isinstance(data, pd.Series):
            is_column = len(self.keys) == 1 and self.names[0] not in data.index
            data = data.to_frame(self.keys[0]) if is_column else data.to_frame().T
        if not _has_names(data):
            return self._by_position(as_array(data))
        frame = as_frame(data)
        if self.named:
            return frame
        if all(name in frame.columns for name in self.names):
            frame = frame[list(self.names)]
        return self._by_position(frame.to_numpy()).set_axis(frame.index)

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
    """The design with the columns of `exog`, but for those that an option names."""
    if isinstance(endog, str):
        raise TypeError(f"endog must hold numbers, not {endog!r}. For a formula, use from_formula.")
    frame, named = _exog_frame(exog, endog)
    data = Variables(frame, "exog")
    inputs, response = BoundInputs(data, **given), _response_name(endog)
    # The response lies beside the regressors, one of which may have its name.
    code = "endog" if response in map(str, data.names) else response
    data.add(code, as_column(endog, data.index, "endog"))
    inputs.expressions[code] = bare(code, code)
    inputs.read_equations(code)
    keys = [key for key in frame.columns.tolist() if key not in inputs.reserved]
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
    inputs.expressions |= expressions
    formula = Formula(code, tuple((name,) for name in expressions), intercept=False)
    design = assemble(inputs, [formula], missing)
    intercept = _find_constant(design.sample.exog)
    return replace(
        design,
        response=response,
        terms=tuple(term for term in design.terms if term.columns != (intercept,)),
        intercept=intercept,
        encoder=replace(design.encoder, read=ArrayReader(tuple(keys), design.columns, named)),
    )


def _exog_frame(exog: Any, endog: Any) -> tuple[pd.DataFrame, bool]:
    """`exog` as a frame with the rows' index, and whether its columns came with names."""
    named = _has_names(exog) or (isinstance(exog, pd.Series) and exog.name is not None)
    if isinstance(exog, pd.Series):
        return exog.to_frame() if named else _numbered(as_array(exog)).set_axis(exog.index), named
    frame = as_frame(exog) if named else _numbered(as_array(exog))
    indexed = isinstance(endog, pd.Series | pd.DataFrame) and len(endog) == len(frame)
    if indexed and not isinstance(exog, pd.DataFrame | Mapping):
        frame = frame.set_axis(endog.index)
    return frame, named


def _numbered(array: Array) -> pd.DataFrame:
    """A frame with statsmodels' names for the columns: const, x1, x2 and so on."""
    if array.ndim not in (1, 2):
        raise ValueError(
            f"exog must be a matrix with a row for each case, not shape {array.shape}."
        )
    array = array[:, None] if array.ndim == 1 else array
    check_terms(array.shape[1] - 1)
    names = [f"x{i + 1}" for i in range(array.shape[1])]
    complete = array if not (missing := pd.isna(array)).any() else array[~missing.any(axis=1)]
    if len(complete) and (j := _find_constant(complete)) is not None:
        names = [*names[:j], "const", *names[j:-1]]
    return pd.DataFrame(array, columns=names, copy=False)


def _response_name(endog: Any) -> str:
    if isinstance(endog, pd.DataFrame) and endog.shape[1] == 1:
        return str(endog.columns[0])
    name = getattr(endog, "name", None)
    return "y" if name is None or name == "" else str(name)


def _find_constant(exog: Array) -> int | None:
    likely = np.flatnonzero((exog[0] != 0) & (exog[0] == exog[-1]))
    return next((int(j) for j in likely if (exog[:, j] == exog[0, j]).all()), None)
