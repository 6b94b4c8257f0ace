"""The adjustment for confounding, against loops over statsmodels' fits."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from linearmodels.iv import IV2SLS
from numpy.testing import assert_allclose
from scipy.special import betaln, expit, ndtr, softmax
from sklearn.model_selection import PredefinedSplit

import modelavg as ma
from modelavg.methods.treatment import _score_test
from modelavg.numerics.subset_regression import SubsetRegression

CONTROLS = list("abce")
HELD = np.array(list(itertools.product((False, True), repeat=4)))
SUBSETS = [[name for name, held in zip(CONTROLS, row) if held] for row in HELD]
LABELS = [" + ".join(terms) or "1" for terms in SUBSETS]
FORMULA = "y ~ d + a + b + c + e"
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}


@pytest.fixture(scope="module")
def data():
    """a predicts d and hardly y; b predicts y; c predicts both a little; e is noise."""
    rng, n = np.random.default_rng(3), 180
    data = pd.DataFrame(rng.normal(size=(n, 7)), columns=[*CONTROLS, "v", "u", "z"])
    data["firm"], data["w"] = np.arange(n) // 6, rng.uniform(0.5, 2, n)
    data["d"] = data.eval("0.4 * a + 0.15 * c + v")
    data["y"] = data.eval("0.5 * d + 0.05 * a + 0.5 * b + 0.15 * c + u")
    data["hit"] = 1 * (rng.random(n) < expit(data["y"]))
    data["count"] = rng.poisson(np.exp(data["y"] / 3)) * (rng.random(n) < 0.7)
    data["grade"], data["dose"] = pd.qcut(data["y"], 3, False), pd.qcut(data["d"], 3, False)
    return data


def model(data, formula=FORMULA, treatment="d", **options):
    return ma.ModelAverage.from_formula(formula, data, treatment=treatment, **options)


def fits(start, data, fit=smf.ols, subsets=SUBSETS, **options):
    return [fit(" + ".join([start, *terms]), data, **options).fit(disp=0) for terms in subsets]


def first_step(start, data, **options):
    return softmax([-fit.aic / 2 for fit in fits(start, data, **options)]) @ HELD


def adjusted(log_marginal, q, p=0.5):
    raised = q + (1 - q) * p
    return softmax(log_marginal + HELD @ np.log(raised / (1 - raised)))


@pytest.mark.parametrize("criterion", ["aic", "bic"])
@pytest.mark.parametrize(("response", "fit"), [("y", smf.ols), ("hit", smf.logit)])
def test_weights_match_a_loop(data, criterion, response, fit):
    family = "logit" if response == "hit" else None
    res = model(data, FORMULA.replace("y", response), family=family).fit(criterion)
    q, outcome = first_step("d ~ 1", data), fits(f"{response} ~ d", data, fit)
    weights = adjusted(np.array([-getattr(fit, criterion) / 2 for fit in outcome]), q)
    assert_allclose(res.weights[LABELS], weights, rtol=1e-6)
    assert_allclose(res.confounders[["treatment", "outcome"]].T, [q, weights @ HELD], rtol=1e-6)
    assert_allclose(res.params["d"], weights @ [fit.params["d"] for fit in outcome], rtol=1e-6)

    table = res.treatment_effect()
    assert_allclose(table.loc["d", "average"][:2], [res.params["d"], res.bse["d"]])
    mixture = res.posterior("d").ppf([0.025, 0.975])
    assert_allclose([table.loc["d", "average"][2:], res.conf_int().loc["d"]], [mixture] * 2)
    assert_allclose(res.linear_combination("2 * d")[["lower", "upper"]], [2 * mixture])
    assert_allclose(res.conf_int().loc["b"], outcome[-1].conf_int().loc["b"], rtol=1e-6)
    for name, fit in {"full model": outcome[-1], "no controls": outcome[0]}.items():
        figures = [fit.params["d"], fit.bse["d"], *fit.conf_int().loc["d"]]
        assert_allclose(table.loc["d", name], figures, rtol=1e-6)
        if family:
            effect = fit.get_margeff().summary_frame().loc["d"].iloc[[0, 1, 4, 5]]
            assert_allclose(table.loc["d on the response", name], effect, rtol=1e-5)
    assert len(table) == (6 if family else 3)


def test_the_shift_compares_each_model_with_and_without_the_control(data):
    res = model(data).fit()
    effect = {tuple(row): fit.params["d"] for row, fit in zip(HELD, fits("y ~ d", data))}
    for unit, name in zip(np.eye(4, dtype=bool), CONTROLS):
        changes = [effect[tuple(row | unit)] - effect[tuple(row & ~unit)] for row in HELD]
        assert_allclose(res.confounders.loc[name, "shift"], res.weights[LABELS] @ changes)


def test_other_priors_and_bma(data):
    q, kept = first_step("d ~ 1", data), ma.ModelAverage.from_formula(FORMULA, data, keep="d")
    marginal = np.log(kept.fit("bma").weights[LABELS].to_numpy())
    p = np.array([0.1, 0.2, 0.6, 0.3])
    res = model(data).fit(ma.BMA(model_prior=ma.Bernoulli(dict(zip(CONTROLS, p)))))
    assert_allclose(res.weights[LABELS], adjusted(marginal, q, p))
    # A prior on the size keeps its form, and each term's odds are multiplied as its margin asks.
    sizes, raised = HELD.sum(axis=1), q + (1 - q) / 4
    log_prior = betaln(1 + sizes, 7 - sizes) + HELD @ np.log(3 * raised / (1 - raised))
    res = model(data).fit(ma.BMA(model_prior=ma.BetaBinomial(1, 3)))
    assert_allclose(res.weights[LABELS], softmax(marginal + log_prior))


def test_weights_absorbed_effects_and_kept_controls_serve_both_steps(data):
    res = model(data, FORMULA + " + z", keep="z", absorb="firm", sample_weight="w").fit("aic")
    weighted = fits("d ~ z + C(firm)", data, smf.wls, weights=data["w"])
    # Absorbed effects take their rows with them.
    aic = np.array([150 * np.log(fit.ssr) + 2 * fit.df_model for fit in weighted])
    assert_allclose(res.confounders["treatment"], softmax(-aic / 2) @ HELD)
    smallest = fits("y ~ d + z + C(firm)", data, smf.wls, [[]], weights=data["w"])[0]
    row = res.treatment_effect().loc["d", "kept controls only"]
    assert_allclose(row[:2], [smallest.params["d"], smallest.bse["d"]])


def test_clusters_serve_both_steps(data):
    first = ma.ModelAverage.from_formula("d ~ a + b + c + e", data)
    q = first.fit(ma.WaldCriterion("aic"), **CLUSTERED).inclusion.to_numpy()
    kept = ma.ModelAverage.from_formula(FORMULA, data, keep="d").fit(**CLUSTERED)
    wanted = adjusted(np.log(kept.weights[LABELS].to_numpy()), q)
    assert_allclose(model(data).fit(**CLUSTERED).weights[LABELS], wanted)


def test_several_columns_take_the_largest_inclusion(data):
    res = model(data, "y ~ C(dose) + z + a + b + c + e", ["C(dose)", "z"]).fit()
    responses = "I(1 * (dose == 1))", "I(1 * (dose == 2))", "z"
    wanted = np.max([first_step(f"{name} ~ 1", data) for name in responses], axis=0)
    assert_allclose(res.confounders["treatment"], wanted)
    assert res.treatment_effect().shape == (9, 4)
    assert res.confounders.shape == (4, 5)


def test_what_is_made_from_the_treatment_is_no_control(data):
    res = model(data, FORMULA + " + I(d * b) + I(d**2)", keep=["I(d * b)", "I(d**2)"]).fit()
    assert_allclose(res.confounders["treatment"], first_step("d ~ 1", data))
    slope = res.get_margeff().summary_frame().loc["d", ["coef", "std_err", "lower", "upper"]]
    assert_allclose(res.treatment_effect().loc["d on the response", "average"], slope)


def test_a_certain_confounder_outweighs_the_penalty_on_its_many_columns():
    rng, n = np.random.default_rng(0), 4000
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["y", "d", "x"])
    data["g"] = rng.integers(40, size=n)
    data["d"] += rng.normal(size=40)[data["g"]]
    assert model(data, "y ~ d + C(g) + x").fit().inclusion["C(g)"] > 1 - 1e-9


def test_double_selection_by_hand(data):
    outcome = SUBSETS[np.argmin([fit.bic for fit in fits("y ~ d", data)])]
    treatment = SUBSETS[np.argmin([fit.aic for fit in fits("d ~ 1", data)])]
    union = sorted({*outcome, *treatment})
    assert outcome != union != treatment
    fit = fits("y ~ d", data, subsets=[union])[0]
    for method in (ma.Select(), ma.Select(stepwise="both")):
        res = model(data).fit(method)
        assert res.weights.to_dict() == {" + ".join(union): 1}
        assert_allclose(
            [res.params, res.bse],
            [f.reindex(res.params.index).fillna(0) for f in (fit.params, fit.bse)],
        )
        assert_allclose(res.conf_int().loc["d"], fit.conf_int().loc["d"])
    path = model(data, candidates=ma.PenalizedPath()).fit(ma.Select())
    assert {"a", "b"} <= set(path.median_model)


@pytest.mark.parametrize("method", ["mallows", "jackknife", "cv", "wals"])
def test_rules_without_a_prior_keep_the_confounders(data, method):
    keep = [name for name, q in zip(CONTROLS, first_step("d ~ 1", data)) if q > 0.5]
    wanted = ma.ModelAverage.from_formula(FORMULA, data, keep=["d", *keep]).fit(method)
    res = model(data).fit(method)
    assert keep
    assert_allclose([res.params, res.bse], [wanted.params, wanted.bse])
    assert_allclose(res.predict(data), wanted.predict(data))
    table = res.treatment_effect().loc["d"]
    ends = [res.conf_int().loc["d"], table.loc["average"][2:], table.loc["full model"][2:]]
    assert_allclose(ends, [res.full_model.conf_int().loc["d"]] * 3)
    assert_allclose(table.loc["no controls", "coef"], fits("y ~ d", data)[0].params["d"])
    assert (res.confounders.loc[keep, "outcome"] == 1).all()
    assert res.confounders["shift"].notna().all()
    assert "Effect of the treatment" in str(res.summary())


def test_listed_and_nested_candidates(data):
    nested = [CONTROLS[:size] for size in range(5)]
    held = np.tri(5, 4, -1)
    q = softmax([-fit.aic / 2 for fit in fits("d ~ 1", data, subsets=nested)]) @ held
    bic = np.array([fit.bic for fit in fits("y ~ d", data, subsets=nested)])
    wanted = softmax(-bic / 2 + held @ np.log((1 + q) / (1 - q)))
    formulas = [" + ".join(["y ~ d", *terms]) for terms in nested]
    for each in (
        model(data, candidates="nested"),
        model(data, candidates=nested),
        ma.ModelAverage.from_formulas(formulas, data, treatment="d"),
    ):
        assert_allclose(each.fit().weights, wanted, rtol=1e-6)
        assert_allclose(
            each.fit(ma.InformationCriterion("bic", model_prior=[1] * 5)).weights.sum(), 1
        )
        assert each.fit("mallows").inclusion["a"] == pytest.approx(1)
        assert each.fit(ma.Select()).median_model == ["d", "a", "b"]
    exog = data[["d", *CONTROLS]].assign(const=1.0)
    arrays = ma.ModelAverage(data["y"], exog, treatment="d", candidates="nested")
    assert_allclose(arrays.fit().weights, wanted, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:The controls that the average leaves out")  # a median jumps
@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("count", "negative-binomial"),
        ("count", ma.ZeroInflated("poisson", inflation="a")),
        ("grade", "ordinal"),
        ("grade", "multinomial"),
        ("np.exp(y)", ma.Cox("hit")),
        ("y", ma.Mixed("firm")),
        ("y", ma.Quantile(0.5)),
    ],
    ids=str,
)
def test_every_family_has_the_same_first_step(data, response, family):
    res = model(data, FORMULA.replace("y", response), family=family).fit()
    assert_allclose(res.confounders["treatment"][CONTROLS], first_step("d ~ 1", data))
    assert (res.inclusion.filter(regex="(^|_)a$") > 0.99).all()
    assert np.isfinite(res.treatment_effect()).all(axis=None)
    assert np.isfinite(res.confounders).all(axis=None)
    assert "Effect of the treatment" in str(res.summary())


def test_instruments_have_a_first_step_too():
    """The instrument is valid only given w, whose own coefficient is far from significant."""
    w, v, u, e, a = np.random.default_rng(1).normal(size=(5, 2000))
    data = pd.DataFrame({"w": w, "a": a, "z": 3 * w + v, "x": 0.3 * v + u})
    data["y"] = 0.03 * w + 0.6 * u + e
    full = IV2SLS.from_formula("y ~ 1 + w + a + [x ~ z]", data).fit()
    res = ma.ModelAverage.from_formula("y ~ x + w + a", data, family=ma.IV("x", "z")).fit()
    held, subsets = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]), [[], ["w"], ["a"], ["w", "a"]]
    q = [
        softmax([-f.aic / 2 for f in fits(f"{r} ~ 1", data, subsets=subsets)]) @ held for r in "xz"
    ]
    assert_allclose(res.confounders["treatment"], np.max(q, axis=0))
    assert abs(res.params["x"] - full.params["x"]) < 0.05 * full.std_errors["x"]
    unadjusted = model(data, "y ~ x + w + a", [], family=ma.IV("x", "z")).fit()
    assert abs(unadjusted.params["x"] - full.params["x"]) > full.std_errors["x"]


@pytest.mark.filterwarnings("ignore:The errors are clustered, but")
@pytest.mark.parametrize(
    ("options", "title"),
    [
        ({}, "Bayesian"),
        ({"cov_type": "cluster", "cov_kwds": {"groups": np.arange(60) // 2}}, "BIC"),
    ],
)
def test_more_controls_than_rows(options, title):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 70))).add_prefix("x")
    data["d"] = data.eval("x0 + x1") + rng.normal(size=60)
    data["y"] = data.eval("0.5 * d + 0.2 * x0 + 0.2 * x1 + x2") + rng.normal(size=60)
    res = model(data, "y ~ .").fit(**options)
    assert title in repr(res)
    assert res.diagnostics["search"] == "mcmc"
    assert (res.inclusion[["x0", "x1", "x2"]] > 0.99).all()
    oracle = smf.ols("y ~ d + x0 + x1 + x2", data).fit()
    assert abs(res.params["d"] - oracle.params["d"]) < oracle.bse["d"] / 2
    assert list(res.treatment_effect().loc["d"].index) == ["average", "no controls"]


def test_many_weak_confounders_warn_where_there_is_no_full_model():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(40, 45))).add_prefix("x")
    data["d"] = data.sum(axis=1) + rng.normal(size=40)
    data["y"] = data["d"] + rng.normal(size=40)
    with pytest.warns(ma.InferenceWarning, match="too many for the rows"):
        model(data, "y ~ .", candidates=ma.AllSubsets(max_size=2)).fit()


def test_the_score_test_has_its_level_with_more_columns_than_rows():
    rng, held, p_values = np.random.default_rng(0), np.arange(60) < 2, []
    columns = rng.normal(size=(40, 60)) + rng.normal(size=(40, 1)) / 2
    for _ in range(2000):
        response = columns[:, held].sum(axis=1) + rng.normal(size=40)
        regression = SubsetRegression(np.column_stack([columns, response]), 1e-8, max_width=39)
        p_values.append(_score_test(regression, held))
    assert np.mean(np.array(p_values) < 0.05) == pytest.approx(0.05, abs=0.015)


def test_many_weak_confounders_widen_the_interval_to_hold_the_full_models():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 35))).add_prefix("x")
    index = 0.2 * data.sum(axis=1)
    data["d"] = index + rng.normal(size=60)
    data["y"] = index + rng.normal(size=60)
    res = model(data, "y ~ .").fit()
    mixture, full = res.posterior("d").ppf([0.025, 0.975]), res.full_model.conf_int().loc["d"]
    assert full[0] < 0 < mixture[0]
    for ends in (lambda: res.conf_int().loc["d"], lambda: res.treatment_effect().iloc[0, 2:]):
        with pytest.warns(ma.InferenceWarning, match="many weak confounders"):
            assert_allclose(ends(), [full[0], max(mixture[1], full[1])])


@pytest.mark.parametrize("method", ["bic", "mallows"])
def test_draws_and_folds_repeat_both_steps(data, method):
    res = model(data, absorb="firm").fit(method, **CLUSTERED)
    drawn = np.sort(np.random.default_rng([0, 0]).integers(30, size=30))
    again = pd.concat(data[data["firm"] == old].assign(firm=new) for new, old in enumerate(drawn))
    wanted = model(again, absorb="firm").fit(method, **CLUSTERED)
    assert_allclose(res.bootstrap(2, "pairs").draws.iloc[0], wanted.params, atol=1e-10)

    res, signs = (
        model(data).fit(method),
        2 * np.random.default_rng([0, 0]).integers(2, size=180) - 1,
    )
    wild = data.assign(y=res.full_model.fittedvalues + signs * res.full_model.resid)
    assert_allclose(res.bootstrap(2).draws.iloc[0], model(wild).fit(method).params, atol=1e-7)

    train, test = np.arange(120), np.arange(120, 180)
    split = PredefinedSplit(np.where(np.arange(180) < 120, -1, 0))
    scores = ma.evaluate(model(data), [method], cv=split)
    wanted = model(data.iloc[train]).fit(method).predict(data.iloc[test])
    assert_allclose(scores.predictions.iloc[:, 0], wanted)


def test_reports(data):
    res = model(data, FORMULA.replace("y", "hit"), family="logit").fit()
    res = pickle.loads(pickle.dumps(res))
    text = str(res.summary(eform=True, labels={"d": "dose"}))
    assert text.index("dose: average") < text.index("Averaged coefficients")
    assert f"{np.exp(res.treatment_effect().loc['d', 'no controls']['upper']):.3f}"[:-1] in text
    points = res.plot_confounders().axes[0].collections[0].get_offsets()
    assert_allclose(points, res.confounders[["treatment", "outcome"]])
    assert res.restrict(top=1).treatment_effect().shape == (6, 4)


def test_refusals(data):
    with pytest.raises(ValueError, match="treatment names 'dd'"):
        model(data, treatment="dd")
    with pytest.raises(ValueError, match="no treatment"):
        model(data, treatment=None).fit().treatment_effect()
    assert not hasattr(model(data, treatment=None).fit(), "confounders")
    with pytest.raises(ValueError, match="determine the treatment 'd'"):
        model(data.assign(d=data["a"] + data["b"])).fit()
    with pytest.raises(ValueError, match="no effect to estimate"), pytest.warns(ma.DataWarning):
        model(data.assign(d=data["firm"]), absorb="firm")
    apart = model(data, candidates=[["a"], ["b"]])
    with pytest.raises(ValueError, match="needs 'a', 'b' in one model"):
        apart.fit(ma.Select())
    with pytest.raises(ValueError, match="'a'.* so are kept. exclusive"):
        model(data, candidates=ma.AllSubsets(exclusive=[["a", "b"]])).fit("mallows")


def test_the_variable_that_a_treatment_is_cut_from_is_a_control(data):
    data = data.assign(above=1 * (data["d"] > 0))
    for response, family in (("y", None), ("hit", "logit")):
        cut, stored = (
            model(data, f"{response} ~ {term} + d + a + b", term, family=family).fit()
            for term in ("I(d > 0)", "above")
        )
        assert_allclose(cut.confounders, stored.confounders, atol=1e-8)
        # The slope in d is no effect of the treatment, so it has no rows.
        assert_allclose(cut.treatment_effect(), stored.treatment_effect().loc["above"], rtol=1e-6)


def test_pooling_keeps_the_treatments_interval(data):
    sets = [data.assign(e=data["e"].mask(data.index < 60, k * data["d"])) for k in (0, 1)]
    pooled = ma.pool([model(each).fit() for each in sets])
    expected = pooled.conf_int(method="full-model")
    expected.loc["d"] = pooled.conf_int(method="mixture").loc["d"]
    assert_allclose(pooled.conf_int(), expected)
    assert "Effect of the treatment" in str(pooled.summary())

    each = [model(each).fit("mallows") for each in sets]
    assert [fit.confounders.loc["e", "treatment"] > 0.5 for fit in each] == [False, True]
    assert_allclose(ma.pool(each).params, (each[0].params + each[1].params) / 2)
    with pytest.raises(ValueError, match="differ in 'treatment'"):
        ma.pool([model(data).fit(), model(data, treatment=None, keep="d").fit()])


@pytest.mark.parametrize("method", ["bic", "mallows", ma.Select()])
@pytest.mark.parametrize("term", ["d:e", "I(d ** 2)"])
def test_a_square_or_interaction_that_moves_the_coefficient_stays_in(data, method, term):
    """Far from 0, the slope at 0 in a model with the term is not the slope in one without it."""
    data = data.assign(d=data["d"] + 8, e=data["e"] + 8)
    res = model(data, f"{FORMULA} + {term}").fit(method)
    assert res.inclusion[term] > 0.999 and res.confounders.loc["a", "outcome"] > 0.99
    expected = smf.ols(f"{FORMULA} + {term}", data).fit().conf_int().loc["d"]
    assert_allclose(res.conf_int().loc["d"], expected, atol=0.1 * np.ptp(expected))


def test_a_tobit_gives_the_effect_on_the_censored_response(data):
    res = model(data.assign(y=data["y"].clip(0)), family="tobit").fit()
    full, table = res.full_model, res.treatment_effect()["coef"]
    linear = res.model.exog @ full.params[res.params.index].to_numpy()
    sigma = res.restrict(top=1).family_params["coef"].iloc[0]
    expected = table["d", "full model"] * ndtr(linear / sigma).mean()
    assert_allclose(table["d on the response", "full model"], expected, rtol=0.01)


def test_average_does_not_undo_the_adjustment(data):
    with pytest.raises(ValueError, match="would drop the confounders"):
        ma.average([model(data).fit()])
    assert ma.average([model(data).fit("mallows")]).inclusion["a"] == 1
