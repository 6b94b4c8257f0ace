"""The ways to say which models are candidates."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Protocol

import numpy as np

from modelavg._options import Option
from modelavg._typing import Array
from modelavg.candidates import terms
from modelavg.candidates.counting import Constraints
from modelavg.candidates.space import Listed, Models, Units
from modelavg.candidates.subsets import Subsets
from modelavg.design import Design
from modelavg.design.reduction import Reduction
from modelavg.exceptions import check_choice, check_count, listing
from modelavg.kernels.qr import explained_per_column, forward_order

Space = Listed | Subsets


class Candidates(Protocol):
    def _kept(self, design: Design, keep: Iterable[int]) -> frozenset[int]:
        """The terms in `keep`, and all that must come with them."""

    def _space(self, reduction: Reduction) -> Space: ...


@dataclass(frozen=True, repr=False)
class AllSubsets(Option):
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
        self._set("together", terms.sets_of(self.together, "together"))
        self._set("exclusive", terms.sets_of(self.exclusive, "exclusive"))
        if self.requires is not None:
            if not isinstance(self.requires, Mapping):
                raise TypeError(
                    f"requires takes a dict, such as {{'I(x**2)': ['x']}}, not {self.requires!r}."
                )
            terms.names_of(list(self.requires), "requires")
            needs = {term: terms.names_of(v, "requires") for term, v in self.requires.items()}
            self._set("requires", needs)

    def _needs(self, design: Design) -> terms.Needs:
        needs = terms.parents_of(design) if self.heredity else [set() for _ in design.terms]
        for name, others in (self.requires or {}).items():
            for term in terms.find_terms(design, [name], "requires"):
                needs[term].update(terms.find_terms(design, others, "requires"))
        return needs

    def _kept(self, design: Design, keep: Iterable[int]) -> frozenset[int]:
        return terms.closure(keep, self._needs(design), terms.joined(design, self.together))

    def _space(self, reduction: Reduction) -> Subsets:
        design = reduction.design
        groups = terms.joined(design, self.together)
        units, needs = terms.make_units(reduction, groups, self._needs(design))
        terms.check_coding(units, needs)
        if self.min_size > len(units):
            raise ValueError(
                f"min_size={self.min_size}, but there are only {len(units)} optional terms."
            )
        most = len(units) if self.max_size is None else min(self.max_size, len(units))
        rules = Constraints(needs, self._clashes(units), self.min_size, most)
        changed = self._changed()
        return Subsets(units, rules, self.max_size is not None, notes=changed)

    def _changed(self) -> tuple[str, ...]:
        return () if self == AllSubsets() else (f"Candidates: {self!r}.",)

    def _clashes(self, units: Units) -> Array:
        clashes = np.zeros((len(units), len(units)), dtype=bool)
        for names in self.exclusive:
            found = set(terms.find_terms(units.reduction.design, names, "exclusive"))
            rivals = [unit for unit in units.of_term[list(found)] if unit >= 0]
            if found & units.reduction.kept or len(set(rivals)) < len(rivals):
                raise ValueError(
                    f"exclusive={list(names)!r} holds a kept term, or two terms of one `together` "
                    "set. Take it out of one or the other."
                )
            clashes[np.ix_(rivals, rivals)] = True
        np.fill_diagonal(clashes, False)
        return clashes


@dataclass(frozen=True, repr=False)
class Nested(Option):
    """The kept terms alone, then one more term at a time.

    An interaction waits for its lower-order terms.

    Parameters
    ----------
    order : list of terms, "correlation" or "forward"
        By default the order typed. ``"correlation"`` ranks terms by how much of y each explains
        alone, given the kept terms; ``"forward"`` by how much each adds to those before it. Both
        measure that per column.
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
            self._set("order", terms.names_of(self.order, "order"))
        self._set("together", terms.sets_of(self.together, "together"))

    def _kept(self, design: Design, keep: Iterable[int]) -> frozenset[int]:
        return terms.closure(keep, terms.parents_of(design), terms.joined(design, self.together))

    def _space(self, reduction: Reduction) -> Listed:
        parents = terms.parents_of(reduction.design)
        groups = terms.joined(reduction.design, self.together)
        units, needs = terms.make_units(reduction, groups, parents)
        if self.order is not None:
            ranked = [units.terms[unit] for unit in self._ranking(units, needs)]
            units = terms.make_units(reduction, ranked, parents)[0]
        members = np.tri(len(units) + 1, len(units), -1, dtype=bool)
        terms.check_coding(units, members, members)
        chain = units.order(range(len(units)))
        models = Models(members, units.models(members).columns, chain=chain)
        how = f" (by {self.order})" if isinstance(self.order, str) else ""
        notes = (f"Terms enter in the order{how}: {', '.join(units.names)}.",) if units else ()
        return Listed(units, models, "nested", notes, adaptive=bool(how))

    def _ranking(self, units: Units, needs: Array) -> Sequence[int]:
        reduction = units.reduction
        matrix, tolerance = reduction.block.matrix, reduction.tolerance
        if self.order == "forward":
            return forward_order(matrix, units.columns, needs, tolerance)
        if self.order == "correlation":
            gains = explained_per_column(matrix, units.columns, tolerance)
            return np.argsort(-gains, kind="stable").tolist()
        found = terms.find_terms(reduction.design, self.order or (), "order")
        if len(set(found)) < len(found):
            raise ValueError(f"order={self.order!r} names a term twice.")
        ranking = [unit for unit in dict.fromkeys(units.of_term[found].tolist()) if unit >= 0]
        if absent := [name for unit, name in enumerate(units.names) if unit not in ranking]:
            raise ValueError(
                f"order leaves out {listing(absent)}. List every optional term, or take those out "
                "of the formula."
            )
        return ranking


