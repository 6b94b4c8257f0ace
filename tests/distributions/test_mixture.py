import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

from modelavg.distributions.central_quantiles import central_quantiles
from modelavg.distributions.student_mixture import StudentMixture

DFS = [1.0, 2.5, 30.0, 1e6, np.inf]


def one_per_row(method):
    return lambda x, *parts: method(StudentMixture(*parts), np.array([x]))[0]


cdf, logpdf, ppf = map(one_per_row, (StudentMixture.cdf, StudentMixture.logpdf, StudentMixture.ppf))


def draw(m, k, atoms=0.0, spread=1.0, seed=0):
    rng = np.random.default_rng(seed)
    weights = special.softmax(3 * rng.normal(size=(m, k)), axis=1)
    smooth = rng.random((m, k)) >= atoms
    loc = spread * rng.normal(size=(m, k)) * smooth
    return weights, loc, rng.uniform(0.5, 2, (m, k)) * smooth, rng.choice(DFS, k)


def plain_cdf(x, weights, loc, scale, df):
    smooth = scale > 0
    z = (x - loc[smooth]) / scale[smooth]
    return weights[smooth] @ stats.t.cdf(z, df[smooth]) + weights[~smooth & (loc <= x)].sum()


@pytest.mark.parametrize("k", [1, 7, 4000])
@pytest.mark.parametrize("spread", [1, 40])
def test_cdf_and_logpdf_match_scipy(k, spread):
    w, loc, scale, df = draw(12, k, atoms=0.4, spread=spread)
    x = np.r_[0, np.linspace(-60, 5, 11)]
    expected = [plain_cdf(x[i], w[i], loc[i], scale[i], df) for i in range(12)]
    assert_allclose(cdf(x, w, loc, scale, df), expected, rtol=1e-11)
    terms = stats.t.logpdf(x[:, None], df, loc, np.where(scale > 0, scale, 1))
    expected = special.logsumexp(np.where(scale > 0, terms, -np.inf), b=w, axis=1)
    assert_allclose(logpdf(x, w, loc, scale, df), expected, rtol=1e-10)


@pytest.mark.parametrize("df", [*DFS, 0.5, 7, 300, 19_000])
def test_tabulated_tail_keeps_relative_accuracy(df):
    x = np.linspace(-36.5, 8, 5001)
    one = np.ones((len(x), 1))
    assert_allclose(cdf(x, [1], 0 * one, one, [df]), stats.t.cdf(x, df), rtol=5e-12)


@pytest.mark.parametrize("k", [1, 7, 1500])
@pytest.mark.parametrize("spread", [1, 3000])
@pytest.mark.parametrize("atoms", [0, 0.5])
def test_ppf_matches_a_root_finder(k, spread, atoms):
    q = np.array([1e-6, 0.025, 0.3, 0.5, 0.975, 1 - 1e-6])
    w, loc, scale, df = draw(len(q), k, atoms, spread)
    for i, x in enumerate(ppf(q, w, loc, scale, df)):
        sign = 1 if q[i] <= 0.5 else -1

        def excess(v, i=i, sign=sign):
            return plain_cdf(v, w[i], sign * loc[i], scale[i], df) - min(q[i], 1 - q[i])

        root = sign * optimize.brentq(excess, -1e7, 1e7, xtol=1e-11, maxiter=500)
        assert x == pytest.approx(root, abs=1e-9, rel=1e-11)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_ppf_follows_the_units(unit):
    w, loc, scale, df = draw(20, 30, atoms=0.3)
    q = np.linspace(0.001, 0.999, 20)
    scaled = ppf(q, w, unit * loc, unit * scale, df) / unit
    assert_allclose(scaled, ppf(q, w, loc, scale, df), rtol=1e-11, atol=1e-11)


def test_ppf_with_scales_far_apart_in_one_row():
    q = np.array([0.1, 0.4, 0.9])
    loc, scale = np.zeros((3, 2)), np.tile([1e-12, 1e12], (3, 1))
    expected = stats.norm.ppf([0.2, 0.3, 0.8]) * [1e12, 1e-12, 1e12]
    assert_allclose(ppf(q, [0.5, 0.5], loc, scale, [np.inf] * 2), expected, rtol=1e-10)


