"""The largest designs accepted. Each limit is checked before the memory is asked for."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from modelavg._typing import Array

MAX_TERMS = 5_000
MAX_COLUMNS = 10_000
#: 4 GB as floats.
MAX_CELLS = 5 * 10**8
#: Products formed while a formula is expanded, repeats included.
MAX_PRODUCTS = 250_000
#: Coding an interaction visits every subset of its categorical factors.
MAX_CROSSED = 10
#: The square of a number this far from 1 is near the end of what a float holds.
MAX_MAGNITUDE = 1e152


def check_terms(count: int) -> None:
    """Refuse too many terms."""
    if count > MAX_TERMS:
        raise ValueError(
            f"The model has at least {count:,} terms, and the limit is {MAX_TERMS:,}. "
            "Use fewer variables, or interactions of lower order."
        )


def check_size(rows: int, columns: int, widest: str) -> None:
    """Refuse too large a design; `widest` names the term with the most columns."""
    remedy = (
        f"The widest term is {widest!r}. If it holds fixed effects, pass its column as absorb=. "
        "Otherwise use fewer terms, or merge levels"
    )
    if columns > MAX_COLUMNS:
        raise ValueError(
            f"The design would have at least {columns:,} columns, and the limit is "
            f"{MAX_COLUMNS:,}. {remedy}."
        )
    if rows * columns > MAX_CELLS:
        raise ValueError(
            f"The design would have {rows:,} rows by {columns:,} columns, and the limit is "
            f"{MAX_CELLS:,} cells. {remedy}, or use fewer rows."
        )


def empty_design(rows: int, columns: int) -> Array:
    """Room for a design that is within the limits, which a small machine may still lack."""
    try:
        return np.empty((rows, columns), order="F")
    except MemoryError:
        raise ValueError(
            f"The design of {rows:,} rows by {columns:,} columns needs "
            f"{8e-9 * rows * columns:.2g} GB, which is not free. Use fewer terms, levels or rows."
        ) from None


def check_magnitudes(response: str, endog: Array, names: Sequence[str], exog: Array) -> None:
    """Refuse units in which a sum of squares or a coefficient's variance cannot be stored."""
    # A few rows show that most columns are of an ordinary size.
    sizes = abs(exog[:: len(exog) // 64 + 1]).max(axis=0, initial=0)
    for column in np.flatnonzero(sizes < 1e-50):
        sizes[column] = abs(exog[:, column]).max()
    size = float(abs(endog).max())
    for name, largest in [(response, size), *zip(names, sizes.tolist())]:
        if 0 < largest < 1 / MAX_MAGNITUDE:
            raise ValueError(
                f"{name!r} holds values too small to square, of at most {largest:.3g}. Rescale it."
            )
    for name, largest in zip(names, sizes.tolist()):
        if largest and not 1 / MAX_MAGNITUDE < size / largest < MAX_MAGNITUDE:
            raise ValueError(
                f"The response is about {size:.3g} and {name!r} about {largest:.3g}, so its "
                "coefficient is too large or too small to square. Rescale them."
            )
