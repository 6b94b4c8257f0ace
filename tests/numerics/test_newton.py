"""The batched Newton maximiser, on functions whose maxima are known."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import nnls, rosen, rosen_der, rosen_hess

from modelavg.numerics.newton import Derivatives, Outcome, maximize
from modelavg.numerics.separation import find_limit


def one_at_a_time(function):
    """An objective from a function of one model's position and parameters."""

    def objective(models, params):
        return Derivatives(*map(np.array, zip(*map(function, models, params))))

    return objective


def poisson(exog, endog):
    def function(_, params):
        mu = np.exp(exog @ params)
        return endog @ (exog @ params) - mu.sum(), (endog - mu) @ exog, -(exog.T * mu) @ exog

    return one_at_a_time(function)


@pytest.fixture
def counts():
    rng = np.random.default_rng(0)
    exog = np.column_stack([np.ones(60), rng.normal(size=60), np.arange(60) < 10])
    return exog, rng.poisson(np.exp(1 + 0.3 * exog[:, 1])).astype(float)


@pytest.mark.parametrize("warm", [None, 0.1, -40.0, 900.0, np.nan])
def test_any_warm_start_gives_the_same_fit(counts, warm):
    exog, endog = counts
    warm_start = None if warm is None else np.full((1, 3), warm)
    found = maximize(poisson(exog, endog), np.zeros((1, 3)), warm_start=warm_start)
    expected = sm.Poisson(endog, exog).fit(disp=0, tol=1e-12)
    assert found.outcome[0] == Outcome.CONVERGED
    assert_allclose(found.params[0], expected.params, atol=1e-9)
    assert_allclose(found.cov[0], expected.cov_params(), rtol=1e-5)


def test_indefinite_hessians():
    objective = one_at_a_time(lambda _, x: (-rosen(x), -rosen_der(x), -rosen_hess(x)))
    found = maximize(objective, np.random.default_rng(0).uniform(-3, 3, size=(40, 2)))
    assert (found.outcome == Outcome.CONVERGED).all()
    assert_allclose(found.params, 1, atol=1e-7)


@pytest.mark.parametrize("lower", [-np.inf, 0.0])
def test_a_start_at_a_minimum_is_left(lower):
    objective = one_at_a_time(
        lambda _, x: (x[0] ** 2 - x[0] ** 4 / 2, 2 * x - 2 * x**3, [2 - 6 * x**2])
    )
    found = maximize(objective, np.zeros((1, 1)), lower=lower)
    assert_allclose(np.abs(found.params), 1, atol=1e-8)


def test_bounds_give_non_negative_least_squares():
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(50, 12, 4)) + rng.normal(size=(50, 12, 1)), rng.normal(size=(50, 12))

    def function(k, params):
        resid = y[k] - x[k] @ params
        return -resid @ resid / 2, resid @ x[k], -x[k].T @ x[k]

    found = maximize(one_at_a_time(function), np.ones((50, 4)), lower=0.0)
    expected = np.array([nnls(*pair)[0] for pair in zip(x, y)])
    assert_allclose(found.params, expected, atol=1e-10)
    assert ((found.outcome == Outcome.ON_BOUND) == (expected == 0).any(axis=1)).all()
    assert ((np.einsum("bii->bi", found.cov) == 0) == (expected == 0)).all()


def test_a_level_with_no_events_reaches_its_limit(counts):
    exog, endog = counts
    endog[:10] = 0
    limit = find_limit(exog, -1.0 * (endog == 0))
    found = maximize(poisson(exog, endog), np.zeros((1, 3)), judge=lambda *_: limit)
    rest = maximize(poisson(exog[10:, :2], endog[10:]), np.zeros((1, 2)))
    assert found.outcome[0] == Outcome.DIVERGED
    assert_allclose(found.value, rest.value, atol=1e-9)
    assert_allclose(found.params[:, :2], rest.params, atol=1e-9)
    assert_allclose(found.cov[:, :2, :2], rest.cov, rtol=1e-5)
    assert_allclose(np.abs(found.divergent[0]).sum(axis=1), [0, 0, 1], atol=1e-8)


def test_collinear_columns_do_not_pass_for_divergence(counts):
    exog, endog = counts
    mixed = exog @ np.array([[1, 0, 0], [0, 1, 1], [0, 0, 1e-4]])
    found, plain = (maximize(poisson(x, endog), np.zeros((1, 3))) for x in (mixed, exog))
    assert found.outcome[0] == Outcome.CONVERGED
    assert_allclose(found.value, plain.value, atol=1e-9)


def test_a_failure_does_not_spoil_the_batch():
    def function(k, x):
        return [(-x @ x, -2 * x, [[-2]]), (np.nan, x, [[-1]]), (x[0], [1], [[0]])][k]

    found = maximize(one_at_a_time(function), np.ones((3, 1)))
    assert list(found.outcome) == [Outcome.CONVERGED, Outcome.FAILED, Outcome.FAILED]
    assert_allclose(found.value, [0, np.nan, np.nan], atol=1e-12)


def test_models_without_parameters():
    objective = one_at_a_time(lambda k, x: (-1.0 - k, x, np.zeros((0, 0))))
    found = maximize(objective, np.zeros((2, 0)), warm_start=np.zeros((2, 0)))
    assert_allclose(found.value, [-1, -2])
    assert (found.outcome == Outcome.CONVERGED).all()
