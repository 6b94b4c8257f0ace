"""The limit of a separated fit, against one linear programme for each row."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

from modelavg.numerics.separation import diverges, find_limit


def problem(seed):
    """Few rows, dummies and ties; for odd seeds, rows that must not move, as counts have."""
    rng = np.random.default_rng(seed)
    n, p = rng.integers(8, 22), rng.integers(2, 7)
    x = np.c_[np.ones(n), rng.normal(size=(n, p)).round(1)]
    x[:, 3:] = x[:, 3:] > 0.8
    event = x[:, 1] + rng.normal(size=n) > 0.5
    return x, np.where(event, 1.0 - seed % 2, -1.0), rng


def can_move(x, signs, row):
    moving, fixed = (x * signs[:, None])[signs != 0], x[signs == 0]
    best = linprog(-row, -moving, np.zeros(len(moving)), fixed, np.zeros(len(fixed)), (-1, 1))
    return -best.fun > 1e-7


@pytest.mark.parametrize("seed", range(30))
def test_separated_rows_and_divergent_coefficients(seed):
    x, signs, _ = problem(seed)
    separated = np.array([can_move(x, signs, row) for row in x * signs[:, None]])
    limit = find_limit(x, signs)
    if not separated.any():
        assert limit is None
        return
    assert_array_equal(limit.separated, separated)
    assert_array_equal(diverges(x, limit.divergent), separated)
    each = np.eye(x.shape[1])
    free = [can_move(x, signs, row) or can_move(x, signs, -row) for row in each]
    assert_array_equal(diverges(each, limit.divergent), free)
    assert (signs * (x @ limit.direction))[separated].min() == pytest.approx(1)
    assert_allclose((x @ limit.direction)[~separated], 0, atol=1e-10)


def test_the_direction_does_not_depend_on_the_coding_or_the_order_of_rows():
    found = 0
    for x, signs, rng in map(problem, range(30)):
        if (limit := find_limit(x, signs)) is not None:
            coding, order = rng.normal(size=(x.shape[1],) * 2), rng.permutation(len(x))
            other = find_limit(x[order] @ coding, signs[order])
            assert_allclose(x @ coding @ other.direction, x @ limit.direction, atol=1e-7)
            found += 1
    assert 10 < found < 30


def test_a_narrow_gap_among_many_rows():
    x = np.c_[np.ones(50_000), np.linspace(-2, 2, 50_000)]
    signs = np.sign(x[:, 1] - 0.3)
    assert find_limit(x, signs).separated.all()
    first = np.argmax(signs)
    signs[[first - 1, first]] = 1, -1
    assert find_limit(x, signs) is None
