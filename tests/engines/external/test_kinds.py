"""`average` over every other kind of fit, against each fit's own figures."""

import copy
import pickle

import linearmodels as lm
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax
from statsmodels.base._penalties import L2
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.discrete.truncated_model import HurdleCountModel, TruncatedLFPoisson
from statsmodels.miscmodels.count import PoissonGMLE
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.miscmodels.tmodel import TLinearModel
from statsmodels.othermod.betareg import BetaModel

import modelavg as ma

QUIET = {"disp": 0, "maxiter": 500}
SIDES = ["a", "a + b + g"]


@pytest.fixture(scope="module")
def data(sample):
    level = pd.cut(sample["y"], [-99, 0.3, 1.5, 99], labels=["low", "mid", "high"])
    zeros = sample["k"].mask(np.arange(len(sample)) % 4 == 0, 0)
    return sample.assign(
        level=level, code=level.cat.codes, k0=zeros, u=sample["p"] / (4 + sample["p"])
    )


def zero_inflated(kind, side, data):
    exog = sm.add_constant(data[["c"]])
    return kind.from_formula(f"k0 ~ {side}", data, exog_infl=exog, exposure=data["w"]).fit(**QUIET)


def ar_errors(data):
    return 0.3 ** abs(np.subtract.outer(*[np.arange(len(data))] * 2))


KINDS = {
    "GLS": lambda s, d: smf.gls(f"y ~ {s}", d, sigma=ar_errors(d)).fit(),
    "diagonal GLS": lambda s, d: smf.gls(f"y ~ {s}", d, sigma=1 / d["w"]).fit(),
    "NB1": lambda s, d: smf.negativebinomial(f"k ~ {s}", d, loglike_method="nb1").fit(**QUIET),
    "NBP": lambda s, d: sm.NegativeBinomialP.from_formula(f"k ~ {s}", d).fit(**QUIET),
    "GP": lambda s, d: sm.GeneralizedPoisson.from_formula(f"k ~ {s}", d).fit(**QUIET),
    "ZIP": lambda s, d: zero_inflated(sm.ZeroInflatedPoisson, s, d),
    "ZINB": lambda s, d: zero_inflated(sm.ZeroInflatedNegativeBinomialP, s, d),
    "hurdle": lambda s, d: HurdleCountModel.from_formula(f"k0 ~ {s}", d, dist="negbin").fit(
        **QUIET
    ),
    "truncated": lambda s, d: TruncatedLFPoisson.from_formula(f"k ~ {s}", d).fit(**QUIET),
    "beta": lambda s, d: BetaModel.from_formula(f"u ~ {s}", d, "~ c").fit(**QUIET),
    "ordinal": lambda s, d: OrderedModel.from_formula(f"level ~ {s}", d).fit(
        method="bfgs", **QUIET
    ),
    "multinomial": lambda s, d: smf.mnlogit(f"code ~ {s}", d).fit(**QUIET),
    "t": lambda s, d: TLinearModel.from_formula(f"y ~ {s}", d).fit(method="bfgs", **QUIET),
}


@pytest.fixture(scope="module")
def fitted(data):
    return {kind: [fit(side, data) for side in SIDES] for kind, fit in KINDS.items()}


def own_arguments(kind, new):
    if kind.startswith("ZI"):
        return {"exog_infl": sm.add_constant(new[["c"]]), "exposure": new["w"].to_numpy()}
    return {}


