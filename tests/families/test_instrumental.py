"""Two-stage least squares against linearmodels' IV2SLS, candidate by candidate."""

import itertools
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from linearmodels.iv import IV2SLS, IVGMM
from numpy.testing import assert_allclose
from scipy.special import softmax

import modelavg as ma

SUBSETS = [list(s) for size in range(3) for s in itertools.combinations("ab", size)]
LABELS = [" + ".join(terms) or "1" for terms in SUBSETS]
FAMILY = ma.IV(["x"], "z1 + z2")
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}


@pytest.fixture(scope="module")
def panel():
    rng, n = np.random.default_rng(0), 150
    data = pd.DataFrame(rng.normal(size=(n, 6)), columns=["a", "b", "z1", "z2", "z3", "u"])
    data["firm"], data["year"] = np.divmod(np.arange(n), 6)
    data["w"], data["Intercept"] = rng.uniform(0.5, 2, n), 1.0
    effect = rng.normal(size=25)[data["firm"]] + data["year"] / 4
    data["x"] = data.eval("z1 + 0.7 * z2 + 0.5 * a + u") + effect / 2
    data["v"] = data.eval("z3 - z2 + u / 2") + rng.normal(size=n)
    data["y"] = data.eval("1 + x + 0.4 * a + u") + effect + data["a"] * rng.normal(size=n)
    return data.assign(keep=rng.random(n) > 0.15 * (data["year"] > 1))


def theirs(data, terms, fixed=("Intercept",), **options):
    instruments = ["z1", "z2"]
    model = IV2SLS(
        data["y"], data[[*fixed, *terms]], data["x"], data[instruments], weights=data["w"]
    )
    return model.fit(debiased=True, **options)


def ours(data, formula="y ~ x + a + b", family=FAMILY, **options):
    """Without the prior for confounders, which tests/methods/test_treatment.py checks."""
    options = {"sample_weight": "w", "treatment": []} | options
    return ma.ModelAverage.from_formula(formula, data, family=family, **options)


def check(res, fits, cov, cost, factor=1.0):
    names, b = res.params.index, fits[-1].params
    outside = [[term for term in "ab" if term not in terms] for terms in SUBSETS]
    wald = np.array([b[out] @ np.linalg.solve(cov.loc[out, out], b[out]) for out in outside])
    weights = softmax(-(wald + cost * np.array([len(terms) for terms in SUBSETS])) / 2)
    assert_allclose(res.weights[LABELS], weights, rtol=1e-7)
    params = np.array([fit.params.reindex(names, fill_value=0) for fit in fits])
    errors = np.array([fit.std_errors.reindex(names, fill_value=0) for fit in fits]) * factor
    for label, own, error in zip(LABELS, params, errors):
        assert_allclose(res.submodel(label).params.reindex(names, fill_value=0), own, rtol=1e-8)
        assert_allclose(res.submodel(label).bse.reindex(names, fill_value=0), error, rtol=1e-8)
    assert_allclose(res.params, weights @ params, rtol=1e-7)
    assert_allclose(res.bse**2, weights @ (errors**2 + (params - weights @ params) ** 2), rtol=1e-7)


def jackknifed(data, fixed):
    def params(rows):
        columns = rows[fixed].to_numpy()
        x, z = (
            np.hstack([rows[own], columns]) for own in (["a", "b", "x"], ["a", "b", "z1", "z2"])
        )
        root = np.sqrt(rows[["w"]].to_numpy())
        projected = root * z @ np.linalg.lstsq(root * z, root * x, rcond=1e-10)[0]
        return np.linalg.lstsq(projected, root[:, 0] * rows["y"], rcond=1e-10)[0][:2]

    changes = np.array([params(data[data["firm"] != g]) - params(data) for g in range(25)])
    return pd.DataFrame(24 / 25 * changes.T @ changes, ["a", "b"], ["a", "b"])


