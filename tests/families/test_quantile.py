"""`Quantile`, against statsmodels' QuantReg, linear programming and quadrature."""

import itertools

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import softmax

import modelavg as ma

SIDES = [" + ".join(s) or "1" for size in range(4) for s in itertools.combinations("abc", size)]
TIGHT = {"p_tol": 1e-11, "max_iter": 5000}


def quantile(data, q, formula="y ~ a + b + c", **options):
    return ma.ModelAverage.from_formula(formula, data, family=ma.Quantile(q), **options)


def loss(resid, q):
    return np.mean(resid * (q - (resid < 0)))


@pytest.mark.parametrize("q", [0.27, 0.73])
def test_agrees_with_a_loop(sample, q):
    results, n = quantile(sample, q).fit("aicc"), len(sample)
    fits = [smf.quantreg(f"y ~ {side}", sample).fit(q, **TIGHT) for side in SIDES]
    llf = n * (np.log(q * (1 - q)) - 1 - np.log([loss(fit.resid, q) for fit in fits]))
    k = np.array([len(fit.params) for fit in fits])
    weights = softmax(llf - k * n / (n - k - 1))
    assert_allclose(results.weights[SIDES], weights, rtol=1e-5)
    for side, fit in zip(SIDES, fits):
        ours = results.submodel(side)
        assert_allclose(ours.params, fit.params, atol=2e-5)
        assert_allclose(ours.cov_params(), fit.cov_params(), rtol=1e-3, atol=1e-6)
    assert_allclose(results.conf_int(), fits[-1].conf_int(), atol=1e-4)
    assert_allclose(results.full_model.pvalues, fits[-1].pvalues, rtol=2e-3)
    assert_allclose(
        results.predict(sample), weights @ [fit.fittedvalues for fit in fits], atol=2e-5
    )
    assert np.isnan(results.rsquared) and "R-squared" not in str(results.summary())


def test_a_weight_multiplies_its_rows_loss_and_an_offset_leaves_the_response(sample):
    results, w = quantile(sample, 0.3, sample_weight="w", offset="e").fit("aic"), sample["w"]
    exog = sm.add_constant(sample[["a", "b", "c"]]).mul(w, axis=0)
    theirs = sm.QuantReg((sample["y"] - sample["e"]) * w, exog).fit(0.3, **TIGHT)
    assert_allclose(results.full_model.params, theirs.params, atol=2e-5)
    assert_allclose(results.full_model.bse, theirs.bse, rtol=1e-3)
    moved = sample.assign(
        w=10 * w, y=1e8 * (sample["y"] - sample["e"]) + 1e12, a=1e-8 * sample["a"]
    )
    again = quantile(moved, 0.3, sample_weight="w").fit("aic")
    assert_allclose(again.weights, results.weights, rtol=1e-7)
    assert_allclose(again.bse["b"], 1e8 * results.bse["b"], rtol=1e-7)


def test_robust_errors_allow_a_density_that_varies():
    """The spread grows with |x|, so the slope's true error is known, and QuantReg's is not it."""
    rng, n = np.random.default_rng(0), 20_000
    x = rng.choice([-2.0, -0.5, 0.5, 2.0], n)
    model = quantile({"x": x, "y": x + abs(x) * rng.normal(size=n)}, 0.5, "y ~ x", keep=["x"])
    true = np.sqrt(np.mean(x**2) / 4 / n) / np.mean(abs(x) * stats.norm.pdf(0))
    assert_allclose(model.fit().bse["x"], true, rtol=0.06)
    assert model.fit(cov_type="nonrobust").bse["x"] < 0.6 * true


def test_copies_of_a_cluster_add_nothing(sample):
    twice = sample.loc[sample.index.repeat(2)].assign(row=np.arange(240) // 2)
    options = {"groups": "row", "use_correction": False}
    model = quantile(twice, 0.4, keep=["a", "b", "c"])
    ratio = model.fit(cov_type="cluster", cov_kwds=options).bse / model.fit(cov_type="HC0").bse
    assert_allclose(ratio, np.sqrt(2), rtol=0.03)


def test_dist_is_an_asymmetric_laplace_about_an_uncertain_quantile(sample):
    q, results = 0.8, quantile(sample, 0.8, candidates=[["a"]]).fit()
    prediction = results.get_prediction(sample.iloc[:1])
    loc, error = prediction.predicted_mean.item(), prediction.se_mean.item()
    kappa, scale = np.sqrt(q / (1 - q)), loss(results.resid, q) / np.sqrt(q * (1 - q))
    laplace, normal = stats.laplace_asymmetric(kappa, scale=scale), stats.norm(loc, error)
    grid = loc + error * np.linspace(-8, 8, 4001)
    for y in (loc - 2, loc, loc + 0.3):
        for name in ("pdf", "cdf"):
            expected = integrate.trapezoid(
                getattr(laplace, name)(y - grid) * normal.pdf(grid), grid
            )
            assert_allclose(getattr(prediction.dist, name)(y), expected, rtol=1e-6)
    assert_allclose(prediction.se_obs**2, laplace.var() + error**2)
    ends = prediction.summary_frame(0.2)[["obs_ci_lower", "obs_ci_upper"]].to_numpy().T
    assert_allclose(prediction.dist.cdf(ends), [[0.1], [0.9]], atol=1e-8)
    assert_allclose(np.mean(prediction.dist.rvs(20_000) <= ends[1]), 0.9, atol=0.01)


def test_the_cross_validated_likelihood_by_hand(sample):
    class Halves:
        def split(self, rows, y=None, groups=None):
            return [(np.arange(61), np.arange(61, 120))]

    fit, test = smf.quantreg("y ~ a", sample.iloc[:61]).fit(0.3, **TIGHT), sample.iloc[61:]
    scale = loss(fit.resid, 0.3)
    expected = -2 * 59 * (np.log(0.21 / scale) - loss(test["y"] - fit.predict(test), 0.3) / scale)
    results = quantile(sample, 0.3, candidates=[["a"]]).fit(ma.CrossValidation(Halves()))
    assert_allclose(results.criterion, expected, rtol=1e-5)


def test_the_smallest_exact_fit_wins_with_a_warning(sample):
    with pytest.warns(ma.InferenceWarning, match="'a' is an exact fit"):
        results = quantile(sample.assign(y=1 + 2 * sample["a"]), 0.5).fit("bic")
    assert_allclose(results.params, [1, 2, 0, 0], atol=1e-10)


@pytest.mark.parametrize("q", [0, 1, 75, np.nan, "median", [0.1, 0.9]])
def test_q_must_be_a_probability(q):
    with pytest.raises((TypeError, ValueError), match="q must be"):
        ma.Quantile(q)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_responses_that_differ_by_round_off_do_not_shrink_the_errors(dtype):
    rng, n = np.random.default_rng(0), 300
    before, change = rng.integers(10, 60, n), rng.choice([2, 3, 4], n, p=[0.1, 0.8, 0.1])
    rounded = ((before + change) / 10).astype(dtype) - (before / 10).astype(dtype)
    ours, exact = (quantile({"y": y}, 0.5, "y ~ 1").fit("aic").bse for y in (rounded, change / 10))
    assert_allclose(ours, exact, rtol=1e-4)
