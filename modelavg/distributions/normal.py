"""The normal distribution."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import MeanAndSlopes
from modelavg.distributions.derivatives import RowDensity, location_scale
from modelavg.distributions.exponential_family import ExponentialFamily
from modelavg.distributions.links import Identity, Link, Probit


@dataclass(frozen=True)
class NormalDistribution(ExponentialFamily):
    """Mean mu and standard deviation sigma."""

    mean_link: Link = Identity()
    name, scale = "Gaussian", ("sigma", 2)

    @property
    def is_canonical(self) -> bool:
        return self.link == Identity()

    def logpdf(self, y: Array, mu: Array, sigma: Array) -> Array:
        return Probit().log_pdf((y - mu) / sigma)[0] - np.log(sigma)

    def logcdf(self, y: Array, mu: Array, sigma: Array) -> Array:
        from scipy.special import log_ndtr

        return log_ndtr((y - mu) / sigma)

    def logsf(self, y: Array, **values: Array) -> Array:
        return self.logcdf(-y, -values["mu"], values["sigma"])

    def variance(self, mu: Array, sigma: Array) -> Array:
        return sigma**2 * np.ones_like(mu)

    def rvs(self, rng: np.random.Generator, **values: Array) -> Array:
        return rng.normal(values["mu"], values["sigma"])

    def upper_moment(self, power: int, x: float, **values: Array) -> Array:
        mu, sigma = values["mu"], values["sigma"]
        tail, _, pdf, _ = Probit().latent((mu - x) / sigma)
        if power == 1:
            return mu * tail + sigma * pdf
        return (mu**2 + sigma**2) * tail + sigma * (mu + x) * pdf

    def censored_mean(self, indices: Array, left: float, right: float) -> MeanAndSlopes | None:
        """The clipped response is left + (y − left)⁺ − (y − right)⁺, or right − (right − y)⁺."""
        if not self.is_canonical:
            return None
        mu, sigma = indices[0], np.exp(indices[1])

        def positive_part(centre: Array) -> Array:
            """Its mean, and the slopes in the `centre` and in log sigma."""
            chance, _, pdf, _ = Probit().latent(centre / sigma)
            return np.array([centre * chance + sigma * pdf, chance, sigma * pdf])

        if np.isinf(left):
            short, by_mu, by_sigma = positive_part(right - mu)
            return right - short, np.array([by_mu, -by_sigma])
        parts = positive_part(mu - left)
        if np.isfinite(right):
            parts -= positive_part(mu - right)
        return np.clip(left + parts[0], left, right), parts[1:]

    def variance_function(self, mu: Array) -> Array:
        return np.ones_like(mu)

    def variance_slope(self, mu: Array) -> Array:
        return np.zeros_like(mu)

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return (y - mu) ** 2

    def profile_loglike(self, y: Array, weight: Array, deviance: Array, frequency: Array) -> Array:
        n = frequency.sum()
        return (np.log(weight) @ frequency - n * (np.log(2 * np.pi * deviance / n) + 1)) / 2

    def log_density(self, y: Array, **known: Array) -> RowDensity:
        if not self.is_canonical:
            return super().log_density(y)
        return partial(location_scale, Probit().log_pdf, y, is_density=True)

    def log_tail(self, y: Array, upper: bool, **known: Array) -> RowDensity:
        if not self.is_canonical:
            return super().log_tail(y, upper)
        tail = Probit().log_sf if upper else Probit().log_cdf
        return partial(location_scale, tail, y, is_density=False)


@cache
def gauss_hermite(count: int, least: float = 0.0, reach: float = np.inf) -> tuple[Array, Array]:
    """A standard normal's nodes and weights, if above the `least` weight and within `reach`."""
    from scipy.special import roots_hermitenorm

    nodes, weights = roots_hermitenorm(count)
    kept = (weights > least) & (abs(nodes) < reach)
    return nodes[kept], weights[kept] / weights[kept].sum()
