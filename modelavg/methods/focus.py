"""The one linear function of the coefficients that a focused rule is for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design import parse_combinations
from modelavg.engines.base import Fitter


class Focus(NamedTuple):
    label: str
    #: The focus as a function of the parameter vector, shaped (1, parameters).
    row: Array
    #: The full model's estimate of it, θ.
    full_estimate: float


def check_focus(value: Any) -> Any:
    """A copy of the `focus` argument in plain Python, whose `repr` rebuilds it."""
    if isinstance(value, pd.DataFrame):
        value = [row for _, row in value.iterrows()]
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping | pd.Series):
        return {name: np.asarray(number).tolist() for name, number in value.items()}
    if isinstance(value, list | tuple):
        return tuple(
            float(item) if pd.api.types.is_number(item) else check_focus(item) for item in value
        )
    if not isinstance(value, str):
        raise TypeError(
            "focus must be a coefficient's name, a combination such as 'a + 2*b', a dict by name "
            f"or a number for each coefficient, not {value!r:.60}."
        )
    return value


def read_focus(focus: Any, fitter: Fitter, what: str) -> Focus:
    """The user's focus on these coefficients. Its constant changes no weight, and is left out."""
    if fitter.no_likelihood:
        raise ValueError(f"{what} is for models with a likelihood. {fitter.no_likelihood}")
    labels, matrix, _ = parse_combinations(focus, fitter.names)
    if len(labels) != 1:
        raise ValueError(
            f"focus must be one combination of the coefficients, but has {len(labels)}. Each has "
            "weights of its own, so fit once for each."
        )
    if not matrix.any():
        raise ValueError(f"The focus {labels[0]!r} is the same in every model. Name a coefficient.")
    if not fitter.has_full:
        raise ValueError(
            f"{what} measures bias from the model with every term, and there is no fit of that "
            "model. Use fewer terms, or 'aic'."
        )
    row = fitter.coordinates(matrix)
    estimate = float(fitter.full_estimates(row).loc[0, 0])
    if not np.isfinite(estimate):
        raise ValueError(
            f"{what} measures bias from the model with every term, which has no finite estimate "
            f"of {labels[0]!r}. Take out the terms that are dependent or that separate the rows."
        )
    return Focus(labels[0], row, estimate)
