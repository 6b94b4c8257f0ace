"""Response distributions against SciPy's, and their mixtures against integration on a fine grid."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from modelavg.distributions.beta import BetaDistribution
from modelavg.distributions.binomial import BinomialDistribution
from modelavg.distributions.gamma import GammaDistribution
from modelavg.distributions.inverse_gaussian import InverseGaussianDistribution
from modelavg.distributions.negative_binomial import NegativeBinomialDistribution
from modelavg.distributions.normal import NormalDistribution
from modelavg.distributions.poisson import PoissonDistribution
from modelavg.distributions.predictive import PredictiveMixture


def beta_binomial(p, trials, dispersion):
    total = (trials - dispersion) / (dispersion - 1)
    return stats.betabinom(trials, p * total, (1 - p) * total)


# By name: our distribution of (eta, theta), SciPy's, and theta for each of three models.
KINDS = {
    "normal": (
        lambda eta, v: NormalDistribution().dispersed(v, mu=np.exp(eta)),
        lambda eta, v: stats.norm(np.exp(eta), np.sqrt(v)),
        [1.0, 2.0, 0.7],
    ),
    "gamma": (
        lambda eta, phi: GammaDistribution().at(mu=np.exp(eta), dispersion=phi),
        lambda eta, phi: stats.gamma(1 / phi, scale=np.exp(eta) * phi),
        [0.05, 2.0, 0.3],
    ),
    "inverse Gaussian": (
        lambda eta, phi: InverseGaussianDistribution().at(mu=np.exp(eta), dispersion=phi),
        lambda eta, phi: stats.invgauss(np.exp(eta) * phi, scale=1 / phi),
        [0.02, 1.0, 0.2],
    ),
    "Poisson": (
        lambda eta, _: PoissonDistribution().at(mu=np.exp(eta)),
        lambda eta, _: stats.poisson(np.exp(eta)),
        [0.0] * 3,
    ),
    "negative binomial": (
        lambda eta, alpha: NegativeBinomialDistribution().at(mu=np.exp(eta), alpha=alpha),
        lambda eta, alpha: stats.nbinom(1 / alpha, 1 / (1 + alpha * np.exp(eta))),
        [0.01, 0.5, 3.0],
    ),
    "binary": (
        lambda eta, n: BinomialDistribution().at(mu=special.expit(eta), trials=n),
        lambda eta, n: stats.binom(n, special.expit(eta)),
        [1.0] * 3,
    ),
    "binomial": (
        lambda eta, n: BinomialDistribution().at(mu=special.expit(eta), trials=n),
        lambda eta, n: stats.binom(n, special.expit(eta)),
        [40.0] * 3,
    ),
    "beta-binomial": (
        lambda eta, c: BinomialDistribution().dispersed(
            c, mu=special.expit(eta), trials=12 + 0 * c
        ),
        lambda eta, c: beta_binomial(special.expit(eta), 12, c),
        [1.5, 3.0, 8.0],
    ),
}
kinds = pytest.mark.parametrize("kind", KINDS)
WEIGHTS, LINEAR = np.array([0.7, 0.299, 0.001]), np.array([1.0, 1.3, -0.5])
Q = np.array([[1e-4], [0.025], [0.5], [0.975], [0.9999]])


def mixture(kind, sd, linear=LINEAR):
    ours, _, theta = KINDS[kind]
    variance = np.full((3, 1), sd**2)
    return PredictiveMixture(WEIGHTS, linear[:, None], variance, ours, (np.c_[theta],))


def integrated(kind, sd, method, y):
    """By the trapezoid rule on a fine grid."""
    _, theirs, theta = KINDS[kind]
    z = np.linspace(-8, 8, 1601 if sd > 0.5 else 161)
    given = theirs(LINEAR[:, None] + sd * z, np.c_[theta])
    if method == "pdf":
        values = given.pmf(y) if hasattr(given, "pmf") else given.pdf(y)
    elif kind == "beta-binomial":
        values = sum(given.pmf(k) for k in range(int(y) + 1))
    else:
        values = given.cdf(y)
    return WEIGHTS @ values @ stats.norm.pdf(z) * (z[1] - z[0])


@kinds
@pytest.mark.parametrize("sd", [0.0, 0.05, 0.3, 1.0])
def test_matches_integration(kind, sd):
    dist = mixture(kind, sd)
    y = dist.ppf(Q)[1:4]
    cdf, pdf = ([[integrated(kind, sd, f, v)] for v in y[:, 0]] for f in ("cdf", "pdf"))
    assert_allclose(dist.cdf(y), cdf, atol=1e-8, rtol=0)
    assert_allclose(np.exp(dist.logpdf(y)), pdf, rtol=1e-6)


@kinds
@pytest.mark.parametrize("sd", [0.0, 0.3, 2.0])
def test_ppf_inverts_cdf(kind, sd):
    dist = mixture(kind, sd)
    y = dist.ppf(Q)
    if kind in ("normal", "gamma", "inverse Gaussian"):
        assert_allclose(dist.cdf(y), Q, rtol=1e-9)
    else:
        assert (dist.cdf(y) >= Q).all() and (dist.cdf(y - 1) < Q).all()
        assert_array_equal(dist.ppf(dist.cdf(y)), y)


@kinds
def test_draws_follow_the_cdf(kind):
    dist = mixture(kind, 0.4)
    draws, y = dist.rvs(40_000, np.random.default_rng(0)), dist.ppf(Q)
    assert_allclose((y >= draws.T).mean(axis=1), dist.cdf(y)[:, 0], atol=0.008)


@kinds
def test_moments_match_scipy(kind):
    ours, theirs, theta = KINDS[kind]
    got, want = ours(LINEAR, np.array(theta)), theirs(LINEAR, np.array(theta))
    assert_allclose([got.mean, got.variance], [want.mean(), want.var()], rtol=1e-12)


def test_uncertainty_that_dwarfs_the_noise():
    ones = np.ones((1, 1))
    dist = PredictiveMixture(
        ones[0], 3 * ones, 900 * ones, lambda mu: NormalDistribution().at(mu=mu, sigma=1)
    )
    y = np.linspace(-100, 100, 31)[:, None]
    assert_allclose(dist.logpdf(y), stats.norm.logpdf(y, 3, np.sqrt(901)), atol=1e-8)


@pytest.mark.parametrize("trials", [3000, 50_000])
def test_beta_binomial_with_many_trials(trials):
    want = beta_binomial(0.3, trials, 5)
    y = np.round(want.mean() + want.std() * np.array([-2.0, 0, 2]))
    got = BinomialDistribution().dispersed(5 + 0 * y, mu=0.3 + 0 * y, trials=trials + 0 * y).cdf(y)
    assert_allclose(got, want.cdf(y), atol=1e-9 if trials < 4000 else 1e-3)


def test_values_outside_the_support():
    y = np.c_[[-np.inf, -1, 0.5, 41, np.inf, np.nan]]
    dist = mixture("binomial", 0.3)
    assert_array_equal(dist.logpdf(y)[:, 0], [-np.inf] * 5 + [np.nan])
    assert_array_equal(dist.cdf(y)[:, 0], [0, 0, dist.cdf(np.zeros((1, 1)))[0, 0], 1, 1, np.nan])
    assert_array_equal(dist.ppf(np.c_[[0.0, 1.0]])[:, 0], [0, 40])
    assert_array_equal(mixture("gamma", 0.3).cdf(y[[0, 1, 4]])[:, 0], [0, 0, 1])


@pytest.mark.parametrize("kind", ["Poisson", "negative binomial", "binomial", "beta-binomial"])
def test_a_limit_is_a_point_mass(kind):
    dist = mixture(kind, np.inf, np.full(3, -np.inf))
    assert_allclose(np.exp(dist.logpdf(np.c_[[0.0, 1.0]]))[:, 0], [1, 0], atol=1e-14)
    assert not dist.ppf(Q).any() and not dist.rvs(9, np.random.default_rng(0)).any()


def test_proportions_and_missing_rows():
    trials = np.array([49.0, 7.0, 3.0])
    linear = np.array([[0.2, -1.0, np.nan]])
    dist = PredictiveMixture(
        np.ones(1), linear, 0 * linear, KINDS["binomial"][0], (trials,), trials
    )
    want = stats.binom(trials, special.expit(linear[0]))
    assert_allclose(dist.logpdf(1 / trials[None])[0], want.logpmf(1))
    assert_allclose(dist.ppf(np.full((1, 3), 0.9))[0], want.ppf(0.9) / trials)
    assert_array_equal(np.isnan(dist.rvs(2, np.random.default_rng(0))), [[0, 0, 1]] * 2)


def many_models(kind, level, spread, effect_variance=0.0, count=400):
    """Five rows. The models differ in their predictors, in those's errors and in theta."""
    rng, (ours, _, theta) = np.random.default_rng(0), KINDS[kind]
    linear = level + spread * rng.standard_t(6, (count, 5))
    variance = spread**2 * rng.chisquare(4, (count, 5)) / 4 + effect_variance
    is_estimated = kind not in ("binary", "binomial")
    theta = theta[1] * (1 + is_estimated * rng.uniform(-0.03, 0.03, (count, 1)))
    return PredictiveMixture(rng.dirichlet(np.full(count, 0.5)), linear, variance, ours, (theta,))


