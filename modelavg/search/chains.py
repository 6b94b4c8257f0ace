"""Running the sampler's chains until they agree and inclusion is known well enough."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.base import Moves
from modelavg.engines.least_squares.tally import WeightedSample
from modelavg.numerics.workers import Workers, one_blas_thread
from modelavg.search.modes import Modes, find_modes, valley_depths
from modelavg.search.monte_carlo import ChainSums, InclusionEstimate, estimate_inclusion
from modelavg.search.sampler import Chains, Jumps, Visits, jumps_between, walk
from modelavg.search.scored_subsets import distinct
from modelavg.search.settings import MCMC
from modelavg.search.sweep import SweepScorer
from modelavg.search.weights import normalised

#: Chains in one job, and the most moves of each chain in one job.
_JOB_CHAINS, _JOB_MOVES = 128, 512
#: The fewest moves that a chain keeps in a default run.
_LEAST_MOVES = 128
#: By default, sampling stops at this root-mean-square and this largest standard error.
_TYPICAL_ERROR, _LARGEST_ERROR = 0.004, 0.01
#: Or else after this many scores: moves times groups.
_MOST_SCORES = 2 * 10**8
#: Steps alone seldom cross a valley in the log weight that is deeper than this.
_DEEP_VALLEY = 4.0
#: Visits kept for moments and mixtures.
_VISITS = 16384


class ChainRun(NamedTuple):
    """Inclusion, the modes that the chains started from, and a weighted sample of their visits."""

    estimate: InclusionEstimate
    draws: int
    burn: int
    modes: Modes
    #: The distinct models of the sample.
    visited: Array
    #: By visit: its position among those, the chain that made it, and its weight.
    model: Array
    chain: Array
    weights: Array


class _Stretch(NamedTuple):
    """What the chains saw from move `start` on: their sums, and a sample of their visits."""

    start: int
    sums: ChainSums
    keys: Array
    log_weights: Array


def run_chains(
    scorer: SweepScorer,
    moves: Moves,
    known: Array,
    mcmc: MCMC,
    workers: Workers,
    rng: np.random.Generator,
) -> ChainRun:
    """Find the modes, with those about the `known` models, start the chains from them, and run.

    Unless `burn` is given, the first third of the moves is dropped, however long the run. So
    chains that have run long enough to agree have also had time to forget their starts.
    """
    with one_blas_thread():
        modes = find_modes(scorer, moves, known, rng)
        groups = _starts(modes, mcmc.chains, rng)
        apart = valley_depths(scorer, moves, modes.members).max() > _DEEP_VALLEY
    # A jump costs about as much as a step for every two columns of the model.
    width = int(modes.members[0] @ moves.widths)
    interval = max(3, width // 2) if apart else max(12, 3 * width)
    walker = _Walker(scorer, moves, jumps_between(*modes, interval), workers, rng)
    burn, steps = _lengths(mcmc, len(moves.widths))
    title = "Sampling" if mcmc.draws else "Sampling (stops early once precise)"
    with workers.bar(burn + steps, title) as bar:
        groups, done = walker.burn_in(groups, burn, bar.update), burn
        kept: list[_Stretch] = []
        while left := burn + steps - done:
            length = left if mcmc.draws else min(left, max(32, done // 6))
            groups, stretch = walker.record(groups, done, length, bar.update)
            kept, done = [*kept, stretch], done + length
            if mcmc.burn is None and mcmc.draws is None:
                kept = [stretch for stretch in kept if 3 * stretch.start >= done]
            estimate = estimate_inclusion(_total([stretch.sums for stretch in kept]))
            if done - kept[0].start >= _LEAST_MOVES and _is_precise(estimate, apart):
                break
    draws, visits = (done - kept[0].start) * mcmc.chains, _visits(kept, len(moves.widths), rng)
    return ChainRun(estimate, draws, kept[0].start, modes, *visits)


def _lengths(mcmc: MCMC, n_groups: int) -> tuple[int, int]:
    """Each chain's burn-in, and the most moves that it makes after that."""
    burn = 40 + 2 * min(n_groups, 100)
    if mcmc.draws:
        steps = math.ceil(mcmc.draws / mcmc.chains)
        burn = max(burn, steps // 2)
    else:  # a step of a few chains takes nearly as long as a step of a whole job
        draws = max(_MOST_SCORES // max(n_groups, 100), 10**5)
        steps = math.ceil(draws / max(mcmc.chains, _JOB_CHAINS))
    return burn if mcmc.burn is None else mcmc.burn, steps


def _starts(modes: Modes, count: int, rng: np.random.Generator) -> list[Chains]:
    """Chains spread over the modes more evenly than their masses, in groups that are jobs."""
    cumulative = np.cumsum(normalised(modes.log_masses / 2))
    chosen = np.searchsorted(cumulative, (rng.permutation(count) + 0.5) / count)
    parts = np.array_split(modes.members[chosen], math.ceil(count / _JOB_CHAINS))
    return list(map(Chains.at, parts, rng.spawn(len(parts))))


@dataclass(frozen=True)
class _Walker:
    """Moves groups of chains, as separate jobs."""

    scorer: SweepScorer
    moves: Moves
    jumps: Jumps | None
    workers: Workers
    rng: np.random.Generator

    def burn_in(self, groups: list[Chains], steps: int, tick: Callable) -> list[Chains]:
        for length in _job_lengths(steps):
            groups = [group for group, _ in self._walk(groups, length)]
            tick(length)
        return groups

    def record(
        self, groups: list[Chains], start: int, steps: int, tick: Callable
    ) -> tuple[list[Chains], _Stretch]:
        sample = WeightedSample(self.rng, _VISITS)
        sums: list[ChainSums] = []
        for length in _job_lengths(steps):
            moved = self._walk(groups, length)
            groups, visits = [group for group, _ in moved], [part for _, part in moved]
            new = ChainSums(*map(np.concatenate, zip(*(part.sums for part in visits))))
            sums = [_total([*sums, new])]
            keys = _keys(np.hstack([part.packed for part in visits]))
            sample.offer(keys, np.vstack([part.durations.T for part in visits]).ravel(), 0)
            tick(length)
        return groups, _Stretch(start, sums[0], *sample.drain())

    def _walk(self, groups: list[Chains], steps: int) -> list[tuple[Chains, Visits]]:
        jobs = ((self.scorer, self.moves, self.jumps, group, steps) for group in groups)
        return list(self.workers.map(walk, jobs, len(groups), ""))


def _job_lengths(steps: int) -> list[int]:
    return [min(_JOB_MOVES, steps - start) for start in range(0, steps, _JOB_MOVES)]


def _total(parts: list[ChainSums]) -> ChainSums:
    return ChainSums(*(np.sum(same, axis=0) for same in zip(*parts)))


def _is_precise(estimate: InclusionEstimate, apart: bool) -> bool:
    """Between modes that lie `apart`, whole groups of terms err together, so more is asked."""
    errors, largest = estimate.standard_errors, _LARGEST_ERROR / (2 if apart else 1)
    precise = np.sqrt(np.mean(errors**2)) < _TYPICAL_ERROR and errors.max() < largest
    return precise and not estimate.disagreeing.any()


def _keys(packed: Array) -> Array:
    """Visits, one chain after another, each followed by the four bytes of its chain's number."""
    steps, chains, _ = packed.shape
    numbers = np.repeat(np.arange(chains, dtype=np.int32), steps).view(np.uint8).reshape(-1, 4)
    return np.hstack([packed.transpose(1, 0, 2).reshape(steps * chains, -1), numbers])


def _visits(
    stretches: list[_Stretch], n_groups: int, rng: np.random.Generator
) -> tuple[Array, Array, Array, Array]:
    """One sample of all the stretches, as the last four fields of a `ChainRun`."""
    sample = WeightedSample(rng, _VISITS)
    for stretch in stretches:
        sample.offer_logs(stretch.keys, stretch.log_weights)
    keys, log_weights = sample.drain()
    first, model = distinct(keys[:, :-4])
    visited = np.unpackbits(keys[first, :-4], axis=1, count=n_groups).astype(bool)
    chain = np.ascontiguousarray(keys[:, -4:]).view(np.int32)[:, 0]
    return visited, model, chain, normalised(log_weights)
