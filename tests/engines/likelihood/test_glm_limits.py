"""GLMs under every link, and at the edges: of the mean's range, of the units, and of separation."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

import modelavg as ma

F, L = sm.families, sm.families.links
FAMILIES = [
    *((F.Binomial, link) for link in (L.Logit, L.Probit, L.CLogLog, L.LogLog, L.Cauchy)),
    *((F.Poisson, link) for link in (L.Log, L.Sqrt, L.Identity)),
    *((F.Binomial, link) for link in (L.Log, L.LogC, L.Identity)),
    *((F.NegativeBinomial, link) for link in (L.Log, L.Identity)),
    *((F.Gamma, link) for link in (L.InversePower, L.Log, L.Identity)),
    *((F.Gaussian, link) for link in (L.Identity, L.Log, L.InversePower)),
    *((F.InverseGaussian, link) for link in (L.InverseSquared, L.Log)),
]
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*does not respect the domain", "ignore:The likelihood has no maximum"
)


def family_of(kind, link):
    return kind(link(), 0.3) if kind is F.NegativeBinomial else kind(link())


def design(n, width, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(n, width - 1)), columns=list("abcdef")[: width - 1])
    return sm.add_constant(x), rng


def sample(family, n=150):
    (x, rng), binomial = design(n, 4), isinstance(family, F.Binomial)
    low, high = family.link(np.array([0.38, 0.45] if binomial else [5.0, 5.6]))
    offset, weight = (high - low) * rng.uniform(-0.2, 0.2, n), rng.integers(1, 6, n)
    mu = family.link.inverse(low + (high - low) * (x.to_numpy() @ [0, 0.7, -0.4, 0]) + offset)
    if binomial:
        return x, rng.binomial(weight, mu) / weight, weight, offset
    counts = isinstance(family, F.Poisson | F.NegativeBinomial)
    return x, rng.poisson(mu) if counts else rng.gamma(8, mu / 8), weight, offset


def ours(y, x, family, weight=None, **options):
    if weight is not None:
        options |= {"sample_weight": weight, "weight_type": "precision"}
    return ma.ModelAverage(y, x, family=family, **options).fit("aic")


def theirs(y, x, family, weight=None, offset=None):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = sm.GLM(y, x, family, offset, var_weights=weight)
        return model.fit(tol=1e-13, tol_criterion="params")


@pytest.mark.parametrize(("kind", "link"), FAMILIES)
def test_every_link_matches_statsmodels(kind, link):
    family = family_of(kind, link)
    x, y, weight, offset = sample(family)
    res = ours(y, x, family, weight, offset=offset, candidates=[["a"], ["a", "b"], list("abc")])
    alone = ours(y, x, family, weight, offset=offset, keep=list("abc"))
    expected = theirs(y, x, family, weight, offset)
    assert_allclose((alone.params - expected.params) / expected.bse, 0, atol=3e-9)
    assert_allclose(alone.bse, expected.bse, rtol=1e-7)
    assert_allclose(alone.fittedvalues, expected.mu, rtol=1e-8)
    assert_allclose(res.models.loc["a + b + c", "deviance"], expected.deviance, rtol=1e-12)


@pytest.mark.parametrize(("kind", "link"), FAMILIES[13:])
@pytest.mark.parametrize("unit", [1e-30, 1e9])
def test_units_of_the_response_do_not_matter(kind, link, unit):
    x, y, *_ = sample(family := kind(link()))
    plain, scaled = (ours(u * y, x, family) for u in (1, unit))
    assert_allclose(scaled.fittedvalues / unit, plain.fittedvalues, rtol=1e-8)


@pytest.mark.filterwarnings("ignore:.*exact fit")
@pytest.mark.parametrize("family", [F.Gaussian(), F.Gamma(L.Log())])
def test_an_exact_fit_converges(family):
    x, _ = design(40, 3)
    res = ours(family.link.inverse(x @ [2, 0.5, -1]), x, family)
    assert_allclose(res.params, [2, 0.5, -1], rtol=1e-10)


@pytest.mark.parametrize("seed", range(3, 8))
def test_a_start_or_step_that_leaves_the_range_is_mended(seed):
    x, rng = design(60, 2, seed)
    y = rng.gamma(1, np.exp(1.5 * x["a"]))
    mu = ours(y, x, F.Gamma(), keep="a").fittedvalues
    assert mu.min() > 0
    assert_allclose(x.T @ mu, x.T @ y, rtol=1e-9)


def test_an_optimum_near_the_edge_of_the_range_is_reached():
    reached = 0
    for seed in range(12):
        x, rng = design(200, 3, seed)
        x[["a", "b"]] = rng.random((200, 2))
        y = 1.0 * (rng.random(200) < np.exp(-0.9 + 0.5 * x["a"] + 0.3 * x["b"]))

        def loss(b, x=x, y=y):
            eta = np.minimum(x @ b, -1e-12)
            return -np.sum(y * eta + (1 - y) * np.log(-np.expm1(eta)))

        inside = optimize.LinearConstraint(x.to_numpy(), ub=0)
        best = optimize.minimize(loss, [-1, 0, 0], constraints=inside, tol=1e-12)
        if (x @ best.x).max() < -1e-3:
            reached += 1
            llf = ours(y, x, F.Binomial(L.Log()), keep=["a", "b"]).models["llf"]
            assert_allclose(llf, -best.fun, atol=1e-7)
    assert reached > 5


@pytest.mark.parametrize(("kind", "link"), [*FAMILIES[:6], FAMILIES[11]])
def test_a_group_of_zeros_is_separated_and_spares_the_rest(kind, link):
    x, y, weight, _ = sample(family := family_of(kind, link))
    group = np.arange(len(y)) < 6
    x["c"], y[group] = 1.0 * group, 0
    res = ours(y, x, family, weight, keep=list("abc"))
    limit = theirs(y[~group], x[~group].iloc[:, :3], family, weight[~group])
    assert_allclose(res.models["deviance"], limit.deviance, rtol=1e-8)
    assert_allclose(res.params, [*limit.params, np.nan], rtol=1e-6)
    assert_allclose(res.bse[:3], limit.bse, rtol=1e-6)
    assert not res.fittedvalues[group].any()


@pytest.mark.parametrize(("kind", "link"), FAMILIES[:4])
def test_one_swapped_pair_tells_separation_from_extreme_fits(kind, link):
    x, _ = design(200, 2)
    x["a"], y = np.sort(x["a"]), 1.0 * (np.arange(200) >= 90)
    res = ours(y, x, kind(link()), keep="a")
    assert res.params.isna().all() and res.models["llf"].iloc[0] == 0
    y[[89, 90]] = 1, 0
    res = ours(y, x, kind(link()), keep="a")
    assert res.params.notna().all() and res.fittedvalues.min() < 1e-30


@pytest.mark.parametrize("family", ["logit", "probit", "poisson"])
@pytest.mark.parametrize("seed", range(3))
def test_separation_agrees_with_stiemkes_alternative(family, seed):
    """A maximum exists just if residuals of the right signs can be orthogonal to the columns."""
    x, rng = design(16, 7, seed)
    x[list("def")] = 1.0 * (x[list("def")] > 0.5)
    y = 1.0 * (rng.random(16) < special.expit(2 * x["a"] - 1))
    bounds = [(None, -1) if v == 0 else (None if family == "poisson" else 1, None) for v in y]
    subsets = map(list, itertools.combinations("abcdef", 3))
    subsets = [s for s in subsets if np.linalg.matrix_rank(x[["const", *s]]) == 4]
    exists = [
        optimize.linprog(0 * y, A_eq=x[["const", *s]].T, b_eq=np.zeros(4), bounds=bounds).success
        for s in subsets
    ]
    with ma.exceptions.silenced():
        res = ours(y, x, family, candidates=subsets)
    assert res.n_models == len(subsets)
    assert_array_equal([res.submodel(s).params.notna().all() for s in subsets], exists)


@pytest.mark.parametrize("kind", [F.Gaussian, F.Gamma, F.InverseGaussian])
@pytest.mark.parametrize("shape", [0.3, 8, 1e4])
def test_the_likelihood_is_the_maximum_over_the_scale(kind, shape):
    (x, rng), family = design(60, 3), kind(L.Log())
    y, weight = rng.gamma(shape, np.exp(0.3 * x["a"]) / shape), rng.uniform(0.2, 5, 60)
    res = ours(y, x, family, weight, keep=["a", "b"])
    best = optimize.minimize_scalar(
        lambda t: -family.loglike(y, res.fittedvalues, weight, scale=np.exp(t)),
        bounds=(-15, 20),
        options={"xatol": 1e-8},
    )
    assert_allclose(res.models["llf"], -best.fun, atol=1e-8, rtol=0)


@pytest.mark.parametrize("rows", [300, 9000])
@pytest.mark.parametrize("width", [5, 60])
def test_many_blocks_of_narrow_and_wide_designs(rows, width):
    rng = np.random.default_rng(0)
    x = sm.add_constant(pd.DataFrame(rng.normal(size=(rows, width))).add_prefix("x"))
    y = 1.0 * (rng.random(rows) < special.expit(x["x0"]))
    pairs = [list(pair) for pair in itertools.pairwise(x.columns[1:])]
    table = ours(y, x, "logit", candidates=pairs).models
    for pair in pairs[:: len(pairs) - 1]:
        expected = theirs(y, x[["const", *pair]], F.Binomial()).llf
        assert_allclose(table.loc[" + ".join(pair), "llf"], expected, rtol=1e-12)


@pytest.mark.parametrize(("family", "mean"), [("logit", special.expit), ("poisson", np.exp)])
def test_weights_that_make_whole_counts_give_the_counts_own_likelihood(family, mean):
    x, rng = design(80, 3)
    size = rng.integers(2, 9, 80)
    draw = (
        rng.binomial(size, mean(x["a"])) if family == "logit" else rng.poisson(size * mean(x["a"]))
    )
    role = {"trials" if family == "logit" else "exposure": size}
    weighted = ma.ModelAverage(draw / size, x, family=family, sample_weight=size).fit("aic")
    assert_allclose(weighted.models["llf"], ours(draw, x, family, **role).models["llf"])
