"""Newton's plain steps, against solves of each model by itself."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from modelavg.numerics.newton import Derivatives
from modelavg.numerics.plain_newton import EXACT_STEP, PlainNewton, newton_step


@pytest.mark.parametrize("count", [3, 100])
def test_a_step_solves_among_the_free_parameters(count):
    rng = np.random.default_rng(0)
    roots, gradient = rng.normal(size=(count, 6, 9)), rng.normal(size=(count, 6))
    information, free = roots @ roots.swapaxes(1, 2), rng.random((count, 6)) < 0.6
    information[0], free[0] = -information[0], True
    step = newton_step(-information, gradient, free)
    assert np.isnan(step[0]).all() and not step[1:][~free[1:]].any()
    for matrix, slope, mask, ours in zip(information[1:], gradient[1:], free[1:], step[1:]):
        assert_allclose(ours[mask], np.linalg.solve(matrix[mask][:, mask], slope[mask]))


def poisson_means(totals):
    """Each parameter is the log of the mean of one count."""

    def objective(params):
        mean = np.exp(params)
        hessian = -mean[:, :, None] * np.eye(len(totals))
        return Derivatives(params @ totals - mean.sum(axis=1), totals - mean, hessian)

    return objective


def test_a_model_with_no_maximum_or_one_past_a_bound_is_given_up():
    newton = PlainNewton(poisson_means(np.array([2.0, 0.0, 0.5])), 1.0, np.array([-9, -99, -0.5]))
    maxima = newton.maximize(np.zeros((3, 3)), np.eye(3, dtype=bool), EXACT_STEP)
    assert_allclose(maxima.params[0], [np.log(2), 0, 0], rtol=1e-15)
    assert_allclose(maxima.value, [2 * np.log(2) - 4, np.nan, np.nan], rtol=1e-15)


@pytest.mark.parametrize("wrong", [[2.2, 1.3], [np.nan, 1.0], [1.9, 1.5]])
def test_a_wrong_first_objective_does_not_change_the_maximum(wrong):
    exact, single = poisson_means(np.array([2.0, 1.5])), poisson_means(np.array(wrong))
    newton, start, present = PlainNewton(exact, 1.0), np.full((1, 2), 0.5), np.ones((1, 2), bool)
    for maxima in (
        newton.maximize(start, present, EXACT_STEP, single),
        newton.locate(start, present, single, exact),
    ):
        assert_allclose(maxima.params[0], np.log([2.0, 1.5]), atol=3e-7)
        assert np.isfinite(maxima.value[0])
