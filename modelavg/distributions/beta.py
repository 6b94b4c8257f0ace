"""The beta distribution."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import Distribution, Start, Support
from modelavg.distributions.derivatives import RowDensity, RowDerivatives
from modelavg.distributions.links import Link, Log, Logit


@dataclass(frozen=True)
class BetaDistribution(Distribution):
    """A proportion strictly between 0 and 1, with mean mu and precision phi."""

    mean_link: Link = Logit()
    support = Support(0.0, 1.0)

    @property
    def parameters(self) -> Mapping[str, Link]:  # type: ignore[override]
        return {"mu": self.mean_link, "phi": Log()}

    @property
    def title(self) -> str:
        return f"Beta, {self.link.name}"

    def logpdf(self, y: Array, mu: Array, phi: Array) -> Array:
        from scipy.special import gammaln

        a, b = mu * phi, (1 - mu) * phi
        log_beta = gammaln(a) + gammaln(b) - gammaln(phi)
        return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - log_beta

    def logcdf(self, y: Array, mu: Array, phi: Array) -> Array:
        from scipy.special import betainc

        return np.log(betainc(mu * phi, (1 - mu) * phi, y))

    def variance(self, mu: Array, phi: Array) -> Array:
        return mu * (1 - mu) / (1 + phi)

    def start(self, y: Array, weight: Array, offset: Array, **known: Array) -> Start:
        return Start({"mu": (y + np.average(y, weights=weight)) / 2, "phi": 1.0})

    def rvs(self, rng: np.random.Generator, **values: Array) -> Array:
        return rng.beta(values["mu"] * values["phi"], (1 - values["mu"]) * values["phi"])

    def log_density(self, y: Array, **known: Array) -> RowDensity:
        """The derivatives are those of Ferrari and Cribari-Neto (2004)."""
        from scipy.special import digamma

        log_y, log_rest = np.log(y), np.log1p(-y)

        def density(eta: Array, log_phi: Array) -> RowDerivatives:
            (mu, slope), phi = self.link.inverse_and_deriv(eta), np.exp(log_phi)
            mu = np.clip(mu, *self.link.interior)
            a, b = mu * phi, (1 - mu) * phi
            by_a, by_b = log_y - digamma(a), log_rest - digamma(b)
            # Each is a trigamma function times its argument, which cannot overflow.
            bend_a, bend_b, bend_phi = map(_scaled_trigamma, (a, b, phi))
            by_mu, by_phi = phi * (by_a - by_b), a * by_a + b * by_b + phi * digamma(phi)
            by_mu2 = -phi * (bend_a * (slope / mu) + bend_b * (slope / (1 - mu))) * slope
            second = {
                (0, 0): by_mu2 + by_mu * self.link.inverse_deriv2(eta),
                (0, 1): (by_mu - phi * (bend_a - bend_b)) * slope,
                (1, 1): by_phi - a * bend_a - b * bend_b + phi * bend_phi,
            }
            return RowDerivatives(self.logpdf(y, mu, phi), [by_mu * slope, by_phi], second)

        return density


def _scaled_trigamma(x: Array) -> Array:
    """x ψ'(x), to ten digits, by six steps of its recurrence and then its asymptotic series.
    SciPy's `polygamma` would take longer than all the rest of a fit."""
    inverse = 1 / (x + 6)
    series = np.polyval([-691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6], inverse**2)
    total = inverse * (1 + inverse * (0.5 + inverse * series))
    for step in range(1, 6):
        total += 1 / (x + step) ** 2
    return x * total + 1 / x
