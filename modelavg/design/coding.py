"""The columns that patsy gives each term, merged over one or more formulas.

Terms with the same numeric factors are taken together, in order of degree. A term spans one piece
for every subset of its categorical factors, and gets columns only for the pieces that no earlier
term of its group has covered. So it leans on the terms that cover the rest.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import patsy

from modelavg._typing import Array
from modelavg.design.factors import Factor
from modelavg.design.formula import Factors, Formula
from modelavg.design.limits import MAX_CROSSED, check_size, check_terms
from modelavg.design.patsy_internals import codings, contrast_matrix
from modelavg.exceptions import listing


@dataclass(frozen=True)
class Term:
    """A term of the formula: columns that enter a model together."""

    name: str
    columns: tuple[int, ...]
    #: The formula's lower-order terms of this one, by position in `Design.terms`.
    parents: frozenset[int] = frozenset()
    #: Terms that patsy's coding of this one counts on. Without them its columns span less
    #: than the sub-formula would.
    leans_on: frozenset[int] = frozenset()
    #: The variables that it reads in its own row. A lag is a variable of its own.
    variables: frozenset[Hashable] = frozenset()

    def reads(self, other: Term) -> bool:
        """Whether it is made from all that `other` is, as a square or an interaction of it is."""
        return bool(other.variables) and other.variables <= self.variables


@dataclass(frozen=True)
class DesignColumn:
    """A column of the design, as a product with one part for each factor."""

    name: str
    #: A factor's code, with a position among its columns or else the value of each level.
    parts: tuple[tuple[str, int | Array], ...]

    def equals(self, other: DesignColumn) -> bool:
        """Whether the two are the same product."""
        pairs = itertools.zip_longest(self.parts, other.parts, fillvalue=("", 0))
        return all(a[0] == b[0] and np.array_equal(a[1], b[1]) for a, b in pairs)


@dataclass(frozen=True)
class CodedFormulas:
    """The union of the formulas' columns and terms, and which of them each formula has."""

    columns: list[DesignColumn]
    terms: tuple[Term, ...]
    factors: list[Factors]
    intercept: int | None
    term_masks: Array
    column_masks: Array
    notes: list[str]


def code_formulas(
    formulas: list[Formula], factors: Mapping[str, Factor], rows: int
) -> CodedFormulas:
    """Code each formula as it would be alone. Columns of one name that are made alike are one."""
    terms = list(dict.fromkeys(term for formula in formulas for term in formula.terms))
    check_terms(len(terms))
    intercept = 0 if any(formula.intercept for formula in formulas) else None
    columns = [] if intercept is None else [DesignColumn("Intercept", ())]
    by_name, notes = {column.name: [0] for column in columns}, []

    def position(column: DesignColumn) -> int:
        namesakes = by_name.setdefault(column.name, [])
        if same := [j for j in namesakes if columns[j].equals(column)]:
            return same[0]
        name = f"{column.name} #{len(namesakes) + 1}" if namesakes else column.name
        if namesakes:
            notes.append(f"Different columns are named {column.name!r}; one is now {name!r}.")
        namesakes.append(len(columns))
        columns.append(replace(column, name=name) if name != column.name else column)
        return namesakes[-1]

    owned: dict[Factors, set[int]] = {term: set() for term in [(), *terms]}
    leans: dict[Factors, set[Factors]] = {term: set() for term in owned}
    chosen: list[list[int]] = [[] for _ in formulas]
    contrasts: dict[tuple[str, bool], Any] = {}
    for formula, of_formula in zip(formulas, chosen):
        for term, blocks, leans_on in _plan(formula, factors, rows):
            positions = [
                position(c) for block in blocks for c in _columns(block, factors, contrasts)
            ]
            owned[term].update(positions)
            leans[term].update(leans_on)
            of_formula += positions
        check_size(rows, len(columns), ":".join(max(owned, key=lambda term: len(owned[term]))))
    place = {frozenset(term): i for i, term in enumerate(terms)}

    def places(some: Iterable[Factors]) -> frozenset[int]:
        return frozenset(place[frozenset(term)] for term in some)

    def coded(term: Factors) -> Term:
        variables = (factors[code].expression.current_variables for code in term)
        return Term(
            ":".join(term),
            tuple(sorted(owned[term])),
            _parents(term, place),
            places(leans[term]),
            frozenset().union(*variables),
        )

    return CodedFormulas(
        columns,
        tuple(map(coded, terms)),
        terms,
        intercept,
        _masks([list(places(formula.terms)) for formula in formulas], len(terms)),
        _masks(chosen, len(columns)),
        notes,
    )


