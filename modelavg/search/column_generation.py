"""Weights that minimise a quadratic criterion on the simplex, by column generation.

Few weights are positive. So the problem is solved over a small working set, every candidate is
priced against the residual of that solution, and the best are added, until none would lower the
criterion. The last pricing pass is the proof: it gives the duality gap. Where the candidates are
too many for a pass, climbs price them instead, and there is no proof.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import Space, SubsetSpace
from modelavg.candidates.term_groups import Models
from modelavg.engines.least_squares.tally import Shortlist
from modelavg.numerics.qr import stacked_factor
from modelavg.numerics.simplex import Solution, solve_simplex
from modelavg.numerics.workers import one_blas_thread
from modelavg.search.limits import choose_search
from modelavg.search.local_search import LocalSearch, climb_products, first_members, random_starts
from modelavg.search.quadratic_criterion import QuadraticCriterion
from modelavg.search.scored_subsets import unseen
from modelavg.search.selection import fitted_candidates, minimum, one_hot, searched, smallest_exact
from modelavg.search.settings import FitSettings
from modelavg.search.weights import ModelWeights

_ENTERING = 200
#: Models beside the support whose neighbours are searched.
_BEAM = 64
#: Random starts of a local search: where each step costs a fit of every neighbour, and where not.
_STARTS, _QUICK_STARTS = 96, 2048
#: In leaves of the tree. It bounds the search by a share of the pass that it may spare.
_NEIGHBOUR_COST = 2000
#: Elements in the error vectors of the models that enter together.
_ROOM = 2**22
#: Elements in the error vectors of listed models, which are all held at once.
_MOST_LISTED = 2**27


def minimize_on_simplex(
    criterion: QuadraticCriterion, space: Space, settings: FitSettings, what: str, column: str
) -> ModelWeights:
    """The weights that minimise `criterion`. `column` will hold each model's own value of it."""
    fitter, subsets = criterion.fitter, space.subsets
    cost = 1.0 if subsets is None else criterion.relative_cost(subsets, pricing=True)
    exhaustive = choose_search(fitter, space, settings, what, "local", cost) == "enumerate"
    models, count, notes = fitted_candidates(fitter, space, settings)
    search, n_scored = "enumerate", None
    if (exact := smallest_exact(fitter, space, settings)) is not None:
        models = exact.model if models is None else models
        values, search, n_scored = criterion.values(models), exact.search, exact.n_scored
        solution = one_hot(values, models.position(exact.model))
    elif models is not None:
        solution, values = _solve_listed(criterion, models)
    else:
        assert subsets is not None
        with (
            one_blas_thread(),
            settings.workers.bar(None, "" if exhaustive else "Searching") as bar,
        ):
            models, solution, priced = _generate_columns(
                criterion, subsets, settings, exhaustive, bar.update
            )
        values = criterion.values(models)
        search, n_scored = ("enumerate", None) if exhaustive else ("local", priced)
    notes += criterion.notes
    weights = minimum(space, models, {column: values}, solution, count, settings, notes)
    return searched(weights, search, n_scored)


def _solve_listed(criterion: QuadraticCriterion, models: Models) -> tuple[Solution, Array]:
    """The weights, and each model's own value of the criterion."""
    if len(models) * min(criterion.length, 16 * len(models)) > _MOST_LISTED:
        raise ValueError(
            f"{len(models):,} listed candidates are too many for this criterion on these data. "
            f"List at most {max(_MOST_LISTED // criterion.length, 2896):,}, or use "
            "candidates='all'."
        )
    blocks, costs = criterion.errors(models), criterion.costs(models)
    tall = criterion.length > 16 * len(models)
    vectors = stacked_factor(blocks) if tall else np.vstack(list(blocks))
    return solve_simplex(vectors, costs), np.einsum("ik,ik->k", vectors, vectors) + costs


