"""Weights over a space too large to enumerate.

The chains walk on a surrogate score, from swept cross-products. A weighted sample of their visits
is then scored exactly, and where the surrogate was off, importance weights correct it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.priors import log_prior_of
from modelavg.candidates.subsets import SubsetSpace
from modelavg.candidates.units import Models
from modelavg.exceptions import ConvergenceWarning, listing, warn
from modelavg.families.capabilities import HasDesign
from modelavg.kernels.monte_carlo import Estimate
from modelavg.kernels.sampler import calibrate, climb, distinct
from modelavg.kernels.scoring import LogPrior
from modelavg.kernels.sweep import Neighbourhood
from modelavg.search.chains import SamplerRun, run_chains
from modelavg.search.enumeration import is_exchangeable
from modelavg.search.scores import RssScore, Score
from modelavg.search.screening import failure_notes
from modelavg.search.settings import MCMC, FitSettings
from modelavg.search.space_size import space_size
from modelavg.search.weights import (
    ModelWeights,
    MonteCarloError,
    WeightedModels,
    log_sum,
    margins,
    no_weight,
    normalised,
    prior_inclusion,
    scored,
)

#: A surrogate whose log weights are this close to the exact ones needs no correction.
_FAITHFUL = 1e-3
_PROBES = 400


@dataclass(frozen=True)
class _Target:
    """The log weights that are sampled: exactly, and as the chains see them."""

    fitter: HasDesign
    space: SubsetSpace
    score: Score
    surrogate: RssScore
    prior: LogPrior

    @cached_property
    def neighbourhood(self) -> Neighbourhood:
        columns, surrogate = self.space.units.columns, self.surrogate
        return Neighbourhood(surrogate.regression, columns, surrogate.rule, self.prior)

    def exact(self, models: Models) -> Array:
        fitted, scores = np.isfinite(self.fitter.loglike(models)), np.full(len(models), -np.inf)
        scores[fitted] = self.score(models[fitted])
        return scores + log_prior_of(self.prior, models)

    def approximate(self, models: Models) -> Array:
        return self.neighbourhood.fresh().scores(models.members) + log_prior_of(self.prior, models)


class _Corrected(NamedTuple):
    """Inclusion and the visits' weights after importance weighting, and what that cost."""

    estimate: Estimate
    weights: Array
    efficiency: float = 1.0
    error_range: float = 0.0


def sample_models(
    fitter: HasDesign, space: SubsetSpace, score: Score, prior: LogPrior, settings: FitSettings
) -> ModelWeights:
    target = _Target(fitter, space, score, score.surrogate(None), prior)
    for stream in () if target.surrogate is score else (1, 2):
        pilot = run_chains(target.neighbourhood, space, MCMC(2000, chains=32), settings, stream)
        common = space.units.models(pilot.estimate.inclusion[None] > 0.3).columns[0]
        target = _Target(fitter, space, score, score.surrogate(common), prior)
    mcmc = settings.search if isinstance(settings.search, MCMC) else MCMC()
    run = run_chains(target.neighbourhood, space, mcmc, settings, 0)
    first, where = distinct(run.packed)
    members = np.unpackbits(run.packed[first], axis=1, count=len(space.units)).astype(bool)
    visited = space.units.models(members)
    corrected = _correct(target, run, visited, where)
    inclusion, visits = corrected.estimate.inclusion, np.bincount(where, corrected.weights)

    best, scores = _best_models(target, visited, settings.retain, corrected.error_range)
    groups = distinct(np.packbits(np.vstack([best.members, members]), axis=1))[1]
    among_best = np.isin(groups[len(best) :], groups[: len(best)])
    # If no visit fell among the best models, they hold less than one visit's worth.
    mass = np.clip(visits[among_best].sum(), 0.5 / len(where), 1.0)
    weights = np.append(normalised(scores) * mass, visits * ~among_best)
    members = np.vstack([best.members, members])[weights > 0]
    weights = calibrate(members, weights[weights > 0] / weights.sum(), inclusion)
    support = WeightedModels(space.units.models(members[weights > 0]), weights[weights > 0])

    if _misguided(target, visited, visits):
        corrected = corrected._replace(efficiency=min(corrected.efficiency, 0.05))
    size = space_size(space, fitter.regression, prior)
    normaliser, log_prior = log_sum(size.log_prior_sizes), log_prior_of(prior, best)
    total = log_sum(scores) - np.log(mass)
    retained = scored(best, scores - log_prior, log_prior - normaliser, total - normaliser)
    prior_sizes = normalised(size.log_prior_sizes)
    exchangeable = is_exchangeable(space, fitter.regression, prior)
    notes = (
        _convergence_notes(space, run, corrected) + failure_notes(fitter, space.units, visited)[0]
    )
    return ModelWeights(
        size.n_models,
        retained,
        len(best) < settings.retain or len(best) >= size.n_models,
        support,
        True,
        inclusion,
        margins(*support)[1],
        prior_inclusion(retained, size.n_models, prior_sizes, exchangeable),
        prior_sizes,
        search="mcmc",
        monte_carlo=_monte_carlo_error(run, corrected),
        notes=notes + size.notes,
    )


