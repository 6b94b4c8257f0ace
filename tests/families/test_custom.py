"""`Custom`, against the built-in families and against its own function's fits."""

import pickle
import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import modelavg as ma


def custom(fit, data, response="y", **options):
    return ma.ModelAverage.from_formula(
        f"{response} ~ a + b + g", data, family=ma.Custom(fit), **options
    )


def bare(results, **more):
    """Only what the function has to return, without labels."""
    cov = np.asarray(results.cov_params())
    return SimpleNamespace(
        params=np.asarray(results.params), cov_params=lambda: cov, llf=results.llf, **more
    )


def logit(endog, exog):
    return sm.Logit(endog, exog).fit(disp=0, tol=1e-12)


def bare_logit(endog, exog):
    return bare(fit := logit(endog, exog), predict=fit.predict)


GAMMA = sm.families.Gamma(sm.families.links.Log())
TWINS = {
    "OLS": ("y", lambda y, x: sm.OLS(y, x).fit(), None),
    "logit": ("z", logit, "logit"),
    "bare logit": ("z", bare_logit, "logit"),
    "gamma": ("p", lambda y, x: sm.GLM(y, x, GAMMA).fit(tol=1e-12), GAMMA),
    "alpha": (
        "k",
        lambda y, x: sm.NegativeBinomial(y, x).fit(disp=0, gtol=1e-9, maxiter=200),
        "negative-binomial",
    ),
}


@pytest.mark.parametrize("kind", TWINS)
def test_agrees_with_the_built_in_family(sample, kind):
    response, fit, family = TWINS[kind]
    ours = pickle.loads(pickle.dumps(custom(fit, sample, response).fit("aicc")))
    theirs = ma.ModelAverage.from_formula(f"{response} ~ a + b + g", sample, family=family).fit(
        "aicc"
    )
    for read in (
        lambda r: r.models[["n_params", "llf", "aicc", "weight", "rsquared"]],
        lambda r: r.variance_decomposition(),
        lambda r: r.conf_int(),
        lambda r: r.family_params,
        lambda r: r.get_prediction(sample.head()).summary_frame().filter(like="mean"),
        lambda r: r.submodel("a + g").predict(sample.head()),
    ):
        assert_allclose(read(ours), read(theirs), rtol=2e-5, atol=1e-7)


def test_a_model_without_an_intercept_reads_other_columns_by_the_index(sample):
    def fit(endog, exog):
        status = sample.loc[endog.index, "z"]
        return sm.PHReg(endog, exog.drop(columns="Intercept"), status, ties="efron").fit()

    ours = custom(fit, sample, "p", keep=["a"]).fit()
    theirs = ma.ModelAverage.from_formula(
        "p ~ a + b + g", sample, keep=["a"], family=ma.Cox("z")
    ).fit()
    assert_allclose(ours.variance_decomposition(), theirs.variance_decomposition(), 1e-5, 1e-12)
    assert_allclose(*(r.bootstrap(2).draws for r in (ours, theirs)), rtol=1e-5)
    assert_allclose(ours.predict(which="linear"), ours.model.exog @ ours.params)
    assert np.isnan(ours.rsquared)


@pytest.mark.parametrize("scale", [1, 2])
def test_statsmodels_own_names_for_an_array_are_not_mistaken_for_the_datas(sample, scale):
    data = sample.rename(columns={"a": "x2", "b": "x1"})
    family = ma.Custom(lambda y, x: sm.OLS(y, scale * x.to_numpy()).fit())
    ours, theirs = (
        ma.ModelAverage.from_formula("y ~ x2 + x1", data, family=own).fit()
        for own in (family, None)
    )
    assert_allclose(scale * ours.params, theirs.params)


def test_each_candidate_is_fitted_once_to_pandas_objects(sample):
    calls = []

    def fit(endog, exog):
        calls.append(tuple(exog))
        pd.testing.assert_series_equal(endog, sample["z"].astype(float))
        assert exog.index.equals(sample.index) and (
            "a" not in exog or exog["a"].equals(sample["a"])
        )
        return bare_logit(endog, exog)

    results = custom(fit, sample, "z").fit()
    results.summary(), results.get_prediction(sample).summary_frame(), results.submodel("a")
    assert len(calls) == len(set(calls)) == 8


