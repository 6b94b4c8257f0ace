"""What the `candidates` argument is, and the space of models that it gives on one sample."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.counting import WHOLE, Constraints, SizeCounts, count_by_size
from modelavg.candidates.term_groups import Models, TermGroups
from modelavg.candidates.terms import FormulaTerms, TermLayout, closure
from modelavg.design import Design
from modelavg.exceptions import listing
from modelavg.numerics.qr import CHUNK, chunks

#: The fewest subsets in a job, and the most jobs.
_JOB_MODELS, _MOST_JOBS = 2**18, 256
#: A number for each candidate, in their order or by label.
ByModel = Sequence[float] | Mapping[str, float]


class Space(ABC):
    """The candidate models."""

    term_groups: TermGroups
    #: What kind they are, and what the summary says of them.
    title: str
    notes: tuple[str, ...] = ()
    #: Whether they have an order of their own.
    ordered: bool
    #: Whether the user limited their size, by listing them or by `max_size`.
    bounded: bool = True
    #: Whether they were picked by looking at y, and whether by a penalised regression.
    adaptive: bool = False
    penalized: bool = False

    @property
    def subsets(self) -> SubsetSpace | None:
        """The same space if constraints define it, so that a search can move about in it."""
        return None

    @property
    @abstractmethod
    def count(self) -> int:
        """The number of candidates, with those that cannot be fitted."""

    @abstractmethod
    def all_models(self) -> Models:
        """Every candidate, held at once."""

    @abstractmethod
    def find(self, label: str, argument: str) -> Models:
        """The candidate with this label."""

    @abstractmethod
    def assign(self, values: ByModel, argument: str) -> tuple[Models, Array]:
        """The candidates that the user's numbers are for, and the number for each."""


@dataclass(frozen=True)
class Moves:
    """Which one-group changes stay within the candidates."""

    widths: Array
    min_size: int
    max_size: int
    max_width: int
    #: The groups under some constraint, and among them, who needs and who excludes whom.
    bound: Array
    needs: Array
    clashes: Array

    def allowed(self, members: Array, sizes: Array) -> tuple[Array, Array]:
        """Masks of the groups that may be added, and dropped if the least size is ignored."""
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
    """The subsets of the groups that meet `constraints`. A group comes after all that it needs."""

    title, ordered = "all subsets", False

    def __init__(
        self,
        term_groups: TermGroups,
        constraints: Constraints,
        bounded: bool,
        notes: tuple[str, ...],
    ) -> None:
        self.term_groups = term_groups
        self.constraints = constraints
        self.bounded = bounded
        self.notes = notes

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
            self.term_groups.widths,
            rules.min_size,
            rules.max_size,
            self.term_groups.layout.max_width,
            rules.bound,
            rules.needs[pairs].astype(np.float32),
            rules.clashes[pairs].astype(np.float32),
        )

    def members(self, keys: Array) -> Array:
        """Masks from rows of groups, padded with the number of groups."""
        masks = np.zeros((len(keys), len(self.term_groups) + 1), dtype=bool)
        if len(keys):
            masks[np.arange(len(keys))[:, None], keys] = True
        return masks[:, :-1]

    def parts(self) -> list[slice]:
        """Ranges of the first group, which cut the subsets into jobs of about one size."""
        n_groups, size = len(self.term_groups), max(self.constraints.max_size, 1)
        jobs = min(self.count // _JOB_MODELS, _MOST_JOBS) or 1
        # About (1 − u/groups)^size of the subsets have no group before u.
        starts = np.unique(
            (n_groups * (1 - (1 - np.arange(jobs) / jobs) ** (1 / size))).astype(int)
        )
        return list(map(slice, starts.tolist(), [*starts[1:].tolist(), None]))

    def indexed(self, part: slice = WHOLE) -> Iterator[tuple[Array, Array]]:
        """Every subset with residual degrees of freedom, in batches of one size and one width.

        Yields the groups, a row a model, and the columns, rising down a column for each model.
        """
        widths = self.term_groups.widths
        order = self.term_groups.order(range(len(self.term_groups)))
        starts, rising = np.cumsum(widths) - widths, bool((np.diff(order) > 0).all())
        for batch in self.constraints.batches(part):
            totals = widths[batch].sum(axis=1) if len(order) > len(widths) else None
            for width in [batch.shape[1]] if totals is None else np.unique(totals):
                if width > self.term_groups.layout.max_width:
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
        return self.term_groups.models(
            np.vstack([np.zeros((0, len(self.term_groups)), dtype=bool), *masks])
        )

    def batches(self, part: slice = WHOLE) -> Iterator[Models]:
        """Every subset, some at a time."""
        for batch in self.constraints.batches(part):
            for some in chunks(len(batch), self.term_groups.layout.n_optional + 64, 2**21):
                yield self.term_groups.models(self.members(batch[some]))

    def find(self, label: str, argument: str) -> Models:
        members = self.term_groups.parse(label)
        if members is None or not self.constraints.admits(members[None])[0]:
            raise ValueError(
                f"{argument} names {label!r}, which is not a candidate. A label is '1', or a "
                "model's optional terms joined by ' + ', from "
                f"{listing(self.term_groups.names, 20)}."
            )
        return self.term_groups.models(members[None])

    def assign(self, values: ByModel, argument: str) -> tuple[Models, Array]:
        if not isinstance(values, Mapping):
            raise ValueError(
                f"All subsets have no order, so give the {argument} by label, such as "
                "{'1': 0.5, 'x1 + x2': 0.5}, or use nested or listed candidates."
            )
        members = np.vstack([self.find(label, argument).members for label in values])
        if len(np.unique(members, axis=0)) < len(members):
            raise ValueError(f"{argument} names one model twice: {listing(values)}.")
        return self.term_groups.models(members), np.array(list(values.values()))

    def neighbours(self, members: Array, adding: bool = True, dropping: bool = True) -> Array:
        """The candidates that differ from one of `members` by one group."""
        return self.steps(members, adding, dropping)[1]

    def steps(
        self, members: Array, adding: bool = True, dropping: bool = True
    ) -> tuple[Array, Array]:
        """For each of `neighbours`, the position of the model that it comes from; and itself."""
        sizes = members.sum(axis=1)
        add, drop = self.moves.allowed(members, sizes)
        drop = drop & (sizes > self.constraints.min_size)[:, None]
        rows, term_groups = np.nonzero((add & adding) | (drop & dropping))
        changed = members[rows]
        changed[np.arange(len(rows)), term_groups] ^= True
        return rows, changed


class TermRanker(Protocol):
    """How candidates that are picked by looking at y get to look at it."""

    def rank(self, term_groups: TermGroups, needs: Array, order: str) -> Sequence[int]:
        """The groups by "correlation" or in "forward" order."""

    def path(
        self, term_groups: TermGroups, penalty: str, max_width: int, max_size: int | None
    ) -> Array:
        """Masks of the groups that are in, along the path of a penalised regression."""


class Candidates(ABC):
    """A way to say which models are candidates."""

    def _kept(self, formula: FormulaTerms, keep: Iterable[int]) -> frozenset[int]:
        """The terms in `keep`, and all that must come with them."""
        return closure(keep, formula.parents())

    def _on(self, design: Design) -> Candidates:
        """The same, with what the whole sample's regressors settle for every fold and resample."""
        return self

    @abstractmethod
    def _space(self, layout: TermLayout, ranker: TermRanker) -> Space:
        """The candidates among the terms that the sample can estimate."""
