"""Empirical Bayes and priors on g, against a fixed-g loop that is maximised or integrated."""

import numpy as np
import pytest
from agreement import close, problem
from oracle import normalised
from scipy import optimize, special, stats

import modelavg as ma

DENSITIES = {
    "hyper-g": lambda g, n: 0.5 * (1 + g) ** -1.5,
    ma.HyperG(4): lambda g, n: (1 + g) ** -2.0,
    "hyper-g-n": lambda g, n: 0.5 / n * (1 + g / n) ** -1.5,
    "zellner-siow": lambda g, n: stats.invgamma.pdf(g, 0.5, scale=n / 2),
}


def check_mixture(res, loop, weights, params, cov):
    """`weights` is by value of g and by model."""
    mean = np.einsum("gk,gkj->j", weights, params)
    apart = params - mean
    total = np.einsum("gk,gkij->ij", weights, cov + apart[..., None] * apart[..., None, :])
    scale = np.sqrt(total.diagonal())
    close(loop.aligned(res.weights), weights.sum(axis=0), 1e-7)
    close(res.params, mean, 1e-7, scale)
    close(res.cov_params(), total, 1e-7, np.outer(scale, scale))


@pytest.mark.parametrize(("seed", "kept"), [(2, "flat"), (4, "g"), (6, "flat")])
def test_integrals(seed, kept):
    drawn = problem(seed)
    # The trapezoid rule in log g converges geometrically.
    loop, step = drawn.loop(), 0.4
    grid = np.exp(np.arange(-22, 46, step))
    fits, prior = [loop.bayes(g, kept) for g in grid], loop.beta_binomial(1, 1)
    factors, params, cov = (
        np.array([getattr(fit, name) for fit in fits])
        for name in ("log_bayes_factors", "params", "cov")
    )
    for g, density in DENSITIES.items():
        logs = factors + np.log(np.maximum(density(grid, loop.nobs), 1e-300) * grid * step)[:, None]
        res = drawn.model.fit(ma.BMA(g, model_prior=ma.BetaBinomial(), kept=kept))
        close(loop.aligned(res.models.log_marginal), special.logsumexp(logs, axis=0), 1e-7)
        check_mixture(
            res, loop, normalised((logs + prior).ravel()).reshape(logs.shape), params, cov
        )


def best_g(log_marginal):
    found = optimize.minimize_scalar(
        lambda t: -log_marginal(t / (1 - t)), bounds=(0, 1), options={"xatol": 1e-12}
    )
    return found.x / (1 - found.x)


@pytest.mark.parametrize("seed", [4, 6])
def test_local_empirical_bayes(seed):
    drawn = problem(seed)
    loop, res = drawn.loop(), drawn.model.fit(ma.BMA("eb-local"))
    logs, params = np.empty(len(loop.models)), np.empty(loop.holds.shape)
    for k in range(len(logs)):
        fit = loop.bayes(best_g(lambda g, k=k: loop.bayes(g).log_bayes_factors[k]))
        logs[k], params[k] = fit.log_bayes_factors[k], fit.params[k]
    close(loop.aligned(res.weights), normalised(logs), 1e-7)
    close(res.params, normalised(logs) @ params, 1e-6)


@pytest.mark.parametrize("seed", [1, 4])
def test_global_empirical_bayes(seed):
    drawn = problem(seed)
    loop, res = drawn.loop(), drawn.model.fit(ma.BMA("eb-global"))
    want = loop.bayes(best_g(lambda g: special.logsumexp(loop.bayes(g).log_bayes_factors)))
    close(loop.aligned(res.weights), want.weights, 1e-6)
    close(res.params, want.weights @ want.params, 1e-6)
