"""`pool`, against statsmodels' MICE and Rubin's formulas by hand."""

import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from statsmodels.imputation.mice import MICE

import modelavg as ma
from modelavg.distributions.student_mixture import StudentMixture
from modelavg.postestimation.pooling_predictions import mixture_interval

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
    below, above = np.mean([fit.posterior("a").cdf(ends) for fit in each], axis=0)
    assert 0.02 < below < 0.025 and above == pytest.approx(1 - below)


def test_the_mixtures_interval_keeps_its_level_with_few_imputations():
    """Half the information is missing. The mixture's plain quantiles cover about 90%."""
    rng, draws = np.random.default_rng(0), 4000
    estimates = np.sqrt(2) * rng.normal(size=(draws, 1)) + rng.normal(size=(M, draws, 1))
    ones = np.ones((draws, 1))
    mixtures = [StudentMixture(np.ones(1), loc, ones, np.full(1, np.inf)) for loc in estimates]
    lower, upper = mixture_interval(mixtures, 0.05).T
    assert 0.935 < np.mean((lower < 0) & (upper > 0)) < 0.96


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


def with_levels(data, labels):
    return data.assign(grade=pd.qcut(data["y"], len(labels), labels))


UNLIKE = {
    "'offset': c and e": [{"offset": "c"}, {"offset": "e"}],
    "'offset': c and None": [{"offset": "c"}, {}],
    "their offset": [{"offset": np.arange(120.0)}, {"offset": np.arange(120.0) / 2}],
    "'sample_weight': w and p": [{"sample_weight": "w"}, {"sample_weight": "p"}],
    "id Var": [{"family": ma.Mixed("id")}, {"family": ma.Mixed("tries")}],
    "absorb.*id and tries": [{"absorb": "id"}, {"absorb": "tries"}],
    "their absorb": [{"absorb": np.arange(120) % 2}, {"absorb": np.arange(120) // 60}],
    "kept coefficients": [{"keep": ["a"]}, {"keep": ["b"]}],
    "instruments": [{"family": ma.IV("a", "wins")}, {"family": ma.IV("a", "wins + p")}],
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("message", UNLIKE)
def test_refuses_other_offsets_weights_groups_and_candidates(completed, message):
    each = [fit_each([data], **options)[0] for data, options in zip(completed, UNLIKE[message])]
    with pytest.raises(ValueError, match=message):
        ma.pool(each)


def test_refuses_other_offsets_and_groups_in_fits_made_elsewhere(completed):
    for role, fit in {
        "offset": lambda data, name: smf.poisson("k ~ b", data, offset=data[name] / 20).fit(disp=0),
        "groups": lambda data, name: smf.mixedlm("y ~ b", data, groups=name).fit(),
    }.items():
        each = [ma.average([fit(d, n)], "equal") for d, n in zip(completed, ["id", "id", "tries"])]
        ma.pool(each[:2])
        with pytest.raises(ValueError, match=f"their {role}"):
            ma.pool(each)


def test_an_offset_may_itself_be_imputed(completed):
    by_name = ma.pool(fit_each(completed, formula="y ~ a", offset="b"))
    by_value = ma.pool([fit_each([d], formula="y ~ a", offset=d["b"])[0] for d in completed])
    assert_allclose(by_value.bse, by_name.bse)


def test_cut_points_of_other_levels_are_refused(completed):
    sets = [with_levels(d, list(labels)) for d, labels in zip(completed, ["ABC", "ABD"])]
    with pytest.raises(ValueError, match="Only one of .*B.*C"):
        ma.pool(fit_each(sets, formula="grade ~ b", family="ordinal"))


def rubin(estimates, errors, complete_df=np.inf):
    """The 95% interval, from Barnard and Rubin's equations 3 to 5."""
    between = (1 + 1 / M) * np.var(estimates, axis=0, ddof=1)
    total = np.mean(np.square(errors), axis=0) + between
    share = between / total
    observed = (1 - 2 / (complete_df + 3)) * complete_df * (1 - share)
    df = 1 / (share**2 / (M - 1) + 1 / observed)
    return np.transpose(stats.t.interval(0.95, df, np.mean(estimates, axis=0), np.sqrt(total)))


def test_a_predictions_interval_pools_the_full_model_on_the_links_scale(completed, sample):
    new, each = sample.head(4), fit_each(completed, formula="z ~ a + b", family="logit")
    table = ma.pool(each).get_prediction(new).summary_frame()
    logits = [
        smf.logit("z ~ a + b", d).fit(disp=0).get_prediction(new, which="linear") for d in completed
    ]
    ends = rubin([p.predicted for p in logits], [p.se for p in logits])
    assert_allclose(table[["mean_ci_lower", "mean_ci_upper"]], expit(ends), rtol=1e-6)
    parts = [fit.get_prediction(new) for fit in each]
    wald = ma.pool(each).get_prediction(new).summary_frame(method="wald")
    ends = rubin([p.predicted_mean for p in parts], [p.se_mean for p in parts])
    assert_allclose(wald[["mean_ci_lower", "mean_ci_upper"]], np.clip(ends, 0, 1))


FAMILIES = {
    "y": {},
    "k": {"family": "negative-binomial"},
    "p": {"family": "gamma"},
    "wins": {"family": "logit", "trials": "tries"},
}


@pytest.mark.parametrize("response", FAMILIES)
def test_a_new_observations_interval_holds_the_mixtures_quantiles(completed, sample, response):
    sets = [data.assign(a=data["a"] + shift) for data, shift in zip(completed, [-2, 0, 1, 3])]
    each = fit_each(sets, "bic", f"{response} ~ a + b", **FAMILIES[response])
    new = sample.head(6).assign(a=[0.0, 1, 2, -1, 0.5, np.nan])
    table = ma.pool(each).get_prediction(new).summary_frame(0.2)
    assert table.iloc[-1].isna().all()
    new, table = new.iloc[:-1], table.iloc[:-1]

    def cdf(values):
        return np.mean([fit.get_prediction(new).dist.cdf(values) for fit in each], axis=0)

    for end, q in (("obs_ci_lower", 0.1), ("obs_ci_upper", 0.9)):
        assert (cdf(table[end] - 1e-5) < q).all() and (cdf(table[end]) > q - 1e-8).all()


@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ a + b", None), ("g ~ a + b", "multinomial"), ("k ~ a + b", ma.ZeroInflated("poisson"))],
)
def test_copies_of_one_data_set_predict_as_it_does(sample, formula, family):
    (one,) = fit_each([sample], "bic", formula, family=family)
    pooled, alone = ma.pool([one, one]).get_prediction(), one.get_prediction()
    pd.testing.assert_frame_equal(*(p.summary_frame(method="mixture") for p in (pooled, alone)))


@pytest.mark.parametrize("choice", [True, "average"])
@pytest.mark.filterwarnings("ignore::modelavg.InferenceWarning")
def test_mixed_models_predict_with_their_random_effects(completed, sample, choice):
    each = fit_each(completed, "aic", "k ~ a + b + (1 | g)", family="poisson")
    pooled, new = ma.pool(each), sample.head()
    expected = np.mean([res.predict(new, random_effects=choice) for res in each], axis=0)
    assert not np.allclose(pooled.predict(new), expected)
    assert_allclose(pooled.predict(new, random_effects=choice), expected)
    table = pooled.get_prediction(new, random_effects=choice).summary_frame()
    assert_allclose(table["mean"], expected)
    assert (table["mean_ci_lower"] < expected).all() and (expected < table["mean_ci_upper"]).all()


def test_survival_bands_pool_the_log_cumulative_hazard(completed, sample):
    each = fit_each(completed, formula="p ~ a + b", family=ma.Cox("z"), keep=["a", "b"])
    new, times = sample.head(2), [3.0, 6.0]
    tables = np.array([fit.survival_curves(new, times) for fit in each])
    centre, upper = np.log(-np.log(tables[..., 0])), np.log(-np.log(tables[..., 1]))
    ends = np.exp(-np.exp(rubin(centre, (upper - centre) / stats.norm.ppf(0.975))))
    pooled = ma.pool(each)
    table = pooled.survival_curves(new, times)
    assert_allclose(table["survival"], tables[..., 0].mean(axis=0))
    assert_allclose(table[["upper", "lower"]], ends, rtol=1e-6)
    assert_allclose(pooled.predict_survival(new, times).to_numpy().ravel(), table["survival"])
    assert len(pooled.plot_survival(new).axes[0].lines) == 2
