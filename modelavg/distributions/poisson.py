"""The Poisson distribution."""

from __future__ import annotations

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import COUNTS, Frozen, MeanAndSlopes
from modelavg.distributions.derivatives import RowDensity, RowDerivatives, RowScore, of_one_index
from modelavg.distributions.exponential_family import TINY, ExponentialFamily
from modelavg.distributions.links import Log
from modelavg.distributions.negative_binomial import NegativeBinomialDistribution, count_tail


class PoissonDistribution(ExponentialFamily):
    """A count with mean mu × exposure. It is the negative binomial at an alpha of 0."""

    name, size, support, ratio = "Poisson", "exposure", COUNTS, "rate ratio"
    known = {"exposure": 1.0}

    @property
    def is_canonical(self) -> bool:
        return self.link == Log()

    def logpdf(self, y: Array, mu: Array, exposure: Array) -> Array:
        return NegativeBinomialDistribution().logpdf(y, mu * exposure, np.zeros(()))

    def logcdf(self, y: Array, mu: Array, exposure: Array) -> Array:
        return NegativeBinomialDistribution().logcdf(y, mu * exposure, np.zeros(()))

    def logsf(self, y: Array, **values: Array) -> Array:
        return NegativeBinomialDistribution().logsf(y, mu=self.mean(**values), alpha=np.zeros(()))

    def variance(self, mu: Array, exposure: Array) -> Array:
        return mu * exposure

    def rvs(self, rng: np.random.Generator, **values: Array) -> Array:
        return NegativeBinomialDistribution().rvs(rng, mu=self.mean(**values), alpha=np.zeros(()))

    def dispersed(self, dispersion: Array, /, **values: Array) -> Frozen:
        counts = NegativeBinomialDistribution()
        return counts.dispersed(dispersion, mu=self.mean(**values), alpha=np.zeros(()))

    def positive_mean(self, indices: Array) -> MeanAndSlopes | None:
        if not self.is_canonical:
            return None
        mu = np.maximum(np.exp(indices[0]), TINY)
        mean = -mu / np.expm1(-mu)
        return mean, (mean * (1 - mean * np.exp(-mu)))[None]

    def variance_function(self, mu: Array) -> Array:
        return mu

    def variance_slope(self, mu: Array) -> Array:
        return np.ones_like(mu)

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        from scipy.special import kl_div

        return 2 * kl_div(y, np.maximum(mu, TINY))

    def log_density(self, y: Array, **known: Array) -> RowDensity:
        if not self.is_canonical:
            return super().log_density(y, **known)
        exposure = known["exposure"]
        # From the saturated model, so that huge counts keep their digits.
        log_rate, has_exposure = np.log(np.where(y > 0, y, 1) / exposure), np.any(exposure != 1)
        saturated = self.logpdf(y, y / exposure, exposure)

        def density(eta: Array) -> RowDerivatives:
            mu, value = np.exp(eta), eta - log_rate
            if has_exposure:
                mu *= exposure
            score = y - mu
            value *= y
            value += score
            value += saturated
            return of_one_index((value, score, np.negative(mu, out=mu)))

        return density

    def score(self, y: Array, **known: Array) -> RowScore | None:
        if not self.is_canonical or np.any(known["exposure"] != 1):
            return None
        return lambda eta: [np.subtract(y, np.exp(eta, out=eta), out=eta)]

    def log_tail(self, y: Array, upper: bool, **known: Array) -> RowDensity:
        return count_tail(self, y, upper, known)
