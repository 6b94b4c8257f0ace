"""Designs from formulas."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from modelavg.design.assemble import assemble
from modelavg.design.expression import Expression, bind, columns_named
from modelavg.design.extras import named_columns, read_extras
from modelavg.design.formula import Formula, Parser
from modelavg.design.frames import Table, as_frame
from modelavg.design.hints import unquoted_column
from modelavg.design.record import Design
from modelavg.design.spelling import quote


def from_formula(
    formula: str,
    data: Any,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    missing: str = "drop",
    environment: Any = None,
) -> Design:
    """The design of one formula. `environment` comes from `capture`."""
    given = {"sample_weight": sample_weight, "offset": offset, "trials": trials}
    return replace(_build([formula], None, data, given, missing, environment), formula=formula)


def from_formulas(
    formulas: Iterable[str] | Mapping[Any, str],
    data: Any,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    trials: Any = None,
    missing: str = "drop",
    environment: Any = None,
) -> Design:
    """The union of several formulas on one sample, with a listing of what each one holds."""
    if isinstance(formulas, str | set) or not isinstance(formulas, Iterable):
        raise TypeError(
            f"formulas must be a list of formulas or a dict from name to formula, not "
            f"{formulas!r:.80}. For one formula, use from_formula."
        )
    texts = list(formulas.values() if isinstance(formulas, Mapping) else formulas)
    labels = tuple(map(str, formulas if isinstance(formulas, Mapping) else texts))
    if not texts:
        raise ValueError("formulas is empty. List at least one formula.")
    if isinstance(formulas, Mapping) and len(set(labels)) < len(labels):
        raise ValueError(f"The names of the formulas must differ as text, unlike {list(formulas)}.")
    given = {"sample_weight": sample_weight, "offset": offset, "trials": trials}
    typed = dict(formulas) if isinstance(formulas, Mapping) else tuple(texts)
    return replace(_build(texts, labels, data, given, missing, environment), formula=typed)


def _build(
    texts: list[str],
    labels: tuple[str, ...] | None,
    data: Any,
    given: dict[str, Any],
    missing: str,
    environment: Any,
) -> Design:
    table = Table(as_frame(data))
    extras = read_extras(table, **given)
    parser = Parser(lambda response: _dot(table, response, named_columns(extras)))
    formulas: list[Formula] = []
    expressions: dict[str, Expression] = {}
    for text in texts:
        with _advice_on_quoting(text, table):
            formulas.append(parser.parse(text))
            _bind_factors(formulas[-1], table, environment, expressions)
    if labels is not None:
        _check_comparable(formulas, labels)
    return assemble(table, formulas, expressions, extras, missing, labels)


def _dot(table: Table, response: str, reserved: set[Hashable]) -> list[str]:
    taken = reserved | columns_named(response, table)
    return [quote(column) for column in table.frame.columns.tolist() if column not in taken]


def _bind_factors(
    formula: Formula, table: Table, environment: Any, expressions: dict[str, Expression]
) -> None:
    for code in [formula.response, *(code for term in formula.terms for code in term)]:
        if code not in expressions:
            expressions[code] = bind(code, table, environment)
    for code in formula.idle:  # a misspelt name after a minus would leave its column in
        bind(code, table, environment)


@contextmanager
def _advice_on_quoting(text: str, table: Table) -> Iterator[None]:
    """Such a name fails in many ways, as bad syntax or as other names, with one remedy."""
    try:
        yield
    except ValueError as error:
        advice = unquoted_column(text, table.frame.columns)
        raise ValueError(f"{advice} {error}".strip()) from None


def _check_comparable(formulas: list[Formula], labels: tuple[str, ...]) -> None:
    seen: dict[Hashable, str] = {}
    for formula, label in zip(formulas, labels):
        if formula.response != formulas[0].response:
            raise ValueError(
                f"The formulas have different responses: {formulas[0].response!r} in "
                f"{labels[0]!r} and {formula.response!r} in {label!r}. Use one response in all."
            )
        model = (frozenset(formula.terms), formula.intercept)
        if model in seen:
            raise ValueError(
                f"The same model is listed twice, as {seen[model]!r} and {label!r}, which would "
                "double its weight. Remove one."
            )
        seen[model] = label
