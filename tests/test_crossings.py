"""Defaults where two features meet."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.model_selection import PredefinedSplit
from statsmodels.datasets import grunfeld
from statsmodels.discrete.discrete_model import Poisson

import modelavg as ma
from modelavg.distributions.poisson import PoissonDistribution
from modelavg.distributions.wrappers import hurdle

build = ma.ModelAverage.from_formula
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "site"}}


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(4), 240
    frame = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abze"))
    site, pair = np.arange(n) // 40, np.arange(n) // 2
    effect, mean = 0.6 * rng.normal(size=6)[site], np.exp(1.5 + 0.4 * frame["a"])
    return frame.assign(
        site=site,
        pair=pair,
        time=np.arange(n),
        treated=site % 2,
        weight=rng.uniform(0.5, 2, n),
        y=1 + 0.5 * frame["a"] + effect + frame["e"],
        count=rng.poisson(mean * np.exp(effect)),
        wide=rng.poisson(mean * rng.gamma(2, 0.5, n)),
        flow=mean * rng.gamma(2, 0.5, n),
    )


def test_a_default_sandwich_counts_the_absorbed_effects(data):
    model = build("y ~ a + b", data, absorb="pair", sample_weight="weight", weight_type="sampling")
    dummies = smf.wls("y ~ a + b + C(pair)", data, weights=data["weight"]).fit(cov_type="HC1")
    assert_allclose(model.fit().full_model.bse, dummies.bse[["a", "b"]])
    with pytest.warns(ma.InferenceWarning, match="name them in absorb"):
        kept = build(
            "y ~ a + b + C(pair)",
            data,
            keep="C(pair)",
            sample_weight="weight",
            weight_type="sampling",
        )
    assert_allclose(kept.fit().full_model.bse[["a", "b"]], dummies.bse[["a", "b"]])

    flows = build("flow ~ a + b", data, absorb="pair", family="poisson").fit().full_model
    dummies = smf.poisson("flow ~ a + b + C(pair)", data).fit(cov_type="HC0", disp=False)
    assert_allclose(flows.bse, dummies.bse[["a", "b"]] * np.sqrt(240 / (240 - 122)), rtol=1e-6)
    kept = build("flow ~ a + b + C(pair)", data, keep="C(pair)", family="poisson").fit()
    assert_allclose(kept.full_model.bse[["a", "b"]], flows.bse, rtol=1e-6)
    assert "HC0" not in str(kept.summary())


@pytest.mark.parametrize(
    ("formula", "options", "errors"),
    [
        ("y ~ treated + a + (1 | site)", {}, {}),
        ("count ~ treated + a + (1 | site)", {"family": "poisson"}, {}),
        ("y ~ treated + a", {"family": ma.MetaRegression("weight")}, {}),
        ("y ~ treated + a", {}, CLUSTERED),
    ],
)
def test_a_treatments_interval_counts_the_groups(data, formula, options, errors):
    """With all the weight on the full model, the interval must be that model's."""
    res = build(formula, data, treatment="treated", **options).fit(
        "bic" if not errors else None, **errors
    )
    only = build(formula, data, treatment="treated", keep="a", **options).fit(**errors)
    expected = only.full_model.conf_int().loc["treated"].to_numpy()
    assert_allclose(np.diff(only.conf_int().loc["treated"]), np.diff(expected), rtol=1e-6)
    table = res.treatment_effect().loc["treated"]
    assert_allclose(table["upper"] - table["lower"], np.diff(expected)[0], rtol=0.2)


def test_the_interval_among_barred_terms_counts_the_groups(data):
    candidates = ma.AllSubsets(exclusive=[["a", "b"]])
    res = build(
        "y ~ treated + a + b + (1 | site)", data, keep="treated", candidates=candidates
    ).fit()
    expected = res.submodel(["a"]).conf_int().loc["treated"]
    assert_allclose(res.conf_int().loc["treated"], expected, rtol=1e-2)
    ends = res.get_prediction(data.head(1).assign(treated=0, a=0)).summary_frame().iloc[0]
    intercept = res.submodel(["a"]).conf_int().loc["Intercept"]
    assert_allclose(ends[["mean_ci_lower", "mean_ci_upper"]], intercept, atol=0.02)


