"""The difference estimator: the surrogate's totals, plus an estimate of its error from a sample.

The population is a weighted set of models, and a model is observed by fitting it. The terms are
those of Särndal, Swensson and Wretman (1992), *Model Assisted Survey Sampling*.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.exceptions import ConvergenceWarning, warn
from modelavg.search.sampled_weights import GROUPS, SubsetSample
from modelavg.search.scored_subsets import ScoredSubsets, distinct_masks, is_among
from modelavg.search.surrogate import Surrogate, relative_error
from modelavg.search.weights import ModelWeights, MonteCarloError, log_sum

#: Above this standard error of an inclusion, the search has not converged.
_LARGEST_ERROR = 0.015
#: So many of the best fitted models are listed, however poor the surrogate.
_LEAST_LISTED = 10
#: Models that are drawn less often than this add to the usual error as if they were drawn so often.
_SELDOM = 0.01


def sampling_probabilities(sizes: Array, count: int) -> Array:
    """Probabilities that add up to `count`, in proportion to the positive `sizes` up to 1."""
    if count >= len(sizes) or count <= 0:
        return np.full(len(sizes), float(count > 0))
    rising = np.sort(sizes)
    # If the k largest are certain, the others share what is left of the count.
    scales = (count - np.arange(count)) / np.cumsum(rising)[::-1][:count]
    scale = scales[np.argmax(scales * rising[::-1][:count] <= 1)]
    return np.minimum(scale * sizes, 1.0)


def pareto_sample(probabilities: Array, rng: np.random.Generator) -> Array:
    """Positions of a sample of fixed size with very nearly these probabilities (Rosén 1997)."""
    uniform = rng.random(len(probabilities))
    with np.errstate(divide="ignore", over="ignore"):
        ranks = uniform * (1 - probabilities) / ((1 - uniform) * probabilities)
    return np.sort(np.argsort(ranks, kind="stable")[: round(probabilities.sum())])


def difference_estimates(
    predicted: Array, sample: Array, observed: Array, probabilities: Array
) -> Array:
    """A value for each member of the population, whose sums are unbiased for the true sums.

    It is the prediction, plus in the `sample` its error over the probability of being there.
    """
    estimates = predicted.copy()
    estimates[sample] += (observed - predicted[sample]) / probabilities
    return estimates


@dataclass(frozen=True)
class Population:
    """Distinct models that stand for the whole space. The first `n_fitted` are fitted already."""

    surrogate: Surrogate
    cover: ModelWeights
    members: Array
    n_fitted: int
    #: The surrogate's scores, and the log of the sum of their exponentials over the space.
    approximate: Array
    log_total: float
    #: The log of the number of models that each stands for, and whether chance put it here.
    log_counts: Array
    by_chance: Array

    @classmethod
    def of(cls, cover: ModelWeights, surrogate: Surrogate, fitted: ScoredSubsets) -> Population:
        """The `fitted` models, each for itself, and the others of the surrogate's `cover`."""
        (models, weights), listed, count = cover.support, cover.retained, len(fitted.members)
        first, group = distinct_masks(models.members)
        members, weights = models.members[first], np.bincount(group, weights)
        new = ~is_among(members, fitted.members)
        members = np.vstack([fitted.members, members[new]])
        approximate, best = map(surrogate.weights.exact, (members, listed.models.members[:1]))
        log_total = float(best[0] - np.log(listed.weights[0]))
        log_counts = np.append(
            np.zeros(count), np.log(weights[new]) + log_total - approximate[count:]
        )
        by_chance = ~is_among(members, np.vstack([fitted.members, listed.models.members]))
        return cls(surrogate, cover, members, count, approximate, log_total, log_counts, by_chance)

    def predicted(self, fitted: ScoredSubsets) -> tuple[Array, float]:
        """Each model's exact score as predicted from the fits, and the usual miss."""
        return self.surrogate.predict(fitted, self.members)


