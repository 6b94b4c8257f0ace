"""Newton's plain steps, against closed forms and statsmodels."""

import itertools

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from modelavg.numerics.masked_cholesky import inverse_root, newton_step
from modelavg.numerics.newton import Derivatives
from modelavg.numerics.plain_newton import PlainNewton, Shortcut


@pytest.mark.parametrize("count", [3, 100])
def test_a_root_inverts_among_the_free_parameters(count):
    rng = np.random.default_rng(0)
    x, free = rng.normal(size=(count, 6, 9)), rng.random((count, 6)) < 0.6
    information = x @ x.swapaxes(1, 2)
    information[0], free[0] = -information[0], True
    roots = inverse_root(-information, free).transpose(2, 0, 1)
    assert np.isnan(roots[0]).any()
    for matrix, mask, root in zip(information[1:], free[1:], roots[1:]):
        expected = np.zeros((6, 6))
        expected[np.ix_(mask, mask)] = np.linalg.inv(matrix[mask][:, mask])
        assert_allclose(root.T @ root, expected)


@pytest.mark.parametrize("count", [3, 100])
def test_a_step_solves_among_the_free_parameters(count):
    rng = np.random.default_rng(0)
    x, slope, free = rng.normal(size=(6, 9)), rng.normal(size=6), rng.random((count, 6)) < 0.6
    for mask, step in zip(free, newton_step(-x @ x.T, slope, free)):
        assert_allclose(step[mask], np.linalg.solve(x[mask] @ x[mask].T, slope[mask]))
        assert not step[~mask].any()


def poisson(x, y, hessians=True):
    def objective(_, params):
        mean = np.exp(params @ x.T)
        hessian = -np.einsum("bn,ni,nj->bij", mean, x, x) if hessians else np.empty((len(mean), 0))
        return Derivatives(params @ (y @ x) - mean.sum(axis=1), (y - mean) @ x, hessian)

    return objective


def test_a_model_with_no_maximum_or_one_past_a_bound_is_given_up():
    newton = PlainNewton(poisson(np.eye(3), np.array([2, 0, 0.5])), 1.0, np.array([-9, -99, -0.5]))
    maxima = newton.maximize(np.zeros((3, 3)), np.eye(3, dtype=bool))
    assert_allclose(maxima.params[0], [np.log(2), 0, 0], rtol=1e-15)
    assert_allclose(maxima.value, [2 * np.log(2) - 4, np.nan, np.nan], rtol=1e-15)


@pytest.mark.parametrize("hessians", [True, False])
@pytest.mark.parametrize("wrong", [[2.2, 1.3], [np.nan, 1.0], [1.9, 1.5]])
def test_a_wrong_shortcut_does_not_change_the_maximum(wrong, hessians):
    x, y, wrong = np.eye(2), np.array([2.0, 1.5]), np.array(wrong)
    newton, start, present = PlainNewton(poisson(x, y)), np.full((1, 2), 0.5), np.ones((1, 2), bool)
    shortcut = Shortcut(poisson(x, y, False), poisson(x, wrong, hessians), poisson(1.1 * x, wrong))
    for fit in newton.maximize, newton.locate:
        maxima = fit(start, present, shortcut)
        assert_allclose(maxima.params[0], np.log(y), atol=3e-7)
        assert np.isfinite(maxima.value[0])


def test_every_subset_is_exact_after_about_one_hessian():
    rng = np.random.default_rng(0)
    x = sm.add_constant(rng.normal(size=(400, 7)))
    y = rng.poisson(np.exp(x[:, :4] @ [0.5, 0.3, -0.2, 0.1]))
    present = np.array([[True, *bits] for bits in itertools.product([False, True], repeat=7)])
    start, exact, counts = sm.Poisson(y, x).fit(disp=0).params * present, poisson(x, y), []

    def counted(models, params):
        counts.append(len(models))
        return exact(models, params)

    slopes = poisson(x, y, hessians=False)
    maxima = PlainNewton(counted).maximize(start, present, Shortcut(slopes, slopes, exact))
    assert sum(counts) < 1.1 * len(present)
    for model in range(0, len(present), 9):
        expected = sm.Poisson(y, x[:, present[model]]).fit(disp=0, tol=1e-13)
        params, cov, _ = maxima.among(np.array([model]), np.flatnonzero(present[model])[None])
        assert_allclose(params[0], expected.params, atol=1e-12)
        assert_allclose(np.sqrt(cov[0].diagonal()), expected.bse, rtol=2e-7)
