"""What sample weights mean: repeated rows, a survey's design, or precisions."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import modelavg as ma

build = ma.ModelAverage.from_formula


def survey(n=300):
    rng = np.random.default_rng(20)
    data = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcz"))
    signal = 0.5 * data.a + 0.15 * data.b
    return data.assign(
        site=np.arange(n) % 25,
        w=rng.lognormal(5, 0.6, n),
        copies=rng.integers(0, 4, n),
        y=signal + rng.normal(size=n),
        binary=1 * (signal + rng.logistic(size=n) > 0),
        k=rng.poisson(np.exp(signal) * rng.gamma(2, 0.5, n)),
        grade=np.digitize(signal + rng.logistic(size=n), [-1, 1]),
        time=np.ceil(20 * rng.exponential(np.exp(-signal))),
        seen=1 * (rng.random(n) < 0.8),
        z=data.a + data.z,
    )


DATA = survey()
FAMILIES = {
    "ols": ("y", {}),
    "absorbed": ("y", {"absorb": "site"}),
    "iv": ("y", {"family": ma.IV("a", "z"), "treatment": []}),
    "gamma": ("time", {"family": sm.families.Gamma(sm.families.links.Log())}),
    "logit": ("binary", {"family": "logit"}),
    "poisson": ("k", {"family": "poisson"}),
    "negative binomial": ("k", {"family": "negative-binomial"}),
    "zero-inflated": ("k", {"family": ma.ZeroInflated("poisson")}),
    "ordinal": ("grade", {"family": "ordinal"}),
    "multinomial": ("grade", {"family": "multinomial"}),
    "cox": ("time", {"family": ma.Cox("seen")}),
    "quantile": ("y", {"family": ma.Quantile()}),
}
MORE = {
    "mixed": ("y", {"family": ma.Mixed("site")}),
    "custom": ("binary", {"family": ma.Custom(lambda y, x: sm.Logit(y, x).fit(disp=0))}),
}
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "site"}}


def model(name, data=DATA, terms="a + b + c", **options):
    response, family = (FAMILIES | MORE)[name]
    return build(f"{response} ~ {terms}", data, **family, **options)


def repeated(data):
    return data.loc[data.index.repeat(data["copies"])]


def assert_same(first, second, rtol=1e-9):
    for member in ("inclusion", "params", "bse", "nobs"):
        assert_allclose(getattr(first, member), getattr(second, member), rtol=rtol, atol=1e-12)
    assert_allclose(first.conf_int(), second.conf_int(), rtol=rtol)


@pytest.mark.parametrize("name", FAMILIES | MORE)
def test_frequency_weights_repeat_the_rows(name):
    terms = "a + standardize(b) + c"
    ours = model(name, DATA, terms, sample_weight="copies", weight_type="frequency").fit()
    theirs = model(name, repeated(DATA), terms).fit()
    assert ours.nobs == DATA["copies"].sum()
    assert_same(ours, theirs)
    assert_allclose(ours.predict(DATA.drop(columns="copies")), theirs.predict(DATA))


def test_frequency_weights_go_with_gaps_arrays_clusters_and_resampling():
    data = DATA.assign(a=DATA["a"].mask(DATA.index % 50 == 1), copies=DATA["copies"] * 1.0)
    data.loc[2, "copies"] = np.nan
    long, kind = repeated(data.fillna({"copies": 0})), {"weight_type": "frequency"}
    ours = model("ols", data, sample_weight=data["copies"], offset=data["z"].to_numpy(), **kind)
    theirs = model("ols", long, offset="z")
    by_array = {"cov_type": "cluster", "cov_kwds": {"groups": data["site"].to_numpy()}}
    assert_same(ours.fit(**by_array), theirs.fit(**CLUSTERED))
    assert_same(pickle.loads(pickle.dumps(ours)).fit("jackknife"), theirs.fit("jackknife"))
    draws = (m.fit().bootstrap(20, kind="pairs", clusters="site").draws for m in (ours, theirs))
    assert_allclose(*draws)
    assert_allclose(*(ma.evaluate(m, ["cv"], 3).table for m in (ours, theirs)))
    with pytest.raises(ValueError, match="missing values in 'copies'"):
        model("ols", data, "b", sample_weight="copies", missing="raise", **kind)


def test_frequency_weights_in_every_constructor():
    options, want = {"sample_weight": DATA["copies"], "weight_type": "frequency"}, repeated(DATA)
    arrays = ma.ModelAverage(DATA["y"], sm.add_constant(DATA[list("abc")]), **options)
    assert_same(arrays.fit(), model("ols", want).fit())
    formulas = ["y ~ a", "y ~ a + b"]
    listed = ma.ModelAverage.from_formulas(formulas, DATA, **options)
    assert_same(listed.fit(), ma.ModelAverage.from_formulas(formulas, want).fit())


@pytest.mark.parametrize("name", FAMILIES)
def test_the_scale_of_sampling_weights_changes_nothing(name):
    first, second = (
        model(name, sample_weight=weight, weight_type="sampling").fit("bic")
        for weight in ("w", "w / 7919")
    )
    assert_same(first, second, 1e-6)
    assert "Wald BIC" in str(first.summary())
    assert "bic" not in first.models
    as_precisions = model(name, sample_weight="w", weight_type="precision")
    sandwich = "HC1" if name == "absorbed" else "HC0"
    assert_same(first, as_precisions.fit(ma.WaldCriterion(), cov_type=sandwich), 1e-5)


#: R 4, survey: svyglm, svyolr and svycoxph under svydesign(~1, weights=~w). The coefficients of
#: a, b and c, their errors, and the Wald statistic for b and c.
SURVEY = {
    "ols": [0.5280362, 0.1646538, -0.0008761943, 0.05987069, 0.06373485, 0.06822917, 6.727258],
    "logit": [0.6159331, 0.2635825, 0.1806696, 0.1530123, 0.1377897, 0.1476876, 4.925713],
    "poisson": [0.5536989, 0.3223358, -0.1757114, 0.1569854, 0.1019032, 0.1226138, 10.00563],
    "ordinal": [0.5177393, 0.01057722, 0.09989432, 0.1457696, 0.1204826, 0.1368103, 0.6149729],
    "cox": [0.6278878, 0.1033588, -0.2237583, 0.07545664, 0.0698459, 0.07390272, 10.13376],
}


@pytest.mark.parametrize("name", SURVEY)
def test_sampling_weights_agree_with_the_survey_package(name):
    """R's variance has the further factor n/(n - 1)."""
    res = model(name, sample_weight="w", weight_type="sampling").fit()
    params, bse, (wald,) = np.split(np.array(SURVEY[name]), [3, 6])
    assert_allclose(res.full_model.params[list("abc")], params, rtol=1e-5)
    assert_allclose(res.full_model.bse[list("abc")] * np.sqrt(300 / 299), bse, rtol=1e-5)
    assert_allclose(res.models.loc["a", "wald"] * 299 / 300, wald, rtol=1e-5)