def scipy_cdf(kind, dist, y):
    z, weights = np.polynomial.hermite_e.hermegauss(80)
    eta = dist.linear + np.sqrt(dist.linear_var) * z[:, None, None]
    by_node = KINDS[kind][1](eta, dist.parameters[0]).cdf(y)
    return dist.weights @ np.tensordot(weights / weights.sum(), by_node, 1)


@pytest.mark.parametrize(
    "kind, level, spread",
    [
        ("normal", 1.0, 0.05),
        ("gamma", 1.0, 0.1),
        ("Poisson", 3.0, 0.02),
        ("binomial", 0.5, 0.1),
        ("negative binomial", 1.0, 0.05),
        ("negative binomial", 7.0, 0.05),
        ("negative binomial", 12.0, 0.2),
    ],
)
def test_a_grid_stands_in_for_many_models(kind, level, spread, monkeypatch):
    dist, q = many_models(kind, level, spread), np.repeat([[0.025], [0.975]], 5, axis=1)
    monkeypatch.delattr("modelavg.distributions.predictive._quadrature")
    ends = dist.ppf(q)
    assert_allclose(dist.ppf(dist.cdf(ends)), ends, rtol=1e-7)
    for y, chance, cdf in zip(ends, q, dist.cdf(ends)):
        assert_allclose(cdf, scipy_cdf(kind, dist, y), atol=1e-8, rtol=0)
        if dist.is_discrete:
            assert (cdf >= chance).all() and (scipy_cdf(kind, dist, y - 1) < chance).all()
        else:
            assert_allclose(cdf, chance, atol=1e-8, rtol=0)


