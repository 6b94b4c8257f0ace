"""From the names in a user's options to terms, units and what each one needs."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.space import Units
from modelavg.design import Design
from modelavg.design.reduction import Reduction
from modelavg.exceptions import listing

Needs = list[set[int]]


def names_of(value: Any, argument: str) -> tuple[str, ...]:
    """One term's name or several, as a tuple."""
    names = [value] if isinstance(value, str) else value
    if isinstance(names, Iterable):
        names = sorted(names, key=str) if isinstance(names, set | frozenset) else list(names)
        if all(isinstance(name, str) for name in names):
            return tuple(map(str, names))
    raise TypeError(f"{argument} takes terms' names, such as ['x1', 'C(g)'], not {value!r}.")


def sets_of(value: Any, argument: str) -> tuple[tuple[str, ...], ...]:
    """Sets of terms' names. A flat list of names is one set."""
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        raise TypeError(f"{argument} takes sets of terms, such as [['x1', 'x2']], not {value!r}.")
    sets = list(value)
    if sets and all(isinstance(item, str) for item in sets):
        sets = [value]
    return tuple(names_of(item, argument) for item in sets)


def find_terms(design: Design, names: Iterable[str], argument: str) -> list[int]:
    """Positions of terms, however they are spelt. The intercept has none and is passed over."""
    known = {term.name: position for position, term in enumerate(design.terms)}
    intercept = () if design.intercept is None else ("1", design.columns[design.intercept])
    found = []
    for typed in names:
        name = typed if typed in known else design.encoder.term_name(typed)
        if name in known:
            found.append(known[name])
        elif typed not in intercept:
            close = difflib.get_close_matches(typed, known, n=1)
            raise ValueError(
                f"{argument} names {typed!r}, which is not a term of the model. "
                f"Its terms are {listing(known, 30)}."
                + (f" Did you mean {close[0]!r}?" if close else "")
            )
    return found


def parents_of(design: Design) -> Needs:
    return [set(term.parents) for term in design.terms]


def joined(design: Design, together: Sequence[Sequence[str]]) -> list[list[int]]:
    """Every term's group, in the order typed, with overlapping `together` sets merged."""
    group = list(range(len(design.terms)))
    for names in together:
        merged = {group[term] for term in find_terms(design, names, "together")}
        group = [min(merged) if old in merged else old for old in group]
    groups: dict[int, list[int]] = {}
    for term, first in enumerate(group):
        groups.setdefault(first, []).append(term)
    return list(groups.values())


def closure(start: Iterable[int], needs: Needs, groups: Sequence[list[int]] = ()) -> frozenset[int]:
    """The terms in `start`, with all that they need or enter with."""
    partners = {term: group for group in groups for term in group}
    found, waiting = set(), list(start)
    while waiting:
        if (term := waiting.pop()) not in found:
            found.add(term)
            waiting += [*needs[term], *partners.get(term, ())]
    return frozenset(found)


def make_units(
    reduction: Reduction, groups: Sequence[Sequence[int]], needs: Needs
) -> tuple[Units, Array]:
    """Units in the order of `groups`, each waiting for what it needs, and who needs whom."""
    alive = (tuple(t for t in group if reduction.alive[t]) for group in groups)
    units = Units(reduction, tuple(g for g in alive if g and g[0] not in reduction.kept))
    matrix = np.zeros((len(units), len(units) + 1), dtype=bool)
    for position, unit in enumerate(units.terms):
        if any(needs[term] for term in unit):
            matrix[position, units.of_term[list(closure(unit, needs))]] = True
            matrix[position, position] = False
    matrix = matrix[:, :-1]
    if not matrix.any():
        return units, matrix
    unmet, order = matrix.sum(axis=1), []
    for _ in range(len(units)):
        if not (unmet == 0).any():
            circle = listing(units.names[unit] for unit in np.flatnonzero(unmet > 0))
            raise ValueError(
                f"Among {circle}, some terms need each other. Put those in one `together` set."
            )
        order.append(unit_next := int(np.argmax(unmet == 0)))
        matrix[unit_next] |= matrix[matrix[unit_next]].any(axis=0)
        unmet -= matrix[:, unit_next]
        unmet[unit_next] = -1
    return Units(reduction, tuple(units.terms[u] for u in order)), matrix[np.ix_(order, order)]


def check_coding(units: Units, companions: Array, holds: Array | None = None) -> None:
    """Refuse candidates whose columns would span less than their own formulas do.

    Row k of `companions` masks the units sure to be in a model that has the units `holds[k]`;
    by default, unit k.
    """
    reduction, terms = units.reduction, units.reduction.design.terms
    if holds is None:
        holds = np.eye(len(units), dtype=bool)
    for position, term in enumerate(terms):
        own = units.of_term[position]
        for other in term.leans_on if reduction.alive[position] else ():
            needed = units.of_term[other]
            if needed in (-1, own):
                continue
            if own >= 0 and companions[holds[:, own], needed].all():
                continue
            if own < 0 and holds is companions and companions[:, needed].all():
                continue
            name = terms[other].name
            raise ValueError(
                f"A candidate would hold {term.name!r} without {name!r}. patsy codes the first "
                "with a level left out because the second is in the formula, so that candidate "
                f"would depend on the reference level. Add {name!r} to `keep`, give the formula "
                "the intercept or lower-order term that the two share, or list the models with "
                "ModelAverage.from_formulas."
            )
