"""The local maxima of the weights, which the chains start from and jump between.

Terms that matter only together, such as a total beside its parts, are out of reach from below:
each alone makes the model worse. Backward elimination starts with them all in, and so finds them.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import Moves
from modelavg.numerics.workers import one_blas_thread
from modelavg.search.sampler import Chains, walk
from modelavg.search.scored_subsets import ScoredSubsets, SubsetWeights, distinct, distinct_masks
from modelavg.search.sweep import Neighbourhood, SweepScorer

#: The most backward paths, and the bound on their number times the work of one step of each.
_PATHS, _PATH_WORK = 64, 2**29
#: The most modes that are kept.
_MODES = 128
#: Steps of the sampler by which modes are left in search of others.
_EXPLORING = 24


class Modes(NamedTuple):
    """Local maxima, heaviest first. A mode's mass is its weight and that of the models about it."""

    members: Array
    log_masses: Array


def find_modes(
    scorer: SweepScorer,
    moves: Moves,
    known: Array,
    rng: np.random.Generator,
    log_range: float = 12.0,
) -> Modes:
    """The modes whose log mass is within `log_range` of the heaviest.

    The climbs start from the `known` models, backward paths and random models, and then from
    crosses and walks of what they find.
    """
    largest = min(moves.max_size, moves.max_width // 3, 40)
    sizes = rng.integers(moves.min_size, max(largest, moves.min_size) + 1, _PATHS)
    peaks, scattered = _backward_peaks(scorer, moves, rng), random_models(moves, sizes, rng)
    modes = hill_climb(scorer, moves, np.vstack([known, peaks, scattered]))
    if not len(modes.members):
        raise ValueError(
            f"The sampler found no candidate with min_size={moves.min_size} terms that meets the "
            "other constraints and has a positive weight. Lower min_size."
        )
    # Where two modes differ by one group of terms, the best mode may want the same change.
    first, second = modes.members[rng.integers(len(modes.members), size=(2, _PATHS))]
    walkers = Chains.at(modes.members[np.arange(_PATHS) % len(modes.members)], rng)
    walked = walk(scorer, moves, None, walkers, _EXPLORING)[0].members
    seeds = np.vstack([modes.members, modes.members[0] ^ first ^ second, walked])
    modes = hill_climb(scorer, moves, seeds)
    heavy = modes.log_masses >= modes.log_masses[0] - log_range
    return Modes(modes.members[heavy], modes.log_masses[heavy])


def local_maxima(target: SubsetWeights, rng: np.random.Generator) -> ScoredSubsets:
    """Good models to start from: the ends of climbs from backward elimination and from chance."""
    none = np.zeros((0, len(target.space.term_groups)), dtype=bool)
    with one_blas_thread():
        return target.scored(find_modes(target.fast, target.space.moves, none, rng).members).best()


def hill_climb(scorer: SweepScorer, moves: Moves, seeds: Array) -> Modes:
    """From each seed that is a candidate, make the best flip until none gains."""
    members = seeds[moves.admits(seeds)]
    members = members[distinct_masks(members)[0]]
    log_masses = np.empty(len(members))
    for positions, here in scorer.batches(members, flips=16):
        for _ in range(2 * len(moves.widths) + 1):  # rounding could otherwise make it circle
            flips = moves.flips(*moves.allowed(here.members, here.sizes), here.sizes)
            gains = np.where(flips, here.log_ratios(), -np.inf)
            if not (moving := gains.max(axis=1) > 1e-6).any():
                break
            here = here.flip(gains.argmax(axis=1), moving)
        members[positions] = here.members
        # As if the groups flipped independently about the mode.
        log_masses[positions] = here.log_weights() + np.logaddexp(0, gains).sum(axis=1)
    first = distinct_masks(members)[0]
    first = first[np.isfinite(log_masses[first])]
    best = first[np.argsort(-log_masses[first], kind="stable")[:_MODES]]
    return Modes(members[best], log_masses[best])


def valley_depths(scorer: SweepScorer, moves: Moves, modes: Array) -> Array:
    """How far the log weight falls on a greedy path from each mode to the first.

    A dip of one step does not count, since a swap crosses it.
    """
    depths = np.zeros(len(modes))
    for positions, here in scorer.batches(modes, flips=16):
        start = before = lowest = here.log_weights()
        while (flips := np.logical_or(*moves.allowed(here.members, here.sizes))).any():
            if not (flips := flips & (here.members != modes[0])).any():
                break
            here = _flip_best(here, here.log_ratios(), flips)
            after = here.log_weights()
            lowest, before = np.minimum(lowest, np.maximum(before, after)), after
        depths[positions] = start - lowest
    return depths


def random_models(moves: Moves, sizes: Array, rng: np.random.Generator) -> Array:
    """Random models of the given sizes, or smaller where no group can be added."""
    members = np.zeros((len(sizes), len(moves.widths)), dtype=bool)
    for size in range(sizes.max()):
        add = moves.allowed(members, members.sum(axis=1))[0] & (size < sizes)[:, None]
        if not add.any():
            break
        chosen = np.argmax(add * (1 + rng.random(add.shape)), axis=1)
        members[np.arange(len(sizes)), chosen] |= add.any(axis=1)
    return members


def _backward_peaks(scorer: SweepScorer, moves: Moves, rng: np.random.Generator) -> Array:
    """The candidates that beat both their neighbours on a path of backward elimination.

    The first path drops the group that costs least. The others judge the cost with more and more
    noise, so that they break up rival groups of terms in different orders.
    """
    here = _widest_models(scorer, moves, rng)
    noise = np.linspace(0, 1, len(here.members))[:, None]
    factors = np.exp(1.5 * noise * rng.normal(size=here.members.shape))
    path, scores = [], []
    while True:
        path.append(here.members.copy())
        scores.append(np.where(moves.admits(here.members), here.log_weights(), -np.inf))
        if not here.members.any():
            break
        losses = -here.log_ratios() / moves.widths
        drop = moves.allowed(here.members, here.sizes)[1]
        # A group that explains nothing gains its penalty by leaving. Count its loss from there.
        losses -= np.where(drop, losses, 0.0).min(axis=1, keepdims=True)
        losses = factors * (losses + noise * rng.exponential(size=losses.shape))
        here = _flip_best(here, -losses, drop)
    padded = np.pad(scores, ((1, 1), (0, 0)), constant_values=-np.inf)
    return np.array(path)[(padded[1:-1] > padded[:-2]) & (padded[1:-1] >= padded[2:])]


def _widest_models(scorer: SweepScorer, moves: Moves, rng: np.random.Generator) -> Neighbourhood:
    """The full model, or where the rows are too few, random models of nearly as many columns.

    They ignore the bound on the size, and every other one ignores which groups exclude each other.
    """
    n_groups, columns = len(moves.widths), int(moves.widths.sum())
    widest = min(columns, max(4 * moves.max_width // 5, 1))
    count = int(np.clip(_PATH_WORK // (widest**2 * columns), 2, _PATHS))
    spare = 0 if widest == columns else widest // 8
    separate = replace(moves, max_size=n_groups, max_width=widest - spare)
    members = random_models(separate, np.full(count, n_groups), rng)
    if moves.clashes.any():
        together = replace(separate, clashes=np.zeros_like(moves.clashes))
        members[::2] = random_models(together, np.full(len(members[::2]), n_groups), rng)
    here, roomy = Neighbourhood(scorer, members), replace(separate, max_width=widest)
    # Forward steps complete a set of which chance has brought in all groups but one.
    for _ in range(spare):
        add = roomy.allowed(here.members, here.sizes)[0]
        here = _flip_best(here, here.log_ratios(), add)
    return here


def _flip_best(here: Neighbourhood, gains: Array, allowed: Array) -> Neighbourhood:
    """In each model, flip the `allowed` group that gains most, if there is one."""
    best = np.where(allowed, gains, -np.inf).argmax(axis=1)
    return here.flip(best, allowed[np.arange(len(best)), best])


def best_models(
    scorer: SweepScorer, moves: Moves, seeds: Array, scores: Array, capacity: int
) -> Array:
    """The best `capacity` models about the scored seeds, best first.

    No flip or swap of one of them leads to a better model than the last.
    """
    pool, expanded = np.packbits(seeds, axis=1), np.zeros(len(seeds), dtype=bool)
    halfway = pool[:0]
    while True:
        best = _best_distinct(pool, scores, capacity)
        pool, scores, expanded = pool[best], scores[best], expanded[best]
        threshold = scores[-1] if len(best) == capacity else -np.inf
        # The best first, since they raise the threshold for the others.
        todo = np.flatnonzero(~expanded)[: max(256, int(expanded.sum()))]
        if not todo.size:
            return np.unpackbits(pool, axis=1, count=seeds.shape[1]).astype(bool)
        expanded[todo] = True
        # A swap passes through a smaller model, which need not be good or even a candidate.
        smaller, smaller_scores = _neighbours(scorer, moves, pool[todo], scores[todo], False)
        unseen = distinct(np.vstack([halfway, smaller]))[0] - len(halfway)
        smaller, smaller_scores = smaller[unseen[unseen >= 0]], smaller_scores[unseen[unseen >= 0]]
        halfway = np.vstack([halfway, smaller])
        sources = np.vstack([pool[todo], smaller]), np.append(scores[todo], smaller_scores)
        larger, larger_scores = _neighbours(scorer, moves, *sources, True, threshold, capacity)
        large_enough = np.unpackbits(smaller, axis=1).sum(axis=1) >= moves.min_size
        pool = np.vstack([pool, larger, smaller[large_enough]])
        scores = np.concatenate([scores, larger_scores, smaller_scores[large_enough]])
        expanded = np.pad(expanded, (0, len(scores) - len(expanded)))


def _best_distinct(packed: Array, scores: Array, capacity: int) -> Array:
    first = distinct(packed)[0]
    return first[np.argsort(-scores[first], kind="stable")[:capacity]]


def _neighbours(
    scorer: SweepScorer,
    moves: Moves,
    packed: Array,
    scores: Array,
    adding: bool,
    threshold: float = -np.inf,
    capacity: int | None = None,
) -> tuple[Array, Array]:
    """Models with a group more, or a group less, that beat the threshold, and their scores."""
    members = np.unpackbits(packed, axis=1, count=len(moves.widths)).astype(bool)
    neighbours, values = [packed[:0]], [scores[:0]]
    for positions, batch in scorer.batches(members):
        after = scores[positions, None] + batch.log_ratios()
        allowed = moves.allowed(batch.members, batch.sizes)[0 if adding else 1]
        rows, term_groups = np.nonzero(allowed & (after > threshold))
        changed = packed[positions[rows]]
        changed[np.arange(len(rows)), term_groups // 8] ^= (128 >> term_groups % 8).astype(np.uint8)
        neighbours.append(changed)
        values.append(after[rows, term_groups])
        if capacity and sum(map(len, values)) > 8 * capacity:
            joined, every = np.vstack(neighbours), np.concatenate(values)
            best = _best_distinct(joined, every, capacity)
            neighbours, values = [joined[best]], [every[best]]
            threshold = every[best[-1]] if len(best) == capacity else threshold
    return np.vstack(neighbours), np.concatenate(values)


def with_each_group(moves: Moves, members: Array, term_groups: Array, drop_order: Array) -> Array:
    """For each of `term_groups`, the model `members` with it put in, if a candidate results.

    What the group needs comes with it. Groups that it excludes go, and then others, in
    `drop_order`, until the model is small enough.
    """
    needs, clashes = np.zeros((2, len(members), len(members)), dtype=bool)
    needs[np.ix_(moves.bound, moves.bound)] = moves.needs
    clashes[np.ix_(moves.bound, moves.bound)] = moves.clashes
    forced = np.arange(len(members)) == term_groups[:, None]
    for term_group in moves.bound[::-1]:  # a group comes after all that it needs
        forced[forced[:, term_group]] |= needs[term_group]
    models = forced | members
    for term_group in moves.bound:
        models[:, term_group] &= forced[:, term_group] | ~forced[:, clashes[term_group]].any(axis=1)
        models[:, term_group] &= models[:, needs[term_group]].all(axis=1)
    for _ in range(members.sum()):
        sizes = models.sum(axis=1)
        drop = (moves.allowed(models, sizes)[1] & ~forced)[:, drop_order]
        over = (sizes > moves.max_size) | (models @ moves.widths > moves.max_width)
        if not (over := over & drop.any(axis=1)).any():
            break
        models[over, drop_order[drop[over].argmax(axis=1)]] = False
    return models[moves.admits(models)]
