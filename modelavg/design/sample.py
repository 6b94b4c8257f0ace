"""Which rows are in the sample, and every factor's values there."""

from __future__ import annotations

import numpy as np

from modelavg._typing import Array
from modelavg.design.expression import Expression
from modelavg.design.extras import ExtraColumn
from modelavg.design.frames import Variables
from modelavg.design.values import Values, learn
from modelavg.exceptions import DataWarning, check_choice, listing, warn

#: Each factor as it was fitted, and its values, by its code.
Evaluated = dict[str, tuple[Expression, Values]]


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def choose_sample(
    data: Variables, expressions: list[Expression], extras: dict[ExtraColumn, Array], missing: str
) -> tuple[Array, Evaluated, list[str]]:
    """The mask of the sample's rows, the factors on all the rows, and notes on what was dropped.

    Rows with a missing value or no weight are dropped. Transforms learn from those that remain.
    """
    check_choice("missing", missing, ("drop", "raise"))
    if not len(data):
        raise ValueError("The data have no rows. Check the filter or the file they came from.")
    required = dict.fromkeys(name for expression in expressions for name in expression.required)
    masks = {str(name): data.missing([name]) for name in required}
    masks |= {extra.column or extra.argument: np.isnan(values) for extra, values in extras.items()}
    used = np.ones(len(data), dtype=bool)
    notes = _drop_missing(used, masks, missing) + _drop_weightless(used, extras, data)
    evaluated = {e.code: learn(e, data, used) for e in expressions}
    if later := _drop_undefined(used, evaluated, data, missing):
        evaluated |= {e.code: learn(e, data, used) for e, _ in evaluated.values() if e.memory}
        notes += later + _drop_undefined(used, evaluated, data, missing)
    for code, (expression, values) in evaluated.items():
        check_finite(code, values.infinite() & used, data)
        if expression.filled and (count := int((data.missing(expression.filled) & used).sum())):
            notes.append(f"{code!r} gives a value to {_rows(count)} with missing values.")
    return used, evaluated, notes


def _drop_missing(used: Array, masks: dict[str, Array], missing: str) -> list[str]:
    found = {name: mask for name, mask in masks.items() if mask.any()}
    if not found:
        return []
    before = int(used.sum())
    for mask in found.values():
        used &= ~mask
    dropped = _rows(before - int(used.sum()))
    worst = sorted(found, key=lambda name: -found[name].sum())
    if missing == "raise":
        raise ValueError(
            f"There are missing values in {listing(worst, 20)} ({dropped}). Fill them in, or "
            "pass missing='drop'."
        )
    if not used.any():
        raise ValueError(
            f"No rows are left: each has a missing value in {listing(worst)}. Leave out the "
            f"emptiest columns: {worst[0]!r} lacks {found[worst[0]].sum():,} of {len(used):,} "
            "values."
        )
    return [f"Dropped {dropped} with missing values in {listing(found)}."]


def _drop_weightless(used: Array, extras: dict[ExtraColumn, Array], data: Variables) -> list[str]:
    notes = []
    for extra, values in extras.items():
        extra.check(values, used, data)
        if extra.argument != "offset" and (zero := used & (values == 0)).any():
            used &= ~zero
            notes.append(f"Dropped {_rows(int(zero.sum()))} with zero {extra.field}.")
            if not used.any():
                raise ValueError(
                    f"No rows are left: {extra} is zero in all. Some must be positive."
                )
    return notes


def _drop_undefined(used: Array, evaluated: Evaluated, data: Variables, missing: str) -> list[str]:
    """Drop the rows where a factor came out missing although its required columns were not."""
    notes = []
    for code, (expression, values) in evaluated.items():
        if expression.source is None or not (lost := values.missing() & used).any():
            continue
        notes += _drop_missing(
            used, {code: lost & data.missing(expression.columns.values())}, missing
        )
        if not (lost := lost & used).any():
            continue
        used &= ~lost
        fact = f"{code!r} is not defined (NaN) in {_rows(int(lost.sum()))}"
        fact += f", first in {data.first_row(lost)}"
        if missing == "raise" or not used.any():
            remedy = "or pass missing='drop'" if used.any() else "since no rows are left"
            raise ValueError(f"{fact}. Change the term or the data, {remedy}.")
        notes.append(warn(f"{fact}. Such rows were dropped.", DataWarning))
    return notes


def check_finite(code: str, infinite: Array, data: Variables) -> None:
    """Refuse a term that is infinite in the marked rows."""
    if infinite.any():
        raise ValueError(
            f"{code!r} is infinite in {_rows(int(infinite.sum()))} of {data.place}, first in "
            f"{data.first_row(infinite)}. Remove such rows, set the values to NaN, or change "
            "the term: log(0) and division by zero are the usual causes."
        )