@pytest.mark.parametrize("kind", KINDS)
def test_criteria_coefficients_and_predictions_are_the_fits_own(fitted, data, kind):
    fits, new = fitted[kind], data[data["k"] > 0].iloc[:6]
    results = ma.average(fits, "aic")
    counts = np.array([np.size(fit.params) for fit in fits])
    llf = np.array([fit.llf for fit in fits])
    weights = softmax(llf - counts)
    assert_allclose(results.weights, weights)
    assert_allclose(results.models["bic"], np.log(fits[0].nobs) * counts - 2 * llf)
    assert_allclose(results.inclusion[["a", "b", "g"]], [1, weights[1], weights[1]])

    name = "b"
    if kind == "multinomial":
        name, coef, error = "2: b", fits[1].params.loc["b", 1], fits[1].bse.loc["b", 1]
    else:
        position = -2 if kind == "hurdle" else list(fits[1].model.exog_names).index("b")
        coef, error = np.asarray(fits[1].params)[position], np.asarray(fits[1].bse)[position]
    assert_allclose(results.params[name], weights[1] * coef)
    assert_allclose(results.conditional_bse[name], error, rtol=1e-6)

    means = np.array([fit.predict(new, **own_arguments(kind, new)) for fit in fits])
    results = pickle.loads(pickle.dumps(results))
    assert_allclose(results.predict(new), np.tensordot(weights, means, 1))
    assert_allclose(results.fittedvalues.loc[new.index], results.predict(new))
    assert results.get_prediction(new).summary_frame()["mean_ci_upper"].notna().all()
    assert fits[0].model.__class__.__name__ in str(results.summary())


@pytest.mark.parametrize("kind", ["NB1", "GP", "ZIP", "ZINB", "beta"])
def test_the_errors_of_a_prediction_are_statsmodels(fitted, data, kind):
    fit, new = fitted[kind][1], data.iloc[:4]
    arguments = own_arguments(kind, new)
    ours = ma.average([fit]).get_prediction(new)
    assert_allclose(ours.se_mean, fit.get_prediction(new, **arguments).se, rtol=1e-5)
    arguments |= {"exog_precision": sm.add_constant(new[["c"]])} if kind == "beta" else {}
    noise = fit.predict(new, which="var", **arguments)
    assert_allclose(ours.variance_decomposition()["within_noise"], noise)


def test_a_count_has_its_models_distribution_or_none(fitted, data):
    fit, new = fitted["NB1"][0], data.iloc[:3]
    ours, theirs = ma.average([fit]).get_prediction(new).dist, fit.get_distribution(new)
    assert_allclose(ours.pdf(2), theirs.pmf(2), rtol=0.02)  # ours adds the error of the mean
    prediction = ma.average(fitted["GP"]).get_prediction(new)
    assert prediction.summary_frame()["obs_ci_lower"].isna().all()
    with pytest.raises(ValueError, match="dist needs"):
        _ = prediction.dist


@pytest.mark.parametrize("kind", ["ZIP", "ZINB", "truncated", "beta"])
def test_dist_is_statsmodels_where_the_mean_is_certain(fitted, data, kind):
    fit, new = copy.copy(fitted[kind][1]._results), data[data["k"] > 0].iloc[:4]
    fit.cov_params_default = 1e-20 * fit.cov_params()
    ours, arguments = ma.average([fit], "equal").get_prediction(new).dist, own_arguments(kind, new)
    if kind == "beta":
        theirs = fit.get_distribution(new, sm.add_constant(new[["c"]]))
        assert_allclose(ours.ppf(0.3), theirs.ppf(0.3))
    elif kind == "truncated":
        assert_allclose(ours.pdf(2), np.asarray(fit.predict(new, which="prob"))[:, 2])
    else:  # statsmodels' own "prob" loses the exposure
        mean, drawn = (fit.predict(new, which=w, **arguments) for w in ("mean-main", "prob-main"))
        size = 1 / fit.params[-1]
        counts = stats.poisson(mean) if kind == "ZIP" else stats.nbinom(size, size / (size + mean))
        assert_allclose(ours.pdf(2), drawn * counts.pmf(2))


def test_counts_of_several_kinds_side_by_side(fitted, data):
    plain = smf.poisson("k0 ~ a", data, exposure=data["w"]).fit(**QUIET)
    fits = [plain, fitted["ZIP"][0], fitted["ZINB"][0]]
    results = ma.average(fits, "aic")
    assert_allclose(results.models["aic"], [fit.aic for fit in fits])
    assert_allclose(results.inclusion["inflate_c"], 1 - results.weights.iloc[0])
    assert_allclose(results.fittedvalues, results.weights @ [fit.predict() for fit in fits])
    assert results.family_params.empty


