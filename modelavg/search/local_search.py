"""Climbs among the subsets by adding, dropping and swapping terms. They prove nothing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import Moves, SubsetSpace
from modelavg.candidates.term_groups import Models
from modelavg.engines.least_squares.tree import plan_tree, suits_tree
from modelavg.engines.least_squares.tree_prices import InnerProducts
from modelavg.numerics.qr import chunks
from modelavg.numerics.subset_regression import SubsetRegression
from modelavg.search.modes import random_models
from modelavg.search.scored_subsets import ScoredSubsets, distinct_masks, unseen
from modelavg.search.sweep import CrossProducts, Swept

#: The maxima from which swaps are tried.
_SWAPPERS = 24
#: Steps between restarts from the cross-products, and the most restarts.
_STEPS, _ROUNDS = 12, 16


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
        order, n_groups = distinct_levels(scores)[:count], len(self.space.term_groups)
        packed = np.frombuffer(b"".join(keys[k] for k in order), np.uint8)
        packed = packed.reshape(len(order), math.ceil(n_groups / 8))
        members = np.unpackbits(packed, axis=1, count=n_groups)
        return ScoredSubsets(members.astype(bool), scores[order])

    def climb(self, starts: Array) -> None:
        """From each start make the best addition or drop until none gains. Then try swaps from
        the highest maxima, and climb on from those that gain."""
        tried = starts[:0]
        maxima = self._ascend(starts)
        while True:
            highest = maxima.members[distinct_levels(maxima.scores)[:_SWAPPERS]]
            if not len(todo := unseen(highest, tried)):
                return
            tried = np.vstack([tried, todo])
            swapped = [self._best_steps(start[None], *self._swaps(start))[0] for start in todo]
            maxima = maxima.joined(self._ascend(np.vstack(swapped)))

    def scores(self, members: Array) -> Array:
        """The values of models; −∞ for those that cannot be fitted."""
        keys = [row.tobytes() for row in np.packbits(members, axis=1)]
        new = {key: position for position, key in enumerate(keys) if key not in self._values}
        models = self.space.term_groups.models(members[list(new.values())])
        values = np.full(len(new), -np.inf)
        if (fitted := self.regression.full_rank(models.columns)).any():
            values[fitted] = self.value(models[fitted])
        self._values.update(zip(new, np.where(np.isnan(values), -np.inf, values)))
        return np.array([self._values[key] for key in keys])

    def _ascend(self, members: Array) -> ScoredSubsets:
        """The maxima that steps of one group lead to."""
        maxima = [members[:0]]
        while len(members := members[distinct_masks(members)[0]]):
            higher, stuck = self._best_steps(members, *self.space.steps(members))
            maxima.append(members[stuck])
            members = higher
        ends = np.vstack(maxima)
        return ScoredSubsets(ends, self.scores(ends))

    def _best_steps(self, members: Array, sources: Array, near: Array) -> tuple[Array, Array]:
        """The best of the models `near` each of `members`, if it is better; and a mask of those
        that have none. `sources` says whom each is near."""
        after, before = self.scores(near), self.scores(members)[sources]
        order = np.lexsort((-after, sources))
        best = order[np.unique(sources[order], return_index=True)[1]]
        best = best[after[best] > before[best]]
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
        steps = np.argsort(plan_tree(space, regression).term_groups)
        nested = space.term_groups.models(steps < np.arange(len(steps) + 1)[:, None])
        sound = space.constraints.admits(nested.members) & regression.full_rank(nested.columns)
        if sound.any():
            return nested.members[sound]
    batches = (some.members[regression.full_rank(some.columns)] for some in space.batches())
    return next(members for members in batches if len(members))


def climb_products(
    price: InnerProducts, groups: Sequence[Array], moves: Moves, starts: Array
) -> Array:
    """The models at which the best flips from `starts` end, highest first.

    r'Py prices a model under Mallows' criterion and its kin. It is (‖P(y + r)‖² − ‖P(y − r)‖²)/4,
    so two swept regressions give every neighbour's price at once. Cross-products lose digits, so
    these models are only suggestions.
    """
    signed = []
    for matrix, r in price.pairs:
        ratio = np.sqrt(np.linalg.norm(matrix[:, -1]) / (np.linalg.norm(r) + 1e-300)) or 1.0
        for sign in (1, -1):
            response = matrix[:, -1] / ratio + sign * ratio * r
            regression = SubsetRegression(np.column_stack([matrix[:, :-1], response]), 0.0)
            signed.append((sign * response @ response / 4, CrossProducts.of(regression, groups)))
    ends, values = [starts[:0]], [np.empty(0)]
    each = len(signed) * (moves.widths.sum() + _STEPS * moves.widths.max()) * moves.widths.sum()
    for _ in range(_ROUNDS):
        starts, unfinished = starts[distinct_masks(starts)[0]], [starts[:0]]
        for part in chunks(len(starts), each, 2**21):
            members, value, moving = _ascend(signed, price.cost, moves, starts[part].copy())
            ends.append(members)
            values.append(np.where(moving, -np.inf, value))
            unfinished.append(members[moving])
        if not len(starts := np.vstack(unfinished)):
            break
    return np.vstack(ends)[distinct_levels(np.concatenate(values))]


def distinct_levels(values: Array) -> Array:
    """Positions of the finite values, highest first, and of those that are equal only the first.

    Many models can have one price, as when none has the focus of a plug-in average. Such a plateau
    would crowd out every other maximum.
    """
    order = np.argsort(-values, kind="stable")[: np.sum(values > -np.inf)]
    falls = -np.diff(values[order], prepend=np.inf)
    return order[falls > 1e-11 * abs(values[order])]


def _ascend(
    signed: list[tuple[float, CrossProducts]], cost: float, moves: Moves, members: Array
) -> tuple[Array, Array, Array]:
    """The models after some steps, their values, and a mask of those that are still rising."""
    rows, room = np.arange(len(members)), _STEPS * moves.widths.max()
    sweeps = [(scale, Swept(products, members, room)) for scale, products in signed]
    rounding = 1e-11 * sum(abs(scale) for scale, _ in sweeps)
    for _ in range(_STEPS):
        sizes, signs = members.sum(axis=1), 1 - 2 * members.astype(np.intp)
        gains = sum(scale * swept.changes(False) for scale, swept in sweeps)
        allowed = moves.flips(*moves.allowed(members, sizes), sizes)
        gains = np.where(allowed, gains - cost * signs * moves.widths, -np.inf)
        term_groups, moving = gains.argmax(axis=1), gains.max(axis=1) > rounding
        if not moving.any():
            break
        members[rows, term_groups] ^= moving
        for _, swept in sweeps:
            swept.flip(term_groups, signs[rows, term_groups] * moving)
    explained = sum(scale * (1 - swept.response[:, -1]) for scale, swept in sweeps)
    return members, explained - cost * (members @ moves.widths), np.asarray(moving)
