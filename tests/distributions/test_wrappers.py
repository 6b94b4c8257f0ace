"""Every distribution, alone and under each wrapper: its members agree with each other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

from modelavg.distributions.beta import BetaDistribution
from modelavg.distributions.binomial import BinomialDistribution
from modelavg.distributions.derivatives import by_differences
from modelavg.distributions.gamma import GammaDistribution
from modelavg.distributions.inverse_gaussian import InverseGaussianDistribution
from modelavg.distributions.links import LINKS
from modelavg.distributions.negative_binomial import (
    FixedAlphaDistribution,
    NegativeBinomialDistribution,
)
from modelavg.distributions.normal import NormalDistribution
from modelavg.distributions.poisson import PoissonDistribution
from modelavg.distributions.wrappers import Censored, Inflated, Truncated, hurdle

#: A distribution, its values, and two points well inside its support.
BASES = {
    "normal": (NormalDistribution(), {"mu": 2.0, "sigma": 1.5}, (1, 4)),
    "gamma": (GammaDistribution(), {"mu": 2.0, "dispersion": 0.3}, (1, 4)),
    "inverse Gaussian": (InverseGaussianDistribution(), {"mu": 2.0, "dispersion": 0.2}, (1, 4)),
    "beta": (BetaDistribution(), {"mu": 0.4, "phi": 7.0}, (0.2, 0.6)),
    "Poisson": (PoissonDistribution(), {"mu": 2.0, "exposure": 1.2}, (1, 4)),
    "negative binomial": (NegativeBinomialDistribution(), {"mu": 2.0, "alpha": 0.6}, (1, 4)),
    "fixed alpha": (FixedAlphaDistribution(alpha=0.6), {"mu": 2.0, "exposure": 1.2}, (1, 4)),
    **{
        link: (BinomialDistribution(LINKS[link]), {"mu": 0.3, "trials": 8.0}, (1, 4))
        for link in ("logit", "probit", "cloglog", "loglog", "log")
    },
}
WRAPPERS = {
    "plain": lambda inner, low, high: inner,
    "censored": Censored,
    "truncated": lambda inner, low, high: Truncated(inner, low),
    "both": lambda inner, low, high: Truncated(Censored(inner, right=high), low),
    "inflated": lambda inner, low, high: Inflated(inner),
    "hurdle": lambda inner, low, high: hurdle(inner),
}
CELLS = [
    (b, w) for b in BASES for w in WRAPPERS if b != "normal" or w not in ("inflated", "hurdle")
]
pytestmark = [
    pytest.mark.parametrize(("base", "wrapper"), CELLS),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


def frozen(base, wrapper, size=1):
    inner, values, points = BASES[base]
    distribution = WRAPPERS[wrapper](inner, *points)
    values = values | ({"pi": 0.3} if "pi" in distribution.parameters else {})
    return distribution.at(**{name: np.full(size, value) for name, value in values.items()})


def expectation(at, function, top=np.inf):
    """Of function(y) over y <= top, from the density alone."""
    low, high, discrete, at_low, at_high = at.support

    def term(y):
        return function(y) * np.exp(at.logpdf(np.array([y]))[0])

    if discrete:
        return sum(map(term, np.arange(low, min(np.min(at.high), high, top, 80) + 1)))
    ends = at_low * term(low) if at_low else 0
    ends += term(high) if at_high and top >= high else 0
    return ends + integrate.quad(term, low, min(high, top))[0]


def test_the_cdf_and_moments_follow_from_the_density(base, wrapper):
    at, point = frozen(base, wrapper), 0.75 * BASES[base][2][1]
    assert_allclose(expectation(at, np.ones_like), 1, rtol=1e-8)
    assert_allclose(at.cdf(np.array([point])), expectation(at, np.ones_like, point), rtol=1e-8)
    assert_allclose(at.mean, expectation(at, lambda y: y), rtol=1e-7)
    assert_allclose(at.variance, expectation(at, lambda y: (y - at.mean[0]) ** 2), rtol=1e-6)


def test_draws_follow_the_cdf(base, wrapper):
    draws = frozen(base, wrapper, 1500).rvs(np.random.default_rng(0))
    at, point = frozen(base, wrapper), 0.75 * BASES[base][2][1]
    assert at.support.contains(draws).all()
    assert_allclose((draws <= point).mean(), at.cdf(np.array([point])), atol=0.04)


def test_the_fitted_density_is_logpdf_with_its_derivatives(base, wrapper):
    at = frozen(base, wrapper, 30)
    distribution, y = at.distribution, at.rvs(np.random.default_rng(1))
    known = {name: at.values[name] for name in distribution.known}
    indices = [
        link(at.values[name])[None, : None if name in distribution.equations else 1]
        for name, link in distribution.parameters.items()
    ]

    def logpdf(*indices):
        return distribution.logpdf(y, **distribution.values_at(indices), **known)

    got = distribution.log_density(y, **known)(*indices)
    want = by_differences(logpdf, indices, [1.0] * len(indices))
    assert_allclose(got.value, want.value, atol=1e-12)
    assert_allclose(got.first, want.first, atol=2e-6)
    for pair, curvature in want.second.items():
        assert_allclose(got.second.get(pair, 0.0), curvature, atol=2e-5)
