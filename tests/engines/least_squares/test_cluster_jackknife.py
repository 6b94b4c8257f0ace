import numpy as np
from numpy.testing import assert_allclose

from modelavg.engines.least_squares.cluster_jackknife import leave_cluster_out, leave_cluster_out_iv

RNG = np.random.default_rng(0)
GROUPS = RNG.permutation(np.repeat(np.arange(12), [1, 2, 2, 3, 3, 3, 5, 8, 8, 9, 14, 22]))
Z, NOISE = RNG.normal(size=(80, 5)), RNG.normal(size=(80, 2))
DUMMIES = np.eye(12)[GROUPS]


def two_stage(x, z, y):
    return np.linalg.lstsq(z @ np.linalg.lstsq(z, x)[0], y, rcond=1e-9)[0]


def refitted(x, z, y):
    every = [two_stage(x[g != GROUPS], z[g != GROUPS], y[g != GROUPS]) for g in range(12)]
    return every - two_stage(x, z, y)


def test_least_squares_with_an_effect_for_each_cluster():
    x, y = np.hstack([DUMMIES, Z]), NOISE[:, 0]
    q, r = np.linalg.qr(x)
    changes = leave_cluster_out(q, y - q @ (q.T @ y), q.T @ y, GROUPS, 12)
    assert_allclose(np.linalg.solve(r, changes.T).T[:, 12:], refitted(x, x, y)[:, 12:], atol=1e-12)


def test_two_stage_least_squares():
    z, y = np.hstack([DUMMIES, Z]), NOISE.sum(axis=1)
    x = np.column_stack([DUMMIES, Z.sum(axis=1) + NOISE[:, 0], Z[:, :2]])
    q, b = np.linalg.qr(z)[0], two_stage(x, z, y)
    r = np.linalg.qr(q.T @ x, mode="r")
    changes = leave_cluster_out_iv(q, x @ np.linalg.inv(r), y - x @ b, r @ b, GROUPS, 13)
    assert_allclose(np.linalg.solve(r, changes.T).T[:, 12:], refitted(x, z, y)[:, 12:], atol=1e-12)


def test_light_clusters_of_few_rows_and_of_many():
    z, y = Z[:, :2], NOISE.sum(axis=1)
    x = np.column_stack([z.sum(axis=1) + 0.3 * NOISE[:, 0]])
    q, b = np.linalg.qr(z)[0], two_stage(x, z, y)
    leverage = np.bincount(GROUPS, np.sum(q**2, axis=1))
    assert {1, 5} <= set(np.bincount(GROUPS)[leverage < 0.25]) and leverage.max() > 0.25
    r = np.linalg.norm(q.T @ x)
    changes = leave_cluster_out_iv(q, x / r, y - x @ b, r * b, GROUPS, 1)
    assert_allclose(changes / r, refitted(x, z, y), atol=1e-12)
    changes = leave_cluster_out(q, y - q @ (q.T @ y), q.T @ y, GROUPS, 0)
    assert_allclose(changes, refitted(q, q, y), atol=1e-12)


def test_an_effect_of_one_cluster_is_zero_without_it():
    x, y = np.column_stack([np.ones(80), DUMMIES[:, 9]]), NOISE[:, 0] + 50 * DUMMIES[:, 9]
    q, r = np.linalg.qr(x)
    fit = y - q @ (q.T @ y), q.T @ y, GROUPS, 1
    for changes in (leave_cluster_out(q, *fit), leave_cluster_out_iv(q, q, *fit)):
        assert_allclose(np.linalg.solve(r, changes.T).T, refitted(x, x, y), atol=1e-10)
