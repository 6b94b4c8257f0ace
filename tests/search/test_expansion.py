"""Bounds and the Taylor polynomial against enumeration, where they are good and where not."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import modelavg as ma
from modelavg.search import limits

ROWS, TERMS = 6000, 7
FORMULA = "y ~ " + " + ".join(f"x{j}" for j in range(TERMS))


@pytest.fixture(autouse=True)
def expand_small_spaces(monkeypatch):
    monkeypatch.setattr(limits, "_EXPANSION_WORK", 0)


def sample(kind="logit", rows=ROWS, strength=0.5):
    """Two clear effects, two near the edge of significance, and noise."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, TERMS)) + 0.4 * rng.normal(size=(rows, 1))
    if kind == "heavy tails":
        x = rng.standard_t(2, size=x.shape)
    if kind == "near-copies":
        x[:, 5:] = x[:, [0, 2]] + [0.01, 1e-4] * rng.normal(size=(rows, 2))
    if kind in ("a rare level", "separation"):
        x[:, 5] = np.arange(rows) < 12
    eta = x[:, :4] @ [strength, -strength, 4 / rows**0.5, 6 / rows**0.5]
    group, mean = np.arange(rows) % 150, np.exp(eta.clip(-9, 9) / 2)
    latent = eta + rng.logistic(size=rows) - 5 * (kind == "rare events")
    y = {
        "poisson": rng.poisson(mean),
        "alpha at 0": rng.binomial(40, mean / (40 + mean)),
        "negative-binomial": rng.poisson(mean * rng.gamma(2, 0.5, rows)),
        "zero-inflated": rng.poisson(3 * mean) * (rng.random(rows) < 0.7),
        "gamma": rng.gamma(3, mean),
        "cox": rng.exponential(1 / mean),
        "quantile": latent,
        "ordinal": np.digitize(latent, [-1, 1]),
        "multinomial": (eta[:, None] * [0, 0.5, 1] + rng.gumbel(size=(rows, 3))).argmax(axis=1),
        "mixed": latent + rng.normal(size=150)[group] > 0,
    }.get(kind, latent > 0)
    if kind == "outliers":
        x[0, 5], x[1, 1], y[:2] = 3000, 60, True
    if kind in ("a rare level", "separation"):
        y[:12] = np.arange(12) >= (kind == "a rare level")
    if kind == "a variance at 0":  # every group gets its share of each outcome
        group[np.argsort(y, kind="stable")] = group.copy()
    data = pd.DataFrame(x).add_prefix("x")
    return data.assign(y=y, group=group, event=rng.random(rows) < 0.8)


MIXED = ma.Mixed("group", family="logit")
FAMILIES = {
    **{
        name: name
        for name in ["logit", "probit", "poisson", "negative-binomial", "ordinal", "multinomial"]
    },
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "zero-inflated": ma.ZeroInflated(),
    "cox": ma.Cox("event"),
    "mixed": MIXED,
    "alpha at 0": "negative-binomial",
    "a variance at 0": MIXED,
}
HARD = "rare events", "a rare level", "outliers", "heavy tails", "near-copies"


@cache
def model_of(kind):
    return ma.ModelAverage.from_formula(FORMULA, sample(kind), family=FAMILIES.get(kind, "logit"))


def errors(res, exact):
    return [
        abs(res.inclusion - exact.inclusion).max(),
        (abs(res.params - exact.params) / exact.bse).max(),
        abs(res.bse / exact.bse - 1).max(),
    ]


def check(model, method, **options):
    """The result keeps within the errors that it reports, and those within the promise."""
    res, exact = (model.fit(method, search=search, **options) for search in ("auto", "enumerate"))
    assert res.diagnostics["search"] == "expansion" and exact.diagnostics["search"] == "enumerate"
    reported = res.diagnostics[["inclusion_error", "params_error", "bse_error"]].to_numpy(float)
    assert (reported <= [1e-3, 1e-3, 5e-3]).all()
    assert (errors(res, exact) <= reported + 2e-6).all()
    assert_allclose(res.weights, exact.weights[res.weights.index], rtol=0.02)
    return res, exact


@pytest.mark.parametrize("kind", FAMILIES)
def test_every_family_agrees_with_enumeration(kind):
    res, exact = check(model_of(kind), "aic")
    assert res.n_fitted < exact.n_fitted / 3
    assert_allclose(res.family_params, exact.family_params, rtol=1e-3, atol=1e-12)


@pytest.mark.parametrize("method", ["aic", "bic"])
@pytest.mark.parametrize("kind", HARD)
def test_where_the_polynomial_is_poor_it_fits_more(kind, method):
    check(model_of(kind), method)


@pytest.mark.filterwarnings("ignore:The likelihood has no maximum")
@pytest.mark.parametrize(
    ("kind", "family"), [("separation", "logit"), ("poisson", ma.ZeroInflated())]
)
def test_separation_and_inflation_near_0_are_left_to_exact_fits(kind, family):
    model = ma.ModelAverage.from_formula(FORMULA, sample(kind), family=family, keep="x6")
    res, exact = (model.fit("bic", search=search) for search in ("auto", "enumerate"))
    assert res.diagnostics["search"] == "enumerate"
    assert_allclose(res.inclusion, exact.inclusion, rtol=1e-9)