def _generate_columns(
    criterion: QuadraticCriterion,
    space: SubsetSpace,
    settings: FitSettings,
    exhaustive: bool,
    tick: Callable[[], None],
) -> tuple[Models, Solution, int]:
    """The models with positive weight, their weights, and how many were priced one by one."""
    term_groups, most = space.term_groups, int(np.clip(_ROOM // criterion.length, 8, _ENTERING))
    members = first_members(space, criterion.fitter.regression)[:most]
    vectors, weights = np.empty((criterion.length, 0)), None
    lowest, stalled, priced, rng = np.inf, 0, len(members), np.random.default_rng(settings.seed)
    # Where climbs follow, they need only the support's own neighbours to have been tried.
    cost = criterion.relative_cost(space, pricing=True)
    budget = space.count * cost / _NEIGHBOUR_COST if exhaustive else 1
    while True:
        tick()
        models = term_groups.models(members)
        entered = models[vectors.shape[1] :]
        vectors = np.hstack([vectors, np.vstack(list(criterion.errors(entered)))])
        costs = criterion.costs(models)
        solution = solve_simplex(vectors, costs, weights)
        residual, support = vectors @ solution.weights, solution.weights > 0
        scores = -residual @ vectors - costs / 2
        level = float(scores @ solution.weights)
        rounding = 1e-14 * criterion.response_norm * np.linalg.norm(residual)
        margin = 1e-12 * solution.criterion + rounding
        stalled = 0 if solution.criterion < lowest else stalled + 1
        lowest = min(lowest, solution.criterion)

        goal = level + 1e6 * margin
        offers, gains = _nearby(criterion, space, residual, members, scores, support, goal, budget)
        gains, priced = gains - level, priced + len(gains)
        if stalled or not (gains > 1e6 * margin).any():
            if exhaustive:
                best = Shortlist(most, level)
                shortlisted = criterion.shortlist(space, residual, best, settings.workers)
            else:
                climbs = _climb(criterion, space, residual, members, support, goal, rng)
                shortlisted, priced = climbs.best(len(members) + most).members, priced + len(climbs)
            offers = term_groups.models(unseen(shortlisted, members))
            gains = criterion.gains(offers, residual) - level
            if stalled > 3 or not (gains > margin).any():
                gap = max(solution.gap, 2 * gains.max(initial=0.0))
                solution = Solution(solution.weights[support], solution.criterion, gap)
                return models[support], solution, priced

        entering = np.argsort(-gains, kind="stable")[: min(most, (gains > margin).sum())]
        staying = np.lexsort((-scores, ~support))[: support.sum() + most]
        members = np.vstack([members[staying], offers.members[entering]])
        vectors = vectors[:, staying]
        weights = np.pad(solution.weights[staying], (0, len(entering)))


def _nearby(
    criterion: QuadraticCriterion,
    space: SubsetSpace,
    residual: Array,
    members: Array,
    scores: Array,
    support: Array,
    goal: float,
    budget: float,
) -> tuple[Models, Array]:
    """New models and their scores, from a search around the support that stops at the `goal`.

    Neighbours are cheap to price, and spare most passes over the space.
    """
    known, expanded = len(members), np.zeros(len(members), dtype=bool)
    sources = np.flatnonzero(support)
    while sources.size and len(members) - known < budget:
        expanded[sources] = True
        near = space.term_groups.models(unseen(space.neighbours(members[sources]), members))
        near = near[criterion.fitter.regression.full_rank(near.columns)]
        members = np.vstack([members, near.members])
        scores = np.append(scores, criterion.gains(near, residual))
        if (scores[known:] > goal).any():
            break
        expanded = np.pad(expanded, (0, len(near)))
        best = np.argsort(-scores, kind="stable")[: _BEAM + support.sum()]
        sources = best[~expanded[best]]
    return space.term_groups.models(members[known:]), scores[known:]


def _climb(
    criterion: QuadraticCriterion,
    space: SubsetSpace,
    residual: Array,
    members: Array,
    support: Array,
    goal: float,
    rng: np.random.Generator,
) -> LocalSearch:
    """Climbs from the support; and unless those reach the `goal`, from many other starts."""
    gains = partial(criterion.gains, residual=residual)
    search = LocalSearch(space, criterion.fitter.regression, gains)
    steps: list[Callable[[], None]]
    if (price := criterion.inner_products(residual)) is None:
        stages = members[support], random_starts(space, members, rng, _STARTS)
        steps = [partial(search.climb, starts) for starts in stages]
    else:

        def quickly(starts: Array) -> None:
            maxima = climb_products(price, space.term_groups.columns, space.moves, starts)
            search.scores(maxima[:_ENTERING])

        count = max(_QUICK_STARTS // len(price.pairs), _STARTS)
        steps = [
            lambda: quickly(random_starts(space, members, rng, count // 8)),
            lambda: search.climb(members[support]),
            lambda: quickly(random_starts(space, search.best(_ENTERING).members, rng, count)),
            lambda: search.climb(search.best(_ENTERING).members),
        ]
    for step in steps:
        step()
        if (search.best(1).scores > goal).any():
            break
    return search
