"""The best subsets of a regression, proven by branch and bound where its budget allows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.workers import one_blas_thread
from modelavg.search.branch_bound import BranchAndBound
from modelavg.search.modes import find_modes
from modelavg.search.scored_subsets import ScoredSubsets, SubsetWeights

#: With more columns than this, the nodes that wait would not fit in memory.
_MAX_COLUMNS = 300


class BestSubsets(NamedTuple):
    """The best models that were found, and whether no other can be among them."""

    found: ScoredSubsets
    proven: bool
    #: The models that were scored: one for each node that was split, and the starts.
    n_scored: int


def local_maxima(target: SubsetWeights, rng: np.random.Generator) -> ScoredSubsets:
    """Good models to start from: the ends of climbs from backward elimination and from chance."""
    none = np.zeros((0, len(target.space.units)), dtype=bool)
    with one_blas_thread():
        return target.scored(find_modes(target.fast, target.space.moves, none, rng).members).best()


def best_subsets(
    target: SubsetWeights, found: ScoredSubsets, budget: int, top: int = 1, delta: float = np.inf
) -> BestSubsets:
    """The `top` best models, as far as `delta` from the best, given some that are `found`.

    The search splits at most `budget` nodes, and does not start if it would clearly need more.
    As many models as were found stay in the answer.
    """
    space, regression, rules = target.space, target.score.regression, target.space.constraints
    # Without a fit of the largest model there is no bound.
    if regression.basis.sum() > regression.max_width or regression.width > _MAX_COLUMNS:
        return BestSubsets(found, False, len(found.scores))
    most = max(top, len(found.scores))

    def offer(members: Array) -> float:
        nonlocal found
        found = found.joined(target.scored(members)).best(most)
        last = found.scores[top - 1] if len(found.scores) >= top else -np.inf
        return max(last, found.scores.max(initial=-np.inf) - delta / 2)

    limits = rules.needs, rules.clashes, rules.min_size, rules.max_size
    tree = BranchAndBound(regression, space.units.columns, *limits, target.score.rule, target.prior)
    with one_blas_thread():
        threshold = offer(found.members[:0])
        # With fewer models found than wanted, the threshold has yet to rise.
        if threshold > -np.inf and tree.expected_splits(threshold, 2 * budget) > 2 * budget:
            return BestSubsets(found, False, len(found.scores))
        splits = tree.search(offer, threshold, budget)
    return BestSubsets(found, splits <= budget, splits + len(found.scores))
