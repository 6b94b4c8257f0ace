"""Responses with levels, coded 0, 1, ... Their mean is the probability of each level."""

from __future__ import annotations

from abc import ABC
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import Distribution, RowContrast, Start
from modelavg.distributions.derivatives import RowDensity, RowDerivatives
from modelavg.distributions.links import CDFLink, Identity, Link

#: Stands for the infinite cut points beyond the first and last levels.
_OUTER_CUT = 1e100


@dataclass(frozen=True)
class LevelsDistribution(Distribution, ABC):
    """`mean_function` has a last axis for the levels. The indices have no units."""

    levels: Sequence[Any]

    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0, 1.0

    @property
    def has_plain_mean(self) -> bool:
        return False

    def shares(self, y: Array, weight: Array) -> Array:
        return np.bincount(y.astype(int), weight, len(self.levels)) / weight.sum()


@dataclass(frozen=True)
class CumulativeLinkDistribution(LevelsDistribution):
    """P(y <= j) = F(cut j − eta)."""

    error: CDFLink
    has_intercept = False

    @property
    def parameters(self) -> Mapping[str, Link]:  # type: ignore[override]
        cuts = (f"{low}/{high}" for low, high in pairwise(self.levels))
        return dict.fromkeys(["eta", *cuts], Identity(has_units=False))

    @property
    def title(self) -> str:
        return f"Ordinal, {self.error.name}"

    def measure(self, name: str) -> str:
        return "logit" if self.error.name == "logit" else "latent"

    def start(self, y: Array, weight: Array, offset: Array, **known: Array) -> Start:
        cuts = self.error(np.cumsum(self.shares(y, weight))[:-1])
        level = np.average(offset, weights=weight)
        return Start(dict(zip(self.parameters, [offset, *(cuts + level)])))

    def scalar_columns(self, y: Array) -> list[Array]:
        """The cut point below each row, and the one above it."""
        cuts = np.arange(len(self.levels) - 1)
        return [((y - below)[:, None] == cuts).astype(float) for below in (1, 0)]

    def contrasts(self, y: Array) -> list[RowContrast]:
        below = RowContrast((-1, 1, 0), np.where(y > 0, -1, np.nan))
        return [below, RowContrast((-1, 0, 1), np.where(y < len(self.levels) - 1, 1, np.nan))]

    def log_density(self, y: Array, **known: Array) -> RowDensity:
        below, above = -_OUTER_CUT * (y == 0), _OUTER_CUT * (y == len(self.levels) - 1)

        def density(eta: Array, lower: Array, upper: Array) -> RowDerivatives:
            low, high = (self.error.latent(cut - eta) for cut in (lower + below, upper + above))
            prob = _between(low, high)
            inverse = 1 / prob
            by_low, by_high = -low[2] * inverse, high[2] * inverse
            by_low2 = -low[3] * inverse - by_low * by_low
            by_high2 = high[3] * inverse - by_high * by_high
            cross = -by_low * by_high
            eta_low, eta_high = -by_low2 - cross, -by_high2 - cross
            second = {(0, 0): -eta_low - eta_high, (0, 1): eta_low, (0, 2): eta_high}
            second |= {(1, 1): by_low2, (1, 2): cross, (2, 2): by_high2}
            return RowDerivatives(np.log(prob), [-by_low - by_high, by_low, by_high], second)

        return density

    def mean_function(self, indices: Array) -> tuple[Array, Array]:
        cdf, sf, pdf, _ = self.error.latent(indices[1:] - indices[0])
        prob = np.concatenate([cdf[:1], _between((cdf[:-1], sf[:-1]), (cdf[1:], sf[1:])), sf[-1:]])
        slopes = np.zeros((len(indices), *prob.shape))
        for cut, density in enumerate(pdf):
            slopes[cut + 1, cut], slopes[cut + 1, cut + 1] = density, -density
        slopes[0, :-1] -= pdf
        slopes[0, 1:] += pdf
        return np.moveaxis(prob, 0, -1), np.moveaxis(slopes, 1, -1)


