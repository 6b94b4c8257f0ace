"""Links between a parameter and its linear predictor, under statsmodels' names.

Ours keep their digits far into the tails, where separated fits go, and cost nothing to import.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from modelavg._typing import Array

#: A function's values and its first two derivatives.
Curve = tuple[Array, Array, Array]


class Link(ABC):
    """η = g(parameter)."""

    #: The least η. An estimate may rest there, as a negative binomial's alpha does at 0.
    lower = -np.inf
    #: Whether η changes with the response's units, as it does under a power.
    has_units = False
    #: Whether the inverse turns back or changes sign below 0.
    is_positive = False
    #: How much farther η must go than under the logit, before the inverse is at its limit.
    reach = 1.0
    #: Just short of the inverse's limits, at which a density is apt to compute 0 × log 0.
    interior = (-np.inf, np.inf)

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @abstractmethod
    def __call__(self, mean: Array) -> Array: ...

    @abstractmethod
    def inverse(self, linear: Array) -> Array: ...

    @abstractmethod
    def inverse_deriv(self, linear: Array) -> Array: ...

    @abstractmethod
    def inverse_deriv2(self, linear: Array) -> Array: ...

    def deriv(self, mean: Array) -> Array:
        return 1 / self.inverse_deriv(self(mean))

    def inverse_and_deriv(self, linear: Array) -> tuple[Array, Array]:
        return self.inverse(linear), self.inverse_deriv(linear)

    def bounded_inverse(self, linear: Array, bounds: tuple[float, float]) -> Array:
        """The inverse, kept within the range of the mean."""
        if self.is_positive and bounds[0] == 0:
            linear = np.maximum(linear, 0.0)
        with np.errstate(all="ignore"):
            return np.clip(self.inverse(linear), *bounds)


@dataclass(frozen=True)
class Identity(Link):
    lower: float = -np.inf
    has_units: bool = True

    def __call__(self, mean: Array) -> Array:
        return mean

    def inverse(self, linear: Array) -> Array:
        return linear

    def inverse_deriv(self, linear: Array) -> Array:
        return np.ones_like(linear)

    def inverse_deriv2(self, linear: Array) -> Array:
        return np.zeros_like(linear)


@dataclass(frozen=True)
class Log(Link):
    interior = (1e-300, 1e300)

    def __call__(self, mean: Array) -> Array:
        return np.log(mean)

    def inverse(self, linear: Array) -> Array:
        return np.exp(linear)

    inverse_deriv = inverse_deriv2 = inverse

    def inverse_and_deriv(self, linear: Array) -> tuple[Array, Array]:
        mean = np.exp(linear)
        return mean, mean


class CDFLink(Link):
    """The quantile function of a latent error, whose distribution function F is the inverse."""

    interior = (1e-300, 1 - 2.0**-53)

    def complement(self, linear: Array) -> Array:
        """1 − F."""
        return self.inverse(-linear)

    @abstractmethod
    def log_pdf(self, x: Array) -> Curve: ...

    @abstractmethod
    def log_cdf(self, x: Array) -> Curve: ...

    def log_sf(self, x: Array) -> Curve:
        value, slope, curvature = self.log_cdf(-x)
        return value, -slope, curvature

    def inverse_deriv(self, linear: Array) -> Array:
        return np.exp(self.log_pdf(np.clip(linear, -1e100, 1e100))[0])

    def inverse_deriv2(self, linear: Array) -> Array:
        value, slope, _ = self.log_pdf(np.clip(linear, -1e100, 1e100))
        return np.exp(value) * slope

    def latent(self, x: Array) -> tuple[Array, Array, Array, Array]:
        """F, 1 − F, the density and its slope."""
        value, slope, _ = self.log_pdf(x)
        pdf = np.exp(value)
        return self.inverse(x), self.complement(x), pdf, pdf * slope


def logistic_parts(x: Array) -> tuple[Array, Array, Array]:
    """log(1 + exp(x)), expit(x) and expit(−x), each precise in both tails."""
    odds = np.exp(np.minimum(x, 700.0))
    complement = 1 / (1 + odds)
    return np.maximum(np.log1p(odds), x), odds * complement, complement


@dataclass(frozen=True)
class Logit(CDFLink):
    def __call__(self, mean: Array) -> Array:
        return np.log(mean) - np.log1p(-mean)

    def inverse(self, linear: Array) -> Array:
        mean = np.asarray(np.exp(-linear))  # in place from here, which is twice as fast
        mean += 1
        return np.reciprocal(mean, out=mean)

    def inverse_and_deriv(self, linear: Array) -> tuple[Array, Array]:
        mean = self.inverse(linear)
        slope = 1 - mean
        slope *= mean
        return mean, slope

    def log_pdf(self, x: Array) -> Curve:
        softplus, cdf, sf = logistic_parts(x)
        return x - 2 * softplus, sf - cdf, -2 * cdf * sf

    def log_cdf(self, x: Array) -> Curve:
        softplus, sf, cdf = logistic_parts(-x)
        return -softplus, sf, -cdf * sf

    def latent(self, x: Array) -> tuple[Array, Array, Array, Array]:
        odds = np.exp(np.minimum(x, 700.0))
        sf = 1 / (1 + odds)
        cdf = odds * sf
        pdf = cdf * sf
        return cdf, sf, pdf, pdf * (sf - cdf)


@dataclass(frozen=True)
class Probit(CDFLink):
    def __call__(self, mean: Array) -> Array:
        from scipy.special import ndtri

        return ndtri(mean)

    def inverse(self, linear: Array) -> Array:
        from scipy.special import ndtr

        return ndtr(linear)

    def log_pdf(self, x: Array) -> Curve:
        return -(x * x + np.log(2 * np.pi)) / 2, -x, np.full_like(x, -1.0)

    def log_cdf(self, x: Array) -> Curve:
        from scipy.special import erfcx

        # Mills' ratio gives both tails from one special function, and never underflows.
        mills, log_pdf = np.sqrt(np.pi / 2) * erfcx(abs(x) / np.sqrt(2)), self.log_pdf(x)[0]
        pdf = np.exp(log_pdf)
        tail, is_lower = pdf * mills, x < 0
        value = np.where(is_lower, log_pdf + np.log(mills), np.log1p(-tail))
        slope = np.where(is_lower, 1 / mills, pdf / (1 - tail))
        return value, slope, -slope * (x + slope)

    def latent(self, x: Array) -> tuple[Array, Array, Array, Array]:
        tail, pdf = self.inverse(-abs(x)), np.exp(-0.5 * x * x) / np.sqrt(2 * np.pi)
        return np.where(x < 0, tail, 1 - tail), np.where(x < 0, 1 - tail, tail), pdf, -x * pdf


@dataclass(frozen=True)
class CLogLog(CDFLink):
    """The error is the least extreme value: the log of an exponential variable."""

    def __call__(self, mean: Array) -> Array:
        return np.log(-np.log1p(-mean))

    def inverse(self, linear: Array) -> Array:
        return -np.expm1(-np.exp(np.minimum(linear, 700.0)))

    def complement(self, linear: Array) -> Array:
        return np.exp(-np.exp(np.minimum(linear, 700.0)))

    def log_pdf(self, x: Array) -> Curve:
        hazard = np.exp(np.minimum(x, 700.0))
        return x - hazard, 1 - hazard, -hazard

    def log_cdf(self, x: Array) -> Curve:
        hazard = np.exp(np.clip(x, -700.0, 700.0))
        cdf = -np.expm1(-hazard)
        slope = hazard * np.exp(-hazard) / cdf
        return np.log(cdf) + np.minimum(x + 700, 0), slope, slope * (1 - hazard - slope)

    def log_sf(self, x: Array) -> Curve:
        hazard = np.exp(np.minimum(x, 700.0))
        return -hazard, -hazard, -hazard


@dataclass(frozen=True)
class StatsmodelsLink(Link):
    """Any other link that statsmodels has, or that a user has derived from theirs."""

    link: Any
    reach = 1e4  # the Cauchy's tails

    def __post_init__(self) -> None:
        for name in ("has_units", "is_positive"):
            object.__setattr__(self, name, hasattr(self.link, "power"))

    @property
    def name(self) -> str:
        return type(self.link).__name__.lower()

    def __call__(self, mean: Array) -> Array:
        return self.link(mean)

    def inverse(self, linear: Array) -> Array:
        return self.link.inverse(linear)

    def inverse_deriv(self, linear: Array) -> Array:
        return self.link.inverse_deriv(linear)

    def inverse_deriv2(self, linear: Array) -> Array:
        # statsmodels' own goes through the mean, which it clips.
        step = 1e-5 * np.maximum(abs(linear), 1e-300 if self.has_units else 1.0)
        return (self.inverse_deriv(linear + step) - self.inverse_deriv(linear - step)) / (2 * step)


@dataclass(frozen=True)
class LogLog(CDFLink):
    """The mirror image of `CLogLog`."""

    def __call__(self, mean: Array) -> Array:
        return -np.log(-np.log(mean))

    def inverse(self, linear: Array) -> Array:
        return CLogLog().complement(-linear)

    def complement(self, linear: Array) -> Array:
        return CLogLog().inverse(-linear)

    def log_pdf(self, x: Array) -> Curve:
        return _mirrored(CLogLog().log_pdf(-x))

    def log_cdf(self, x: Array) -> Curve:
        return _mirrored(CLogLog().log_sf(-x))

    def log_sf(self, x: Array) -> Curve:
        return _mirrored(CLogLog().log_cdf(-x))


def _mirrored(curve: Curve) -> Curve:
    return curve[0], -curve[1], curve[2]


LINKS: dict[str, Link] = {
    link.name: link for link in (Identity(), Log(), Logit(), Probit(), CLogLog(), LogLog())
}


def as_link(link: Any) -> Link:
    """Our link for one of ours or of statsmodels."""
    if isinstance(link, Link):
        return link
    # By the exact class, since statsmodels derives its probit and others from its logit.
    return LINKS.get(type(link).__name__.lower()) or StatsmodelsLink(link)
