"""The binomial log density by row, with its first two derivatives, precise far into both tails."""

from __future__ import annotations

import numpy as np
from scipy.special import gammaln, log_ndtr

from modelavg._typing import Array
from modelavg.engines.likelihood.linear_indices import RowDerivatives

#: A log probability and its first two derivatives in eta.
_Derivatives = tuple[Array, Array, Array]


def _logit(eta: Array) -> tuple[_Derivatives, _Derivatives]:
    odds = np.exp(np.minimum(-eta, 700.0))
    mu, log_mu = 1 / (1 + odds), np.minimum(-np.log1p(odds), eta)
    rest = odds * mu
    curvature = -mu * rest
    return (log_mu, rest, curvature), (log_mu - eta, -mu, curvature)


def _probit(eta: Array) -> tuple[_Derivatives, _Derivatives]:
    log_pdf = -(eta * eta + np.log(2 * np.pi)) / 2
    log_mu, log_rest = log_ndtr(eta), log_ndtr(-eta)
    up, down = np.exp(log_pdf - log_mu), -np.exp(log_pdf - log_rest)
    return (log_mu, up, -up * (eta + up)), (log_rest, down, -down * (eta + down))


def _cloglog(eta: Array) -> tuple[_Derivatives, _Derivatives]:
    hazard = np.exp(np.maximum(eta, -700.0))
    mu = -np.expm1(-hazard)
    slope = hazard * np.exp(-hazard) / mu
    return (np.log(mu), slope, slope * (1 - hazard - slope)), (-hazard, -hazard, -hazard)


#: For each link, the log probabilities of a success and of a failure.
BINOMIAL_LINKS = {"logit": _logit, "probit": _probit, "cloglog": _cloglog}


class BinomialDensity:
    """log C(m, y) + y log(mu) + (m - y) log(1 - mu), for y successes in m trials."""

    def __init__(self, successes: Array, trials: Array, link: str) -> None:
        self._successes, self._failures, self._link = successes, trials - successes, link
        self._constant = gammaln(trials + 1) - gammaln(successes + 1) - gammaln(self._failures + 1)

    def __call__(self, eta: Array) -> RowDerivatives:
        value, slope, curvature = (
            self._successes * success + self._failures * failure
            for success, failure in zip(*BINOMIAL_LINKS[self._link](eta))
        )
        return RowDerivatives(value + self._constant, [slope], {(0, 0): curvature})