class SampledFits(NamedTuple):
    """Where in a population the fitted models are, and every model's probability of that."""

    positions: Array
    population_probabilities: Array

    @property
    def probabilities(self) -> Array:
        return self.population_probabilities[self.positions]


@dataclass(frozen=True)
class DifferenceEstimator:
    """Weights, on a scale on which each kind adds up to about 1 over the population."""

    population: Population
    sample: SampledFits
    #: The surrogate's and the predicted weights of the population, and the sample's exact ones.
    approximate: Array
    predicted: Array
    exact: Array

    @cached_property
    def _changes(self) -> Array:
        """What each model adds to the surrogate's sums."""
        positions, probabilities = self.sample.positions, self.sample.probabilities
        estimates = difference_estimates(self.predicted, positions, self.exact, probabilities)
        return estimates - self.approximate

    @property
    def total(self) -> float:
        """The sum of the exact weights, which is no less than that of the fitted models."""
        fitted = self.exact @ np.exp(-self.population.log_counts[self.sample.positions])
        return float(max(1 + self._changes.sum(), fitted))

    @cached_property
    def inclusion(self) -> Array:
        population = self.population
        return (population.cover.inclusion + self._changes @ population.members) / self.total

    @cached_property
    def left_to_chance(self) -> Array:
        """The root of the finite-population correction, for each model of the sample."""
        by_chance = self.population.by_chance[self.sample.positions]
        return np.sqrt(1 - self.sample.probabilities * ~by_chance)

    @cached_property
    def influence(self) -> Array:
        """Independent errors of `inclusion`: one for each model of the sample, and then one for
        each that chance put in the population."""
        positions, probabilities = self.sample.positions, self.sample.probabilities
        by_chance = self.population.by_chance
        misses = self.left_to_chance * (self.exact - self.predicted[positions]) / probabilities
        errors = np.append(misses, (self.predicted - self.approximate)[by_chance]) / self.total
        members = self.population.members
        return errors[:, None] * (
            np.vstack([members[positions], members[by_chance]]) - self.inclusion
        )

    @cached_property
    def anticipated_variance(self) -> Array:
        """The variance if every model's prediction could miss as those of the sample did.

        A sample seldom holds the few light models that were far underrated, and the variance that
        it shows is too small just when it lacks them.
        """
        population, (positions, probabilities) = self.population, self.sample
        weights = np.maximum(self.predicted, 1e-300)
        scores, drawn = np.log(weights) - population.log_counts, positions[population.n_fitted :]
        misses = np.log(np.maximum(self.exact[population.n_fitted :], 1e-300) / weights[drawn])
        if not len(drawn):
            return np.zeros(len(self.inclusion))
        distances, grid = scores.max() - scores, np.arange(60.0)
        scaled = np.outer(misses / relative_error(distances[drawn]), relative_error(grid))
        # None is supposed to miss by more than any did, or to turn out heavier than any did.
        most = np.clip(grid - (distances[drawn] - misses).min(), 0.0, abs(misses).max())
        squares = np.interp(
            distances, grid, np.mean(np.expm1(np.minimum(scaled, most)) ** 2, axis=0)
        )
        odds = 1 / np.maximum(probabilities, _SELDOM) - 1
        each = odds * squares * (weights / self.total) ** 2
        return each @ (population.members - self.inclusion) ** 2

    @cached_property
    def standard_errors(self) -> Array:
        variance = np.maximum((self.influence**2).sum(axis=0), self.anticipated_variance)
        variance += self._unchecked**2
        chains = self.population.cover.monte_carlo
        return np.sqrt(variance + (0.0 if chains is None else chains.inclusion_se**2))

    @property
    def _unchecked(self) -> Array:
        """For a group that is seldom in, or seldom out: the weight of that side which is only
        predicted, so far as the sample has too few models there to show its error."""
        positions, common = self.sample.positions, self.inclusion > 0.5
        seldom = self.population.members[positions] != common
        fitted = self.exact * np.exp(-self.population.log_counts[positions]) @ seldom / self.total
        unfitted = np.maximum(abs(self.inclusion - common) - fitted, 0.0)
        return unfitted * np.exp(-(self.left_to_chance**2) @ seldom)


