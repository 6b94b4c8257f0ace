"""Every subset of the optional terms that meets some constraints."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from modelavg._options import Option
from modelavg._typing import Array
from modelavg.candidates.base import Candidates, Space, SubsetSpace, TermRanker
from modelavg.candidates.counting import Constraints
from modelavg.candidates.terms import FormulaTerms, Needs, TermLayout, closure, names_of, sets_of
from modelavg.candidates.units import Units, check_coding, make_units
from modelavg.exceptions import check_count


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
    """

    min_size: int = 0
    _: KW_ONLY
    max_size: int | None = None
    together: Sequence[Sequence[str]] = ()
    exclusive: Sequence[Sequence[str]] = ()
    requires: Mapping[str, Sequence[str]] | None = None
    heredity: bool = True

    def __post_init__(self) -> None:
        check_count("min_size", self.min_size, 0)
        if self.max_size is not None:
            check_count("max_size", self.max_size, self.min_size)
        if not isinstance(self.heredity, bool | np.bool_):
            raise TypeError(f"heredity must be True or False, not {self.heredity!r}.")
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

    def _space(self, layout: TermLayout, ranker: TermRanker) -> Space:
        formula = layout.formula
        units, needs = make_units(layout, formula.groups(self.together), self._needs(formula))
        check_coding(units, needs)
        if self.min_size > len(units):
            raise ValueError(
                f"min_size={self.min_size}, but there are only {len(units)} optional terms."
            )
        most = len(units) if self.max_size is None else min(self.max_size, len(units))
        constraints = Constraints(needs, self._clashes(units), self.min_size, most)
        notes = () if self == AllSubsets() else (f"Candidates: {self!r}.",)
        return SubsetSpace(units, constraints, self.max_size is not None, notes)

    def _clashes(self, units: Units) -> Array:
        clashes = np.zeros((len(units), len(units)), dtype=bool)
        for names in self.exclusive:
            found = set(units.layout.formula.find(names, "exclusive"))
            rivals = [unit for unit in units.of_term[list(found)] if unit >= 0]
            if found & units.layout.kept or len(set(rivals)) < len(rivals):
                raise ValueError(
                    f"exclusive={list(names)!r} holds a kept term, or two terms of one `together` "
                    "set. Take it out of one or the other."
                )
            clashes[np.ix_(rivals, rivals)] = True
        np.fill_diagonal(clashes, False)
        return clashes
