"""`average` over regressions, against sums by hand and against `from_formulas`."""

import pickle
import subprocess
import sys

import numpy as np
import oracle
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

import modelavg as ma

SIDES = ["a", "a + b", "a + g", "a + b + g"]
families, links = sm.families, sm.families.links
GLM, MLE = {"tol": 1e-13}, {"disp": 0}
#: The response, how statsmodels fits it, and the same as options of `from_formulas`.
KINDS = {
    "OLS": ("y", lambda f, d: smf.ols(f, d).fit(), {}),
    "WLS": ("y", lambda f, d: smf.wls(f, d, weights=d["w"]).fit(), {"sample_weight": "w"}),
    "Logit": ("z", lambda f, d: smf.logit(f, d).fit(**MLE), {"family": families.Binomial()}),
    "Probit": ("z", lambda f, d: smf.probit(f, d).fit(**MLE), None),
    "Poisson": (
        "k",
        lambda f, d: smf.poisson(f, d, exposure=d["w"]).fit(**MLE),
        {"family": families.Poisson(), "offset": "logw"},
    ),
    "NegativeBinomial": ("k", lambda f, d: smf.negativebinomial(f, d).fit(**MLE), None),
    "Gamma": (
        "p",
        lambda f, d: smf.glm(f, d, family=families.Gamma(links.Log())).fit(**GLM),
        {"family": families.Gamma(links.Log())},
    ),
    "trials": (
        "wins + I(tries - wins)",
        lambda f, d: smf.glm(f, d, family=families.Binomial()).fit(**GLM),
        {"family": families.Binomial(), "trials": "tries"},
    ),
    "MixedLM": ("y", lambda f, d: smf.mixedlm(f, d, groups="id").fit(reml=False), None),
}


@pytest.fixture(scope="module")
def fitted(sample):
    return {
        kind: {side: fit(f"{response} ~ {side}", sample) for side in SIDES}
        for kind, (response, fit, _) in KINDS.items()
    }


def ols(formula, data, **options):
    return smf.ols(formula, data).fit(**options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", ["aic", "bic"])
def test_agrees_with_sums_by_hand(fitted, sample, kind, method):
    fits, new = list(fitted[kind].values()), sample.iloc[:7]
    results = ma.average(fitted[kind], method)
    glm = kind in ("Gamma", "trials")
    scores = np.array([getattr(f, "bic_llf" if glm and method == "bic" else method) for f in fits])
    if kind == "Gamma":
        scores += [2 * (fit.llf - oracle.profile_loglike(fit)) for fit in fits]
    weights, names = softmax(-scores / 2), results.params.index
    assert_allclose(results.models[method], scores)
    assert_allclose(results.weights, weights)
    assert set(names) == {"Intercept", "a", "b", "g[T.v]", "g[T.w]"}

    coefs = np.array([f.params.reindex(names, fill_value=0) for f in fits])
    covs = [f.cov_params().reindex(index=names, columns=names, fill_value=0) for f in fits]
    between = np.cov(coefs.T, aweights=weights, ddof=0)
    assert_allclose(results.params, weights @ coefs)
    assert_allclose(results.cov_params(), np.tensordot(weights, covs, 1) + between, atol=1e-14)
    assert_allclose(results.inclusion[["b", "g"]], [weights[[1, 3]].sum(), weights[2:].sum()])
    ends = fits[-1].conf_int(0.1)
    if kind == "MixedLM":  # statsmodels' are normal, and ours count the 20 groups
        ends[0], ends[1] = stats.t.interval(0.9, 19, fits[-1].params, fits[-1].bse)
    assert_allclose(results.conf_int(0.1), ends.loc[names])

    extra = {"exposure": new["w"].to_numpy()} if kind == "Poisson" else {}
    means = np.array([f.predict(new, **extra) for f in fits])
    assert_allclose(results.predict(new, by_model=True), means.T)
    assert_allclose(results.predict(new), weights @ means)
    assert_allclose(results.fittedvalues[new.index], weights @ means)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if KINDS[kind][2] is not None])
