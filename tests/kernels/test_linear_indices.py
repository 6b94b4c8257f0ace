"""The likelihoods of counts and categories, against statsmodels, SciPy and finite differences."""

import math
from itertools import combinations

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

from modelavg.engines.likelihood.categories import multinomial_likelihood, ordinal_likelihood
from modelavg.engines.likelihood.counts import (
    NegativeBinomialDensity,
    PoissonDensity,
    ZeroInflatedDensity,
    count_likelihood,
)
from modelavg.numerics import products
from modelavg.numerics.newton import Outcome

N = 300
rng = np.random.default_rng(0)
X = np.column_stack([np.ones(N), rng.normal(size=(N, 3))])
ETA, OFFSET = X @ [1, 0.5, -0.3, 0], rng.normal(size=N) / 4
COUNTS = rng.poisson(np.exp(ETA + OFFSET) * rng.gamma(2, 0.5, N)) * (rng.random(N) > 0.2) * 1.0
LEVELS = np.digitize(ETA + rng.logistic(size=N), [0, 1, 2])
INFLATES = np.array([True, False, True, False, False, True])
BOTH = X[:, [0, 0, 1, 1, 2, 3]]


def likelihood(name, rows=slice(None), weight=None):
    """The likelihood, the positions that all its models have, and those of each optional term."""
    x, y, levels, offset = X[rows], COUNTS[rows], LEVELS[rows], OFFSET[rows]
    weight = np.ones(len(y)) if weight is None else weight
    if name == "negative-binomial":
        return count_likelihood(x, y, weight, offset, overdispersed=True), [0, 1], [[2], [3], [4]]
    if name.startswith("zero"):
        k = name == "zero-negative-binomial"
        made = count_likelihood(BOTH[rows], y, weight, offset, overdispersed=k, inflates=INFLATES)
        return made, list(range(2 + k)), [[j + k] for j in range(2, 6)]
    if name == "multinomial":
        return multinomial_likelihood(x, levels, weight, 4), [0, 1, 2], [[3, 4, 5], [6, 7, 8]]
    return ordinal_likelihood(x[:, 1:], levels, weight, offset, 4, name), [0, 1, 2], [[3], [4], [5]]