@dataclass(frozen=True)
class TermLists:
    """Exactly these lists of terms, each with the kept terms."""

    lists: tuple[tuple[str, ...], ...]
    names: tuple[str, ...] | None

    def _kept(self, design: Design, keep: Iterable[int]) -> frozenset[int]:
        return terms.closure(keep, terms.parents_of(design))

    def _space(self, reduction: Reduction) -> Listed:
        units = _single_units(reduction)
        members = np.zeros((len(self.lists), len(units) + 1), dtype=bool)
        for row, names in zip(members, self.lists):
            row[units.of_term[terms.find_terms(reduction.design, names, "candidates")]] = True
        members = members[:, :-1]
        terms.check_coding(units, members, members)
        labels = None if self.names is None else np.array(self.names, dtype=object)
        models = Models(members, units.models(members).columns, labels)
        _check_distinct(models, [list(names) for names in self.lists])
        return Listed(units, models, "listed")


@dataclass(frozen=True)
class Formulas:
    """The models of `from_formulas`."""

    def _kept(self, design: Design, keep: Iterable[int]) -> frozenset[int]:
        assert design.listing is not None
        common = frozenset(np.flatnonzero(design.listing.terms.all(axis=0)).tolist())
        if absent := [design.terms[term].name for term in keep if term not in common]:
            raise ValueError(
                f"keep names {listing(absent)}, which some of the formulas lack. Listed formulas "
                "are fitted as written: add the term to each of them."
            )
        return common

    def _space(self, reduction: Reduction) -> Listed:
        given, units = reduction.design.listing, _single_units(reduction)
        assert given is not None and reduction.listed is not None
        members = given.terms[:, [unit[0] for unit in units.terms]]
        columns = reduction.listed[:, reduction.live[reduction.n_kept :]]
        models = Models(members, columns, np.array(given.labels, dtype=object))
        _check_distinct(models, given.labels)
        return Listed(units, models, "listed")


def _single_units(reduction: Reduction) -> Units:
    every = range(len(reduction.design.terms))
    return terms.make_units(reduction, [[term] for term in every], [set() for _ in every])[0]


def _check_distinct(models: Models, given: Sequence[object]) -> None:
    seen: dict[bytes, int] = {}
    for position, row in enumerate(models.columns):
        first = seen.setdefault(row.tobytes(), position)
        if first != position:
            raise ValueError(
                f"The candidates {given[first]!r} and {given[position]!r} are the same model, once "
                "kept terms are added and dropped columns removed. List it once."
            )


def as_candidates(value: Any) -> Candidates:
    """What the `candidates` argument stands for."""
    if isinstance(value, str):
        also = "an AllSubsets, Nested or PenalizedPath, or a list of lists of terms"
        check_choice("candidates", value, ("all", "nested"), also=also)
        return AllSubsets() if value == "all" else Nested()
    if hasattr(value, "_space") and not isinstance(value, type):
        return value
    named = isinstance(value, Mapping)
    items = value.values() if named else value
    lists = list(items) if isinstance(items, Iterable) else []
    if not lists or any(isinstance(item, str) for item in lists):
        raise TypeError(
            f"candidates={value!r} is not understood. Give 'all', 'nested', AllSubsets(...), "
            "Nested(...), PenalizedPath(...) or lists of terms such as [['x1'], ['x1', 'x2']]. "
            "For a list of formulas, use ModelAverage.from_formulas."
        )
    names = tuple(map(str, value)) if named else None
    return TermLists(tuple(terms.names_of(item, "candidates") for item in lists), names)