@pytest.mark.parametrize(
    "method",
    [
        "aicc",
        "equal",
        ma.Select("aic"),
        ma.Fixed([0.1, 0.2, 0.3, 0.4]),
        ma.InformationCriterion("bic", model_prior=ma.BetaBinomial(1, 3)),
        ma.InformationCriterion("aic", model_prior=ma.Bernoulli({"b": 0.2, "g": 0.9})),
    ],
    ids=repr,
)
def test_agrees_with_from_formulas(fitted, sample, kind, method):
    response, _, options = KINDS[kind]
    formulas = {side: f"{response.split()[0]} ~ {side}" for side in SIDES}
    ours = ma.ModelAverage.from_formulas(formulas, sample, **options).fit(method)
    theirs = ma.average(fitted[kind], method)
    columns = ["size", "n_params", "ssr", "rsquared", "llf", "aic", "aicc", "bic", "weight"]
    for read in (
        lambda r: r.models[columns],
        lambda r: r.variance_decomposition(),
        lambda r: r.conf_int(method="mixture"),
        lambda r: r.get_prediction(sample.iloc[:5]).summary_frame(),
        lambda r: pd.concat([r.params, r.bse_buckland, r.conditional_bse, r.prob_positive], axis=1),
        lambda r: r.joint_inclusion(),
        lambda r: r.size_distribution(),
        lambda r: r.resid.to_frame(),
        lambda r: pd.DataFrame([r.rsquared, r.sigma2, r.nobs]),
    ):
        expected = read(ours)
        assert_allclose(read(theirs).reindex_like(expected), expected, rtol=1e-6, atol=1e-8)


def test_dispersion_agrees_with_from_formulas(fitted, sample):
    method = ma.InformationCriterion("aicc", dispersion=1.7)
    formulas = [f"k ~ {side}" for side in SIDES]
    ours = ma.ModelAverage.from_formulas(formulas, sample, **KINDS["Poisson"][2]).fit(method)
    theirs = ma.average(fitted["Poisson"], method)
    assert_allclose(theirs.weights, ours.weights, rtol=1e-6)
    assert_allclose(theirs.bse[ours.bse.index], ours.bse, rtol=1e-6)
    assert_allclose(theirs.conf_int().loc[ours.bse.index], ours.conf_int(), rtol=1e-6)


@pytest.mark.parametrize("kind", ["WLS", "trials", "MixedLM"])
def test_every_member_works_or_says_why(fitted, kind):
    results = ma.average(fitted[kind])
    refused = {
        "bootstrap": "from_formulas",
        "random_effects": "Only a mixed",
        "forecast": "Use predict",
        "get_forecast": "Use predict",
        "plot_convergence": "exact",
        **dict.fromkeys(["predict_survival", "survival_curves", "plot_survival"], "family=Cox"),
        **dict.fromkeys(["treatment_effect", "confounders", "plot_confounders"], "no treatment"),
    }
    arguments = dict.fromkeys(["submodel", "linear_combination", "posterior"], ["a"])
    arguments |= dict.fromkeys(
        ["effect", "plot_effect", "specifications", "plot_specifications"], ["a"]
    )
    arguments |= {"plot_posterior": ["b"], "restrict": [2], "plot_survival": [None]}
    with pytest.raises(AttributeError, match=r"submodel\(label\).model"):
        _ = results.model
    for name in (name for name in dir(results) if name[0] != "_" and name != "model"):
        if name in refused:
            with pytest.raises((AttributeError, TypeError, ValueError), match=refused[name]):
                getattr(results, name)(*arguments.get(name, []))
        elif callable(member := getattr(results, name)):
            value = member(*arguments.get(name, []))
            assert isinstance(value, Figure) == name.startswith("plot_")
    assert results.submodel("a + g") is fitted[kind]["a + g"]
    assert results.full_model is fitted[kind]["a + b + g"]
    assert f"{results.params['b']:.4f}" in results.summary().as_text()
    best = results.weights.nlargest(2)
    assert_allclose(results.restrict(2).weights[best.index], best / best.sum())


def test_ols_beside_a_mixed_model_counts_the_error_variance_in_both(fitted):
    plain, mixed = fitted["OLS"]["a"], fitted["MixedLM"]["a"]
    results = ma.average([plain, mixed], "aic")
    assert_allclose(results.models["aic"], [plain.aic + 2, mixed.aic])
    assert list(results.weights.index) == ["y ~ a (OLS)", "y ~ a (MixedLM)"]
    noise = results.weights @ [plain.scale, mixed.scale + mixed.cov_re.iloc[0, 0]]
    assert_allclose(results.sigma2, noise)


