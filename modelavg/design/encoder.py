"""From the values of factors to the design's columns, for the sample and for new rows."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.coding import DesignColumn
from modelavg.design.design import Rows
from modelavg.design.environment import dumps
from modelavg.design.extras import ExtraColumn
from modelavg.design.factors import Factor
from modelavg.design.formula import Factors
from modelavg.design.frames import Variables, as_frame
from modelavg.design.limits import check_size
from modelavg.design.sample import check_finite
from modelavg.design.spelling import find_term
from modelavg.design.values import Values


@dataclass(frozen=True)
class FrameEncoder:
    """Codes frames by column name."""

    factors: dict[str, Factor]
    columns: list[DesignColumn]
    terms: list[Factors]
    extras: tuple[ExtraColumn, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        # The factors may hold local functions and patsy's objects, which plain pickle refuses.
        return _restore, (dumps(vars(self)),)

    def term_name(self, typed: str) -> str:
        """The design's name for a term as a user typed it; the text itself if there is none."""
        return find_term(typed, self.terms)

    def encode(self, data: Any) -> Rows:
        """All the rows of `data`, in order. One with a missing value is NaN in every column."""
        if isinstance(data, pd.Series):  # the one column that the model needs, or else a row
            needed = {name for f in self.factors.values() for name in f.expression.columns.values()}
            data = data.to_frame() if needed == {data.name} else data.to_frame().T
        new = Variables(as_frame(data), "the new data")
        widest = max(self.factors, key=lambda code: self.factors[code].width, default="Intercept")
        check_size(len(new), len(self.columns), widest)
        extras = {e: e.read(new) for e in self.extras if e.argument == "offset" or e.column in new}
        values = {code: factor.code_rows(new) for code, factor in self.factors.items()}
        missing = np.zeros(len(new), dtype=bool)
        for value in values.values():
            missing |= value.missing()
        for extra, vector in extras.items():
            extra.check(vector, ~missing, new)
            missing |= np.isnan(vector) & (extra.argument == "offset")
        for code, value in values.items():
            check_finite(code, value.infinite() & ~missing, new)
        exog = self.matrix(values, slice(None), len(new))
        exog[missing] = np.nan
        return Rows(exog, new.index.copy(), **{e.field: vector for e, vector in extras.items()})

    def matrix(self, values: Mapping[str, Values], rows: Array | slice, count: int) -> Array:
        """The design's columns in the `count` rows that `rows` selects."""
        codes = {code: v.data[rows] for code, v in values.items() if v.levels is not None}
        exog = np.empty((count, len(self.columns)), order="F")
        for column, out in zip(self.columns, exog.T):
            vectors = [
                values[code].data[:, part][rows]
                if isinstance(part, int)
                else part.take(codes[code])
                for code, part in column.parts
            ]
            out[:] = vectors[0] if vectors else 1.0
            try:
                with np.errstate(over="raise", invalid="ignore", under="ignore"):
                    for vector in vectors[1:]:
                        out *= vector
            except FloatingPointError:
                message = f"The product {column.name!r} is infinite. Rescale its variables."
                raise ValueError(message) from None
        return exog


def _restore(state: bytes) -> FrameEncoder:
    return FrameEncoder(**pickle.loads(state))
