"""What turns a least-squares fit into a model's log weight: a marginal likelihood and a prior."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from modelavg._typing import Array
from modelavg.numerics.moments import ShrinkageMoments
from modelavg.numerics.subset_regression import SubsetRegression


class RssRule(Protocol):
    """A model's log marginal likelihood, from its RSS and its number of optional columns."""

    @property
    def shrinkage_varies(self) -> bool:
        """Whether the shrinkage t differs between models."""

    def log_marginal(self, rss: Array, width: Array) -> Array: ...

    def evaluate(self, rss: Array, width: Array) -> tuple[Array, ShrinkageMoments]:
        """The log marginal and the shrinkage together, which may share their work."""


@dataclass(frozen=True)
class LogPrior:
    """A prior over subsets of units, up to a constant. Parts that are None are flat.

    It is `by_size[size]` plus a bonus: the sum of `by_unit` over the units that are in, and
    `power` times the log determinant of the model's columns of `dilution`. Listed candidates may
    have a log prior each instead, in `by_model`.
    """

    by_size: Array | None = None
    by_unit: Array | None = None
    dilution: SubsetRegression | None = None
    power: float = 1.0
    by_model: Array | None = None

    @property
    def has_bonus(self) -> bool:
        return self.by_unit is not None or self.dilution is not None

    def total(self, sizes: Array, bonus: Array | None) -> Array | float:
        by_size = 0.0 if self.by_size is None else self.by_size.take(sizes)
        return by_size if bonus is None else by_size + bonus
