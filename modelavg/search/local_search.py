"""Climbs among the subsets by adding, dropping and swapping terms. They prove nothing."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.subsets import SubsetSpace
from modelavg.candidates.units import Models
from modelavg.numerics.subset_regression import SubsetRegression
from modelavg.search.modes import random_models
from modelavg.search.product_climbs import distinct_levels
from modelavg.search.sampler import distinct_masks, unseen
from modelavg.search.scored_subsets import ScoredSubsets
from modelavg.search.tree_plan import plan_tree, suits_tree

#: The summits from which swaps are tried.
_SWAPPERS = 24


class LocalSearch:
    """Searches for high values of one function of the models. Each is evaluated only once."""

    def __init__(
        self, space: SubsetSpace, regression: SubsetRegression, value: Callable[[Models], Array]
    ) -> None:
        self.space, self.regression, self.value = space, regression, value
        self._values: dict[bytes, float] = {}

    def __len__(self) -> int:
        return len(self._values)

    def best(self, count: int) -> ScoredSubsets:
        """The best models so far, one for each value."""
        scores, keys = np.fromiter(self._values.values(), float), list(self._values)
        order, units = distinct_levels(scores)[:count], len(self.space.units)
        packed = np.frombuffer(b"".join(keys[k] for k in order), np.uint8)
        members = np.unpackbits(packed.reshape(len(order), -(-units // 8)), axis=1, count=units)
        return ScoredSubsets(members.astype(bool), scores[order])

    def climb(self, starts: Array) -> None:
        """From each start make the best addition or drop until none gains. Then try swaps from
        the highest summits, and climb on from those that gain."""
        tried = starts[:0]
        summits = self._ascend(starts)
        while len(
            todo := unseen(summits.members[distinct_levels(summits.scores)[:_SWAPPERS]], tried)
        ):
            tried = np.vstack([tried, todo])
            swapped = [self._best_steps(start[None], *self._swaps(start))[0] for start in todo]
            summits = summits.joined(self._ascend(np.vstack(swapped)))

    def scores(self, members: Array) -> Array:
        """The values of models; −∞ for those that cannot be fitted."""
        keys = [row.tobytes() for row in np.packbits(members, axis=1)]
        new = {key: position for position, key in enumerate(keys) if key not in self._values}
        models = self.space.units.models(members[list(new.values())])
        values = np.full(len(new), -np.inf)
        if (fitted := self.regression.full_rank(models.columns)).any():
            values[fitted] = self.value(models[fitted])
        self._values.update(zip(new, np.where(np.isnan(values), -np.inf, values)))
        return np.array([self._values[key] for key in keys])

    def _ascend(self, members: Array) -> ScoredSubsets:
        """The summits that steps of one unit lead to."""
        summits = [members[:0]]
        while len(members := members[distinct_masks(members)[0]]):
            higher, stuck = self._best_steps(members, *self.space.steps(members))
            summits.append(members[stuck])
            members = higher
        ends = np.vstack(summits)
        return ScoredSubsets(ends, self.scores(ends))

    def _best_steps(self, members: Array, sources: Array, near: Array) -> tuple[Array, Array]:
        """The best of the models `near` each of `members`, if it is better; and a mask of those
        that have none. `sources` says whom each is near."""
        gains = self.scores(near), self.scores(members)[sources]
        order = np.lexsort((-gains[0], sources))
        best = order[np.unique(sources[order], return_index=True)[1]]
        best = best[gains[0][best] > gains[1][best]]
        return near[best], ~np.isin(np.arange(len(members)), sources[best])

    def _swaps(self, members: Array) -> tuple[Array, Array]:
        droppable = self.space.moves.allowed(members[None], members.sum(keepdims=True))[1][0]
        smaller = members & ~np.eye(len(members), dtype=bool)[droppable]
        near = self.space.neighbours(smaller, dropping=False)
        return np.zeros(len(near), dtype=np.intp), near


def random_starts(space: SubsetSpace, good: Array, rng: np.random.Generator, count: int) -> Array:
    """Up to `count` candidates: half are crosses of the `good` ones, and half are random models of
    up to twice their sizes."""
    rules, half = space.constraints, count // 2
    sizes = np.ceil((rng.choice(good.sum(axis=1), half) + 1) * rng.uniform(0.2, 2, half))
    sizes = np.clip(sizes.astype(int), max(rules.min_size, 1), rules.max_size)
    first, second = good[rng.integers(len(good), size=(2, half))]
    crosses = np.where(rng.random(first.shape) < 0.5, first, second)
    starts = np.vstack([random_models(space.moves, sizes, rng), crosses])
    return starts[space.moves.admits(starts)]


def first_members(space: SubsetSpace, regression: SubsetRegression) -> Array:
    """Some candidates to start from: the tree's own order gives a good nested few."""
    if suits_tree(space):
        steps = np.argsort(plan_tree(space, regression).units)
        nested = space.units.models(steps < np.arange(len(steps) + 1)[:, None])
        sound = space.constraints.admits(nested.members) & regression.full_rank(nested.columns)
        if sound.any():
            return nested.members[sound]
    found = (some.members[regression.full_rank(some.columns)] for some in space.batches())
    return next(members for members in found if len(members))
