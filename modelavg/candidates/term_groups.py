"""Models as masks over the optional terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.terms import Needs, TermLayout, closure
from modelavg.design import quote
from modelavg.exceptions import listing
from modelavg.numerics.groups import row_counts


@dataclass(frozen=True)
class Models:
    """Some models, a row each: masks of their groups and of their optional columns."""

    members: Array
    columns: Array
    #: For listed models: where each stands in the list, and the names that the user gave.
    positions: Array | None = None
    labels: Array | None = None
    #: For nested models: an order of the columns of which every model is a prefix.
    nesting: Array | None = None

    @classmethod
    def of_columns(cls, columns: Array, positions: Array | None = None) -> Models:
        """Models for a fitter, which needs no groups."""
        return cls(np.zeros((len(columns), 0), dtype=bool), columns, positions)

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, which: Array | slice) -> Models:
        positions = None if self.positions is None else self.positions[which]
        labels = None if self.labels is None else self.labels[which]
        return Models(self.members[which], self.columns[which], positions, labels, self.nesting)

    def position(self, model: Models) -> int:
        return int(np.argmax((self.columns == model.columns).all(axis=1)))

    @cached_property
    def widths(self) -> Array:
        """Each model's number of optional columns."""
        return row_counts(self.columns)

    @cached_property
    def sizes(self) -> Array:
        """Each model's number of groups."""
        return row_counts(self.members)


@dataclass(frozen=True)
class TermGroups:
    """The optional terms in groups. A group is a term, or a `together` set: it enters whole."""

    layout: TermLayout
    terms: tuple[tuple[int, ...], ...]

    def __len__(self) -> int:
        return len(self.terms)

    @cached_property
    def columns(self) -> list[Array]:
        by_term = self.layout.term_columns
        return [np.concatenate([by_term[term] for term in term_group]) for term_group in self.terms]

    @cached_property
    def widths(self) -> Array:
        return np.array([len(columns) for columns in self.columns], dtype=np.intp)

    @cached_property
    def of_term(self) -> Array:
        """Each term's group; −1 for a term that is kept or was dropped."""
        where = np.full(len(self.layout.terms), -1)
        for position, term_group in enumerate(self.terms):
            where[list(term_group)] = position
        return where

    @cached_property
    def names(self) -> list[str]:
        terms = self.layout.terms
        return [" + ".join(terms[term].name for term in term_group) for term_group in self.terms]

    def order(self, term_groups: Sequence[int] | Array) -> Array:
        """The columns of some groups, one group after another."""
        return np.concatenate([np.empty(0, dtype=np.intp), *(self.columns[u] for u in term_groups)])

    def models(self, members: Array) -> Models:
        """The models with these masks of groups."""
        if np.array_equal(self._of_column, np.arange(len(self))):
            return Models(members, np.array(members, dtype=bool))
        return Models(members, np.pad(members, ((0, 0), (0, 1))).take(self._of_column, axis=1))

    @cached_property
    def _of_column(self) -> Array:
        """Each optional column's group; −1 if it has none."""
        where = np.full(self.layout.n_optional, -1)
        where[self.order(range(len(self)))] = np.repeat(np.arange(len(self)), self.widths)
        return where

    def term_names(self, models: Models) -> list[tuple[str, ...]]:
        """Each model's optional terms, in the order typed."""
        optional = np.flatnonzero(self.of_term >= 0)
        names = np.array([self.layout.terms[t].name for t in optional], dtype=object)
        return [tuple(names[row]) for row in models.members[:, self.of_term[optional]]]

    def by_term(self) -> dict[str, int]:
        """Each term's group, in the order typed; −1 for a kept term."""
        layout = self.layout
        pairs = zip(layout.terms, self.of_term.tolist(), layout.estimable_terms)
        return {term.name: term_group for term, term_group, estimable in pairs if estimable}

    def parse(self, label: str) -> Array | None:
        """The mask of the groups in a label, however it is spelt; None if it names no model."""
        if str(label).strip() == "1":
            return np.zeros(len(self), dtype=bool)
        spelling, known = self.layout.formula.spelling, self.by_term()
        names, part = set(), ""
        for piece in str(label).split("+"):  # a term may hold a plus of its own
            part += piece
            name = part.strip() if part.strip() in known else spelling(part.strip())
            name = self._unquoted.get(part.strip(), name)
            if name in known or name == "1":
                names.add(name)
                part = ""
            else:
                part += "+"
        members = np.isin(np.arange(len(self)), [known.get(name, -1) for name in names])
        whole = all(
            name in names
            for name, term_group in known.items()
            if term_group >= 0 and members[term_group]
        )
        return members if whole and not part else None

    def labels(self, models: Models) -> list[str]:
        if models.labels is not None:
            return list(models.labels)
        terms, quoted = self.term_names(models), {name: q for q, name in self._unquoted.items()}
        if quoted:
            beside = quoted | {"1": "1"}  # beside another term, 1 is no empty model
            terms = [tuple((beside if t[1:] else quoted).get(n, n) for n in t) for t in terms]
        return [" + ".join(names) or "1" for names in terms]

    @cached_property
    def _unquoted(self) -> dict[str, str]:
        """Columns whose names read as another model's label, such as "1", by their quoted form."""
        names = {term.name for term in self.layout.terms}
        sums = [name for name in names if " + " in name and names.issuperset(name.split(" + "))]
        return {quote(name): name for name in [*sums, *names & {"1"}]}


