"""Random-intercept GLMs against the trapezoid rule over scipy's distributions."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess1

from modelavg.engines.likelihood.binomial import BinomialDensity
from modelavg.engines.likelihood.counts import NegativeBinomialDensity, PoissonDensity
from modelavg.engines.likelihood.random_intercept import RandomIntercept
from modelavg.numerics.newton import Outcome

MEANS = {"logit": special.expit, "probit": special.ndtr, "cloglog": stats.gumbel_l.cdf}
KINDS = [*MEANS, "poisson", "negative binomial"]


class Problem:
    def __init__(self, kind, sigma=0.8, trials=4, level=0.3, n=72, levels=12, seed=0):
        rng = np.random.default_rng(seed)
        self.kind, self.groups = kind, rng.permutation(np.arange(n) % levels)
        self.x = np.column_stack([np.ones(n), rng.normal(size=(n, 2))])
        self.offset, self.weight = rng.normal(0, 0.2, n), rng.choice([1.0, 2.0], n)
        self.trials = rng.integers(1, trials + 1, n).astype(float)
        eta = self.x @ [level, 0.5, 0] + self.offset + rng.normal(0, sigma, levels)[self.groups]
        distribution, arguments = self.distribution(eta, 0.6)
        if kind in MEANS:
            arguments = (self.trials.astype(int), arguments[1])
        self.y = distribution.rvs(*arguments, random_state=rng).astype(float)

    def distribution(self, eta, alpha=None):
        if self.kind in MEANS:
            return stats.binom, (self.trials, MEANS[self.kind](eta))
        if self.kind == "poisson":
            return stats.poisson, (np.exp(eta),)
        return stats.nbinom, (1 / alpha, 1 / (1 + alpha * np.exp(eta)))

    def model(self):
        overdispersed = self.kind == "negative binomial"
        if self.kind in MEANS:
            density, rough = BinomialDensity(self.y, self.trials, self.kind), np.zeros(len(self.y))
        else:
            density = (NegativeBinomialDensity if overdispersed else PoissonDensity)(self.y)
            rough = np.log(self.y + 0.5)
        parts = self.x, self.groups, self.weight, self.offset, rough
        return RandomIntercept(density, *parts, overdispersed)

    def log_integrand(self, params, columns, u):
        *alpha, variance = params[: -len(columns)]
        eta = self.x[:, columns] @ params[-len(columns) :] + self.offset
        distribution, arguments = self.distribution(eta + np.sqrt(variance) * u[:, None], *alpha)
        rows = np.maximum(distribution.logpmf(self.y, *arguments), -1e6) * self.weight
        return rows @ np.eye(self.groups.max() + 1)[self.groups] + stats.norm.logpdf(u)[:, None]

    def loglike(self, params, columns, points=161):
        u, step = np.linspace(-7, 7, points, retstep=True)
        return np.sum(special.logsumexp(self.log_integrand(params, columns, u), 0) + np.log(step))


@pytest.mark.parametrize("kind", KINDS)
def test_fits_are_maxima_of_the_integrated_likelihood(kind):
    problem, index = Problem(kind), np.array([[0, 2], [0, 1]])
    model = problem.model()
    fits = model.fit(index)
    assert (fits.outcome == Outcome.CONVERGED).all()
    for columns, params, value in zip(index, fits.params, fits.value):
        assert_allclose(value, problem.loglike(params, columns), atol=2e-4)
    gradient = approx_fprime(params, problem.loglike, args=(columns,), centered=True)
    assert gradient @ fits.cov[1] @ gradient < 1e-6
    information = -approx_hess1(params, problem.loglike, args=(columns,))
    assert_allclose(fits.cov[1] @ information, np.eye(len(params)), atol=0.01)

    u = np.linspace(-3, 3, 3001)
    modes = u[problem.log_integrand(params, columns, u).argmax(axis=0)] * np.sqrt(params[-3])
    assert_allclose(model.random_effects(index, fits.params)[1], modes, atol=1.5e-3)


@pytest.mark.parametrize(
    "problem",
    [
        Problem("logit", sigma=5, trials=1, n=100, levels=25),
        Problem("probit", sigma=3, trials=1, n=100, levels=25),
        Problem("cloglog", sigma=3, trials=1, n=100, levels=25),
        Problem("poisson", sigma=3, level=-2),
        Problem("poisson", level=6),
        Problem("poisson", levels=72),
        Problem("negative binomial", sigma=2.5, level=3),
    ],
    ids=["logit", "probit", "cloglog", "rare", "large counts", "a group a row", "wide counts"],
)
def test_skewed_and_narrow_integrands(problem):
    fits = problem.model().fit(np.array([[0, 1]]))
    assert_allclose(fits.value, problem.loglike(fits.params[0], [0, 1], 2001), atol=2e-4)


@pytest.mark.parametrize("kind", ["poisson", "negative binomial"])
def test_variances_of_zero_give_the_plain_regression(kind):
    problem = Problem(kind)
    problem.y = np.round(np.exp(1.5 + 0.5 * problem.x[:, 1] + problem.offset))
    fits = problem.model().fit(np.array([[0, 1]]))
    options = {"offset": problem.offset, "freq_weights": problem.weight}
    plain = sm.GLM(problem.y, problem.x[:, :2], sm.families.Poisson(), **options).fit()
    assert not fits.params[0, :-2].any()
    assert_allclose(fits.value, plain.llf, atol=1e-8)
    assert_allclose(fits.cov[0, -2:, -2:], plain.cov_params(), rtol=1e-4)


def test_a_start_at_a_variance_of_zero_does_not_stay_there():
    model, index = Problem("logit").model(), np.array([[0, 1]])
    assert_allclose(model.fit(index, np.zeros((1, 3))).params, model.fit(index).params, atol=1e-4)


def test_a_level_with_no_events_diverges_to_the_fit_without_its_rows():
    problem = Problem("poisson")
    problem.x[:, 2] = np.arange(72) < 6
    problem.y[:6] = 0
    fits = problem.model().fit(np.array([[0, 1, 2]]))
    problem.weight[:6] = 0
    limit = problem.model().fit(np.array([[0, 1]]))
    assert fits.outcome == Outcome.DIVERGED
    assert_allclose(fits.value, limit.value, atol=2e-4)
    assert_allclose(fits.params[:, :-1], limit.params, atol=1e-3)


def test_a_lower_mode_at_alpha_zero_is_passed_over():
    problem = Problem("negative binomial", sigma=2.5, trials=5, level=0, n=40, levels=20, seed=14)
    fits = problem.model().fit(np.array([[0, 2]]))
    assert fits.value > problem.loglike(np.array([1e-6, 12.25, -0.14, 0.4]), [0, 2], 3001) + 2
