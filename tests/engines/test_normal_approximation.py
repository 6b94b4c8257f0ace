import numpy as np
import pytest
from numpy.testing import assert_allclose

from modelavg.engines.normal_approximation import (
    local_g,
    log_occam_factor,
    posterior_moments,
    restricted,
    wald_and_log_det,
)


def batch(p):
    rng = np.random.default_rng(p)
    roots = rng.normal(size=(4, p + 3, p))
    return rng.normal(size=(4, p)), roots.transpose(0, 2, 1) @ roots


def conjugate(b, information, flat, g):
    """A normal likelihood times the prior: the log integral less the constants, and the moments."""
    prior = np.zeros_like(information)
    prior[flat:, flat:] = np.linalg.inv(g * np.linalg.inv(information)[flat:, flat:])
    cov = np.linalg.inv(information + prior)
    mean = cov @ information @ b
    log_dets = np.linalg.slogdet(prior[flat:, flat:])[1] + np.linalg.slogdet(cov)[1]
    return (log_dets - (b - mean) @ information @ b) / 2, mean, cov


@pytest.mark.parametrize(("p", "flat"), [(6, 2), (3, 0), (2, 2), (0, 0)])
def test_agrees_with_the_conjugate_update_over_two_values_of_g(p, flat):
    params, information = batch(p)
    cov, g, chances = np.linalg.inv(information), np.array([3.0, 40.0]), np.array([0.3, 0.7])
    u = 1 / (1 + g)
    wald, log_det = wald_and_log_det(params, cov, flat)
    mean_u, var_t = np.full(4, chances @ u), np.full(4, chances @ (u - chances @ u) ** 2)
    mean, variance = posterior_moments(params, cov, *restricted(params, cov, flat), mean_u, var_t)
    for k in range(4):
        logs, means, covs = map(
            np.array, zip(*(conjugate(params[k], information[k], flat, each) for each in g))
        )
        assert_allclose(log_occam_factor(g, wald[k], p - flat) - log_det[k] / 2, logs, atol=1e-12)
        assert_allclose(mean[k], chances @ means)
        between = (means - mean[k]).T * chances @ (means - mean[k])
        assert_allclose(variance[k], np.tensordot(chances, covs, 1) + between)


def test_local_g_maximises_the_marginal():
    wald, j, grid = np.array([0.5, 9.0, 70.0]), np.array([2, 3, 7]), np.arange(0, 20, 0.01)
    best = grid[log_occam_factor(grid[:, None], wald, j).argmax(axis=0)]
    assert_allclose(local_g(wald, j), best, atol=1e-9)