def test_each_model_keeps_its_robust_covariance(sample):
    options = {"cov_type": "cluster", "cov_kwds": {"groups": sample["id"]}}
    formulas = ["y ~ a", "y ~ a + b"]
    ours = ma.ModelAverage.from_formulas(formulas, sample).fit(**options)
    theirs = ma.average([ols(formula, sample, **options) for formula in formulas])
    assert_allclose(theirs.bse, ours.bse)
    assert_allclose(theirs.conf_int(), ours.conf_int())
    fits = [ols(f, sample).get_robustcov_results("cluster", groups=sample["id"]) for f in formulas]
    assert_allclose(ma.average(fits).conf_int(), fits[1].conf_int())


def test_without_a_model_that_holds_the_others_intervals_are_the_mixtures(fitted):
    results = ma.average([fitted["OLS"]["a + b"], fitted["OLS"]["a + g"]])
    with pytest.warns(ma.InferenceWarning):
        assert_allclose(results.conf_int(), results.conf_int(method="mixture"))
    with pytest.raises(ValueError, match="no candidate holds every coefficient"):
        _ = results.full_model


def test_frames_arrays_and_spellings_match_by_name(sample):
    expected = ma.average([ols("y ~ a", sample), ols("y ~ a + b", sample)])
    exog = sm.add_constant(sample[["a", "b"]])
    mixed = ma.average([ols("y ~ a", sample), sm.OLS(sample["y"], exog[["b", "const", "a"]]).fit()])
    assert_allclose(mixed.params[expected.params.index], expected.params)
    assert_allclose(mixed.predict(sample[["b", "a"]]), expected.fittedvalues)
    y, x = sample["y"].to_numpy(), exog.to_numpy()
    arrays = ma.average([sm.OLS(y, x[:, :2]).fit(), sm.OLS(y, x).fit()])
    assert_allclose(arrays.predict(x[:3]), expected.fittedvalues.iloc[:3])
    with pytest.raises(ValueError, match="'x1' is a different column"):
        ma.average([sm.OLS(y, x[:, [0, 2]]).fit(), sm.OLS(y, x).fit()])
    swapped = ma.average([ols("y ~ a*b", sample), ols("y ~ b*a + c", sample)])
    assert list(swapped.inclusion.index) == ["a", "b", "a:b", "c"]


@pytest.fixture(params=["patsy", "formulaic"])
def engine(request, monkeypatch):
    if hasattr(statsmodels.formula, "options"):
        pytest.importorskip(request.param)
        monkeypatch.setattr(statsmodels.formula.options, "formula_engine", request.param)
    elif request.param != "patsy":
        pytest.skip("this statsmodels has one formula engine")


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("side", ["a + g", "center(a) + C(g)", "I(a > 0) + g", "Q('a') + g"])
def test_a_new_row_with_a_gap_is_nan_in_place(sample, side):
    results = ma.average([ols("y ~ b", sample), ols(f"y ~ b + {side}", sample)], "equal")
    new = sample.iloc[:4].copy()
    new.loc[new.index[1], "a"] = new.loc[new.index[2], "g"] = np.nan
    expected = results.fittedvalues.iloc[:4].mask([False, True, True, False])
    pd.testing.assert_series_equal(results.predict(new), expected)
    with pytest.raises(ValueError, match="'a'"):
        results.predict(new.drop(columns="a"))
    with pytest.raises(ValueError, match="nowhere"):
        results.predict(new.assign(g="nowhere"))


def test_rows_dropped_by_statsmodels_and_gaps_that_a_formula_fills(sample):
    data = sample.copy()
    data.loc[data.index[2], "a"] = data.loc[data.index[5], "b"] = np.nan
    formulas = ["k ~ a", "k ~ a + b.fillna(0)"]
    fits = [smf.glm(f, data, family=families.Poisson(), exposure=data["w"]).fit() for f in formulas]
    expected = (fits[0].fittedvalues + fits[1].fittedvalues).reindex(data.index) / 2
    pd.testing.assert_series_equal(ma.average(fits, "equal").predict(data), expected)


@pytest.mark.parametrize("side", ["1", "0 + a"])
def test_one_model_is_itself(sample, side):
    fit = ols(f"y ~ {side}", sample)
    results = ma.average([fit])
    assert_allclose([*results.bse, results.rsquared], [*fit.bse, fit.rsquared], atol=1e-12)
    assert_allclose(results.predict(sample), fit.fittedvalues)


