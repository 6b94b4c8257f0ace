"""Random effects in a formula, in lme4's spellings: (x | g), (0 + x | g), (x || g), (1 | a/b)."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from patsy import ModelDesc, PatsyError

_TOKENS = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\|\|?|[()\[\]{}]""")
_EXAMPLES = "Write it as (1 | g), (x | g), (0 + x | g), (x || g), (1 | a/b) or (1 | a:b)."


@dataclass(frozen=True)
class RandomTerm:
    """Effects that vary over the groups of one factor."""

    #: The factor's role among the labels of `ExtraInputs`, and its name in reports.
    role: str
    factor: str
    #: Terms of the formula, as the user typed them.
    slopes: tuple[str, ...] = ()
    intercept: bool = True
    correlated: bool = True


#: Some terms, and by role the columns whose combinations are each factor's groups.
RandomTerms = tuple[tuple[RandomTerm, ...], dict[str, Any]]


def fixed_part(formula: Any) -> Any:
    """The formula without its random terms."""
    for start, _, end in reversed(list(_bars(formula))):
        before, after = formula[:start].rstrip(), formula[end:].lstrip()
        if before.endswith("+"):
            formula = f"{before[:-1]}{after}"
        else:
            formula = f"{before} {after[1:] if after.startswith('+') else f'1 {after}'}"
    return formula


def random_terms(formulas: Any) -> RandomTerms:
    """The random terms of a list or dict of formulas, which must be the same in all."""
    formulas = formulas.values() if isinstance(formulas, Mapping) else formulas
    formulas = list(formulas) if isinstance(formulas, Iterable) else []
    parsed = [_parse(formula) for formula in formulas]
    for formula, (terms, _) in zip(formulas, parsed):
        if set(map(_meaning, terms)) != set(map(_meaning, parsed[0][0])):
            raise ValueError(
                f"Every candidate must have the same random effects, and {formula[:200]!r} has "
                f"others than {formulas[0][:200]!r}. Write the same ones in each formula."
            )
    return parsed[0] if parsed else ((), {})


def _meaning(term: RandomTerm) -> tuple[Any, ...]:
    return term.role, frozenset(term.slopes), term.intercept, term.correlated


def _bars(formula: Any) -> Iterator[tuple[int, re.Match[str], int]]:
    """Where each bracket with a bar opens, its bar, and where it ends, if it is a term of a sum."""
    depth, start, bar = 0, 0, None
    for token in _TOKENS.finditer(formula if isinstance(formula, str) else ""):
        if token[0] in "([{":
            start, bar = (start, bar) if depth else (token.start(), None)
            depth += 1
        elif token[0] in ")]}":
            depth -= 1
            if not depth and bar and _is_summand(formula, start, token.end()):
                yield start, bar, token.end()
        elif token[0].startswith("|") and depth == 1:
            bar = token


def _is_summand(formula: str, start: int, end: int) -> bool:
    before, after = formula[:start].rstrip(), formula[end:].lstrip()
    return "~" in before and before[-1] in "~+" and formula[start] == "(" and after[:1] in "+-"


def _parse(formula: Any) -> RandomTerms:
    terms: list[RandomTerm] = []
    labels: dict[str, list[str]] = {}
    for start, bar, end in _bars(formula):
        text = formula[start:end]
        effects = _expand(formula[start + 1 : bar.start()], text)
        factors = _expand(f"0 + {formula[bar.end() : end - 1]}", text)
        if not effects or not factors or not all(factors):
            raise ValueError(f"The random term {text[:200]!r} is incomplete. {_EXAMPLES}")
        slopes = tuple(":".join(codes) for codes in effects if codes)
        for codes in factors:
            columns = [_column(code, text) for code in codes]
            role = f"groups[{':'.join(sorted(columns))}]"
            name = ":".join(labels.setdefault(role, columns))
            terms.append(RandomTerm(role, name, slopes, [] in effects, bar[0] == "|"))
    return tuple(terms), labels


def _expand(side: str, text: str) -> list[list[str]]:
    """The factors of each term on one side of the bar. The intercept has none."""
    try:
        terms = ModelDesc.from_formula(" ".join(side.split())).rhs_termlist
    except PatsyError:
        raise ValueError(f"The random term {text[:200]!r} cannot be read. {_EXAMPLES}") from None
    return [[factor.code for factor in term.factors] for term in terms]


def _column(code: str, text: str) -> str:
    """The column that a grouping factor names: bare, or inside Q() or C()."""
    if inner := re.fullmatch(r"C\((.*)\)", code):
        return _column(inner[1], text)
    if quoted := re.fullmatch(r"""Q\(("[^"]*"|'[^']*')\)""", code):
        return str(ast.literal_eval(quoted[1]))
    if not code.isidentifier():
        raise ValueError(
            f"In {text[:200]!r}, the groups must be a column, not {code!r}. Put them in the data, "
            "and write Q('name') for a name that has spaces or dots."
        )
    return code
