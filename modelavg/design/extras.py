"""The columns that go with the rows without being regressors: weights, offsets, groups and more."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.expression import Expression, bare
from modelavg.design.frames import Variables, as_column, as_series, check_aligned
from modelavg.design.hints import absent_column
from modelavg.design.labels import warn_of_lookalikes
from modelavg.design.lags import FactorBinder
from modelavg.design.spelling import python_tree
from modelavg.design.values import Values, as_numbers, read_groups
from modelavg.numerics.fixed_effects import singletons


@dataclass(frozen=True)
class ExtraInputs:
    """What a family needs from the data besides the response and the regressors.

    Each input has a role, such as "event" or "strata", which is also its name in messages. One
    that is None is ignored. A missing value in any of them drops the row from the sample.
    """

    #: By role: the name of a column or index level, an expression, or an array. See `Rows.extra`.
    numbers: Mapping[str, Any] = field(default_factory=dict)
    #: By role: a name, a list of names to be crossed, or an array. See `Design.levels`.
    labels: Mapping[str, Any] = field(default_factory=dict)
    #: By role: the right-hand side of a formula. See `Design.equations`.
    formulas: Mapping[str, str | None] = field(default_factory=dict)
    #: Roles of the formulas that prediction does not need, such as instruments. Their columns
    #: are not regressors, so "." leaves them out, as it does those of `numbers` and `labels`.
    fit_only: Collection[str] = ()
    #: Whether the response is a set of categories, and their order if the user gave it.
    categorical_response: bool = False
    response_levels: Sequence[Any] | None = None
    #: Further rows to drop, by the reason that the note gives ("alone in a level").
    #: They apply under `absorbed`. A function gets those factors' codes, a column each, and the
    #: response, in the rows that are left. It returns a mask of them.
    exclusions: Mapping[str, Callable[[Array, Array], Array]] = field(default_factory=dict)
    #: The roles of the labels whose fixed effects are absorbed, with a name for each.
    absorbed: Mapping[str, str] = field(default_factory=dict)

    def __or__(self, other: ExtraInputs) -> ExtraInputs:
        """The inputs of both."""
        return ExtraInputs(
            {**self.numbers, **other.numbers},
            {**self.labels, **other.labels},
            {**self.formulas, **other.formulas},
            (*self.fit_only, *other.fit_only),
            self.categorical_response or other.categorical_response,
            other.response_levels if self.response_levels is None else self.response_levels,
            {**self.exclusions, **other.exclusions},
            {**self.absorbed, **other.absorbed},
        )


#: The arguments that give a row its weight. A row in which one is zero does not count.
WEIGHTS = ("sample_weight", "trials")
#: The arguments that add to the linear predictor, so that prediction needs them.
OFFSETS = ("offset", "exposure")
#: The argument that is part of the outcome, with the response.
EVENT = "event"


@dataclass(frozen=True)
class ExtraNumbers:
    """An argument with a number for each row."""

    role: str
    expression: Expression
    is_array: bool

    @classmethod
    def bind(cls, role: str, given: Any, binder: FactorBinder) -> ExtraNumbers:
        """From a column's name, an expression or an array."""
        data = binder.data
        if not isinstance(given, str):
            return cls(role, bare(role, _add_array(role, given, data)), True)
        if given in data or given.isidentifier() or python_tree(given) is None:
            return cls(role, bare(given, _check_name(role, given, data)), False)
        try:
            return cls(role, binder.bind(given), False)
        except ValueError as error:
            raise ValueError(
                f"{role}={given!r} is not a column or an expression. {error}"
            ) from None

    def __str__(self) -> str:
        return self.role if self.is_array else f"{self.role}={self.expression.code!r}"

    def is_in(self, new: Variables) -> bool:
        """Whether new rows have it. They must if it is an offset."""
        names = sorted(self.expression.variables, key=str)
        if self.role not in OFFSETS:
            return not self.is_array and all(name in new for name in names)
        if self.is_array:
            raise ValueError(
                f"The {self} was given as an array, so it is not known for new rows. Put it in "
                f"the data and name its column when building the model: {self}='name'."
            )
        for name in names:
            if name not in new:
                raise ValueError(f"{self} is needed. {absent_column(name, new.names, new.place)}")
        return True

    def taken_as_one(self) -> str:
        """The warning for new rows that lack this weight."""
        remedy = "Add its column to them."
        if self.is_array:
            remedy = f"Put it in the data and name its column: {self}='name'."
        return (
            f"The new rows have no {self}, so a new observation's error and interval take it to "
            f"be 1. {remedy}"
        )

    def checked(self, values: Values, rows: Array, data: Variables) -> Array:
        """The values as a vector of floats. In `rows` they must be ones that it can have."""
        code, remedy = self.expression.code, f"It is given as {self.role}."
        if values.levels and not (self.is_array or self.role in WEIGHTS + OFFSETS):
            remedy += f" For a yes or no, write {self.role}={f'{code} == {values.levels[-1]!r}'!r}."
        matrix = as_numbers(values, code, remedy).data
        if matrix.shape[1] != 1:
            raise ValueError(f"{self} has {matrix.shape[1]} columns, and must have one.")
        vector = matrix[:, 0].astype(float)
        bad, wanted = np.isinf(vector), "finite"
        if self.role in WEIGHTS:
            bad, wanted = bad | (vector < 0), "finite and not negative"
        elif self.role == "exposure":
            bad, wanted = bad | (vector <= 0), "finite and positive"
        if (bad := bad & rows).any():
            raise ValueError(
                f"{self} must be {wanted}, but is {vector[bad][0]:g} in {data.first_row(bad)}. "
                "Correct or remove such rows."
            )
        return vector


