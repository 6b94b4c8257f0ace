"""The raw variables behind a design's columns, whose effects can be asked for."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.factors import Factor
from modelavg.design.frames import Variables, floats
from modelavg.design.lags import define_lags


@dataclass(frozen=True)
class RawVariables:
    """The sample's raw columns. A lag counts as a column of its own."""

    frame: pd.DataFrame
    #: Those that the regressors are made from, in the order typed.
    names: tuple[Hashable, ...]
    #: The numbers among them that the model takes as labels.
    labels: frozenset[Hashable] = frozenset()
    #: The terms whose value in one row depends on the other rows.
    reading_other_rows: tuple[str, ...] = ()
    _levels: dict[Hashable, pd.Index | None] = field(default_factory=dict, init=False, repr=False)

    def is_number(self, name: Hashable) -> bool:
        """Whether it may take values between those that it has."""
        return self.frame[name].dtype.kind in "iuf" and name not in self.labels

    def numbers(self, name: Hashable) -> Array:
        return floats(self.frame[name])

    def levels(self, name: Hashable) -> pd.Index | None:
        """The values of a factor or of a 0/1 variable, in order; None for any other number."""
        if name not in self._levels:
            self._levels[name] = self._find_levels(name)
        return self._levels[name]

    def _find_levels(self, name: Hashable) -> pd.Index | None:
        column = self.frame[name].dropna()
        if self.is_number(name) and not np.isin(floats(column), (0, 1)).all():
            return None
        return pd.Index(pd.Categorical(column).remove_unused_categories().categories, name=name)

    def column(self, name: Hashable, values: Any, index: pd.Index) -> pd.Series:
        """A column with other values, or with one value throughout."""
        return pd.Series(values, index, float if self.is_number(name) else self.frame[name].dtype)


def raw_variables(
    source: pd.DataFrame, positions: Array, regressors: Iterable[Factor], offsets: Iterable[Factor]
) -> RawVariables:
    """The columns that these factors read, on the rows of `source` at `positions`."""
    data, regressors = Variables(source), list(regressors)
    columns: dict[Hashable, Any] = {}
    for expression in (factor.expression for factor in (*regressors, *offsets)):
        define_lags(expression, data, np.arange(len(data)))
        if outside := [name for name in expression.columns.values() if name not in data]:
            raise ValueError(
                f"{outside[0]!r} is a matrix, so it has no one effect. Put its columns in the "
                "data, and name each in the formula."
            )
        columns |= {name: data[name].array[positions] for name in expression.columns.values()}
    frame = pd.DataFrame(columns, pd.RangeIndex(len(positions)))
    reads = [(factor.levels, list(factor.expression.columns.values())) for factor in regressors]
    labels = (
        own[0]
        for levels, own in reads
        if levels is not None and len(own) == 1 and len(levels) == frame[own[0]].nunique()
    )
    names = dict.fromkeys(name for _, own in reads for name in own)
    others = (f.expression.code for f in regressors if f.expression.reads_other_rows)
    return RawVariables(frame, tuple(names), frozenset(labels), tuple(others))
