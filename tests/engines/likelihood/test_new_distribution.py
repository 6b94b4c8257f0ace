"""A distribution defined here, with no derivatives, gets all that the built-in ones have."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_hess

import modelavg as ma
from modelavg.distributions.base import COUNTS, Distribution
from modelavg.distributions.links import Log


class Geometric(Distribution):
    """The failures before the first success, with mean mu."""

    parameters = {"mu": Log()}
    support = COUNTS

    def logpdf(self, y, mu):
        return y * np.log(mu) - (y + 1) * np.log1p(mu)

    def logcdf(self, y, mu):
        return np.log1p(-((mu / (1 + mu)) ** (y + 1)))

    def variance(self, mu):
        return mu * (1 + mu)


SUBSETS = [list(s) for k in range(3) for s in itertools.combinations("ab", k)]
LABELS = [" + ".join(terms) or "1" for terms in SUBSETS]
GRID = np.linspace(-7, 7, 141)
NORMAL = stats.norm.pdf(GRID) * 0.1


def law(eta):
    return stats.geom(special.expit(-eta), loc=-1)


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 240
    data = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"]).assign(g=np.arange(n) % 20)
    eta = 1.5 + 0.4 * data["a"] + 0.1 * data["b"]
    data["y"] = law(eta).rvs(random_state=rng)
    data["zeros"] = data["y"] * (rng.random(n) > 0.3)
    data["grouped"] = law(eta + 0.8 * rng.normal(size=20)[data["g"]]).rvs(random_state=rng)
    return data


def exog(data, terms):
    return np.column_stack([np.ones(len(data)), data[terms]])


def maximum(loglike, size):
    """The estimates, the log-likelihood and the covariance."""
    best = optimize.minimize(lambda b: -loglike(b), np.full(size, 0.5), jac="3-point", tol=1e-7)
    return best.x, -best.fun, np.linalg.inv(-approx_hess(best.x, loglike))


def plain(data, terms):
    x = exog(data, terms)
    return maximum(lambda b: law(x @ b).logpmf(data["y"]).sum(), x.shape[1])


def model_of(data, formula="y ~ a + b", family=None):
    return ma.ModelAverage.from_formula(formula, data, family=family or Geometric())


def check_aic(res, fits):
    """The last parameters of each fit are the coefficients."""
    weights = special.softmax([llf - len(params) for params, llf, _ in fits])
    assert_allclose(res.models["llf"][LABELS], [llf for _, llf, _ in fits], atol=1e-5, rtol=0)
    assert_allclose(res.weights[LABELS], weights, atol=1e-5)
    slopes, variances = np.zeros((2, 4))
    for k in (1, 3):
        at = -len(SUBSETS[k])
        slopes[k], variances[k] = fits[k][0][at], fits[k][2][at, at]
    assert_allclose(res.params["a"], weights @ slopes, rtol=1e-5)
    total = weights @ (variances + (slopes - weights @ slopes) ** 2)
    assert_allclose(res.bse["a"], np.sqrt(total), rtol=1e-4)


def test_it_is_fitted_and_averaged(data):
    check_aic(model_of(data).fit("aic"), [plain(data, terms) for terms in SUBSETS])


def test_bma_follows_from_its_information(data):
    log_marginals, g = [], len(data)
    for terms in SUBSETS:
        params, llf, cov = plain(data, terms)
        wald = params[1:] @ np.linalg.solve(cov[1:, 1:], params[1:])
        occam = len(terms) * np.log1p(g) + wald / (1 + g)
        log_marginals.append(llf - (np.log(np.linalg.inv(cov)[0, 0]) + occam) / 2)
    weights = model_of(data).fit("bma").weights[LABELS]
    assert_allclose(weights, special.softmax(log_marginals), atol=1e-5)


def test_folds_score_the_mixture_of_its_densities(data):
    odd = data["g"].to_numpy() % 2 == 1

    class Halves:
        def split(self, exog):
            return [(np.flatnonzero(side), np.flatnonzero(~side)) for side in (odd, ~odd)]

    def densities(terms):
        for train, test in ((data[odd], data[~odd]), (data[~odd], data[odd])):
            yield law(exog(test, terms) @ plain(train, terms)[0]).pmf(test["y"])

    table = np.array([np.concatenate(list(densities(terms))) for terms in SUBSETS])
    weights = np.full(4, 0.25)
    for _ in range(20_000):  # the EM algorithm for a mixture's weights
        weights *= (table / (weights @ table)).mean(axis=1)
    res = model_of(data).fit(ma.CrossValidation(Halves()))
    assert_allclose(res.criterion, -2 * np.log(weights @ table).sum(), rtol=1e-7)
    assert_allclose(res.weights.reindex(LABELS, fill_value=0), weights, atol=1e-3)


def test_it_is_zero_inflated(data):
    def fit(terms):
        def loglike(params):
            extra, y = special.expit(params[0]), data["zeros"]
            counts = law(exog(data, terms) @ params[1:]).pmf(y)
            return np.log(extra * (y == 0) + (1 - extra) * counts).sum()

        return maximum(loglike, 2 + len(terms))

    res = model_of(data, "zeros ~ a + b", ma.ZeroInflated(Geometric())).fit("aic")
    check_aic(res, [fit(terms) for terms in SUBSETS])


def test_it_takes_a_random_intercept(data):
    def fit(terms):
        def loglike(params):
            eta = (exog(data, terms) @ params[1:])[:, None] + params[0] * GRID
            rows = data[["grouped"]].to_numpy() * special.log_expit(eta) + special.log_expit(-eta)
            return special.logsumexp(rows.reshape(12, 20, -1).sum(axis=0), 1, NORMAL).sum()

        return maximum(loglike, 2 + len(terms))

    check_aic(model_of(data, "grouped ~ a + b + (1 | g)").fit("aic"), [*map(fit, SUBSETS)])


def test_it_predicts_with_intervals(data):
    res, new, counts = model_of(data).fit("aic"), data.head(1), np.arange(200)
    mean, cdf = 0.0, 0.0
    for terms, weight in zip(SUBSETS, res.weights[LABELS]):
        (params, _, cov), x = plain(data, terms), exog(new, terms)[0]
        error = np.sqrt(x @ cov @ x)
        mean += weight * np.exp(x @ params)
        cdf += weight * law(x @ params + error * GRID).cdf(counts[:, None]) @ NORMAL
    prediction = res.get_prediction(new)
    table = prediction.summary_frame().iloc[0]
    assert_allclose(table["mean"], mean, rtol=1e-6)
    assert_allclose(table["mean_ci_upper"], np.exp(x @ params + 1.959964 * error), rtol=1e-5)
    assert_allclose(prediction.dist.cdf(counts[:, None])[:, 0], cdf, atol=1e-6)
    assert prediction.dist.ppf(0.975)[0] == np.searchsorted(cdf, 0.975)
    assert_allclose(np.mean(prediction.dist.rvs(4000) <= 3), cdf[3], atol=0.025)