def test_an_offset_that_is_no_column_is_not_guessed(sample):
    fit = smf.poisson("k ~ a", sample, offset=np.linspace(0, 1, len(sample))).fit(**MLE)
    results = ma.average([fit])
    assert_allclose(results.fittedvalues, fit.predict())
    with pytest.raises(ValueError, match="offset or exposure"):
        results.predict(sample)


def test_a_pickle_predicts_at_the_top_of_another_script(sample):
    results = ma.average([ols("y ~ a", sample), ols("y ~ np.log(w) + a + g", sample)], "equal")
    script = "import pickle, sys; r, d = pickle.load(sys.stdin.buffer)\n"
    script += "print(r.predict(d).sum())"
    given = pickle.dumps((results, sample.iloc[:3]))
    output = subprocess.check_output([sys.executable, "-c", script], input=given)
    assert_allclose(float(output), results.fittedvalues.iloc[:3].sum())


def test_a_fit_that_did_not_converge_is_named(fitted, sample):
    early = smf.logit("z ~ a + b", sample).fit(maxiter=1, disp=0, warn_convergence=False)
    with pytest.warns(ma.ConvergenceWarning, match="'early'"):
        ma.average({"good": fitted["Logit"]["a"], "early": early})


REFUSED = {
    "120 and 119 rows": lambda f, d: [f["OLS"]["a"], ols("y ~ b", d.iloc[1:])],
    "row labels": lambda f, d: [ols("y ~ a", d.iloc[:-1]), ols("y ~ b", d.iloc[1:])],
    "different values": lambda f, d: [ols("p ~ a", d), ols("np.log(p) ~ a", d)],
    "weight the rows": lambda f, d: [f["OLS"]["a"], f["WLS"]["a + b"]],
    "links differ": lambda f, d: [f["Logit"]["a"], f["Probit"]["a"]],
    "density": lambda f, d: [
        smf.poisson("tries ~ a", d).fit(**MLE),
        smf.glm("tries ~ a", d, family=families.Gamma(links.Log())).fit(),
    ],
    "reml=False": lambda f, d: [smf.mixedlm("y ~ a", d, groups="id").fit()],
    "same model": lambda f, d: [f["OLS"]["a + b"], ols("y ~ b + a", d)],
    "coded differently": lambda f, d: [
        f["OLS"]["a + g"],
        ols("y ~ g", d.assign(g=pd.Categorical(d["g"], list("wvu")))),
    ],
    "linearly dependent": lambda f, d: [smf.ols("y ~ a + I(2*a)", d).fit()],
    "quasi": lambda f, d: [smf.glm("k ~ a", d, family=families.Poisson()).fit(scale="X2")],
    "penalised": lambda f, d: [smf.ols("y ~ a", d).fit_regularized(alpha=0.1)],
    "constrained": lambda f, d: [smf.glm("y ~ a + b", d).fit_constrained("a = b")],
    "not fitted": lambda f, d: [smf.ols("y ~ a", d)],
    "Give the results of": lambda f, d: [d],
    "list or dict": lambda f, d: f["OLS"]["a"],
    "empty": lambda f, d: [],
}


@pytest.mark.filterwarnings("ignore:.*rank")
@pytest.mark.parametrize("reason", REFUSED)
def test_refuses_what_cannot_be_compared(fitted, sample, reason):
    fits = REFUSED[reason](fitted, sample)
    with pytest.raises((TypeError, ValueError), match=reason):
        ma.average(fits)


@pytest.mark.parametrize("method", ["mallows", "jackknife", "bma", "cv", ma.Select("loo")])
def test_refuses_methods_that_need_a_design(fitted, method):
    with pytest.raises(ValueError, match="from_formulas"):
        ma.average(fitted["OLS"], method)


def test_each_model_predicts_by_its_own_family(sample):
    families = sm.families.Gaussian, sm.families.Gamma, sm.families.InverseGaussian
    fits = [smf.glm("p ~ a", sample, family=f(sm.families.links.Log())).fit() for f in families]
    y, new = np.array([[-0.5], [0.5], [6.0]]), sample.head(2)
    alone = [ma.average([fit]).get_prediction(new).dist for fit in fits]
    mixed = ma.average(fits, "equal").get_prediction(new).dist
    np.testing.assert_allclose(mixed.cdf(y), np.mean([d.cdf(y) for d in alone], 0), atol=1e-7)
    np.testing.assert_allclose(mixed.pdf(y), np.mean([d.pdf(y) for d in alone], 0), atol=1e-7)
    np.testing.assert_allclose(mixed.cdf(mixed.ppf(0.2)), 0.2)
