"""Successes in known numbers of trials."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from modelavg._typing import Array
from modelavg.distributions.base import COUNTS, Distribution, Frozen
from modelavg.distributions.derivatives import RowDensity, RowDerivatives, RowScore, of_one_index
from modelavg.distributions.exponential_family import TINY, ExponentialFamily
from modelavg.distributions.links import CDFLink, Link, Logit

#: A beta-binomial tail of more terms than this is taken from a beta distribution, to about 1e-3.
_LONGEST_SUM = 2000


@dataclass(frozen=True)
class BinomialDistribution(ExponentialFamily):
    """Each trial succeeds with probability mu."""

    mean_link: Link = Logit()
    name, support, ratio = "Binomial", COUNTS, "risk ratio"
    known = {"trials": 1.0}

    @property
    def is_canonical(self) -> bool:
        return self.link == Logit()

    def logpdf(self, y: Array, mu: Array, trials: Array) -> Array:
        from scipy.special import xlog1py, xlogy

        return _log_choose(trials, y) + xlogy(y, mu) + xlog1py(trials - y, -mu)

    def logcdf(self, y: Array, mu: Array, trials: Array) -> Array:
        from scipy.special import betainc

        y, failure, trials = np.broadcast_arrays(y, 1 - mu, trials)
        cdf, inner = np.where(y < trials, failure**trials, 1.0), (y > 0) & (y < trials)
        cdf[inner] = betainc((trials - y)[inner], y[inner] + 1, failure[inner])
        return np.log(cdf)

    def variance(self, mu: Array, trials: Array) -> Array:
        return trials * mu * (1 - mu)

    def rvs(self, rng: np.random.Generator, **values: Array) -> Array:
        return rng.binomial(np.asarray(values["trials"], np.int64), values["mu"]).astype(float)

    def dispersed(self, dispersion: Array, /, **values: Array) -> Frozen:
        if np.all(dispersion <= 1):
            return self.at(**values)
        return BetaBinomialDistribution().at(**values, dispersion=dispersion)

    def variance_function(self, mu: Array) -> Array:
        return mu * (1 - mu)

    def variance_slope(self, mu: Array) -> Array:
        return 1 - 2 * mu

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        def entropy(p: Array, q: Array) -> Array:  # four times as quick as SciPy's rel_entr
            return p * np.log(np.maximum(p, TINY) / np.maximum(q, TINY))

        return 2 * (entropy(y, mu) + entropy(1 - y, 1 - mu))

    def log_density(self, y: Array, **known: Array) -> RowDensity:
        link, trials = self.link, known["trials"] + np.zeros(len(y))
        if not isinstance(link, CDFLink):
            return super().log_density(y, **known)
        constant, failures = _log_choose(trials, y), trials - y
        is_binary = bool(np.all(trials == 1) and np.all(y * failures == 0))

        def logit(eta: Array) -> RowDerivatives:
            """In place, since most models that are averaged come through here."""
            is_moderate = eta.max(initial=0.0) < 700
            odds = np.exp(eta if is_moderate else np.minimum(eta, 700.0))
            softplus, work = np.log1p(odds), odds + 1
            if not is_moderate:
                np.maximum(softplus, eta, out=softplus)
            complement = np.divide(1.0, work, out=work)
            expected = np.multiply(odds, complement, out=odds)
            value = eta * y
            if not is_binary:
                expected *= trials
                softplus *= trials
                value += constant
            value -= softplus
            curvature = np.negative(np.multiply(expected, complement, out=work), out=work)
            return of_one_index((value, np.subtract(y, expected, out=odds), curvature))

        def density(eta: Array) -> RowDerivatives:
            value, slope, curvature = (
                y * success + failures * failure
                for success, failure in zip(link.log_cdf(eta), link.log_sf(eta))
            )
            return of_one_index((value + constant, slope, curvature))

        def symmetric(eta: Array) -> RowDerivatives:
            sign = 2 * y - 1
            value, slope, curvature = link.log_cdf(sign * eta)
            return of_one_index((value, sign * slope, curvature))

        if self.is_canonical:
            return logit
        return symmetric if is_binary and type(link).log_sf is CDFLink.log_sf else density

    def score(self, y: Array, **known: Array) -> RowScore | None:
        if not self.is_canonical:
            return None
        trials, has_trials = known["trials"], np.any(known["trials"] != 1)

        def logit(eta: Array) -> list[Array]:
            odds = np.exp(eta, out=eta)
            expected = np.divide(odds, odds + 1, out=odds)
            if has_trials:
                expected *= trials
            return [np.subtract(y, expected, out=expected)]

        return logit


def _log_choose(trials: Array, y: Array) -> Array:
    from scipy.special import betaln

    if np.all(y * (trials - y) == 0):
        return np.zeros(np.broadcast(y, trials).shape)
    return -betaln(y + 1, trials - y + 1) - np.log(trials + 1)


class BetaBinomialDistribution(Distribution):
    """The binomial's variance times a dispersion, which cannot exceed the number of trials."""

    parameters, support, known = {"mu": Logit()}, COUNTS, {"trials": 1.0, "dispersion": 1.0}

    def variance(self, mu: Array, trials: Array, dispersion: Array) -> Array:
        return trials * mu * (1 - mu) * np.clip(dispersion, 1, trials)

    def logpdf(self, y: Array, mu: Array, trials: Array, dispersion: Array) -> Array:
        from scipy.special import betaln

        wide, a, b = _beta(mu, trials, dispersion)
        result, (y, n) = BinomialDistribution().logpdf(y, mu, trials), (y[wide], trials[wide])
        result[wide] = _log_choose(n, y) + betaln(a + y, b + n - y) - betaln(a, b)
        return result

    def logcdf(self, y: Array, mu: Array, trials: Array, dispersion: Array) -> Array:
        wide, a, b = _beta(mu, trials, dispersion)
        result = BinomialDistribution().logcdf(y, mu, trials)
        result[wide] = np.log(_beta_binomial_cdf(y[wide], trials[wide], a, b))
        return result

    def rvs(self, rng: np.random.Generator, **values: Array) -> Array:
        mu, (wide, a, b) = values["mu"].copy(), _beta(**values)
        mu[wide] = rng.beta(a, b)
        return BinomialDistribution().rvs(rng, mu=mu, trials=values["trials"])


def _beta(mu: Array, trials: Array, dispersion: Array) -> tuple[Array, Array, Array]:
    """Where it differs from the binomial, and the two parameters of the beta distribution there."""
    wide = (dispersion > 1 + 1e-6) & (trials > 1) & (mu > 1e-200) & (mu < 1)
    total = np.maximum((trials[wide] - 1) / (dispersion[wide] - 1) - 1, 1e-9)
    return wide, mu[wide] * total, (1 - mu[wide]) * total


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
