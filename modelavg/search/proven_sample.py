"""Sampled weights whose list of models starts with the proven best."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from modelavg.candidates.priors import log_prior_of
from modelavg.exceptions import ConvergenceWarning, warn
from modelavg.search.best_subsets import best_subsets
from modelavg.search.limits import PROOF_BUDGET, node_budget
from modelavg.search.sampler import is_among, unseen
from modelavg.search.sampling import checked_weights, sample_subsets
from modelavg.search.scored_subsets import SubsetWeights
from modelavg.search.settings import MCMC, FitSettings
from modelavg.search.weights import FIRST_PROVEN, ModelWeights, log_sum, scored

#: What each try at a proof may cost in a default run, and for each move that the user asked for.
_DEFAULT_WORK, _WORK_PER_DRAW = PROOF_BUDGET // 80, 1
#: The share of the weight that unlisted models must be found to have for the chains to be wrong.
_MISSED = 0.01


def sample_and_prove(target: SubsetWeights, mcmc: MCMC, settings: FitSettings) -> ModelWeights:
    """Sample, and check the best models by branch and bound.

    The sampler's own best give the search its threshold. If it finds others, the chains run again,
    from those and checked against them. A proof that would take long is left until the list of
    models is read.
    """
    rng = np.random.default_rng(settings.seed)
    sample = partial(sample_subsets, target, mcmc, settings.retain, settings.workers, rng)
    sampled = sample()
    if not settings.proves:
        return checked_weights(target, sampled)
    work = min(_WORK_PER_DRAW * mcmc.draws, PROOF_BUDGET) if mcmc.draws else _DEFAULT_WORK
    budget = node_budget(target.space, work)
    found, proven = sampled.best, 0
    for top in sorted({min(most, settings.retain) for most in (FIRST_PROVEN, 100, 5000)}):
        found, is_proven, _ = best_subsets(target, found, budget, top)
        if not is_proven:
            break
        proven = min(top, len(found.scores))
    if len(unseen(found.members[:top], sampled.best.members)):
        sampled = sample(found.members)
    return replace(checked_weights(target, sampled), n_proven=proven, prove=partial(_prove, target))


def _prove(target: SubsetWeights, weights: ModelWeights, top: int, delta: float) -> ModelWeights:
    """The weights, with the list proven as far as `top` and `delta` if the budget allows."""
    listed = weights.retained
    # The first few are proven unasked, so they may take less.
    budget = node_budget(target.space, PROOF_BUDGET // (8 if top <= FIRST_PROVEN else 1))
    best = best_subsets(target, target.scored(listed.models.members), budget, top, delta)
    models, scores = target.space.units.models(best.found.members), best.found.scores
    # The list keeps its estimates of the prior's sum, and of the weights'.
    log_prior, first = log_prior_of(target.prior, models), listed[np.array([0])]
    normaliser = log_prior_of(target.prior, first.models)[0] - first.columns["log_prior"][0]
    log_total = log_sum(target.exact(first.models.members)) - np.log(first.weights[0])
    log_missed = log_sum(scores[~is_among(models.members, listed.models.members)])
    if (run := weights.monte_carlo) and log_missed > log_total + np.log(_MISSED):
        message = (
            "Branch and bound found heavy models that the chains missed. They are listed, but the "
            "averages leave them out and are not reliable. Use restrict(top=...), or give "
            "search=MCMC(draws=...) a larger value."
        )
        run = run._replace(diagnostics={**run.diagnostics, "converged": False})
        notes = (*weights.notes, warn(message, ConvergenceWarning))
        weights = replace(weights, monte_carlo=run, notes=notes)
        log_total = np.logaddexp(log_total, log_missed)
    retained = scored(models, scores - log_prior, log_prior - normaliser, log_total - normaliser)
    reached = min(top, int((retained.delta <= delta).sum())) * best.proven
    return replace(weights, retained=retained, n_proven=reached)
