"""Data at the edge of what a composed model can fit."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import modelavg as ma

pytestmark = pytest.mark.filterwarnings("ignore::modelavg.InferenceWarning")


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 240
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
    data = data.assign(g=np.arange(n) % 12, h=np.arange(n) // 40, row=np.arange(n))
    data["effect"] = rng.normal(size=12)[data["g"]] / 2 + rng.normal(size=6)[data["h"]] / 2
    data["y"] = 1 + data["a"] + rng.normal(size=n)
    data["k"] = rng.poisson(np.exp(0.5 + data["a"] / 2 + data["effect"]))
    return data


def fit(formula, data, family, **options):
    return ma.ModelAverage.from_formula(formula, data, family=family, **options).fit("aic")


@pytest.mark.parametrize("family", ["poisson", "negative-binomial"])
@pytest.mark.parametrize("terms", ["(1 | g)", "(1 | g) + (1 | h)"])
@pytest.mark.parametrize("size", [1e4, 1e8])
def test_huge_counts_pin_the_effects_down(data, family, terms, size):
    """So the coefficients are those of a fit with a dummy for each group."""
    rng, effect = np.random.default_rng(1), data["effect"]
    effect = effect if "h" in terms else effect.groupby(data["g"]).transform("mean")
    huge = data.assign(k=rng.poisson(size * np.exp(data["a"] / 10 + effect)))
    res = fit(f"k ~ a + b + c + {terms}", huge, family)
    dummies = smf.poisson("k ~ a + b + c + C(g)" + " + C(h)" * ("h" in terms), huge)
    expected = dummies.fit(np.linalg.lstsq(dummies.exog, np.log(huge["k"]))[0], disp=0)
    assert res.n_models == 8
    assert abs(res.full_model.params["a"] - expected.params["a"]) < 0.1 * expected.bse["a"]
    assert_allclose(res.full_model.bse["a"], expected.bse["a"], rtol=0.1)
    assert 0.05 < res.bse["Intercept"] < 0.5


@pytest.mark.parametrize("terms", ["(1 | g) + (1 | h)", "(a | g)", "(a || g)", "(1 | g/h)"])
def test_variances_of_zero_leave_the_plain_regression(data, terms):
    same = pd.concat(data.head(20).assign(g=g, h=h) for g in range(3) for h in range(3))
    res, plain = (
        fit(f"k ~ a + b + {terms}", same, "poisson", keep="a"),
        fit("k ~ a + b", same, "poisson", keep="a"),
    )
    assert_allclose(res.family_params["coef"], 0, atol=1e-9)
    assert_allclose(res.params, plain.params, rtol=1e-5)
    assert_allclose(res.bse, plain.bse, rtol=2e-3)
    assert "is 0" in str(res.summary())


def test_a_level_with_no_events_keeps_its_limit_under_two_factors(data):
    rare = data.assign(d=(data["k"] == 0) & (data["b"] > 0))
    with pytest.warns(ma.ConvergenceWarning, match="never occurs where d is True"):
        res = fit("k ~ a + d + (1 | g) + (1 | h)", rare, "poisson", keep=["a", "d"])
    rest = fit("k ~ a + (1 | g) + (1 | h)", rare[~rare["d"]], "poisson", keep="a")
    assert_allclose(res.params.dropna(), rest.params, rtol=1e-3)
    assert_allclose(res.models["llf"], rest.models["llf"], atol=1e-5)


def test_an_effect_for_each_row_is_overdispersion_or_is_refused(data):
    assert fit("k ~ a + (1 | row) + (1 | g)", data, "poisson").family_params["coef"].min() > 0.01
    for formula, family in [
        ("y ~ a", ma.Tobit(None, 9)),
        ("I(1 * (k > 1)) ~ a", "logit"),
        ("k.clip(0, 2) ~ a", "ordinal"),
    ]:
        for terms in ("(1 | row)", "(1 | row) + (1 | g)"):
            with pytest.raises(ValueError, match="Each group of 'row' has one row"):
                fit(f"{formula} + {terms}", data, family)


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_a_tobit_with_no_censoring_is_least_squares(data, unit):
    data = data.assign(y=(data["y"] + 100) * unit)
    res, ols = fit("y ~ a + b", data, "tobit"), fit("y ~ a + b", data, None)
    assert_allclose(res.weights, ols.weights, atol=1e-8)
    assert_allclose(res.fittedvalues, ols.fittedvalues, rtol=1e-8)
    assert_allclose(res.full_model.family_params["coef"], np.sqrt(ols.full_model.ssr / len(data)))


def test_a_tobit_predicts_the_response_as_it_is_seen(data):
    seen = data.assign(y=data["y"].clip(0.5, 2.5))
    res = fit("y ~ a", seen, ma.Tobit(0.5, 2.5), keep="a")
    new, sigma = seen.head(3), res.family_params["coef"]["sigma"]
    errors = sigma * np.random.default_rng(0).normal(size=(200_000, 1))
    draws = np.clip(res.predict(new, which="linear").to_numpy() + errors, 0.5, 2.5)
    prediction = res.get_prediction(new)
    assert_allclose(prediction.predicted_mean, draws.mean(axis=0), atol=0.005)
    assert_allclose(prediction.dist.cdf(0.5), (draws == 0.5).mean(axis=0), atol=0.01)
    assert_allclose(
        prediction.dist.ppf([0.001, 0.5, 0.999]), [0.5, np.median(draws[:, 1]), 2.5], atol=0.02
    )


def test_a_level_that_is_always_censored_keeps_its_limit(data):
    seen = data.assign(y=data["y"].clip(0) * (data["h"] > 0), d=data["h"] == 0)
    with pytest.warns(ma.ConvergenceWarning, match="d is True"):
        res = fit("y ~ a + d", seen, "tobit", keep=["a", "d"])
    rest = fit("y ~ a", seen[~seen["d"]], "tobit", keep="a")
    assert_allclose(res.params.dropna(), rest.params, rtol=1e-7)
    assert not res.fittedvalues[seen["d"]].any()


def test_a_hurdle_whose_counts_are_all_one_in_a_level_keeps_its_limit(data):
    ones = data.assign(
        k=np.where(data["h"] == 0, data["k"].clip(0, 1), data["k"]), d=data["h"] == 0
    )
    with pytest.warns(ma.ConvergenceWarning, match="no maximum"):
        res = fit("k ~ a + d", ones, ma.Hurdle(), keep=["a", "d"])
    assert_allclose(res.fittedvalues[ones["d"]], (ones["k"] > 0).mean())
    assert np.isfinite(res.get_prediction(ones.head(2)).summary_frame()).all(axis=None)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("I(k + 1) ~ a", ma.Hurdle(), "never 0"),
        ("I(k / 100) ~ a", "beta", r"Hurdle\('beta'\).*fractional logit"),
        ("I(k + 0.5) ~ a", "beta", "above 0 and below 1"),
        ("y ~ a", "tobit", "beyond the limits"),
        ("k.clip(0, 1) ~ a", ma.Tobit(0, 1), "Every row .* is at a limit"),
        ("y.clip(upper=0) ~ a", ma.Hurdle("gamma"), "zero or more"),
        ("k ~ a + (1 | g)", "multinomial", "takes no random effects"),
    ],
)
def test_what_cannot_be_fitted_is_refused(data, formula, family, message):
    with pytest.raises(ValueError, match=message):
        fit(formula, data, family)


def test_a_multinomial_with_too_many_coefficients_is_refused():
    wide = pd.DataFrame({"y": np.arange(4000) % 50, "f": np.arange(4000) // 20})
    with pytest.raises(ValueError, match="9,800 coefficients, and the limit is 2,000"):
        ma.ModelAverage.from_formula("y ~ C(f)", wide, family="multinomial")


def test_a_wild_trial_step_does_not_spoil_the_quadratures_later_ones(data):
    family = sm.families.Gamma(sm.families.links.Log())
    model = ma.ModelAverage.from_formula("I(k + 1) ~ a + (1 | g)", data, family=family)
    likelihood, index = model._fitter.likelihood, np.arange(4)[None]
    objective, start = likelihood.effects.objective(likelihood._subsets(index)), np.zeros((2, 1, 4))
    start[:, 0, :2] = [[-1.7, 1.0], [-7.7, -0.003]]  # the log dispersion, and sigma
    with np.errstate(all="ignore"):
        values = [objective(np.arange(1), start[k]).value[0] for k in (0, 1, 0, 0)]
    assert values[-1] == pytest.approx(values[0])


def quartic(response, year, more="", **options):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"year": rng.integers(1950, 2020, 600) * 1.0, "g": np.arange(600) // 20})
    data["centred"], data["y"] = (data["year"] - 1985) / 20, rng.normal(size=600)
    powers = " + ".join(f"I({year}**{power})" for power in range(1, 5))
    return ma.ModelAverage.from_formula(f"{response} ~ {powers}{more}", data, **options)


@pytest.mark.filterwarnings("ignore::modelavg.ConvergenceWarning")
@pytest.mark.parametrize(("response", "family"), [("I(y > 0)", "logit"), ("y", ma.Quantile(0.5))])
def test_errors_that_rounding_would_spoil_are_refused(response, family):
    with pytest.raises(ValueError, match="centre a variable before taking its powers"):
        quartic(response, "year", family=family).fit("aic")
    assert quartic(response, "centred", family=family).fit("aic").n_models == 16


def test_a_normal_mixed_model_then_predicts_without_errors():
    raw, centred = (
        quartic("y", year, " + (1 | g)", candidates="nested").fit("aic")
        for year in ("year", "centred")
    )
    assert_allclose(raw.predict(), centred.predict(), atol=1e-6)
    assert "Averaged coefficients" in str(raw.summary())
    with pytest.raises(ValueError, match="centre a variable before taking its powers"):
        raw.get_prediction().summary_frame()
    with pytest.raises(ValueError, match="centre a variable before taking its powers"):
        raw.effect("year")