def _between(lower: Sequence[Array], upper: Sequence[Array]) -> Array:
    """The probability between two points, from F and 1 − F at each, so that no tail cancels."""
    return upper[0] * lower[1] - lower[0] * upper[1]


class MultinomialLogit(LevelsDistribution):
    """Each level but the first has an equation, for its log odds against the first."""

    title = "Multinomial logit"

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        return (f"The coefficients are log odds against {self.levels[0]!r}.",)

    def measure(self, name: str) -> str:
        return "logit"

    @property
    def parameters(self) -> Mapping[str, Link]:  # type: ignore[override]
        return {f"eta {j}": Identity(has_units=False) for j in range(1, len(self.levels))}

    @property
    def equations(self) -> tuple[str, ...]:
        return tuple(self.parameters)

    def start(self, y: Array, weight: Array, offset: Array, **known: Array) -> Start:
        shares = self.shares(y, weight)
        return Start(dict(zip(self.parameters, np.log(shares[1:] / shares[0]))))

    def contrasts(self, y: Array) -> list[RowContrast]:
        """The row's own level against each other."""
        codes = range(len(self.levels))
        return [
            RowContrast([1.0 * (y == k) - (j == k) for k in codes[1:]], np.where(y == j, np.nan, 1))
            for j in codes
        ]

    def log_density(self, y: Array, **known: Array) -> RowDensity:
        observed = (y == np.arange(1, len(self.levels))[:, None, None]).astype(float)

        def density(*indices: Array) -> RowDerivatives:
            eta = np.array(indices)
            largest = np.maximum(eta.max(axis=0), 0)
            odds = np.exp(eta - largest)
            total = odds.sum(axis=0) + np.exp(-largest)
            prob = odds / total
            value = np.sum(observed * eta, axis=0) - largest - np.log(total)
            second = {
                (k, m): prob[k] * (prob[k] - 1 if k == m else prob[m])
                for k in range(len(eta))
                for m in range(k, len(eta))
            }
            return RowDerivatives(value, list(observed - prob), second)

        return density

    def mean_function(self, indices: Array) -> tuple[Array, Array]:
        eta = np.concatenate([np.zeros_like(indices[:1]), indices])
        odds = np.exp(eta - eta.max(axis=0))
        prob = odds / odds.sum(axis=0)
        slopes = -prob[1:, None] * prob
        for level, chance in enumerate(prob[1:]):
            slopes[level, level + 1] += chance
        return np.moveaxis(prob, 0, -1), np.moveaxis(slopes, 1, -1)


@dataclass(frozen=True)
class CategoricalDistributions:
    """`RowDistributions` on the codes 0, 1, ... of L levels, from `probabilities`, (m, L)."""

    probabilities: Array
    is_discrete = True

    @property
    def _support(self) -> Array:
        return np.arange(self.probabilities.shape[1])

    def _total(self, mask: Array, x: Array) -> Array:
        return np.where(np.isnan(x), np.nan, (mask * self.probabilities).sum(axis=-1))

    def logpdf(self, x: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.mass(x))

    def mass(self, x: Array) -> Array:
        return self._total(self._support == x[..., None], x)

    def cdf(self, x: Array) -> Array:
        return np.minimum(self._total(self._support <= x[..., None], x), 1)

    def ppf(self, q: Array) -> Array:
        cumulative = self.probabilities.cumsum(axis=1)
        codes = (cumulative[:, :-1] < q[..., None] * (1 - 1e-14)).sum(axis=-1)
        return np.where(np.isnan(q + cumulative[:, -1]), np.nan, self._support[codes])

    def rvs(self, size: int, rng: np.random.Generator) -> Array:
        return self.ppf(1 - rng.random((size, len(self.probabilities))))
