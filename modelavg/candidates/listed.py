"""Candidates that are given one by one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import ByModel, Candidates, Space, TermRanker
from modelavg.candidates.term_groups import Models, TermGroups, check_coding, make_term_groups
from modelavg.candidates.terms import FormulaTerms, TermLayout
from modelavg.exceptions import listing


@dataclass(eq=False)
class ListedSpace(Space):
    """Candidates in an order that means something."""

    term_groups: TermGroups
    models: Models
    title: str
    notes: tuple[str, ...] = ()
    adaptive: bool = False
    penalized: bool = False
    ordered = True

    @property
    def count(self) -> int:
        return len(self.models)

    def all_models(self) -> Models:
        return replace(self.models, positions=np.arange(self.count))

    def _position(self, label: str, argument: str) -> int:
        labels = self.term_groups.labels(self.models)
        if label in labels:
            return labels.index(label)
        members = self.term_groups.parse(label)
        if members is not None and (same := (self.models.members == members).all(1)).sum() == 1:
            return int(np.argmax(same))
        raise ValueError(
            f"{argument} names {label!r}, which is not a candidate. They are {listing(labels, 20)}."
        )

    def find(self, label: str, argument: str) -> Models:
        return self.all_models()[np.array([self._position(label, argument)])]

    def assign(self, values: ByModel, argument: str) -> tuple[Models, Array]:
        """Every candidate. One that a dict does not name gets 0."""
        if not isinstance(values, Mapping):
            check_one_each(self, values, argument)
            return self.all_models(), np.array(values)
        positions = [self._position(label, argument) for label in values]
        if len(set(positions)) < len(positions):
            raise ValueError(f"{argument} names one model twice: {listing(values)}.")
        return self.all_models(), np.bincount(positions, list(values.values()), self.count)


def check_one_each(space: Space, values: ByModel, argument: str) -> None:
    if len(values) != space.count:
        raise ValueError(
            f"{argument} has {len(values)} values for {space.count} candidates. Give one for each "
            f"of {listing(space.term_groups.labels(space.all_models()))}."
        )


@dataclass(frozen=True)
class ListedTerms(Candidates):
    """Exactly these lists of terms, each with the kept terms."""

    lists: tuple[tuple[str, ...], ...]
    names: tuple[str, ...] | None

    def _space(self, layout: TermLayout, ranker: TermRanker) -> Space:
        term_groups = _group_for_each_term(layout)
        members = np.zeros((len(self.lists), len(term_groups) + 1), dtype=bool)
        for row, names in zip(members, self.lists):
            row[term_groups.of_term[layout.formula.find(names, "candidates")]] = True
        members = members[:, :-1]
        check_coding(term_groups, members, members)
        labels = None if self.names is None else np.array(self.names, dtype=object)
        models = replace(term_groups.models(members), labels=labels)
        _check_distinct(models, [list(names) for names in self.lists])
        return ListedSpace(term_groups, models, "listed")


@dataclass(frozen=True)
class ListedFormulas(Candidates):
    """The models of `from_formulas`."""

    def _kept(self, formula: FormulaTerms, keep: Iterable[int]) -> frozenset[int]:
        assert formula.listing is not None
        common = frozenset(np.flatnonzero(formula.listing.terms.all(axis=0)).tolist())
        if absent := [formula.terms[term].name for term in keep if term not in common]:
            raise ValueError(
                f"Every candidate must keep {listing(absent)}, which some of the formulas lack. "
                "Listed formulas are fitted as written: add the term to each of them."
            )
        return common

    def _space(self, layout: TermLayout, ranker: TermRanker) -> Space:
        space = space_of_listing(layout, "listed")
        _check_distinct(space.all_models(), space.term_groups.labels(space.all_models()))
        return space


def space_of_listing(layout: TermLayout, title: str) -> Space:
    """The models that the layout itself lists, each with its own terms and columns."""
    given, term_groups = layout.formula.listing, _group_for_each_term(layout)
    assert given is not None and layout.listed_columns is not None
    members = given.terms[:, [term_group[0] for term_group in term_groups.terms]]
    models = Models(members, layout.listed_columns, labels=np.array(given.labels, dtype=object))
    return ListedSpace(term_groups, models, title)


def _group_for_each_term(layout: TermLayout) -> TermGroups:
    return make_term_groups(layout, layout.formula.groups(), [set() for _ in layout.terms])[0]


def _check_distinct(models: Models, given: Sequence[object]) -> None:
    seen: dict[bytes, int] = {}
    for position, row in enumerate(models.columns):
        first = seen.setdefault(row.tobytes(), position)
        if first != position:
            raise ValueError(
                f"The candidates {given[first]!r} and {given[position]!r} are the same model, once "
                "kept terms are added and dropped columns removed. List it once."
            )
