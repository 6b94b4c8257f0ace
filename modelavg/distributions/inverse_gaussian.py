"""The inverse Gaussian distribution."""

from __future__ import annotations

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import POSITIVE
from modelavg.distributions.exponential_family import ExponentialFamily
from modelavg.distributions.normal import NormalDistribution


class InverseGaussianDistribution(ExponentialFamily):
    """Mean mu and variance dispersion × mu³."""

    name, scale, support = "InverseGaussian", ("dispersion", 1), POSITIVE

    def logpdf(self, y: Array, mu: Array, dispersion: Array) -> Array:
        deviance = self.unit_deviance(y, mu) / dispersion
        density = -(deviance + np.log(2 * np.pi * dispersion) + 3 * np.log(y)) / 2
        return np.where(y > 0, density, -np.inf)

    def logcdf(self, y: Array, mu: Array, dispersion: Array) -> Array:
        from scipy.special import erfcx, ndtr

        root = np.sqrt(dispersion * y)
        below, above = (y / mu - 1) / root, (y / mu + 1) / root
        # The second term is exp(2 / (dispersion * mu)) * ndtr(-above), which would overflow.
        return np.log(ndtr(below) + np.exp(-(below**2) / 2) * erfcx(above / np.sqrt(2)) / 2)

    def variance(self, mu: Array, dispersion: Array) -> Array:
        return dispersion * mu**3

    def rvs(self, rng: np.random.Generator, **values: Array) -> Array:
        # Michael, Schucany and Haas (1976), with the root in a form that a huge mean cannot cancel.
        mu = values["mu"]
        half = values["dispersion"] * mu * rng.standard_normal(mu.shape) ** 2 / 2
        ratio = 1 + half + np.sqrt(half) * np.sqrt(half + 2)
        return np.where(rng.random(ratio.shape) < 1 / (1 + ratio), mu * ratio, mu / ratio)

    def variance_function(self, mu: Array) -> Array:
        return mu**3

    def variance_slope(self, mu: Array) -> Array:
        return 3 * mu**2

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return (y / mu - 1) ** 2 / y

    def profile_loglike(self, y: Array, weight: Array, deviance: Array, frequency: Array) -> Array:
        normal = NormalDistribution().profile_loglike(y, weight, deviance, frequency)
        return normal - 1.5 * np.log(y) @ frequency