def _masks(positions: list[list[int]], length: int) -> Array:
    masks = np.zeros((len(positions), length), dtype=bool)
    for mask, some in zip(masks, positions):
        mask[some] = True
    return masks


#: A block of a term's columns: whether each factor is coded in full, or None if it is numeric.
_Block = dict[str, bool | None]


def _plan(
    formula: Formula, factors: Mapping[str, Factor], rows: int
) -> list[tuple[Factors, list[_Block], set[Factors]]]:
    """The terms in patsy's order, each with its blocks and the terms that it leans on."""
    numeric = {code for code in formula.factors if factors[code].levels is None}
    groups: dict[frozenset[str], list[Factors]] = {frozenset(): [()] if formula.intercept else []}
    for term in formula.terms:
        groups.setdefault(frozenset(numeric.intersection(term)), []).append(term)
    plan, widths = [], {}
    for shared, group in groups.items():
        coded: set[Any] = set()
        owners: dict[frozenset[str], Factors] = {}
        for term in sorted(group, key=len):
            if len(crossed := [code for code in term if code not in shared]) > MAX_CROSSED:
                raise ValueError(
                    f"The term {':'.join(term)!r} crosses {len(crossed)} factors, and the limit "
                    f"is {MAX_CROSSED}. Combine them into one column."
                )
            blocks = [
                {code: full.get(code) for code in term if code in shared or code in full}
                for full in codings(term, numeric, coded)
            ]
            leans_on = {owners.setdefault(piece, term) for piece in _subsets(crossed)} - {term, ()}
            plan.append((term, blocks, leans_on))
            sizes = ([factors[c].width - (full is False) for c, full in b.items()] for b in blocks)
            widths[":".join(term)] = sum(map(math.prod, sizes))
    check_size(rows, sum(widths.values()), max(widths, key=widths.__getitem__))
    return plan


def _columns(
    block: _Block, factors: Mapping[str, Factor], contrasts: dict[tuple[str, bool], Any]
) -> Iterator[DesignColumn]:
    """Every product of the factors' columns, the first varying fastest. `contrasts` is a cache."""
    choices = []
    for code, full in block.items():
        if full is None:
            width = factors[code].width
            names = [code] if width == 1 else [f"{code}[{j}]" for j in range(width)]
            choices.append([(name, (code, j)) for j, name in enumerate(names)])
        else:
            if (code, full) not in contrasts:
                contrasts[code, full] = _contrast(code, factors[code], full)
            choices.append(contrasts[code, full])
    for backwards in itertools.product(*reversed(choices)):
        name = ":".join(name for name, _ in backwards[::-1]) or "Intercept"
        yield DesignColumn(name, tuple(part for _, part in backwards[::-1]))


def _contrast(code: str, factor: Factor, full: bool) -> list[tuple[str, Any]]:
    levels = factor.levels or ()
    try:
        coded = contrast_matrix(factor.contrast, levels, full)
        matrix = np.array(coded.matrix, dtype=float, order="F")
        if len(matrix) != len(levels) or not np.isfinite(matrix).all():
            raise ValueError("it needs one row of finite numbers for each level")
    except Exception as error:
        reason = error.message if isinstance(error, patsy.PatsyError) else error
        raise ValueError(
            f"The contrast in {code!r} does not suit the levels in the sample, "
            f"{listing(levels)}: {reason}. Write it as in C(g, Treatment({levels[0]!r}))."
        ) from None
    return [(code + end, (code, column)) for end, column in zip(coded.column_suffixes, matrix.T)]


def _subsets(codes: Sequence[str]) -> Iterator[frozenset[str]]:
    sizes = range(len(codes) + 1)
    return (frozenset(some) for size in sizes for some in itertools.combinations(codes, size))


def _parents(term: Factors, place: dict[frozenset[str], int]) -> frozenset[int]:
    """Search the term's subsets or the formula's terms, whichever are fewer."""
    pool, whole = _subsets(term) if 2 ** len(term) < len(place) else place, set(term)
    return frozenset(place[other] for other in pool if other < whole and other in place)