def test_alpha_and_cut_points_are_family_params(fitted):
    results, fits = ma.average(fitted["NBP"], "equal"), fitted["NBP"]
    assert_allclose(
        results.family_params.loc["alpha", "coef"], sum(f.params["alpha"] for f in fits) / 2
    )
    fit = fitted["ordinal"][0]
    table, (first, log_step) = ma.average([fit]).family_params, fit.params.iloc[-2:]
    assert_allclose(table["coef"], [first, first + np.exp(log_step)])
    slope = np.array([1, np.exp(log_step)])
    assert_allclose(table["std_err"].iloc[1] ** 2, slope @ fit.cov_params().iloc[-2:, -2:] @ slope)
    assert list(ma.average([fit]).predict()) == ["low", "mid", "high"]


def cox(side, data, **options):
    return smf.phreg(f"p ~ {side}", data, **{"status": "z", "ties": "efron", **options}).fit()


def test_cox_counts_events_and_has_no_residuals(data):
    fits = [cox(side, data) for side in ("a", "a + b + g", "g")]
    results, events = ma.average(fits), data["z"].sum()
    assert_allclose(
        results.models["bic"], [np.log(events) * len(f.params) - 2 * f.llf for f in fits]
    )
    ratios = [np.exp(fit.model.exog @ fit.params) for fit in fits]
    assert_allclose(results.predict(data), results.weights @ ratios)
    assert np.isnan([results.rsquared, results.sigma2]).all() and "ssr" not in results.models
    assert "R-squared" not in str(results.summary()) and "hazard ratio" in str(
        results.summary(eform=True)
    )
    with pytest.raises(AttributeError, match="relative hazard"):
        _ = results.resid
    for other, reason in [
        ({"ties": "breslow"}, "rules for ties"),
        ({"strata": "g"}, "strata"),
        ({"status": 1 - data["z"]}, "events"),
    ]:
        with pytest.raises(ValueError, match=f"their {reason} differ"):
            ma.average([fits[0], cox("b", data, **other)])


@pytest.mark.filterwarnings("ignore:Dropped")
def test_a_model_that_cannot_predict_is_still_weighed(data):
    fits = [
        ConditionalLogit(data["z"], data[own], groups=data["id"]).fit()
        for own in (["a"], ["a", "b"])
    ]
    results = ma.average(fits)
    assert_allclose(
        results.weights, softmax([f.llf - np.log(f.nobs) * f.params.size / 2 for f in fits])
    )
    assert "ConditionalLogit" in str(results.summary())
    with pytest.raises(TypeError, match="no predictions"):
        results.predict(data)


def test_a_likelihood_of_the_users_own(data):
    exog = sm.add_constant(data[["a", "b"]])
    own, known = (
        ma.average(
            [kind(data["k"], exog.iloc[:, :k]).fit(method="newton", disp=0) for k in (2, 3)], "bic"
        )
        for kind in (PoissonGMLE, sm.Poisson)
    )
    assert_allclose(own.variance_decomposition(), known.variance_decomposition(), rtol=1e-4)


def test_nobs_overrides_the_n_of_the_criteria(data):
    fits = [smf.ols(f"y ~ {side}", data).fit() for side in SIDES]
    results = ma.average(fits, "aicc", nobs=20)
    m = np.array([3, 6])
    assert_allclose(results.models["aicc"], [f.aic for f in fits] + 2 * m * (m + 1) / (19 - m))
    assert_allclose(results.models["bic"], [np.log(20) * f.params.size - 2 * f.llf for f in fits])
    assert results.nobs == len(data)


