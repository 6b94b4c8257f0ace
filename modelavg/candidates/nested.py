"""Candidates that each add one term to the one before."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import numpy as np

from modelavg._options import Option
from modelavg.candidates.base import Candidates, Space, TermRanker
from modelavg.candidates.listed import ListedSpace
from modelavg.candidates.term_groups import TermGroups, check_coding, make_term_groups
from modelavg.candidates.terms import FormulaTerms, TermLayout, closure, names_of, sets_of
from modelavg.exceptions import check_choice, listing


@dataclass(frozen=True, repr=False)
class Nested(Option, Candidates):
    """The kept terms alone, then one more term at a time.

    An interaction waits for its lower-order terms.

    Parameters
    ----------
    order : list of terms, "correlation" or "forward"
        By default the order typed. ``"correlation"`` ranks terms by how much of y each explains
        alone, given the kept terms; ``"forward"`` by how much each adds to those before it. Both
        measure that per column: by the RSS, or under a family by the log-likelihood.
    together : list of lists of terms
        Each set enters as one, where its first term stands.
    """

    order: Sequence[str] | Literal["correlation", "forward"] | None = None
    _: KW_ONLY
    together: Sequence[Sequence[str]] = ()

    def __post_init__(self) -> None:
        if isinstance(self.order, str):
            check_choice("order", self.order, ("correlation", "forward"), also="a list of terms")
        elif isinstance(self.order, set | frozenset):
            raise TypeError(f"order must be a list: the set {self.order!r} has no order.")
        elif self.order is not None:
            self._set("order", names_of(self.order, "order"))
        self._set("together", sets_of(self.together, "together"))

    def _kept(self, formula: FormulaTerms, keep: Iterable[int]) -> frozenset[int]:
        return closure(keep, formula.parents(), formula.groups(self.together))

    def _space(self, layout: TermLayout, ranker: TermRanker) -> Space:
        parents = layout.formula.parents()
        term_groups, needs = make_term_groups(layout, layout.formula.groups(self.together), parents)
        if self.order is not None:
            if isinstance(self.order, str):
                ranking = ranker.rank(term_groups, needs, self.order)
            else:
                ranking = _given_ranking(term_groups, self.order)
            term_groups = make_term_groups(
                layout, [term_groups.terms[term_group] for term_group in ranking], parents
            )[0]
        members = np.tri(len(term_groups) + 1, len(term_groups), -1, dtype=bool)
        check_coding(term_groups, members, members)
        models = replace(
            term_groups.models(members), nesting=term_groups.order(range(len(term_groups)))
        )
        how = f" (by {self.order})" if isinstance(self.order, str) else ""
        notes = (
            (f"Terms enter in the order{how}: {', '.join(term_groups.names)}.",)
            if term_groups
            else ()
        )
        return ListedSpace(term_groups, models, "nested", notes, adaptive=bool(how))


def _given_ranking(term_groups: TermGroups, order: Sequence[str]) -> Sequence[int]:
    terms = term_groups.layout.formula.find(order, "order")
    if len(set(terms)) < len(terms):
        raise ValueError(f"order={order!r} names a term twice.")
    ranking = [
        term_group
        for term_group in dict.fromkeys(term_groups.of_term[terms].tolist())
        if term_group >= 0
    ]
    if absent := [
        name for term_group, name in enumerate(term_groups.names) if term_group not in ranking
    ]:
        raise ValueError(
            f"order leaves out {listing(absent)}. List every optional term, or take those out of "
            "the formula."
        )
    return ranking
