import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from modelavg.search.penalized import penalized_path

PENALTIES = ["lasso", "scad", "mcp"]
MIXED = [1, 3, 1, 2, 4, 1, 1, 2]


def problem(n, widths, rho=0.8, seed=0):
    rng = np.random.default_rng(seed)
    raw = rng.normal(size=(n, sum(widths)))
    for k in range(1, raw.shape[1]):
        raw[:, k] = rho * raw[:, k - 1] + np.sqrt(1 - rho**2) * raw[:, k]
    x = np.hstack([np.linalg.qr(block)[0] for block in np.split(raw, np.cumsum(widths)[:-1], 1)])
    return x, raw[:, :5] @ [2, -2, 0, 1, -0.5] + rng.normal(size=n)


def slope(penalty, t, lam):
    """As in Fan and Li (2001) and Zhang (2010)."""
    if penalty == "scad":
        return lam if t <= lam else max(3.7 * lam - t, 0) / 2.7
    return max(lam - t / 3, 0) if penalty == "mcp" else lam


def lars_supports(x, y):
    """The supports between LARS's knots, up to the first that is full."""
    lars_path = pytest.importorskip("sklearn.linear_model").lars_path
    knots = lars_path(x, 1e6 * y, method="lasso", max_iter=5000)[2].T
    between = np.abs(knots[1:] + knots[:-1]) > 1e-12 * np.abs(knots[1:]).max(1, keepdims=True)
    supports = list(dict.fromkeys([(False,) * x.shape[1], *map(tuple, between)]))
    full = [all(support) for support in supports]
    return np.array(supports[: full.index(True) + 1] if any(full) else supports)


@pytest.mark.parametrize(("n", "p", "rho"), [(60, 15, 0.5), (30, 15, 0.97), (20, 50, 0.8)])
@pytest.mark.parametrize("seed", range(5))
def test_lasso_supports_are_those_of_lars(n, p, rho, seed):
    x, y = problem(n, [1] * p, rho, seed)
    assert_array_equal(penalized_path(x, y, [1] * p, "lasso").supports, lars_supports(x, y))


def test_lasso_coefficients_are_scikit_learns():
    lasso_path = pytest.importorskip("sklearn.linear_model").lasso_path
    x, y = problem(60, [1] * 15)
    path = penalized_path(x, y, [1] * 15, "lasso")
    for lam, b in zip(path.lambdas, path.coefs):
        # A warm start would pass scikit-learn's test of the duality gap just past a knot, unmoved.
        options = {"coef_init": np.ones(15), "tol": 1e-15, "max_iter": 10**5}
        assert_allclose(b, lasso_path(x, y, alphas=[lam / 60], **options)[1][:, 0], atol=1e-8)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize(("n", "widths"), [(40, [1] * 12), (40, MIXED), (14, MIXED * 2)])
@pytest.mark.parametrize("rho", [0.5, 0.999])
def test_optimality_conditions(penalty, n, widths, rho):
    x, y = problem(n, widths, rho)
    path, cuts = penalized_path(x, y, widths, penalty), np.cumsum(widths)[:-1]
    assert np.all(np.diff(path.lambdas) < 0) and not path.supports[0].any()
    for lam, b in zip(path.lambdas, path.coefs):
        tolerance = 1e-9 * lam + 1e-13 * (np.linalg.norm(y) + np.abs(b).sum())
        for part, pull in zip(np.split(b, cuts), np.split(x.T @ (y - x @ b), cuts)):
            t, bound = np.linalg.norm(part), lam * np.sqrt(len(part))
            if t:
                assert np.abs(pull - slope(penalty, t, bound) * part / t).max() <= tolerance
            else:
                assert np.linalg.norm(pull) <= bound + tolerance


@pytest.mark.parametrize("penalty", PENALTIES)
def test_orthogonal_groups_enter_one_by_one_however_close(penalty):
    y = np.array([1.001, 1.001, 1, 3, 1.002, -1.002, 1.002])
    path = penalized_path(np.eye(7), y, [2, 1, 1, 3], penalty)
    assert_array_equal(path.supports, np.arange(5)[:, None] > [2, 3, 0, 1])


def test_mcp_is_firm_thresholding_when_orthogonal():
    y = np.array([5, -2, 0.1])
    path = penalized_path(np.eye(3), y, [1, 1, 1], "mcp")
    firm = np.clip(1.5 * (np.abs(y) - path.lambdas[:, None]), 0, np.abs(y))
    assert_allclose(path.coefs, np.sign(y) * firm, atol=1e-9)


@pytest.mark.parametrize("penalty", PENALTIES)
def test_units_and_a_triangular_factor_change_nothing(penalty):
    x, y = problem(40, MIXED)
    path, r = penalized_path(x, y, MIXED, penalty), np.linalg.qr(np.c_[x, y], mode="r")
    for unit in (1e-200, 1e12):
        other = penalized_path(r[:-1, :-1], unit * r[:-1, -1], MIXED, penalty)
        assert_array_equal(other.supports, path.supports)
        assert_allclose(other.lambdas / unit, path.lambdas)
        assert_allclose(other.coefs / unit, path.coefs, atol=1e-7)


@pytest.mark.parametrize("penalty", PENALTIES)
def test_bounds_cut_the_path_short(penalty):
    x, y = problem(40, MIXED)
    whole = penalized_path(x, y, MIXED, penalty).supports
    for bound, size in (("max_columns", whole @ MIXED), ("max_groups", whole.sum(axis=1))):
        for most in (0, 6):
            cut = penalized_path(x, y, MIXED, penalty, **{bound: most}).supports
            assert_array_equal(cut, whole[: np.argmax(size > most)])


@pytest.mark.parametrize("penalty", PENALTIES)
def test_a_copy_of_a_column_is_never_in_beside_it(penalty):
    x, y = problem(40, [1] * 6)
    supports = penalized_path(np.c_[x, -x[:, 0]], y, [1] * 7, penalty).supports
    assert not supports[:, -1].any() and supports[-1, :-1].all()


@pytest.mark.parametrize("penalty", PENALTIES)
def test_an_exact_fit_ends_the_path(penalty):
    x, _ = problem(30, [1] * 60, rho=0)
    path = penalized_path(x, x[:, [3, 9]] @ [2, -1], [1] * 60, penalty)
    assert_array_equal(np.flatnonzero(path.supports[-1]), [3, 9])


def test_nothing_to_explain_or_nothing_to_choose():
    assert_array_equal(penalized_path(np.eye(2), np.zeros(2), [1, 1], "mcp").supports, [[0, 0]])
    assert penalized_path(np.empty((3, 0)), np.ones(3), [], "lasso").supports.shape == (1, 0)
