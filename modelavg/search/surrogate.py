"""A least-squares stand-in for scores that each cost a fit, corrected by the fits so far."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from modelavg._typing import Array
from modelavg.engines.least_squares.tree_scores import RssRule
from modelavg.exceptions import silenced
from modelavg.numerics.moments import ShrinkageMoments
from modelavg.numerics.workers import Workers
from modelavg.search.enumeration import Enumeration, enumerate_subsets
from modelavg.search.sampling import checked_weights, sample_subsets
from modelavg.search.scored_subsets import ScoredSubsets, SubsetWeights
from modelavg.search.scores import RssScore
from modelavg.search.settings import MCMC
from modelavg.search.weights import ModelWeights

#: Exact scores further than this below the best need only be known to be so.
_NEGLIGIBLE = 30.0


@dataclass(frozen=True)
class ScaledRule:
    """A rule whose scores are multiplied by `slope`."""

    rule: RssRule
    slope: float

    @property
    def shrinkage_varies(self) -> bool:
        return self.rule.shrinkage_varies

    def log_marginal(self, rss: Array, width: Array) -> Array:
        return self.slope * self.rule.log_marginal(rss, width)

    def evaluate(self, rss: Array, width: Array) -> tuple[Array, ShrinkageMoments]:
        scores, shrinkage = self.rule.evaluate(rss, width)
        return self.slope * scores, shrinkage


@dataclass(frozen=True)
class Surrogate:
    """`slope` times a score of the RSS, such as the Wald statistic's, plus an effect for each
    group that is in. That is still a score of the RSS under a prior, so the tree and the chains
    can cover it."""

    base: SubsetWeights
    effects: Array
    slope: float = 1.0

    @cached_property
    def weights(self) -> SubsetWeights:
        score, prior = self.base.score, self.base.prior
        by_group = self.effects if prior.by_group is None else self.effects + prior.by_group
        scaled = RssScore(score.regression, ScaledRule(score.rule, self.slope))
        return SubsetWeights(self.base.space, scaled, replace(prior, by_group=by_group))

    def corrected(self, fitted: ScoredSubsets) -> Surrogate:
        """Regress exact minus surrogate on the inclusion indicators and the surrogate's value."""
        fitted, approximate = self._comparable(fitted)
        members = fitted.members
        value = self.base.score(self.base.space.term_groups.models(members))
        design = np.column_stack([np.ones(len(value)), value - value[0], members])
        ridge = np.diag(np.concatenate([[1e-9, 1.0], np.full(members.shape[1], 0.02)]))
        slope, effects = self.slope, self.effects
        for _ in range(4):  # which models matter depends on the correction
            errors, precisions = _errors(fitted.scores, approximate)
            weighted = design.T * precisions
            change = np.linalg.solve(weighted @ design + ridge, weighted @ errors)
            change[1] = np.clip(slope + change[1], 0.1, 10.0) - slope
            approximate = approximate + design @ change
            slope, effects = slope + change[1], effects + change[2:]
        return Surrogate(self.base, effects, slope)

    def predict(self, fitted: ScoredSubsets, members: Array) -> tuple[Array, float]:
        """The exact scores of `members` as all the fits predict them, and the usual miss."""
        corrected = self.corrected(fitted)
        fitted, approximate = corrected._comparable(fitted)
        errors, precisions = _errors(fitted.scores, approximate)
        mean = np.average(errors, weights=precisions)
        error_sd = np.sqrt(np.average((errors - mean) ** 2, weights=precisions**2))
        level = fitted.scores[0] - approximate[0] + mean
        return corrected.weights.exact(members) + level, float(error_sd)

    def _comparable(self, fitted: ScoredSubsets) -> tuple[ScoredSubsets, Array]:
        """The models that have both scores, best first, and the surrogate's."""
        fitted = fitted.best()
        approximate = self.weights.exact(fitted.members)
        finite = np.isfinite(approximate)
        return ScoredSubsets(fitted.members[finite], fitted.scores[finite]), approximate[finite]

    def cover(
        self, mcmc: MCMC | None, retain: int, workers: Workers, rng: np.random.Generator
    ) -> ModelWeights:
        """The surrogate's own weights over the space: by chains, or without `mcmc` exactly."""
        target = self.weights
        # The effects can overflow the prior's normalising constant, which is not used.
        with silenced(), np.errstate(over="ignore", invalid="ignore"):
            if mcmc is not None:
                return checked_weights(target, sample_subsets(target, mcmc, retain, workers, rng))
            score = target.score
            passes = Enumeration(target.space, score.regression, score.rule, target.prior, workers)
            return enumerate_subsets(passes, retain, int(rng.integers(2**63)))


def _errors(exact: Array, approximate: Array) -> tuple[Array, Array]:
    """Exact minus surrogate, both from the first model's; and how much each model should count.

    A model counts less the further both scores put it below the best.
    """
    exact, approximate = exact - exact[0], approximate - approximate[0]
    floor = np.minimum(approximate, -_NEGLIGIBLE)
    precisions = relative_error(-np.maximum(exact, approximate)) ** -2
    return np.maximum(exact, floor) - approximate, precisions


def relative_error(distance: Array) -> Array:
    """How the surrogate's error grows with a score's `distance` below the best."""
    return (1 + np.maximum(distance, 0.0) / 6) ** 2