@dataclass(frozen=True)
class ExtraLabels:
    """An argument with a label for each row: one column, or a tuple from several."""

    role: str
    columns: tuple[Hashable, ...]
    is_array: bool

    @classmethod
    def bind(cls, role: str, given: Any, data: Variables) -> ExtraLabels:
        """From a column's name, a list of names or an array."""
        names = [given] if isinstance(given, str) else given
        is_text = isinstance(names, list | tuple) and all(isinstance(n, str) for n in names)
        if is_text and len(names) > 0 and (len(names) != len(data) or names[0] in data):
            return cls(role, tuple(_check_name(role, name, data) for name in names), False)
        return cls(role, (_add_array(role, given, data),), True)

    @property
    def name(self) -> str:
        """What messages call it."""
        return self.role if self.is_array else ":".join(map(str, self.columns))

    def is_in(self, new: Variables) -> bool:
        """Whether new rows have it."""
        return not self.is_array and all(name in new for name in self.columns)

    def read(self, data: Variables) -> Values:
        """Its label in every row."""
        parts = [read_groups(data[name], str(name)) for name in self.columns]
        if len(parts) == 1:
            return parts[0]
        cells, codes = np.unique([part.data for part in parts], axis=1, return_inverse=True)
        levels = zip(*(Values(row, part.levels).decoded()[:, 0] for row, part in zip(cells, parts)))
        return Values(np.where(data.missing(self.columns), -1, codes.ravel()), tuple(levels))

    def fit(self, data: Variables, used: Array) -> tuple[Values, list[str]]:
        """Its labels, with only the levels that the sample has, and notes."""
        values = self.read(data)
        levels = values.seen(used)
        return values.relabel(levels), warn_of_lookalikes(self.role, levels)


def _check_name(role: str, name: str, data: Variables) -> str:
    if name not in data:
        raise ValueError(f"{role}={name!r} must name a column. {absent_column(name, data.names)}")
    return name


def _add_array(role: str, given: Any, data: Variables) -> str:
    data.add(name := f"{role} (array)", as_column(given, data.index, role))
    return name


def row_fields(vectors: Mapping[str, Array]) -> dict[str, Any]:
    """The vectors, by role, as the fields of `Rows`. The log of an exposure joins the offset."""
    extra = dict(vectors)
    weight, trials, offset, exposure = (extra.pop(role, None) for role in WEIGHTS + OFFSETS)
    if exposure is not None:
        log_exposure = np.log(np.where(exposure > 0, exposure, np.nan))
        offset = log_exposure if offset is None else log_exposure + offset
    return {"weight": weight, "offset": offset, "trials": trials, "extra": extra}