def loglike(name, index, params):
    """statsmodels' log-likelihood of the same model, at our parameters."""
    if name == "negative-binomial":
        model = sm.NegativeBinomialP(COUNTS, X[:, index[1:] - 1], offset=OFFSET)
        return model.loglikeobs(np.roll(params, -1)).sum()
    if name.startswith("zero"):
        k = int(name == "zero-negative-binomial")
        x, inflates, b = BOTH[:, index[k:] - k], INFLATES[index[k:] - k], params[k:]
        kind = sm.ZeroInflatedNegativeBinomialP if k else sm.ZeroInflatedPoisson
        model = kind(COUNTS, x[:, ~inflates], exog_infl=x[:, inflates], offset=OFFSET)
        return model.loglike(np.concatenate([b[inflates], b[~inflates], params[:k]]))
    if name == "multinomial":
        return sm.MNLogit(LEVELS, X[:, index[::3] // 3]).loglike(params.reshape(-1, 3).ravel("F"))
    distr = stats.gumbel_l if name == "cloglog" else name
    model = OrderedModel(LEVELS, X[:, index[3:] - 2], offset=OFFSET, distr=distr)
    return model.loglike(np.concatenate([params[3:], params[:1], np.log(np.diff(params[:3]))]))


def pairs(kept, terms):
    return np.array([kept + a + b for a, b in combinations(terms, 2)])


NAMES = ["negative-binomial", "zero-poisson", "zero-negative-binomial", "multinomial"]
every_likelihood = pytest.mark.parametrize("name", [*NAMES, "logit", "probit", "cloglog"])


@every_likelihood
def test_fits_are_the_maxima_of_statsmodels_likelihoods(name):
    made, kept, terms = likelihood(name)
    index = pairs(kept, terms)
    found = made.fit(index)
    assert (found.outcome == Outcome.CONVERGED).all()
    for own, params, value, cov in zip(index, found.params, found.value, found.cov):
        assert_allclose(value, loglike(name, own, params), rtol=1e-12)
        # A step of h standard errors either way loses h^2 / 2, and the two losses are equal.
        for step in 0.01 * np.linalg.cholesky(cov).T:
            up, down = (value - loglike(name, own, params + sign * step) for sign in (1, -1))
            assert_allclose(up + down, 1e-4, rtol=1e-4)
            assert abs(up - down) < 1e-6


@every_likelihood
def test_derivatives_match_finite_differences(name):
    made, kept, terms = likelihood(name, weight=np.linspace(0.5, 2, N))
    index = pairs(kept, terms)
    params = made.fit(index).params + 0.05
    at = made.derivatives(index, params)
    assert_allclose(made.scores(index, params).sum(axis=1), at.gradient, atol=1e-9)
    for j, step in enumerate(1e-5 * np.eye(index.shape[1])):
        up, down = made.derivatives(index, params + step), made.derivatives(index, params - step)
        assert_allclose((up.value - down.value) / 2e-5, at.gradient[:, j], atol=1e-5)
        assert_allclose((up.gradient - down.gradient) / 2e-5, at.hessian[:, j], atol=1e-4)


@every_likelihood
def test_whole_weights_repeat_rows(name):
    weight = 1 + np.arange(N) % 3
    weighted, kept, terms = likelihood(name, weight=weight.astype(float))
    repeated = likelihood(name, rows=np.repeat(np.arange(N), weight))[0]
    for a, b in zip(weighted.fit(pairs(kept, terms)), repeated.fit(pairs(kept, terms))):
        assert_allclose(a, b, rtol=1e-6, atol=1e-9)


@every_likelihood
def test_gathered_columns_give_what_the_table_of_products_does(name, monkeypatch):
    made, kept, terms = likelihood(name)
    expected = made.fit(pairs(kept, terms))
    monkeypatch.setattr(products, "_MAX_PRODUCTS", 0)
    assert_allclose(made.fit(pairs(kept, terms)).cov, expected.cov, rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("alpha", [0, 1e-12, 1e-7, 1e-4, 0.02, 1, 300])
def test_negative_binomial_keeps_its_precision_down_to_the_poisson(alpha):
    y, mu = np.array([0, 1, 5, 63, 64, 65, 66, 900, 20_000.0]), 7.5
    rows = NegativeBinomialDensity(y)(np.full((1, len(y)), math.log(mu)), np.array([[alpha]]))
    for i, count in enumerate(y):
        j, z = np.arange(count), alpha * mu
        per_mean = math.log1p(z) / z if z else 1
        value = math.fsum(np.log1p(alpha * j)) - math.lgamma(count + 1) - mu * per_mean
        assert_allclose(
            rows.value[0, i], value + count * (math.log(mu) - math.log1p(z)), rtol=1e-11
        )
    if alpha == 0:
        assert_allclose(rows.first[1][0], ((y - mu) ** 2 - y) / 2, rtol=1e-12)
        second = y * mu**2 - 2 * mu**3 / 3 - (y - 1) * y * (2 * y - 1) / 6
        assert_allclose(rows.second[1, 1][0], second, rtol=1e-12)


def test_an_extra_zero_is_exact_however_large_its_mean():
    eta = np.array([[10.0, 30.0, 60.0, 900.0]])
    rows = ZeroInflatedDensity(PoissonDensity(np.zeros(4)))(np.full((1, 4), -1.0), eta)
    assert_allclose(rows.value, -math.log1p(math.e), rtol=1e-15)
    assert_allclose([rows.first[1], rows.second[1, 1]], 0, atol=1e-100)


@pytest.mark.parametrize("mean", [1e3, 1e6, 1e9])
def test_large_counts(mean):
    rng = np.random.default_rng(1)
    y = rng.poisson(mean * np.exp(ETA) * rng.gamma(4, 0.25, N)).astype(float)
    made = count_likelihood(X, y, np.ones(N), np.zeros(N), overdispersed=True)
    found = made.fit(np.arange(5)[None])
    alpha, mu = found.params[0, 0], np.exp(X @ found.params[0, 1:])
    assert abs(alpha - 0.25) < 0.05
    # SciPy's log density and ours both cancel terms of the size of y log y.
    expected = stats.nbinom.logpmf(y, 1 / alpha, 1 / (1 + alpha * mu)).sum()
    assert_allclose(found.value, expected, rtol=0, atol=np.finfo(float).eps * y @ np.log(y))
    assert_allclose(((y - mu) / (1 + alpha * mu)) @ X, 0, atol=1e-5)


@pytest.mark.parametrize(
    ("overdispersed", "inflated"), [(True, False), (False, True), (True, True)]
)
def test_underdispersed_counts_end_at_the_poisson(overdispersed, inflated):
    y = np.random.default_rng(2).binomial(6, 1 / (1 + np.exp(1 - ETA))).astype(float)
    x, inflates = (X[:, [0, 0, 1, 2, 3]], np.arange(5) == 0) if inflated else (X, None)
    made = count_likelihood(
        x, y, np.ones(N), np.zeros(N), overdispersed=overdispersed, inflates=inflates
    )
    found, poisson = made.fit(np.arange(overdispersed + x.shape[1])[None]), sm.Poisson(y, X).fit()
    assert found.outcome[0] == (Outcome.DIVERGED if inflated else Outcome.ON_BOUND)
    assert_allclose(found.value, poisson.llf, atol=1e-8)
    assert_allclose(found.params[0, -4:], poisson.params, atol=1e-8)
    assert_allclose(found.cov[0, -4:, -4:], poisson.cov_params(), rtol=1e-5)
