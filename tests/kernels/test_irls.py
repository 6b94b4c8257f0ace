import itertools
import pickle
import warnings

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

from modelavg.engines.likelihood.irls import SubsetFitter
from modelavg.engines.likelihood.likelihoods import profile_loglike
from modelavg.numerics.separation import diverges

F, L = sm.families, sm.families.links
FAMILIES = [
    *(F.Binomial(link()) for link in (L.Logit, L.Probit, L.CLogLog, L.LogLog, L.Cauchy)),
    *(F.Binomial(link()) for link in (L.Log, L.LogC, L.Identity)),
    *(F.Poisson(link()) for link in (L.Log, L.Sqrt, L.Identity)),
    *(F.NegativeBinomial(link(), alpha=0.3) for link in (L.Log, L.Identity)),
    *(F.Gamma(link()) for link in (L.InversePower, L.Log, L.Identity)),
    *(F.Gaussian(link()) for link in (L.Identity, L.Log, L.InversePower)),
    *(F.InverseGaussian(link()) for link in (L.InverseSquared, L.Log)),
    F.Tweedie(var_power=1.5),
]


def name(family):
    return f"{type(family).__name__}-{type(family.link).__name__}"


def design(n, width, seed=0):
    rng = np.random.default_rng(seed)
    return np.c_[np.ones(n), rng.normal(size=(n, width - 1))], rng


def subsets(width, size):
    return np.array([(0, *c) for c in itertools.combinations(range(1, width), size)])


def sample(family, n=150):
    x, rng = design(n, 4)
    binomial = isinstance(family, F.Binomial)
    low, high = family.link(np.array([0.38, 0.45] if binomial else [5.0, 5.6]))
    offset = (high - low) * rng.uniform(-0.2, 0.2, n)
    mu = family.link.inverse(low + (high - low) * (x @ [0, 0.7, -0.4, 0]) + offset)
    weight = rng.integers(1, 6, n)
    if binomial:
        return x, rng.binomial(weight, mu) / weight, weight, offset
    counts = isinstance(family, (F.Poisson, F.NegativeBinomial))
    return x, rng.poisson(mu) if counts else rng.gamma(8, mu / 8), weight, offset


