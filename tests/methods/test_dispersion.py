"""Quasi-likelihood criteria, their n, and the warning of overdispersion."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from agreement import close

import modelavg as ma

pytestmark = pytest.mark.filterwarnings("error::modelavg.InferenceWarning")
LABELS = ["1", "a", "b", "a + b"]


@pytest.fixture(scope="module")
def data(sample):
    rng, mean = np.random.default_rng(1), 6 * np.exp(sample.a / 2)
    return sample.assign(
        wide=rng.poisson(mean * rng.gamma(2, 1 / 2, 120)),
        even=rng.poisson(mean),
        narrow=rng.binomial(10, 0.7, 120),
        clumped=rng.binomial(sample.tries, rng.beta(1, 1, 120)),
    )


def model(data, response, family="poisson", **options):
    return ma.ModelAverage.from_formula(f"{response} ~ a + b", data, family=family, **options)


def loop(data, response):
    return [smf.glm(f"{response} ~ {s}", data, family=sm.families.Poisson()).fit() for s in LABELS]


@pytest.mark.parametrize("response", ["wide", "narrow"])
def test_auto_is_pearsons_estimate_or_one(data, response):
    fits, method = loop(data, response), ma.InformationCriterion("aicc", dispersion="auto")
    c = max(fits[-1].pearson_chi2 / fits[-1].df_resid, 1)
    assert (c == 1) == (response == "narrow")
    k = np.array([len(fit.params) + 1 for fit in fits])
    qaicc = np.array([-2 * fit.llf / c for fit in fits]) + 2 * k * 120 / (120 - k - 1)
    res = model(data, response).fit(method)
    close(res.models.aicc[LABELS], qaicc, 1e-7)
    close(res.models.delta[LABELS], qaicc - qaicc.min(), 1e-6)
    close(res.full_model.bse, np.sqrt(c) * fits[-1].bse, 1e-5)
    close(ma.average(fits, method).weights, res.weights[LABELS], 1e-6)
    assert "QAICc" in res.summary().tables[-1] and "AICc" not in res.summary().tables[-1]


@pytest.mark.parametrize(
    ("response", "options"), [("wide", {}), ("clumped", {"family": "logit", "trials": "tries"})]
)
def test_a_dispersion_widens_a_new_observation(data, response, options):
    res = model(data, response, **options).fit(ma.InformationCriterion("aic", dispersion=2.5))
    prediction = res.get_prediction(data[:3])
    close(prediction.dist.rvs(40_000).std(axis=0), prediction.se_obs, 0.03)


@pytest.mark.parametrize("name", ["aicc", "bic"])
def test_nobs(data, name):
    res = model(data, "even").fit(ma.InformationCriterion(name, nobs=20))
    k, llf = np.array([[len(fit.params), fit.llf] for fit in loop(data, "even")]).T
    values = -2 * llf + (k * np.log(20) if name == "bic" else 2 * k * 20 / (20 - k - 1))
    close(res.models[name][LABELS], values)
    close(res.models.delta[LABELS], values - values.min(), 1e-7)
    assert res.nobs == 120 and f"n of {name}:" in res.summary().as_text().lower()


def test_nobs_under_least_squares(data):
    res = model(data, "y", None).fit(ma.InformationCriterion("bic", nobs=20))
    values = [
        f.aic + len(f.params) * (np.log(20) - 2)
        for f in (smf.ols(f"y ~ {s}", data).fit() for s in LABELS)
    ]
    close(res.models.delta[LABELS], values - np.min(values))


@pytest.mark.parametrize("method", ["aic", "bma", "equal", ma.Select("bic")])
def test_overdispersion_warns(data, method):
    full = loop(data, "wide")[-1]
    with pytest.warns(ma.InferenceWarning, match=f"{full.pearson_chi2 / 117:.3g} times.*'auto'"):
        assert "overdispersed" in model(data, "wide").fit(method).summary().as_text()
    with pytest.warns(ma.InferenceWarning, match="'clumped' is overdispersed"):
        model(data, "clumped", "logit", trials="tries").fit(method)


def test_what_is_not_overdispersed_or_allows_for_it_does_not_warn(data):
    fits = [
        model(data, "even").fit(),
        model(data, "z", "logit").fit(),
        model(data, "wins", "logit", trials="tries").fit(),
        model(data, "wide", "negative-binomial").fit(),
        model(data, "wide").fit(ma.CrossValidation(3), cov_type="HC0"),
    ]
    assert not any("overdispersed" in res.summary().as_text() for res in fits)
    assert "the 120 rows" in " ".join(fits[2].summary().as_text().split())


def test_rare_counts_seldom_look_overdispersed(data):
    rng = np.random.default_rng(0)
    for _ in range(40):
        model(data.assign(rare=rng.poisson(np.exp(1.5 * data.a - 2))), "rare").fit()


def test_a_dispersion_below_one_warns(data):
    with pytest.warns(ma.InferenceWarning, match="below 1"):
        model(data, "narrow").fit(ma.InformationCriterion("aic", dispersion=0.4))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("aic", {"dispersion": "pearson"}, "'auto'"),
        ("aic", {"dispersion": "auto"}, "mean fixes its variance"),
        ("aic", {"nobs": 50}, "does not depend"),
        ("bic", {"nobs": 0}, "above 1"),
    ],
)
def test_refusals(data, name, options, message):
    with pytest.raises(ValueError, match=message):
        model(data, "y", None).fit(ma.InformationCriterion(name, **options))
