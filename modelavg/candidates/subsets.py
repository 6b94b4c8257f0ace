"""Every subset of the optional terms that meets some constraints."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import numpy as np

from modelavg._options import Option
from modelavg._typing import Array
from modelavg.candidates.base import ByModel, Candidates, Space, TermRanker
from modelavg.candidates.counting import WHOLE, Constraints, SizeCounts, count_by_size
from modelavg.candidates.terms import FormulaTerms, Needs, TermLayout, closure, names_of, sets_of
from modelavg.candidates.units import Models, Units, check_coding, make_units
from modelavg.exceptions import check_count, listing
from modelavg.numerics.qr import CHUNK, chunks

#: The fewest subsets in a job, and the most jobs.
_JOB_MODELS, _MOST_JOBS = 2**18, 256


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


@dataclass(frozen=True)
class Moves:
    """Which one-unit changes stay within the candidates."""

    widths: Array
    min_size: int
    max_size: int
    max_width: int
    #: The units under some constraint, and among them, who needs and who excludes whom.
    bound: Array
    needs: Array
    clashes: Array

    def allowed(self, members: Array, sizes: Array) -> tuple[Array, Array]:
        """Masks of the units that may be added, and dropped if the least size is ignored."""
        add, drop = ~members, members
        if self.max_size < len(self.widths):
            add &= (sizes < self.max_size)[:, None]
        if self.max_width < self.widths.sum():
            add &= self.widths <= (self.max_width - members @ self.widths)[:, None]
        if len(self.bound):
            inside, drop = members[:, self.bound].astype(np.float32), members.copy()
            add[:, self.bound] &= (1 - inside) @ self.needs.T + inside @ self.clashes == 0
            drop[:, self.bound] &= inside @ self.needs == 0
        return add, drop

    def flips(self, add: Array, drop: Array, sizes: Array) -> Array:
        """Of the `allowed` changes, the mask of those that lead to a candidate."""
        return add | (drop & (sizes > self.min_size)[:, None] if self.min_size else drop)

    def admits(self, members: Array) -> Array:
        """Mask of the models that are candidates."""
        sizes, inside = members.sum(axis=1), members[:, self.bound].astype(np.float32)
        broken = inside * ((1 - inside) @ self.needs.T + inside @ self.clashes)
        sized = (self.min_size <= sizes) & (sizes <= self.max_size)
        return sized & (members @ self.widths <= self.max_width) & ~broken.any(axis=1)


class SubsetSpace(Space):
    """The subsets of the units that meet `constraints`. A unit comes after all that it needs."""

    title, ordered = "all subsets", False

    def __init__(
        self, units: Units, constraints: Constraints, bounded: bool, notes: tuple[str, ...]
    ) -> None:
        self.units, self.constraints, self.bounded, self.notes = units, constraints, bounded, notes

    @property
    def subsets(self) -> SubsetSpace:
        return self

    @cached_property
    def size_counts(self) -> SizeCounts:
        return count_by_size(self.constraints)

    @property
    def count(self) -> int:
        return sum(self.size_counts.counts)

    @cached_property
    def moves(self) -> Moves:
        rules = self.constraints
        pairs = np.ix_(rules.bound, rules.bound)
        return Moves(
            self.units.widths,
            rules.min_size,
            rules.max_size,
            self.units.layout.max_width,
            rules.bound,
            rules.needs[pairs].astype(np.float32),
            rules.clashes[pairs].astype(np.float32),
        )

    def members(self, keys: Array) -> Array:
        """Masks from rows of units, padded with the number of units."""
        masks = np.zeros((len(keys), len(self.units) + 1), dtype=bool)
        if len(keys):
            np.put_along_axis(masks, keys, True, axis=1)
        return masks[:, :-1]

    def parts(self) -> list[slice]:
        """Ranges of the first unit, which cut the subsets into jobs of about one size."""
        units, size = len(self.units), max(self.constraints.max_size, 1)
        jobs = min(self.count // _JOB_MODELS, _MOST_JOBS) or 1
        # About (1 − u/units)^size of the subsets have no unit before u.
        starts = np.unique((units * (1 - (1 - np.arange(jobs) / jobs) ** (1 / size))).astype(int))
        return list(map(slice, starts.tolist(), [*starts[1:].tolist(), None]))

    def indexed(self, part: slice = WHOLE) -> Iterator[tuple[Array, Array]]:
        """Every subset with residual degrees of freedom, in batches of one size and one width.

        Yields the units, a row a model, and the columns, rising down a column for each model.
        """
        widths, order = self.units.widths, self.units.order(range(len(self.units)))
        starts, rising = np.cumsum(widths) - widths, bool((np.diff(order) > 0).all())
        for batch in self.constraints.batches(part):
            totals = widths[batch].sum(axis=1) if len(order) > len(widths) else None
            for width in [batch.shape[1]] if totals is None else np.unique(totals):
                if width > self.units.layout.max_width:
                    continue
                same = batch if totals is None else batch[totals == width]
                for some in chunks(len(same), (width + 1) ** 2, 4 * CHUNK, least=64):
                    index = same[some]
                    if totals is not None:
                        counts = widths[index].ravel()
                        first = starts[index].ravel() - (np.cumsum(counts) - counts)
                        index = np.repeat(first, counts) + np.arange(counts.sum())
                    index = order[index].reshape(len(same[some]), width)
                    yield same[some], np.ascontiguousarray((index if rising else np.sort(index)).T)

    def all_models(self) -> Models:
        masks = [self.members(batch) for batch in self.constraints.batches()]
        return self.units.models(np.vstack([np.zeros((0, len(self.units)), dtype=bool), *masks]))

    def batches(self, part: slice = WHOLE) -> Iterator[Models]:
        """Every subset, some at a time."""
        for batch in self.constraints.batches(part):
            for some in chunks(len(batch), self.units.layout.n_optional + 64, 2**21):
                yield self.units.models(self.members(batch[some]))

    def find(self, label: str, argument: str) -> Models:
        members = self.units.parse(label)
        if members is None or not self.constraints.admits(members[None])[0]:
            raise ValueError(
                f"{argument} names {label!r}, which is not a candidate. A label is '1', or a "
                f"model's optional terms joined by ' + ', from {listing(self.units.names, 20)}."
            )
        return self.units.models(members[None])

    def assign(self, values: ByModel, argument: str) -> tuple[Models, Array]:
        if not isinstance(values, Mapping):
            raise ValueError(
                f"All subsets have no order, so give the {argument} by label, such as "
                "{'1': 0.5, 'x1 + x2': 0.5}, or use nested or listed candidates."
            )
        members = np.vstack([self.find(label, argument).members for label in values])
        if len(np.unique(members, axis=0)) < len(members):
            raise ValueError(f"{argument} names one model twice: {listing(values)}.")
        return self.units.models(members), np.array(list(values.values()))

    def neighbours(self, members: Array, adding: bool = True, dropping: bool = True) -> Array:
        """The candidates that differ from one of `members` by one unit."""
        return self.steps(members, adding, dropping)[1]

    def steps(
        self, members: Array, adding: bool = True, dropping: bool = True
    ) -> tuple[Array, Array]:
        """For each of `neighbours`, the position of the model that it comes from; and itself."""
        sizes = members.sum(axis=1)
        add, drop = self.moves.allowed(members, sizes)
        drop = drop & (sizes > self.constraints.min_size)[:, None]
        rows, units = np.nonzero((add & adding) | (drop & dropping))
        changed = members[rows]
        changed[np.arange(len(rows)), units] ^= True
        return rows, changed
