"""From formulas and data to a design."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.design.coding import code_formulas
from modelavg.design.design import Design, Listing
from modelavg.design.encoder import Encoder, RightHandSide, Rows
from modelavg.design.extras import ExtraLabels, ExtraNumbers, row_fields
from modelavg.design.factors import Factor, categorical_response, fit_factor, numeric_response
from modelavg.design.formula import Formula
from modelavg.design.frames import Variables, as_frame
from modelavg.design.inputs import BoundInputs
from modelavg.design.limits import check_magnitudes
from modelavg.design.mixed_terms import fixed_part
from modelavg.design.sample import Evaluated, choose_sample, repeat_rows
from modelavg.design.source import SourceColumns
from modelavg.design.values import Values

#: From a design of so many numbers, it is worth the time not to hold a variable twice.
_LARGE = 2**20


def from_formula(formula: str, data: Any, **options: Any) -> Design:
    """The design of one formula. The options are those of `BoundInputs`, and `missing`."""
    return replace(_from_texts([formula], None, data, **options), formula=formula)


def from_formulas(formulas: Iterable[str] | Mapping[Any, str], data: Any, **options: Any) -> Design:
    """The union of several formulas on one sample, with a listing of what each one holds."""
    if isinstance(formulas, str | set) or not isinstance(formulas, Iterable):
        raise TypeError(
            f"formulas must be a list of formulas or a dict from name to formula, not "
            f"{formulas!r:.80}. For one formula, use from_formula."
        )
    typed = dict(formulas) if isinstance(formulas, Mapping) else tuple(formulas)
    texts = list(typed.values() if isinstance(typed, dict) else typed)
    labels = tuple(map(str, typed))
    if not texts:
        raise ValueError("formulas is empty. List at least one formula.")
    if isinstance(typed, dict) and len(set(labels)) < len(labels):
        raise ValueError(f"The names of the formulas must differ as text, unlike {list(typed)}.")
    return replace(_from_texts(texts, labels, data, **options), formula=typed)


def _from_texts(
    texts: list[str], labels: tuple[str, ...] | None, data: Any, missing: str = "drop", **given: Any
) -> Design:
    texts = [fixed_part(text) for text in texts]
    inputs = BoundInputs(Variables(as_frame(data)), **given)
    if inputs.extra.formulas:
        inputs.read_equations(inputs.response_of(texts[0]))
    formulas = [inputs.read(text) for text in texts]
    _check_comparable(formulas, labels or ())
    return assemble(inputs, formulas, missing, labels)


def _check_comparable(formulas: list[Formula], labels: tuple[str, ...]) -> None:
    seen: dict[Hashable, str] = {}
    for formula, label in zip(formulas, labels):
        if formula.response != formulas[0].response:
            raise ValueError(
                f"The formulas have different responses: {formulas[0].response!r} in "
                f"{labels[0]!r} and {formula.response!r} in {label!r}. Use one response in all."
            )
        if (model := (frozenset(formula.terms), formula.intercept)) in seen:
            raise ValueError(
                f"The same model is listed twice, as {seen[model]!r} and {label!r}, which would "
                "double its weight. Remove one."
            )
        seen[model] = label


def assemble(
    inputs: BoundInputs, formulas: list[Formula], missing: str, names: tuple[str, ...] | None = None
) -> Design:
    """Choose the sample and code it. With `names`, the design lists the formulas."""
    data, response = inputs.data, formulas[0].response
    inputs.binder.check_order({group.role: group.name for group in inputs.labels})
    notes: list[str] = []
    frequency = None
    if inputs.weight_type == "frequency":
        frequency, notes = repeat_rows(inputs, missing)
    used, evaluated, dropped = choose_sample(inputs, response, missing)
    notes += dropped
    in_order = [code for code, (expression, _) in evaluated.items() if expression.ordered]
    if in_order and frequency is not None:
        raise ValueError(
            f"Frequency weights repeat rows, so {in_order[0]!r} would read a row's own copies. "
            "Compute it as a column of the data."
        )
    rows = slice(None) if used.all() else np.flatnonzero(used)
    vectors, numbers, labels = _fit_extras(inputs, evaluated, used, notes)
    fields = row_fields({role: vector[rows] for role, vector in vectors.items()})
    outcome = evaluated[response][1]
    if inputs.extra.categorical_response:
        outcome, more = categorical_response(response, outcome, used, inputs.extra.response_levels)
        notes += more
    else:
        outcome = Values(numeric_response(response, outcome, used, fields["trials"]))

    factors, values = {}, {}
    every = [*formulas, *inputs.equations.values()]
    for code in dict.fromkeys(code for formula in every for code in formula.factors):
        factors[code], values[code], more = fit_factor(*evaluated[code], data, used)
        inputs.binder.check_not_stacked(code, evaluated[code][1])
        notes += more
    index, raw = data.index[rows].copy(), data.select(inputs.variables)
    given = inputs.binder.given_rows(raw)

    def design_of(listed: list[Formula], names: tuple[str, ...] | None) -> Design:
        coded = code_formulas(listed, factors, len(index))
        in_use = {code: factors[code] for formula in listed for code in formula.factors}
        side = RightHandSide(in_use, coded.columns, coded.factors)
        exog = side.matrix(values, rows, len(index))
        columns = tuple(column.name for column in coded.columns)
        check_magnitudes(response, outcome.data, columns, exog)
        return Design(
            response,
            outcome.data,
            Rows(exog, index, fields["weight"]),
            columns,
            coded.terms,
            coded.intercept,
            Encoder(side, given=given),
            used,
            SourceColumns.of(raw, used, dict(zip(columns, exog.T)) if exog.size >= _LARGE else {}),
            np.flatnonzero(used),
            tuple(coded.notes),
            None if names is None else Listing(names, coded.term_masks, coded.column_masks),
            rounding=side.rounding(),
        )

    design = design_of(formulas, names)
    equations = {
        role: replace(
            design_of([formula], None), formula=inputs.extra.formulas[role], source=design.source
        )
        for role, formula in inputs.equations.items()
    }
    matrices = {role: equation.sample.exog for role, equation in equations.items()}
    needed = [role for role in equations if role not in inputs.extra.fit_only]
    sides = {role: equations[role].encoder.regressors for role in needed}
    return replace(
        design,
        sample=replace(design.sample, **fields, equations=matrices),
        encoder=replace(design.encoder, numbers=numbers, labels=labels, equations=sides),
        notes=(*notes, *design.notes),
        weight_type=inputs.weight_type,
        frequency=frequency,
        levels={group.role: levels for group, levels in labels},
        dropped_levels={
            group.role: frozenset(() if used.all() else group.read(data).outside(levels))
            for group, levels in labels
        },
        absorbed=inputs.extra.absorbed,
        equations=equations,
        places=inputs.binder.places(used),
        ungrouped_lag=inputs.binder.ungrouped,
        reads_in_order=bool(in_order),
        response_levels=outcome.levels,
        response_ordered=outcome.ordered,
    )


def _fit_extras(
    inputs: BoundInputs, evaluated: Evaluated, used: Array, notes: list[str]
) -> tuple[dict[str, Array], list[tuple[ExtraNumbers, Factor]], list[tuple[ExtraLabels, Any]]]:
    """Each extra input's values by role, and what codes the numbers and labels of new rows."""
    data, vectors, numbers, labels = inputs.data, {}, [], []
    for extra in inputs.numbers:
        expression, values = evaluated[f"{extra.role}="]
        vectors[extra.role] = vector = extra.checked(values, used, data)
        numbers.append((extra, fit_factor(expression, Values(vector[:, None]), data, used)[0]))
    for group in inputs.labels:
        values, more = group.fit(data, used)
        vectors[group.role] = values.data
        labels.append((group, values.levels or ()))
        notes += more
    return vectors, numbers, labels