def estimate_by_difference(
    population: Population,
    sample: SampledFits,
    fitted: ScoredSubsets,
    retain: int,
    rng: np.random.Generator,
) -> SubsetSample:
    """`fitted` has the scores of the `sample`, in its order."""
    cover, counts, first = population.cover, population.log_counts, population.n_fitted
    predicted, error_sd = population.predicted(fitted)
    predicted[:first], unfitted = fitted.scores[:first], np.delete(predicted, sample.positions)
    exact, predicted = fitted.scores + counts[sample.positions], predicted + counts
    shift = log_sum(np.append(np.delete(predicted, sample.positions), exact))
    approximate = np.exp(population.approximate + counts - population.log_total)
    estimator = DifferenceEstimator(
        population, sample, approximate, np.exp(predicted - shift), np.exp(exact - shift)
    )
    notes = _convergence_notes(cover, estimator.standard_errors.max())
    known = fitted.best()
    # A model is listed if no model that was not fitted is likely to be better.
    listed = max(
        int((known.scores > unfitted.max(initial=-np.inf) + error_sd).sum()), _LEAST_LISTED
    )
    return SubsetSample(
        known,
        min(listed, retain),
        cover.complete and not len(unfitted) and len(known.scores) <= retain,
        shift + np.log(estimator.total),
        fitted.members,
        estimator.exact / sample.probabilities,
        np.clip(estimator.inclusion, 0, 1),
        _monte_carlo_error(estimator, _diagnostics(cover, not notes, error_sd), rng),
        len(fitted.scores),
        notes,
    )


def _monte_carlo_error(
    estimator: DifferenceEstimator, diagnostics: dict[str, Any], rng: np.random.Generator
) -> MonteCarloError:
    """The error, and what random groups of the sample would each have given."""
    cover, chance = estimator.population.cover, estimator.left_to_chance
    groups = rng.permutation(len(estimator.influence)) % GROUPS
    multiples = GROUPS * (groups == np.arange(GROUPS)[:, None]) - 1
    shifts = multiples @ estimator.influence
    if cover.monte_carlo is not None:
        shifts += np.resize(cover.monte_carlo.group_inclusion, shifts.shape) - cover.inclusion
    weights = estimator.exact / estimator.sample.probabilities
    uncertain = weights * chance / weights.sum()
    return MonteCarloError(
        estimator.standard_errors,
        np.clip(estimator.inclusion + shifts, 0, 1),
        weights * (1 + chance * multiples[:, : len(weights)]),
        float(uncertain @ uncertain / max(uncertain.sum(), 1e-300)),
        diagnostics,
        "Only some candidates were fitted, guided by a least-squares surrogate",
    )


def _diagnostics(cover: ModelWeights, converged: bool, error_sd: float) -> dict[str, Any]:
    chains = {} if cover.monte_carlo is None else cover.monte_carlo.diagnostics
    # Importance weights whose logs have this error_sd keep this share of a sample's worth.
    return {**chains, "converged": converged, "guide_efficiency": float(np.exp(-(error_sd**2)))}


def _convergence_notes(cover: ModelWeights, largest_error: float) -> tuple[str, ...]:
    messages = []
    if cover.monte_carlo is not None and not cover.monte_carlo.diagnostics["converged"]:
        messages.append(
            "The chains that cover the surrogate did not converge, so the weights are not "
            "reliable. Give search=MCMC(draws=..., burn=...) larger values."
        )
    elif largest_error > _LARGEST_ERROR:
        messages.append(
            f"The fits leave a Monte Carlo error of {largest_error:.2g} in inclusion, so the "
            "weights are rough. Give search=Guided(fits=...) a larger value."
        )
    return tuple(warn(message, ConvergenceWarning) for message in messages)
