import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, stats

from modelavg.methods.wals_posterior import PRIORS, location_posterior, rotation


def by_quadrature(x, prior):
    def integral(power):
        def f(eta):
            log_prior = prior.a * math.log(abs(eta)) - prior.c * (abs(eta) ** prior.q - x**prior.q)
            return (eta - x) ** power * math.exp(log_prior - (eta - x) ** 2 / 2)

        ends = np.unique([x - 14, x, x + 14, *([0] if x < 14 else [])])
        return sum(integrate.quad(f, *pair, epsabs=1e-13)[0] for pair in zip(ends, ends[1:]))

    mass, first, second = map(integral, range(3))
    return x + first / mass, second / mass - (first / mass) ** 2


@pytest.mark.parametrize("name", PRIORS)
def test_posterior_agrees_with_adaptive_quadrature(name):
    x = np.array([0, 1e-3, 0.4, 1, 2.5, 6, 8.9, 9.1, 13.5, 40, 3000])
    expected = np.transpose([by_quadrature(value, PRIORS[name]) for value in x])
    assert_allclose(location_posterior(x, PRIORS[name]), expected, atol=2e-9, rtol=0)
    assert_allclose(location_posterior(-x, PRIORS[name]), expected * [[-1], [1]], atol=2e-9, rtol=0)


def test_laplace_mean_has_its_closed_form():
    x, c = np.array([-7, 0.3, 2, 25, 1e5, 1e12]), math.log(2)
    h = np.tanh((stats.norm.logcdf(x - c) - stats.norm.logcdf(-x - c)) / 2 - c * x)
    assert_allclose(location_posterior(x, PRIORS["laplace"])[0], x - c * h, rtol=1e-12)


@pytest.mark.parametrize("name", PRIORS)
def test_priors_are_neutral(name):
    """The median of |eta| is 1. The published Subbotin constants meet that to five digits."""
    a, q, c = PRIORS[name]
    assert_allclose(stats.gengamma.median((a + 1) / q, q, scale=c ** (-1 / q)), 1, rtol=1e-5)


def test_rounding_does_not_choose_among_tied_eigenvectors():
    """Orthogonal columns keep their own t-ratios; a balanced factor's dummies need a choice."""
    rng = np.random.default_rng(0)
    for cross, needs_choice in ((np.eye(4), False), (np.eye(4) - 0.2, True)):
        factor = linalg.cholesky(cross)
        turns = [rotation(factor + 1e-14 * rng.normal(size=(4, 4)), False) for _ in range(2)]
        assert_allclose(abs(turns[0][0].T @ turns[1][0]), np.eye(4), atol=1e-9)
        assert turns[0][1] == needs_choice
    assert_allclose(abs(rotation(np.diag([1.0, 5, 2]), False)[0]), np.eye(3), atol=1e-12)
