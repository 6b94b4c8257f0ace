"""A sampler of models that never rejects a step, run on many chains as one batch.

Each chain is a Markov process in continuous time. A group flips at rate r/(1 + r), where r is the
ratio of the weights after and before. Each group that is in also starts a swap at a fixed rate:
it is dropped, and at once one group is added in proportion to the weights, which carries the chain
between near-copies and along a bound on the size. Both moves are in detailed balance. A visit
counts for its expected duration, and inclusion averages each group's conditional probability.

Every few steps a chain may also jump between distant modes, by a Metropolis-Hastings step.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import Moves
from modelavg.search.monte_carlo import ChainSums
from modelavg.search.sweep import Neighbourhood, SweepScorer

_SWAP_RATE = 0.05
#: Keeps the duration finite in a model that has no way out.
_STAY_RATE = 1e-6
#: Modes that differ in no more groups than this are a flip or a swap apart, and need no jump.
_NEAR = 2


@dataclass(frozen=True)
class Jumps:
    """The modes, and the odds of each ordered pair for a chain that is as far from a as from b.

    A jump flips every group in which modes a and b differ and leaves the others as the chain has
    them. It is its own inverse, so Metropolis-Hastings needs only the chances of choosing (a, b)
    here and (b, a) there. A pair is likely if b is heavy and the chain agrees with a there.
    """

    modes: Array
    pair_odds: Array
    #: Steps between jumps.
    interval: int

    def propose(self, members: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """A model for each chain, and the log of the chance of the way back over the way there."""
        origins, targets = self._odds(members)
        origin = _draw_by_row(origins, rng)
        target = _draw_by_row(self.pair_odds[origin] * targets, rng)
        proposed = members ^ self.modes[origin] ^ self.modes[target]
        back = self._log_chance(proposed, target, origin)
        return proposed, back - self._log_chance(members, origin, target)

    def _odds(self, members: Array) -> tuple[Array, Array]:
        """By chain and mode: the odds of that origin, and the chain's factor for that target.

        A chain at distances d_a and d_b disagrees with a on (d_a − d_b + d_ab)/2 of the groups that
        would flip. Each disagreement divides the pair's odds by e².
        """
        distances = hamming_distances(members, self.modes)
        far = np.exp(np.minimum(distances - distances.min(axis=1, keepdims=True), 200))
        return far @ self.pair_odds.T / far, far

    def _log_chance(self, members: Array, origin: Array, target: Array) -> Array:
        origins, far = self._odds(members)
        rows = np.arange(len(members))
        odds = self.pair_odds[origin, target] * far[rows, target] / far[rows, origin]
        return np.log(odds / origins.sum(axis=1))


def jumps_between(modes: Array, log_masses: Array, interval: int) -> Jumps | None:
    """Jumps between modes of about these masses; None if steps alone connect them."""
    distances = hamming_distances(modes, modes)
    if distances.max() <= _NEAR:
        return None
    log_odds = (log_masses - log_masses.max()) / 2 - np.minimum(distances, 200)
    # At a bound on the size every other step is half a swap, so the interval must be odd.
    return Jumps(modes, np.exp(log_odds) * (distances > _NEAR), interval | 1)


def hamming_distances(members: Array, others: Array) -> Array:
    """The number of groups in which each of `members` differs from each of `others`."""
    shared = members.astype(float) @ others.T.astype(float)
    return members.sum(axis=1)[:, None] + others.sum(axis=1) - 2 * shared


def _draw_by_row(odds: Array, rng: np.random.Generator) -> Array:
    cumulative = np.cumsum(odds, axis=1)
    return np.argmax(cumulative > rng.random((len(odds), 1)) * cumulative[:, -1:], axis=1)


@dataclass(frozen=True)
class Chains:
    """Where a batch of chains stands."""

    members: Array
    #: Mask of the chains that are halfway through a swap.
    swapping: Array
    rng: np.random.Generator

    @classmethod
    def at(cls, members: Array, rng: np.random.Generator) -> Chains:
        return cls(members, np.zeros(len(members), dtype=bool), rng)


class Visits(NamedTuple):
    """A stretch of the walk: its models and their durations by step and chain, and its sums."""

    packed: Array
    durations: Array
    sums: ChainSums


def walk(
    scorer: SweepScorer, moves: Moves, jumps: Jumps | None, chains: Chains, steps: int
) -> tuple[Chains, Visits]:
    """Advance every chain by `steps` moves."""
    rng = copy.deepcopy(chains.rng)
    swapping = chains.swapping
    count, n_groups = chains.members.shape
    here = Neighbourhood(scorer, chains.members)
    rows, (inclusion, states) = np.arange(count), np.zeros((2, count, n_groups))
    packed = np.empty((steps, count, (n_groups + 7) // 8), dtype=np.uint8)
    durations = np.empty((steps, count))
    for step in range(steps):
        if jumps is not None and step % jumps.interval == 0:
            here = _jump(here, moves, jumps, ~swapping, rng)
        rates, flips, drop = _rates(here, moves, swapping)
        cumulative = np.cumsum(rates, axis=1, dtype=float)
        total = cumulative[:, -1] + _STAY_RATE
        durations[step] = ~swapping / total
        packed[step] = np.packbits(here.members, axis=1)
        inclusion += abs(here.members - flips) * durations[step, :, None]
        states += here.members * durations[step, :, None]
        point = rng.random(count) * total
        chosen = np.argmax(cumulative > point[:, None], axis=1)
        moving = point < cumulative[:, -1]
        starts = drop[rows, chosen] & (cumulative[rows, chosen] - point < _SWAP_RATE)
        swapping = np.where(moving, starts, swapping)
        here = here.flip(chosen, moving)
    sums = ChainSums(durations.sum(axis=0), inclusion, states)
    return Chains(here.members, swapping, rng), Visits(packed, durations, sums)


def _rates(here: Neighbourhood, moves: Moves, swapping: Array) -> tuple[Array, Array, Array]:
    """By chain and group: the rate of change, its part that is a flip, and where a swap starts."""
    add, drop = moves.allowed(here.members, here.sizes)
    ratios = here.log_ratios()
    odds = np.exp(np.minimum(ratios, 60.0).astype(np.float32))
    odds *= moves.flips(add, drop, here.sizes)
    flips = odds / (1 + odds)
    rates = flips + np.float32(_SWAP_RATE) * drop
    if swapping.any():
        offers = np.where(add[swapping], ratios[swapping], -1e300)
        rates[swapping] = np.exp(offers - offers.max(axis=1, keepdims=True)) * add[swapping]
    return rates, flips, drop


def _jump(
    here: Neighbourhood, moves: Moves, jumps: Jumps, free: Array, rng: np.random.Generator
) -> Neighbourhood:
    """One Metropolis-Hastings step for each chain that is `free`."""
    proposed, log_hastings = jumps.propose(here.members, rng)
    trying = np.flatnonzero(free & moves.admits(proposed))
    if not trying.size:
        return here
    there = Neighbourhood(here.scorer, proposed[trying], flips=0)
    gain = _log_frequency(there, moves) - _log_frequency(here, moves)[trying]
    accepted = trying[-rng.exponential(size=len(trying)) < gain + log_hastings[trying]]
    if not accepted.size:
        return here
    here.members[accepted] = proposed[accepted]
    return Neighbourhood(here.scorer, here.members)


def _log_frequency(models: Neighbourhood, moves: Moves) -> Array:
    """How often the steps reach a model: its weight times its rate of leaving.

    Jumps come at fixed steps, not at fixed times, so this is what they must leave unchanged.
    """
    rates = _rates(models, moves, np.zeros(len(models.members), dtype=bool))[0]
    return models.log_weights() + np.log(rates.sum(axis=1, dtype=float) + _STAY_RATE)
