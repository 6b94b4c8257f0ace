"""Sampled weights whose list of models starts with the proven best."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from modelavg.candidates.priors import log_prior_of
from modelavg.kernels.sampler import unseen
from modelavg.search.best_subsets import best_subsets
from modelavg.search.limits import PROOF_BUDGET, node_budget
from modelavg.search.sampling import checked_weights, sample_subsets
from modelavg.search.scored_subsets import SubsetWeights
from modelavg.search.settings import MCMC, FitSettings
from modelavg.search.weights import ModelWeights, scored

#: What the proof may cost in a default run, and for each move that the user asked for.
_DEFAULT_WORK, _WORK_PER_DRAW = PROOF_BUDGET // 10, 8
#: How many models to try to prove, and the share of the budget that each try may take.
_TRIES = (5000, 1 / 8), (100, 1 / 8), (5, 1.0)


def sample_and_prove(target: SubsetWeights, mcmc: MCMC, settings: FitSettings) -> ModelWeights:
    """Sample, and check the best models by branch and bound.

    The sampler's own best give the search its threshold. If it finds others, the chains run again,
    from those and checked against them.
    """
    rng = np.random.default_rng(settings.seed)
    sample = partial(sample_subsets, target, mcmc, settings.retain, settings.workers, rng)
    sampled = sample()
    if not settings.proves:
        return checked_weights(target, sampled)
    work = min(_WORK_PER_DRAW * mcmc.draws, PROOF_BUDGET) if mcmc.draws else _DEFAULT_WORK
    for most, share in _TRIES:
        top, budget = min(most, settings.retain), node_budget(target.space, share * work)
        if (best := best_subsets(target, sampled.best, budget, top)).proven:
            break
    if len(unseen(best.found.members[:top], sampled.best.members)):
        sampled = sample(best.found.members)
    proven = min(top, len(best.found.scores)) * best.proven
    return replace(checked_weights(target, sampled), n_proven=proven, prove=partial(_prove, target))


def _prove(target: SubsetWeights, weights: ModelWeights, top: int, delta: float) -> ModelWeights:
    """The weights, with the list proven as far as `top` and `delta` if the budget allows."""
    listed = weights.retained
    budget = node_budget(target.space, PROOF_BUDGET)
    best = best_subsets(target, target.scored(listed.models.members), budget, top, delta)
    models, scores = target.space.units.models(best.found.members), best.found.scores
    # The list keeps its estimates of the prior's sum, and of the weights'.
    log_prior, first = log_prior_of(target.prior, models), listed[np.array([0])]
    normaliser = log_prior_of(target.prior, first.models)[0] - first.columns["log_prior"][0]
    log_total = first.columns["log_marginal"] + first.columns["log_prior"] - np.log(first.weights)
    retained = scored(models, scores - log_prior, log_prior - normaliser, log_total[0])
    reached = min(top, int((retained.delta <= delta).sum())) * best.proven
    return replace(weights, retained=retained, n_proven=reached)
