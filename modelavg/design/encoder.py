"""From the values of factors to the design's columns, for the sample and for new rows."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.coding import DesignColumn
from modelavg.design.environment import dumps
from modelavg.design.extras import OFFSETS, WEIGHTS, ExtraLabels, ExtraNumbers, row_fields
from modelavg.design.factors import Factor
from modelavg.design.formula import Factors
from modelavg.design.frames import Variables, as_frame, floats
from modelavg.design.labels import check_label_types
from modelavg.design.lags import define_lags
from modelavg.design.limits import check_size, empty_design
from modelavg.design.precision import Precision
from modelavg.design.sample import check_finite
from modelavg.design.spelling import find_term
from modelavg.design.timeline import GivenRows
from modelavg.design.values import Values
from modelavg.exceptions import DataWarning, warn


@dataclass(frozen=True)
class Rows:
    """Rows coded in the design's columns, as float64."""

    exog: Array
    index: pd.Index
    weight: Array | None = None
    offset: Array | None = None
    trials: Array | None = None
    #: By role in `ExtraInputs`: floats, or positions in `Design.levels` with -1 for a label that
    #: is missing or was not in the sample. New rows have only the roles whose columns they hold.
    extra: Mapping[str, Array] = field(default_factory=dict)
    #: By role: the columns of each side formula. New rows lack those that only the fit needs.
    equations: Mapping[str, Array] = field(default_factory=dict)
    #: By role: the labels in the new data that the sample did not have, for messages.
    unseen: Mapping[str, list[Any]] = field(default_factory=dict)
    #: For each weight that the model has and new rows lack, a warning.
    assumptions: tuple[str, ...] = ()

    def warn_of_assumptions(self) -> None:
        """For callers that use the rows' weights, as the mean alone does not."""
        for message in self.assumptions:
            warn(message, DataWarning)

    def norm(self, values: Array) -> float:
        """The weighted length of a vector that has a value for each row."""
        return float(np.sqrt(values @ values if self.weight is None else values**2 @ self.weight))

    def take(self, positions: Array | slice) -> Rows:
        """The rows at `positions`, which may repeat."""
        weight, offset, trials = (
            None if values is None else values[positions]
            for values in (self.weight, self.offset, self.trials)
        )
        return Rows(
            self.exog[positions],
            self.index[positions],
            weight,
            offset,
            trials,
            {role: values[positions] for role, values in self.extra.items()},
            {role: exog[positions] for role, exog in self.equations.items()},
            self.unseen,
            self.assumptions,
        )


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
    #: The variables of each factor of each term and offset, if those are known.
    by_term: tuple[tuple[frozenset[Hashable], ...], ...] | None = None
    #: The variables that enter only as they are, through no function and no offset.
    untransformed: frozenset[Hashable] = frozenset()
    _levels: dict[Hashable, pd.Index | None] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls, source: pd.DataFrame, positions: Array, regressors: list[Factor], offsets: list[Factor]
    ) -> RawVariables:
        """The columns that these factors read, on the rows of `source` at `positions`."""
        data = Variables(source)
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
        inputs = [list(factor.expression.columns.values()) for factor in regressors]
        labels = (
            names[0]
            for factor, names in zip(regressors, inputs)
            if factor.levels and len(names) == 1 and factor.width == frame[names[0]].nunique()
        )
        in_order = tuple(dict.fromkeys(name for names in inputs for name in names))
        others = (f.expression.code for f in regressors if f.expression.reads_other_rows)
        functions = [f for f, names in zip(regressors, inputs) if names != [f.expression.code]]
        transformed = (name for f in functions + offsets for name in f.expression.columns.values())
        bare = frozenset(in_order).difference(transformed)
        return cls(frame, in_order, frozenset(labels), tuple(others), untransformed=bare)

    def are_additive(self, varied: Collection[Hashable], fixed: Collection[Hashable]) -> bool:
        """Whether changing the `varied` moves all rows alike, as no term mixes them with others."""
        terms = (frozenset().union(*term) for term in self.by_term or ())
        return self.by_term is not None and all(
            term <= {*varied, *fixed} for term in terms if not term.isdisjoint(varied)
        )

    def are_separable(self, names: set[Hashable]) -> bool:
        """Whether each column is a function of these variables times a function of the others."""
        return self.by_term is not None and all(
            factor <= names or factor.isdisjoint(names) for term in self.by_term for factor in term
        )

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


