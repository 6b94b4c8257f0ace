"""Frequency weights. The rows are repeated before anything is learnt from them, so that every
transform, family, error and resample is that of the long data."""

from __future__ import annotations

import numpy as np

from modelavg._typing import Array
from modelavg.design.inputs import BoundInputs
from modelavg.design.sample import drop_missing
from modelavg.design.values import learn

#: The most values, rows times variables, that repeating may make: 400 MB.
MAX_REPEATED = 5 * 10**7


def repeat_rows(inputs: BoundInputs, missing: str) -> tuple[Array, list[str]]:
    """Put copies of the rows in the place of their weight. Returns each row's count, and notes."""
    data = inputs.data
    (weight,) = (numbers for numbers in inputs.numbers if numbers.role == "sample_weight")
    if inputs.binder.lags:
        raise ValueError(
            "Frequency weights repeat rows, and a repeated row has no period of its own for a lag. "
            "Compute the lag as a column of the data."
        )
    known = np.ones(len(data), dtype=bool)
    counts = weight.checked(learn(weight.expression, data, known)[1], known, data)
    notes = drop_missing(known, {weight.expression.code: np.isnan(counts)}, missing)
    counts = np.where(known, counts, 0.0)
    if (fractional := abs(counts - counts.round()) > 1e-9 * counts).any():
        raise ValueError(
            f"Frequency weights must be whole numbers, but {weight} is {counts[fractional][0]:g} "
            f"in {data.first_row(fractional)}. For survey weights use weight_type='sampling'."
        )
    if not (total := counts.sum()):
        raise ValueError(f"No rows are left: {weight} is zero in all. Some must be positive.")
    if total > (most := MAX_REPEATED // len(inputs.variables)):
        raise ValueError(
            f"The frequency weights stand for {total:,.0f} rows, and the limit for this model is "
            f"{most:,}. Sum a binary response into successes with trials=, or counts with "
            "exposure=. If these are survey weights, use weight_type='sampling'."
        )
    counts = counts.round().astype(int)
    inputs.numbers.remove(weight)
    data.repeat(inputs.variables, counts)
    rows = np.count_nonzero(counts)
    return counts, [*notes, f"The frequency weights repeat {rows:,} rows to make {total:,.0f}."]