@pytest.mark.parametrize(
    ("kind", "method", "options"),
    [
        ("logit", "bma", {}),
        ("probit", ma.BMA("hyper-g", model_prior=ma.BetaBinomial()), {}),
        ("logit", ma.InformationCriterion("aicc", model_prior=ma.Dilution()), {}),
        ("negative-binomial", ma.WaldCriterion(), {"cov_type": "HC0"}),
    ],
)
def test_other_weights(kind, method, options):
    check(model_of(kind), method, **options)


@pytest.mark.parametrize("kind", ["logit", "outliers", "near-copies"])
def test_selection_finds_the_best_model(kind):
    res, exact = (model_of(kind).fit(ma.Select("aic"), search=s) for s in ("auto", "enumerate"))
    assert res.diagnostics["search"] == "expansion" and res.n_fitted < exact.n_fitted
    assert list(res.weights.index) == list(exact.weights.index)
    assert_allclose(res.params, exact.params, atol=1e-8)
    assert_allclose(res.criterion, exact.criterion, rtol=1e-12)


def test_constraints_factors_and_a_term_of_no_weight():
    data = sample().assign(g=lambda d: d.group % 40)
    rules = ma.AllSubsets(max_size=6, exclusive=[["x4", "x5"]])
    formula = FORMULA + " + C(g) + x0:x1"
    model = ma.ModelAverage.from_formula(formula, data, family="logit", candidates=rules)
    res, exact = check(model, "bic")
    assert exact.inclusion["C(g)"] < 1e-40
    assert_allclose(res.inclusion["C(g)"], exact.inclusion["C(g)"], rtol=0.01)
    assert_allclose(res.conditional_params, exact.conditional_params, atol=1e-3)


def test_the_results_say_so_and_single_models_are_exact():
    res, exact = check(model_of("logit"), "aic")
    assert res.diagnostics["n_approximated"] > 0 and res.diagnostics["n_skipped"] >= 96
    assert "An expansion about the full fit stands for" in " ".join(str(res.summary()).split())
    last = res.weights.index[-1]
    assert_allclose(res.submodel(last).params, exact.submodel(last).params, rtol=1e-7)
    assert_allclose(res.models["deviance"], exact.models["deviance"][res.models.index])
    assert_allclose(res.predict(), exact.predict(), atol=1e-4)
    again = pickle.loads(pickle.dumps(res))
    assert again.predict().equals(res.predict()) and again.n_fitted == res.n_fitted
    assert_allclose(res.restrict(top=3).params, exact.restrict(top=3).params, rtol=1e-6)
    with pytest.raises(ValueError, match="search='enumerate'"):
        res.restrict(top=100)


def test_past_the_cap_on_fits_the_averages_still_use_every_model(monkeypatch):
    monkeypatch.setattr(limits, "exact_fits_allowed", lambda fitter, space: 24)
    res, exact = check(model_of("poisson"), "aic")
    assert "a sample of the lighter models" in " ".join(str(res.summary()).split())
    assert_allclose(res.predict(), exact.predict(), rtol=0.02)


@pytest.mark.parametrize("family", ["logit", ma.Cox("event"), ma.Quantile(0.5)])
def test_on_few_rows_bounds_change_nothing_but_the_number_of_fits(family, monkeypatch):
    monkeypatch.setattr("modelavg.search.limits._BOUNDS_WORK", 0)
    kind = family if isinstance(family, str) else type(family).__name__.lower()
    model = ma.ModelAverage.from_formula(FORMULA, sample(kind, 1000, 1.5), family=family)
    res, exact = (model.fit("aic", search=search) for search in ("auto", "enumerate"))
    assert max(errors(res, exact)) < 1e-7
    assert str(res.summary()) == str(exact.summary())
    assert res.n_fitted < 40 and res.diagnostics.equals(exact.diagnostics)
    res = pickle.loads(pickle.dumps(res))
    assert list(res.weights.index) == list(exact.weights.index) and len(res.weights) == 128
    assert_allclose(res.weights, exact.weights, rtol=1e-6)
    assert res.restrict(top=100).n_models == 100


def test_terms_that_are_strong_only_together_rule_out_the_models_without_them():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(1000, 9))).add_prefix("x")
    data["y"] = rng.poisson(np.exp(0.19 * (data["x0"] + data["x1"] + data["x2"])))
    bounded, every = (
        ma.ModelAverage.from_formula("y ~ .", data, family="poisson").fit("bic", search=search)
        for search in ("auto", "enumerate")
    )
    lacking = every.weights[~every.weights.index.str.contains("x0")].sum()
    assert lacking > 1e-13 and bounded.n_fitted < 0.7 * every.n_fitted
    assert_allclose(bounded.inclusion, every.inclusion, rtol=0, atol=1e-12)
    assert_allclose(bounded.params, every.params, rtol=0, atol=1e-12)
    assert_allclose(bounded.weights[every.weights.index], every.weights, rtol=1e-9)
