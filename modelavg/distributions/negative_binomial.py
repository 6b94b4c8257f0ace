"""The negative binomial (NB2), whose variance is mu + alpha mu²."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import (
    COUNTS,
    LARGEST_COUNT,
    Distribution,
    Frozen,
    MeanAndSlopes,
    Start,
)
from modelavg.distributions.derivatives import RowDensity, RowDerivatives, chained
from modelavg.distributions.exponential_family import TINY, ExponentialFamily
from modelavg.distributions.links import Identity, Log

#: Below this the chance of a count above 0 is in proportion to the mean.
_LEAST_LOG_MEAN = -50.0
_SUMMED = 64  # terms of a rising factorial that are summed one by one
_MOST_SUMMED_MEAN = 1e5  # beyond which so many masses could overflow


class NegativeBinomialDistribution(Distribution):
    """Alpha has no link, so that a fit can reach the Poisson at 0 in a step."""

    parameters = {"mu": Log(), "alpha": Identity(lower=0.0)}
    support, ratio, title = COUNTS, "rate ratio", "Negative binomial"

    def logpdf(self, y: Array, mu: Array, alpha: Array) -> Array:
        from scipy.special import betaln, gammaln, xlogy

        y, mu, alpha, wide = _overdispersed(y, mu, alpha)
        result = np.asarray(xlogy(y, mu) - mu - gammaln(y + 1))
        y, size, odds = y[wide], 1 / alpha[wide], (alpha * mu)[wide]
        coefficient = -betaln(size, y + 1) - np.log(size + y)
        result[wide] = coefficient - y * np.log1p(1 / odds) - size * np.log1p(odds)
        return result

    def logcdf(self, y: Array, mu: Array, alpha: Array) -> Array:
        from scipy.special import betainc, pdtr

        y, mu, alpha, wide = _overdispersed(y, mu, alpha)
        few = (y <= _SUMMED) & (y == np.floor(abs(y))) & (mu < _MOST_SUMMED_MEAN)
        if few.all() and y.size:
            return _summed_logcdf(y.ravel(), mu.ravel(), alpha.ravel()).reshape(y.shape)
        logcdf, narrow, wide = np.empty(y.shape), ~wide & ~few, wide & ~few
        logcdf[few] = _summed_logcdf(y[few], mu[few], alpha[few])
        logcdf[narrow] = np.log(pdtr(y[narrow], mu[narrow]))
        y, mu, alpha = y[wide], mu[wide], alpha[wide]
        logcdf[wide] = np.log(betainc(1 / alpha, y + 1, 1 / (1 + alpha * mu)))
        return logcdf

    def logsf(self, y: Array, **values: Array) -> Array:
        from scipy.special import betainc, pdtrc

        y, mu, alpha, wide = _overdispersed(y, **values)
        if not y.any():  # as in a hurdle
            z = np.maximum(np.where(wide, alpha * mu, 0.0), 1e-300)
            return np.log(-np.expm1(-np.where(np.isinf(z), z, mu * (np.log1p(z) / z))))
        tail, odds = np.empty(y.shape), (alpha * mu)[wide]
        tail[~wide] = pdtrc(y[~wide], mu[~wide])
        tail[wide] = betainc(y[wide] + 1, 1 / alpha[wide], odds / (1 + odds))
        return np.log(tail)

    def variance(self, mu: Array, alpha: Array) -> Array:
        return mu * (1 + alpha * mu)

    def rvs(self, rng: np.random.Generator, **values: Array) -> Array:
        _, mu, alpha, wide = _overdispersed(np.zeros(()), **values)
        rate = mu.copy()
        rate[wide] *= rng.gamma(1 / alpha[wide], alpha[wide])
        return np.where(rate < LARGEST_COUNT, rng.poisson(np.minimum(rate, LARGEST_COUNT)), np.inf)

    def dispersed(self, dispersion: Array, /, **values: Array) -> Frozen:
        mu = np.clip(values["mu"], TINY, 1 / TINY)
        alpha = (dispersion - 1) / mu + dispersion * values["alpha"]
        return self.at(mu=mu, alpha=np.maximum(alpha, 0))

    def positive_mean(self, indices: Array) -> MeanAndSlopes:
        """mu / (1 − p), where the chance of a zero has log p = −log(1 + alpha mu) / alpha."""
        mu, alpha = np.maximum(np.exp(indices[0]), TINY), np.maximum(indices[1], 0.0)
        _, q, remainder, _ = _log1p_parts(alpha * mu)
        log_zero = -mu * (q + alpha * mu * remainder)
        mean = -mu / np.expm1(log_zero)
        zeros = mean * np.exp(log_zero)
        return mean, mean * np.array([1 - zeros * q, zeros * mu * remainder])

    def log_density(self, y: Array, **known: Array) -> RowDensity:
        return NegativeBinomialDensity(y)

    def log_tail(self, y: Array, upper: bool, **known: Array) -> RowDensity:
        return count_tail(self, y, upper, known)

    def start(self, y: Array, weight: Array, offset: Array, **known: Array) -> Start:
        expected = np.exp(offset - offset.max())
        expected *= (weight @ y) / (weight @ expected)
        moment = weight @ ((y - expected) ** 2 - y) / (weight @ expected**2)
        return Start({"mu": (y + expected) / 2 + TINY, "alpha": np.clip(moment / 2, 0.01, 2)})

    def second_start(self, y: Array) -> dict[str, float]:
        """A few huge counts can make a second maximum near the Poisson, which fits them closely."""
        return {"alpha": 1.0} if y.max() > 10 * (np.median(y) + 1) else {}


def _overdispersed(y: Array, mu: Array, alpha: Array) -> tuple[Array, ...]:
    """The arrays in one shape, and where the difference from the Poisson exceeds rounding."""
    y, mu, alpha = np.broadcast_arrays(y, mu, alpha)
    return y, mu, alpha, (alpha * np.maximum(mu, 1) > 1e-8) & (mu > 0)


def _summed_logcdf(y: Array, mu: Array, alpha: Array) -> Array:
    """From the masses at 0 to y, each a multiple of the last. For small counts that takes a fifth
    of the time of the incomplete beta function."""
    counts = y.astype(np.uint8)
    order, logcdf = np.argsort(counts, kind="stable"), np.empty(len(y))
    mu, z = mu[order], np.maximum((alpha * mu)[order], 1e-300)
    share, excess, (mass, total) = z / (1 + z), (mu - z) / (1 + z), np.ones((2, len(y)))
    for k, first in enumerate(np.cumsum(np.bincount(counts))[:-1].tolist(), 1):
        mass[first:] *= excess[first:] * (1 / k) + share[first:]
        total[first:] += mass[first:]
    logcdf[order] = np.minimum(np.log(total) - mu * (np.log1p(z) / z), 0.0)
    return logcdf


def count_tail(counts: Distribution, y: Array, upper: bool, known: Any) -> RowDensity:
    """`log_tail`. At 0, as in a hurdle, it follows from the density and needs no differences."""
    if y.any():
        return Distribution.log_tail(counts, y, upper, **known)
    at_zero = counts.log_density(y, **known)

    def above_zero(eta: Array, *others: Array) -> RowDerivatives:
        rows = at_zero(np.maximum(eta, _LEAST_LOG_MEAN), *others)
        odds = 1 / np.expm1(-rows.value)
        tail = chained(rows, (np.log(-np.expm1(rows.value)), -odds, -odds * (1 + odds)))
        return tail._replace(value=tail.value + np.minimum(eta - _LEAST_LOG_MEAN, 0))

    return above_zero if upper else at_zero


@dataclass(frozen=True)
class FixedAlphaDistribution(ExponentialFamily):
    """statsmodels' negative binomial family, whose alpha is given."""

    alpha: float = 1.0
    name, size, support, ratio = "NegativeBinomial", "exposure", COUNTS, "rate ratio"
    known = {"exposure": 1.0}

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        return (f"The negative binomial's alpha is {self.alpha:g}, not estimated.",)

    def _counts(self, mu: Array, exposure: Array) -> Frozen:
        return NegativeBinomialDistribution().at(mu=mu * exposure, alpha=self.alpha / exposure)

    def logpdf(self, y: Array, mu: Array, exposure: Array) -> Array:
        return self._counts(mu, exposure).logpdf(y)

    def logcdf(self, y: Array, mu: Array, exposure: Array) -> Array:
        return np.log(self._counts(mu, exposure).cdf(y))

    def variance(self, mu: Array, exposure: Array) -> Array:
        return exposure * self.variance_function(mu)

    def dispersed(self, dispersion: Array, /, **values: Array) -> Frozen:
        counts = self._counts(**values)
        return counts.distribution.dispersed(dispersion, **counts.values)

    def variance_function(self, mu: Array) -> Array:
        return mu * (1 + self.alpha * mu)

    def variance_slope(self, mu: Array) -> Array:
        return 1 + 2 * self.alpha * mu

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        from scipy.special import rel_entr

        size = 1 / self.alpha
        return 2 * (rel_entr(y, np.maximum(mu, TINY)) - rel_entr(y + size, mu + size))


