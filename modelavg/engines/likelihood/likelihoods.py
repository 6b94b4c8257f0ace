"""A family's deviance, score and information, for many linear predictors at once."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from modelavg._typing import Array

EPS = float(np.finfo(float).eps)
TINY = 1e-300


class DevianceTerms(NamedTuple):
    """The deviance of each model, and each row's score and information in eta per unit weight."""

    deviance: Array
    score: Array
    information: Array
    mu: Array
    variance: Array


def is_a(instance: Any, *names: str) -> bool:
    """`isinstance` by class name, which spares the slow import of statsmodels."""
    return any(base.__name__ in names for base in type(instance).__mro__)


def link_name(family: Any) -> str:
    # The exact class: statsmodels derives probit and others from its logit.
    return type(family.link).__name__.lower()


def inverse_link(link: Any, linear: Array) -> Array:
    """A statsmodels link's inverse. The logit's is worked in place, which is twice as fast."""
    if type(link).__name__.lower() != "logit":
        return link.inverse(linear)
    mean = np.negative(linear)
    np.exp(mean, out=mean)
    mean += 1
    return np.reciprocal(mean, out=mean)


def inverse_link_slope(link: Any, linear: Array, mean: Array) -> Array:
    """The slope of that inverse. The canonical links have it from the `mean`."""
    if (name := type(link).__name__.lower()) != "logit":
        return mean if name == "log" else link.inverse_deriv(linear)
    slope = 1 - mean
    slope *= mean
    return slope


class Likelihood:
    """Any family and link, through statsmodels' own methods."""

    canonical = False

    def __init__(self, family: Any, y: Array, weight: Array) -> None:
        self.family, self.y, self.weight = family, y, weight

    def link(self, mu: Array) -> Array:
        # statsmodels' log stops at 2e-16, whatever the units of the response.
        is_log = link_name(self.family) == "log"
        return np.log(np.maximum(mu, TINY)) if is_log else self.family.link(mu)

    def variance(self, mu: Array) -> Array:
        return self.family.variance(mu)

    def _unit_deviance(self, mu: Array) -> Array:
        return self.family.resid_dev(self.y, mu) ** 2

    def at(self, eta: Array) -> DevianceTerms:
        mu, slope = self.family.link.inverse(eta), self.family.link.inverse_deriv(eta)
        deviance = self._unit_deviance(mu) @ self.weight
        if not is_a(self.family, "Gaussian"):
            deviance[~(mu.min(axis=1) > 0)] = np.inf
        if getattr(self.family.link, "power", None) == 0.5:
            # The square's other branch holds mirror images of the optimum.
            deviance[(eta <= 0) @ (self.y > 0)] = np.inf
        variance = np.maximum(self.variance(mu), TINY)
        ratio = slope / variance
        return DevianceTerms(deviance, (self.y - mu) * ratio, slope * ratio, mu, variance)

    def limit_signs(self) -> Array:
        """+1 or -1 for a row whose fit improves without end as eta goes that way; else 0."""
        y, signs = self.y, np.zeros(len(self.y))
        for sign in (-1.0, 1.0):
            near, limit = self.family.link.inverse(sign * np.array([1.0, np.inf]))
            if near > 0:
                beyond = link_name(self.family) == "log" and sign < 0
                signs[y <= limit if beyond else y == limit] = sign
        return signs

    def observed_information(self, eta: Array, score: Array) -> Array:
        """By a finite difference. Its error affects the rate of convergence, not the estimates."""
        h = 1e-7 * (np.abs(eta) + 1e-3 * np.abs(eta).mean(axis=1, keepdims=True))
        return (score - self.at(eta + h).score) / h


class _Binomial(Likelihood):
    """Keeps 1 - mu accurate, and ignores the trials that a used family object remembers."""

    def __init__(self, family: Any, y: Array, weight: Array) -> None:
        from scipy.special import xlogy

        super().__init__(family, y, weight)
        self.successes, self.failures = weight * y, weight * (1 - y)
        self.saturated = np.sum(xlogy(self.successes, y) + xlogy(self.failures, 1 - y))

    def variance(self, mu: Array) -> Array:
        return mu * (1 - mu)

    def at(self, eta: Array) -> DevianceTerms:
        mu, complement, slope = self._inverse_link(eta)
        valid = np.minimum(mu, complement).min(axis=1) >= 0
        mu, complement = np.maximum(mu, TINY), np.maximum(complement, TINY)
        llf = np.log(mu) @ self.successes + np.log(complement) @ self.failures
        # Where the floor hides a row's misfit, the deviance would be too good.
        valid &= (mu == TINY) @ self.successes + (complement == TINY) @ self.failures == 0
        deviance = np.where(valid, 2 * (self.saturated - llf), np.inf)
        variance = mu * complement
        ratio = slope / variance
        score = (self.y * complement - (1 - self.y) * mu) * ratio
        return DevianceTerms(deviance, score, slope * ratio, mu, variance)

    def _inverse_link(self, eta: Array) -> tuple[Array, Array, Array]:
        """mu, 1 - mu and d mu / d eta."""
        from scipy.special import ndtr

        name, link = link_name(self.family), self.family.link
        if name == "probit":
            return ndtr(eta), ndtr(-eta), np.exp(-eta * eta / 2) / np.sqrt(2 * np.pi)
        if name in ("cloglog", "loglog"):
            hazard = np.exp(np.minimum(eta if name == "cloglog" else -eta, 700))
            event, survival = -np.expm1(-hazard), np.exp(-hazard)
            mu, complement = (event, survival) if name == "cloglog" else (survival, event)
            return mu, complement, hazard * survival
        mu = link.inverse(eta)
        return mu, 1 - mu, link.inverse_deriv(eta)


