import math
import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

from modelavg.methods.g_integrals import (
    ShrinkageTable,
    WaldTable,
    hyper_g,
    hyper_g_n,
    robust_scale,
    zellner_siow,
)

PRIORS = {
    "a=2.002": lambda n: partial(hyper_g, a=2.002),
    "a=3": lambda n: partial(hyper_g, a=3),
    "a=4": lambda n: partial(hyper_g, a=4),
    "a=50": lambda n: partial(hyper_g, a=50),
    "g/n": lambda n: partial(hyper_g_n, a=3, n=n),
    "zellner-siow": lambda n: partial(zellner_siow, n=n),
}


def by_quadrature(log_prior, nu, j, x):
    """Adaptive Gauss-Kronrod; 1 + g(1 - R^2) is written (1 - R^2)(g + e^x) to keep its digits."""

    def log_f(s):
        ratio = np.log1p(math.expm1(x) / (1 + np.exp(s)))
        return log_prior(s) - j / 2 * np.log1p(np.exp(s)) - nu / 2 * ratio

    grid = np.linspace(-60, 220, 2801)
    mode = grid[log_f(grid).argmax()]
    peak, centre = log_f(mode), special.expit(-mode)
    points = np.unique(np.r_[0, mode + np.array([-16, -4, -1, -0.2, 0.2, 1, 4, 16])])

    def integral(h):
        def f(s):
            return math.exp(log_f(s) - peak) * h(1 / (1 + math.exp(s)) / centre)

        return integrate.quad(f, -60, 220, points=points, epsabs=0, epsrel=1e-10, limit=300)[0]

    mass = integral(lambda u: 1)
    mean = integral(lambda u: u) / mass
    variance = integral(lambda u: (u - mean) ** 2) / mass
    return nu * x / 2 + (peak + math.log(mass)), mean * centre, variance * centre**2


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize(
    ("n", "j"), [(10, 1), (10, 8), (200, 5), (402, 400), (1000, 600), (10**6, 1), (10**6, 300)]
)
def test_agrees_with_adaptive_quadrature(prior, n, j):
    nu, log_prior = n - 1, PRIORS[prior](n)
    turn = -math.log1p(-j / nu)  # where F = 1
    x = np.array([0, 1.07 * turn, 0.7, 10 * math.log(10), 75])
    log_bf, mean, variance = ShrinkageTable(log_prior, nu, j)(x, np.full(len(x), j))
    expected = np.transpose([by_quadrature(log_prior, nu, j, value) for value in x])
    # A log Bayes factor of 4e7 is itself rounded to 7e-9.
    assert_allclose(log_bf, expected[0], atol=2e-9, rtol=4e-16)
    assert_allclose(mean, expected[1], rtol=2e-9)
    assert_allclose(variance, expected[2], rtol=2e-9)


@pytest.mark.parametrize("a", [2.002, 3, 4])
def test_hyper_g_has_its_hypergeometric_form(a):
    """Liang, Paulo, Molina, Clyde and Berger (2008)."""
    rng = np.random.default_rng(0)
    nu, r2, j = 29, rng.uniform(0, 0.9, (40, 50)), rng.integers(1, 20, (40, 50))
    log_bf, mean_u, _ = ShrinkageTable(partial(hyper_g, a=a), nu, 19)(-np.log1p(-r2), j)
    f = special.hyp2f1(nu / 2, 1, (j + a) / 2, r2)
    assert_allclose(log_bf, np.log((a - 2) / (j + a - 2) * f), atol=1e-9, rtol=0)
    mean_t = 2 / (j + a) * special.hyp2f1(nu / 2, 2, (j + a) / 2 + 1, r2) / f
    assert_allclose(mean_u, 1 - mean_t, rtol=1e-9)


def test_priors_are_the_named_densities():
    s = np.linspace(-3, 12, 16)
    g = np.exp(s)
    assert_allclose(hyper_g(s, 3), stats.lomax.logpdf(g, 0.5) + s)
    assert_allclose(hyper_g_n(s, 5, 40), stats.lomax.logpdf(g, 1.5, scale=40) + s)
    assert_allclose(zellner_siow(s, 40), stats.invgamma.logpdf(g, 0.5, scale=20) + s)


