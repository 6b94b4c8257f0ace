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


class Likelihood:
    """Any family and link, through statsmodels' own methods."""

    canonical = False

    def __init__(self, family: Any, y: Array, weight: Array) -> None:
        self.family, self.y, self.weight = family, y, weight

    def variance(self, mu: Array) -> Array:
        return self.family.variance(mu)

    def at(self, eta: Array) -> DevianceTerms:
        mu, slope = self.family.link.inverse(eta), self.family.link.inverse_deriv(eta)
        deviance = self.family.resid_dev(self.y, mu) ** 2 @ self.weight
        if not is_a(self.family, "Gaussian"):
            deviance[~(mu.min(axis=1) > 0)] = np.inf
        if getattr(self.family.link, "power", None) == 0.5:
            # The square's other branch holds mirror images of the optimum.
            deviance[(eta <= 0) @ (self.y > 0)] = np.inf
        variance = np.maximum(self.variance(mu), TINY)
        ratio = slope / variance
        return DevianceTerms(deviance, (self.y - mu) * ratio, slope * ratio, mu, variance)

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


def likelihood_of(family: Any, y: Array, weight: Array) -> Likelihood:
    """The fastest likelihood that suits a statsmodels family and its link."""
    if is_a(family, "Binomial"):
        return (_Logit if link_name(family) == "logit" else _Binomial)(family, y, weight)
    if is_a(family, "Poisson") and link_name(family) == "log":
        return _LogPoisson(family, y, weight)
    return Likelihood(family, y, weight)