def test_a_treatments_effect_on_the_response_counts_the_groups(data):
    model = build("count ~ treated + (1 | site)", data, family="poisson", treatment="treated")
    table = model.fit().treatment_effect()
    critical = (table["upper"] - table["coef"]) / table["std_err"]
    assert_allclose(critical, critical["treated", "full model"])
    assert critical.min() > stats.t.ppf(0.975, 4)


def test_frequency_weights_refuse_a_term_that_reads_the_row_above(data):
    with pytest.raises(ValueError, match="own copies"):
        build(
            "y ~ a.shift(1, fill_value=0)",
            data,
            sample_weight="I(1 + treated)",
            weight_type="frequency",
        )


def test_an_absorbed_instrument_is_dropped(data):
    data = data.assign(x=data["z"] + data["e"], of_site=np.sqrt(data["site"]))
    expected = build("y ~ x + a + b", data, family=ma.IV("x", "z"), absorb="site").fit()
    with pytest.warns(ma.DataWarning, match="Dropped the instruments 'of_site'"):
        model = build("y ~ x + a + b", data, family=ma.IV("x", "z + of_site"), absorb="site")
    assert_allclose(model.fit().params, expected.params)


@pytest.mark.parametrize(("left", "right"), [(0.1, 1.7), (0.7, 1.1)])
def test_a_tobit_finds_its_limits_in_single_precision(data, left, right):
    data, family = data.assign(y=data["y"].clip(left, right)), ma.Tobit(left, right)
    single = build("y ~ a + b", data.astype("float32"), family=family).fit()
    assert_allclose(single.params, build("y ~ a + b", data, family=family).fit().params, rtol=1e-4)


def test_a_tobit_points_out_a_pile_that_is_not_at_its_limit(data):
    with pytest.warns(ma.DataWarning, match=r"give Tobit\(left=1\)"):
        build("y ~ a", data.assign(y=data["y"].clip(lower=1)), family="tobit")


def test_a_proportion_in_single_precision_is_still_counts(data):
    trials = data["count"] + data["wide"] + 1
    data = data.assign(share=(data["count"] / trials).astype("float32"), trials=trials)
    res = build("share ~ a + b", data, family="logit", sample_weight="trials").fit()
    expected = build("count ~ a + b", data, family="logit", trials="trials").fit()
    assert_allclose(res.full_model.llf, expected.full_model.llf)
    assert_allclose(res.params, expected.params, rtol=1e-5)


@pytest.mark.parametrize("frequency", ["MS", "QE", "YS"])
def test_calendar_dates_allow_a_negative_autocorrelation(data, frequency):
    data = data.assign(y=data["e"].diff(), date=pd.date_range("1900", periods=240, freq=frequency))
    dated, counted = (build("y ~ a", data, correlation=ma.AR1(t)).fit() for t in ("date", "time"))
    assert counted.family_params.loc["rho", "coef"] < -0.3
    assert_allclose(dated.family_params, counted.family_params)


def test_sampling_weights_cluster_by_the_series(data):
    errors = ma.AR1("time", "site")
    model = build("y ~ a", data, correlation=errors, sample_weight="weight", weight_type="sampling")
    assert_allclose(model.fit().bse, model.fit(**CLUSTERED).bse)


def test_hac_refuses_a_panel_that_is_sorted_by_year():
    panel = grunfeld.load_pandas().data.set_index(["firm", "year"]).sort_index(level="year")
    with pytest.raises(ValueError, match="in order of time"):
        build("invest ~ value", panel).fit(cov_type="HAC", cov_kwds={"maxlags": 2})


def test_clusters_leave_a_new_count_overdispersed(data):
    model = build("wide ~ a", data, keep="a", family="poisson")
    plain, clustered = (model.fit(**errors).resid_pearson for errors in ({}, CLUSTERED))
    assert_allclose(clustered, plain)
    assert 0.9 < clustered.std() < 1.1