class _Logit(_Binomial):
    canonical = True

    def at(self, eta: Array) -> DevianceTerms:
        minus_llf = eta @ self.failures
        odds = np.negative(eta)
        largest = max(odds.max(), -odds.min())
        if not largest <= 300:
            minus_llf += np.maximum(odds - 300, 0) @ self.weight
            np.clip(odds, -300, 300, out=odds)
        np.exp(odds, out=odds)
        work = odds + 1
        mu = 1 / work
        if largest < 80 and np.all(self.weight == 1):
            minus_llf += _sum_of_logs(work)
        else:
            minus_llf += np.log(work, out=work) @ self.weight
        odds *= mu
        variance = np.multiply(odds, mu, out=odds)
        score = np.subtract(self.y, mu, out=work)
        return DevianceTerms(2 * (self.saturated + minus_llf), score, variance, mu, variance)


def _sum_of_logs(values: Array) -> Array:
    """Each row's sum of logs, with one logarithm for every eight values (each at most e^88)."""
    whole = values.shape[1] // 8
    products = values[:, : 8 * whole].reshape(len(values), 8, whole).prod(axis=1)
    return np.log(products).sum(axis=1) + np.log(values[:, 8 * whole :]).sum(axis=1)


class _LogPoisson(Likelihood):
    canonical = True

    def __init__(self, family: Any, y: Array, weight: Array) -> None:
        super().__init__(family, y, weight)
        self.log_y = np.log(np.where(y > 0, y, 1))

    def at(self, eta: Array) -> DevianceTerms:
        mu = np.maximum(np.exp(eta), TINY)
        score = self.y - mu
        deviance = 2 * ((self.log_y - eta) @ (self.weight * self.y) - score @ self.weight)
        return DevianceTerms(deviance, score, mu, mu, mu)


class _Gamma(Likelihood):
    """statsmodels clips y / mu at 2e-16, which a shape below 0.1 goes past."""

    def _unit_deviance(self, mu: Array) -> Array:
        ratio = self.y / mu
        return 2 * (ratio - 1 - np.log(ratio))


def likelihood_of(family: Any, y: Array, weight: Array) -> Likelihood:
    """The fastest likelihood that suits a statsmodels family and its link."""
    if is_a(family, "Binomial"):
        return (_Logit if link_name(family) == "logit" else _Binomial)(family, y, weight)
    if is_a(family, "Poisson") and link_name(family) == "log":
        return _LogPoisson(family, y, weight)
    return (_Gamma if is_a(family, "Gamma") else Likelihood)(family, y, weight)


def profile_loglike(
    family: Any, y: Array, weight: Array, deviance: Array, frequency: Array | None = None
) -> Array:
    """The log-likelihood at its maximum over the scale, for each deviance.

    `family` is Gaussian, gamma or inverse Gaussian, and row i has the scale over `weight[i]`.
    A deviance below the rounding error of `y` is raised to it, so that exact fits tie.
    """
    frequency = np.ones(len(y)) if frequency is None else frequency
    deviance = np.maximum(deviance, 1e-26 * (y**2 / family.variance(y)) @ weight)
    if is_a(family, "Gamma"):
        return _gamma_profile(weight, frequency, deviance) - np.log(y) @ frequency
    n, constant = frequency.sum(), np.log(weight) @ frequency
    if is_a(family, "InverseGaussian"):
        constant -= 3 * np.log(y) @ frequency
    return (constant - n * (np.log(2 * np.pi * deviance / n) + 1)) / 2


def _gamma_profile(weight: Array, frequency: Array, deviance: Array) -> Array:
    """The maximum over v of the sum of g(v w) - v deviance / 2, where g(a) = log(a^a / e^a Γ(a)).

    The sum of w g'(v w) is convex and nearly linear in 1 / v, so Newton's method runs on that.
    """
    weights, which = np.unique(weight, return_inverse=True)
    counts = np.bincount(which, frequency)
    llf, size = np.empty(len(deviance)), max(1, 2**16 // len(weights))
    for first in range(0, len(deviance), size):
        half = deviance[first : first + size] / 2
        scale = 2 * half / counts.sum()
        for _ in range(50):
            shape = weights / scale[:, None]
            value, slope, curvature = (part @ counts for part in _gamma_constant(shape))
            step = (half / scale - slope) / curvature
            if not (np.abs(step) > 1e-7).any():  # the error in the maximum is its square
                break
            scale *= 1 + step
        llf[first : first + size] = value - half / scale
    return llf


def _gamma_constant(a: Array) -> tuple[Array, Array, Array]:
    """g(a), a g'(a) and -a² g''(a). For large a the terms cancel, and Stirling's series is used."""
    from scipy.special import digamma, gammaln, polygamma

    u = 1 / np.maximum(a, 100)
    value = np.log(a / (2 * np.pi)) / 2 - u / 12 + u**3 / 360 - u**5 / 1260
    slope, curvature = 1 / 2 + u / 12 - u**3 / 120 + u**5 / 252, 1 / 2 + u / 6
    small = a < 100
    a = a[small]
    value[small] = a * np.log(a) - a - gammaln(a)
    slope[small], curvature[small] = a * (np.log(a) - digamma(a)), a * (a * polygamma(1, a) - 1)
    return value, slope, curvature
