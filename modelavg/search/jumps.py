"""Proposals that carry a chain from one mode of the weights to another.

For modes a and b, a jump flips every unit in which they differ and leaves the others as the chain
has them. It is its own inverse, so Metropolis-Hastings needs only the chances of choosing (a, b)
here and (b, a) there. A pair is likely if b is heavy and the chain agrees with a on those units.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from modelavg._typing import Array

#: Modes that differ in no more units than this are a flip or a swap apart, and need no jump.
_NEAR = 2


@dataclass(frozen=True)
class Jumps:
    """The modes, and the odds of each ordered pair for a chain that is as far from a as from b."""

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

        A chain at distances d_a and d_b disagrees with a on (d_a − d_b + d_ab)/2 of the units that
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
    """The number of units in which each of `members` differs from each of `others`."""
    shared = members.astype(float) @ others.T.astype(float)
    return members.sum(axis=1)[:, None] + others.sum(axis=1) - 2 * shared


def _draw_by_row(odds: Array, rng: np.random.Generator) -> Array:
    cumulative = np.cumsum(odds, axis=1)
    return np.argmax(cumulative > rng.random((len(odds), 1)) * cumulative[:, -1:], axis=1)
