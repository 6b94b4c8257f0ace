"""The operations in a factor's code that learn from the sample or need care with missing values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.labels import composed
from modelavg.design.limits import check_size
from modelavg.design.patsy_internals import domain


class Operations:
    """What a factor's rewritten code calls while it is evaluated once.

    Given the mask `sample`, they learn from those rows and write to `memory`, by their place in
    the code. Without it they use what is in `memory`.
    """

    def __init__(self, memory: dict[int, Any], index: pd.Index, sample: Array | None) -> None:
        self._memory, self._index, self._sample = memory, index, sample
        #: Rows in which a comparison turned a missing value into False.
        self.compared_missing = np.zeros(len(index), dtype=bool)

    def _has_rows(self, value: Any) -> bool:
        return getattr(value, "shape", ())[:1] == (len(self._index),)

    def remember(self, place: int, compute: Callable[[], Any]) -> Any:
        """A single value, such as `x.mean()`, stays what it was at the fit."""
        if self._sample is None and place in self._memory:
            return self._memory[place]
        if pd.api.types.is_scalar(value := compute()) and self._sample is not None:
            self._memory[place] = value
        return value

    def compare(self, value: Any) -> Any:
        """One side of a comparison, whose missing values are noted."""
        if self._has_rows(value) and value.ndim == 1:
            self.compared_missing |= np.asarray(pd.isna(value))
        texts = value.unique() if isinstance(value, pd.Series) and value.dtype.kind == "O" else ()
        if any(isinstance(text, str) and text != composed(text) for text in texts):
            return value.map(composed, na_action="ignore")
        return composed(value)

    @staticmethod
    def as_bits(value: Any) -> Any:
        """An operand of & or |, which floats do not support."""
        is_float = getattr(getattr(value, "dtype", None), "kind", "") == "f"
        return value.astype(np.int64) if is_float and np.all(value % 1 == 0) else value

    def transform(self, place: int, kind: type, /, *args: Any, **kwargs: Any) -> Any:
        """A stateful transform, such as `center` or `bs`, of the rows that have values."""
        if not args and "x" in kwargs:
            args = (kwargs.pop("x"),)
        if isinstance(kwargs.get("df"), int):
            check_size(len(self._index), kwargs["df"], f"a spline with df={kwargs['df']}")
        arrays = {i: np.asarray(arg) for i, arg in enumerate(args) if self._has_rows(arg)}
        known = np.ones(len(self._index), dtype=bool)
        for array in arrays.values():
            known &= ~pd.isna(array).reshape(len(known), -1).any(axis=1)

        def on(rows: Array) -> list[Any]:
            return [_finite(arrays[i][rows]) if i in arrays else a for i, a in enumerate(args)]

        if self._sample is not None:
            self._memory[place] = kind()
            self._memory[place].memorize_chunk(*on(known & self._sample), **kwargs)
            self._memory[place].memorize_finish()
        if 0 in arrays and arrays[0].dtype.kind in "iuf":
            known = self._within_domain(self._memory[place], arrays[0], known)
        if not known.any():
            return np.full(len(known), np.nan)
        result = np.asarray(self._memory[place].transform(*on(known), **kwargs))
        if not known.all():
            result = pd.api.extensions.take(
                result, np.where(known, known.cumsum() - 1, -1), 0, True
            )
        return pd.Series(result, self._index) if result.ndim == 1 else result

    def _within_domain(self, transform: Any, values: Array, known: Array) -> Array:
        """Rows that are not in the sample may be infinite or beyond the knots; others may not."""
        low, high = domain(transform)
        needed = known if self._sample is None else known & self._sample
        values = values.reshape(len(known), -1)
        if (outside := ((values < low) | (values > high)) & needed[:, None]).any():
            raise ValueError(
                f"the value {values[outside][0].item()!r} is outside the spline's knots, {low!r} "
                f"to {high!r}. Widen them with lower_bound= and upper_bound=, or use cr()"
            )
        return needed | known & (np.isfinite(values) & (low <= values) & (values <= high)).all(1)


def _finite(values: Array) -> Array:
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise ValueError("its argument has infinite values")
    return values.astype(float) if values.dtype.kind == "b" else values
