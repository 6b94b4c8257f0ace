"""What is particular to Ordinal and Multinomial: the response's levels, and limits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import modelavg as ma

GRADES = ["low", "mid", "high"]
ORDINAL = ma.Ordinal(levels=GRADES)
both = pytest.mark.parametrize(
    "family", [ORDINAL, ma.Multinomial()], ids=["ordinal", "multinomial"]
)


def fit(formula, data, family, **options):
    return ma.ModelAverage.from_formula(formula, data, family=family, **options).fit("aic")


@pytest.fixture(scope="module")
def data(sample):
    codes = np.digitize(sample["y"], [0.3, 1.6])
    return sample.assign(number=10 * codes + 5, text=np.array(GRADES)[codes])


def test_the_order_comes_from_numbers_categories_or_levels(data):
    data = data.assign(ranked=pd.Categorical(data["text"], GRADES, ordered=True))
    res = fit("text ~ a + g", data, ORDINAL)
    assert list(res.predict().columns) == GRADES
    assert list(res.family_params.index) == ["low/mid", "mid/high"]
    assert res.params["a"] > 0
    for response in ("number", "ranked"):
        assert_allclose(fit(f"{response} ~ a + g", data, "ordinal").params, res.params)
    assert_allclose(fit("text ~ a + g", data, ma.Ordinal(levels=GRADES[::-1])).params, -res.params)


@pytest.mark.parametrize("dtype", [str, "category"])
def test_text_is_never_put_in_alphabetical_order(data, dtype):
    with pytest.raises(ValueError, match=r"no stated order.*Ordinal\(levels="):
        fit("text ~ a", data.astype({"text": dtype}), "ordinal")


def test_an_ordinal_model_needs_no_intercept(data):
    res, plain = fit("text ~ 0 + a + b", data, ORDINAL), fit("text ~ a + b", data, ORDINAL)
    assert list(res.params.index) == ["a", "b"]
    assert_allclose(res.family_params, plain.family_params)
    assert_allclose(res.predict(data, which="linear"), data[["a", "b"]] @ res.params)
    alone = fit("text ~ 1", data, ORDINAL).predict(data.head(1))
    assert_allclose(alone.iloc[0], data["text"].value_counts(normalize=True)[GRADES])


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_two_levels_are_a_logit(data, family):
    res, logit = fit("z ~ a + g", data, family), fit("z ~ a + g", data, "logit")
    assert_allclose(res.weights, logit.weights, rtol=1e-7)
    assert_allclose(res.bse[-3:], logit.bse[-3:], rtol=1e-5)
    assert_allclose(res.predict()[1], logit.predict(), rtol=1e-7)
    assert_allclose(res.rsquared, logit.rsquared, rtol=1e-6)


def test_the_base_level_changes_only_the_coefficients(data):
    res = fit("text ~ a + g", data, "multinomial")
    other = fit(
        "text ~ a + g", data.assign(text=pd.Categorical(data["text"], GRADES)), "multinomial"
    )
    assert_allclose(other.weights, res.weights, rtol=1e-7)
    assert_allclose(other.predict(), res.predict()[GRADES], rtol=1e-7)
    assert_allclose(other.params["high: a"], -res.params["low: a"], rtol=1e-7)
    log_odds = other.predict(data, which="linear")
    assert (log_odds["low"] == 0).all()
    assert_allclose(
        log_odds["mid"].mean(), other.params.filter(like="mid") @ other.model.exog[:, :4].mean(0)
    )


@both
def test_the_distribution_is_on_the_levels(data, family):
    found = fit("text ~ a + b", data, family).get_prediction(data.head(3))
    chances = found.predicted_mean
    assert_allclose(chances.sum(axis=1), 1)
    assert_allclose(found.dist.pdf("mid"), chances["mid"])
    assert set(found.dist.rvs(100).ravel()) == set(GRADES)
    assert_allclose(found.se_obs**2, chances * (1 - chances), atol=0.01)


@both
def test_a_level_of_a_factor_with_one_outcome_keeps_its_weight(data, family):
    data = data.assign(text=data["text"].mask(data["g"] == "w", "low"))
    with pytest.warns(ma.ConvergenceWarning, match="g is 'w'"):
        res = fit("text ~ a + g", data, family, keep="a")
    rest = fit("text ~ a + g", data[data["g"] != "w"], family, keep=["a", "g"])
    assert_allclose(res.models["llf"]["g"], rest.models["llf"].iloc[0], rtol=1e-9)
    assert_allclose(res.params.dropna(), rest.params, atol=1e-5)
    assert_allclose(res.fittedvalues["low"][data["g"] == "w"], 1, atol=1e-6)


@both
def test_a_level_that_never_occurs_is_refused(data, family):
    data = data.assign(text=pd.Categorical(data["text"], GRADES))
    with pytest.raises(ValueError, match="is never 'mid' in the sample"):
        fit("text ~ a", data[data["text"] != "mid"], family)


@pytest.mark.parametrize(
    ("formula", "family", "options", "message"),
    [
        ("y ~ a", "ordinal", {}, "120 levels, and the limit is 50"),
        ("text ~ a", ma.Ordinal(levels=GRADES[:2]), {}, "'high', which are not among"),
        ("text ~ a", "multinomial", {"offset": "logw"}, "offset does not go with Multinomial"),
        ("number ~ a", "ordinal", {"exposure": "w"}, "only with a log link"),
    ],
)
def test_what_cannot_be_fitted_is_refused(data, formula, family, options, message):
    with pytest.raises(ValueError, match=message):
        fit(formula, data, family, **options)


def test_bad_options_are_refused():
    with pytest.raises(ValueError, match="Did you mean 'probit'"):
        ma.Ordinal("probt")
    with pytest.raises(TypeError, match="lowest first"):
        ma.Ordinal(levels={"low", "high"})
