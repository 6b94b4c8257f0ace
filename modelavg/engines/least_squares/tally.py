"""What is remembered of a stream of scored models: the best, a sample of the rest, and totals.

A model is known here only by its key, a row of any array.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from modelavg._typing import Array

#: Models in the weighted sample that stands for those not retained.
SAMPLE_SIZE = 4096
#: Stands for the logarithm of zero where differences must stay finite.
LOG_ZERO = -1e300


def thin(
    weights: Array, step: float, start: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Positions and weights of an unbiased sample: the heavy as they are, the light by strata.

    The first draw is at `start`, which is uniform up to `step`. Each stratum has a draw of its
    own, since evenly spaced ones would fall in step with the order of the subsets.
    """
    heavy = np.flatnonzero(weights >= step)
    light = weights
    if heavy.size:
        light = weights.copy()
        light[heavy] = 0.0
    # A running sum is slow, so it is taken over blocks, and then within those that are hit.
    width = math.gcd(len(light), 32)
    blocks = light.reshape(-1, width)
    ends = np.cumsum(blocks @ np.ones(width))
    later = np.arange(step, ends[-1], step)
    points = np.append(start, later + step * rng.random(len(later)))
    points = points[points < ends[-1]]
    hit = np.searchsorted(ends, points, side="right")
    within = np.cumsum(blocks[hit], axis=1)
    left = np.clip(within[:, -1] - (ends[hit] - points), 0.0, np.nextafter(within[:, -1], 0))
    drawn = hit * width + np.argmax(within > left[:, None], axis=1)
    return np.concatenate([heavy, drawn]), np.concatenate([weights[heavy], np.full(len(hit), step)])


class _Pile:
    """Keys and their values, joined only when they are needed."""

    def __init__(self) -> None:
        self._keys: list[Array] = []
        self._values: list[Array] = []
        self.count = 0

    def add(self, keys: Array, values: Array) -> None:
        if len(values):
            self._keys.append(keys)
            self._values.append(values)
            self.count += len(values)

    def drain(self) -> tuple[Array, Array]:
        if not self.count:
            return np.empty(0, dtype=np.int64), np.empty(0)
        joined = np.concatenate(self._keys), np.concatenate(self._values)
        self._keys, self._values, self.count = [], [], 0
        return joined


class WeightedSample:
    """A weighted sample of a stream whose total weight is not known in advance."""

    def __init__(self, rng: np.random.Generator, size: int = SAMPLE_SIZE) -> None:
        self.rng, self.size, self.log_total, self._pile = rng, size, LOG_ZERO, _Pile()

    def offer(self, keys: Array, weights: Array, shift: float) -> None:
        """Offer models whose weights are `weights` times exp(`shift`)."""
        mass = weights.sum()
        if mass < 1e-290:
            return
        self.log_total = np.logaddexp(self.log_total, np.log(mass) + shift)
        step = np.exp(min(self.log_total - shift, 600.0)) / self.size
        if (start := self.rng.random() * step) >= mass:
            return
        positions, kept = thin(weights, step, start, self.rng)
        self._pile.add(keys[positions], np.log(kept) + shift)
        if self._pile.count > 8 * self.size:
            self._pile.add(*self.drain())

    def offer_logs(self, keys: Array, logs: Array) -> None:
        shift = logs.max(initial=LOG_ZERO)
        self.offer(keys, np.exp(logs - shift), shift)

    def drain(self) -> tuple[Array, Array]:
        """The sample's keys and log weights, which add up to the total offered."""
        keys, logs = self._pile.drain()
        if not len(logs):
            return keys, logs
        weights = np.exp(logs - logs.max())
        if len(logs) > self.size:
            step = weights.sum() / self.size
            positions, weights = thin(weights, step, self.rng.random() * step, self.rng)
            keys, logs = keys[positions], np.log(weights)
        return keys, logs - logs.max() - np.log(weights.sum() / weights.max()) + self.log_total