class NegativeBinomialDensity:
    """The `RowDensity`. ``alpha`` is one number a model, (B, 1, ...). The log density is

        sum_{j < y} log(1 + alpha j) - log y! + y eta - (y + 1 / alpha) log(1 + alpha mu)

    (Lawless 1987), which keeps its precision down to the Poisson at alpha = 0, as differences of
    gamma functions do not.
    """

    def __init__(self, y: Array) -> None:
        from scipy.special import gammaln

        self.y = y
        self._distinct, self._where = np.unique(y, return_inverse=True)
        self._log_factorial = gammaln(self._distinct + 1)

    def __call__(self, eta: Array, alpha: Array) -> RowDerivatives:
        y, mu = self.y, np.exp(eta)
        rising = _log_rising_factorial(self._distinct, alpha.reshape(-1, 1))
        rising[0] -= self._log_factorial
        shape = (3, len(alpha), *(1,) * (eta.ndim - 1 - y.ndim), *y.shape)
        value, by_alpha, by_alpha2 = rising.take(self._where, axis=2).reshape(shape)

        z = alpha * mu
        log1p, q, remainder, remainder_slope = _log1p_parts(z)
        shrunk, by_eta, mu2 = mu * q, (y - mu) * q, mu * mu
        y_shrunk, mu2_remainder = y * shrunk, mu2 * remainder
        cross = -by_eta * shrunk
        return RowDerivatives(
            value + y * (eta - log1p) - shrunk - alpha * mu2_remainder,
            [by_eta, by_alpha - y_shrunk + mu2_remainder],
            {
                (0, 0): alpha * cross - shrunk,
                (0, 1): cross,
                (1, 1): by_alpha2 + y_shrunk * shrunk + mu2 * mu * remainder_slope,
            },
        )


