"""The steps from bound factors to a design, which every constructor shares."""

from __future__ import annotations

import numpy as np

from modelavg._typing import Array
from modelavg.design.coding import Coder
from modelavg.design.encoder import FrameEncoder
from modelavg.design.expression import Expression
from modelavg.design.extras import Extra, in_order, named_columns
from modelavg.design.factors import fix_factor
from modelavg.design.formula import Formula
from modelavg.design.frames import Table
from modelavg.design.layout import lay_out
from modelavg.design.record import Design, Listing, Rows
from modelavg.design.sample import choose_sample
from modelavg.design.spelling import Speller
from modelavg.design.values import Values, as_numbers


def assemble(
    table: Table,
    formulas: list[Formula],
    expressions: dict[str, Expression],
    extras: dict[Extra, Array],
    missing: str,
    labels: tuple[str, ...] | None = None,
) -> Design:
    """Choose the sample and code it. With `labels`, the design lists the formulas."""
    sample = choose_sample(table, list(expressions.values()), extras, missing)
    used, values, notes = sample.used, dict(sample.values), list(sample.notes)
    vectors = {extra: vector[used] for extra, vector in extras.items()}
    response = formulas[0].response
    endog = _response(response, values.pop(response), used)
    _check_varies(response, endog, in_order(vectors)[-1])
    factors = {}
    for code in values:
        factors[code], values[code], more = fix_factor(expressions[code], values[code], table, used)
        notes += more
    coder = Coder(factors, len(endog))
    layout = lay_out(formulas, coder, len(endog))
    speller = Speller(layout.factors)
    encoder = FrameEncoder(factors, layout.columns, coder.contrasts, tuple(extras), speller)
    complete = len(endog) == len(table)
    exog = encoder.fill(values, table, None if complete else used)
    names = {name for expression in expressions.values() for name in expression.columns.values()}
    return Design(
        response,
        endog,
        Rows(exog, table.index.copy() if complete else table.index[used], *in_order(vectors)),
        tuple(column.name for column in layout.columns),
        layout.terms,
        layout.intercept,
        encoder,
        used,
        table.select(names | named_columns(extras)),
        np.flatnonzero(used),
        tuple(notes + layout.notes),
        None if labels is None else Listing(labels, layout.term_masks, layout.column_masks),
    )


def _response(code: str, values: Values, used: Array) -> Array:
    remedy = ""
    if values.levels is not None:
        seen = values.seen(used)
        values = values.relabel(seen, used)[0]
        column = code[2:-1] if values.origin == "C" else code
        remedy = (
            f"For a yes-or-no response, write I({column} == {seen[-1]!r}); otherwise convert "
            "it to numbers."
        )
    values = as_numbers(values, code, remedy)
    if values.data.shape[1] != 1:
        raise ValueError(
            f"The response {code!r} has {values.data.shape[1]} columns, and must have one. "
            "For a binomial, give the successes and pass trials=."
        )
    return values.data[:, 0][used].astype(float, copy=False)


def _check_varies(code: str, endog: Array, trials: Array | None) -> None:
    shares = endog if trials is None else endog / trials
    if shares.min() == shares.max():
        what = code if trials is None else f"{code} / trials"
        where = "the only row" if len(endog) == 1 else f"all {len(endog):,} rows"
        raise ValueError(
            f"The response {what!r} is constant: it is {shares[0]:g} in {where} of the sample, "
            "so there is nothing to explain. Check the column, and the rows that were dropped."
        )
