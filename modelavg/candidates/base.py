"""What the `candidates` argument is, and the space of models that it gives on one sample."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from modelavg._typing import Array
from modelavg.candidates.terms import FormulaTerms, TermLayout, closure
from modelavg.candidates.units import Models, Units

if TYPE_CHECKING:
    from modelavg.candidates.subsets import SubsetSpace

#: A number for each candidate, in their order or by label.
ByModel = Sequence[float] | Mapping[str, float]


class Space(ABC):
    """The candidate models."""

    units: Units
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


class TermRanker(Protocol):
    """How candidates that are picked by looking at y get to look at it."""

    def rank(self, units: Units, needs: Array, order: str) -> Sequence[int]:
        """The units by "correlation" or in "forward" order."""

    def path(self, units: Units, penalty: str, max_width: int, max_size: int | None) -> Array:
        """Masks of the units that are in, along the path of a penalised regression."""


class Candidates(ABC):
    """A way to say which models are candidates."""

    def _kept(self, formula: FormulaTerms, keep: Iterable[int]) -> frozenset[int]:
        """The terms in `keep`, and all that must come with them."""
        return closure(keep, formula.parents())

    @abstractmethod
    def _space(self, layout: TermLayout, ranker: TermRanker) -> Space:
        """The candidates among the terms that the sample can estimate."""
