"""Fits made elsewhere claim no more evidence than the same models get from `from_formulas`."""

import linearmodels as lm
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import softmax

import modelavg as ma

SIDES = ["1", "a", "b", "a + g", "a + b + g"]
POISSON, BINOMIAL, TIGHT = sm.families.Poisson(), sm.families.Binomial(), {"tol": 1e-13}
HAC = {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}


@pytest.fixture(scope="module")
def data(sample):
    wild = np.random.default_rng(1).poisson(3 * sample["p"] ** 1.5)
    return sample.assign(share=sample["wins"] / sample["tries"], flow=sample["p"] / 1e4, wild=wild)


def by_id(data):
    return {"cov_type": "cluster", "cov_kwds": {"groups": data["id"]}}


#: The response, statsmodels' fit, and the options of `from_formulas` and of its `fit`.
CASES = {
    "fractional logit": ("share", lambda f, d: smf.logit(f, d).fit(disp=0), {"family": "logit"}),
    "PPML": (
        "flow",
        lambda f, d: smf.glm(f, d, family=POISSON).fit(**TIGHT),
        {"family": "poisson"},
    ),
    "survey weights as precisions": (
        "z",
        lambda f, d: smf.glm(f, d, family=BINOMIAL, var_weights=1000 * d["tries"]).fit(**TIGHT),
        {"family": "logit", "sample_weight": "tries", "weight_type": "sampling"},
    ),
    "survey weights as frequencies": (
        "z",
        lambda f, d: smf.glm(f, d, family=BINOMIAL, freq_weights=1000 * d["w"]).fit(**TIGHT),
        {"family": "logit", "sample_weight": "w"},
    ),
    "overdispersed": ("wild", lambda f, d: smf.poisson(f, d).fit(disp=0), {"family": "poisson"}),
    "overdispersed, with frequencies": (
        "wild",
        lambda f, d: smf.glm(f, d, family=POISSON, freq_weights=d["tries"]).fit(**TIGHT),
        {"family": "poisson", "sample_weight": "tries", "weight_type": "frequency"},
    ),
    "clustered": (
        "y",
        lambda f, d: smf.wls(f, d, weights=d["w"]).fit(**by_id(d)),
        {"sample_weight": "w"},
    ),
    "HAC": ("y", lambda f, d: smf.ols(f, d).fit(**HAC), {}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_default_is_that_of_from_formulas(data, case):
    response, fit, options = CASES[case]
    formulas = {side: f"{response} ~ {side}" for side in SIDES}
    errors = {"clustered": by_id(data), "HAC": HAC}.get(case, {})
    ours = ma.ModelAverage.from_formulas(formulas, data, **options).fit(**errors)
    theirs = ma.average({side: fit(formula, data) for side, formula in formulas.items()})
    assert "Wald BIC" in str(theirs.summary()) and theirs.nobs == ours.nobs
    assert_allclose(theirs.weights, ours.weights, rtol=1e-5)
    assert_allclose(theirs.bse[ours.bse.index], ours.bse, rtol=1e-5)
    assert_allclose(theirs.conf_int().loc[ours.bse.index], ours.conf_int(), rtol=1e-5)


def test_a_named_criterion_does_not_depend_on_the_units_of_a_flow(data):
    def weights(response):
        fits = [smf.glm(f"{response} ~ {s}", data, family=POISSON).fit(**TIGHT) for s in SIDES]
        return ma.average(fits, "aicc").weights

    assert_allclose(weights("flow"), weights("p"), rtol=1e-5)


def test_proportions_with_their_trials_as_weights_have_a_likelihood(data):
    def weights(response, **options):
        fits = [smf.glm(f"{response} ~ {s}", data, family=BINOMIAL, **options).fit() for s in SIDES]
        return ma.average(fits).weights

    assert_allclose(weights("share", var_weights=data["tries"]), weights("wins + I(tries - wins)"))


def test_clusters_in_a_glm_are_left_out_as_by_fitting_again(data):
    formulas = [f"z ~ {side}" for side in SIDES]
    ours = ma.ModelAverage.from_formulas(formulas, data, family="logit").fit(**by_id(data))
    theirs = ma.average([smf.logit(f, data).fit(disp=0, **by_id(data)) for f in formulas])
    assert_allclose(theirs.models["wald"], ours.models["wald"], rtol=1e-3, atol=1e-9)


def panel(data):
    return data.assign(t=np.arange(len(data)) // 20).set_index(["id", "t"])


@pytest.mark.parametrize(
    ("fit", "n"),
    [
        (lambda side, d: smf.quantreg(f"y ~ {side}", d).fit(0.3), 120),
        (lambda side, d: smf.gee(f"k ~ {side}", "id", d, family=POISSON).fit(), 20),
        (
            lambda side, d: lm.PanelOLS.from_formula(f"y ~ {side} + EntityEffects", panel(d)).fit(
                cov_type="clustered", cluster_entity=True
            ),
            20,
        ),
        (
            lambda side, d: lm.IV2SLS.from_formula(f"y ~ 1 + {side} + [k ~ w]", d).fit(
                cov_type="clustered", clusters=d["id"]
            ),
            20,
        ),
    ],
    ids=["quantile", "GEE", "panel", "IV"],
)
def test_without_a_likelihood_the_evidence_is_the_full_models_wald_statistic(data, fit, n):
    fits = [fit(side, data) for side in ("a", "a + b")]
    t = (fits[1].tstats if hasattr(fits[1], "tstats") else fits[1].tvalues)["b"]
    assert_allclose(ma.average(fits).weights, softmax([-(t**2) / 2, -np.log(n) / 2]))


def test_without_a_model_that_holds_the_others(data):
    fits = [smf.poisson(f"wild ~ {side}", data).fit(disp=0) for side in ("a", "b", "b + c")]
    dispersion = np.sum(fits[2].resid_pearson ** 2) / fits[2].df_resid
    expected = softmax([f.llf / dispersion - np.log(120) * f.params.size / 2 for f in fits])
    assert_allclose(ma.average(fits).weights, expected)
    for fit in (
        lambda side: smf.logit(f"share ~ {side}", data).fit(disp=0),
        lambda side: smf.ols(f"y ~ {side}", data).fit(**by_id(data)),
    ):
        with pytest.raises(ValueError, match="Add that fit"):
            ma.average([fit("a"), fit("b")])


@pytest.mark.parametrize(
    "fit",
    [
        lambda f, d: smf.ols(f, d).fit(**HAC),
        lambda f, d: smf.ols(f, d).fit().get_robustcov_results("HAC", maxlags=3),
        lambda f, d: smf.glm(f, d).fit(**HAC),
        lambda f, d: lm.IV2SLS.from_formula(f, d).fit(cov_type="kernel"),
    ],
)
@pytest.mark.parametrize("method", [None, "equal"])
def test_hac_errors_need_the_dates_in_order(data, fit, method):
    dated = data.set_axis(pd.date_range("2001", periods=len(data)))
    shuffled, formulas = dated.sample(frac=1, random_state=0), ["y ~ 1 + a", "y ~ 1 + a + b"]
    assert ma.average([fit(f, dated) for f in formulas], method).n_models == 2
    with pytest.raises(ValueError, match="HAC covariance, which takes the rows to be in order"):
        ma.average([fit(f, shuffled) for f in formulas], method)


@pytest.mark.parametrize("method", [None, "aic"])
def test_a_quasi_likelihood_beside_another_family_is_refused_with_the_reason(data, method):
    inside = data.assign(share=(data["wins"] + 0.5) / (data["tries"] + 1))
    fits = {
        family: ma.ModelAverage.from_formula("share ~ a + b", inside, family=family).fit()
        for family in ("beta", "logit")
    }
    with pytest.raises(ValueError, match=r"differ in their family.*'logit: 1' has no likelihood"):
        ma.average(fits, method)
    assert ma.average(fits, "equal").n_models == 8


def test_estimated_scales_do_not_make_weighted_fits_unlike(data):
    weight = 1 + np.arange(len(data)) % 3
    models = [smf.glm(f"wild ~ {x}", data, family=POISSON, var_weights=weight) for x in SIDES]
    plain = ma.average([model.fit(**TIGHT) for model in models])
    scaled = ma.average([model.fit(scale="X2", **TIGHT) for model in models])
    assert_allclose(scaled.weights, plain.weights, rtol=1e-6)
    assert_allclose(scaled.bse, plain.bse, rtol=1e-6)


@pytest.mark.parametrize(
    ("response", "argument"),
    [("wild", "var_weights"), ("wild", "freq_weights"), ("flow", "freq_weights")],
)
def test_a_new_outcome_does_not_depend_on_the_units_of_survey_weights(data, response, argument):
    options, formulas = {argument: 1000 * data["w"]}, [f"{response} ~ {x}" for x in SIDES]
    theirs = ma.average(
        [smf.glm(f, data, family=POISSON, **options).fit(**TIGHT) for f in formulas]
    )
    ours = ma.ModelAverage.from_formulas(
        formulas, data, family="poisson", sample_weight="w", weight_type="sampling"
    ).fit()
    assert_allclose(theirs.get_prediction().se_obs, ours.get_prediction().se_obs, rtol=1e-6)
