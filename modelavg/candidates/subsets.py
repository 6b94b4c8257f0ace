"""Every subset of the optional terms that meets some constraints."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np

from modelavg._options import Option
from modelavg._typing import Array
from modelavg.candidates.base import Candidates, Space, SubsetSpace, TermRanker
from modelavg.candidates.counting import Constraints
from modelavg.candidates.term_groups import TermGroups, check_coding, make_term_groups
from modelavg.candidates.terms import FormulaTerms, Needs, TermLayout, closure, names_of, sets_of
from modelavg.design import Design
from modelavg.exceptions import check_between, check_count
from modelavg.numerics.qr import span

#: Two terms by position, and their correlation.
Pair = tuple[int, int, float]
#: The most pairs that the summary lists.
_PAIRS_SHOWN = 50


@dataclass(frozen=True, repr=False)
class AllSubsets(Option, Candidates):
    """Every subset of the optional terms. A factor or a spline enters whole.

    Parameters
    ----------
    min_size, max_size : int
        Bounds on the number of optional terms. A ``together`` set counts as one.
    together : list of lists of terms
        Each set enters as one.
    exclusive : list of lists of terms
        Of each set, at most one term enters.
    requires : dict
        From a term to the terms that it needs, such as ``{"I(x**2)": ["x"]}``.
    heredity : bool
        Whether an interaction needs those of its lower-order terms that the formula has.
    max_correlation : float, optional
        Two terms whose correlation is larger in size never meet, and the summary lists them. For a
        factor or a spline it is the first canonical correlation. A term may still meet those that
        share a variable with it, such as its square, and those that it needs or enters with.
    """

    min_size: int = 0
    _: KW_ONLY
    max_size: int | None = None
    together: Sequence[Sequence[str]] = ()
    exclusive: Sequence[Sequence[str]] = ()
    requires: Mapping[str, Sequence[str]] | None = None
    heredity: bool = True
    max_correlation: float | None = None
    _correlated: ClassVar[tuple[Pair, ...]] = ()

    def __post_init__(self) -> None:
        check_count("min_size", self.min_size, 0)
        if self.max_size is not None:
            check_count("max_size", self.max_size, self.min_size)
        if not isinstance(self.heredity, bool | np.bool_):
            raise TypeError(f"heredity must be True or False, not {self.heredity!r}.")
        if self.max_correlation is not None:
            check_between("max_correlation", self.max_correlation, 0, 1)
        self._set("together", sets_of(self.together, "together"))
        self._set("exclusive", sets_of(self.exclusive, "exclusive"))
        if self.requires is not None:
            if not isinstance(self.requires, Mapping):
                raise TypeError(
                    f"requires takes a dict, such as {{'I(x**2)': ['x']}}, not {self.requires!r}."
                )
            names_of(list(self.requires), "requires")
            needs = {term: names_of(v, "requires") for term, v in self.requires.items()}
            self._set("requires", needs)

    def _needs(self, formula: FormulaTerms) -> Needs:
        needs = formula.parents() if self.heredity else [set() for _ in formula.terms]
        for name, others in (self.requires or {}).items():
            for term in formula.find([name], "requires"):
                needs[term].update(formula.find(others, "requires"))
        return needs

    def _kept(self, formula: FormulaTerms, keep: Iterable[int]) -> frozenset[int]:
        return closure(keep, self._needs(formula), formula.groups(self.together))

    def _on(self, design: Design) -> Candidates:
        if self.max_correlation is None:
            return self
        settled = copy.copy(self)
        settled._set("_correlated", correlated_terms(design, self.max_correlation))
        return settled

    def _space(self, layout: TermLayout, ranker: TermRanker) -> Space:
        formula = layout.formula
        term_groups, needs = make_term_groups(
            layout, formula.groups(self.together), self._needs(formula)
        )
        check_coding(term_groups, needs)
        if self.min_size > len(term_groups):
            raise ValueError(
                f"min_size={self.min_size}, but there are only {len(term_groups)} optional terms."
            )
        most = len(term_groups) if self.max_size is None else min(self.max_size, len(term_groups))
        clashes, barred = self._clashes(term_groups), self._barred(term_groups, needs)
        for first, second, _ in barred:
            one, other = term_groups.of_term[[first, second]]
            clashes[one, other] = clashes[other, one] = True
        constraints = Constraints(needs, clashes, self.min_size, most)
        notes = [] if self == AllSubsets() else [f"Candidates: {self!r}."]
        if self.max_correlation is not None:
            notes.append(_describe(barred, formula, self.max_correlation))
        return SubsetSpace(term_groups, constraints, self.max_size is not None, tuple(notes))

    def _barred(self, term_groups: TermGroups, needs: Array) -> list[Pair]:
        """The correlated pairs that some candidates could hold and others not."""
        barred, layout = [], term_groups.layout
        for first, second, correlation in self._correlated:
            one, other = term_groups.of_term[[first, second]]
            if min(one, other) >= 0:
                if one != other and not (needs[one, other] or needs[other, one]):
                    barred.append((first, second, correlation))
                continue
            optional, kept = (first, second) if one >= 0 else (second, first)
            is_needed = kept in closure([optional], self._needs(layout.formula))
            if max(one, other) >= 0 and kept in layout.kept and not is_needed:
                raise ValueError(
                    f"{layout.terms[optional].name!r} could never enter: its correlation with the "
                    f"kept term {layout.terms[kept].name!r} is {correlation:.2f}, beyond "
                    f"max_correlation={self.max_correlation:g}. Take it out of the formula, or "
                    "raise the limit."
                )
        return barred

    def _clashes(self, term_groups: TermGroups) -> Array:
        clashes = np.zeros((len(term_groups), len(term_groups)), dtype=bool)
        for names in self.exclusive:
            terms = set(term_groups.layout.formula.find(names, "exclusive"))
            rivals = [
                term_group for term_group in term_groups.of_term[list(terms)] if term_group >= 0
            ]
            if terms & term_groups.layout.kept or len(set(rivals)) < len(rivals):
                raise ValueError(
                    f"exclusive={list(names)!r} holds a kept term, or two terms of one `together` "
                    "set. Take it out of one or the other."
                )
            clashes[np.ix_(rivals, rivals)] = True
        np.fill_diagonal(clashes, False)
        return clashes


def correlated_terms(design: Design, limit: float) -> tuple[Pair, ...]:
    """The pairs of terms in one equation whose correlation exceeds `limit`, strongest first."""
    sample, terms = design.sample, design.terms
    weight = np.ones(len(sample.exog)) if sample.weight is None else sample.weight
    columns = (sample.exog - weight @ sample.exog / weight.sum()) * np.sqrt(weight)[:, None]
    lengths, varies = np.linalg.norm(columns, axis=0), np.ptp(sample.exog, axis=0) > 0
    columns /= np.where(varies, lengths, np.inf)
    bases = [columns[:, list(term.columns)] for term in terms]
    bases = [basis if basis.shape[1] < 2 else span(basis, 1e-9) for basis in bases]
    if not bases:
        return ()
    stacked = np.hstack(bases)
    cosines = stacked.T @ stacked
    owner = np.repeat(np.arange(len(terms)), [basis.shape[1] for basis in bases])
    # A block's sum of squares bounds its largest singular value, and rules out most pairs.
    squares = np.zeros((len(terms), len(terms)))
    np.add.at(squares, np.ix_(owner, owner), cosines**2)
    equation = [design.encoder.prefix_of(term.name) for term in terms]
    pairs = []
    for first, second in np.argwhere(np.triu(squares, 1) > limit**2).tolist():
        if terms[first].variables & terms[second].variables or equation[first] != equation[second]:
            continue
        block = cosines[np.ix_(owner == first, owner == second)]
        correlation = float(block.item() if block.size == 1 else np.linalg.norm(block, 2))
        if abs(correlation) > limit:
            pairs.append((first, second, correlation))
    return tuple(sorted(pairs, key=lambda pair: -abs(pair[2])))


def _describe(pairs: list[Pair], formula: FormulaTerms, limit: float) -> str:
    if not pairs:
        return f"No pair of terms is barred for a correlation beyond {limit:g}."
    names = [term.name for term in formula.terms]
    shown = [f"{names[a]} and {names[b]} ({value:.2f})" for a, b, value in pairs[:_PAIRS_SHOWN]]
    if len(pairs) > _PAIRS_SHOWN:
        shown.append(f"and {len(pairs) - _PAIRS_SHOWN:,} weaker pairs")
    return f"These terms never meet, for a correlation beyond {limit:g}: {'; '.join(shown)}."
