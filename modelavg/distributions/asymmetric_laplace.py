"""The distribution whose likelihood a quantile regression maximises."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import Distribution
from modelavg.distributions.links import Identity, Log


def check_loss(resid: Array, q: float) -> Array:
    return resid * (q - (resid < 0))


@dataclass(frozen=True)
class AsymmetricLaplaceDistribution(Distribution):
    """The density q(1 − q) / scale × exp(−check loss / scale), whose q quantile is `loc`.

    It is the difference of two exponentials, with the rates q and 1 − q over `scale`. A normal
    error in `loc`, with the standard deviation `error`, is integrated out in closed form, since
    quadrature would trip on the kink.
    """

    q: float
    parameters = {"loc": Identity(), "scale": Log()}
    known = {"error": 0.0}

    @property
    def unit_variance(self) -> float:
        """The variance at a scale of 1."""
        return 1 / self.q**2 + 1 / (1 - self.q) ** 2

    def _tails(self, resid: Array, scale: Array, error: Array) -> tuple[Array, Array, Array]:
        """The normal score, and the logs of the two exponential tails, smoothed by the error."""
        from scipy.special import log_ndtr

        error = np.maximum(error, 1e-100 * scale)
        z, above, below = resid / error, self.q * error / scale, (1 - self.q) * error / scale
        right = above * (above / 2 - z) + log_ndtr(z - above)
        return z, right, below * (below / 2 + z) + log_ndtr(-z - below)

    def logpdf(self, y: Array, loc: Array, scale: Array, error: Array) -> Array:
        peak = np.log(self.q * (1 - self.q) / scale)
        if not np.any(error):
            return peak - check_loss(y - loc, self.q) / scale
        return peak + np.logaddexp(*self._tails(y - loc, scale, error)[1:])

    def logcdf(self, y: Array, loc: Array, scale: Array, error: Array) -> Array:
        from scipy.special import ndtr

        z, right, left = self._tails(y - loc, scale, error)
        return np.log(ndtr(z) - (1 - self.q) * np.exp(right) + self.q * np.exp(left))

    def mean(self, **values: Array) -> Array:
        return values["loc"] + values["scale"] * (1 / self.q - 1 / (1 - self.q))

    def variance(self, loc: Array, scale: Array, error: Array) -> Array:
        return scale**2 * self.unit_variance + error**2

    def rvs(self, rng: np.random.Generator, **values: Array) -> Array:
        loc, scale, error = np.broadcast_arrays(values["loc"], values["scale"], values["error"])
        above, below = rng.standard_exponential((2, *loc.shape))
        laplace = scale * (above / self.q - below / (1 - self.q))
        return loc + laplace + error * rng.standard_normal(loc.shape)
