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


def test_the_robust_prior_and_the_shrinkage(sample):
    res = ma.ModelAverage.from_formula("y ~ a + b + c + g", sample, keep=["c"]).fit(
        ma.BMA("robust")
    )
    j, unexplained = (
        res.models["n_params"].to_numpy() - 2,
        res.models["ssr"] / res.models["ssr"]["1"],
    )
    f, above = 121 / (j + 2), np.exp(np.arange(-22, 46, 0.4))[:, None]
    g = f - 1 + above
    logs = (118 - j) / 2 * np.log1p(g) - 59 * np.log1p(g * unexplained.to_numpy())
    weights = special.softmax(logs + np.log(np.sqrt(f) * (1 + g) ** -1.5 * above))
    close(res.weights, weights.sum(axis=0), 1e-7)
    close(res.shrinkage, np.sum(weights * g / (1 + g)), 1e-7)


def test_the_shrinkage_is_over_all_the_models(sample):
    model = ma.ModelAverage.from_formula("y ~ a + b + c + e + g + w", sample)
    assert model.fit(ma.BMA(9)).shrinkage == pytest.approx(0.9)
    assert np.isnan(model.fit("bic").shrinkage)
    few, every = (model.fit(ma.BMA("hyper-g"), retain=retain) for retain in (2, 64))
    assert few.shrinkage == pytest.approx(every.restrict(mass=1).shrinkage, rel=1e-12)


@pytest.mark.parametrize("a", [1, 3])
def test_a_beta_binomial_has_the_mean_size_that_is_asked_for(sample, a):
    model = ma.ModelAverage.from_formula("y ~ a + b + c + e + g + w", sample, keep=["a"])
    prior = ma.BetaBinomial(a, mean_size=1.5)
    sizes = model.fit(ma.BMA(model_prior=prior)).size_distribution()["prior"]
    close(sizes, stats.betabinom.pmf(range(6), 5, a, a * 3.5 / 1.5), 1e-12)
    assert sizes @ sizes.index == pytest.approx(1.5)
    with pytest.raises(ValueError, match="less than the number of optional terms, 5"):
        model.fit(ma.BMA(model_prior=ma.BetaBinomial(mean_size=5)))
    with pytest.raises(ValueError, match="only one"):
        ma.BetaBinomial(1, 2, mean_size=3)