def test_clustered_sampling_weights_agree_with_the_survey_package():
    """Under svydesign(~site), which lacks statsmodels' factor (n - 1)/(n - p)."""
    res = model("logit", sample_weight="w").fit(**CLUSTERED)
    expected = [0.179787, 0.1522331, 0.1726563]
    assert_allclose(res.full_model.bse[list("abc")] * np.sqrt(296 / 299), expected, rtol=1e-5)


def test_survey_weights_do_not_count_as_people():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(400, 3)), columns=list("abc"))
    data = data.assign(binary=rng.integers(0, 2, 400), w=1000)
    with pytest.raises(ValueError, match="whole numbers.*'frequency'.*'sampling'.*'precision'"):
        model("logit", data, sample_weight="w")
    weighted = model("logit", data, sample_weight="w", weight_type="sampling").fit()
    assert_allclose(weighted.inclusion, model("logit", data).fit().inclusion, atol=0.01)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_default_type(name):
    free_scale = name in ("ols", "absorbed", "iv", "gamma", "quantile")
    stated = model(name, sample_weight="w", weight_type="precision" if free_scale else "sampling")
    assert_same(model(name, sample_weight="w").fit(), stated.fit())


def test_weights_that_make_whole_counts_give_the_counts_own_likelihood():
    rng = np.random.default_rng(1)
    data = DATA.assign(m=rng.integers(2, 9, 300), years=rng.uniform(1, 5, 300))
    data = data.assign(s=rng.binomial(data["m"], 0.4), k=rng.poisson(data["years"]))
    shares = build("I(s / m) ~ a + b", data, family="logit", sample_weight="m").fit()
    rates = build("I(k / years) ~ a + b", data, family="poisson", sample_weight="years").fit()
    successes = build("s ~ a + b", data, family="logit", trials="m").fit()
    counts = build("k ~ a + b", data, family="poisson", exposure="years").fit()
    for ours, theirs in (shares, successes), (rates, counts):
        assert_same(ours, theirs, 1e-6)
        assert_allclose(ours.models["llf"], theirs.models["llf"])


@pytest.mark.parametrize("name", ["ols", "poisson", "quantile"])
def test_a_sampling_weight_says_nothing_of_a_new_outcome(name):
    res = model(name, sample_weight="w", weight_type="sampling").fit()
    frames = [res.get_prediction(rows).summary_frame() for rows in (None, DATA, DATA[list("abc")])]
    assert_allclose(frames[0], frames[2])
    assert_allclose(frames[1], frames[2])


