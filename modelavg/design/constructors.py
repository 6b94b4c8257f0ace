"""From formulas and data to a design."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.design.coding import code_formulas
from modelavg.design.design import Design, Listing, Rows
from modelavg.design.encoder import FrameEncoder
from modelavg.design.expression import Expression, bind
from modelavg.design.extras import ExtraColumn, read_extras
from modelavg.design.factors import fit_factor
from modelavg.design.formula import Formula, Parser
from modelavg.design.frames import Variables, as_frame
from modelavg.design.hints import unquoted_column
from modelavg.design.missing import find_missing_policy
from modelavg.design.sample import choose_sample
from modelavg.design.spelling import quote
from modelavg.design.values import Values, as_numbers


def from_formula(formula: str, data: Any, **options: Any) -> Design:
    """The design of one formula. The options are those of `_from_texts`."""
    return replace(_from_texts([formula], None, data, **options), formula=formula)


def from_formulas(formulas: Iterable[str] | Mapping[Any, str], data: Any, **options: Any) -> Design:
    """The union of several formulas on one sample, with a listing of what each one holds."""
    if isinstance(formulas, str | set) or not isinstance(formulas, Iterable):
        raise TypeError(
            f"formulas must be a list of formulas or a dict from name to formula, not "
            f"{formulas!r:.80}. For one formula, use from_formula."
        )
    typed = dict(formulas) if isinstance(formulas, Mapping) else tuple(formulas)
    texts, labels = (
        list(typed.values() if isinstance(typed, dict) else typed),
        tuple(map(str, typed)),
    )
    if not texts:
        raise ValueError("formulas is empty. List at least one formula.")
    if isinstance(typed, dict) and len(set(labels)) < len(labels):
        raise ValueError(f"The names of the formulas must differ as text, unlike {list(typed)}.")
    return replace(_from_texts(texts, labels, data, **options), formula=typed)


def _from_texts(
    texts: list[str],
    labels: tuple[str, ...] | None,
    frame: Any,
    *,
    missing: str = "drop",
    environment: Any = None,
    **given: Any,
) -> Design:
    """`environment` comes from `capture`, and `given` holds the arguments of `read_extras`."""
    data = Variables(as_frame(frame))
    extras = read_extras(data, **given)

    def dot(response: str) -> list[str]:
        taken = {*bind(response, data, environment).columns.values(), *(e.column for e in extras)}
        return [quote(column) for column in data.frame if column not in taken]

    parser, formulas, expressions = Parser(dot), [], {}
    for text in texts:
        try:
            formulas.append(formula := parser.parse(text))
            for code in [formula.response, *(code for term in formula.terms for code in term)]:
                if code not in expressions:
                    expressions[code] = find_missing_policy(bind(code, data, environment), data)
            for (
                code
            ) in formula.unmatched:  # a misspelt name after a minus would leave its column in
                bind(code, data, environment)
        except ValueError as error:  # a name that needs Q() fails in many ways, with one remedy
            raise ValueError(f"{unquoted_column(text, data.names)} {error}".strip()) from None
    _check_comparable(formulas, labels or ())
    return assemble(data, formulas, expressions, extras, missing, labels)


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
    data: Variables,
    formulas: list[Formula],
    expressions: dict[str, Expression],
    extras: dict[ExtraColumn, Array],
    missing: str,
    labels: tuple[str, ...] | None = None,
) -> Design:
    """Choose the sample and code it. With `labels`, the design lists the formulas."""
    used, evaluated, notes = choose_sample(data, list(expressions.values()), extras, missing)
    vectors = {extra.field: vector[used] for extra, vector in extras.items()}
    response, factors, values = formulas[0].response, {}, {}
    endog = _response(response, evaluated.pop(response)[1], used, vectors.get("trials"))
    for code, (expression, value) in evaluated.items():
        factors[code], values[code], more = fit_factor(expression, value, data, used)
        notes += more
    coded = code_formulas(formulas, factors, len(endog))
    encoder = FrameEncoder(factors, coded.columns, coded.factors, tuple(extras))
    rows = slice(None) if used.all() else np.flatnonzero(used)
    names = {name for expression in expressions.values() for name in expression.columns.values()}
    return Design(
        response,
        endog,
        Rows(encoder.matrix(values, rows, len(endog)), data.index[rows].copy(), **vectors),
        tuple(column.name for column in coded.columns),
        coded.terms,
        coded.intercept,
        encoder,
        used,
        data.select(names | {extra.column for extra in extras}),
        np.flatnonzero(used),
        tuple(notes + coded.notes),
        None if labels is None else Listing(labels, coded.term_masks, coded.column_masks),
    )


def _response(code: str, values: Values, used: Array, trials: Array | None) -> Array:
    remedy = ""
    if values.levels is not None:
        values = values.relabel(seen := values.seen(used))
        column = code[2:-1] if values.origin == "C" else code
        remedy = f"For a yes-or-no response, write I({column} == {seen[-1]!r})."
    matrix = as_numbers(values, code, remedy).data
    if matrix.shape[1] != 1:
        raise ValueError(
            f"The response {code!r} has {matrix.shape[1]} columns, and must have one. "
            "For a binomial, give the successes and pass trials=."
        )
    endog = matrix[:, 0][used].astype(float, copy=False)
    name, shares = (code, endog) if trials is None else (f"{code} / trials", endog / trials)
    if shares.min() == shares.max():
        where = "the only row" if len(endog) == 1 else f"all {len(endog):,} rows"
        raise ValueError(
            f"The response {name!r} is constant: it is {shares[0]:g} in {where} of the sample, "
            "so there is nothing to explain. Check the column, and the rows that were dropped."
        )
    return endog