def _correct(target: _Target, run: SamplerRun, visited: Models, where: Array) -> _Corrected:
    """Correct for the surrogate, unless a few exact scores show that there is no need."""
    found, probes = run.estimate, visited[:: max(len(visited) // _PROBES, 1)]
    if target.surrogate is target.score and (
        abs(target.exact(probes) - target.approximate(probes)).max() < _FAITHFUL
    ):
        return _Corrected(found, run.weights)
    errors = target.exact(visited) - target.approximate(visited)
    if not np.isfinite(errors).any():
        raise no_weight()
    corrected = normalised(np.log(run.weights) + errors[where])
    members, inclusion, influence = visited.members[where], found.inclusion, found.influence.copy()
    for weights, sign in ((corrected, 1), (run.weights, -1)):
        mean = weights @ members
        np.add.at(influence, run.chain, sign * weights[:, None] * (members - mean))
        inclusion = inclusion + sign * mean
    return _Corrected(
        found._replace(inclusion=np.clip(inclusion, 0, 1), influence=influence),
        corrected,
        float(1 / np.sum(corrected**2 / run.weights)),
        float(np.ptp(errors[np.isfinite(errors)])),
    )


def _best_models(
    target: _Target, visited: Models, retain: int, error_range: float
) -> tuple[Models, Array]:
    """The best models around those visited, and their exact scores."""
    capacity = retain + (retain // 4 if error_range < 0.1 else 2 * retain) + 200
    space, seeds = target.space, target.approximate(visited)
    found = climb(target.neighbourhood, space.moves, visited.members, seeds, capacity)
    models = space.units.models(found)
    scores = target.exact(models)
    order = np.argsort(-scores, kind="stable")[: min(retain, np.isfinite(scores).sum())]
    return models[order], scores[order]


def _misguided(target: _Target, visited: Models, visits: Array) -> bool:
    """Whether a neighbour of the best visit is far better than the surrogate believes."""
    common = visited[np.argsort(-visits, kind="stable")[:_PROBES]]
    best = common[np.argmax(target.exact(common), keepdims=True)]
    near = target.space.units.models(target.space.neighbours(best.members))
    exact = target.exact(near) - target.exact(best)
    believed = target.approximate(near) - target.approximate(best)
    return bool(((exact > 0) & (exact > believed + 10)).any())


def _monte_carlo_error(run: SamplerRun, corrected: _Corrected) -> MonteCarloError:
    found, se = corrected.estimate, corrected.estimate.errors
    groups = np.array_split(np.arange(len(found.shares)), min(8, len(found.shares)))
    shifts = [found.influence[group].sum(axis=0) / found.shares[group].sum() for group in groups]
    variance = found.inclusion * (1 - found.inclusion)
    uncertain = (variance > 0.01) & (se > 0)
    diagnostics: dict[str, Any] = {
        "converged": not run.estimate.disagreeing.any() and corrected.efficiency > 0.05,
        "chains": len(found.shares),
        "draws": run.draws,
        "burn": run.burn,
        "max_rhat": float(found.rhat[uncertain].max(initial=1.0)),
        "min_ess": float((variance[uncertain] / se[uncertain] ** 2).min(initial=run.draws)),
        "max_inclusion_se": float(se.max()),
        "guide_efficiency": corrected.efficiency,
    }
    return MonteCarloError(se, np.clip(found.inclusion + np.array(shifts), 0, 1), diagnostics)


def _convergence_notes(
    space: SubsetSpace, run: SamplerRun, corrected: _Corrected
) -> tuple[str, ...]:
    messages = []
    if stuck := [space.units.names[unit] for unit in np.flatnonzero(run.estimate.disagreeing)]:
        messages.append(
            f"The chains disagree on {listing(stuck)}, so the weights are not reliable. Give "
            "search=MCMC(draws=..., burn=...) larger values."
        )
    if corrected.efficiency <= 0.05:
        messages.append(
            "The sampler's fast scores are far from the exact ones here, as happens with nearly "
            "exact fits or nearly dependent columns, so the weights are not reliable. Enumerate a "
            "smaller space."
        )
    return tuple(warn(message, ConvergenceWarning) for message in messages)
