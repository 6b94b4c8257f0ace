"""The distributions of a time whose log is a location plus sigma times a standard error term."""

from __future__ import annotations

from functools import partial

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import POSITIVE, Distribution, MeanAndSlopes, Start
from modelavg.distributions.derivatives import (
    RowDensity,
    RowDerivatives,
    location_scale,
    of_one_index,
    slopes_by_differences,
)
from modelavg.distributions.links import CDFLink, CLogLog, Log, Logit, Probit

_ONE = np.ones(())  # the sigma of a distribution that has none


class LogLocationScale(Distribution):
    """log Y = log(scale) + sigma × e. A subclass gives the `error` e, and the moments of exp(e)."""

    parameters = {"scale": Log(), "sigma": Log()}
    support, ratio = POSITIVE, "time ratio"
    error: CDFLink

    def moment(self, power: Array) -> Array:
        """E[exp(power × e)]."""
        raise NotImplementedError

    def logpdf(self, y: Array, scale: Array, sigma: Array = _ONE) -> Array:
        return self.error.log_pdf(_standardised(y, scale, sigma))[0] - np.log(sigma * y)

    def logcdf(self, y: Array, scale: Array, sigma: Array = _ONE) -> Array:
        return self.error.log_cdf(_standardised(y, scale, sigma))[0]

    def logsf(self, y: Array, **values: Array) -> Array:
        return self.error.log_sf(_standardised(y, values["scale"], values.get("sigma", _ONE)))[0]

    def mean(self, **values: Array) -> Array:
        return values["scale"] * self.moment(values.get("sigma", _ONE))

    def mean_function(self, indices: Array) -> MeanAndSlopes:
        """Sigma is one number a model, so its moments are worked out once, not for each row."""
        if self.has_plain_mean or (indices[1] != indices[1, ..., :1]).any():
            return super().mean_function(indices)
        moment, (slope,) = slopes_by_differences(
            lambda log_sigma: self.moment(np.exp(log_sigma)), [indices[1, ..., :1]], [1.0]
        )
        scale = np.exp(indices[0])
        return scale * moment, np.array([scale * moment, scale * slope])

    def variance(self, scale: Array, sigma: Array = _ONE) -> Array:
        square = self.moment(2 * sigma)
        with np.errstate(invalid="ignore"):
            return scale**2 * np.where(np.isinf(square), np.inf, square - self.moment(sigma) ** 2)

    def centre_and_spread(self, **values: Array) -> tuple[Array, Array]:
        return values["scale"], values["scale"] * values.get("sigma", _ONE)

    def rvs(self, rng: np.random.Generator, **values: Array) -> Array:
        scale, sigma = np.broadcast_arrays(values["scale"], values.get("sigma", _ONE))
        return scale * np.exp(sigma * self.error(rng.random(scale.shape)))

    def start(self, y: Array, weight: Array, offset: Array, **known: Array) -> Start:
        return Start({"scale": y, "sigma": np.std(np.log(y) - offset) + 0.1})

    def log_density(self, y: Array, **known: Array) -> RowDensity:
        log_y = np.log(y)

        def density(eta: Array, log_sigma: Array) -> RowDerivatives:
            of_log = location_scale(self.error.log_pdf, log_y, eta, log_sigma, is_density=True)
            return of_log._replace(value=of_log.value - log_y)

        return density

    def log_tail(self, y: Array, upper: bool, **known: Array) -> RowDensity:
        tail = self.error.log_sf if upper else self.error.log_cdf
        return partial(location_scale, tail, np.log(y), is_density=False)


def _standardised(y: Array, scale: Array, sigma: Array) -> Array:
    return (np.log(y) - np.log(scale)) / sigma


class WeibullDistribution(LogLocationScale):
    """Its shape is 1 / sigma."""

    error = CLogLog()

    def moment(self, power: Array) -> Array:
        from scipy.special import gamma

        return gamma(1 + power)


class ExponentialDistribution(WeibullDistribution):
    """The Weibull with a sigma of 1, whose scale is its mean."""

    parameters = {"scale": Log()}
    has_plain_mean = True

    def log_density(self, y: Array, **known: Array) -> RowDensity:
        def density(eta: Array) -> RowDerivatives:
            hazard = y * np.exp(-eta)
            return of_one_index((-eta - hazard, hazard - 1, -hazard))

        return density

    def log_tail(self, y: Array, upper: bool, **known: Array) -> RowDensity:
        weibull = super().log_tail(y, upper)

        def tail(eta: Array) -> RowDerivatives:
            value, first, second = weibull(eta, 0.0)
            return of_one_index((value, first[0], second[0, 0]))

        return tail


class LognormalDistribution(LogLocationScale):
    error = Probit()

    def moment(self, power: Array) -> Array:
        return np.exp(power**2 / 2)


class LoglogisticDistribution(LogLocationScale):
    """It has no mean unless sigma is below 1, and no variance unless it is below 1/2."""

    error = Logit()

    def moment(self, power: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.where(power < 1, 1 / np.sinc(power), np.inf)