def fact(res, name):
    return float(re.search(rf"{re.escape(name)}: +([\d.]+)", str(res.summary()))[1])


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({}, {"cov_type": "unadjusted"}),
        ({"cov_type": "HC1"}, {"cov_type": "robust"}),
        (
            {"cov_type": "HAC", "cov_kwds": {"maxlags": 2, "use_correction": True}},
            {"cov_type": "kernel", "bandwidth": 2},
        ),
    ],
)
def test_each_candidate_and_the_weights(panel, options, named):
    fits = [theirs(panel, terms, **named) for terms in SUBSETS]
    for method, cost in (("aic", 2), ("bic", np.log(150))):
        res = ours(panel).fit(method, **options)
        check(res, fits, fits[-1].cov, cost)
    assert_allclose(res.models["rsquared"][LABELS], [fit.rsquared for fit in fits])
    assert_allclose(res.fittedvalues, panel[res.params.index] @ res.params)
    assert not {"llf", "aic"} & set(res.models)


def test_clusters(panel):
    fits = [theirs(panel, terms, cov_type="clustered", clusters=panel["firm"]) for terms in SUBSETS]
    check(ours(panel).fit(**CLUSTERED), fits, jackknifed(panel, ["Intercept"]), np.log(25))


@pytest.mark.parametrize("balanced", [True, False])
def test_absorbed_effects(panel, balanced):
    data = panel if balanced else panel[panel["keep"]]
    dummies = pd.get_dummies(data[["firm", "year"]].astype(str), dtype=float).iloc[:, 1:]
    data, fixed, n = data.join(dummies), list(dummies), len(data)
    model = ours(data, absorb=["firm", "year"])
    fits = [theirs(data, terms, fixed, cov_type="unadjusted") for terms in SUBSETS]
    res = model.fit()
    check(res, fits, fits[-1].cov, np.log(n - 30))
    assert_allclose(res.full_model.predict(data), fits[-1].fitted_values.iloc[:, 0])
    assert_allclose(res.conf_int(), fits[-1].conf_int().loc[res.params.index])
    assert_allclose(res.full_model.pvalues, fits[-1].pvalues[res.params.index], atol=1e-12)
    # The firms' effects are nested in the clusters, so they cost no degrees of freedom.
    fits = [theirs(data, t, fixed, cov_type="clustered", clusters=data["firm"]) for t in SUBSETS]
    factor = np.sqrt([[fit.df_resid / (fit.df_resid + 24)] for fit in fits])
    check(model.fit(**CLUSTERED), fits, jackknifed(data, fixed), np.log(25), factor)


def test_the_diagnostics(panel):
    full, res = theirs(panel, ["a", "b"], cov_type="unadjusted"), ours(panel).fit()
    assert fact(res, "First-stage F") == round(full.first_stage.diagnostics["f.stat"]["x"], 2)
    data = panel.assign(w=1.0)
    full = theirs(data, ["a", "b"], cov_type="robust")
    assert fact(ours(data).fit(), "Sargan") == round(full.sargan.stat, 3)
    robust = ours(data).fit(cov_type="HC0")
    # linearmodels gives the robust statistic as a chi-square, not divided by its 2 instruments.
    chi_square = full.first_stage.diagnostics["f.stat"]["x"]
    assert fact(ours(data).fit(cov_type="HC1"), "First-stage F") == round(chi_square / 2, 2)
    parts = data["y"], data[["Intercept", "a", "b"]], data["x"], data[["z1", "z2"]]
    assert fact(robust, "Hansen's J") == round(IVGMM(*parts).fit().j_stat.stat, 3)
    clustered = IVGMM(*parts, weight_type="clustered", clusters=data["firm"].to_numpy()).fit()
    assert fact(ours(data).fit(**CLUSTERED), "Hansen's J") == round(clustered.j_stat.stat, 3)


