"""The steps from bound inputs to a design, which every constructor shares."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from modelavg.design.coding import code_formulas
from modelavg.design.design import Design, Listing, Rows
from modelavg.design.encoder import FrameEncoder, Regressors
from modelavg.design.extras import row_fields
from modelavg.design.factors import fit_factor
from modelavg.design.formula import Formula
from modelavg.design.frequency import repeat_rows
from modelavg.design.inputs import BoundInputs
from modelavg.design.limits import check_magnitudes
from modelavg.design.response import categorical_response, numeric_response
from modelavg.design.sample import choose_sample
from modelavg.design.values import Values


def assemble(
    inputs: BoundInputs, formulas: list[Formula], missing: str, names: tuple[str, ...] | None = None
) -> Design:
    """Choose the sample and code it. With `names`, the design lists the formulas."""
    data, response = inputs.data, formulas[0].response
    inputs.binder.check_order([f"{group.role}={group.name!r}" for group in inputs.labels])
    frequency, repeated = None, list[str]()
    if inputs.weight_type == "frequency":
        frequency, repeated = repeat_rows(inputs, missing)
    used, evaluated, notes = choose_sample(inputs, response, missing)
    positions = np.flatnonzero(used)
    rows = slice(None) if used.all() else positions

    vectors, numbers, labels = {}, [], []
    for extra in inputs.numbers:
        expression, value = evaluated[f"{extra.role}="]
        vector = extra.checked(value, used, data)
        vectors[extra.role] = vector[rows]
        numbers.append((extra, fit_factor(expression, Values(vector[:, None]), data, used)[0]))
    for group in inputs.labels:
        value, more = group.fit(data, used)
        vectors[group.role], notes = value.data[rows], notes + more
        labels.append((group, value.levels or ()))

    value = evaluated[response][1]
    if inputs.extra.categorical_response:
        outcome, more = categorical_response(response, value, used, inputs.extra.response_levels)
        notes += more
    else:
        outcome = Values(numeric_response(response, value, used, vectors.get("trials")))

    factors, values = {}, {}
    every = [*formulas, *inputs.equations.values()]
    for code in dict.fromkeys(code for formula in every for code in formula.factors):
        factors[code], values[code], more = fit_factor(*evaluated[code], data, used)
        notes += more
    index, source = data.index[rows].copy(), data.select(inputs.variables)
    fields = row_fields(vectors)
    given = inputs.binder.given_rows(source)

    def design_of(
        listed: list[Formula], names: tuple[str, ...] | None
    ) -> tuple[Design, Regressors]:
        coded = code_formulas(listed, factors, len(index))
        own = {code: factors[code] for formula in listed for code in formula.factors}
        regressors = Regressors(own, coded.columns, coded.factors)
        exog = regressors.matrix(values, rows, len(index))
        columns = tuple(column.name for column in coded.columns)
        check_magnitudes(response, outcome.data, columns, exog)
        design = Design(
            response,
            outcome.data,
            Rows(exog, index, fields["weight"]),
            columns,
            coded.terms,
            coded.intercept,
            FrameEncoder(regressors, given=given),
            used,
            source,
            positions,
            tuple(coded.notes),
            None if names is None else Listing(names, coded.term_masks, coded.column_masks),
            rounding=regressors.rounding(),
        )
        return design, regressors

    design, regressors = design_of(formulas, names)
    equations, needed = {}, {}
    for role, formula in inputs.equations.items():
        equation, own = design_of([formula], None)
        equations[role] = replace(equation, formula=inputs.extra.formulas[role])
        if role not in inputs.extra.fit_only:
            needed[role] = own
    matrices = {role: equation.sample.exog for role, equation in equations.items()}
    return replace(
        design,
        sample=replace(design.sample, **fields, equations=matrices),
        encoder=FrameEncoder(regressors, numbers, labels, needed, given),
        notes=(*repeated, *notes, *design.notes),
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
        reads_in_order=any(expression.ordered for expression, _ in evaluated.values()),
        response_levels=outcome.levels,
        response_ordered=outcome.ordered,
    )
