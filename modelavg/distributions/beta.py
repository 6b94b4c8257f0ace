"""The beta distribution."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import Distribution, Start, Support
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
