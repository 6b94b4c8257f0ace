"""The beta distribution."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import Distribution, Start, Support
from modelavg.distributions.derivatives import RowDensity, RowDerivatives
from modelavg.distributions.links import CDFLink, Curve, Link, Log, Logit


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
        """Through the logs of the shapes, mu phi and (1 − mu) phi, which keep their digits in a
        row whose mean rounds to 0 or 1."""
        from scipy.special import digamma, gammaln

        link, log_y, log_rest = self.link, np.log(y), np.log1p(-y)
        if not isinstance(link, CDFLink):
            return super().log_density(y, **known)

        def density(eta: Array, log_phi: Array) -> RowDerivatives:
            phi = np.exp(log_phi)
            value, by_phi = gammaln(phi) - log_y - log_rest, phi * digamma(phi)
            by_phi2 = by_phi + 1 + phi**2 * _trigamma_of_next(phi)
            by_eta = by_eta2 = cross = np.zeros(())
            sides = (link.log_cdf(eta), log_y), (link.log_sf(eta), log_rest)
            for (log_share, slope, curvature), log_outcome in sides:
                part, first, second = _shape_part(log_share + log_phi, log_outcome)
                value, by_phi, by_phi2 = value + part, by_phi + first, by_phi2 + second
                by_eta, cross = by_eta + first * slope, cross + second * slope
                by_eta2 = by_eta2 + second * slope**2 + first * curvature
            pairs = {(0, 0): by_eta2, (0, 1): cross, (1, 1): by_phi2}
            return RowDerivatives(value, [by_eta, by_phi], pairs)

        return density


def _shape_part(log_shape: Array, log_outcome: Array) -> Curve:
    """a log y − log Γ(a), and its derivatives in log a."""
    from scipy.special import digamma, gammaln

    shape = np.exp(log_shape)
    gain = shape * (log_outcome - digamma(1 + shape))
    value = shape * log_outcome + log_shape - gammaln(1 + shape)
    return value, gain + 1, gain - shape**2 * _trigamma_of_next(shape)


def _trigamma_of_next(x: Array) -> Array:
    """ψ'(1 + x), to ten digits, by five steps of its recurrence and then its asymptotic series.

    SciPy's `polygamma` would take longer than all the rest of a fit."""
    inverse = 1 / (x + 6)
    series = np.polyval([-691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6], inverse**2)
    total = inverse * (1 + inverse * (0.5 + inverse * series))
    for step in range(1, 6):
        total += 1 / (x + step) ** 2
    return total
