"""From formulas and data to a design."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from modelavg.design.assembly import assemble
from modelavg.design.design import Design
from modelavg.design.formula import Formula
from modelavg.design.frames import Variables, as_frame
from modelavg.design.inputs import BoundInputs
from modelavg.design.mixed_terms import fixed_part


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