@pytest.mark.parametrize("a", [2.002, 3])
def test_no_columns_leaves_the_prior(a):
    log_bf, mean, variance = ShrinkageTable(partial(hyper_g, a=a), 50, 3)([0, 1e-15, 2], [0, 0, 0])
    assert_array_equal(log_bf, 0)
    assert_allclose(mean, stats.beta.mean(a / 2 - 1, 1), rtol=1e-10)
    assert_allclose(variance, stats.beta.var(a / 2 - 1, 1), rtol=1e-10)


def test_order_of_calls_and_pickling_change_no_bit():
    rng = np.random.default_rng(1)
    x, j = rng.exponential(size=60) ** 3 / 9, rng.integers(0, 9, 60)
    whole, piecemeal = (ShrinkageTable(partial(zellner_siow, n=80), 79, 8) for _ in range(2))
    singly = [piecemeal(x[i], j[i]) for i in reversed(range(60))][::-1]
    assert_array_equal(np.transpose(singly), whole(x, j))
    assert_array_equal(pickle.loads(pickle.dumps(piecemeal)).log_bf(x, j), whole(x, j)[0])
    assert whole.log_bf(x[:0], j[:0]).shape == (0,)


@pytest.mark.parametrize(("x", "j"), [(np.nan, 1), (np.inf, 1), (-0.1, 1), (1, -1), (1, 9)])
def test_refuses_what_is_out_of_range(x, j):
    with pytest.raises(ValueError, match="must"):
        ShrinkageTable(partial(hyper_g, a=3), 9, 20)([x], [j])


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize(("j", "flat", "n"), [(1, 1, 20), (7, 3, 200), (300, 0, 10**6)])
def test_wald_integrals_are_incomplete_gamma_functions(j, flat, n, robust):
    """Under hyper-g and the robust prior, u has a truncated gamma posterior (Li and Clyde 2018)."""
    wald = np.array([0.3 * j + 1, j, 2.5 * j, 1e3, 1e7, 1e30])
    scale = robust_scale(n, flat, j) if robust else None
    log_integral, mean, variance = WaldTable(partial(hyper_g, a=3), j, scale)(wald, j)
    f = (1 + n) / (j + flat) if robust else 1

    def log_moment(k):
        power, end = (j + 1) / 2 + k, wald / (2 * f)
        series = np.log(special.hyp1f1(1, power + 1, np.minimum(end, power)) / power) - end
        tail = special.gammaln(power) + np.log(special.gammainc(power, np.maximum(end, power)))
        return np.where(end < power, series, tail - power * np.log(end)) - power * np.log(f)

    assert_allclose(log_integral, np.log(np.sqrt(f) / 2) + log_moment(0), atol=2e-9, rtol=1e-13)
    assert_allclose(mean, np.exp(log_moment(1) - log_moment(0)), rtol=2e-9)
    assert_allclose(variance + mean**2, np.exp(log_moment(2) - log_moment(0)), rtol=4e-9)


@pytest.mark.parametrize("prior", PRIORS)
def test_wald_integrals_are_the_limit_of_least_squares(prior):
    wald, j, nu = np.array([0, 0.5, 4, 30, 200]), np.array([1, 9, 2, 5, 3]), 10**12
    log_integral, *moments = WaldTable(PRIORS[prior](100), 9)(wald, j)
    log_bf, *expected = ShrinkageTable(PRIORS[prior](100), nu, 9)(wald / nu, j)
    assert_allclose(log_integral + wald / 2, log_bf, atol=2e-8)
    assert_allclose(moments, expected, rtol=2e-8)


@pytest.mark.parametrize(("n", "j", "r2"), [(12, 1, 0.1), (47, 6, 0.8), (500, 20, 0.3)])
def test_robust_prior_against_its_density(n, j, r2):
    nu, f = n - 2, (1 + n) / (j + 2)

    def integral(power):
        def integrand(u):  # the density of u = 1/(1 + g) is sqrt(f/u)/2 on (0, 1/f)
            bayes_factor = u ** (j / 2) * (1 - r2 + u * r2) ** (-nu / 2)
            return bayes_factor * u**power * math.sqrt(f / u) / 2

        return integrate.quad(integrand, 0, 1 / f, epsabs=0, epsrel=1e-12)[0]

    table = ShrinkageTable(partial(hyper_g, a=3), nu, j, robust_scale(n, 2, j))
    log_bf, mean, variance = table(-math.log1p(-r2), j)
    assert_allclose(log_bf, math.log(integral(0)), atol=2e-9)
    assert_allclose(mean, integral(1) / integral(0), rtol=2e-9)
    assert_allclose(variance + mean**2, integral(2) / integral(0), rtol=4e-9)
