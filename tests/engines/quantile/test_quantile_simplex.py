"""The batched simplex method for quantiles, against SciPy's linear programming."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from statsmodels.regression import quantile_regression

from modelavg.distributions.asymmetric_laplace import check_loss
from modelavg.engines.quantile.pooling import QuantileRegression
from modelavg.engines.quantile.sparsity import hall_sheather

INDEX = np.array([(0, *others) for others in itertools.combinations(range(1, 5), 2)])


def fit_quantiles(x, y, q, index, start=None):
    return QuantileRegression(x, y, q).fit(index, start)


def least_loss(x, y, q):
    return -linprog(-y, A_eq=x.T, b_eq=np.zeros(x.shape[1]), bounds=(q - 1, q)).fun


def sample(levels, n):
    """With few levels, many rows lie on every vertex."""
    rng = np.random.default_rng(levels + n)
    x = rng.integers(0, levels, (n, 5)).astype(float)
    y = x[:, 1] + rng.integers(0, levels, n)
    x -= x.mean(axis=0)
    x[:, 0] = 1
    return x, y


@pytest.mark.parametrize("q", [0.02, 0.5, 0.75])
@pytest.mark.parametrize(("levels", "n"), [(2, 24), (3, 200), (10**6, 9), (10**6, 200)])
def test_reaches_the_minimum_of_the_linear_programme(levels, n, q):
    x, y = sample(levels, n)
    fits = fit_quantiles(x, y, q, INDEX)
    assert fits.converged.all()
    for columns, params, slopes in zip(INDEX, fits.params, fits.slopes):
        loss = check_loss(y - x[:, columns] @ params, q).sum()
        assert_allclose(loss, least_loss(x[:, columns], y, q), 1e-10)
        assert_allclose(slopes @ x[:, columns], 0, atol=1e-10 * levels)


@pytest.mark.parametrize("levels", [3, 10**6])
def test_the_start_and_the_order_of_the_rows_do_not_matter(levels):
    (x, y), rng = sample(levels, 40), np.random.default_rng(0)
    order, start = rng.permutation(40), rng.normal(size=INDEX.shape)
    start[0] = np.nan
    again = fit_quantiles(x[order], y[order], 0.5, INDEX, start)
    assert_allclose(again.params, fit_quantiles(x, y, 0.5, INDEX).params, atol=1e-9)


@pytest.mark.parametrize("unit", [1e-150, 1, 1e150])
def test_of_equal_minima_the_lowest_is_taken(unit):
    groups, y = np.repeat(np.eye(2), 4, axis=0), np.array([4.0, 1, 3, 2, 10, 40, 20, 30])
    assert_allclose(
        fit_quantiles(groups, y * unit, 0.5, np.array([[0, 1]])).params / unit, [[2, 20]]
    )


def test_the_model_with_no_columns_leaves_the_response():
    x, y = sample(3, 20)
    assert_allclose(fit_quantiles(x, y, 0.5, np.zeros((1, 0), dtype=int)).resid[0], y)


def test_the_bandwidth_is_statsmodels_where_that_is_valid():
    assert_allclose(hall_sheather(200, 0.3), quantile_regression.hall_sheather(200, 0.3))
    assert quantile_regression.hall_sheather(30, 0.02) > 0.02 > hall_sheather(30, 0.02) > 0.01


def hard_sample(kind, n=1500):
    rng = np.random.default_rng(0)
    x, noise = np.column_stack([np.ones(n), rng.normal(size=(n, 4))]), rng.normal(size=n)
    if kind == "rare levels":
        x[:, 3:] = np.arange(n)[:, None] // 3 == [5, 9]
    if kind in ("leverage", "discrete"):
        x[:, 1:] = rng.standard_cauchy((n, 4)) if kind == "leverage" else x[:, 1:] > 0
    noise = {
        "fanned": noise * np.exp(2 * x[:, 1]),
        "outliers": noise + 1e6 * (np.arange(n) % 50 == 0),
        "discrete": noise.round(),
        "exact": 0 * noise,
    }.get(kind, noise)
    return x, x[:, 1] + noise


@pytest.mark.parametrize("q", [0.01, 0.5, 0.8])
@pytest.mark.parametrize(
    "kind", ["normal", "rare levels", "leverage", "fanned", "outliers", "discrete", "exact"]
)
def test_pooling_rows_changes_no_fit(kind, q, monkeypatch):
    x, y = hard_sample(kind)
    pooled = [fit_quantiles(x, y, q, INDEX, start) for start in (None, np.full(INDEX.shape, 1e3))]
    monkeypatch.setattr(QuantileRegression, "_rows_needed", lambda self, p: len(y))
    whole = fit_quantiles(x, y, q, INDEX)
    for fits in pooled:
        assert fits.converged.all()
        assert_allclose(fits.params, whole.params, rtol=1e-8, atol=1e-9)
        assert_allclose(fits.slopes, whole.slopes, atol=1e-7)