def panel(data):
    return data.assign(t=np.arange(len(data)) // 20).set_index(["id", "t"])


NO_LIKELIHOOD = {
    "QuantReg": lambda s, d: smf.quantreg(f"y ~ {s}", d).fit(0.3),
    "robust": lambda s, d: smf.rlm(f"y ~ {s}", d).fit(),
    "GEE": lambda s, d: smf.gee(f"k ~ {s}", "id", d, family=sm.families.Poisson()).fit(),
    "Tweedie": lambda s, d: smf.glm(f"k ~ {s}", d, family=sm.families.Tweedie(var_power=1.5)).fit(),
    "quasi": lambda s, d: smf.glm(f"k ~ {s}", d, family=sm.families.Poisson()).fit(scale="X2"),
    "REML": lambda s, d: smf.mixedlm(f"y ~ {s}", d, groups="id").fit(),
    "linearmodels IV": lambda s, d: lm.IV2SLS.from_formula(f"y ~ 1 + {s} + [k ~ w]", d).fit(),
    "linearmodels panel": lambda s, d: lm.PanelOLS.from_formula(
        f"y ~ 1 + {s} + EntityEffects", panel(d), weights=panel(d)["w"]
    ).fit(cov_type="clustered", cluster_entity=True),
}


@pytest.mark.parametrize("kind", NO_LIKELIHOOD)
def test_equal_and_given_weights_need_no_likelihood(data, kind):
    fits = [NO_LIKELIHOOD[kind](side, data) for side in ("a", "a + b")]
    results, theirs = ma.average(fits, ma.Fixed([0.25, 0.75])), kind.startswith("linearmodels")
    coefs = np.array([fit.params["a"] for fit in fits])
    errors = np.array([(fit.std_errors if theirs else fit.bse)["a"] for fit in fits])
    mean = results.weights @ coefs
    assert_allclose(results.params["a"], mean)
    assert_allclose(results.bse["a"] ** 2, results.weights @ (errors**2 + (coefs - mean) ** 2))
    ends = fits[1].conf_int()
    if kind in ("GEE", "REML"):  # statsmodels' are normal, and ours count the 20 groups
        ends[0], ends[1] = stats.t.interval(0.95, 19, fits[1].params, fits[1].bse)
    if kind == "linearmodels panel":  # theirs count the rows
        ends["lower"], ends["upper"] = stats.t.interval(
            0.95, 19, fits[1].params, fits[1].std_errors
        )
    assert_allclose(results.conf_int(), ends.loc[results.params.index])
    new = (panel(data) if "panel" in kind else data).iloc[:5]
    means = [np.ravel(fit.predict(data=new) if theirs else fit.predict(new)) for fit in fits]
    assert_allclose(results.predict(new), results.weights @ means)
    assert_allclose(ma.average(fits, "equal").params["a"], coefs.mean())
    assert not {"llf", "aic"} & set(results.models) and "given" in str(results.summary())
    for method in ("aic", ma.Select("bic")):
        with pytest.raises(ValueError, match=f"{kind.split()[0]}.* need none"):
            ma.average(fits, method)


def test_least_squares_beside_fits_without_a_likelihood(data):
    fits = [smf.ols("y ~ a + k", data).fit(), smf.rlm("y ~ a + k", data).fit()]
    fits.append(NO_LIKELIHOOD["linearmodels IV"]("a", data))
    results = ma.average(fits, "equal")
    assert_allclose(results.params["k"], np.mean([fit.params["k"] for fit in fits]))
    assert list(results.weights.index[:2]) == ["y ~ a + k (OLS)", "y ~ a + k (RLM)"]


PENALISED = {
    "OLS refit": lambda d: smf.ols("y ~ a + c", d).fit_regularized(alpha=0.2, refit=True),
    "GLM refit": lambda d: smf.glm("y ~ a + c", d).fit_regularized(alpha=0.2, refit=True),
    "Cox refit": lambda d: smf.phreg("p ~ a + c", d).fit_regularized(alpha=0.2, refit=True),
    "lasso": lambda d: smf.logit("z ~ a + c", d).fit_regularized(alpha=5, disp=0),
    "fe_pen": lambda d: smf.mixedlm("y ~ a", d, groups="id").fit(reml=False, fe_pen=L2()),
    "mixed lasso": lambda d: sm.MixedLM(d["y"].values, d[["a"]].values, d["id"]).fit_regularized(),
    "logit": lambda d: smf.logit("z ~ a + c", d).fit_constrained("c = 0", disp=0),
    "Poisson": lambda d: smf.poisson("k ~ a + c", d).fit_constrained("c = 0", disp=0),
    "GEE": lambda d: smf.gee("y ~ a", "id", d, constraint=(np.eye(2)[1:], np.zeros(1))).fit(),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", PENALISED)
def test_a_penalised_or_constrained_fit_is_refused_by_name(data, kind):
    with pytest.raises(ValueError, match=r"fitted\['mine'\].* is a penalised"):
        ma.average({"mine": PENALISED[kind](data)}, "equal")
