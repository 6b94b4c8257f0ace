"""The gamma distribution."""

from __future__ import annotations

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import POSITIVE
from modelavg.distributions.derivatives import RowDensity, RowDerivatives
from modelavg.distributions.exponential_family import ExponentialFamily
from modelavg.distributions.links import Curve
from modelavg.numerics.qr import chunks


class GammaDistribution(ExponentialFamily):
    """Mean mu and variance dispersion × mu²."""

    name, scale, support = "Gamma", ("dispersion", 1), POSITIVE

    def logpdf(self, y: Array, mu: Array, dispersion: Array) -> Array:
        from scipy.special import gammaln, xlogy

        shape, scale = 1 / dispersion, mu * dispersion
        return xlogy(shape - 1, y) - y / scale - shape * np.log(scale) - gammaln(shape)

    def logcdf(self, y: Array, mu: Array, dispersion: Array) -> Array:
        from scipy.special import gammainc

        return np.log(gammainc(1 / dispersion, y / (mu * dispersion)))

    def variance(self, mu: Array, dispersion: Array) -> Array:
        return dispersion * mu**2

    def rvs(self, rng: np.random.Generator, **values: Array) -> Array:
        return rng.gamma(1 / values["dispersion"], values["mu"] * values["dispersion"])

    def variance_function(self, mu: Array) -> Array:
        return mu**2

    def variance_slope(self, mu: Array) -> Array:
        return 2 * mu

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        ratio = y / mu
        return 2 * (ratio - 1 - np.log(ratio))

    def log_density(self, y: Array, **known: Array) -> RowDensity:
        """g(shape) − log y − shape × deviance / 2."""
        quasi, log_y = self.quasi_density(y), np.log(y)

        def density(eta: Array, log_dispersion: Array) -> RowDerivatives:
            shape = np.exp(-log_dispersion)
            value, (slope,), second = quasi(eta).mapped(lambda values: values * shape)
            g, g_slope, g_bend = _log_constant(shape)
            second |= {(0, 1): -slope, (1, 1): value + g_slope - g_bend}
            return RowDerivatives(value + g - log_y, [slope, -value - g_slope], second)

        return density

    def profile_loglike(self, y: Array, weight: Array, deviance: Array, frequency: Array) -> Array:
        """The maximum over v of Σ g(v w) − v deviance / 2, less Σ log y.

        The sum of w g'(v w) is convex and nearly linear in 1 / v, so Newton's method runs on that.
        """
        weights, which = np.unique(weight, return_inverse=True)
        counts = np.bincount(which, frequency)
        llf = np.empty(len(deviance))
        for part in chunks(len(deviance), len(weights), 2**16):
            half = deviance[part] / 2
            scale = 2 * half / counts.sum()
            for _ in range(50):
                shape = weights / scale[:, None]
                value, slope, curvature = (term @ counts for term in _log_constant(shape))
                step = (half / scale - slope) / curvature
                if not (np.abs(step) > 1e-7).any():  # the error in the maximum is its square
                    break
                scale *= 1 + step
            llf[part] = value - half / scale
        return llf - np.log(y) @ frequency


def _log_constant(a: Array) -> Curve:
    """g(a) = log(a^a / e^a Γ(a)), a g'(a) and −a² g''(a).

    For large a the terms cancel, and Stirling's series is used.
    """
    from scipy.special import digamma, gammaln, polygamma

    u = 1 / np.maximum(a, 100)
    value = np.log(a / (2 * np.pi)) / 2 - u / 12 + u**3 / 360 - u**5 / 1260
    slope = 1 / 2 + u / 12 - u**3 / 120 + u**5 / 252
    curvature = 1 / 2 + u / 6 - u**3 / 30
    small = a < 100
    a = a[small]
    value[small] = a * np.log(a) - a - gammaln(a)
    slope[small], curvature[small] = a * (np.log(a) - digamma(a)), a * (a * polygamma(1, a) - 1)
    return value, slope, curvature