@pytest.mark.parametrize("criterion", ["aic", "aicc", "bic"])
@pytest.mark.parametrize("name", ["ols", "logit"])
def test_selection_under_sampling_weights_is_by_the_same_criterion(name, criterion):
    weighted = model(name, sample_weight="w", weight_type="sampling")
    best = weighted.fit(criterion).weights.index[0]
    for stepwise in None, "both":
        assert weighted.fit(ma.Select(criterion, stepwise=stepwise)).weights.index[0] == best


@pytest.mark.parametrize("method", ["mallows", "bma", "wals", ma.Select("cp")], ids=str)
def test_rules_that_trust_the_variance_refuse_sampling_weights(method):
    weighted = model("ols", sample_weight="w", weight_type="sampling")
    with pytest.raises(ValueError, match="sampling weights.*'bic'"):
        weighted.fit(method)
    with pytest.raises(ValueError, match="sampling weights"):
        ma.evaluate(weighted, [method], 3)


@pytest.mark.parametrize(
    ("name", "terms", "weight", "kind", "message"),
    [
        ("ols", "a", None, "sampling", "Give that too"),
        ("ols", "a", "w", "survey", "'frequency', 'sampling'"),
        ("ols", "a", "w", "frequency", "must be whole numbers.*row 0"),
        ("ols", "a", "copies * 10**9", "frequency", "the limit"),
        ("ols", "a", "copies * 0", "frequency", "No rows are left"),
        ("ols", "lag(a)", "copies", "frequency", "lag"),
        ("mixed", "a", "w", "sampling", "cluster the errors"),
    ],
)
def test_refusals(name, terms, weight, kind, message):
    with pytest.raises(ValueError, match=message):
        model(name, DATA, terms, sample_weight=weight, weight_type=kind)


COUNTS = {
    "Poisson": ("k", {"family": "poisson"}, "aic"),
    "overdispersed": ("k", {"family": "quasipoisson"}, None),
    "absorbed": ("k", {"family": "poisson", "absorb": "site"}, "aic"),
    "binary": ("binary", {"family": "logit"}, "aic"),
    "trials": ("grade", {"family": "quasibinomial", "trials": "2 + 0 * a"}, None),
}


def precise_counts(case, scale=1.0):
    (response, options, method), data = COUNTS[case], survey()
    data["w"] = scale * np.resize([0.5, 1, 4, 30], len(data))
    model = build(
        f"{response} ~ a + b", data, sample_weight="w", weight_type="precision", **options
    )
    return model.fit(method), data


def spread_of_dist(prediction, step):
    values = step * np.arange(600)[:, None]
    mass = np.diff(prediction.dist.cdf(values), axis=0, prepend=0)
    return np.sqrt(np.sum(mass * (values - np.sum(mass * values, axis=0)) ** 2, axis=0))


@pytest.mark.filterwarnings("ignore::modelavg.ModelAverageWarning")
@pytest.mark.parametrize("case", COUNTS)
def test_a_weighted_counts_error_is_that_of_its_distribution(case):
    results, data = precise_counts(case)
    prediction = results.get_prediction(data[:4])
    # The delta method and the integral differ by the square of the mean's error.
    assert_allclose(prediction.se_obs, spread_of_dist(prediction, 0.5), rtol=0.04)


@pytest.mark.filterwarnings("ignore::modelavg.ModelAverageWarning")
def test_a_precision_weight_divides_a_counts_dispersion_and_its_residual():
    (results, data), (scaled, other) = (precise_counts("overdispersed", scale) for scale in (1, 10))
    frame = results.get_prediction(data).summary_frame()
    assert_allclose(scaled.get_prediction(other).summary_frame(), frame, rtol=1e-6)
    exog, poisson = sm.add_constant(data[["a", "b"]]), sm.families.Poisson()
    theirs = sm.GLM(data.k, exog, poisson, var_weights=data.w).fit(scale="X2")
    options = {"family": "poisson", "sample_weight": "w", "weight_type": "precision"}
    ours = ma.ModelAverage.from_formulas(["k ~ a + b"], data, **options)
    prediction = ours.fit(ma.InformationCriterion("aic", dispersion="auto")).get_prediction()
    noise = theirs.mu * np.maximum(theirs.scale / data.w, 1)
    assert_allclose(prediction.variance_decomposition()["within_noise"], noise, rtol=1e-6)
    assert_allclose(ours.fit("aic").resid_pearson, theirs.resid_pearson, rtol=1e-6)
