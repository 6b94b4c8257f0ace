"""Weights over the subsets of a regression that are too many to enumerate.

The chains walk on fast scores, from swept cross-products. The best models are scored again
exactly, and the chains' shares are checked against them. Where cross-products lose too many
digits, importance weights correct the visits.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.priors import log_prior_of
from modelavg.exceptions import ConvergenceWarning, listing, warn
from modelavg.numerics.workers import Workers, one_blas_thread
from modelavg.search.branch_bound import best_subsets
from modelavg.search.chains import ChainRun, run_chains
from modelavg.search.limits import PROOF_BUDGET, node_budget
from modelavg.search.modes import best_models, hill_climb, with_each_group
from modelavg.search.monte_carlo import InclusionEstimate, contradicted
from modelavg.search.sampled_weights import GROUPS, SubsetSample, sampled_weights
from modelavg.search.scored_subsets import ScoredSubsets, SubsetWeights, is_among, unseen
from modelavg.search.settings import MCMC, FitSettings
from modelavg.search.weights import (
    FIRST_PROVEN,
    ModelWeights,
    MonteCarloError,
    log_sum,
    normalised,
    scored,
)

#: Fast log weights that are this close to the exact ones need no correction.
_FAITHFUL = 1e-3
_PROBES = 400
#: Importance weights that leave less than this share of the sample's worth are not trusted.
_LEAST_EFFICIENCY = 0.05
#: What each try at a proof may cost in a default run, and for each move that the user asked for.
_DEFAULT_WORK, _WORK_PER_DRAW = PROOF_BUDGET // 80, 1
#: The share of the weight that unlisted models must be found to have for the chains to be wrong.
_MISSED = 0.01


class _Reweighted(NamedTuple):
    """Inclusion and the visits' weights after importance weighting, and what that cost."""

    estimate: InclusionEstimate
    weights: Array
    efficiency: float = 1.0
    error_range: float = 0.0


class SampledSubsets(NamedTuple):
    """The chains' run, and the best models about their visits."""

    run: ChainRun
    reweighted: _Reweighted
    best: ScoredSubsets
    #: Whether `best` holds every model that has any weight.
    complete: bool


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
    best, proven = sampled.best, 0
    for top in sorted({min(most, settings.retain) for most in (FIRST_PROVEN, 100, 5000)}):
        best, is_proven, _ = best_subsets(target, best, budget, top)
        if not is_proven:
            break
        proven = min(top, len(best.scores))
    if len(unseen(best.members[:top], sampled.best.members)):
        sampled = sample(best.members)
    return replace(checked_weights(target, sampled), n_proven=proven, prove=partial(_prove, target))


