"""Which rows are in the sample, and every factor's values there."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from modelavg._typing import Array
from modelavg.design.evaluator import learn
from modelavg.design.expression import Expression
from modelavg.design.extras import EVENT, OFFSETS, WEIGHTS, ExtraNumbers
from modelavg.design.factors import numeric_response
from modelavg.design.frames import Variables
from modelavg.design.inputs import BoundInputs
from modelavg.design.probes import readings
from modelavg.design.values import Values
from modelavg.exceptions import DataWarning, check_choice, listing, warn

#: The most values, rows times variables, that repeating may make: 400 MB.
MAX_REPEATED = 5 * 10**7

#: Each factor as it was fitted, and its values, by its code. An extra column is there too, by
#: its role and an equals sign.
Evaluated = dict[str, tuple[Expression, Values]]


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def choose_sample(
    inputs: BoundInputs, response: str, missing: str
) -> tuple[Array, Evaluated, list[str]]:
    """The mask of the sample's rows, the factors on all the rows, and notes on what was dropped.

    Rows with a missing value or no weight are dropped. Transforms learn from those that remain.
    """
    data = inputs.data
    check_choice("missing", missing, ("drop", "raise"))
    expressions = inputs.expressions | {
        f"{extra.role}=": extra.expression for extra in inputs.numbers
    }
    required = [name for expression in expressions.values() for name in expression.required]
    required += [name for labels in inputs.labels for name in labels.columns]
    used = np.ones(len(data), dtype=bool)
    notes = inputs.binder.notes + _drop_unreached(used, inputs.binder.unreached, required)
    masks = {str(name): data.missing([name]) & used for name in dict.fromkeys(required)}
    notes += drop_missing(used, masks, missing)
    for extra in inputs.numbers:
        notes += _drop_weightless(used, extra, data)
    evaluated = {key: learn(expression, data, used) for key, expression in expressions.items()}
    later = _drop_undefined(used, evaluated, data, missing)
    if later := later + _drop_excluded(used, inputs, response, evaluated[response][1]):
        evaluated |= {key: learn(e, data, used) for key, (e, _) in evaluated.items() if e.memory}
        notes += later + _drop_undefined(used, evaluated, data, missing)
    _check_outcome_is_not_read(evaluated, response, data)
    for expression, values in evaluated.values():
        code = expression.code
        check_finite(code, values.infinite() & used, data)
        if expression.filled and (count := int((data.missing(expression.filled) & used).sum())):
            notes.append(f"{code!r} gives a value to {_rows(count)} with missing values.")
    return used, evaluated, notes


def _check_outcome_is_not_read(evaluated: Evaluated, response: str, data: Variables) -> None:
    """Refuse a term or an offset that reads all that is new in its row's response, or event.

    So the baseline may stand beside a change, in `I(after - before) ~ before`.
    """
    outcomes = [evaluated[key][0] for key in (response, f"{EVENT}=") if key in evaluated]
    terms = [
        expression
        for key, (expression, _) in evaluated.items()
        if key != response and (not key.endswith("=") or key[:-1] in OFFSETS)
    ]
    remedy = "Remove the term, or use an earlier value, as lag() gives."
    if len(outcomes) > 1:
        remedy = (
            "For an effect that changes with time, split each row into spells, give their starts "
            "as Cox(..., entry='start'), and use the start in the term."
        )
    for outcome in outcomes:
        columns = outcome.variables
        if not (suspects := [term for term in terms if not columns.isdisjoint(term.variables)]):
            continue
        read = readings(outcome, data, columns)
        latest = {reading for reading in read if reading[1] == min(back for _, back in read)}
        for term in suspects:
            if latest and latest <= readings(term, data, columns):
                raise ValueError(
                    f"{term.code!r} reads its own row's outcome, {outcome.code!r}, so it would "
                    f"explain the response by itself. {remedy}"
                )


def _drop_unreached(
    used: Array, unreached: dict[Hashable, Array], required: list[Hashable]
) -> list[str]:
    """Drop the rows that a lag has nothing for. No value is missing there, so this never raises."""
    names = [name for name, mask in unreached.items() if name in required and mask.any()]
    for name in names:
        used &= ~unreached[name]
    if not used.any():
        raise ValueError(
            f"No rows are left: none has the earlier period for all of {listing(names)}. Use "
            "shorter lags, and check that the times are evenly spaced within each unit."
        )
    dropped = _rows(int((~used).sum()))
    return (
        [f"Dropped {dropped} without an earlier period for {listing(names, 4)}."] if names else []
    )


def drop_missing(used: Array, masks: dict[str, Array], missing: str) -> list[str]:
    gaps = {name: mask for name, mask in masks.items() if mask.any()}
    if not gaps:
        return []
    before = int(used.sum())
    for mask in gaps.values():
        used &= ~mask
    dropped = _rows(before - int(used.sum()))
    worst = sorted(gaps, key=lambda name: -gaps[name].sum())
    if missing == "raise":
        raise ValueError(
            f"There are missing values in {listing(worst, 20)} ({dropped}). Fill them in, or "
            "pass missing='drop'."
        )
    if not used.any():
        raise ValueError(
            f"No rows are left: each has a missing value in {listing(worst)}. Leave out the "
            f"emptiest columns: {worst[0]!r} lacks {gaps[worst[0]].sum():,} of {len(used):,} "
            "values."
        )
    return [f"Dropped {dropped} with missing values in {listing(gaps)}."]


def _drop_weightless(used: Array, extra: ExtraNumbers, data: Variables) -> list[str]:
    vector = extra.checked(learn(extra.expression, data, used)[1], used, data)
    if extra.role not in WEIGHTS or not (zero := used & (vector == 0)).any():
        return []
    used &= ~zero
    if not used.any():
        raise ValueError(f"No rows are left: {extra} is zero in all. Some must be positive.")
    return [f"Dropped {_rows(int(zero.sum()))} with zero {extra.role.removeprefix('sample_')}."]


def _drop_undefined(used: Array, evaluated: Evaluated, data: Variables, missing: str) -> list[str]:
    """Drop the rows where a factor came out missing although its required columns were not."""
    notes = []
    for expression, values in evaluated.values():
        code = expression.code
        if expression.source is None or not (lost := values.missing() & used).any():
            continue
        incomplete = data.missing(expression.columns.values())
        notes += drop_missing(used, {code: lost & incomplete}, missing)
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


def _drop_excluded(used: Array, inputs: BoundInputs, response: str, values: Values) -> list[str]:
    notes: list[str] = []
    if not (absorbed := [each for each in inputs.labels if each.role in inputs.extra.absorbed]):
        return notes
    codes = np.column_stack([labels.read(inputs.data).data for labels in absorbed])
    endog = np.zeros(len(used))
    endog[used] = numeric_response(response, values, used, None)
    for reason, find in inputs.extra.exclusions.items():
        if (excluded := find(codes[used], endog[used])).all():
            raise ValueError(f"No rows are left: the data have only rows {reason}.")
        if excluded.any():
            used[np.flatnonzero(used)[excluded]] = False
            notes.append(f"Dropped {_rows(int(excluded.sum()))} {reason}.")
    return notes


def check_finite(code: str, infinite: Array, data: Variables) -> None:
    """Refuse a term that is infinite in the marked rows."""
    if infinite.any():
        raise ValueError(
            f"{code!r} is infinite in {_rows(int(infinite.sum()))} of {data.place}, first in "
            f"{data.first_row(infinite)}. Remove such rows, set the values to NaN, or change "
            "the term: log(0) and division by zero are the usual causes."
        )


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