def _log1p_parts(z: Array) -> tuple[Array, Array, Array, Array]:
    """log(1 + z), q = 1 / (1 + z), r = (log(1 + z) - z q) / z^2, and the derivative of r."""
    log1p, q, inverse = np.log1p(z), 1 / (1 + z), 1 / np.maximum(z, 1e-3)
    remainder = (log1p * inverse - q) * inverse
    slope = (q * q - 2 * remainder) * inverse
    small = z < 1e-3
    if small.any():  # the differences cancel there, and Taylor's series takes over
        s = z[small]
        remainder[small] = 1 / 2 - s * (2 / 3 - s * (3 / 4 - s * (4 / 5 - s * 5 / 6)))
        slope[small] = -2 / 3 + s * (3 / 2 - s * (12 / 5 - s * 10 / 3))
    return log1p, q, remainder, slope


def _log_rising_factorial(y: Array, alpha: Array) -> Array:
    """The sum over j < y of log(1 + alpha j), and its two derivatives in alpha: (3, B, len(y))."""
    j = np.arange(min(y.max(initial=0), _SUMMED))
    ratio = j / (1 + alpha * j)
    sums = np.zeros((3, len(alpha), len(j) + 1))
    np.cumsum([np.log1p(alpha * j), ratio, -ratio * ratio], axis=2, out=sums[:, :, 1:])
    total, large = sums[:, :, np.minimum(y, _SUMMED).astype(np.intp)], y > _SUMMED
    if large.any():
        ends = _euler_maclaurin(np.append(_SUMMED, y[large]) - 0.5, alpha)
        total[:, :, large] += ends[:, :, 1:] - ends[:, :, :1]
    return total


def _euler_maclaurin(x: Array, alpha: Array) -> Array:
    """F - f'/24 + 7 f'''/5760, where F' = f = log(1 + alpha x), and its derivatives in alpha.

    Its change from a - 1/2 to b - 1/2 is the sum of f over a <= j < b, to 1e-12 for a >= 64.
    """
    z = alpha * x
    _, q, remainder, slope = _log1p_parts(z)
    c = 7 / 2880
    return np.array(
        [
            x * z * (1 + z) * remainder - alpha * q / 24 + c * (alpha * q) ** 3,
            x**2 * (q - remainder) - q**2 / 24 + 3 * c * alpha**2 * q**4,
            -(x**3) * (q**2 + slope) + x * q**3 / 12 + 6 * c * alpha * q**5 * (1 - z),
        ]
    )