def test_an_overdispersed_hurdle_has_a_distribution(data):
    res = build("wide ~ a", data, keep="a", family=ma.Hurdle()).fit()
    assert "Wald BIC" in str(res.summary())
    assert 0.85 < res.resid_quantile.std() < 1.15

    values, counts = {"mu": np.array([0.2, 6.0]), "pi": np.array(0.3)}, np.arange(400.0)[:, None]
    usual = hurdle(PoissonDistribution())
    wider = usual.dispersed(np.array(2.5), **values, **usual.known)
    chances = np.exp(wider.distribution.logpdf(counts, **wider.values))
    mean = (counts * chances).sum(axis=0)
    assert_allclose(chances[0], 0.3)
    assert_allclose(mean, usual.at(**values).mean)
    assert_allclose(((counts - mean) ** 2 * chances).sum(axis=0), 2.5 * usual.at(**values).variance)


@pytest.mark.parametrize(("response", "inner"), [("count", "poisson"), ("flow", "gamma")])
def test_a_hurdle_has_no_coefficient_for_a_level_of_zeros(data, response, inner):
    data = data.assign(y=data[response] * (data["site"] != 2), bare=data["site"] == 2)
    with pytest.warns(ma.DataWarning, match=r"Dropped 'bare\[T.True\]'.*above 0"):
        model = build("y ~ a + bare", data, family=ma.Hurdle(inner))
    expected = build("y ~ a", data, family=ma.Hurdle(inner)).fit("equal")
    assert_allclose(model.fit("equal").params, expected.params)


def test_a_conditional_logit_has_no_effect_on_the_response(data):
    model = build("I(e > 0) ~ a + b", data, family="logit", absorb="site", treatment="a")
    assert set(model.fit().treatment_effect().index.get_level_values("effect")) == {"a"}


def test_a_custom_poisson_allows_for_overdispersion(data):
    family = ma.Custom(lambda endog, exog: Poisson(endog, exog).fit(disp=False))
    res = build("wide ~ a + b + z", data, family=family).fit()
    expected = build("wide ~ a + b + z", data, family="quasipoisson").fit()
    assert_allclose(res.weights, expected.weights, rtol=1e-6)
    assert_allclose(res.bse, expected.bse, rtol=1e-6)


def test_a_quantiles_default_errors_allow_for_unequal_spread(data):
    model = build("I(e * a) ~ a + b", data, family=ma.Quantile(0.5))
    assert_allclose(model.fit().bse, model.fit(cov_type="HC0").bse)
    in_tail = build("y ~ a + b", data, family=ma.Quantile(0.9))
    assert_allclose(in_tail.fit().bse, in_tail.fit(cov_type="nonrobust").bse)


@pytest.mark.parametrize("response", ["y", "count", "clustered"])
def test_every_mixture_allows_for_few_groups(response):
    """With nearly all the weight on the full model, the mixtures must be its interval."""
    rng, site = np.random.default_rng(0), np.arange(240) // 40
    data = pd.DataFrame({"site": site, "t": site % 2, "x": rng.normal(size=240)})
    data["y"] = rng.normal(size=6)[site] + data["x"] + rng.normal(size=240)
    data["count"] = rng.poisson(np.exp(data["y"] / 2))
    if response == "clustered":
        model = build("y ~ t + x", data, keep="t")
        res = other = model.fit(cov_type="cluster", cov_kwds={"groups": "site"})
    else:
        formula, family = f"{response} ~ t + x + (1 | site)", {"count": "poisson"}.get(response)
        model = build(formula, data, keep="t", family=family)
        res, other = model.fit(), model.fit("bma")
    expected = res.conf_int().loc["t"]
    assert_allclose(other.conf_int().loc["t"], expected, atol=0.01)
    assert_allclose(ma.pool([res, res]).conf_int(method="mixture").loc["t"], expected, rtol=1e-4)
    for table in (res.get_margeff().summary_frame().loc[["t"]], res.effect("t")):
        assert_allclose(table[["lower", "upper"]], table[["full_lower", "full_upper"]], rtol=1e-4)