def test_two_endogenous_terms_and_a_factor_of_instruments(panel):
    data = panel.assign(k=np.digitize(panel["z3"], [-0.5, 0.5]))
    family = ma.IV(["x", "v"], "z1 + z2 + C(k)")
    res = ours(data, "y ~ a + v + x", family).fit(ma.Fixed({"a": 1}))
    formula = "y ~ 1 + a + [v + x ~ z1 + z2 + I(1 * (k == 1)) + I(1 * (k == 2))]"
    full = IV2SLS.from_formula(formula, data, weights=data["w"]).fit(
        cov_type="unadjusted", debiased=True
    )
    assert_allclose([res.params, res.bse], [full.params, full.std_errors])
    assert fact(res, "First-stage F (v)") == round(full.first_stage.diagnostics["f.stat"]["v"], 2)


@pytest.mark.filterwarnings("ignore:The instruments are weak")
@pytest.mark.parametrize("cov_type", ["unadjusted", "robust"])
def test_a_term_that_reads_an_endogenous_variable_is_endogenous(panel, cov_type):
    instruments = "z1 + z2 + z1:a + I(z1**2)"
    model = ours(panel, "y ~ x*a + I(x**2) + b", ma.IV("x", instruments))
    res = model.fit(cov_type={"unadjusted": "nonrobust", "robust": "HC1"}[cov_type])
    assert res.n_models == 12
    for label, terms in res.models["terms"].items():
        endogenous = " + ".join(["x", *(term for term in terms if "x" in term)])
        exogenous = " + ".join(["1", *(term for term in terms if "x" not in term)])
        formula = f"y ~ {exogenous} + [{endogenous} ~ {instruments}]"
        fit = IV2SLS.from_formula(formula, panel, weights=panel["w"])
        fit, candidate = fit.fit(cov_type=cov_type, debiased=True), res.submodel(label)
        assert_allclose(np.sort(candidate.params), np.sort(fit.params))
        assert_allclose(np.sort(candidate.bse), np.sort(fit.std_errors))


def test_the_past_of_an_endogenous_variable_is_not_endogenous(panel):
    lag, diff = (f"{name}(x, unit=firm, time=year)" for name in ("lag", "diff"))
    assert "Endogenous: x. " in str(ours(panel, f"y ~ x + {lag}").fit().summary(blocks=["notes"]))
    with pytest.raises(ValueError, match="2 endogenous columns"):
        ours(panel, f"y ~ x + {diff}", ma.IV("x", "z1"))


def test_a_control_that_is_left_out_is_no_instrument():
    z, w, u, e = np.random.default_rng(0).normal(size=(4, 500))
    data = pd.DataFrame({"z": z, "w": w, "x": 0.25 * z + w + u, "y": 0.35 * w + 0.6 * u + e})
    res = ma.ModelAverage.from_formula("y ~ x + w", data, family=ma.IV("x", "z")).fit()
    for label in ("1", "w"):
        fit = IV2SLS.from_formula(f"y ~ {label} + 1 + [x ~ z]", data).fit()
        assert_allclose(res.submodel(label).params["x"], fit.params["x"])
    assert abs(res.params["x"]) < res.bse["x"]


def test_weak_instruments_warn(panel):
    with pytest.warns(ma.InferenceWarning, match="weak: the first-stage F is [0-3]"):
        assert "weak" in str(ours(panel, family=ma.IV("x", "z3")).fit().summary())
    # Each first stage is strong, but both rest on the same instrument.
    data = panel.assign(x=panel.eval("2 * z1 + u"), v=panel.eval("2 * z1 + z3"))
    with pytest.warns(ma.InferenceWarning, match="weak: the conditional F"):
        res = ours(data, "y ~ x + v + a", ma.IV(["x", "v"], "z1 + z2")).fit()
    assert min(fact(res, f"First-stage F ({name})") for name in "xv") > 100


def test_many_controls(panel):
    rng = np.random.default_rng(1)
    data = panel.join(pd.DataFrame(rng.normal(size=(150, 7))).add_prefix("n"))
    model = ours(data, "y ~ x + a + b + " + " + ".join(f"n{j}" for j in range(7)))
    for method in ("aic", "equal"):
        few, listed = model.fit(method, retain=3), model.fit(method).restrict(mass=1)
        assert_allclose(few.params, listed.params, atol=1e-12)
        assert_allclose([*few.bse, few.sigma2], [*listed.bse, listed.sigma2])
    sampled = model.fit("aic", search=ma.MCMC(8000, chains=64))
    assert_allclose(sampled.inclusion, model.fit("aic").inclusion, atol=0.02)


