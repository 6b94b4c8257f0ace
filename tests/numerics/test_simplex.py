import itertools

import numpy as np
import pytest

from modelavg.numerics.simplex import solve_simplex


def best_face(vectors, costs):
    """The minimum, by solving the equality-constrained problem on every face."""
    best = np.inf
    for size in range(1, len(costs) + 1):
        for face in map(list, itertools.combinations(range(len(costs)), size)):
            a = vectors[:, face]
            kkt = np.block([[2 * a.T @ a, np.ones((size, 1))], [np.ones(size), 0]])
            w = np.linalg.lstsq(kkt, np.append(-costs[face], 1), rcond=None)[0][:size]
            if w.min() >= -1e-12 and abs(w.sum() - 1) < 1e-9:
                best = min(best, np.sum((a @ w) ** 2) + costs[face] @ w)
    return best


@pytest.mark.parametrize("seed", range(30))
def test_matches_a_search_over_faces(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(2, 12)
    vectors = rng.normal(size=(rows, 7)) + rng.normal(size=(rows, 1))
    vectors[:, 6] = vectors[:, seed % 6]
    costs = rng.uniform(size=7) * (seed % 2)
    found = solve_simplex(vectors, costs)
    assert found.criterion == pytest.approx(best_face(vectors, costs), rel=1e-9, abs=1e-12)
    assert found.weights.min() >= 0
    assert found.weights.sum() == pytest.approx(1, abs=1e-14)
    assert found.gap < 1e-11


@pytest.mark.parametrize("unit", [1e-12, 1e-4, 1e8, 1e14])
def test_weights_ignore_units(unit):
    rng = np.random.default_rng(0)
    vectors, costs = rng.normal(size=(30, 12)), rng.uniform(size=12)
    scaled = solve_simplex(vectors * unit, costs * unit**2)
    np.testing.assert_allclose(scaled.weights, solve_simplex(vectors, costs).weights, atol=1e-12)


@pytest.mark.parametrize("seed", range(20))
def test_gap_closes_with_many_columns_of_unequal_length(seed):
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(15, 600)) * 10.0 ** rng.integers(0, 1 + seed % 5, 600)
    vectors[0] = 3
    costs = rng.integers(0, 9, 600).astype(float)
    weights = solve_simplex(vectors, costs).weights
    gradient = 2 * vectors.T @ (vectors @ weights) + costs
    assert gradient @ weights - gradient.min() < 1e-7


@pytest.mark.parametrize("seed", range(20))
def test_copies_that_differ_by_rounding(seed):
    """As are all the models without the focus of a plug-in average. They once broke quadprog."""
    rng = np.random.default_rng(seed)
    distinct = rng.normal(size=(12, 30)) + 1
    distinct[:, 0] *= 0.3
    copies = distinct[:, :1] * (1 + 2e-16 * rng.integers(-2, 3, (12, 40)))
    start = np.append(np.zeros(30), np.full(40, 1 / 40))
    found = solve_simplex(np.hstack([distinct, copies]), None, start)
    assert found.criterion == pytest.approx(solve_simplex(distinct).criterion, rel=1e-12)
