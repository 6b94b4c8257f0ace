"""The distributions of generalised linear models, which a variance function defines."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import Distribution, Frozen, Start
from modelavg.distributions.derivatives import RowDensity, RowDerivatives
from modelavg.distributions.links import Link, Log

TINY = 1e-300


@dataclass(frozen=True)
class ExponentialFamily(Distribution, ABC):
    """Var(y) = dispersion × V(mu). The dispersion is 1 unless the family has a `scale`."""

    mean_link: Link = Log()
    #: statsmodels' name for the family.
    name: ClassVar[str]
    #: The parameter that sets the dispersion, and the power of it that the dispersion is.
    scale: ClassVar[tuple[str, int] | None] = None

    @property
    def parameters(self) -> Mapping[str, Link]:  # type: ignore[override]
        return {"mu": self.mean_link, **({self.scale[0]: Log()} if self.scale else {})}

    @property
    def title(self) -> str:
        return f"{self.name}, {self.link.name}"

    @property
    def is_canonical(self) -> bool:
        """Whether the observed information is the expected."""
        return False

    @abstractmethod
    def variance_function(self, mu: Array) -> Array: ...

    @abstractmethod
    def variance_slope(self, mu: Array) -> Array:
        """V'(mu)."""

    @abstractmethod
    def unit_deviance(self, y: Array, mu: Array) -> Array:
        """For a count, `y` is the proportion or rate."""

    def profile_loglike(self, y: Array, weight: Array, deviance: Array, frequency: Array) -> Array:
        """For a family with a `scale`: the log-likelihood at its maximum over that, by deviance.

        Row i has the dispersion over `weight[i]`, and stands for `frequency[i]` rows.
        """
        raise NotImplementedError

    def least_deviance(self, y: Array, weight: Array) -> float:
        """A deviance below this is the rounding error of `y`, so that exact fits tie."""
        return float(1e-26 * (y**2 / self.variance_function(y)) @ weight)

    def centre_and_spread(self, **values: Array) -> tuple[Array, Array]:
        return self.mean(**values), np.sqrt(self.variance(**values))

    def dispersed(self, dispersion: Array, /, **values: Array) -> Frozen:
        """Without a value for the `scale`, the dispersion is the whole of it."""
        assert self.scale is not None
        name, power = self.scale
        return self.at(**values | {name: values.get(name, 1.0) * dispersion ** (1 / power)})

    def start(self, y: Array, weight: Array, offset: Array, **known: Array) -> Start:
        """The first step of iteratively reweighted least squares, nearly."""
        size = known[self.size] if self.size else 1.0
        centre = (weight @ y) / np.sum(weight * size)
        mu = (y / size + (centre or 0.25)) / 2
        trust = size * self.link.inverse_deriv(self.link(mu)) ** 2 / self.variance_function(mu)
        values = {"mu": mu}
        if self.scale:
            dispersion = np.average((y - centre) ** 2, weights=weight)
            dispersion /= self.variance_function(np.array(centre))
            values[self.scale[0]] = dispersion ** (1 / self.scale[1])
        return Start(values, trust)

    def quasi_density(self, y: Array) -> RowDensity:
        """Minus half the unit deviance, in the mean's index alone."""
        link, (low, high) = self.link, self.bounds

        def density(eta: Array) -> RowDerivatives:
            mu, slope = link.inverse_and_deriv(eta)
            invalid = (mu < low) | (mu > high)
            if link.name == "sqrt":  # the square's other branch holds mirror images of the optimum
                invalid |= (eta <= 0) & (y > 0)
            variance = np.maximum(self.variance_function(mu), TINY)
            ratio, resid = slope / variance, y - mu
            bend = link.inverse_deriv2(eta) / variance - ratio**2 * self.variance_slope(mu)
            value = np.where(invalid, np.nan, self.unit_deviance(y, mu) / -2)
            bend = np.where(resid == 0, 0.0, resid * bend)
            return RowDerivatives(value, [resid * ratio], {(0, 0): bend - slope * ratio})

        return density

    def log_density(self, y: Array, **known: Array) -> RowDensity:
        if self.size is None:
            return super().log_density(y, **known)
        size = known[self.size]
        quasi, saturated = self.quasi_density(y / size), self.logpdf(y, mu=y / size, **known)

        def density(eta: Array) -> RowDerivatives:
            rows = quasi(eta).mapped(lambda values: values * size)
            return rows._replace(value=rows.value + saturated)

        return density
