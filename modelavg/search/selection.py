"""Finding the one best model: among them all, or by steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import Space, SubsetSpace
from modelavg.candidates.priors import LogPrior, log_prior_of
from modelavg.candidates.term_groups import Models
from modelavg.engines.base import Fitter, require
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.least_squares.fitter import LinearFitter
from modelavg.exceptions import ConvergenceWarning, warn
from modelavg.numerics.simplex import Solution
from modelavg.numerics.subset_regression import SubsetRegression
from modelavg.numerics.workers import one_blas_thread
from modelavg.search.branch_bound import best_subsets
from modelavg.search.enumeration import Enumeration, count_is_known
from modelavg.search.expansion import weigh_from_full_fit
from modelavg.search.guided import guided_best
from modelavg.search.limits import (
    PROOF_BUDGET,
    auto_enumerates,
    choose_search,
    is_exhaustive,
    is_within_cap,
    node_budget,
    unlisted_subsets,
)
from modelavg.search.local_search import LocalSearch, first_members, random_starts
from modelavg.search.modes import local_maxima
from modelavg.search.scored_subsets import SubsetWeights
from modelavg.search.scores import LoglikeScore, PenalizedRule, RssScore, Score, penalized_loglike
from modelavg.search.screening import screen, space_size, subset_notes
from modelavg.search.settings import FitSettings, Guided
from modelavg.search.weights import ModelWeights, RankedModels, explicit_weights, no_weight

#: For refusals: what these weights are called, and a way to get them at any size.
SELECTION, STEPWISE = "selection weights", "Select(..., stepwise='both'), "
#: Fewer subsets than this are enumerated sooner than a branch and bound finds its start.
_BRANCH_FROM = 2**20
_SEARCHING = "auto", "local"


class Highest(NamedTuple):
    """The candidate with the highest score and prior, and the search that found it."""

    model: Models
    search: str = "enumerate"
    n_scored: int | None = None


def select_best(
    fitter: Fitter, space: Space, score: Score, prior: LogPrior, settings: FitSettings, column: str
) -> ModelWeights:
    """All the weight on the highest score and prior. `column` names the criterion."""
    if is_within_cap(space, settings):
        settings = replace(settings, search="enumerate")
    if (weights := weigh_from_full_fit(fitter, space, score, prior, settings)) is not None:
        return _select_heaviest(weights, space, score, settings, column)
    if isinstance(score, LoglikeScore) and (subsets := space.subsets) is not None:
        too_many = settings.search == "auto" and not is_exhaustive(fitter, subsets, settings)
        if too_many or isinstance(settings.search, Guided):
            return _select_guided(fitter, subsets, score, prior, settings, column)
    subsets = unlisted_subsets(fitter, space)
    if subsets is None or not (isinstance(score, RssScore) and settings.search in _SEARCHING):
        cost = 1.0 if space.subsets is None else score.relative_cost(space.subsets)
        choose_search(fitter, space, settings, SELECTION, "local", cost, STEPWISE, score.climb_cost)
    models, count, notes = fitted_candidates(fitter, space, settings)
    exact, choice = smallest_exact(fitter, space, settings), None
    if models is None:
        choice = exact or highest(fitter, space, score, prior, settings)
        models = choice.model
    values, log_prior = score.criterion(models), log_prior_of(prior, models)
    best = _argmax(log_prior - values / 2)
    if exact is not None and np.isfinite(log_prior[models.position(exact.model)]):
        best = models.position(exact.model)
    solution, notes = one_hot(values, best), notes + score.notes
    weights = minimum(space, models, {column: values}, solution, count, settings, notes)
    return weights if choice is None else searched(weights, choice.search, choice.n_scored)


def _select_heaviest(
    weights: ModelWeights, space: Space, score: Score, settings: FitSettings, column: str
) -> ModelWeights:
    values, notes = score.criterion(weights.best), score.notes
    if weights.expansion is not None:
        notes += (
            "The best few candidates were fitted exactly. The others were ranked by an expansion "
            "about the full fit, or ruled out by a bound.",
        )
    solution = one_hot(values, 0)
    best = minimum(space, weights.best, {column: values}, solution, space.count, settings, notes)
    return searched(best, weights.search, None)


def _select_guided(
    fitter: Fitter,
    space: SubsetSpace,
    score: Score,
    prior: LogPrior,
    settings: FitSettings,
    column: str,
) -> ModelWeights:
    fitter = require(fitter, DesignFitter, "A guided search", "search='auto'")
    best, notes = guided_best(fitter, space, score, prior, settings)
    values, size = score.criterion(best), space_size(space, fitter.regression, LogPrior())
    solution, notes = one_hot(values, 0), notes + score.notes
    weights = minimum(space, best, {column: values}, solution, size.n_models, settings, notes)
    return searched(weights, "guided", None)


def searched(weights: ModelWeights, search: str, n_scored: int | None) -> ModelWeights:
    """The record, with how its minimum was sought. A local search leaves the gap unknown."""
    gap = np.nan if search in ("local", "stepwise", "guided", "expansion") else weights.gap
    return replace(weights, search=search, gap=gap, n_scored=n_scored)


def select_stepwise(
    fitter: Fitter,
    space: SubsetSpace,
    score: Score,
    prior: LogPrior,
    settings: FitSettings,
    column: str,
    direction: str,
) -> ModelWeights:
    """Move by one term at a time while the score rises, or the size is out of bounds."""

    def scores_of(near: Models) -> Array:
        scores = score.of_neighbours(fitter, now, near)
        if (fitted := scores > -np.inf).any():
            scores[fitted] += log_prior_of(prior, near[fitted])
        return np.where(np.isnan(scores), -np.inf, scores)

    rules, term_groups = space.constraints, space.term_groups
    now = term_groups.models(np.full((1, len(term_groups)), direction == "backward"))
    level, n_scored, failed = -np.inf, 1, []
    if fitter.is_fitted(now)[0]:
        level = np.nan_to_num((score(now) + log_prior_of(prior, now))[0], nan=level, neginf=level)
    if direction == "backward" and (rules.clashes.any() or not np.isfinite(level)):
        raise ValueError(
            "stepwise='backward' starts from the model with every term, which is not a candidate "
            "here or has no finite criterion. Use stepwise='forward' or 'both'."
        )
    while True:
        in_bounds = rules.min_size <= now.sizes[0] <= rules.max_size
        adding, dropping = direction != "backward", direction != "forward"
        near = term_groups.models(space.neighbours(now.members, adding, dropping))
        offers, n_scored = scores_of(near), n_scored + len(near)
        if not offers.max(initial=-np.inf) > (level if in_bounds else -np.inf):
            break
        passed = near[np.isinf(offers)]
        failed += [passed.members[mask] for mask in fitter.failures(passed).values()]
        now, level = near[np.argmax(offers, keepdims=True)], offers.max()
    if not (in_bounds and np.isfinite(level)):
        raise ValueError(
            "The steps reached no candidate with a finite criterion and a size within min_size "
            "and max_size. Relax the constraints on the candidates."
        )
    barred = term_groups.models(np.vstack([now.members, near.members[np.isinf(offers)], *failed]))
    barred = barred[np.unique(barred.members, axis=0, return_index=True)[1]]
    values, notes = score.criterion(now), screen(fitter, term_groups, barred)[1] + score.notes
    solution = one_hot(values, 0)
    weights = minimum(space, now, {column: values}, solution, space.count, settings, notes)
    return searched(weights, "stepwise", n_scored)


def highest(
    fitter: Fitter, space: Space, score: Score, prior: LogPrior, settings: FitSettings
) -> Highest:
    """By branch and bound if that is quicker; else by a pass over all; else by climbs."""
    if (subsets := unlisted_subsets(fitter, space)) is None:
        models = space.all_models()
        models = models[fitter.is_fitted(models)]
        return Highest(models[np.array([_argmax(score(models) + log_prior_of(prior, models))])])
    assert isinstance(fitter, LinearFitter)
    exhaustive = is_exhaustive(fitter, subsets, settings, score.relative_cost(subsets))
    rng, choice = np.random.default_rng(settings.seed), None
    branches = settings.search == "auto" and space.count > _BRANCH_FROM
    if isinstance(score, RssScore) and (branches or not exhaustive):
        work = min(PROOF_BUDGET, space.count) * (settings.search == "auto")
        choice = _branch_and_bound(SubsetWeights(subsets, score, prior), work, rng)
    elif not exhaustive:
        choice = _climb(subsets, fitter.regression, score, rng)
    if choice is None or (choice.search == "local" and exhaustive):
        return Highest(score.highest(subsets, prior, settings.workers))
    return choice


def _branch_and_bound(target: SubsetWeights, work: int, rng: np.random.Generator) -> Highest:
    best = best_subsets(target, local_maxima(target, rng), node_budget(target.space, work))
    if not len(best.subsets.scores):
        # Near an exact fit, cross-products can lead only to singular models.
        exact = target.exact
        return _climb(target.space, target.score.regression, lambda m: exact(m.members), rng)
    model = target.space.term_groups.models(best.subsets.members[:1])
    return Highest(model, "branch-and-bound" if best.proven else "local", best.n_scored)


def _climb(
    space: SubsetSpace,
    regression: SubsetRegression,
    score: Callable[[Models], Array],
    rng: np.random.Generator,
) -> Highest:
    search = LocalSearch(space, regression, score)
    with one_blas_thread():
        search.climb(first_members(space, regression))
        if not len(good := search.best(64).members):
            raise no_weight()
        search.climb(random_starts(space, good, rng, 96))
    return Highest(space.term_groups.models(search.best(1).members), "local", len(search))


def _argmax(scores: Array) -> int:
    if not np.isfinite(scores).any():
        raise no_weight()
    return int(np.nanargmax(scores))


def smallest_exact(fitter: Fitter, space: Space, settings: FitSettings) -> Highest | None:
    """The smallest candidate that fits exactly, if any. Among such, a criterion sees only noise."""
    if not (isinstance(fitter, LinearFitter) and fitter.regression.may_be_exact):
        return None
    bic = penalized_loglike(fitter, lambda n_params: np.log(fitter.nobs) * n_params / 2)
    best = highest(fitter, space, bic, LogPrior(), settings)
    return best if fitter.exact_fits(best.model)[0] else None


def fitted_candidates(
    fitter: Fitter, space: Space, settings: FitSettings
) -> tuple[Models | None, int, tuple[str, ...]]:
    """The candidates that can be fitted, unless they are too many to hold; their number; and
    notes on the others."""
    if (subsets := unlisted_subsets(fitter, space)) is None:
        models = space.all_models()
        fitted, notes = screen(fitter, space.term_groups, models)
        return models[fitted], int(fitted.sum()), notes
    assert isinstance(fitter, LinearFitter)
    regression, count = fitter.regression, space.count
    if not count_is_known(subsets, regression):
        if settings.search != "enumerate" and not auto_enumerates(fitter, subsets):
            size = space_size(subsets, regression, None)
            return None, size.n_models, size.notes
        equal = PenalizedRule.on(fitter, np.zeros_like, np.zeros_like)
        count = Enumeration(subsets, regression, equal, LogPrior(), settings.workers).totals().count
    return None, count, subset_notes(subsets, regression, count)


def one_hot(values: Array, position: int) -> Solution:
    """All the weight on one model."""
    return Solution((np.arange(len(values)) == position).astype(float), values[position], 0.0)


def minimum(
    space: Space,
    models: Models,
    columns: dict[str, Array],
    solution: Solution,
    count: int,
    settings: FitSettings,
    notes: tuple[str, ...],
) -> ModelWeights:
    """The record of weights that minimise a criterion over `count` candidates."""
    if solution.gap > 1e-6 * abs(solution.criterion):
        message = (
            f"The criterion, {solution.criterion:.8g}, is proven to be within only "
            f"{solution.gap:.2g} of its minimum. The columns may be nearly dependent."
        )
        notes += (warn(message, ConvergenceWarning),)
    ranked = RankedModels(models, solution.weights, columns)
    ranked = ranked if space.ordered else ranked[ranked.weights > 0]
    weights = explicit_weights(ranked, count, space.ordered, settings.retain, notes)
    return replace(weights, criterion=float(solution.criterion), gap=float(solution.gap))