def group_codes(
    value: Any,
    argument: str,
    used: Array,
    frame: pd.DataFrame | None,
    frequency: Array | None = None,
) -> Array:
    """Codes 0 to G - 1, from a column name or a label for each row given or each row used.

    With `frequency`, `used` and the codes are by copy, and the labels by the user's rows.
    """
    if frequency is not None:
        rows = np.repeat(np.arange(len(frequency)), frequency)[used]
        copies = np.bincount(rows, minlength=len(frequency))
        return group_codes(value, argument, copies > 0, frame).repeat(copies[copies > 0])
    name = f"{argument}={value!r}" if isinstance(value, str) else argument
    if isinstance(value, str):
        if frame is None:
            raise ValueError(
                f"{name} names a column, but the model was not built from a frame. Pass an array."
            )
        value = Variables(frame, f"the data, for {argument}")[value]
    labels, count = as_series(value, argument), int(used.sum())
    if len(labels) not in (len(used), count):
        also = "" if count == len(used) else f", or for each of the {count:,} in the sample"
        raise ValueError(
            f"{argument} has {len(labels):,} labels. Give one for each of the {len(used):,} "
            f"rows of the data{also}."
        )
    all_rows = len(labels) == len(used)
    if frame is not None and isinstance(value, pd.Series):
        check_aligned(value.index, frame.index if all_rows else frame.index[used], argument)
    groups = read_groups(labels[used] if all_rows else labels, argument)
    if absent := groups.missing().sum():
        raise ValueError(
            f"{name} has missing labels (NaN) in {absent:,} of the sample's rows. "
            "Fill them in, or drop those rows before building the model."
        )
    warn_of_lookalikes(argument, levels := groups.seen())
    return groups.relabel(levels).data


def label_columns(value: Any, argument: str) -> dict[str, Any]:
    """Several columns of labels, by role: from names, arrays, or a matrix with a column each."""
    if isinstance(value, pd.DataFrame):
        columns = [value.iloc[:, position] for position in range(value.shape[1])]
    elif isinstance(value, np.ndarray) and value.ndim == 2:
        columns = list(value.T)
    elif isinstance(value, Mapping | set | frozenset) or not isinstance(value, Iterable):
        raise TypeError(
            f"{argument} takes a column's name, a label for each row, or a list of those, such as "
            f"['firm', 'year'], not {value!r:.60}."
        )
    elif isinstance(value, list | tuple) and not _is_labels(value):
        columns = list(value)
    else:
        columns = [value]
    if len(columns) == 1:
        return {argument: columns[0]}
    return {f"{argument}[{position}]": column for position, column in enumerate(columns)}


def _is_labels(values: list[Any] | tuple[Any, ...]) -> bool:
    """Whether a list holds a label for each row. Names are text, and are few or distinct."""
    if not values or not all(map(pd.api.types.is_scalar, values)):
        return False
    return not all(isinstance(v, str) for v in values) or len(values) > max(len(set(values)), 3)


def label_name(given: Any, otherwise: str) -> str:
    """What to call a column of labels in a report."""
    if isinstance(given, list | tuple) and not _is_labels(given):
        return ":".join(map(str, given))
    name = given.name if isinstance(given, pd.Series | pd.Index) else given
    return name if isinstance(name, str) else otherwise


def absorbed_inputs(absorb: Any) -> ExtraInputs:
    """The labels to read. A row that is alone in a level is fitted exactly, and is dropped."""
    if absorb is None or not (labels := label_columns(absorb, "absorb")):
        return ExtraInputs()

    reason = "alone in a level of an absorbed factor (singletons)"
    names = {role: label_name(given, role) for role, given in labels.items()}
    return ExtraInputs(
        labels=labels, exclusions={reason: lambda codes, _: singletons(codes)}, absorbed=names
    )