def _prove(target: SubsetWeights, weights: ModelWeights, top: int, delta: float) -> ModelWeights:
    """The weights, with the list proven as far as `top` and `delta` if the budget allows."""
    listed = weights.retained
    # The first few are proven unasked, so they may take less.
    budget = node_budget(target.space, PROOF_BUDGET // (8 if top <= FIRST_PROVEN else 1))
    best = best_subsets(target, target.scored(listed.models.members), budget, top, delta)
    models, scores = target.space.term_groups.models(best.subsets.members), best.subsets.scores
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
    reached = min(top, int((retained.delta <= delta).sum())) if best.proven else 0
    return replace(weights, retained=retained, n_proven=reached)


def sample_subsets(
    target: SubsetWeights,
    mcmc: MCMC,
    retain: int,
    workers: Workers,
    rng: np.random.Generator,
    known: Array | None = None,
) -> SampledSubsets:
    """Run the chains, and find the best `retain` models.

    `known` holds masks of models that are known to be good, such as the proven best. Chains
    start from the modes about them, they are listed, and the chains are checked against them.
    """
    space = target.space
    known = np.zeros((0, len(space.term_groups)), dtype=bool) if known is None else known
    run = run_chains(target.fast, space.moves, known[:_PROBES], mcmc, workers, rng)
    with one_blas_thread():
        reweighted = _reweigh(target, run)
        seeds = np.vstack([known, run.modes.members, run.visited])
        best = _best_models(target, seeds, known, retain, reweighted.error_range)
    return SampledSubsets(run, reweighted, best, len(best.scores) < retain)


def checked_weights(target: SubsetWeights, sampled: SampledSubsets) -> ModelWeights:
    """The record of a run, with a warning for each reason not to trust it."""
    run, reweighted, best, complete = sampled
    with one_blas_thread():
        in_best = is_among(run.visited, best.members)
        problems = _problems(target, run, reweighted, best, in_best)
        sample = _summarise(target, run, reweighted, best, in_best, problems)
        sample = sample._replace(complete=complete)
        return sampled_weights(sample, target.space, target.score.regression, target.prior, "mcmc")


def _reweigh(target: SubsetWeights, run: ChainRun) -> _Reweighted:
    """Correct for the fast scores, unless a few exact ones show that there is no need."""
    probes = run.visited[:: max(len(run.visited) // _PROBES, 1)]
    full_rank = target.score.regression.full_rank(
        target.space.term_groups.models(run.visited).columns
    )
    if full_rank.all() and abs(_score_errors(target, probes)).max() < _FAITHFUL:
        return _Reweighted(run.estimate, run.weights)
    errors = _score_errors(target, run.visited)
    if not np.isfinite(errors).any():
        raise ValueError(
            "The sampler visited only rank-deficient candidates, as happens where some columns are "
            "exactly dependent and the fit is nearly exact. Drop a dependent column, or enumerate."
        )
    weights = normalised(np.log(run.weights) + errors[run.model])
    return _Reweighted(
        run.estimate.reweighted(run.visited[run.model], run.chain, run.weights, weights),
        weights,
        float(1 / np.sum(weights**2 / run.weights)),
        float(np.ptp(errors[np.isfinite(errors)])),
    )


def _score_errors(target: SubsetWeights, members: Array) -> Array:
    return target.exact(members) - target.fast.log_weights(members)


def _best_models(
    target: SubsetWeights, seeds: Array, known: Array, retain: int, error_range: float
) -> ScoredSubsets:
    """The best models about the seeds. The less exact the fast scores, the more are tried."""
    capacity = retain + _models_to_rescore(retain, error_range) + 200
    fast = target.fast
    nearby = best_models(fast, target.space.moves, seeds, fast.log_weights(seeds), capacity)
    return target.scored(np.vstack([known, nearby])).best(retain)


def _models_to_rescore(retain: int, error_range: float) -> int:
    if not error_range:
        return 0
    if error_range < 0.1:
        return retain // 4
    return 2 * retain


def _summarise(
    target: SubsetWeights,
    run: ChainRun,
    reweighted: _Reweighted,
    best: ScoredSubsets,
    in_best: Array,
    problems: list[str],
) -> SubsetSample:
    """The best models share the weight of the visits to them, in their exact ratios."""
    estimate, groups = reweighted.estimate, min(GROUPS, len(reweighted.estimate.shares))
    visits = np.zeros((groups, len(run.visited)))
    np.add.at(visits, (run.chain % groups, run.model), reweighted.weights)
    # If no visit fell among the best models, they hold less than one visit's worth.
    masses = np.maximum(visits @ in_best, 0.5 / len(run.model) / groups)
    log_total = log_sum(best.scores) - np.log(min(masses.sum(), 1.0))
    others = visits.any(axis=0) & ~in_best
    members = np.vstack([best.members, run.visited[others]])
    rare = _models_for_unseen(target, members, best.members[0], estimate.inclusion)
    # Each stands for all the models with its rarest term, of which the chains know the weight.
    rarest = np.where(rare.members, estimate.inclusion, 1.0).min(axis=1)
    rare_weights = np.maximum(np.exp(rare.scores - log_total), rarest)
    by_group = np.hstack(
        [
            np.outer(masses, normalised(best.scores)),
            visits[:, others],
            np.tile(rare_weights / groups, (groups, 1)),
        ]
    )
    # Of a term that was never in, or never out, the chains could have missed one move's worth.
    constant = (run.visited == run.visited[0]).all(axis=0)
    error = MonteCarloError(
        np.maximum(estimate.standard_errors, constant / run.draws),
        estimate.by_group(groups),
        by_group,
        float(reweighted.weights @ reweighted.weights),
        _diagnostics(run, reweighted, not problems),
        f"The models were sampled, by {run.draws:,} moves of {len(estimate.shares)} chains",
    )
    members = np.vstack([members, rare.members])
    return SubsetSample(
        best.joined(rare),
        len(best.scores),
        False,
        log_total,
        members,
        by_group.sum(axis=0),
        estimate.inclusion,
        error,
        len(members),
        tuple(warn(message, ConvergenceWarning) for message in problems),
    )


def _models_for_unseen(
    target: SubsetWeights, seen: Array, best: Array, inclusion: Array
) -> ScoredSubsets:
    """The best model with each term put in that no model `seen` holds, to give it estimates."""
    unseen = np.flatnonzero(~seen.any(axis=0))
    members = with_each_group(target.space.moves, best, unseen, np.argsort(inclusion))
    return target.scored(members).best()


def _diagnostics(run: ChainRun, reweighted: _Reweighted, converged: bool) -> dict[str, Any]:
    estimate = reweighted.estimate
    variance, errors = estimate.inclusion * (1 - estimate.inclusion), estimate.standard_errors
    uncertain = (variance > 0.01) & (errors > 0)
    return {
        "converged": converged,
        "chains": len(estimate.shares),
        "draws": run.draws,
        "burn": run.burn,
        "max_rhat": float(estimate.rhat[uncertain].max(initial=1.0)),
        "min_ess": float((variance[uncertain] / errors[uncertain] ** 2).min(initial=run.draws)),
        "max_inclusion_se": float(errors.max()),
        "guide_efficiency": reweighted.efficiency,
    }


def _problems(
    target: SubsetWeights,
    run: ChainRun,
    reweighted: _Reweighted,
    best: ScoredSubsets,
    in_best: Array,
) -> list[str]:
    """Each reason not to trust the run."""
    names, problems = np.array(target.space.term_groups.names, dtype=object), []
    advice = "so the weights are not reliable. Give search=MCMC(draws=..., burn=...) larger values."
    if (stuck := run.estimate.disagreeing).any():
        problems.append(f"The chains disagree on {listing(names[stuck])}, {advice}")
    elif (wrong := _against_scores(target, run, reweighted, best, in_best)).any():
        what = f"The chains contradict the best models' exact scores on {listing(names[wrong])}"
        problems.append(f"{what}, {advice}")
    if reweighted.efficiency <= _LEAST_EFFICIENCY or _misguided(target, best.members[:1]):
        problems.append(
            "The sampler's fast scores are far from the exact ones here, as happens with nearly "
            "exact fits or nearly dependent columns, so the weights are not reliable. Enumerate a "
            "smaller space."
        )
    return problems


def _against_scores(
    target: SubsetWeights,
    run: ChainRun,
    reweighted: _Reweighted,
    best: ScoredSubsets,
    in_best: Array,
) -> Array:
    """Mask of the groups on which the visits contradict the exact scores of the best models."""
    exact, inside = normalised(best.scores) @ best.members, in_best[run.model]
    if inside.sum() >= 20:
        visited, weights = run.visited[run.model[inside]], reweighted.weights[inside]
        return contradicted(exact, visited, weights, run.chain[inside])
    # They may be too light to be visited, but not if their mode is heavier than the chains' own.
    mode = hill_climb(target.fast, target.space.moves, best.members[:1])
    missed = (mode.log_masses > run.modes.log_masses[0]).any()
    return missed & (abs(exact - reweighted.estimate.inclusion) > 0.9)


def _misguided(target: SubsetWeights, best: Array) -> bool:
    """Whether a neighbour of the best model is better still, unknown to the fast scores."""
    near = np.vstack([best, target.space.neighbours(best)])
    exact, errors = target.exact(near), _score_errors(target, near)
    return bool(((exact > exact[0]) & (errors > errors[0] + 10)).any())
