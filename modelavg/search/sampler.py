"""A sampler of models that never rejects a step, run on many chains as one batch.

Each chain is a Markov process in continuous time. A unit flips at rate r/(1 + r), where r is the
ratio of the weights after and before. Each unit that is in also starts a swap at a fixed rate:
it is dropped, and at once one unit is added in proportion to the weights, which carries the chain
between near-copies and along a bound on the size. Both moves are in detailed balance. A visit
counts for its expected duration, and inclusion averages each unit's conditional probability.

Every few steps a chain may also jump between distant modes, by a Metropolis-Hastings step.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.numerics.sweep import Moves, Neighbourhood, SweepScorer
from modelavg.search.jumps import Jumps
from modelavg.search.monte_carlo import ChainSums

_SWAP_RATE = 0.05
#: Keeps the duration finite in a model that has no way out.
_STAY_RATE = 1e-6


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
    rng, swapping, (count, units) = copy.deepcopy(chains.rng), chains.swapping, chains.members.shape
    here = Neighbourhood(scorer, chains.members)
    rows, (inclusion, states) = np.arange(count), np.zeros((2, count, units))
    packed = np.empty((steps, count, (units + 7) // 8), dtype=np.uint8)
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
    """By chain and unit: the rate of change, its part that is a flip, and where a swap starts."""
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


def distinct(packed: Array) -> tuple[Array, Array]:
    """The distinct rows of packed masks: where each first stands, and each row's group."""
    words = np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)
    keys = words[:, 0] if words.shape[1] == 1 else words.view(f"V{8 * words.shape[1]}")[:, 0]
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def distinct_masks(members: Array) -> tuple[Array, Array]:
    """As `distinct`, for masks that are not packed."""
    return distinct(np.ascontiguousarray(np.packbits(members, axis=1)))


def unseen(members: Array, seen: Array) -> Array:
    """The distinct rows of `members` that are not in `seen`."""
    first = distinct_masks(np.vstack([seen, members]))[0] - len(seen)
    return members[first[first >= 0]]


def is_among(members: Array, others: Array) -> Array:
    """Mask of the rows of `members` that are also rows of `others`."""
    groups = distinct_masks(np.vstack([members, others]))[1]
    return np.isin(groups[: len(members)], groups[len(members) :])