@pytest.mark.parametrize("family", ["poisson", "quasipoisson"])
def test_the_log_score_allows_for_overdispersion(family):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"])
    data["y"] = rng.poisson(np.exp(1 + data["a"] / 2 + rng.normal(size=200)))
    whole, train = (build("y ~ a + b", rows, family=family) for rows in (data, data[:150]))
    methods = {"it": None if family == "poisson" else "equal"}
    split = PredefinedSplit(np.repeat([-1, 0], [150, 50]))
    scores = ma.evaluate(whole, methods, split, loss="log-score")
    dist = train.fit(methods["it"]).get_prediction(data[150:]).dist
    assert_allclose(scores.losses["it"], -dist.logpdf(data["y"][150:]), rtol=1e-6)


@pytest.mark.parametrize("method", ["min-variance", "granger-ramanathan"])
def test_a_consensus_of_forecasts_in_single_precision_is_their_mean(method):
    rng = np.random.default_rng(0)
    actual = 50 + rng.normal(size=200)
    forecasts = pd.DataFrame(actual[:, None] + rng.normal(size=(200, 2)), columns=["a", "b"])
    weights = []
    for each in (forecasts, forecasts.astype("float32")):
        combination = ma.ForecastCombination(actual, each.assign(mean=each.mean(axis=1)))
        with pytest.warns(ma.ModelAverageWarning, match="exact combinations"):
            weights.append(combination.fit(method).weights)
    assert_allclose(*weights, atol=1e-4)


def assert_same_average(first, second, rows):
    assert_allclose(first.inclusion[second.inclusion.index], second.inclusion, atol=1e-6)
    assert_allclose(first.bse[second.bse.index], second.bse, rtol=1e-5)
    assert_allclose(first.conf_int().loc[second.bse.index], second.conf_int(), atol=1e-5)
    predictions = [res.get_prediction(rows) for res in (first, second)]
    assert_allclose(*(each.se_mean for each in predictions), rtol=1e-5)
    assert_allclose(*(each.se_obs for each in predictions), rtol=1e-5)


@pytest.mark.filterwarnings("ignore::modelavg.InferenceWarning")
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("wide ~ a + b", {"family": "poisson"}),
        ("wide ~ a + b", {"family": "poisson", "absorb": "pair"}),
        ("wide ~ a + b + (1 | site)", {"family": "poisson"}),
        ("wide ~ a + b + z + e + (1 | site)", {"family": "poisson"}),
        ("y ~ a + b + C(pair)", {"keep": "C(pair)"}),
    ],
)
def test_average_makes_the_choices_of_fit(data, formula, options):
    model = build(formula, data, **options)
    assert_same_average(ma.average([model.fit("aic")]), model.fit(), data[:5])


def test_counts_under_survey_weights_are_not_taken_to_be_underdispersed(data):
    rng = np.random.default_rng(0)
    data = data.assign(even=rng.binomial(4, 0.5, len(data)), w=rng.uniform(1, 3, len(data)))
    ours = build("even ~ a + b", data, family="poisson", sample_weight="w").fit()
    assert_same_average(ma.average([ours]), ours, data[:5])


@pytest.mark.filterwarnings("ignore::modelavg.InferenceWarning")
@pytest.mark.parametrize("response", ["y", "wide", "flow"])
def test_average_makes_them_for_statsmodels_fits_with_many_dummies(data, response):
    data, family = data.assign(block=data["time"] // 8), None if response == "y" else "poisson"
    formulas = [f"{response} ~ C(block){terms}" for terms in ("", "+ a", "+ b", "+ a + b")]
    fits = [
        smf.poisson(f, data).fit(disp=0) if family else smf.ols(f, data).fit() for f in formulas
    ]
    ours = build(formulas[-1], data, keep="C(block)", family=family).fit()
    assert_same_average(ma.average(fits), ours, data[:5])
