"""Models that are fitted together, at sizes where single precision and threads come in."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import modelavg as ma
from modelavg.engines.batches import JobLimits
from modelavg.engines.fit_cache import FitCache
from modelavg.engines.likelihood.predictors import RowModel
from modelavg.engines.likelihood_fitter import LikelihoodFitter

pytestmark = pytest.mark.filterwarnings("ignore::modelavg.InferenceWarning")

FAMILIES = {
    "logit": ("binary", "logit"),
    "probit": ("binary", "probit"),
    "poisson": ("count", "poisson"),
    "huge counts": ("huge", "poisson"),
    "gamma": ("positive", sm.families.Gamma(sm.families.links.Log())),
    "negative binomial": ("wide", "negative-binomial"),
    "tobit": ("censored", "tobit"),
    "ordinal": ("grade", "ordinal"),
    "multinomial": ("grade", "multinomial"),
    "cox": ("positive", ma.Cox("binary")),
    "quantile": ("positive", ma.Quantile(0.7)),
}


def sample(rows=700):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(rows, 5)) + 0.5 * rng.normal(size=(rows, 1)))
    eta = data[0] * 0.4 - data[1] * 0.1
    return data.add_prefix("x").assign(
        f=rng.choice(list("abc"), rows),
        binary=1 * (rng.logistic(eta) > 0),
        count=rng.poisson(np.exp(eta)),
        huge=rng.poisson(1e7 * np.exp(2e-5 * eta)),
        wide=rng.poisson(np.exp(1 + eta) * rng.gamma(2, 0.5, rows)),
        positive=rng.gamma(2, np.exp(eta)),
        censored=1e6 + np.maximum(rng.normal(eta), 0),
        grade=np.digitize(rng.logistic(eta), [-1, 1]),
    )


def model_of(kind, data, **options):
    response, family = FAMILIES[kind]
    family = ma.Tobit(left=1e6) if kind == "tobit" else family
    formula = f"{response} ~ x0 + x1 + x2 + x3 + x4 + f"
    return ma.ModelAverage.from_formula(formula, data, family=family, **options)


def one_width_at_a_time(monkeypatch):
    monkeypatch.setattr(FitCache, "_together", lambda self, fitter, columns: ())
    monkeypatch.setattr(RowModel, "without_copies", lambda self: self)


@pytest.mark.parametrize("kind", FAMILIES)
def test_they_agree_with_the_safeguarded_solver(kind, monkeypatch):
    together = model_of(kind, sample()).fit("aic", search="enumerate")
    one_width_at_a_time(monkeypatch)
    apart = model_of(kind, sample()).fit("aic", search="enumerate")
    assert_allclose(together.weights[apart.weights.index], apart.weights, rtol=1e-6)
    assert_allclose(together.params / apart.bse, apart.params / apart.bse, rtol=1e-12, atol=1e-7)
    assert_allclose(together.bse, apart.bse, rtol=1e-7)


def test_logits_agree_with_statsmodels():
    data, res = sample(), model_of("logit", sample()).fit("aic", search="enumerate")
    x = pd.DataFrame(res.model.exog, columns=res.params.index)
    fits = [
        sm.Logit(data["binary"], x.filter(regex=f"^(Intercept|{label.replace(' + ', '|')})"))
        for label in res.weights.index
    ]
    theirs = ma.average([model.fit(disp=False, tol=1e-13) for model in fits], "aic")
    assert_allclose(res.params, theirs.params[res.params.index], rtol=1e-10)
    assert_allclose(res.bse, theirs.bse[res.params.index], rtol=1e-8)


@pytest.mark.parametrize("kind", ["logit", "huge counts", "gamma", "negative binomial", "cox"])
@pytest.mark.parametrize("method", ["aic", "bma"])
def test_a_draw_is_the_fit_to_its_rows(kind, method, monkeypatch):
    data, drawn = sample(), []
    res = model_of(kind, data).fit(method)
    on_rows = type(res._fitter).on_rows
    monkeypatch.setattr(
        type(res._fitter), "on_rows", lambda self, rows: drawn.append(rows) or on_rows(self, rows)
    )
    draws = res.bootstrap(2, "pairs").draws
    one_width_at_a_time(monkeypatch)
    for rows, (_, draw) in zip(drawn[:2], draws.iterrows(), strict=True):
        again = model_of(kind, data.iloc[rows]).fit(method, search="enumerate")
        assert_allclose((draw - again.params) / again.bse, 0, atol=1e-4)


@pytest.mark.parametrize("kind", ["logit", "probit", "negative binomial", "cox"])
def test_folds_without_covariances_give_the_same_weights(kind, monkeypatch):
    quick = model_of(kind, sample()).fit(ma.CrossValidation(4))
    monkeypatch.setattr(type(quick._fitter), "for_estimates", lambda self, whole: self)
    one_width_at_a_time(monkeypatch)
    exact = model_of(kind, sample()).fit(ma.CrossValidation(4))
    assert_allclose(quick.criterion, exact.criterion, rtol=1e-8)
    assert_allclose(quick.inclusion, exact.inclusion, atol=1e-4)
    assert_allclose(quick.bse, exact.bse, rtol=1e-3)


def test_folds_keep_their_digits_with_huge_counts(monkeypatch):
    data = sample(600)
    data["count"] = np.random.default_rng(0).poisson(1e6 * np.exp(0.3 * data["x0"]))

    def fit():
        formula = "count ~ x0 + x1 + x2 + x3 + x4 + f + I(x1**2)"
        return ma.ModelAverage.from_formula(formula, data, family="poisson").fit("cv")

    quick = fit()
    one_width_at_a_time(monkeypatch)
    assert_allclose(quick.inclusion, fit().inclusion, atol=2e-5)


def test_rows_that_differ_only_in_an_offset_or_their_trials_are_not_merged():
    data = sample(60).loc[np.arange(60).repeat(3)].reset_index(drop=True)
    data = data.assign(shift=np.arange(180) % 3 // 2 * 0.5, tries=1 + np.arange(180) % 3 // 2)
    x, options = sm.add_constant(data[["x0"]]), {"data": data, "family": "logit"}
    ours = ma.ModelAverage.from_formula("binary ~ x0", offset="shift", **options).fit("aic")
    theirs = sm.Logit(data["binary"], x, offset=data["shift"]).fit(disp=False)
    assert_allclose(ours.models["llf"]["x0"], theirs.llf)
    ours = ma.ModelAverage.from_formula("binary ~ x0", trials="tries", **options).fit("aic")
    outcomes = np.c_[data["binary"], data["tries"] - data["binary"]]
    assert_allclose(ours.models["llf"]["x0"], sm.GLM(outcomes, x, sm.families.Binomial()).fit().llf)


@pytest.mark.parametrize("rows", [9000, 20_000], ids=["processes", "threads"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [("logit", {}), ("cox", {}), ("quantile", {}), ("poisson", {"absorb": "g"}), ("mixed", {})],
)
def test_more_workers_change_no_bit(kind, options, rows, monkeypatch):
    monkeypatch.setattr(LikelihoodFitter, "job_limits", JobLimits(least_cost=2**17))
    data = sample(rows).assign(g=np.arange(rows) // 20)
    if kind == "mixed":
        model = ma.ModelAverage.from_formula(
            "binary ~ x0 + x3 + x4 + f + (1 | g)", data, family="logit"
        )
    else:
        model = model_of(kind, data, **options)
    one, two = (model.fit("aic", search="enumerate", n_jobs=count) for count in (1, 2))
    assert_array_equal(one.weights, two.weights)
    assert_array_equal(one.cov_params(), two.cov_params())


def test_an_earlier_fit_of_the_full_model_changes_no_bit():
    fresh, used = model_of("cox", sample()), model_of("cox", sample())
    used.fit(ma.WaldCriterion())
    one, two = (model.fit("aic", search="enumerate") for model in (fresh, used))
    assert_array_equal(one.cov_params(), two.cov_params())


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_polynomial_that_overflows_far_from_the_full_fit_is_silent():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(9000, 9))).add_prefix("x")
    data["y"] = np.maximum(rng.normal(data.x0 - data.x1, 1e-6), 0)
    res = ma.ModelAverage.from_formula("y ~ .", data, family="tobit").fit("bic")
    assert res.diagnostics["search"] == "expansion"
    assert_allclose(res.params[["x0", "x1"]], [1, -1], atol=1e-7)
