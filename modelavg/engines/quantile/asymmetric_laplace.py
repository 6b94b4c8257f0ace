"""The distribution whose likelihood a quantile regression maximises."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import Support


def check_loss(resid: Array, q: float) -> Array:
    return resid * (q - (resid < 0))


def unit_variance(q: float) -> float:
    """The variance of the density q(1 - q) exp(-check loss)."""
    return 1 / q**2 + 1 / (1 - q) ** 2


@dataclass(frozen=True)
class NormalLaplaceDistribution:
    """An asymmetric Laplace variable with its q quantile at ``loc``, plus a normal error.

    The first is the difference of two exponentials, with the rates q and 1 - q over ``scale``.
    """

    loc: Array
    scale: Array
    #: The normal's standard deviation.
    error: Array
    q: float
    support, high = Support(), np.inf

    @property
    def mean(self) -> Array:
        return self.loc + self.scale * (1 / self.q - 1 / (1 - self.q))

    @property
    def variance(self) -> Array:
        return self.scale**2 * unit_variance(self.q) + self.error**2

    def _parts(self, y: Array) -> tuple[Array, Array, Array]:
        """The normal score, and the logs of the two exponential tails, smoothed by the error."""
        from scipy.special import log_ndtr

        error = np.maximum(self.error, 1e-100 * self.scale)
        z, rates = (y - self.loc) / error, (self.q, 1 - self.q)
        above, below = (rate * error / self.scale for rate in rates)
        right = above * (above / 2 - z) + log_ndtr(z - above)
        return z, right, below * (below / 2 + z) + log_ndtr(-z - below)

    def logpdf(self, y: Array) -> Array:
        return np.log(self.q * (1 - self.q) / self.scale) + np.logaddexp(*self._parts(y)[1:])

    def cdf(self, y: Array) -> Array:
        from scipy.special import ndtr

        z, right, left = self._parts(y)
        return ndtr(z) - (1 - self.q) * np.exp(right) + self.q * np.exp(left)

    def rvs(self, rng: np.random.Generator) -> Array:
        above, below = rng.standard_exponential((2, *self.loc.shape))
        laplace = self.scale * (above / self.q - below / (1 - self.q))
        return self.loc + laplace + self.error * rng.standard_normal(self.loc.shape)