def test_median_between_two_distant_modes():
    # The tails are equal where both modes are the same number of scales away.
    x = ppf([0.5], [0.5, 0.5], [[0, 4000]], [[1, 3]], [8, 8])
    assert x[0] == pytest.approx(1000, abs=1e-9)


def test_quantile_in_a_jump_is_the_atom_exactly():
    q = np.array([0.1, 0.2001, 0.5, 0.8, 0.9])
    x = ppf(q, [0.6, 0.4], np.full((5, 2), 0.3), np.tile([0, 1], (5, 1)), [5, 5])
    assert_array_equal(x[1:4], 0.3)
    assert_allclose(x[[0, 4]], stats.t.ppf([0.25, 0.75], 5, 0.3))


def test_point_masses_alone():
    q = np.array([0, 0.1, 0.25, 0.26, 0.5, 0.75, 0.99, 1])
    loc = np.tile([3.0, -1, 9, 2, 2], (8, 1))
    args = [0.25, 0.25, 0, 0.25, 0.25], loc, 0 * loc, np.full(5, 4)
    assert_array_equal(ppf(q, *args), [-1, -1, -1, 2, 2, 2, 3, 3])
    assert_array_equal(cdf(np.full(8, 2), *args), 0.75)
    assert_array_equal(logpdf(np.full(8, 2), *args), -np.inf)


def test_ends_and_undefined_rows():
    w, loc, scale, df = draw(6, 4)
    loc[2, 1] = scale[3, 0] = w[4, 2] = np.nan
    rest = [np.nan] * 4
    assert_array_equal(ppf([0, 1, 0.5, 0.5, 0.5, 2], w, loc, scale, df), [-np.inf, np.inf, *rest])
    x = [-np.inf, np.inf, 0, 0, 0, np.nan]
    assert_allclose(cdf(x, w, loc, scale, df), [0, 1, *rest])
    assert_array_equal(logpdf(x, w, loc, scale, df), [-np.inf, -np.inf, *rest])


def test_an_infinite_scale_puts_half_its_weight_at_each_end():
    q = np.array([0.04, 0.14, 0.86, 0.96])
    loc, scale = np.tile([1, -np.inf], (4, 1)), np.tile([2, np.inf], (4, 1))
    inner = stats.norm.ppf([0.1, 0.9], 1, 2)
    assert_allclose(ppf(q, [0.9, 0.1], loc, scale, [np.inf] * 2), [-np.inf, *inner, np.inf])
    assert_array_equal(ppf(q, [0, 1], loc, scale, [np.inf] * 2), [-np.inf] * 2 + [np.inf] * 2)
    assert_allclose(cdf(np.ones(4), [0.9, 0.1], loc, scale, [np.inf] * 2), 0.5)


@pytest.mark.parametrize("dfs", [[14.0], [30.0, 31.0], [2e5], [np.inf]])
@pytest.mark.parametrize("spread", [0.01, 1.0, 30.0])
def test_the_quick_quantiles_of_large_mixtures(dfs, spread):
    w, loc, scale, _ = draw(150, 600, spread=spread)
    w, df = w[0], np.resize(dfs, 600)
    scale[0, 5], loc[1, 5], scale[2, np.argmax(w)] = 0, np.nan, np.inf
    q = np.resize([1e-4, 0.025, 0.5, 0.975, 1e-9], (1, 150))
    quick = central_quantiles(q, w, loc, scale, df)[0]
    assert np.isnan(quick[:3]).all() and (spread > 1 or np.isfinite(quick).mean() > 0.5)
    careful = StudentMixture(np.tile(w, (150, 1)), loc, scale, df).ppf(q)
    assert_allclose(StudentMixture(w, loc, scale, df).ppf(q), careful, rtol=1e-8, atol=1e-8)