def glm(y, x, family, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sm.GLM(y, x, family, **options).fit(tol=1e-13, tol_criterion="params", scale=1.0)


@pytest.mark.parametrize("family", FAMILIES, ids=name)
def test_matches_statsmodels(family):
    x, y, weight, offset = sample(family)
    index = subsets(4, 2)
    fitter = pickle.loads(pickle.dumps(SubsetFitter(x, y, family, weight, offset)))
    cold = fitter.fit(index)
    starts = [cold.params * [1, 1, 0], -40 * cold.params, np.nan * cold.params]
    expected = [glm(y, x[:, c], family, var_weights=weight, offset=offset) for c in index]
    for fit in [cold, *(fitter.fit(index, start) for start in starts)]:
        assert fit.converged.all() and not fit.separated.any()
        for i, one in enumerate(expected):
            assert_allclose((fit.params[i] - one.params) / one.bse, 0, atol=3e-9)
            error = fit.inverse_information[i] - one.cov_params()
            assert_allclose(error / np.outer(one.bse, one.bse), 0, atol=1e-8)
            assert_allclose(fit.mu[i], one.mu, rtol=1e-8)
            assert_allclose(fit.deviance[i], one.deviance, rtol=1e-12)
            assert_allclose(fit.pearson[i], one.pearson_chi2, rtol=1e-8)


@pytest.mark.parametrize("width", [5, 60])
def test_many_blocks_of_narrow_and_wide_designs(width):
    x, rng = design(2000, width)
    y = rng.random(2000) < special.expit(x[:, 1])
    index = np.array([rng.permutation(width)[:3] for _ in range(70)])
    fit = SubsetFitter(x, y, F.Binomial()).fit(index)
    for i in (0, 33, 69):
        assert_allclose(
            fit.params[i], glm(1.0 * y, x[:, index[i]], F.Binomial()).params, atol=1e-10
        )


@pytest.mark.parametrize("family", [F.Poisson(), F.Gamma(L.Log())], ids=name)
def test_no_columns_and_no_models(family):
    x, y, weight, offset = sample(family)
    fitter = SubsetFitter(x, y, family, weight, offset)
    fit = fitter.fit(np.empty((2, 0), dtype=int))
    assert fit.converged.all() and fit.inverse_information.shape == (2, 0, 0)
    assert_allclose(fit.deviance, family.deviance(y, np.exp(offset), weight))
    assert fitter.fit(np.empty((0, 2), dtype=int)).mu.shape == (0, len(y))


def test_rows_of_zero_weight_are_only_predicted():
    family = F.Gamma(L.Identity())
    x, y, weight, _ = sample(family)
    x[0, 1], weight[0] = -1e3, 0
    fit = SubsetFitter(x, y, family, weight).fit([[0, 1]])
    expected = glm(y[1:], x[1:, :2], family, var_weights=weight[1:])
    assert_allclose(fit.mu[0], x[:, :2] @ expected.params)


@pytest.mark.parametrize(
    "family", [f for f in FAMILIES if name(f).startswith(("Ga", "Inv"))], ids=name
)
@pytest.mark.parametrize("unit", [1e-30, 1e9])
def test_units_of_the_response_do_not_matter(family, unit):
    x, y, *_ = sample(family)
    plain, scaled = (SubsetFitter(x, u * y, family).fit(subsets(4, 2)) for u in (1, unit))
    assert scaled.converged.all()
    assert_allclose(scaled.mu / unit, plain.mu, rtol=1e-9)


@pytest.mark.parametrize("family", [F.Gaussian(), F.Gamma(L.Log()), F.Poisson()], ids=name)
def test_exact_fit_converges(family):
    x, _ = design(40, 3)
    fit = SubsetFitter(x, family.link.inverse(x @ [2, 0.5, -1]), family).fit([[0, 1, 2]])
    assert fit.converged[0]
    assert_allclose(fit.params[0], [2, 0.5, -1], rtol=1e-10)


def test_steps_that_leave_the_range_are_halved():
    x, rng = design(60, 2, seed=3)
    y = rng.gamma(1, np.exp(1.5 * x[:, 1]))
    fit = SubsetFitter(x, y, F.Gamma()).fit([[0, 1]])
    assert fit.converged[0] and fit.mu.min() > 0
    assert_allclose(x.T @ fit.mu[0], x.T @ y, rtol=1e-9)


def test_optimum_on_the_edge_of_the_range():
    x, rng = design(80, 2)
    y = 1.0 * (rng.random(80) < special.expit(3 * x[:, 1]))
    family = F.Binomial(L.Log())
    fit = SubsetFitter(x, y, family).fit([[0, 1]])
    edge = optimize.minimize_scalar(
        lambda b: family.deviance(y, np.exp(b * (x[:, 1] - x[:, 1].max()))), bounds=(0.01, 5)
    )
    assert not fit.separated[0] and not fit.converged[0] and fit.mu.max() <= 1
    assert fit.deviance[0] == pytest.approx(edge.fun, abs=1e-6)


def test_model_with_no_valid_mean():
    x, y, *_ = sample(F.Gamma())
    fit = SubsetFitter(x, y, F.Gamma()).fit([[1], [0]])
    assert_array_equal(fit.converged, [False, True])
    assert fit.deviance[0] == np.inf


@pytest.mark.parametrize("family", [*FAMILIES[:5], FAMILIES[8], FAMILIES[11]], ids=name)
def test_a_group_of_zeros_is_separated_and_spares_the_rest(family):
    x, y, weight, _ = sample(family)
    group = np.arange(len(y)) < 6
    x[:, 3], y[group] = (group - group.mean()) / group.std(), 0
    fitter, index = SubsetFitter(x, y, family, weight), subsets(4, 2)
    parents = fitter.fit(index[:, [0, 2]]).params
    for fit in (fitter.fit(index), fitter.fit(index, np.insert(parents, 1, 0, axis=1))):
        assert_array_equal(fit.separated, [False, True, True])
        assert fit.converged.all()
        assert_allclose(fit.params[0], glm(y, x[:, :3], family, var_weights=weight).params)
        limit = glm(y[~group], x[~group, :2], family, var_weights=weight[~group])
        assert_allclose(fit.deviance[1], limit.deviance, rtol=1e-12)
        assert_allclose(fit.mu[1, ~group], limit.mu, rtol=1e-8)
        assert not fit.mu[1:, group].any()
        # The other group's intercept and the slope are estimable; the two columns apart are not.
        rows = np.array([[1, 0, x[-1, 3]], [0, 1, 0], [1, 0, 0], [0, 0, 1]])
        assert_array_equal(diverges(rows, fit.divergent[1]), [False, False, True, True])
        assert_allclose(rows[:2] @ fit.params[1], limit.params, rtol=1e-8)
        cov = rows[:2] @ fit.inverse_information[1] @ rows[:2].T
        assert_allclose(cov, limit.cov_params(), rtol=1e-7)


@pytest.mark.parametrize("family", FAMILIES[:4], ids=name)
def test_one_swapped_pair_tells_separation_from_extreme_fits(family):
    x, _ = design(200, 2)
    x[:, 1].sort()
    y = 1.0 * (np.arange(200) >= 90)
    fit = SubsetFitter(x, y, family).fit([[0, 1]])
    assert fit.separated[0] and fit.deviance[0] == 0
    y[[89, 90]] = 1, 0
    fit = SubsetFitter(x, y, family).fit([[0, 1]])
    assert fit.converged[0] and not fit.separated[0] and fit.mu.min() < 1e-30


@pytest.mark.parametrize("family", [F.Binomial(), F.Binomial(L.Probit()), F.Poisson()], ids=name)
@pytest.mark.parametrize("seed", range(3))
def test_separation_agrees_with_stiemkes_alternative(family, seed):
    """A maximum exists just if residuals of the right signs can be orthogonal to the columns."""
    x, rng = design(16, 7, seed)
    x[:, 4:] = x[:, 4:] > 0.5
    y = 1.0 * (rng.random(16) < special.expit(2 * x[:, 1] - 1))
    bounds = [(None, -1) if v == 0 else (None if "Poisson" in name(family) else 1, None) for v in y]
    index = np.array([c for c in subsets(7, 3) if np.linalg.matrix_rank(x[:, c]) == 4])
    exists = [
        optimize.linprog(0 * y, A_eq=x[:, c].T, b_eq=np.zeros(4), bounds=bounds).success
        for c in index
    ]
    fit = SubsetFitter(x, y, family).fit(index)
    assert_array_equal(~fit.separated, exists)
    assert fit.converged.all()


def test_trials_remembered_by_the_family_are_ignored():
    x, y, weight, _ = sample(F.Binomial())
    family = F.Binomial(L.Probit())
    expected = glm(np.c_[y * weight, (1 - y) * weight], x, family)
    fit = SubsetFitter(x, y, family, weight).fit([[0, 1, 2, 3]])
    assert_allclose(fit.deviance[0], expected.deviance)


@pytest.mark.parametrize(
    "family", [F.Gaussian(L.Log()), F.Gamma(L.Log()), F.InverseGaussian(L.Log())], ids=name
)
@pytest.mark.parametrize("shape", [0.3, 8, 1e4])
def test_profile_is_the_maximum_over_the_scale(family, shape):
    x, rng = design(60, 3)
    y, weight = rng.gamma(shape, np.exp(0.3 * x[:, 1]) / shape), rng.uniform(0.2, 5, 60)
    fit = SubsetFitter(x, y, family, weight).fit(subsets(3, 1))
    for llf, mu in zip(profile_loglike(family, y, weight, fit.deviance), fit.mu):
        best = optimize.minimize_scalar(
            lambda t, mu=mu: -family.loglike(y, mu, weight, scale=np.exp(t)),
            bounds=(-15, 20),
            options={"xatol": 1e-8},
        )
        assert llf == pytest.approx(-best.fun, abs=1e-8)
