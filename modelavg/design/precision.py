"""How finely numbers were stored. `read_stata` and many other readers give single precision."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from modelavg._typing import Array

#: The error that a few operations in single precision leave in a number, as a share of it.
SINGLE = 2 * float(np.finfo(np.float32).eps)


def is_single(values: Array) -> bool:
    """Whether the numbers were rounded to single precision, whatever their type is now.

    They all fit in it, and some need its last bits. Years and halves do not, and are exact.
    """
    if values.dtype.kind != "f" or not values.size:
        return False
    if (math.frexp(values.item(0))[0] * 2**24) % 1 > 0:  # settles most columns at once
        return False
    with np.errstate(over="ignore", under="ignore"):
        single = values.astype(np.float32, copy=False)
    if single is not values and not np.array_equal(single, values, equal_nan=True):
        return False
    return bool(((single.view(np.uint32) & 0b1111 > 0) & (single == single)).any())


class Precision(NamedTuple):
    """The error that a column has from variables in single precision."""

    #: As a share of its size.
    error: float = 0.0
    variables: frozenset[Hashable] = frozenset()

    @classmethod
    def of(cls, values: Array, inputs: Mapping[Hashable, Any]) -> Precision:
        """That of the `values` which were computed from `inputs`.

        A transform such as `center` keeps the error relative to the spread, not to the size.
        """
        arrays = {name: np.asarray(column) for name, column in inputs.items()}
        if not (single := {name: array for name, array in arrays.items() if is_single(array)}):
            return cls()
        spreads = [spread for array in single.values() if (spread := _relative_spread(array))]
        growth = _relative_spread(values) / min(spreads, default=1.0)
        return cls(SINGLE * max(growth, 1.0), frozenset(single))

    @classmethod
    def of_product(cls, parts: Iterable[Precision]) -> Precision:
        """That of an interaction."""
        errors, variables = zip(cls(), *parts)
        return cls(sum(errors), frozenset().union(*variables))


EXACT = Precision()


def _relative_spread(values: Array) -> float:
    finite = values[np.isfinite(values)].astype(float)
    return float(finite.std() / np.sqrt(np.mean(finite**2))) if finite.any() else 0.0
