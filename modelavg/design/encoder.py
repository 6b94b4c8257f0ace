"""From the values of factors to the design's columns, for the sample and for new rows."""

from __future__ import annotations

import pickle
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.coding import DesignColumn
from modelavg.design.design import Rows
from modelavg.design.environment import dumps
from modelavg.design.extras import OFFSETS, WEIGHTS, ExtraLabels, ExtraNumbers, row_fields
from modelavg.design.factors import Factor
from modelavg.design.formula import Factors
from modelavg.design.frames import Variables, as_frame
from modelavg.design.labels import check_label_types
from modelavg.design.limits import check_size, empty_design
from modelavg.design.precision import Rounding
from modelavg.design.sample import check_finite
from modelavg.design.spelling import find_term
from modelavg.design.timeline import GivenRows
from modelavg.design.values import Values
from modelavg.design.variables import RawVariables, raw_variables


@dataclass(frozen=True)
class Regressors:
    """The factors of one right-hand side, and the columns that are made of them."""

    factors: dict[str, Factor]
    columns: list[DesignColumn]
    terms: list[Factors]

    def rounding(self) -> tuple[Rounding, ...]:
        """Each column's error from data in single precision; empty if none has any."""
        if not any(factor.rounding.error for factor in self.factors.values()):
            return ()
        parts = ([self.factors[code].rounding for code, _ in c.parts] for c in self.columns)
        return tuple(map(Rounding.of_product, parts))

    def matrix(self, values: Mapping[str, Values], rows: Array | slice, count: int) -> Array:
        """The design's columns in the `count` rows that `rows` selects."""
        codes = {code: v.data[rows] for code, v in values.items() if v.levels is not None}
        exog = empty_design(count, len(self.columns))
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


@dataclass(frozen=True)
class FrameEncoder:
    """Codes frames by column name."""

    regressors: Regressors
    numbers: Sequence[tuple[ExtraNumbers, Factor]] = ()
    #: Each with the levels that the sample had.
    labels: Sequence[tuple[ExtraLabels, tuple[Any, ...]]] = ()
    equations: Mapping[str, Regressors] = field(default_factory=dict)
    given: GivenRows | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # The factors may hold local functions and patsy's objects, which plain pickle refuses.
        return _restore, (dumps(vars(self)),)

    def sources(self) -> dict[str, str]:
        """By role: the columns or expression behind each extra input that was not an array."""
        numbers = {n.role: n.expression.code for n, _ in self.numbers if not n.is_array}
        return numbers | {
            labels.role: " by ".join(map(str, labels.columns))
            for labels, _ in self.labels
            if not labels.is_array
        }

    def term_name(self, typed: str) -> str:
        """The design's name for a term as a user typed it; the text itself if there is none."""
        return find_term(typed, self.regressors.terms)

    def factors(self, terms: Collection[str]) -> set[str]:
        return {code for term in self.regressors.terms if ":".join(term) in terms for code in term}

    def encode(self, data: Any, skipped: Collection[str] = ()) -> Rows:
        sides = [self.regressors, *self.equations.values()]
        factors = {code: factor for side in sides for code, factor in side.factors.items()}
        read = [factor for code, factor in factors.items() if code not in skipped]
        new = _new_rows(data, {name for factor in read for name in factor.expression.variables})
        widest = max(factors, key=lambda code: factors[code].width, default="Intercept")
        check_size(len(new), sum(len(side.columns) for side in sides), widest)
        same = np.full(len(new), -1) if self.given is None else self.given.find(new)
        numbers = [(e, factor.code_rows(new, same)) for e, factor in self.numbers if e.is_in(new)]
        values = {
            code: factor.stand_in(len(new)) if code in skipped else factor.code_rows(new, same)
            for code, factor in factors.items()
        }
        missing = np.zeros(len(new), dtype=bool)
        for value in [*values.values(), *(v for extra, v in numbers if extra.role in OFFSETS)]:
            missing |= value.missing()
        for code, value in values.items():
            check_finite(code, value.infinite() & ~missing, new)
        vectors = {extra.role: extra.checked(value, ~missing, new) for extra, value in numbers}
        unseen = {}
        for labels, levels in self.labels:
            if labels.is_in(new):
                value = labels.read(new)
                vectors[labels.role] = value.relabel(levels).data
                unseen[labels.role] = value.outside(levels)
                if unseen[labels.role]:
                    check_label_types(labels.name, value.seen(), levels)
        exog, *others = matrices = [side.matrix(values, slice(None), len(new)) for side in sides]
        for matrix in matrices:
            matrix[missing] = np.nan
        absent = [e for e, _ in self.numbers if e.role in WEIGHTS and e.role not in vectors]
        return Rows(
            exog,
            new.index.copy(),
            **row_fields(vectors),
            equations=dict(zip(self.equations, others)),
            unseen=unseen,
            assumptions=tuple(extra.taken_as_one() for extra in absent),
        )

    @property
    def _offsets(self) -> list[tuple[ExtraNumbers, Factor]]:
        """The offset and the exposure, unless one is an array and so follows no variable."""
        offsets = [(extra, factor) for extra, factor in self.numbers if extra.role in OFFSETS]
        return [] if any(extra.is_array for extra, _ in offsets) else offsets

    def variables(self, source: pd.DataFrame, positions: Array) -> RawVariables:
        sides = [self.regressors, *self.equations.values()]
        regressors = [factor for side in sides for factor in side.factors.values()]
        return raw_variables(source, positions, regressors, [own for _, own in self._offsets])

    def recode(self, frame: pd.DataFrame, rows: Rows) -> Rows:
        new = replace(self, numbers=self._offsets, labels=(), given=None).encode(frame)
        offset = rows.offset if new.offset is None else new.offset
        return replace(rows, exog=new.exog, offset=offset, equations=new.equations)


def _new_rows(data: Any, needed: set[Hashable]) -> Variables:
    if isinstance(data, pd.Series):  # the one column that the model needs, or else a row
        data = data.to_frame() if needed == {data.name} else data.to_frame().T
    return Variables(as_frame(data), "the new data")


def _restore(state: bytes) -> FrameEncoder:
    return FrameEncoder(**pickle.loads(state))