class Shortlist:
    """The `capacity` best scores above a running threshold. The others go to `rest`, if any."""

    def __init__(
        self, capacity: int, threshold: float = -np.inf, rest: WeightedSample | None = None
    ) -> None:
        self.capacity, self.threshold, self.rest = capacity, threshold, rest
        self._pile = _Pile()

    def offer(self, keys: Array, scores: Array) -> Array:
        """Take what beats the threshold, and return its positions."""
        beats = scores > self.threshold
        if np.count_nonzero(beats) > 2 * self.capacity:
            beats &= scores >= np.partition(scores, -self.capacity)[-self.capacity]
        positions = np.flatnonzero(beats)
        self._pile.add(keys[positions], scores[positions])
        if self._pile.count > 2 * self.capacity:
            self._pile.add(*self._cut())
        return positions

    def _cut(self) -> tuple[Array, Array]:
        keys, scores = self._pile.drain()
        if len(scores) <= self.capacity:
            return keys, scores
        chosen = np.zeros(len(scores), dtype=bool)
        chosen[np.argpartition(-scores, self.capacity - 1)[: self.capacity]] = True
        best, others = np.flatnonzero(chosen), np.flatnonzero(~chosen)
        self.threshold = scores[best].min()
        if self.rest is not None:
            self.rest.offer_logs(keys[others], scores[others])
        return keys[best], scores[best]

    def drain(self) -> tuple[Array, Array]:
        """Keys and scores, best first."""
        keys, scores = self._cut()
        order = np.argsort(-scores)
        if not np.diff(scores[order]).all():  # a stable sort is many times slower
            order = np.argsort(-scores, kind="stable")
        return keys[order], scores[order]

    def absorb(self, other: Shortlist) -> None:
        keys, scores = other._cut()
        taken = self.offer(keys, scores)
        if self.rest is not None and other.rest is not None:
            self.rest.offer_logs(np.delete(keys, taken, axis=0), np.delete(scores, taken))
            self.rest.offer_logs(*other.rest.drain())


class Tally:
    """Totals over scored models. Weights are relative to exp(`shift`), near the best score yet."""

    def __init__(
        self,
        n_groups: int,
        best: Shortlist,
        members: Callable[[Array], Array] | None = None,
        top_bonus: float | None = None,
    ) -> None:
        self.best, self.members, self.top_bonus = best, members, top_bonus
        self.shift = LOG_ZERO
        self.count = 0
        #: By size, if `top_bonus` is given: the sum of exp(bonus − that), for the prior's total.
        self.prior_by_size = np.zeros((n_groups + 1) * (top_bonus is not None))
        self.sizes = np.zeros(n_groups + 1)
        #: By group: the weight of the models with it, and of those without.
        self.sides = np.zeros((2, n_groups))
        self.noise = np.zeros(1)
        #: By pair of groups, if `members` is there to turn keys into masks.
        self.pairs = np.zeros((n_groups, n_groups) if members else 0)

    def _totals(self) -> tuple[Array, ...]:
        return self.sizes, self.sides, self.noise, self.pairs

    def raise_shift(self, shift: float) -> None:
        if shift > self.shift + 16:  # each rise rescales whatever is waiting to be merged
            for total in self._totals():
                total *= np.exp(self.shift - shift)
            self.shift = shift

    def add(self, keys: Array, scores: Array, sizes: Array, bonus: Array | None) -> Array:
        """Count a batch of models, and return their weights."""
        self.raise_shift(scores.max())
        weights = scores - self.shift
        np.exp(weights, out=weights)
        self.count += len(scores)
        # Not np.add.at, which is forty times slower on an array that a worker has unpickled.
        if self.top_bonus is not None:
            each = None if bonus is None else np.exp(bonus - self.top_bonus)
            self.prior_by_size += np.bincount(sizes, each, len(self.prior_by_size))
        self.sizes += np.bincount(sizes, weights, len(self.sizes))
        taken = self.best.offer(keys, scores)
        if self.best.rest is not None and len(taken) < len(scores):
            passed = weights
            if len(taken):
                passed = weights.copy()
                passed[taken] = 0.0
            self.best.rest.offer(keys, passed, self.shift)
        if self.members is not None:
            masks = self.members(keys).astype(float)
            self.pairs += (masks.T * weights) @ masks
        return weights

    def absorb(self, other: Tally) -> None:
        self.raise_shift(other.shift)
        for total, part in zip(self._totals(), other._totals()):
            total += part * np.exp(other.shift - self.shift)
        self.count += other.count
        self.prior_by_size += other.prior_by_size
        self.best.absorb(other.best)

    @property
    def log_total(self) -> float:
        mass = self.sizes.sum()
        return float(np.log(mass) + self.shift) if mass else -np.inf