def make_term_groups(
    layout: TermLayout, groups: Sequence[Sequence[int]], needs: Needs
) -> tuple[TermGroups, Array]:
    """Groups in the order of `groups`, each waiting for what it needs, and who needs whom."""
    estimable = (tuple(t for t in group if layout.estimable_terms[t]) for group in groups)
    term_groups = TermGroups(layout, tuple(g for g in estimable if g and g[0] not in layout.kept))
    matrix = np.zeros((len(term_groups), len(term_groups) + 1), dtype=bool)
    for position, term_group in enumerate(term_groups.terms):
        if any(needs[term] for term in term_group):
            matrix[position, term_groups.of_term[list(closure(term_group, needs))]] = True
            matrix[position, position] = False
    matrix = matrix[:, :-1]
    if not matrix.any():
        return term_groups, matrix
    unmet, order = matrix.sum(axis=1), []
    for _ in range(len(term_groups)):
        if not (unmet == 0).any():
            circle = listing(
                term_groups.names[term_group] for term_group in np.flatnonzero(unmet > 0)
            )
            raise ValueError(
                f"Among {circle}, some terms need each other. Put those in one `together` set."
            )
        order.append(next_group := int(np.argmax(unmet == 0)))
        matrix[next_group] |= matrix[matrix[next_group]].any(axis=0)
        unmet -= matrix[:, next_group]
        unmet[next_group] = -1
    return TermGroups(layout, tuple(term_groups.terms[u] for u in order)), matrix[
        np.ix_(order, order)
    ]


def check_coding(term_groups: TermGroups, companions: Array, members: Array | None = None) -> None:
    """Refuse candidates whose columns would span less than their own formulas do.

    Row k of `companions` masks the groups sure to be in a model that has the groups `members[k]`;
    by default, group k.
    """
    layout, terms = term_groups.layout, term_groups.layout.terms
    if members is None:
        members = np.eye(len(term_groups), dtype=bool)
    for position, term in enumerate(terms):
        term_group = term_groups.of_term[position]
        for other in term.leans_on if layout.estimable_terms[position] else ():
            needed = term_groups.of_term[other]
            if needed in (-1, term_group):
                continue
            if term_group >= 0 and companions[members[:, term_group], needed].all():
                continue
            if term_group < 0 and members is companions and companions[:, needed].all():
                continue
            name = terms[other].name
            raise ValueError(
                f"A candidate would hold {term.name!r} without {name!r}. patsy codes the first "
                "with a level left out because the second is in the formula, so that candidate "
                f"would depend on the reference level. Add {name!r} to `keep`, give the formula "
                "the intercept or lower-order term that the two share, or list the models with "
                "ModelAverage.from_formulas."
            )
