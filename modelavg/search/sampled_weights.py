"""From a sample of the subsets, however it was drawn, to the record of the weights."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import SubsetSpace
from modelavg.candidates.priors import LogPrior, log_prior_of
from modelavg.numerics.subset_regression import SubsetRegression
from modelavg.search.enumeration import is_exchangeable
from modelavg.search.monte_carlo import rake
from modelavg.search.scored_subsets import ScoredSubsets
from modelavg.search.screening import space_size
from modelavg.search.weights import (
    ModelWeights,
    MonteCarloError,
    WeightedModels,
    log_sum,
    margins,
    normalised,
    prior_inclusion,
    scored,
)

#: The independent groups into which a sample is split, to show its error.
GROUPS = 8


class SubsetSample(NamedTuple):
    """What a sampler has found."""

    #: Distinct models with their exact scores, best first. The first `n_listed` are taken to be
    #: the best of all, and `complete` says that no other has any weight.
    known: ScoredSubsets
    n_listed: int
    complete: bool
    #: The log of the sum of exp(score) over all the candidates.
    log_total: float
    #: Models with exact scores, and weights by which they stand for all the candidates.
    members: Array
    weights: Array
    inclusion: Array
    error: MonteCarloError
    n_scored: int
    notes: tuple[str, ...]


def sampled_weights(
    sample: SubsetSample,
    space: SubsetSpace,
    regression: SubsetRegression,
    prior: LogPrior,
    search: str,
) -> ModelWeights:
    inclusion, error = _bounded_inclusion(sample)
    used = sample.weights > 0
    weights = rake(sample.members[used], sample.weights[used] / sample.weights.sum(), inclusion)
    used[used] = weights > 0
    support = WeightedModels(space.term_groups.models(sample.members[used]), weights[weights > 0])
    by_group = error.group_weights[:, used]

    size, listed = space_size(space, regression, prior), slice(sample.n_listed)
    best = space.term_groups.models(sample.known.members[listed])
    scores = sample.known.scores[listed]
    normaliser, log_prior = log_sum(size.log_prior_sizes), log_prior_of(prior, best)
    log_total = sample.log_total - normaliser
    retained = scored(best, scores - log_prior, log_prior - normaliser, log_total)
    prior_sizes = normalised(size.log_prior_sizes)
    exchangeable = is_exchangeable(space, regression, prior)
    return ModelWeights(
        size.n_models,
        retained,
        sample.complete or len(best) >= size.n_models,
        support,
        True,
        inclusion,
        margins(*support)[1],
        prior_inclusion(retained, size.n_models, prior_sizes, exchangeable),
        prior_sizes,
        search=search,
        monte_carlo=error._replace(group_weights=by_group / by_group.sum(axis=1, keepdims=True)),
        notes=sample.notes + size.notes,
        n_scored=sample.n_scored,
        n_proven=len(best) if len(best) >= size.n_models else 0,
    )


def _bounded_inclusion(sample: SubsetSample) -> tuple[Array, MonteCarloError]:
    """Inclusion and its error, mended where the known models alone refute the estimate.

    That happens to a term which the sample never, or always, held.
    """
    known, estimate, error = sample.known, sample.inclusion, sample.error
    weights = np.exp(known.scores - sample.log_total)
    inside, outside = weights @ known.members, weights @ ~known.members
    inclusion = np.where(estimate < inside / 2, inside, estimate)
    inclusion = np.clip(np.where(1 - estimate < outside / 2, 1 - outside, inclusion), 0, 1)
    errors = np.maximum(error.inclusion_se, abs(inclusion - estimate))
    errors = np.where(errors > 0, errors, np.minimum(inside, outside))
    diagnostics = {**error.diagnostics, "max_inclusion_se": float(errors.max())}
    return inclusion, error._replace(inclusion_se=errors, diagnostics=diagnostics)
