"""Correlated errors and meta-regression on hard data."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import modelavg as ma

F = ma.ModelAverage.from_formula
N = 60
NAMES = [f"s{k}" for k in range(N)]
CLADES = pd.DataFrame(np.equal.outer(*2 * [np.arange(N) // 6]) + np.eye(N) / 2, NAMES, NAMES)
TWICE = {"sample_weight": "2 * one", "weight_type": "frequency"}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(N, 5)), columns=["y", "a", "b", "east", "north"])
    data = data.assign(t=np.arange(N), g=np.arange(N) // 6, species=NAMES, v=rng.uniform(0.5, 1, N))
    data["y"] += data["a"] + 1.5 * rng.normal(size=10)[data["g"]]
    return data


def fitted(data, correlation, formula="y ~ a + b"):
    return F(formula, data, correlation=correlation).fit("aic")


def test_times_may_be_dates_periods_or_in_any_unit(data):
    usual = fitted(data, ma.AR1("t"))
    rho = usual.full_model.family_params.loc["rho", "coef"]
    for times, name, expected in [
        (pd.period_range("2001-01", periods=N, freq="M"), "rho", rho),
        (pd.date_range("2001-01-01", periods=N, freq="7D"), "rho", rho ** (1 / 7)),
        (1990 + 10 * data["t"], "rho", rho**0.1),
        (2001 + data["t"] / 365, "rho (gap 0.001)", rho**0.365),
    ]:
        res = fitted(data.assign(t=times).iloc[::-1], ma.AR1("t"))
        assert_allclose(res.weights, usual.weights, rtol=1e-6)
        assert_allclose(res.full_model.family_params.loc[name, "coef"], expected, rtol=1e-5)


def test_a_missing_row_leaves_a_gap(data):
    holed = data.assign(b=data["b"].mask(data["t"] % 7 == 3))
    assert_allclose(fitted(holed, ma.AR1("t")).params, fitted(holed.dropna(), ma.AR1("t")).params)
    closed = holed.dropna().assign(t=lambda rows: np.arange(len(rows)))
    assert fitted(closed, ma.AR1("t")).full_model.llf != fitted(holed, ma.AR1("t")).full_model.llf


def test_labels_are_matched_whatever_their_order(data):
    shuffled = CLADES.sample(frac=1, random_state=0).sample(frac=1, axis=1, random_state=1)
    some = data.iloc[5:]
    usual = fitted(some, ma.Pagel(CLADES.iloc[5:, 5:], "species"))
    res = fitted(some.sample(frac=1, random_state=2), ma.Pagel(1e6 * shuffled, "species"))
    assert_allclose(res.weights, usual.weights, rtol=1e-6)
    assert_allclose(res.conf_int(), usual.conf_int(), rtol=1e-5)


@pytest.mark.parametrize("correlation", [ma.AR1("half"), ma.Pagel(CLADES, "species")], ids=str)
def test_errors_that_alternate_give_least_squares_where_that_is_the_bound(data, correlation):
    rows = data.assign(y=data["a"] + (-1.0) ** data["t"], half=data["t"] / 2)
    res, plain = fitted(rows, correlation).full_model, smf.ols("y ~ a + b", rows).fit()
    assert_allclose(res.llf, plain.llf)
    assert_allclose(res.conf_int(), plain.conf_int(), rtol=1e-5)


def test_a_smooth_surface_has_no_nugget_unless_rows_share_a_place(data):
    smooth = data.assign(y=data["a"] + 3 * data["east"] + data["north"] ** 2)
    twice = pd.concat([smooth, smooth.assign(y=smooth["y"] + data["v"] / 100)], ignore_index=True)
    once, again = (fitted(rows, ma.Spatial(["east", "north"])) for rows in (smooth, twice))
    assert once.full_model.family_params.loc["nugget", "coef"] == 0
    assert 0 < again.full_model.family_params.loc["nugget", "coef"] < 1e-4
    assert np.isfinite(once.conf_int()).all(axis=None)


def test_without_heterogeneity_a_meta_regression_is_weighted_least_squares(data):
    rows = data.assign(v=50 * data["v"])
    res = F("y ~ a + b", rows, family=ma.MetaRegression("v")).fit("aic")
    plain = smf.wls("y ~ a + b", rows, weights=1 / rows["v"]).fit()
    assert_allclose(res.models[["tau2", "i2"]], 0)
    assert_allclose(res.conf_int(), plain.conf_int())
    assert_allclose(res.full_model.pvalues, plain.pvalues)
    assert_allclose(res.full_model.llf, stats.norm.logpdf(plain.resid, 0, rows["v"] ** 0.5).sum())


def test_a_new_study_without_a_variance_stands_for_its_true_effect(data):
    res = F("y ~ a", data.assign(se=data["v"] ** 0.5), family=ma.MetaRegression("se**2")).fit()
    tau2 = res.family_params.loc["tau2", "coef"]
    for new, expected in [({"a": [0.0]}, tau2), ({"a": [0.0], "se": [2.0]}, tau2 + 4)]:
        assert_allclose(res.get_prediction(new).variance_decomposition()["within_noise"], expected)


def test_the_checks_do_not_flag_a_correlation_that_the_models_have(data):
    assert "serial correlation" in str(F("y ~ a + b", data).fit().check())
    assert "serial correlation" not in str(fitted(data, ma.AR1("t")).check())


@pytest.mark.parametrize(
    "options, message",
    [
        ({"correlation": ma.AR1("g")}, "each time once, and 0 comes twice"),
        ({"correlation": ma.AR1("t", "species")}, "at least two rows within a group"),
        ({"correlation": ma.AR1("species")}, "numbers, dates or periods"),
        ({"correlation": ma.Spatial(["one"])}, "all are in one"),
        ({"correlation": ma.Pagel(CLADES.iloc[1:, 1:], "species")}, "no row for 's0'"),
        ({"correlation": ma.Pagel(CLADES * np.eye(N), "species")}, "is diagonal"),
        ({"correlation": ma.Pagel(2 - CLADES, "species")}, "negative eigenvalue"),
        ({"correlation": ma.Spatial("east"), **TWICE}, "share a place are exact copies"),
        ({"correlation": ma.Pagel(CLADES, "species"), **TWICE}, "share a label are exact copies"),
        ({"correlation": "ar1"}, "must be AR1"),
        ({"correlation": ma.AR1("t"), "family": "poisson"}, "needs a normal response"),
        ({"correlation": ma.AR1("t"), "absorb": "g"}, "absorb does not go with"),
        ({"family": ma.MetaRegression("t")}, "must be positive, but is 0 in row 0"),
        ({"family": ma.MetaRegression("v"), "sample_weight": "v"}, "takes no sample_weight"),
    ],
)
def test_data_that_do_not_suit_are_refused(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        F("y ~ a", data.assign(one=1.0), **options)


def test_a_matrix_must_be_a_labelled_covariance():
    for matrix, message in [
        (CLADES.to_numpy(), "needs a DataFrame"),
        (CLADES.reset_index(), "index_col=0"),
        (1.5 - CLADES, "not their distance"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            ma.Pagel(matrix, "species")


def test_too_many_rows_are_refused_before_any_matrix_is_made(data):
    many = pd.concat(2000 * [data], ignore_index=True)
    for correlation in [ma.Spatial(["east", "north"]), ma.Pagel(CLADES, "species")]:
        with pytest.raises(ValueError, match="There are 120,000, and the limit is"):
            F("y ~ a", many, correlation=correlation)


@pytest.mark.parametrize("seed", range(4))
def test_white_noise_in_shared_places_is_fitted_at_least_as_well_as_by_least_squares(data, seed):
    rows = data.head(12).assign(y=np.random.default_rng(seed).normal(size=12))
    rows[["east", "north"]] = rows[["east", "north"]].to_numpy()[np.arange(12) // 2]
    llf = fitted(rows, ma.Spatial(["east", "north"])).models["llf"]
    assert (llf >= F("y ~ a + b", rows).fit().models["llf"][llf.index] - 1e-6).all()
    assert len(llf) == 4
