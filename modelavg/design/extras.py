"""The columns that go with the rows: sample weights, an offset, trials and cluster labels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.frames import Variables, as_column, as_series, check_aligned
from modelavg.design.hints import absent_column
from modelavg.design.values import as_numbers, read, read_labels


@dataclass(frozen=True)
class ExtraColumn:
    """An argument with a number for each row, and the column that it names, if it names one."""

    argument: str
    column: str | None

    def __str__(self) -> str:
        return self.argument if self.column is None else f"{self.argument}={self.column!r}"

    @property
    def field(self) -> str:
        """Its name in `Rows`."""
        return self.argument.removeprefix("sample_")

    def read(self, data: Variables, given: Any = None) -> Array:
        """Its value in every row, from the named column or else from the array `given`."""
        if self.column is None and given is None:
            raise ValueError(
                f"The {self} was given as an array, so it is not known for new rows. Put it in "
                f"the data and name its column when building the model: {self}='name'."
            )
        if self.column is not None and self.column not in data:
            absent = absent_column(self.column, data.names, data.place)
            raise ValueError(f"{self} must name a column. {absent}")
        name = self.column or self.argument
        column = as_column(given, data.index, name) if self.column is None else data[self.column]
        values = as_numbers(read(column, name), name, f"It is given as {self.argument}.")
        return np.array(values.data[:, 0], dtype=float)

    def check(self, values: Array, rows: Array, data: Variables) -> None:
        """Refuse values in `rows` that this argument cannot have."""
        signed = self.argument == "offset"
        if (bad := rows & (np.isinf(values) | (values < 0) & (not signed))).any():
            raise ValueError(
                f"{self} must be finite{'' if signed else ' and not negative'}, but is "
                f"{values[bad][0]:g} in {data.first_row(bad)}. Correct or remove such rows."
            )


def read_extras(
    data: Variables, sample_weight: Any = None, offset: Any = None, trials: Any = None
) -> dict[ExtraColumn, Array]:
    """Read those that were given, each as a column's name or as an array."""
    given = {"sample_weight": sample_weight, "offset": offset, "trials": trials}
    extras = [ExtraColumn(k, v if isinstance(v, str) else None) for k, v in given.items()]
    return {e: e.read(data, given[e.argument]) for e in extras if given[e.argument] is not None}


def group_codes(value: Any, argument: str, used: Array, frame: pd.DataFrame | None) -> Array:
    """Codes 0 to G - 1, from a column name or a label for each row given or each row used."""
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
    groups = read_labels(labels[used] if all_rows else labels, argument)
    if absent := groups.missing().sum():
        raise ValueError(
            f"{name} has missing labels (NaN) in {absent:,} of the sample's rows. "
            "Fill them in, or drop those rows before building the model."
        )
    return groups.relabel(groups.seen()).data