@dataclass(frozen=True)
class RightHandSide:
    """The factors of one right-hand side, and the columns that are made of them."""

    factors: dict[str, Factor]
    columns: list[DesignColumn]
    terms: list[Factors]

    def rounding(self) -> tuple[Precision, ...]:
        """Each column's error from data in single precision; empty if none has any."""
        if not any(factor.rounding.error for factor in self.factors.values()):
            return ()
        parts = ([self.factors[code].rounding for code, _ in c.parts] for c in self.columns)
        return tuple(map(Precision.of_product, parts))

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
class Encoder:
    """Codes new rows as the sample was coded."""

    regressors: RightHandSide
    numbers: Sequence[tuple[ExtraNumbers, Factor]] = ()
    #: Each with the levels that the sample had.
    labels: Sequence[tuple[ExtraLabels, tuple[Any, ...]]] = ()
    equations: Mapping[str, RightHandSide] = field(default_factory=dict)
    given: GivenRows | None = None
    #: Gives the rows as a frame, if they may come in another form, such as a matrix.
    read: Callable[[Any], Any] | None = None
    #: Steps that each lay out a wider design's columns from the rows so far.
    widenings: tuple[Callable[[Rows], Array], ...] = ()
    #: The side formulas whose terms are the design's too, by the prefix of those terms' names.
    prefixed: Mapping[str, RightHandSide] = field(default_factory=dict)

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
        prefix = self.prefix_of(str(typed))
        if not prefix:
            return find_term(typed, self.regressors.terms)
        return prefix + find_term(typed.removeprefix(prefix), self.prefixed[prefix].terms)

    def prefix_of(self, term: str) -> str:
        """What marks a term as a side formula's; nothing for one of the main formula."""
        return next((prefix for prefix in self.prefixed if term.startswith(prefix)), "")

    def factors(self, terms: Collection[str]) -> set[str]:
        """The code of each factor in the terms with these names."""
        sides = {"": self.regressors, **self.prefixed}.items()
        named = ((prefix + ":".join(term), term) for prefix, side in sides for term in side.terms)
        return {code for name, term in named if name in terms for code in term}

    def encode(self, data: Any, skipped: Collection[str] = ()) -> Rows:
        """All the rows of `data`, in order. One with a missing value is NaN in every column.

        The `skipped` factors are not read, and the columns that are made of them mean nothing.
        """
        rows = self._encode(data if self.read is None else self.read(data), skipped)
        for widen in self.widenings:
            rows = replace(rows, exog=widen(rows))
        return rows

    def _encode(self, data: Any, skipped: Collection[str]) -> Rows:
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
        """What the regressors and the offset are made from, on those rows of `source`."""
        sides = [self.regressors, *self.equations.values()]
        regressors = [factor for side in sides for factor in side.factors.values()]
        offsets = [factor for _, factor in self._offsets]
        terms = [[side.factors[code] for code in term] for side in sides for term in side.terms]
        by_term = tuple(
            tuple(frozenset(factor.expression.columns.values()) for factor in term)
            for term in (*terms, *([factor] for factor in offsets))
        )
        return replace(RawVariables.of(source, positions, regressors, offsets), by_term=by_term)

    def recode(self, frame: pd.DataFrame, rows: Rows) -> Rows:
        """Rows of the sample, had their `variables` been those in `frame`."""
        new = replace(self, numbers=self._offsets, labels=(), given=None, read=None).encode(frame)
        offset = rows.offset if new.offset is None else new.offset
        return replace(rows, exog=new.exog, offset=offset, equations=new.equations)


def _new_rows(data: Any, needed: set[Hashable]) -> Variables:
    if isinstance(data, pd.Series):  # the one column that the model needs, or else a row
        data = data.to_frame() if needed == {data.name} else data.to_frame().T
    return Variables(as_frame(data), "the new data")


def _restore(state: bytes) -> Encoder:
    return Encoder(**pickle.loads(state))
