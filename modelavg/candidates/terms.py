"""The terms of the full model: their names, what each needs, and where their columns are."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from modelavg._typing import Array
from modelavg.design import Design, Listing, Term, listed_lags
from modelavg.exceptions import listing

#: For each term, the terms without which it may not enter.
Needs = list[set[int]]


@dataclass(frozen=True)
class FormulaTerms:
    """The terms in the order typed. A term is known by its position here."""

    terms: tuple[Term, ...]
    #: From a term as the user typed it to its name.
    spelling: Callable[[str], str] = str
    #: The names that stand for the intercept, which is not among the terms.
    intercept_names: tuple[str, ...] = ()
    listing: Listing | None = None

    @classmethod
    def of(cls, design: Design) -> FormulaTerms:
        intercept = () if design.intercept is None else ("1", design.columns[design.intercept])
        return cls(design.terms, design.encoder.term_name, intercept, design.listing)

    def find(self, names: Iterable[str], argument: str) -> list[int]:
        """Positions of terms, however they are spelt. The intercept is passed over."""
        known = {term.name: position for position, term in enumerate(self.terms)}
        positions = []
        for typed in (one for n in names for one in ([n] if n in known else listed_lags(n))):
            name = typed if typed in known else self.spelling(typed)
            if name in known:
                positions.append(known[name])
            elif typed not in self.intercept_names:
                close = difflib.get_close_matches(typed, known, n=1)
                raise ValueError(
                    f"{argument} names {typed!r}, which is not a term of the model. "
                    f"Its terms are {listing(known, 30)}."
                    + (f" Did you mean {close[0]!r}?" if close else "")
                )
        return positions

    def parents(self) -> Needs:
        """Each interaction's lower-order terms."""
        return [set(term.parents) for term in self.terms]

    def groups(self, together: Sequence[Sequence[str]] = ()) -> list[list[int]]:
        """The terms that enter as one, in the order typed. Overlapping sets are merged."""
        group = list(range(len(self.terms)))
        for names in together:
            merged = {group[term] for term in self.find(names, "together")}
            group = [min(merged) if old in merged else old for old in group]
        groups: dict[int, list[int]] = {}
        for term, first in enumerate(group):
            groups.setdefault(first, []).append(term)
        return list(groups.values())


@dataclass(frozen=True)
class TermLayout:
    """Which terms are kept, and which of the optional columns each of the others has.

    A fitter gives this. Its optional columns are the parameters that a candidate may leave out.
    """

    formula: FormulaTerms
    kept: frozenset[int]
    #: By term: whether it still has a column, and the positions of its optional columns.
    estimable_terms: Array
    term_columns: list[Array]
    optional_names: list[str]
    nobs: int
    #: The most optional columns that leave a residual degree of freedom.
    max_width: int
    #: For listed formulas: each model's mask of optional columns.
    listed_columns: Array | None = None

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.formula.terms

    @property
    def n_optional(self) -> int:
        return len(self.optional_names)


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


def closure(start: Iterable[int], needs: Needs, groups: Sequence[list[int]] = ()) -> frozenset[int]:
    """The terms in `start`, with all that they need or enter with."""
    partners = {term: group for group in groups for term in group}
    reached, waiting = set(), list(start)
    while waiting:
        if (term := waiting.pop()) not in reached:
            reached.add(term)
            waiting += [*needs[term], *partners.get(term, ())]
    return frozenset(reached)
