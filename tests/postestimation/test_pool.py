"""`pool`, against statsmodels' MICE and Rubin's formulas by hand."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.imputation.mice import MICE

import modelavg as ma

FORMULA, M = "y ~ a + b + g", 4


@pytest.fixture(scope="module")
def completed(sample):
    rng, gaps = np.random.default_rng(1), np.arange(len(sample)) % 3 == 0
    return [sample.assign(b=sample["b"].mask(gaps, rng.normal(size=len(gaps)))) for _ in range(M)]


def fit_each(completed, method="aic", formula=FORMULA, **options):
    return [ma.ModelAverage.from_formula(formula, d, **options).fit(method) for d in completed]


def test_one_model_is_pooled_as_statsmodels_pools_it(completed):
    mice = MICE(FORMULA, None, SimpleNamespace())
    mice.results_list = [smf.ols(FORMULA, data).fit() for data in completed]
    mice.exog_names, mice.endog_names = mice.results_list[0].model.exog_names, "y"
    theirs, ours = mice.combine(), ma.pool(fit_each(completed, keep=["a", "b", "g"]))
    assert_allclose(ours.params, theirs.params)
    assert_allclose(ours.cov_params(), theirs.cov_params())

    # Barnard and Rubin's equations 3 to 5, for the full model's interval.
    share, complete = theirs.frac_miss_info, mice.results_list[0].df_resid
    df = 1 / (share**2 / (M - 1) + (complete + 3) / ((complete + 1) * complete * (1 - share)))
    ends = np.transpose(stats.t.interval(0.9, df, theirs.params, theirs.bse))
    assert_allclose(ma.pool(fit_each(completed)).conf_int(0.1), ends)


def test_the_three_variances_inclusion_and_predictions(completed, sample):
    each = fit_each(completed)
    pooled = pickle.loads(pickle.dumps(ma.pool(each)))
    table = pooled.variance_decomposition()
    for part in ("within", "between"):
        assert_allclose(table[part], sum(fit.variance_decomposition()[part] for fit in each) / M)
    assert_allclose(table["imputation"], (1 + 1 / M) * np.var([f.params for f in each], 0, ddof=1))
    assert_allclose(table["total"], pooled.bse**2)
    assert_allclose(pooled.inclusion, np.mean([fit.inclusion for fit in each], axis=0))
    assert_allclose(pooled.weights["a + b"], np.mean([fit.weights["a + b"] for fit in each]))
    assert_allclose(pooled.predict(sample), np.mean([fit.predict(sample) for fit in each], axis=0))
    text = pooled.summary(labels={"b": "Dose"}).as_text()
    assert "Dose" in text and "Pooled full model" in text


def test_the_order_of_the_terms_does_not_matter(completed):
    each = fit_each(completed[:2]) + fit_each(completed[2:], formula="y ~ g + b + a")
    one, other = ma.pool(each), ma.pool(fit_each(completed))
    assert_allclose(one.cov_params(), other.cov_params())
    assert_allclose(one.conf_int(), other.conf_int())
    assert_allclose(one.inclusion, other.inclusion)


def test_under_bma_the_interval_is_that_of_all_the_posteriors(completed):
    each = fit_each(completed, "bma")
    ends = ma.pool(each).conf_int().loc["a"].to_numpy()
    assert_allclose(np.mean([fit.posterior("a").cdf(ends) for fit in each], axis=0), [0.025, 0.975])


def test_family_params_are_pooled_too(completed):
    fits = [smf.negativebinomial("k ~ b", data).fit(disp=0) for data in completed]
    pooled = ma.pool([ma.average([fit]) for fit in fits])
    alphas, errors = np.transpose([(fit.params["alpha"], fit.bse["alpha"]) for fit in fits])
    total = np.mean(errors**2) + (1 + 1 / M) * alphas.var(ddof=1)
    assert_allclose(pooled.family_params.loc["alpha"], [alphas.mean(), np.sqrt(total)])
    assert "rate ratio" in str(pooled.summary(eform=True))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda d: [], "two or more"),
        (lambda d: [smf.ols(FORMULA, d).fit()], r"results\[1\] is a Regression"),
        (lambda d: fit_each([d], "bic"), "smoothed AIC and smoothed BIC"),
        (lambda d: fit_each([d.iloc[1:]]), "120 and 119"),
        (lambda d: fit_each([d], formula="y ~ a + b"), r"has 'g\[T.v\]'"),
    ],
)
def test_refuses_averages_that_are_not_alike(completed, other, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ma.pool(fit_each(completed[:1]) + other(completed[1]))
