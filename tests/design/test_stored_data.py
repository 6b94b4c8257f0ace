"""Single precision, labels whose type or form varies, and terms that read the outcome."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import modelavg as ma

F = ma.ModelAverage.from_formula


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    person, year = np.repeat(np.arange(40), 5), np.tile(np.arange(2001, 2006), 40)
    born, (x, z, e) = rng.uniform(1940, 1980, 40)[person], rng.normal(size=(3, 200))
    frame = pd.DataFrame({"person": person, "year": year, "age": year - born, "x": x, "z": z})
    return frame.assign(
        y=x + e + np.sin(person),
        total=100 * x + z,
        time=np.exp(e),
        died=rng.integers(0, 2, 200),
        one=np.sin(x) ** 2 + np.cos(x) ** 2 + 2e-7 * (z > 0),
    )


SINGLE = {
    "float32": lambda d: d.astype("float32"),
    "widened again": lambda d: d.astype("float32").astype(float),
    "nullable": lambda d: d.astype("Float32"),
}


@pytest.mark.parametrize("stored", SINGLE)
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + age + I(age**2)", {"absorb": ["person", "year"]}),
        ("y ~ x + center(age)", {"absorb": ["person", "year"]}),
        ("y ~ x + C(person) + C(year) + age", {"keep": ["C(person)", "C(year)"]}),
        ("y ~ total + x + z + age", {}),
        ("died ~ z + total + x", {"family": "logit"}),
        ("time ~ x + z + total", {"family": ma.Cox("died")}),
        ("died ~ z + total + x", {"family": "multinomial"}),
    ],
)
def test_rank_is_judged_at_the_datas_precision(people, stored, formula, options):
    single = SINGLE[stored](people)
    with pytest.warns(ma.ModelAverageWarning) as expected_warnings:
        expected = F(formula, people, **options).fit("aic")
    with pytest.warns(ma.ModelAverageWarning) as warnings:
        res = F(formula, single, **options).fit("aic")
    assert res.n_models == expected.n_models and len(warnings) == len(expected_warnings)
    assert_allclose(res.params, expected.params, rtol=1e-3, atol=1e-5)
    assert_allclose(res.predict(single[:9]), expected.predict(people[:9]), atol=1e-4)


def test_a_constant_in_single_precision_is_dropped(people):
    with pytest.warns(ma.DataWarning, match="Dropped 'one': constant"):
        F("y ~ x + one", people.astype("float32"))


def test_powers_of_a_variable_in_single_precision_are_not_dependent(people):
    data = people.assign(latitude=45 + people["x"] / 5).astype("float32")
    powers = "latitude + I(latitude**2) + I(latitude**3) + year + I(year**2) + I(year**3)"
    assert F(f"y ~ {powers}", data).fit().n_models == 64


ROLES = {
    "groups": lambda d: F("y ~ x", d, family=ma.Mixed("person")),
    "absorb": lambda d: F("y ~ x", d, absorb="person"),
    "strata": lambda d: F("time ~ x", d, family=ma.Cox("died", strata="person")),
    "crossed": lambda d: F("time ~ x", d, family=ma.Cox("died", strata=["died", "person"])),
    "unit": lambda d: F("y ~ lag(x, unit=person)", d),
    "factor": lambda d: F("y ~ x + person", d.astype({"person": "category"})),
}


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize(("fitted", "new"), [(int, str), (str, int)])
def test_labels_keep_their_type(people, role, fitted, new):
    res = ROLES[role](people.astype({"person": fitted})).fit()
    with pytest.raises(ValueError, match="held (numbers.*holds text|text.*holds numbers)"):
        res.predict(people.astype({"person": new}))


@pytest.mark.parametrize("marker", ["#DIV/0!", "."])
@pytest.mark.parametrize("role", [*ROLES, "clusters"])
def test_a_mark_of_a_missing_value_is_not_a_group(people, role, marker):
    data = people.assign(person=people["person"].astype(str).mask(people.index < 5, marker))
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": "person"}}
    with pytest.raises(ValueError, match="na_values=") as error:
        ROLES[role](data) if role in ROLES else F("y ~ x", data).fit(**clustered)
    assert repr(marker) in str(error.value)


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ shop", {}),
        ("y ~ C(shop, Treatment('café'))", {}),
        ("y ~ I(shop == 'café')", {}),
        ("y ~ x", {"absorb": "shop"}),
        ("shop ~ x", {"family": "multinomial"}),
    ],
)
def test_unicode_forms_are_one_label(people, dtype, formula, options):
    data = people.assign(shop=np.resize(["café", "bar", "thé"], 200))
    decomposed = data["shop"].map(lambda text: unicodedata.normalize("NFD", text))
    mixed = data.assign(shop=data["shop"].where(data["z"] > 0, decomposed).astype(dtype))
    expected, res = (F(formula, d, **options).fit("equal") for d in (data, mixed))
    pd.testing.assert_series_equal(res.params, expected.params)
    assert_allclose(expected.predict(data.assign(shop=decomposed)), expected.predict(data))


@pytest.mark.parametrize(
    "terms", ["x:log(time)", "I(time > 1)", "np.where(time > 1, x, 0)", "died", "C(died):x"]
)
def test_cox_refuses_a_term_that_reads_the_outcome(people, terms):
    with pytest.raises(ValueError, match="own row's outcome.*spells"):
        F(f"time ~ x + {terms}", people, family=ma.Cox("died == 1"))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ I(x * y)", {}),
        ("log(time) ~ time", {}),
        ("y ~ diff(y)", {}),
        ("diff(y) ~ y", {}),
        ("y ~ y.rolling(3, min_periods=1).mean()", {}),
        ("y ~ y.groupby(person).transform('mean')", {}),
        ("I(y > 0) ~ bs(y, df=3)", {"family": "logit"}),
        ("time ~ x", {"offset": "log(time)"}),
        ("died ~ x", {"family": ma.ZeroInflated(inflation="I(died > 0)")}),
    ],
)
def test_every_family_refuses_it(people, formula, options):
    with pytest.raises(ValueError, match="own row's outcome"):
        F(formula, people, **options)


@pytest.mark.parametrize(
    "formula",
    [
        "I(y - x) ~ x",
        "diff(y) ~ lag(y) + lag(diff(y))",
        "lag(y, -1) ~ y",
        "y ~ y.shift(1).fillna(0)",
        "y ~ I(x / y.std())",
        "y ~ I(y.groupby(person).transform('sum') - y)",
    ],
)
def test_other_rows_responses_and_baselines_may_be_read(people, formula):
    assert F(formula, people).nobs >= 198


@pytest.mark.parametrize(
    "family", ["logit", "poisson", "multinomial", ma.ZeroInflated(inflation="z")]
)
def test_the_null_model_of_single_precision_data(people, family):
    with ma.exceptions.silenced():
        double, single = (
            F("died ~ x + age", data, family=family).fit("aic").prsquared
            for data in (people, people.astype("float32"))
        )
    assert single == pytest.approx(double, rel=1e-4)


@pytest.mark.parametrize("gaps", [[], [3, 50]])
def test_a_large_design_holds_a_variable_once_and_apart_from_the_callers(people, monkeypatch, gaps):
    people.loc[gaps, "y"] = np.nan
    data = people.assign(z=people.z.astype("Float64"), g=np.tile(["a", "b"], 100).astype(object))
    data.index = data.person.to_numpy()
    formula = "y ~ x * g + z + year + np.log(age)"
    expected = F(formula, data)
    monkeypatch.setattr("modelavg.design.assembly._LARGE", 0)
    model = F(formula, data)
    design = model._fitter.design
    assert "x" not in design.source._unshared
    pd.testing.assert_frame_equal(design.source.frame(), expected._fitter.design.source.frame())
    data.iloc[0, data.columns.get_indexer(["x", "y", "age"])] = 99.0
    pd.testing.assert_frame_equal(model.data, expected.data)
    assert_allclose(*(each.fit("aic").effect("x") for each in (model, expected)))


@pytest.mark.parametrize("large", [0, 2**20])
@pytest.mark.parametrize(
    "build",
    [
        lambda y, x: ma.ModelAverage(y, x, family="logit"),
        lambda y, x: F("y ~ a + np.exp(b)", {"y": y, "a": x[:, 0], "b": x[:, 1]}, family="logit"),
    ],
)
def test_the_callers_arrays_may_change_once_the_model_is_built(build, large, monkeypatch):
    monkeypatch.setattr("modelavg.design.assembly._LARGE", large)
    x = np.random.default_rng(0).normal(size=(100, 2))
    y = np.arange(100.0) % 2
    model, expected = build(y, x), build(y.copy(), x.copy())
    x *= 3
    y[:] = 0
    pd.testing.assert_frame_equal(model.data, expected.data)
    assert_allclose(*(each.fit("aic").get_margeff().summary_frame() for each in (model, expected)))
