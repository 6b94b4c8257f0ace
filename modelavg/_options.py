"""The base of the small frozen objects that carry options, and the options that many calls take."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from modelavg.exceptions import check_count
from modelavg.numerics.workers import Workers


class Option:
    """Has a `repr` that rebuilds it, showing only what differs from the defaults."""

    def _set(self, name: str, value: object) -> None:
        """Store a checked copy of an argument, so that the caller cannot change it later."""
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        this: Any = self
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(this))
        shown = [
            f"{field.name}={value.item() if isinstance(value, np.generic) else value!r}"
            for field, value in values
            if not _is_default(value, field.default)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


def _is_default(value: Any, default: Any) -> bool:
    if default is None or default is dataclasses.MISSING:  # the value may be an array
        return value is default
    return bool(value == default)


def read_rng(rng: Any) -> int:
    """One seed, from which every stream of a call is derived."""
    if rng is None or isinstance(rng, np.random.Generator | np.random.SeedSequence):
        return int(np.random.default_rng(rng).integers(2**63))
    try:
        check_count("rng", rng, 0)
    except TypeError:
        raise TypeError(f"rng must be a seed, a NumPy Generator or None, not {rng!r}.") from None
    return int(rng)


def read_workers(n_jobs: Any, progress: Any) -> Workers:
    check_count("n_jobs", n_jobs, -(2**16))
    if n_jobs == 0:
        raise ValueError("n_jobs must not be 0. Give a number of processes, or -1 for all cores.")
    if not isinstance(progress, bool) and progress != "auto":
        raise ValueError(f"progress must be True, False or 'auto', not {progress!r}.")
    return Workers(int(n_jobs), progress)