def test_a_grid_serves_a_random_effect(monkeypatch):
    dist = many_models("Poisson", 1.5, 0.03, effect_variance=0.25)
    monkeypatch.delattr("modelavg.distributions.predictive._quadrature")
    y = dist.ppf(np.full((1, 5), 0.975))
    assert_allclose(dist.cdf(y)[0], scipy_cdf("Poisson", dist, y[0]), atol=1e-8, rtol=0)


@pytest.mark.parametrize("level, far", [(-30.0, 1.0), (3.0, 6.0), (-np.inf, 1.0)])
def test_a_grid_does_not_hide_a_few_distant_models(level, far):
    dist = many_models("Poisson", level, 0.01)
    dist.linear[:20] = far
    y = dist.ppf(np.full((1, 5), 0.99))[0]
    assert (y > 0).all()
    assert (scipy_cdf("Poisson", dist, y) >= 0.99).all()
    assert (scipy_cdf("Poisson", dist, y - 1) < 0.99).all()


@pytest.mark.parametrize(
    "conditional",
    [
        lambda eta: BetaDistribution().at(mu=special.expit(eta), phi=np.full(eta.shape, 2.0)),
        lambda eta: GammaDistribution().at(mu=np.exp(eta), dispersion=np.full(eta.shape, 500.0)),
    ],
)
def test_a_quantile_below_the_least_float_is_zero(conditional):
    dist = PredictiveMixture(np.ones(1), np.full((1, 1), -7.0), np.full((1, 1), 0.01), conditional)
    low, high = dist.ppf(np.c_[[0.025, 0.975]])
    assert dist.cdf(np.full((1, 1), 1e-300)) > 0.025 and 0 <= low < 1e-300
    assert_allclose(dist.cdf(high[None]), 0.975)
