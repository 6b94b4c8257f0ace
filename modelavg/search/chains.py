"""Running the sampler's chains until they agree and inclusion is known well enough."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.candidates.subsets import SubsetSpace
from modelavg.kernels.monte_carlo import Estimate, Sums, estimate
from modelavg.kernels.sampler import Chains, scatter, walk
from modelavg.kernels.sweep import Neighbourhood
from modelavg.kernels.tally import WeightedSample
from modelavg.search.settings import MCMC, FitSettings
from modelavg.search.weights import normalised

#: Chains in one job, and the most moves of each chain in one job.
_GROUP, _ROUND = 128, 512
#: The fewest moves that a chain keeps in a default run.
_LEAST = 128
#: By default, sampling stops at this root-mean-square and this largest standard error.
_TYPICAL_ERROR, _LARGEST_ERROR = 0.004, 0.01
#: Or else after this many scores: moves times units.
_MOST_SCORES = 2 * 10**8
#: Visits kept for moments and mixtures.
_VISITS = 16384


class SamplerRun(NamedTuple):
    """Inclusion, and a weighted sample of the visits with the chain that made each."""

    estimate: Estimate
    draws: int
    burn: int
    packed: Array
    chain: Array
    weights: Array


class _Stretch(NamedTuple):
    """What the chains saw from move `start` on."""

    start: int
    sums: Sums
    keys: Array
    logs: Array


class _Walkers:
    """All the chains, in groups that move as separate jobs."""

    def __init__(
        self,
        scorer: Neighbourhood,
        space: SubsetSpace,
        count: int,
        settings: FitSettings,
        rng: np.random.Generator,
    ) -> None:
        self.scorer, self.moves, self.workers, self.rng = scorer, space.moves, settings.workers, rng
        self.groups, self.done = _starts(space, count, rng), 0

    def advance(self, steps: int, tick: Callable[[int], object], keep: bool) -> list[_Stretch]:
        """Make `steps` moves, and return their record unless they are burn-in."""
        start, sample, sums = self.done, WeightedSample(self.rng, _VISITS), None
        while length := min(_ROUND, start + steps - self.done):
            jobs = ((self.scorer, self.moves, group, length) for group in self.groups)
            groups, visits = zip(*self.workers.map(walk, jobs, len(self.groups), ""))
            self.groups, self.done = list(groups), self.done + length
            tick(length)
            if keep:
                new = Sums(*map(np.concatenate, zip(*(part.sums for part in visits))))
                sums = new if sums is None else _total([sums, new])
                keys = _keys(np.hstack([part.packed for part in visits]))
                sample.offer(keys, np.vstack([part.durations.T for part in visits]).ravel(), 0)
        return [] if sums is None else [_Stretch(start, sums, *sample.drain())]


def run_chains(
    scorer: Neighbourhood, space: SubsetSpace, mcmc: MCMC, settings: FitSettings, stream: int
) -> SamplerRun:
    """Unless `burn` is given, the first third of the moves is dropped, however long the run.

    So chains that have run long enough to agree have also had time to forget their starts.
    """
    units, rng = len(space.units), np.random.default_rng([settings.seed, stream])
    walkers = _Walkers(scorer, space, mcmc.chains, settings, rng)
    steps = math.ceil((mcmc.draws or max(_MOST_SCORES // max(units, 100), 10**5)) / mcmc.chains)
    burn = max(40 + 2 * min(units, 100), steps // 2 if mcmc.draws else 0)
    burn = burn if mcmc.burn is None else mcmc.burn
    title = "Sampling" if mcmc.draws else "Sampling (stops early once precise)"
    with settings.workers.bar(burn + steps, title) as bar:
        walkers.advance(burn, bar.update, False)
        kept: list[_Stretch] = []
        while left := burn + steps - walkers.done:
            length = left if mcmc.draws else min(left, max(32, walkers.done // 6))
            kept += walkers.advance(length, bar.update, True)
            if mcmc.burn is None and mcmc.draws is None:
                kept = [stretch for stretch in kept if 3 * stretch.start >= walkers.done]
            found = estimate(_total([stretch.sums for stretch in kept]))
            if walkers.done - kept[0].start >= _LEAST and _settled(found):
                break
    sample = WeightedSample(rng, _VISITS)
    for stretch in kept:
        sample.offer_logs(stretch.keys, stretch.logs)
    keys, logs = sample.drain()
    chain = np.ascontiguousarray(keys[:, -4:]).view(np.int32)[:, 0]
    draws = (walkers.done - kept[0].start) * mcmc.chains
    return SamplerRun(found, draws, kept[0].start, keys[:, :-4], chain, normalised(logs))


def _total(parts: list[Sums]) -> Sums:
    return Sums(*(np.sum(same, axis=0) for same in zip(*parts)))


def _settled(found: Estimate) -> bool:
    errors = found.errors
    precise = np.sqrt(np.mean(errors**2)) < _TYPICAL_ERROR and errors.max() < _LARGEST_ERROR
    return precise and not found.disagreeing.any()


def _keys(packed: Array) -> Array:
    """Visits, one chain after another, each followed by the four bytes of its chain's number."""
    steps, chains, _ = packed.shape
    numbers = np.repeat(np.arange(chains, dtype=np.int32), steps).view(np.uint8).reshape(-1, 4)
    return np.hstack([packed.transpose(1, 0, 2).reshape(steps * chains, -1), numbers])


def _starts(space: SubsetSpace, count: int, rng: np.random.Generator) -> list[Chains]:
    moves = space.moves
    most = min(moves.max_size, moves.max_width // 3, 40)
    members = scatter(moves, 4 * count, most, rng)
    members = members[members.sum(axis=1) >= moves.min_size]
    if not len(members):
        raise ValueError(
            f"The sampler found no candidate with min_size={moves.min_size} terms that meets the "
            "other constraints and leaves residual degrees of freedom. Lower min_size."
        )
    members = members[np.arange(count) % len(members)]
    parts = np.array_split(members, math.ceil(count / _GROUP))
    streams = rng.spawn(len(parts))
    return [Chains(p, np.zeros(len(p), dtype=bool), own) for p, own in zip(parts, streams)]