def test_data_as_users_have_it(panel):
    wanted = ours(panel.iloc[1:]).fit(**CLUSTERED)
    data = panel.assign(z1=(1e-9 * panel["z1"]).mask(panel.index == 0), z2=panel["z2"] + 1e6)
    columns = data[["y", "x", "a", "b", "z1", "z2", "w", "firm"]]
    formulas = {label: f"y ~ x + {label}" for label in LABELS}
    family = ma.IV("x", ["z1", "z2"])
    for model in (
        ours(columns, "y ~ . - firm"),
        ma.ModelAverage.from_formulas(
            formulas, data, family=family, sample_weight="w", treatment=[]
        ),
    ):
        res = pickle.loads(pickle.dumps(model.fit(**CLUSTERED)))
        assert_allclose(res.predict(panel[["x", "a", "b"]]), wanted.predict(panel), rtol=1e-7)
    assert eval(repr(family), vars(ma)) == family == FAMILY


def test_a_bootstrap_draw_repeats_both_stages_and_the_weights(panel):
    draw = ours(panel).fit(**CLUSTERED).bootstrap(2).draws.iloc[0]
    drawn = np.random.default_rng([0, 0]).integers(25, size=25)
    again = pd.concat(panel[panel["firm"] == old].assign(firm=new) for new, old in enumerate(drawn))
    assert_allclose(draw, ours(again).fit(**CLUSTERED).params)


@pytest.mark.parametrize(
    ("formula", "family", "category", "message"),
    [
        ("y ~ x + a", ma.IV("x", "z1 + a"), ma.DataWarning, "Dropped the instruments 'a'"),
        ("y ~ x + a", ma.IV("x", "twice"), ma.InferenceWarning, "fit 'x' exactly"),
    ],
)
def test_doubtful_instruments_warn(panel, formula, family, category, message):
    with pytest.warns(category, match=message):
        ours(panel.assign(twice=2 * panel["x"]), formula, family).fit()


def test_an_instrument_that_the_effects_explain_in_single_precision_is_dropped(panel):
    data = panel.assign(age=(panel["firm"] * 1.37 + panel["year"] * 0.9).astype("float32"))
    with pytest.warns(ma.DataWarning, match="Dropped the instruments 'age'"):
        ours(data, family=ma.IV("x", "z1 + age"), absorb=["firm", "year"])


def test_refusals(panel):
    for formula, family, message in [
        ("y ~ x + v", ma.IV(["x", "v"], "z1"), "2 endogenous columns .* only 1"),
        ("y ~ x*a", ma.IV("x", "z1"), "2 endogenous columns .'x', 'x:a'.* add z:a"),
        ("y ~ x + a", ma.IV("x", "z1 + x:a"), "'x:a' are made from an endogenous"),
        ("y ~ a", FAMILY, "endogenous names 'x', which is not a term"),
        ("y ~ x", ma.IV("x", "zz1"), "instruments='zz1'.*'z1'"),
        ("y ~ I(a + b) + a + b", ma.IV("I(a + b)", "z1"), "not identified"),
    ]:
        with pytest.raises(ValueError, match=message):
            ours(panel, formula, family)
    with pytest.raises(ValueError, match="at least one"):
        ma.IV([], "z1")
    model = ours(panel)
    for method in (
        "aicc",
        "bma",
        "wals",
        "mma",
        "jma",
        "cv",
        ma.Select(),
        ma.Select("fic", focus="x"),
    ):
        with pytest.raises(ValueError, match="'[ab]ic'"):
            model.fit(method)


@pytest.mark.parametrize("method", ["mallows", "jackknife"])
def test_a_refusal_does_not_advise_cross_validation_which_is_refused_too(panel, method):
    with pytest.raises(ValueError, match=r"Use 'aic'\.$"):
        ours(panel).fit(method)
