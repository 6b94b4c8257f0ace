"""Subsets with their log weights, and the weights of all the subsets of a regression."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import SubsetSpace
from modelavg.candidates.priors import LogPrior, log_prior_of
from modelavg.search.scores import RssScore
from modelavg.search.sweep import SweepScorer


def distinct(packed: Array) -> tuple[Array, Array]:
    """The distinct rows of packed masks: where each first stands, and each row's group."""
    words = np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)
    keys = words[:, 0] if words.shape[1] == 1 else words.view(f"V{8 * words.shape[1]}")[:, 0]
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def distinct_masks(members: Array) -> tuple[Array, Array]:
    """As `distinct`, for masks that are not packed."""
    return distinct(np.ascontiguousarray(np.packbits(members, axis=1)))


def unseen(members: Array, seen: Array) -> Array:
    """The distinct rows of `members` that are not in `seen`."""
    first = distinct_masks(np.vstack([seen, members]))[0] - len(seen)
    return members[first[first >= 0]]


def is_among(members: Array, others: Array) -> Array:
    """Mask of the rows of `members` that are also rows of `others`."""
    groups = distinct_masks(np.vstack([members, others]))[1]
    return np.isin(groups[: len(members)], groups[len(members) :])


class ScoredSubsets(NamedTuple):
    """Masks of groups, and the log of each model's weight, with its prior, up to a constant."""

    members: Array
    scores: Array

    def best(self, count: int | None = None) -> ScoredSubsets:
        """The distinct models that have any weight, best first."""
        first = distinct_masks(self.members)[0]
        first = np.sort(first[np.isfinite(self.scores[first])])
        order = first[np.argsort(-self.scores[first], kind="stable")[:count]]
        return ScoredSubsets(self.members[order], self.scores[order])

    def joined(self, other: ScoredSubsets) -> ScoredSubsets:
        return ScoredSubsets(*map(np.concatenate, zip(self, other)))


@dataclass(frozen=True)
class SubsetWeights:
    """The log weight of each subset, with its prior: exactly, and as the chains see it."""

    space: SubsetSpace
    score: RssScore
    prior: LogPrior

    @cached_property
    def fast(self) -> SweepScorer:
        term_groups, score = self.space.term_groups, self.score
        most, log_marginal = term_groups.layout.max_width, score.rule.log_marginal
        return SweepScorer.of(score.regression, term_groups.columns, most, log_marginal, self.prior)

    def exact(self, members: Array) -> Array:
        models = self.space.term_groups.models(members)
        rss = self.score.regression.rss(models.columns)
        return self.score.given_rss(rss, models) + log_prior_of(self.prior, models)

    def scored(self, members: Array) -> ScoredSubsets:
        return ScoredSubsets(members, self.exact(members))
