"""What a model, and `results.model`, show of their data."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import modelavg as ma
from modelavg.design import ExtraInputs
from modelavg.families.least_squares import LeastSquares


def test_the_model_has_statsmodels_members(sample):
    data, family = sample.assign(a=sample["a"].mask(sample["id"] == 3)), sm.families.Poisson()
    model = ma.ModelAverage.from_formula("k ~ a + g", data, family=family, offset="logw")
    theirs = smf.poisson("k ~ a + g", data)
    assert model.fit().model is model is model.fit().restrict(top=2).model
    assert (model.formula, model.family) == ("k ~ a + g", family)
    assert_array_equal(model.endog, theirs.endog)
    assert_array_equal(model.exog, theirs.exog)
    assert model.exog_names == theirs.exog_names
    assert set(model.data) == {"k", "a", "g", "logw"}
    assert model.data.index.equals(data.dropna().index)


def test_they_are_read_only(sample):
    model = ma.ModelAverage.from_formula("y ~ a + b", sample)
    before = model.fit().params
    for values in (model.endog, model.exog):
        with pytest.raises(ValueError, match="read-only"):
            values[0] = 0
    with pytest.raises(AttributeError):
        model.formula = "y ~ a"
    copy = model.data
    copy["a"] = 0.0
    assert model.data["a"].equals(sample["a"]) and model.fit().params.equals(before)


def test_a_pickle_holds_no_unused_column(sample):
    model = ma.ModelAverage.from_formula("y ~ a + b", sample.assign(secret="confidential"))
    for kept in (model, model.fit()):
        assert b"confidential" not in pickle.dumps(kept)
    assert pickle.loads(pickle.dumps(model)).fit().params.equals(model.fit().params)


def test_the_bootstrap_finds_clusters_by_name(sample):
    res = ma.ModelAverage.from_formula("y ~ a + b", sample).fit()
    draws = [res.bootstrap(5, clusters=c).draws for c in ("id", sample["id"], None)]
    assert draws[0].equals(draws[1]) and not np.allclose(draws[0], draws[2])


def test_models_fitted_elsewhere_have_no_common_model(sample):
    res = ma.average([smf.ols(f, sample).fit() for f in ("y ~ a", "y ~ b")])
    with pytest.raises(AttributeError, match="submodel"):
        _ = res.model


@pytest.mark.parametrize("options", [{"exposure": "w"}, {"offset": "log(w)"}])
def test_exposures_agree_with_statsmodels(sample, options):
    family, new = sm.families.Poisson(), sample[["a", "w"]].head(3).assign(w=[1, 2, 30])
    theirs = smf.glm("k ~ a", sample, family=family, exposure=sample["w"]).fit(tol=1e-12)
    options = {**options, "family": family}
    for model in (
        ma.ModelAverage.from_formula("k ~ .", sample[["k", "a", "w"]], keep="a", **options),
        ma.ModelAverage.from_formulas(["k ~ a"], sample, **options),
        ma.ModelAverage(sample["k"], sm.add_constant(sample[["a", "w"]]), keep="a", **options),
    ):
        res = model.fit()
        assert_allclose(res.params, theirs.params, rtol=1e-7)
        expected = theirs.predict(new, exposure=new["w"])
        assert_allclose(res.predict(new.assign(const=1)), expected, rtol=1e-7)


@pytest.mark.parametrize("family", [None, sm.families.Binomial()])
def test_an_exposure_needs_a_log_link(sample, family):
    with pytest.raises(ValueError, match=r"log link.*offset='log"):
        ma.ModelAverage.from_formula("z ~ a", sample, family=family, exposure="w")


def test_a_family_names_further_columns_and_kept_terms(sample):
    class Grouped(LeastSquares):
        _inputs = ExtraInputs(labels={"groups": "g"})
        _kept_terms = {"slopes": ["b"]}

    data = sample[["y", "a", "b", "g"]].assign(g=sample["g"].mask(sample["id"] == 3))
    expected = ma.ModelAverage.from_formula("y ~ a + b", data.dropna(), keep="b").fit()
    for model in (
        ma.ModelAverage.from_formula("y ~ .", data, family=Grouped()),
        ma.ModelAverage.from_formulas(["y ~ b", "y ~ ."], data, family=Grouped()),
        ma.ModelAverage(data["y"], data[["a", "b", "g"]].assign(const=1), family=Grouped()),
    ):
        assert_allclose(model.fit().params[["a", "b"]], expected.params[["a", "b"]])
    with pytest.raises(ValueError, match="slopes names 'b', which is not a term"):
        ma.ModelAverage.from_formula("y ~ a", data, family=Grouped())
    with pytest.raises(ValueError, match="must keep 'b', which some of the formulas lack"):
        ma.ModelAverage.from_formulas(["y ~ a", "y ~ b"], data, family=Grouped())
