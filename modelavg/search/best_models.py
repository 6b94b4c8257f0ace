"""The best models near some good ones, by a best-first search over flips and swaps."""

from __future__ import annotations

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.sweep import Moves, SweepScorer
from modelavg.search.sampler import distinct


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
    """Models with a unit more, or a unit less, that beat the threshold, and their scores."""
    members = np.unpackbits(packed, axis=1, count=len(moves.widths)).astype(bool)
    found, values = [packed[:0]], [scores[:0]]
    for positions, batch in scorer.batches(members):
        after = scores[positions, None] + batch.log_ratios()
        allowed = moves.allowed(batch.members, batch.sizes)[0 if adding else 1]
        rows, units = np.nonzero(allowed & (after > threshold))
        changed = packed[positions[rows]]
        changed[np.arange(len(rows)), units // 8] ^= (128 >> units % 8).astype(np.uint8)
        found.append(changed)
        values.append(after[rows, units])
        if capacity and sum(map(len, values)) > 8 * capacity:
            joined, every = np.vstack(found), np.concatenate(values)
            best = _best_distinct(joined, every, capacity)
            found, values = [joined[best]], [every[best]]
            threshold = every[best[-1]] if len(best) == capacity else threshold
    return np.vstack(found), np.concatenate(values)


def with_each_unit(moves: Moves, members: Array, units: Array, drop_order: Array) -> Array:
    """For each of `units`, the model `members` with that unit put in, if a candidate results.

    What the unit needs comes with it. Units that it excludes go, and then others, in `drop_order`,
    until the model is small enough.
    """
    needs, clashes = np.zeros((2, len(members), len(members)), dtype=bool)
    needs[np.ix_(moves.bound, moves.bound)] = moves.needs
    clashes[np.ix_(moves.bound, moves.bound)] = moves.clashes
    forced = np.arange(len(members)) == units[:, None]
    for unit in moves.bound[::-1]:  # a unit comes after all that it needs
        forced[forced[:, unit]] |= needs[unit]
    models = forced | members
    for unit in moves.bound:
        models[:, unit] &= forced[:, unit] | ~forced[:, clashes[unit]].any(axis=1)
        models[:, unit] &= models[:, needs[unit]].all(axis=1)
    for _ in range(members.sum()):
        sizes = models.sum(axis=1)
        drop = (moves.allowed(models, sizes)[1] & ~forced)[:, drop_order]
        over = (sizes > moves.max_size) | (models @ moves.widths > moves.max_width)
        if not (over := over & drop.any(axis=1)).any():
            break
        models[over, drop_order[drop[over].argmax(axis=1)]] = False
    return models[moves.admits(models)]
