"""The `absorb` argument: factors whose effects every model has, without columns of their own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.extras import ExtraInputs
from modelavg.numerics.fixed_effects import singletons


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

    def alone(codes: Mapping[str, Array]) -> Array:
        return singletons(np.column_stack([codes[role] for role in labels]))

    reason = "alone in a level of an absorbed factor (singletons)"
    names = {role: label_name(given, role) for role, given in labels.items()}
    return ExtraInputs(labels=labels, exclusions={reason: alone}, absorbed=names)
