"""The distribution of one observation under each family, for arrays of parameters.

Unlike SciPy's, these are given by their mean, and stay defined at the ends of its range, where a
separated fit predicts.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from modelavg._typing import Array

#: Above this a float cannot hold every whole number.
LARGEST_COUNT = 2.0**53
#: A beta-binomial tail of more terms than this is taken from a beta distribution, to about 1e-3.
_LONGEST_SUM = 2000


class ResponseDistribution(Protocol):
    """Distributions whose parameters, and the argument `y`, are arrays of one shape.

    `y` is always finite and inside the support. If `discrete`, it is a whole number.
    """

    @property
    def discrete(self) -> bool: ...

    @property
    def support(self) -> tuple[float, Array | float]: ...

    @property
    def mean(self) -> Array: ...

    @property
    def variance(self) -> Array: ...

    def logpdf(self, y: Array) -> Array: ...

    def cdf(self, y: Array) -> Array: ...

    def rvs(self, rng: np.random.Generator) -> Array: ...


@dataclass(frozen=True)
class NormalDistribution:
    """The normal distribution."""

    mean: Array
    variance: Array
    discrete: ClassVar[bool] = False
    support = (-np.inf, np.inf)

    def logpdf(self, y: Array) -> Array:
        return -((y - self.mean) ** 2 / self.variance + np.log(2 * np.pi * self.variance)) / 2

    def cdf(self, y: Array) -> Array:
        from scipy.special import ndtr

        return ndtr((y - self.mean) / np.sqrt(self.variance))

    def rvs(self, rng: np.random.Generator) -> Array:
        return rng.normal(self.mean, np.sqrt(self.variance))


@dataclass(frozen=True)
class GammaDistribution:
    """The gamma distribution with variance dispersion * mean^2."""

    mean: Array
    dispersion: Array
    discrete: ClassVar[bool] = False
    support = (0.0, np.inf)

    @property
    def variance(self) -> Array:
        return self.dispersion * self.mean**2

    def logpdf(self, y: Array) -> Array:
        from scipy.special import gammaln, xlogy

        shape, scale = 1 / self.dispersion, self.mean * self.dispersion
        return xlogy(shape - 1, y) - y / scale - shape * np.log(scale) - gammaln(shape)

    def cdf(self, y: Array) -> Array:
        from scipy.special import gammainc

        return gammainc(1 / self.dispersion, y / (self.mean * self.dispersion))

    def rvs(self, rng: np.random.Generator) -> Array:
        return rng.gamma(1 / self.dispersion, self.mean * self.dispersion)


@dataclass(frozen=True)
class InverseGaussianDistribution:
    """The inverse Gaussian distribution with variance dispersion * mean^3."""

    mean: Array
    dispersion: Array
    discrete: ClassVar[bool] = False
    support = (0.0, np.inf)

    @property
    def variance(self) -> Array:
        return self.dispersion * self.mean**3

    def logpdf(self, y: Array) -> Array:
        deviance = (y / self.mean - 1) ** 2 / (self.dispersion * y)
        density = -(deviance + np.log(2 * np.pi * self.dispersion) + 3 * np.log(y)) / 2
        return np.where(y > 0, density, -np.inf)

    def cdf(self, y: Array) -> Array:
        from scipy.special import erfcx, ndtr

        root = np.sqrt(self.dispersion * y)
        below, above = (y / self.mean - 1) / root, (y / self.mean + 1) / root
        # The second term is exp(2 / (dispersion * mean)) * ndtr(-above), which would overflow.
        return ndtr(below) + np.exp(-(below**2) / 2) * erfcx(above / np.sqrt(2)) / 2

    def rvs(self, rng: np.random.Generator) -> Array:
        # Michael, Schucany and Haas (1976), with the root in a form that a huge mean cannot cancel.
        half = self.dispersion * self.mean * rng.standard_normal(self.mean.shape) ** 2 / 2
        ratio = 1 + half + np.sqrt(half) * np.sqrt(half + 2)
        larger = rng.random(ratio.shape) < 1 / (1 + ratio)
        return np.where(larger, self.mean * ratio, self.mean / ratio)


@dataclass(frozen=True)
class CountDistribution:
    """The negative binomial with variance mean + alpha * mean^2; Poisson where alpha is 0."""

    mean: Array
    alpha: Array
    discrete: ClassVar[bool] = True
    support = (0.0, np.inf)

    @property
    def variance(self) -> Array:
        return self.mean * (1 + self.alpha * self.mean)

    @property
    def _overdispersed(self) -> Array:
        """Where the difference from the Poisson exceeds the rounding error of the formulas."""
        return (self.alpha * np.maximum(self.mean, 1) > 1e-8) & (self.mean > 0)

    def logpdf(self, y: Array) -> Array:
        from scipy.special import betaln, gammaln, xlogy

        result, wide = xlogy(y, self.mean) - self.mean - gammaln(y + 1), self._overdispersed
        y, size, odds = y[wide], 1 / self.alpha[wide], (self.alpha * self.mean)[wide]
        coefficient = -betaln(size, y + 1) - np.log(size + y)
        result[wide] = coefficient - y * np.log1p(1 / odds) - size * np.log1p(odds)
        return result

    def cdf(self, y: Array) -> Array:
        from scipy.special import betainc, pdtr

        result, wide = np.empty(y.shape), self._overdispersed
        result[~wide] = pdtr(y[~wide], self.mean[~wide])
        alpha = self.alpha[wide]
        result[wide] = betainc(1 / alpha, y[wide] + 1, 1 / (1 + alpha * self.mean[wide]))
        return result

    def rvs(self, rng: np.random.Generator) -> Array:
        rate, wide = self.mean.copy(), self._overdispersed
        rate[wide] *= rng.gamma(1 / self.alpha[wide], self.alpha[wide])
        return np.where(rate < LARGEST_COUNT, rng.poisson(np.minimum(rate, LARGEST_COUNT)), np.inf)


@dataclass(frozen=True)
class ZeroInflatedDistribution:
    """A zero with probability `extra`, and otherwise a draw from `counts`."""

    extra: Array
    counts: CountDistribution
    discrete: ClassVar[bool] = True
    support = (0.0, np.inf)

    @property
    def mean(self) -> Array:
        return (1 - self.extra) * self.counts.mean

    @property
    def variance(self) -> Array:
        return (1 - self.extra) * (self.counts.variance + self.extra * self.counts.mean**2)

    def logpdf(self, y: Array) -> Array:
        counted = np.log1p(-self.extra) + self.counts.logpdf(y)
        return np.where(y == 0, np.logaddexp(np.log(self.extra), counted), counted)

    def cdf(self, y: Array) -> Array:
        return self.extra + (1 - self.extra) * self.counts.cdf(y)

    def rvs(self, rng: np.random.Generator) -> Array:
        return np.where(rng.random(self.extra.shape) < self.extra, 0.0, self.counts.rvs(rng))


@dataclass(frozen=True)
class BinomialDistribution:
    """The number of successes, with the binomial variance times `dispersion`.

    A dispersion above 1 gives the beta-binomial. It cannot exceed the number of trials.
    """

    probability: Array
    trials: Array
    dispersion: Array
    discrete: ClassVar[bool] = True

    @property
    def support(self) -> tuple[float, Array]:
        return 0.0, self.trials

    @property
    def mean(self) -> Array:
        return self.trials * self.probability

    @property
    def variance(self) -> Array:
        return self.mean * (1 - self.probability) * np.clip(self.dispersion, 1, self.trials)

    def _beta(self) -> tuple[Array, Array, Array]:
        """The mask of the beta-binomials, and the two parameters of their beta distributions."""
        p, n = self.probability, self.trials
        wide = (self.dispersion > 1 + 1e-6) & (n > 1) & (p > 1e-200) & (p < 1)
        total = np.maximum((n[wide] - 1) / (self.dispersion[wide] - 1) - 1, 1e-9)
        return wide, p[wide] * total, (1 - p[wide]) * total

    def logpdf(self, y: Array) -> Array:
        from scipy.special import betaln, xlog1py, xlogy

        n, (wide, a, b) = self.trials, self._beta()
        result = xlogy(y, self.probability) + xlog1py(n - y, -self.probability)
        result[wide] = betaln(a + y[wide], b + (n - y)[wide]) - betaln(a, b)
        return result - betaln(y + 1, n - y + 1) - np.log(n + 1)

    def cdf(self, y: Array) -> Array:
        from scipy.special import betainc

        n, failure, (wide, a, b) = self.trials, 1 - self.probability, self._beta()
        result, inner = np.where(y < n, failure**n, 1.0), (y > 0) & (y < n)
        some = inner & ~wide
        result[some] = betainc((n - y)[some], y[some] + 1, failure[some])
        result[wide] = _beta_binomial_cdf(y[wide], n[wide], a, b)
        return result

    def rvs(self, rng: np.random.Generator) -> Array:
        probability, (wide, a, b) = self.probability.copy(), self._beta()
        probability[wide] = rng.beta(a, b)
        return rng.binomial(self.trials.astype(np.int64), probability).astype(float)


def _beta_binomial_cdf(y: Array, n: Array, a: Array, b: Array) -> Array:
    """The sum of the shorter tail or, far from both ends, a beta with the same two moments."""
    from scipy.special import betainc, betaln

    shrink = (n - 1) / (a + b + n)
    result = betainc(a * shrink, b * shrink, np.minimum((y + 0.5) / n, 1))
    upper, terms = y >= n / 2, np.minimum(y + 1, n - y)
    short = np.flatnonzero(terms <= _LONGEST_SUM)
    short = short[np.argsort(-terms[short])]
    n, a, b = n[short], np.where(upper, b, a)[short], np.where(upper, a, b)[short]
    log_term, tail = betaln(a, b + n) - betaln(a, b), np.zeros(len(short))
    # Longest first, so that the sums which need term k are the first `count`.
    counts = np.searchsorted(-terms[short], -np.arange(terms[short].max(initial=0)))
    for k, count in enumerate(counts):
        n, a, b, log_term = n[:count], a[:count], b[:count], log_term[:count]
        tail[:count] += np.exp(log_term)
        log_term += np.log((n - k) * (a + k) / ((k + 1) * (b + (n - k - 1))))
    result[short] = np.where(upper[short], 1 - tail, tail)
    return result


@dataclass(frozen=True)
class CompositeDistribution:
    """Distributions of several kinds side by side: part i holds those at which `kind` is i."""

    kind: Array
    parts: Sequence[ResponseDistribution]

    @property
    def discrete(self) -> bool:
        return self.parts[0].discrete

    @property
    def support(self) -> tuple[float, Array]:
        low = min(part.support[0] for part in self.parts)
        return low, self._joined(lambda part, _: part.support[1])

    @property
    def mean(self) -> Array:
        return self._joined(lambda part, _: part.mean)

    @property
    def variance(self) -> Array:
        return self._joined(lambda part, _: part.variance)

    def logpdf(self, y: Array) -> Array:
        return self._joined(lambda p, at: np.where(y[at] < p.support[0], -np.inf, p.logpdf(y[at])))

    def cdf(self, y: Array) -> Array:
        return self._joined(lambda p, at: np.where(y[at] < p.support[0], 0.0, p.cdf(y[at])))

    def rvs(self, rng: np.random.Generator) -> Array:
        return self._joined(lambda part, _: part.rvs(rng))

    def _joined(self, compute: Callable[[ResponseDistribution, Array], Array | float]) -> Array:
        values = np.empty(self.kind.shape)
        for number, part in enumerate(self.parts):
            at = self.kind == number
            values[at] = compute(part, at)
        return values


@dataclass(frozen=True)
class CategoricalDistributions:
    """`RowDistributions` on the codes 0, 1, ... of L levels, from `probabilities`, (m, L)."""

    probabilities: Array
    #: Rising numbers to stand in place of the codes.
    values: Array | None = None

    @property
    def _support(self) -> Array:
        return np.arange(self.probabilities.shape[1]) if self.values is None else self.values

    def _total(self, mask: Array, x: Array) -> Array:
        return np.where(np.isnan(x), np.nan, (mask * self.probabilities).sum(axis=-1))

    def logpdf(self, x: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.mass(x))

    def mass(self, x: Array) -> Array:
        return self._total(self._support == x[..., None], x)

    def cdf(self, x: Array) -> Array:
        return np.minimum(self._total(self._support <= x[..., None], x), 1)

    def ppf(self, q: Array) -> Array:
        cumulative = self.probabilities.cumsum(axis=1)
        codes = (cumulative[:, :-1] < q[..., None] * (1 - 1e-14)).sum(axis=-1)
        return np.where(np.isnan(q + cumulative[:, -1]), np.nan, self._support[codes])

    def rvs(self, size: int, rng: np.random.Generator) -> Array:
        return self.ppf(1 - rng.random((size, len(self.probabilities))))
