"""A mixture of distributions of any kinds, such as the predictions of several families."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.student_mixture import RowDistributions


class WeightedMixture(NamedTuple):
    """`RowDistributions` that mix others, all discrete or all continuous. The weights sum to 1."""

    weights: Array
    parts: Sequence[RowDistributions]

    @property
    def is_discrete(self) -> bool:
        return all(part.is_discrete for part in self.parts)

    def logpdf(self, x: Array) -> Array:
        terms = [np.log(weight) + part.logpdf(x) for weight, part in zip(*self)]
        with np.errstate(invalid="ignore"):
            return np.logaddexp.reduce(terms)

    def mass(self, x: Array) -> Array:
        return np.tensordot(self.weights, [part.mass(x) for part in self.parts], 1)

    def cdf(self, x: Array) -> Array:
        return np.tensordot(self.weights, [part.cdf(x) for part in self.parts], 1)

    def ppf(self, q: Array) -> Array:
        """Between the parts' own quantiles, by turns of false position and bisection."""
        quantiles = [part.ppf(q) for part in self.parts]
        low, high = np.min(quantiles, axis=0), np.max(quantiles, axis=0)
        if not (is_open := (low < high) & np.isfinite(low) & np.isfinite(high)).any():
            return np.where(q == 0, low, high)
        # Counts lie on a grid, which for proportions and rates is finer than the whole numbers.
        divisor = np.broadcast_to(getattr(self.parts[0], "divisor", 1.0), q.shape)
        on_grid = (self.mass(high) > 0) & np.isclose(high * divisor, np.round(high * divisor))
        below, above = self.cdf(low) - q, self.cdf(high) - q
        high = np.where((below >= 0) | (q == 0), low, high)
        with np.errstate(all="ignore"):
            for step in range(200):
                gap = high - low
                is_open &= np.where(on_grid, gap * divisor > 1.5, gap > 1e-14 * abs(high))
                if not is_open.any():
                    break
                # The ends may be orders of magnitude apart.
                middle = np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2)
                x = middle if step % 2 else low + gap * below / (below - above)
                count = np.clip(middle * divisor, low * divisor + 1, high * divisor - 1)
                x = np.where(on_grid, np.round(count) / divisor, x)
                error = self.cdf(np.where(is_open, x, np.nan)) - q
                is_found = ~on_grid & (abs(error) < 1e-9 * np.minimum(q, 1 - q))
                low, below = np.where(error < 0, (x, error), (low, below))
                high, above = np.where((error >= 0) | is_found, (x, error), (high, above))
                is_open &= ~is_found
        return high

    def rvs(self, size: int, rng: np.random.Generator) -> Array:
        draws = np.array([part.rvs(size, rng) for part in self.parts])
        chosen = rng.choice(len(draws), (1, *draws.shape[1:]), p=self.weights / self.weights.sum())
        return np.take_along_axis(draws, chosen, 0)[0]