def test_a_prediction_that_follows_no_link_is_used_and_has_no_error(sample):
    def fit(endog, exog):
        fitted = sm.OLS(endog, exog).fit()
        return bare(fitted, predict=lambda rows: fitted.predict(rows) ** 2)

    results, new = custom(fit, sample).fit(), sample.head(3).assign(a=[0, 1, np.nan])
    linear = ma.ModelAverage.from_formula("y ~ a + b + g", sample).fit().predict(new, by_model=True)
    assert_allclose(results.predict(new), linear**2 @ results.weights)
    frame = results.get_prediction(new).summary_frame()
    assert frame.drop(columns=["mean", "full_mean"]).isna().all(axis=None)


def test_without_predict_there_is_only_the_linear_predictor(sample):
    results = custom(lambda y, x: bare(logit(y, x)), sample, "z").fit()
    assert_allclose(results.predict(which="linear"), results.model.exog @ results.params)
    assert "R-squared" not in str(results.summary())
    for call in (results.predict, results.get_prediction, results.full_model.predict):
        with pytest.raises(TypeError, match="no `predict`.*which='linear'"):
            call()


def test_workers_share_the_candidates_and_change_no_bit(sample):
    calls = []

    def fit(endog, exog):
        calls.append(exog.shape[1])
        return sm.Logit(endog, exog).fit(disp=0)

    two = custom(fit, sample, "z").fit("aic", n_jobs=2)
    assert len(calls) == 1  # the first fit, which shows what kind of model it is
    one = custom(fit, sample, "z").fit("aic")
    assert (one.cov_params() == two.cov_params()).all(axis=None)
    assert (one.predict() == two.predict()).all()


def test_a_function_that_cannot_be_sent_is_called_here(sample):
    lock = threading.Lock()

    def fit(endog, exog):
        with lock:
            return logit(endog, exog)

    assert_allclose(
        custom(fit, sample, "z").fit(n_jobs=2).bse, custom(logit, sample, "z").fit().bse
    )


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_candidate_whose_fit_fails_is_named_with_the_error(sample, n_jobs):
    def fit(endog, exog):
        if list(exog) == ["Intercept", "b"]:
            raise np.linalg.LinAlgError("no luck")
        return sm.Logit(endog, exog).fit(disp=0, tol=1e-12)

    with pytest.warns(ma.ConvergenceWarning, match=r"1 candidate .*LinAlgError: no luck.*'b'"):
        results = custom(fit, sample, "z").fit(n_jobs=n_jobs)
    others = custom(logit, sample, "z").fit().weights.drop("b")
    assert_allclose(results.weights, others / others.sum())


def test_what_statsmodels_doubts_is_passed_on(sample):
    early = custom(
        lambda y, x: sm.Logit(y, x).fit(disp=0, maxiter=1, warn_convergence=False), sample, "z"
    )
    with pytest.warns(ma.ConvergenceWarning, match="no convergence in 8 candidates"):
        early.fit()
    with pytest.raises(ValueError, match="REML"):
        custom(lambda y, x: sm.MixedLM(y, x, sample["id"]).fit(), sample).fit()
    with pytest.raises(ValueError, match="not whole counts"):
        custom(lambda y, x: sm.Poisson(y**2, x).fit(disp=0), sample).fit()


def changed(**attributes):
    return lambda y, x: SimpleNamespace(**vars(bare(sm.OLS(y, x).fit())) | attributes)


@pytest.mark.parametrize(
    ("fit", "options", "message"),
    [
        ("ols", {}, "must be a function"),
        (lambda y, x: 1 / 0, {}, "failed on .*ZeroDivisionError"),
        (sm.OLS, {}, "returned a OLS, which must have"),
        (changed(cov_params=lambda: np.ones(5)), {}, "gave the shapes"),
        (changed(params=np.ones(2), cov_params=lambda: np.eye(2)), {}, "no coefficient for"),
        (changed(params=np.ones(5), cov_params=lambda: np.eye(5)), {}, "the same parameters"),
        (logit, {"sample_weight": "w"}, "endog.index"),
    ],
)
def test_a_function_that_breaks_the_contract_is_refused(sample, fit, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        custom(fit, sample, **options).fit()
